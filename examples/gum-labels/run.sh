#!/usr/bin/env bash
# Trains constituent label models on GUM, and scores them.
#
#   examples/gum-labels/run.sh GUM OUT [MODEL...]
#
# GUM is a clone of amir-zeldes/gum. The models are lstm, lstm-no-look-ahead and bert; by default, all three.
# Run it again to resume. Set SPLIT=valid while you tune. BF16=1 halves BERT's time where the hardware has bfloat16.
# LSTM_EPOCHS is 12 unless you set it.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
gum=$1 out=$2 split=${SPLIT:-test} epochs=${LSTM_EPOCHS:-12}
shift 2
[ $# -gt 0 ] || set -- lstm lstm-no-look-ahead bert

# GUM's own splits. Its Reddit documents are left out: their words are masked.
documents() {
    awk -v want="$1" -v folder="$gum/const" '{ sub(/\r$/, "") } $1 == "##" { part = $2 }
        part == want && $1 == "*" && $2 !~ /_reddit_/ { print folder "/" $2 ".ptb" }' "$gum/splits.md"
}
mapfile -t train_trees < <(documents train)
mapfile -t valid_trees < <(documents dev)
mapfile -t test_trees < <(documents test)
[ -d "$out/trees" ] || divslt simul prepare-trees --train "${train_trees[@]}" --valid "${valid_trees[@]}" \
    --test "${test_trees[@]}" --vocab-size 4000 --out "$out/trees"

train=(fairseq-train "$out/trees" --user-dir fairseq_divslt --task constituent_label_prediction
    --criterion label_smoothed_cross_entropy --optimizer adam --weight-decay 0.05 --clip-norm 1
    --lr-scheduler polynomial_decay --num-workers 0 --no-epoch-checkpoints --log-format simple --log-interval 200)
lstm=(--arch iclp_lstm --embed-dim 192 --hidden-size 192 --dropout 0.4 --label-smoothing 0.05 --max-tokens 1000
    --lr 8e-3 --warmup-updates 100 --total-num-update $((275 * epochs)) --max-epoch "$epochs"
    --best-checkpoint-metric accuracy --maximize-best-checkpoint-metric)

for model; do
    checkpoint=$out/$model/checkpoint_best.pt precision=()
    case $model in
    lstm) "${train[@]}" "${lstm[@]}" --save-dir "$out/$model" ;;
    lstm-no-look-ahead) "${train[@]}" "${lstm[@]}" --look-ahead 0 --save-dir "$out/$model" ;;
    bert)
        # A third of an epoch. Each label takes a pass over its prefix, so even validation would take minutes.
        checkpoint=$out/$model/checkpoint_last.pt precision=(${BF16:+--bf16})
        [ -f "$checkpoint" ] || "${train[@]}" --arch iclp_bert --dropout 0 --max-tokens 2000 --lr 1e-4 \
            --warmup-updates 40 --total-num-update 600 --max-update 600 --disable-validation \
            --no-save-optimizer-state "${precision[@]}" --save-dir "$out/$model"
        ;;
    *) echo "$model is none of lstm, lstm-no-look-ahead and bert" >&2; exit 2 ;;
    esac
    divslt simul score-labels "$out/trees" --segmenter-checkpoint "$checkpoint" --split "$split" "${precision[@]}" |
        tee "$out/$model/scores-$split.txt"
done
