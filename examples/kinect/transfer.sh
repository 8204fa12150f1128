#!/usr/bin/env bash
# Ten new signs from one signer, with one clip of each and with five: from scratch, from a model of the other 20 signs,
# and from one that was pre-trained on poses without labels. Five signers give those starts, and three the test clips.
#
#   examples/kinect/transfer.sh KINECT_OUT OUT
#
# KINECT_OUT is the output folder of run.sh, of which only the tables are read. Run it again to resume.
# Set SEEDS for other runs. With a new OUT, TUNING=1 tests on other signers, and FLAGS go to the runs on the ten signs.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
folds=("$1"/folds/*) out=$2 here=$(dirname "$0")
: "${SEEDS:=1 2 3}" "${FLAGS:=}"

python "$here/transfer_tables.py" "${folds[0]}" "$out" ${TUNING:+tuning}
prepare=(divslt prepare table --lang en --input pose --skeleton "$here/skeleton.json" --clips "${folds[0]}")
[ -d "$out/twenty" ] || "${prepare[@]}" --train "$out/twenty.csv" --out "$out/twenty"
[ -d "$out/unlabelled" ] || "${prepare[@]}" --train "$out/unlabelled.csv" --unlabelled --out "$out/unlabelled"

train=(fairseq-train --user-dir fairseq_divslt --task diverse_sign_translation --arch sign_graph)
"${train[@]}" "$out/twenty" --save-dir "$out/from-twenty" >&2
"${train[@]}" "$out/unlabelled" --criterion masked_poses --save-dir "$out/from-unlabelled" >&2
for takes in 1 5; do
    ten=$out/ten-$takes
    [ -d "$ten" ] || "${prepare[@]}" --train "$ten.csv" --test "$out/test.csv" --out "$ten"
    for start in scratch twenty unlabelled; do
        from=()
        [ $start = scratch ] || from=(--finetune-from-model "$out/from-$start/checkpoint_last.pt")
        for seed in $SEEDS; do
            "${train[@]}" "$ten" "${from[@]}" --seed "$seed" --save-dir "$ten-runs/$start/seed-$seed" $FLAGS >&2
        done
    done
    echo "== $takes of each sign"
    divslt score --runs "$ten-runs"
done
