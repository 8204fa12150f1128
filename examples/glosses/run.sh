#!/usr/bin/env bash
# DivSLT from glosses, with no video: a one-reference baseline, Stage 1, Stage 2 and consensus search.
#
#   examples/glosses/run.sh LABELS SHEET de|zh OUT
#
# LABELS is a folder with labels.train, labels.dev and labels.test, as GFSLT-VLP (PHOENIX-2014T, de) and Uni-Sign
# (CSL-Daily, zh) give them. SHEET is the DivSLT authors' DivSLT-DE.xlsx or DivSLT-ZH.xlsx.
# Run it again to resume. Set SPLIT=valid while you tune, so that the test split is scored once. For another SEED,
# give another OUT.
set -euo pipefail
[[ $# = 4 && $3 =~ ^(de|zh)$ ]] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
labels=$1 sheet=$2 lang=$3 out=$4
source "$(dirname "$0")/common.sh"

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
prepare --vocab $vocabulary
divslt stats "$out/data"

train+=(--arch divslt_tiny --seed "${SEED:-1}")
cross_entropy+=("${adam[@]}" --weight-decay 0.05 --max-tokens 1500 --lr 3e-3 --warmup-updates 300)
"${train[@]}" "${cross_entropy[@]}" "${stage_1[@]}" --reference-strategy pairs --dropout 0.1 \
    --validate-interval 2 --save-interval 2 --save-dir "$out/stage-1"

# A sixth of the text wants more epochs and more dropout.
"${train[@]}" "${cross_entropy[@]}" "${one_reference[@]}" --reference-strategy first --dropout 0.2 \
    --validate-interval 4 --save-interval 4 --save-dir "$out/one-reference"

"${train[@]}" "${reward[@]}" --lr 1e-4 --max-epoch 1 --batch-size 16 --batch-size-valid 128 \
    --finetune-from-model "$out/stage-1/checkpoint_best.pt" --save-dir "$out/stage-2"

for model in stage-1 one-reference stage-2; do
    translate "$out/$model/checkpoint_best.pt" $model/diverse-beam "${diverse_beam[@]}"
done
for cost in ${CONSENSUS:-0.2 0.4}; do # chosen with curve.sh
    translate "$out/stage-2/checkpoint_best.pt" "stage-2/consensus-$cost" --consensus "$cost"
done
score
