#!/usr/bin/env bash
# The ensemble of all Stage 2 models that seeds.sh has left in OUT, under diverse beam search and consensus search.
#
#   examples/glosses/ensemble.sh OUT
#
# Set SPLIT=valid while you tune. CONSENSUS lists the costs to try, and SAMPLES are those of consensus search.
set -euo pipefail
[ $# = 1 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$1
: "${SAMPLES:=256}" "${CONSENSUS:=0.32}"
source "$(dirname "$0")/common.sh"

members=("$out"/runs/stage-2/seed-*/checkpoint_best.pt) name=ensemble
[ -f "${members[0]}" ] || { echo "$out has no Stage 2 model. Run examples/glosses/seeds.sh first." >&2; exit 1; }
for member in "${members[@]}"; do
    seed=${member#"$out"/runs/stage-2/seed-}
    name+=-${seed%%/*}
done

ensemble=$(IFS=:; echo "${members[*]}")
translate "$ensemble" "$name/diverse-beam" "${diverse_beam[@]}"
for cost in $CONSENSUS; do
    translate "$ensemble" "$name/consensus-$cost-of-$SAMPLES" --consensus "$cost" --consensus-samples "$SAMPLES"
done
score
