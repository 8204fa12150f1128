#!/usr/bin/env bash
# Compares the simultaneous policies from English to Japanese, with small models.
#
#   examples/english-japanese/run.sh ENJA GUM OUT
#
# ENJA is a clone of odashi/small_parallel_enja, which is tokenised already. GUM is a clone of amir-zeldes/gum.
# Run it again to resume. STAGES is "train tune valid test": leave out the last while you tune, so that the test split
# is scored once. SCALE=3 trains three times as long. BF16=1 halves the time where the hardware has bfloat16.
set -euo pipefail
[ $# = 3 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
enja=$1 gum=$2 out=$3

train_text=("$enja"/train.{en,ja}) valid_text=("$enja"/dev.{en,ja}) test_text=("$enja"/test.{en,ja})
[ -d "$out/data-bin" ] || divslt simul prepare --train "${train_text[@]}" --valid "${valid_text[@]}" \
    --test "${test_text[@]}" --source-lang en --target-lang ja --tokenized --vocab-size 4000 --out "$out/data-bin"

# BLEU is on the corpus's own tokens. For raw Japanese, see docs/simultaneous.md.
scoring=(--sacrebleu-tokenizer none --max-laal 4) options=(--mt-beam 4 --mt-hold-stop)
source "$(dirname "$0")/compare.sh"
