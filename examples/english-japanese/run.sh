#!/usr/bin/env bash
# Chunk-based simultaneous translation from English to Japanese, with small models.
#
#   examples/english-japanese/run.sh ENJA GUM OUT
#
# ENJA is a clone of odashi/small_parallel_enja, which is tokenised already. GUM is a clone of amir-zeldes/gum.
# Run it again to resume. Set SPLIT=valid while you tune, so that the test split is scored once.
set -euo pipefail
[ $# = 3 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
enja=$1 gum=$2 out=$3 split=${SPLIT:-test}
text=$enja/${split/valid/dev}

train=(fairseq-train --user-dir fairseq_divslt --criterion label_smoothed_cross_entropy --optimizer adam
    --weight-decay 0.05 --clip-norm 1 --lr-scheduler polynomial_decay --num-workers 0 --no-epoch-checkpoints
    --log-format simple --log-interval 200)

# The full-sentence translator.
divslt simul prepare --train "$enja"/train.{en,ja} --valid "$enja"/dev.{en,ja} --test "$enja"/test.{en,ja} \
    --source-lang en --target-lang ja --tokenized --vocab-size 4000 --out "$out/data-bin"
"${train[@]}" "$out/data-bin" --arch transformer --encoder-layers 3 --decoder-layers 2 --encoder-embed-dim 192 \
    --encoder-ffn-embed-dim 512 --encoder-attention-heads 4 --decoder-attention-heads 4 --encoder-normalize-before \
    --decoder-normalize-before --share-all-embeddings --dropout 0.1 --label-smoothing 0.1 --adam-betas '(0.9, 0.98)' \
    --max-tokens 1500 --lr 3e-3 --warmup-updates 400 --total-num-update 4500 --max-epoch 9 --save-dir "$out/translator"

# The label model, on GUM's own splits. Its Reddit documents are left out: their words are masked.
documents() {
    awk -v want="$1" -v folder="$gum/const" '{ sub(/\r$/, "") } $1 == "##" { part = $2 }
        part == want && $1 == "*" && $2 !~ /_reddit_/ { print folder "/" $2 ".ptb" }' "$gum/splits.md"
}
mapfile -t train_trees < <(documents train)
mapfile -t valid_trees < <(documents dev)
mapfile -t test_trees < <(documents test)
divslt simul prepare-trees --train "${train_trees[@]}" --valid "${valid_trees[@]}" --test "${test_trees[@]}" \
    --vocab-size 4000 --out "$out/trees"
"${train[@]}" "$out/trees" --task constituent_label_prediction --arch iclp_lstm --embed-dim 192 --hidden-size 192 \
    --dropout 0.4 --label-smoothing 0.05 --max-tokens 1000 --lr 8e-3 --warmup-updates 100 --total-num-update 3300 \
    --max-epoch 12 --best-checkpoint-metric accuracy --maximize-best-checkpoint-metric --save-dir "$out/iclp"
divslt simul score-labels "$out/trees" --segmenter-checkpoint "$out/iclp/checkpoint_best.pt" --split "$split"

# Quality and latency, on the corpus's own tokens. For raw Japanese, see docs/simultaneous.md.
evaluate() {
    echo "== $1, $split split"
    simuleval --agent "$(divslt simul agent)" --source "$text.en" --target "$text.ja" --sacrebleu-tokenizer none \
        --mt-checkpoint "$out/translator/checkpoint_best.pt" --mt-data "$out/data-bin" --mt-beam 4 \
        --no-progress-bar --output "$out/$split/$1" "${@:2}"
}
evaluate full-sentence --segmenter none
for m in 1 3 5; do
    evaluate "iclp-$m" --segmenter iclp --segmenter-checkpoint "$out/iclp/checkpoint_best.pt" --min-chunk $m
done
for f in 2 4 6; do
    evaluate "fixed-$f" --segmenter fixed --chunk-size $f
done
