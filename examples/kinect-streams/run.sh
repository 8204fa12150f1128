#!/usr/bin/env bash
# Subtitles for new signers: each fold's Kinect signs are joined, with made-up rests, into one stream of about 13 minutes.
# It prints the word error rate of the ready-cut clips, and of the subtitles of the stream.
#
#   examples/kinect-streams/run.sh KINECT_OUT OUT
#
# KINECT_OUT is the output folder of examples/kinect/run.sh, whose models are used.
# Run it again to resume. Set SPLIT=valid, in both recipes, while you tune, and ARCH for another of its models.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
trained=$1 out=$2 here=$(dirname "$0")
: "${SPLIT:=test}" "${ARCH:=sign_graph}"

[ -d "$trained/folds" ] || { echo "$trained has no folds. Run examples/kinect/run.sh first." >&2; exit 1; }
for fold in "$trained"/folds/*; do
    stream=$out/$(basename "$fold")-$SPLIT
    [ -f "$stream.csv" ] || python "$here/join.py" "$fold/$SPLIT.csv" "$stream"
    [ -f "$stream-$ARCH.srt" ] || divslt translate "$fold/$ARCH/checkpoint_last.pt" "$stream.npy" --frame-rate 10 \
        --top 1 --subtitles "$stream-$ARCH.srt" >"$stream-$ARCH.tsv"
done
python "$here/errors.py" "$trained" "$out" "$SPLIT" "$ARCH" | tee "$out/errors-$SPLIT-$ARCH.tsv"
