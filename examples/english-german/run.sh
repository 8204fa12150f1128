#!/usr/bin/env bash
# Compares the simultaneous policies from English to German, from raw text and with small models.
#
#   examples/english-german/run.sh MULTI30K GUM OUT
#
# MULTI30K is data/task1/raw in a clone of multi30k/dataset. GUM is a clone of amir-zeldes/gum.
# Run it again to resume. STAGES is "train tune valid test": leave out the last while you tune, so that the test split
# is scored once. SCALE=3 trains three times as long. BF16=1 halves the time where the hardware has bfloat16.
set -euo pipefail
[ $# = 3 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
raw=$1 gum=$2 out=$3

train_text=("$raw"/train.{en,de}.gz) valid_text=("$raw"/val.{en,de}.gz) test_text=("$raw"/test_2016_flickr.{en,de}.gz)
[ -d "$out/data-bin" ] || divslt simul prepare --train "${train_text[@]}" --valid "${valid_text[@]}" \
    --test "${test_text[@]}" --source-lang en --target-lang de --vocab-size 4000 --out "$out/data-bin"

scoring=(--max-laal 6) options=(--mt-hold-stop)
source "$(dirname "$0")/../english-japanese/compare.sh"
