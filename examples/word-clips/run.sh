#!/usr/bin/env bash
# A check of the video path on your own machine: a pretrained ResNet-18 learns a few clips by heart, and gives their
# words back. It measures no generalisation.
#
#   examples/word-clips/run.sh CLIPS OUT
#
# CLIPS is a folder of a dozen or so MP4 files, each named after the word that it shows.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
clips=$1 out=$2

mkdir -p "$out"
{
    printf 'id\tclip\ttext\n'
    for file in "$clips"/*.mp4; do
        word=$(basename "$file" .mp4)
        printf '%s\t%s.mp4\t%s\n' "$word" "$word" "$word"
    done
} >"$out/clips.tsv"
divslt prepare table --train "$out/clips.tsv" --valid "$out/clips.tsv" --test "$out/clips.tsv" --clips "$clips" \
    --lang en --input video --out "$out/data"
divslt cache frames "$out/data" --frame-size 64 --out "$out/cached"

task=("$out/cached" --user-dir fairseq_divslt --task diverse_sign_translation --num-workers 0)
fairseq-train "${task[@]}" --arch divslt_tiny --cnn resnet18 --pretrained-cnn microsoft/resnet-18 --frame-size 64 \
    --max-frames 4 --no-augment --dropout 0 --criterion multi_ref_cross_entropy --label-smoothing 0 --optimizer adam \
    --batch-size 12 --required-batch-size-multiple 1 --lr 5e-4 --lr-scheduler polynomial_decay --warmup-updates 3 \
    --total-num-update 60 --max-epoch 60 --validate-interval 60 --save-interval 60 --no-epoch-checkpoints \
    --no-save-optimizer-state --log-format simple --save-dir "$out/model"
fairseq-generate "${task[@]}" --path "$out/model/checkpoint_last.pt" --results-path "$out"
grep '^[TD]-' "$out/generate-test.txt"
