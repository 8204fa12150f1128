#!/usr/bin/env bash
# accuracy.sh NAME GENERATED prints NAME, and how many clips in that output of fairseq-generate have the right sign.
awk -F '\t' -v name="$1" '/^T-/ { sign = $2; clips++ } /^D-/ { right += $3 == sign }
    END { printf "%s\t%d of %d\t%.1f%%\n", name, right, clips, 100 * right / clips }' "$2"
