#!/usr/bin/env bash
# Draws quality against lag for ICLP, local agreement and AlignAtt behind Whisper, from English speech to German text.
# The speech is generated: Piper reads the transcripts of TED talks aloud.
#
#   examples/ted-speech/run.sh TED OUT
#
# TED holds test.en, test.de and test.ids, with a sentence and its talk's id on each line. TALKS names some of those
# ids, and by default all are spoken. ASR names the recogniser. Run it again to resume.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
ted=$1 out=$2

[ -f "$out/talks.txt" ] || python "$(dirname "$0")/speak.py" "$ted" "$out" ${TALKS:-}
divslt simul sweep --source "$out/talks.txt" --references "$out/references.de" --cuts "$out/cuts.yaml" --out "$out/sweep" \
    --asr-checkpoint "${ASR:-openai/whisper-base}" --mt-checkpoint google-t5/t5-small --mt-target-lang de --mt-beam 1 \
    --policy "ICLP, generated speech" "--segmenter iclp --min-chunk 1,4,8" \
    --policy "Local agreement, generated speech" "--segmenter local-agreement --chunk-size 1,2,4" \
    --policy "AlignAtt, generated speech" "--segmenter align-att --lag 1,2,4"
