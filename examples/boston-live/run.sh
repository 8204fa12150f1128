#!/usr/bin/env bash
# BLEU against lag in seconds, for every policy, from frames: RWTH-BOSTON-104's hand tracks, translated into glosses.
#
#   examples/boston-live/run.sh BOSTON OUT
#
# BOSTON holds hands_condensed.csv, train_words.csv and test_words.csv, as in udacity/AIND-Recognizer's data folder.
# Run it again to resume. Set SPLIT=valid while you tune, so that the test split is scored once.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$2 split=${SPLIT:-test}

python "$(dirname "$0")/../boston104/tables.py" "$1" "$out"
python "$(dirname "$0")/causal_tracks.py" "$out"
divslt prepare table --train "$out/train.csv" --valid "$out/valid.csv" --test "$out/test.csv" --lang en \
    --input features --frame-rate 30 --out "$out/data"
train=(--user-dir fairseq_divslt --optimizer adam --num-workers 0 --no-epoch-checkpoints --log-format simple)
fairseq-train "$out/data" "${train[@]}" --task diverse_sign_translation --arch divslt_tiny --streaming --embed-dim 64 \
    --ffn-embed-dim 128 --encoder-layers 1 --decoder-layers 1 --temporal-blocks 2 --dropout 0.2 --ctc-weight 1 \
    --criterion multi_ref_cross_entropy --label-smoothing 0.1 --weight-decay 0.05 --batch-size 16 --lr 5e-3 \
    --lr-scheduler polynomial_decay --warmup-updates 50 --total-num-update 1350 --max-epoch 150 \
    --validate-interval 150 --save-interval 150 --save-dir "$out/model"
model=(--mt-checkpoint "$out/model/checkpoint_last.pt")

[ -d "$out/units" ] || divslt simul prepare-units --train "$out/train.txt" "${model[@]}" --out "$out/units"
fairseq-train "$out/units" "${train[@]}" --task boundary_prediction --arch boundary_lstm --look-ahead 0 --lr 5e-3 \
    --batch-size 16 --max-epoch 5 --disable-validation --save-dir "$out/boundaries"

divslt simul sweep --source "$out/$split.txt" --target "$out/$split.en" "${model[@]}" --out "$out/sweep-$split" \
    --policy "Fixed time" "--chunk-ms 400,800,1200" \
    --policy "Local agreement" "--segmenter local-agreement --chunk-ms 133,267,400,533" \
    --policy AlignAtt "--lag-ms 100,300,600,900" \
    --policy wait-k "--wait-k 1-3" \
    --policy "CTC spikes" "--spikes 1-3" \
    --policy "Learned boundaries" "--segmenter-checkpoint $out/boundaries/checkpoint_last.pt --threshold 0.3,0.6,0.8"
