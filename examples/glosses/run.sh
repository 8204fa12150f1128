#!/usr/bin/env bash
# DivSLT from glosses, with no video: a one-reference baseline, Stage 1 and Stage 2.
#
#   examples/glosses/run.sh LABELS SHEET LANG OUT
#
# LABELS is a folder with labels.train, labels.dev and labels.test, as GFSLT-VLP (PHOENIX-2014T, LANG de) and Uni-Sign
# (CSL-Daily, LANG zh) give them. SHEET is the DivSLT authors' DivSLT-DE.xlsx or DivSLT-ZH.xlsx.
# Run it again to resume. Set SPLIT=valid while you tune, so that the test split is scored once.
set -euo pipefail
[ $# = 4 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
labels=$1 sheet=$2 lang=$3 out=$4 split=${SPLIT:-test}

vocabulary=sentencepiece
[ "$lang" != zh ] || vocabulary=characters
divslt prepare gfslt --train "$labels/labels.train" --valid "$labels/labels.dev" --test "$labels/labels.test" \
    --references "$sheet" --lang "$lang" --input gloss --vocab $vocabulary --out "$out/data"
divslt stats "$out/data"

task=("$out/data" --user-dir fairseq_divslt --task diverse_sign_translation)
train=(fairseq-train "${task[@]}" --arch divslt_tiny --optimizer adam --adam-betas '(0.9, 0.98)' --clip-norm 1
    --max-tokens-valid 8000 --num-workers 0 --no-epoch-checkpoints --log-format simple --log-interval 200)
cross_entropy=(--criterion multi_ref_cross_entropy --label-smoothing 0.1 --weight-decay 0.05 --max-tokens 1500
    --lr 3e-3 --lr-scheduler polynomial_decay --warmup-updates 300)

"${train[@]}" "${cross_entropy[@]}" --reference-strategy pairs --dropout 0.1 \
    --total-num-update 8700 --max-epoch 14 --validate-interval 2 --save-interval 2 --save-dir "$out/stage-1"

# A sixth of the text wants more epochs and more dropout.
"${train[@]}" "${cross_entropy[@]}" --reference-strategy first --dropout 0.2 \
    --total-num-update 3000 --max-epoch 32 --validate-interval 4 --save-interval 4 --save-dir "$out/one-reference"

"${train[@]}" --criterion max_reward_rl --rl-samples 8 --finetune-from-model "$out/stage-1/checkpoint_best.pt" \
    --batch-size 16 --batch-size-valid 128 --lr 1e-4 --max-epoch 2 --save-dir "$out/stage-2"

for model in one-reference stage-1 stage-2; do
    fairseq-generate "${task[@]}" --gen-subset "$split" --path "$out/$model/checkpoint_best.pt" --num-workers 0 \
        --beam 5 --diverse-beam-groups 5 --diverse-beam-strength 0.5 --nbest 3 --results-path "$out/$model"
    echo "== $model, $split split, from glosses"
    divslt score --generated "$out/$model/generate-$split.txt" --data "$out/data"
done
