#!/usr/bin/env bash
# The small model on PHOENIX14T-Div from several seeds: both stages of each. ensemble.sh then joins them.
#
#   examples/glosses/seeds.sh LABELS DivSLT-DE.xlsx OUT
#
# The arguments are those of run.sh. Run it again to resume, or with further SEEDS. Set SPLIT=valid while you tune.
# For a longer training, give new SEEDS with more EPOCHS, a DROPOUT of 0.1, and more REWARD_UPDATES (444 are an epoch).
set -euo pipefail
[ $# = 3 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
labels=$1 sheet=$2 lang=de out=$3
: "${SEEDS:=1 2 3}" "${EPOCHS:=4}" "${DROPOUT:=0}" "${REWARD_UPDATES:=100}"
source "$(dirname "$0")/common.sh"

[ -d "$out/data" ] || prepare --vocab sentencepiece
train+=(--arch divslt_tiny --dropout "$DROPOUT" --disable-validation)
for seed in $SEEDS; do
    # The rate falls to zero, so the last checkpoint is taken.
    first=$out/seed-$seed/stage-1/checkpoint_last.pt second=$out/seed-$seed/stage-2/checkpoint_last.pt
    "${train[@]}" "${cross_entropy[@]}" --seed "$seed" --reference-strategy pairs --max-tokens 2000 \
        --optimizer muon --lr 1e-2 --weight-decay 0.15 --warmup-updates 50 --max-epoch "$EPOCHS" \
        --total-num-update $((460 * EPOCHS)) --save-dir "${first%/*}"
    "${train[@]}" "${reward[@]}" --seed "$seed" --lr 6e-5 --max-update "$REWARD_UPDATES" --batch-size 16 \
        --finetune-from-model "$first" --save-dir "${second%/*}"
    translate "$first" "seed-$seed/stage-1/diverse-beam" "${diverse_beam[@]}"
    translate "$second" "seed-$seed/stage-2/diverse-beam" "${diverse_beam[@]}"
done
score
