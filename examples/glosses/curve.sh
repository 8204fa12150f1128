#!/usr/bin/env bash
# Accuracy against diversity on the validation split, for the Stage 2 model that run.sh left in OUT: diverse beam search
# at several strengths, and consensus search at several costs.
#
#   examples/glosses/curve.sh OUT
set -euo pipefail
[ $# = 1 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$1 generated=() names=()

# translate CURVE SETTING FLAGS...
translate() {
    fairseq-generate "$out/data" --user-dir fairseq_divslt --task diverse_sign_translation --gen-subset valid \
        --path "$out/stage-2/checkpoint_best.pt" --num-workers 0 --beam 5 --nbest 3 --results-path "$out/curve/$1-$2" "${@:3}"
    generated+=("$out/curve/$1-$2/generate-valid.txt") names+=("$1:$2")
}
for strength in 0.25 0.5 1 2; do
    translate diverse-beam $strength --diverse-beam-groups 5 --diverse-beam-strength $strength
done
for cost in 0.1 0.2 0.3 0.4 0.6; do
    translate consensus $cost --consensus $cost
done
divslt score --generated "${generated[@]}" --name "${names[@]}" --data "$out/data" --resamples 0 --plot "$out/curve.png"
