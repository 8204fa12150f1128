#!/usr/bin/env bash
# Real signing from hand tracks: RWTH-BOSTON-104's 201 ASL sentences, translated into their glosses.
# The control is the same model, trained with the clips shuffled against their labels.
#
#   examples/boston104/run.sh BOSTON OUT
#
# BOSTON holds hands_condensed.csv, train_words.csv and test_words.csv, as in udacity/AIND-Recognizer's data folder.
# Run it again to resume. Set SPLIT=valid while you tune, so that the test split is scored once.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$2 split=${SPLIT:-test}

python "$(dirname "$0")/tables.py" "$1" "$out"
for labels in real shuffled; do
    divslt prepare table --train "$out/$labels.csv" --valid "$out/valid.csv" --test "$out/test.csv" \
        --lang en --input features --out "$out/$labels/data"
    task=("$out/$labels/data" --user-dir fairseq_divslt --task diverse_sign_translation --num-workers 0)
    fairseq-train "${task[@]}" --arch divslt_tiny --embed-dim 64 --ffn-embed-dim 128 --encoder-layers 1 \
        --decoder-layers 1 --temporal-blocks 3 --dropout 0.2 --criterion multi_ref_cross_entropy \
        --label-smoothing 0.1 --optimizer adam --weight-decay 0.05 --batch-size 16 --lr 3e-3 \
        --lr-scheduler polynomial_decay --warmup-updates 50 --total-num-update 900 --max-epoch 100 \
        --validate-interval 20 --save-interval 20 --no-epoch-checkpoints --log-format simple --save-dir "$out/$labels"
    fairseq-generate "${task[@]}" --gen-subset "$split" --path "$out/$labels/checkpoint_best.pt" \
        --results-path "$out/$labels"
    divslt score --generated "$out/$labels/generate-$split.txt" --data "$out/$labels/data" --json \
        | tee "$out/$labels/scores-$split.json"
done
