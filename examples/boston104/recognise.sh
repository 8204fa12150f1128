#!/usr/bin/env bash
# Continuous recognition from hand tracks: the word error rate of mmtlb's first step on RWTH-BOSTON-104.
#
#   examples/boston104/recognise.sh BOSTON OUT
#
# BOSTON is the folder that run.sh takes. Run it again to resume. Set SPLIT=valid while you tune, and SEEDS for other runs.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$2 generated=()
: "${SPLIT:=test}" "${SEEDS:=1}"

python "$(dirname "$0")/tables.py" "$1" "$out"
divslt prepare table --train "$out/real.csv" --valid "$out/valid.csv" --test "$out/test.csv" --lang en \
    --input features --frame-rate 30 --out "$out/data"
task=("$out/data" --user-dir fairseq_divslt --task diverse_sign_translation --num-workers 0)
for seed in $SEEDS; do
    fairseq-train "${task[@]}" --arch mmtlb_tiny --step sign_to_gloss --criterion gloss_recognition --temporal-blocks 3 \
        --head-dim 32 --head-ffn-dim 64 --head-dropout 0.2 --optimizer adam --batch-size 16 --lr 5e-3 \
        --lr-scheduler polynomial_decay --total-num-update 600 --end-learning-rate 5e-4 --max-epoch 60 \
        --validate-interval 20 --save-interval 20 --no-epoch-checkpoints --log-format simple --seed "$seed" \
        --save-dir "$out/seed-$seed" >&2
    fairseq-generate "${task[@]}" --gen-subset "$SPLIT" --path "$out/seed-$seed/checkpoint_best.pt" \
        --results-path "$out/seed-$seed" >&2
    generated+=("$out/seed-$seed/generate-$SPLIT.txt")
done
divslt score --glosses --generated "${generated[@]}" --data "$out/data" --resamples 1000
