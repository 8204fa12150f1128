#!/usr/bin/env bash
# Video alone, poses alone and both: two_stream_tiny learns AEC's 35 commonest signs, with the same options each time.
# It prints the percentage of clips that each run gets right.
#
#   examples/aec/streams.sh AEC OUT
#
# AEC is as for run.sh, whose OUT it may share. Run it again to resume. Set SPLIT=valid while you tune, and SEEDS for other runs.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$2 here=$(dirname "$0")
: "${SPLIT:=test}" "${SEEDS:=1}"

"$here/prepare.sh" "$1" "$out"
[ -d "$out/poses" ] || divslt cache poses "$out/video" --out "$out/poses"
[ -d "$out/frames" ] || divslt cache frames "$out/video" --frame-size 32 --out "$out/frames"
[ -d "$out/both" ] || divslt join "$out/frames" "$out/poses" --out "$out/both"

task=("$out/both" --user-dir fairseq_divslt --task diverse_sign_translation --num-workers 0)
for seed in $SEEDS; do
    for input in video pose both; do
        run=$out/$input-seed-$seed choice=()
        [ $input = both ] || choice=(--inputs $input)
        fairseq-train "${task[@]}" "${choice[@]}" --arch two_stream_tiny --temporal-blocks 1 \
            --criterion multi_ref_cross_entropy --optimizer adam --weight-decay 0.05 --batch-size 32 --lr 3e-3 \
            --lr-scheduler polynomial_decay --warmup-updates 50 --total-num-update 575 --max-update 575 \
            --disable-validation --no-epoch-checkpoints --log-format simple --seed "$seed" --save-dir "$run" >&2
        # The rate falls to zero, so the last checkpoint is taken.
        fairseq-generate "${task[@]}" --gen-subset "$SPLIT" --path "$run/checkpoint_last.pt" --results-path "$run" >&2
        "$here/accuracy.sh" "$input, seed $seed" "$run/generate-$SPLIT.txt"
    done
done
