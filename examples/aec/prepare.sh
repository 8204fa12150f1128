#!/usr/bin/env bash
# The first step of the other scripts here: prepare.sh AEC OUT makes OUT/video, a corpus of AEC's 35 commonest signs.
set -euo pipefail
clips=$1/SEGMENTED_SIGN out=$2 here=$(dirname "$0")
[ ! -d "$out/video" ] || exit 0

mkdir -p "$out"
if [ ! -d "$clips" ]; then
    tar -xf "$clips.tar" -C "$out"
    clips=$out/SEGMENTED_SIGN
fi
python "$here/tables.py" "$clips" >"$out/clips.csv"
divslt prepare table --train "$out/clips.csv" --clips "$clips" --lang es --input video --frame-rate 15 \
    --no-normalise --out "$out/video"
