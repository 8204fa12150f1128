#!/usr/bin/env bash
# DivSLT from glosses, with no video: a one-reference baseline, Stage 1, Stage 2 and consensus search.
#
#   examples/glosses/run.sh LABELS SHEET de|zh OUT
#
# LABELS is a folder with labels.train, labels.dev and labels.test, as GFSLT-VLP (PHOENIX-2014T, de) and Uni-Sign
# (CSL-Daily, zh) give them. SHEET is the DivSLT authors' DivSLT-DE.xlsx or DivSLT-ZH.xlsx.
# Run it again to resume. Set SPLIT=valid while you tune, so that the test split is scored once.
set -euo pipefail
[[ $# = 4 && $3 =~ ^(de|zh)$ ]] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
labels=$1 sheet=$2 lang=$3 out=$4 split=${SPLIT:-test}

# Each schedule's --total-num-update is about what its epochs take.
if [ "$lang" = de ]; then
    vocabulary=sentencepiece
    one_reference=(--max-epoch 32 --total-num-update 3000)
    stage_1=(--max-epoch 14 --total-num-update 8700)
else
    vocabulary=characters
    one_reference=(--max-epoch 12 --total-num-update 2750)
    stage_1=(--max-epoch 4 --total-num-update 5700)
fi
divslt prepare gfslt --train "$labels/labels.train" --valid "$labels/labels.dev" --test "$labels/labels.test" \
    --references "$sheet" --lang "$lang" --input gloss --vocab $vocabulary --out "$out/data"
divslt stats "$out/data"

task=("$out/data" --user-dir fairseq_divslt --task diverse_sign_translation)
train=(fairseq-train "${task[@]}" --arch divslt_tiny --optimizer adam --adam-betas '(0.9, 0.98)' --clip-norm 1
    --max-tokens-valid 8000 --num-workers 0 --no-epoch-checkpoints --log-format simple --log-interval 200)
cross_entropy=(--criterion multi_ref_cross_entropy --label-smoothing 0.1 --weight-decay 0.05 --max-tokens 1500
    --lr 3e-3 --lr-scheduler polynomial_decay --warmup-updates 300)

"${train[@]}" "${cross_entropy[@]}" "${stage_1[@]}" --reference-strategy pairs --dropout 0.1 \
    --validate-interval 2 --save-interval 2 --save-dir "$out/stage-1"

# A sixth of the text wants more epochs and more dropout.
"${train[@]}" "${cross_entropy[@]}" "${one_reference[@]}" --reference-strategy first --dropout 0.2 \
    --validate-interval 4 --save-interval 4 --save-dir "$out/one-reference"

# Samples from a sharpened distribution are nearer to what a search finds, and the model keeps more of its diversity.
"${train[@]}" --criterion max_reward_rl --rl-samples 8 --rl-temperature 0.5 --lr 1e-4 --max-epoch 1 --batch-size 16 \
    --batch-size-valid 128 --finetune-from-model "$out/stage-1/checkpoint_best.pt" --save-dir "$out/stage-2"

# translate MODEL NAME FLAGS...
generated=()
translate() {
    fairseq-generate "${task[@]}" --gen-subset "$split" --path "$out/$1/checkpoint_best.pt" --num-workers 0 \
        --beam 5 --nbest 3 --results-path "$out/$1/$2" "${@:3}"
    generated+=("$out/$1/$2/generate-$split.txt")
}
for model in stage-1 one-reference stage-2; do
    translate $model diverse-beam --diverse-beam-groups 5 --diverse-beam-strength 0.5
done
for cost in ${CONSENSUS:-0.2 0.4}; do # chosen with curve.sh
    translate stage-2 "consensus-$cost" --consensus "$cost"
done
echo "== $split split, from glosses"
divslt score --generated "${generated[@]}" --data "$out/data"
