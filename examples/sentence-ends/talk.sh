#!/usr/bin/env bash
# Translates a timed talk with google-t5/t5-small as it is written, and bare: in lower case, without punctuation.
#
#   examples/sentence-ends/talk.sh TALK OUT
#
# TALK holds one talk of ACL 60/60: its words as a .ctm file, references.de, and their times in segments.yaml.
set -euo pipefail
[ $# -eq 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
talk=$1 out=$2
mkdir -p "$out"

cp "$talk"/*.ctm "$out/written.ctm"
awk '{ $5 = tolower($5); gsub(/^["(]+|[[:punct:]]+$/, "", $5) } $5 != ""' "$out/written.ctm" >"$out/bare.ctm"
for form in bare written; do
    divslt simul sweep --source "$out/$form.ctm" --references "$talk/references.de" --cuts "$talk/segments.yaml" \
        --mt-checkpoint google-t5/t5-small --mt-target-lang de --mt-beam 1 --out "$out/$form" \
        --segmenter local-agreement --chunk-ms 1000
done
