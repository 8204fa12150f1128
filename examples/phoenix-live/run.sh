#!/usr/bin/env bash
# BLEU against lag in seconds, for every policy, on PHOENIX-2014T's recognised signs with their real times.
#
#   examples/phoenix-live/run.sh SLRT OUT
#
# SLRT is a folder with phoenix-2014t.train, .dev and .test, as in FangyunWei/SLRT. The input is glosses, and not video.
# Run it again to resume. Set SPLIT=valid while you tune, so that the test split is scored once.
set -euo pipefail
[ $# = 2 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
out=$2 split=${SPLIT:-test}

python "$(dirname "$0")/timed_signs.py" "$1" "$out"
divslt prepare table --train "$out/train.csv" --valid "$out/valid.csv" --test "$out/test.csv" --lang de --input gloss \
    --vocab sentencepiece --out "$out/data"
train=(--user-dir fairseq_divslt --optimizer adam --num-workers 0 --no-epoch-checkpoints --log-format simple)
fairseq-train "$out/data" "${train[@]}" --task diverse_sign_translation --arch divslt_tiny --streaming --dropout 0.1 \
    --criterion multi_ref_cross_entropy --label-smoothing 0.1 --adam-betas '(0.9, 0.98)' --clip-norm 1 \
    --weight-decay 0.05 --lr 3e-3 --lr-scheduler polynomial_decay --warmup-updates 200 --total-num-update 2400 \
    --max-tokens 750 --max-epoch 14 --max-tokens-valid 8000 --valid-beam 1 --valid-beam-groups 1 \
    --validate-interval 7 --save-interval 7 --save-dir "$out/model"
model=(--mt-checkpoint "$out/model/checkpoint_last.pt")

[ -d "$out/units" ] || divslt simul prepare-units --train "$out/train.signs" --sample 1000 "${model[@]}" --out "$out/units"
fairseq-train "$out/units" "${train[@]}" --task boundary_prediction --arch boundary_lstm --look-ahead 0 --lr 5e-3 \
    --batch-size 32 --max-epoch 5 --disable-validation --save-dir "$out/boundaries"

divslt simul sweep --source "$out/$split.ctm" --target "$out/$split.de" "${model[@]}" --out "$out/sweep-$split" \
    --policy "Fixed time" "--chunk-ms 1000,2000" \
    --policy "Local agreement" "--segmenter local-agreement --chunk-size 1,2" \
    --policy AlignAtt "--lag 1-3" \
    --policy wait-k "--wait-k 1,2" \
    --policy "Paced wait-k" "--wait-k 2-4 --words-per-sign 1.75" \
    --policy "CTC spikes" "--spikes 2,4" \
    --policy "Learned boundaries" "--segmenter-checkpoint $out/boundaries/checkpoint_last.pt --threshold 0.4,0.6" \
    --compare full-sentence alignatt/lag-2 --compare full-sentence local-agreement/chunk-size-1 \
    --compare wait-k/wait-k-2 local-agreement/chunk-size-1 --compare paced-wait-k/wait-k-2 local-agreement/chunk-size-1
