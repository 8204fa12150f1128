#!/usr/bin/env bash
# New signers: 30 signs of Indian Sign Language as Kinect skeletons, with each signer left out in turn.
# It trains sign_graph with its default flags, and prints the percentage of signs that it gets right.
#
#   examples/kinect/run.sh KINECT OUT
#
# KINECT holds the files SIGN_SIGNER_TAKE.txt, or RawDataset.tar.xz as in Boyinglby/ADM_SignLangRecog.
# Run it again to resume. FOLDS names the signers to leave out, and ARCHS other architectures to compare. With a new OUT,
# FOLDS=tuning leaves out the first three together and keeps the others unscored, and FLAGS go to fairseq-train.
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
        fairseq-train "$fold/data" --user-dir fairseq_divslt --task diverse_sign_translation --arch "$arch" \
            --save-dir "$fold/$arch" $FLAGS >&2
    done
done
divslt score --runs "$out/folds" --by signer --plot "$out/confusion.png"
