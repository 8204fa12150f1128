#!/usr/bin/env bash
# Compares ICLP with fixed chunks, under each commit rule, on long sentences of TED talks with google-t5/t5-small.
#
#   examples/iclp-ted/run.sh TED OUT
#
# TED holds test.en and test.de. SENTENCES (100) of those with at least 25 words are drawn, with a fixed seed.
# Run it again to resume.
set -euo pipefail
[ $# -eq 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
ted=$1 out=$2
mkdir -p "$out"

paste "$ted/test.en" "$ted/test.de" | awk -F'\t' 'split($1, words, " ") >= 25' >"$out/long.tsv"
divslt simul gather --columns "$out/long.tsv" 1,2 --sample "${SENTENCES:-100}" --out "$out/long.en" "$out/long.de"

policies=()
for rule in all local-agreement "align-att --lag 2" "wait-k --wait-k 3"; do
    policies+=(--policy "ICLP, ${rule%% *}" "--segmenter iclp --min-chunk 1 --commit-rule $rule"
        --policy "Fixed, ${rule%% *}" "--segmenter fixed --chunk-size 4,6,9,12 --commit-rule $rule")
done
divslt simul sweep --source "$out/long.en" --references "$out/long.de" --out "$out/sweep" --one-sentence \
    --mt-checkpoint google-t5/t5-small --mt-target-lang de --mt-beam 1 "${policies[@]}" \
    --policy "Local agreement" "--segmenter local-agreement --chunk-size 1,2" \
    --policy AlignAtt "--segmenter align-att --lag 2,4"
divslt simul segment --text "$out/long.en" --segmenter iclp --one-sentence >"$out/chunks.en"
python "$(dirname "$0")/compare.py" "$out/sweep" "$out/long.de" "$out/chunks.en"
