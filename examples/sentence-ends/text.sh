#!/usr/bin/env bash
# Scores the sentence ends that the English model finds in TED talks, and those of a model trained on such talks.
#
#   examples/sentence-ends/text.sh TED OUT [FLAG...]
#
# TED holds train.en and valid.en, and IWSLT 2011's test words with their marks as punctuation.test.tsv.gz.
# Any flags, such as --bf16, go to fairseq-train.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
ted=$1 out=$2
mkdir -p "$out"

# The test words are split as in a treebank, and are joined here as they were spoken.
gzip -dc "$ted/punctuation.test.tsv.gz" | tr -d '\r' |
    awk 'BEGIN { mark["COMMA"] = ","; mark["PERIOD"] = "."; mark["QUESTION"] = "?" }
        { printf "%s%s%s", $1 ~ /^(\047|n\047t$)/ ? "" : " ", $1, mark[$2] } END { print "" }' >"$out/test.en"
divslt simul prepare-sentences --train "$ted/train.en" --valid "$ted/valid.en" --test "$out/test.en" --out "$out/data"
fairseq-train "$out/data" --user-dir fairseq_divslt --task sentence_end_prediction --arch sentence_ends_text \
    --save-dir "$out" "${@:3}"
divslt simul score-labels "$out/data" --sentence-checkpoint "$out/checkpoint_last.pt"
divslt simul score-labels "$out/data"
