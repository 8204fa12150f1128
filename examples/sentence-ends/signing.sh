#!/usr/bin/env bash
# Finds the sentences of fluent signing, leaving out each conversation in turn.
#
#   examples/sentence-ends/signing.sh STRETCHES OUT
#
# STRETCHES holds unbroken stretches of the Public DGS Corpus: OpenPose's keypoints at 50 frames a second, as
# CONVERSATION-NUMBER.npy, each beside its .srt. The last lines count the cuts of all conversations together.
set -euo pipefail
[ $# -eq 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
stretches=$1 out=$2

for left_out in $(basename -a "$stretches"/*.srt | cut -d- -f1 | uniq); do
    mapfile -t others < <(find "$stretches/" -name '*.srt' ! -name "$left_out-*" | sort)
    divslt simul prepare-sentences --train "${others[@]}" --test "$stretches/$left_out"-*.srt \
        --input pose --skeleton openpose --frame-rate 50 --out "$out/$left_out/data"
    fairseq-train "$out/$left_out/data" --user-dir fairseq_divslt --task sentence_end_prediction \
        --arch sentence_ends_pose --seed "${SEED:-1}" --save-dir "$out/$left_out"
    divslt simul score-labels "$out/$left_out/data" --sentence-checkpoint "$out/$left_out/checkpoint_last.pt" --json |
        tee "$out/$left_out/scores.json"
done
python - "$out"/*/scores.json <<'PYTHON'
import json, sys

for finder in zip(*(json.load(open(path)).items() for path in sys.argv[1:])):
    true = sum(row["count"] for _, row in finder)
    right = sum(row["count"] * row["recall"] for _, row in finder)
    cuts = sum(row["cuts"] for _, row in finder)
    print(f"{finder[0][0]}: precision {right / cuts:.3f}, recall {right / true:.3f}, F1 {2 * right / (cuts + true):.3f}")
PYTHON
