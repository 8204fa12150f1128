#!/usr/bin/env bash
# The small model on PHOENIX14T-Div from several seeds: both stages of each. ensemble.sh then joins them.
#
#   examples/glosses/seeds.sh LABELS DivSLT-DE.xlsx OUT
#
# The arguments are those of run.sh. Run it again to resume, or with further SEEDS. Set SPLIT=valid while you tune.
# For a longer training, give new SEEDS with more EPOCHS, and more REWARD_UPDATES (444 are an epoch).
set -euo pipefail
[ $# = 3 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
labels=$1 sheet=$2 lang=de out=$3
: "${SEEDS:=1 2 3}" "${EPOCHS:=4}" "${REWARD_UPDATES:=100}"
source "$(dirname "$0")/common.sh"

[ -d "$out/data" ] || prepare --vocab sentencepiece
for seed in $SEEDS; do
    # The rate falls to zero, so the last checkpoint is taken.
    first=$out/seed-$seed/stage-1/checkpoint_last.pt second=$out/seed-$seed/stage-2/checkpoint_last.pt
    train=(fairseq-train "${task[@]}" --arch divslt_tiny --disable-validation --seed "$seed")
    "${train[@]}" --max-epoch "$EPOCHS" --save-dir "${first%/*}"
    "${train[@]}" --criterion max_reward_rl --max-update "$REWARD_UPDATES" --finetune-from-model "$first" --save-dir "${second%/*}"
    translate "$first" "seed-$seed/stage-1/diverse-beam" "${diverse_beam[@]}"
    translate "$second" "seed-$seed/stage-2/diverse-beam" "${diverse_beam[@]}"
done
score
