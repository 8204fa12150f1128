#!/usr/bin/env bash
# From video to poses to signs: the 35 commonest signs of AEC, a corpus of Peruvian Sign Language.
# It prints the percentage of clips that sign_graph gets right. All splits come from the same two recordings.
#
#   examples/aec/run.sh AEC OUT
#
# AEC holds the folder SEGMENTED_SIGN, or SEGMENTED_SIGN.tar. It needs pip install ".[mediapipe]".
# Run it again to resume. Set SPLIT=valid while you tune, and SEEDS for other runs.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$2 here=$(dirname "$0")
: "${SPLIT:=test}" "${SEEDS:=1 2 3}"

"$here/prepare.sh" "$1" "$out"
[ -d "$out/poses" ] || divslt cache poses "$out/video" --out "$out/poses"

for seed in $SEEDS; do
    fairseq-train "$out/poses" --user-dir fairseq_divslt --task diverse_sign_translation --arch sign_graph \
        --seed "$seed" --save-dir "$out/sign_graph/seed-$seed" >&2
done
divslt score --runs "$out/sign_graph" --split "$SPLIT"
