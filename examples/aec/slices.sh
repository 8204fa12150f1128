#!/usr/bin/env bash
# What --cnn-slice costs in accuracy: a small CNN learns AEC's 35 commonest signs from video, with and without slices.
# A batch has about 210 frames. It prints each run's BLEU-1 on the validation and the test split.
#
#   examples/aec/slices.sh AEC OUT
#
# AEC is as for run.sh, whose OUT it may share. Run it again to resume. Set SLICES or SEEDS for other runs.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$2 here=$(dirname "$0")
: "${SLICES:=0 100}" "${SEEDS:=1 2 3}"

"$here/prepare.sh" "$1" "$out"
[ -d "$out/frames" ] || divslt cache frames "$out/video" --frame-size 32 --out "$out/frames"

printf 'slice\tseed\tvalid\ttest\n'
for seed in $SEEDS; do
    for slice in $SLICES; do
        run=$out/slice-$slice-seed-$seed
        if [ ! -f "$run.log" ]; then
            # Both splits are scored once, after the last update. For single words, bleu_mr is BLEU-1.
            fairseq-train "$out/frames" --user-dir fairseq_divslt --task diverse_sign_translation --num-workers 0 \
                --arch divslt_tiny --embed-dim 64 --ffn-embed-dim 128 --encoder-layers 1 --decoder-layers 1 \
                --temporal-blocks 1 --dropout 0 --no-augment --cnn-slice "$slice" --criterion multi_ref_cross_entropy \
                --optimizer adam --batch-size 32 --lr 3e-3 --lr-scheduler polynomial_decay --warmup-updates 50 \
                --total-num-update 345 --max-update 345 --valid-subset valid,test --validate-interval 100 \
                --valid-beam 1 --valid-beam-groups 1 --no-save --seed "$seed" --log-format json --save-dir "$run" |
                tee "$run.partial" >&2
            mv "$run.partial" "$run.log"
        fi
        printf '%s\t%s\t%s\n' "$slice" "$seed" \
            "$(sed -En 's/.*"(valid|test)_bleu_mr": "([0-9.]+)".*/\2/p' "$run.log" | paste -s)"
    done
done
