#!/usr/bin/env bash
# New signers: 30 signs of Indian Sign Language as Kinect skeletons, with each signer left out in turn.
# It trains sign_graph with its default flags, and prints the percentage of signs that it gets right.
#
#   examples/kinect/run.sh KINECT OUT
#
# KINECT holds the files SIGN_SIGNER_TAKE.txt, or RawDataset.tar.xz as in Boyinglby/ADM_SignLangRecog.
# Run it again to resume. FOLDS names the signers to leave out; FOLDS=tuning leaves out the first three together, and
# keeps the others unscored while you tune. ARCHS names other architectures, each of which adds a column to the table.
# Set FLAGS for fairseq-train, such as "--max-epoch 40", each time with a new OUT.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
source=$1 out=$2 here=$(dirname "$0")
: "${ARCHS:=sign_graph}" "${FLAGS:=}"

if [ -f "$source/RawDataset.tar.xz" ]; then
    mkdir -p "$out/unpacked"
    tar -xf "$source/RawDataset.tar.xz" -C "$out/unpacked"
    source=$out/unpacked
fi
folds=$(python "$here/tables.py" "$source" "$out" ${FOLDS:-})

for arch in $ARCHS; do
    for name in $folds; do
        fold=$out/folds/$name
        [ -d "$fold/data" ] || divslt prepare table --train "$fold/train.csv" --test "$fold/test.csv" --lang en \
            --input pose --skeleton "$here/skeleton.json" --out "$fold/data"
        task=("$fold/data" --user-dir fairseq_divslt --task diverse_sign_translation --num-workers 0)
        # The rate falls to zero and the last checkpoint is taken, so no signer is held back to choose one.
        fairseq-train "${task[@]}" --arch "$arch" --save-dir "$fold/$arch" $FLAGS >&2
        fairseq-generate "${task[@]}" --path "$fold/$arch/checkpoint_last.pt" --results-path "$fold/$arch" >&2
    done
done
python "$here/accuracy.py" "$out" $folds | tee "$out/accuracy.tsv"
