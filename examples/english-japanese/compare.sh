# Trains small models for every policy, and sweeps them all. This run.sh and ../english-german/run.sh source it.
#
# They set: out and gum; train_text, valid_text and test_text (each a source and a target file); scoring, the sweep's
# flags for its scores; and options, the flags that every policy gets. $out/data-bin is prepared.
: "${STAGES:=train tune valid ${SPLIT:-test}}" "${SCALE:=1}"

train=(fairseq-train --user-dir fairseq_divslt --criterion label_smoothed_cross_entropy --optimizer adam
    --weight-decay 0.05 --clip-norm 1 --lr-scheduler polynomial_decay --num-workers 0 --no-epoch-checkpoints
    --log-format simple --log-interval 200 ${BF16:+--bf16})
transformer=("${train[@]}" --encoder-layers 3 --decoder-layers 2 --encoder-embed-dim 192 --encoder-ffn-embed-dim 512
    --encoder-attention-heads 4 --decoder-attention-heads 4 --encoder-normalize-before --decoder-normalize-before
    --share-all-embeddings --dropout 0.1 --label-smoothing 0.1 --adam-betas '(0.9, 0.98)' --max-tokens 1500)
best() { echo "$out/$1/checkpoint_best.pt"; }

# fine_tune NAME FROM DATA UPDATES RATE FLAGS...
fine_tune() {
    "${transformer[@]}" "$out/$3" --save-dir "$out/$1" --finetune-from-model "$(best "$2")" \
        --total-num-update "$4" --max-update "$4" --lr "$5" --warmup-updates 50 "${@:6}"
}
# derive ACTION FOLDER FLAGS...
derive() { [ -d "$out/$2" ] || divslt simul "$1" --out "$out/$2" "${@:3}"; }


train_models() {
    # The full-sentence translator learns at a high rate first, which then falls to zero.
    local translator=("${transformer[@]}" "$out/data-bin" --save-dir "$out/translator" --arch transformer --lr 3e-3
        --warmup-updates 400)
    "${translator[@]}" --total-num-update $((4500 * SCALE)) --max-epoch $((2 * SCALE))
    "${translator[@]}" --total-num-update $((1700 * SCALE)) --max-update $((1700 * SCALE))
    SPLIT=valid LSTM_EPOCHS=$((5 * SCALE)) "$(dirname "${BASH_SOURCE[0]}")/../gum-labels/run.sh" "$gum" "$out/labels" lstm

    derive prepare-prefixes prefix-bin --train "${train_text[@]}" --valid "${valid_text[@]}" \
        --mt-checkpoint "$(best translator)" --sample $((6000 * SCALE)) --mt-beam 1
    fine_tune prefix-aligned translator prefix-bin $((250 * SCALE)) 1e-3 --arch transformer

    fine_tune multi-path translator data-bin $((450 * SCALE)) 1.5e-3 --arch wait_k_transformer --multi-path --wait-k 4

    # The translator ends most prefixes with a full stop, which would leave Meaningful Unit no unit to find.
    derive prepare-units units --train "${train_text[0]}" --valid "${valid_text[0]}" --sample $((2000 * SCALE)) \
        --mt-checkpoint "$(best translator)" --mt-hold-stop
    "${train[@]}" "$out/units" --save-dir "$out/boundaries" --task boundary_prediction --arch boundary_bert \
        --look-ahead 1 --pretrained-bert sentence-transformers/all-MiniLM-L6-v2 --dropout 0 --max-tokens 800 \
        --lr 2e-4 --warmup-updates 15 --total-num-update $((120 * SCALE)) --max-update $((120 * SCALE))
}

# A policy's flags are split as a shell would split them, so paths in them are quoted.
model() { printf -- '--mt-checkpoint %q' "$(best "$1")"; }
cuts() { printf -- '--segmenter-checkpoint %q' "$(best "$1")"; }
# sweep FOLDER SOURCE TARGET FLAGS...
sweep() {
    divslt simul sweep --out "$out/$1" --source "$2" --target "$3" --mt-checkpoint "$(best translator)" \
        "${scoring[@]}" "${@:4}"
}

# Tries the options on the first 250 sentences of the validation split, at one setting of four policies.
tune() {
    local policies=() beam hold
    for beam in 1 4; do
        for hold in "" --mt-hold-stop; do
            local name="beam $beam${hold:+, held stop}" flags="--mt-beam $beam $hold"
            policies+=(--policy "ICLP, $name" "$(cuts labels/lstm) --min-chunk 2 $flags"
                --policy "Fixed size, $name" "--chunk-size 5 $flags"
                --policy "Local agreement, $name" "--segmenter local-agreement --chunk-size 2 $flags"
                --policy "AlignAtt, $name" "--segmenter align-att --lag 2 $flags")
        done
    done
    sweep tune <(gzip -dcf "${valid_text[0]}" | sed -n 1,250p) <(gzip -dcf "${valid_text[1]}" | sed -n 1,250p) \
        "${policies[@]}"
}

# curves FOLDER SOURCE TARGET
curves() {
    sweep "$@" "${options[@]}" \
        --policy "ICLP" "$(cuts labels/lstm) --min-chunk 1-4,6" \
        --policy "Fixed size" "--chunk-size 2-7" \
        --policy "Meaningful Unit" "$(cuts boundaries) --threshold 0.03-0.07:0.02,0.1,0.3" \
        --policy "Local agreement" "--segmenter local-agreement --chunk-size 1-4" \
        --policy "AlignAtt" "--segmenter align-att --lag 1-4" \
        --policy "Multi-path wait-k" "$(model multi-path) --wait-k 1-5" \
        --policy "Prefix-aligned, ICLP" "$(model prefix-aligned) $(cuts labels/lstm) --min-chunk 1-4,6" \
        --policy "Prefix-aligned, fixed size" "$(model prefix-aligned) --chunk-size 1-5"
}

for stage in $STAGES; do
    case $stage in
    train) train_models ;;
    tune) tune ;;
    valid) curves valid "${valid_text[@]}" ;;
    test) curves test "${test_text[@]}" ;;
    *) echo "$stage is none of train, tune, valid and test" >&2; exit 2 ;;
    esac
done
