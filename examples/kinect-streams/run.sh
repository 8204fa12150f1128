#!/usr/bin/env bash
# Subtitles for new signers: each fold's Kinect signs are joined, with made-up rests, into one stream of about 15 minutes.
# It prints the word error rate of the ready-cut clips, and of the subtitles of the stream.
#
#   examples/kinect-streams/run.sh KINECT_OUT OUT
#
# KINECT_OUT is the output folder of examples/kinect/run.sh, whose models are used.
# Run it again to resume, and with a new OUT for other models.
# It takes the folds that have been trained. Set ARCH for another of their models.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
trained=$1 out=$2 here=$(dirname "$0")
: "${ARCH:=sign_graph}"

for generated in "$trained"/folds/*/"$ARCH"/top-3-test.txt; do
    [ -f "$generated" ] || { echo "$trained has no trained $ARCH. Run examples/kinect/run.sh first." >&2; exit 1; }
    fold=${generated%/*/*}
    stream=$out/${fold##*/}
    [ -f "$stream.csv" ] || python "$here/join.py" "$fold/test.csv" "$stream"
    [ -f "$stream-$ARCH.srt" ] || divslt translate "$fold/$ARCH/checkpoint_last.pt" "$stream.npy" --frame-rate 10 \
        --top 1 --subtitles "$stream-$ARCH.srt" >"$stream-$ARCH.tsv"
done
python "$here/errors.py" "$trained" "$out" "$ARCH" | tee "$out/errors-$ARCH.tsv"
