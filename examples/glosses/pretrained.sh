#!/usr/bin/env bash
# A pretrained text model on PHOENIX14T-Div from glosses: Stage 1, Stage 2 and consensus search.
#
#   examples/glosses/pretrained.sh LABELS DivSLT-DE.xlsx OUT
#
# The arguments are those of run.sh. Run it again to resume. Set SPLIT=valid while you tune. MODEL names the text model,
# LR is Stage 1's rate, UPDATES and REWARD_UPDATES are the stages' lengths, and SAMPLES are those of consensus search.
# The defaults suit one core. With a GPU, try UPDATES=12000 REWARD_UPDATES=900 DROPOUT=0.1 SAMPLES=64.
set -euo pipefail
[ $# = 3 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
labels=$1 sheet=$2 lang=de out=$3
: "${MODEL:=google-t5/t5-small}" "${LR:=1e-3}" "${UPDATES:=600}" "${REWARD_UPDATES:=30}" "${DROPOUT:=0}"
: "${SAMPLES:=16}" "${CONSENSUS:=0.4}"
source "$(dirname "$0")/common.sh"

prepare --vocab pretrained --pretrained-text "$MODEL"
train+=(--arch divslt_pretrained --dropout "$DROPOUT" --seed "${SEED:-1}" --disable-validation
    --save-interval-updates 100 --keep-interval-updates 1)
# The rate falls to zero, so the last checkpoint is taken.
first=$out/stage-1/checkpoint_last.pt second=$out/stage-2/checkpoint_last.pt
"${train[@]}" "${cross_entropy[@]}" "${adam[@]}" --weight-decay 0.05 --reference-strategy pairs --max-tokens 600 \
    --lr "$LR" --max-update "$UPDATES" --warmup-updates $((UPDATES / 20 + 1)) --total-num-update "$UPDATES" \
    --save-dir "${first%/*}"
"${train[@]}" "${reward[@]}" --lr 5e-5 --max-update "$REWARD_UPDATES" --batch-size 8 \
    --finetune-from-model "$first" --save-dir "${second%/*}"

translate "$first" stage-1/diverse-beam "${diverse_beam[@]}" --max-len-b 100
translate "$second" stage-2/diverse-beam "${diverse_beam[@]}" --max-len-b 100
for cost in $CONSENSUS; do
    translate "$second" "stage-2/consensus-$cost-of-$SAMPLES" --consensus "$cost" --consensus-samples "$SAMPLES" --max-len-b 100
done
score
