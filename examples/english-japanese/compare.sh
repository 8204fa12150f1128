# Trains small models for every policy, and sweeps them all. This run.sh and ../english-german/run.sh source it.
#
# They set: out, gum, split; train_text, valid_text and test_text (each a source and a target file); the number of
# updates for the full-sentence model; and scoring, the sweep's flags. $out/data-bin is prepared.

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

# The full-sentence translator, and the label model.
"${transformer[@]}" "$out/data-bin" --save-dir "$out/translator" --arch transformer --lr 3e-3 \
    --warmup-updates 400 --total-num-update "$updates" --max-epoch 9
SPLIT=valid "$(dirname "${BASH_SOURCE[0]}")/../gum-labels/run.sh" "$gum" "$out/labels" lstm

# Prefix alignment.
pairs=(--train "${train_text[@]}" --valid "${valid_text[@]}" --mt-checkpoint "$(best translator)")
derive prepare-prefixes prefix-bin "${pairs[@]}" --sample 12000 --mt-beam 1
fine_tune prefix-aligned translator prefix-bin 700 1e-3 --arch transformer

# wait-k: one model for every k, and from it one for each of a few.
fine_tune multi-path translator data-bin 1200 2e-3 --arch wait_k_transformer --multi-path --wait-k 4
for k in 2 4 6; do
    fine_tune "wait-$k" multi-path data-bin 250 7e-4 --arch wait_k_transformer --wait-k $k
done

# Meaningful Unit, refined, on a subset and with a small BERT. These models end every prefix's translation with a
# full stop, which would leave no unit to find, so it is held back.
derive prepare-monotonic monotonic-bin "${pairs[@]}" --sample 6000
fine_tune monotonic translator monotonic-bin 300 5e-4 --arch transformer
derive prepare-units units --train "${train_text[0]}" --valid "${valid_text[0]}" --sample 4000 \
    --mt-checkpoint "$(best monotonic)" --mt-hold-stop
"${train[@]}" "$out/units" --save-dir "$out/boundaries" --task boundary_prediction --arch boundary_bert \
    --look-ahead 1 --pretrained-bert sentence-transformers/all-MiniLM-L6-v2 --dropout 0 --max-tokens 800 \
    --lr 2e-4 --warmup-updates 40 --total-num-update 400 --max-update 400

# A policy's flags are split as a shell would split them, so paths in them are quoted.
model() { printf -- '--mt-checkpoint %q' "$(best "$1")"; }
cuts() { printf -- '--segmenter-checkpoint %q' "$(best "$1")"; }
[ "$split" = valid ] && text=("${valid_text[@]}") || text=("${test_text[@]}")
divslt simul sweep --source "${text[0]}" --target "${text[1]}" --mt-checkpoint "$(best translator)" \
    --out "$out/$split" "${scoring[@]}" \
    --policy "ICLP, VP" "$(cuts labels/lstm) --boundary-labels VP --min-chunk 1-8" \
    --policy "ICLP, VP and S" "$(cuts labels/lstm) --min-chunk 1-8" \
    --policy "Fixed size" "--chunk-size 2-10" \
    --policy "Meaningful Unit" "$(model monotonic) $(cuts boundaries) --mt-hold-stop --threshold 0.03-0.07:0.02,0.1-0.9:0.1" \
    --policy "wait-k" "$(model wait-2) --wait-k 2" \
    --policy "wait-k" "$(model wait-4) --wait-k 4" \
    --policy "wait-k" "$(model wait-6) --wait-k 6" \
    --policy "Multi-path wait-k" "$(model multi-path) --wait-k 1-10" \
    --policy "Local agreement" "--segmenter local-agreement --chunk-size 1-5" \
    --policy "Prefix-aligned, fixed size" "$(model prefix-aligned) --chunk-size 1-8" \
    --policy "Prefix-aligned, local agreement" "$(model prefix-aligned) --segmenter local-agreement --chunk-size 1-4"
