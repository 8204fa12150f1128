#!/usr/bin/env bash
# New signers: 30 signs of Indian Sign Language as Kinect skeletons, with each signer left out in turn.
# It trains sign_graph and divslt_tiny with their default flags, and prints the percentage of signs that each gets right.
#
#   examples/kinect/run.sh KINECT OUT
#
# KINECT holds the files SIGN_SIGNER_TAKE.txt, or RawDataset.tar.xz as in Boyinglby/ADM_SignLangRecog.
# Run it again to resume. Set SPLIT=valid while you tune, and ARCHS or EPOCHS for other models or a longer training.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
source=$1 out=$2 here=$(dirname "$0")
: "${SPLIT:=test}" "${ARCHS:=sign_graph divslt_tiny}" "${EPOCHS:=25}"

if [ -f "$source/RawDataset.tar.xz" ]; then
    mkdir -p "$out/unpacked"
    tar -xf "$source/RawDataset.tar.xz" -C "$out/unpacked"
    source=$out/unpacked
fi
python "$here/tables.py" "$source" "$out"
for fold in "$out"/folds/*; do
    [ -d "$fold/data" ] || divslt prepare table --train "$fold/train.csv" --valid "$fold/valid.csv" \
        --test "$fold/test.csv" --lang en --input pose --skeleton "$here/skeleton.json" --out "$fold/data"
done

for arch in $ARCHS; do
    for fold in "$out"/folds/*; do
        task=("$fold/data" --user-dir fairseq_divslt --task diverse_sign_translation --num-workers 0)
        clips=$(($(wc -l <"$fold/train.csv") - 1))
        fairseq-train "${task[@]}" --arch "$arch" --criterion multi_ref_cross_entropy --optimizer adam \
            --weight-decay 0.05 --batch-size 32 --lr 3e-3 --lr-scheduler polynomial_decay --warmup-updates 50 \
            --total-num-update $((EPOCHS * ((clips + 31) / 32))) --max-epoch "$EPOCHS" \
            --validate-interval "$EPOCHS" --save-interval "$EPOCHS" --valid-beam 1 --valid-beam-groups 1 \
            --no-epoch-checkpoints --log-format simple --save-dir "$fold/$arch" >&2
        # The rate falls to zero, so the last checkpoint is taken.
        fairseq-generate "${task[@]}" --gen-subset "$SPLIT" --path "$fold/$arch/checkpoint_last.pt" \
            --results-path "$fold/$arch" >&2
    done
done
python "$here/accuracy.py" "$out" "$SPLIT" | tee "$out/accuracy-$SPLIT.tsv"
