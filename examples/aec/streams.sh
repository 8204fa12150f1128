#!/usr/bin/env bash
# Video alone, poses alone and both: two_stream_tiny learns AEC's 35 commonest signs, with the same options each time.
# It prints the percentage of clips that each run gets right.
#
#   examples/aec/streams.sh AEC OUT
#
# AEC is as for run.sh, whose OUT it may share. Run it again to resume. Set SPLIT=valid while you tune, and SEEDS for other runs.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$2 here=$(dirname "$0")
: "${SPLIT:=test}" "${SEEDS:=1}"

"$here/prepare.sh" "$1" "$out"
[ -d "$out/poses" ] || divslt cache poses "$out/video" --out "$out/poses"
[ -d "$out/frames" ] || divslt cache frames "$out/video" --frame-size 32 --out "$out/frames"
[ -d "$out/both" ] || divslt join "$out/frames" "$out/poses" --out "$out/both"

for seed in $SEEDS; do
    for input in video pose both; do
        choice=()
        [ $input = both ] || choice=(--inputs $input)
        fairseq-train "$out/both" --user-dir fairseq_divslt --task diverse_sign_translation --arch two_stream_tiny \
            "${choice[@]}" --temporal-blocks 1 --max-epoch 25 --clip-norm 0 --adam-betas '(0.9, 0.999)' \
            --disable-validation --seed "$seed" --save-dir "$out/streams/$input/seed-$seed" >&2
    done
done
divslt score --runs "$out/streams" --split "$SPLIT"
