#!/usr/bin/env bash
# The small model on PHOENIX14T-Div with its default settings, from several seeds: both stages of each.
#
#   examples/glosses/seeds.sh LABELS DivSLT-DE.xlsx OUT
#
# The arguments are those of run.sh. Run it again to resume, or with further SEEDS. Set SPLIT=valid while you tune.
set -euo pipefail
[ $# = 3 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
labels=$1 sheet=$2 lang=de out=$3
source "$(dirname "$0")/common.sh"

[ -d "$out/data" ] || prepare --vocab sentencepiece
for seed in ${SEEDS:-1 2 3}; do
    train=(fairseq-train "${task[@]}" --arch divslt_tiny --seed "$seed") first=$out/runs/stage-1/seed-$seed
    "${train[@]}" --save-dir "$first" >&2
    "${train[@]}" --criterion max_reward_rl --finetune-from-model "$first/checkpoint_best.pt" \
        --save-dir "$out/runs/stage-2/seed-$seed" >&2
done
divslt score --runs "$out/runs" --split "$split"
