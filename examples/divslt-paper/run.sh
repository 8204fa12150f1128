#!/usr/bin/env bash
# The DivSLT paper's experiments, from video, at its settings. It wants a GPU.
#
#   examples/divslt-paper/run.sh phoenix   PHOENIX-2014-T DivSLT-DE.xlsx OUT
#   examples/divslt-paper/run.sh csl-daily CSL-Daily      DivSLT-ZH.xlsx OUT
#   examples/divslt-paper/run.sh how2sign  How2Sign       REFERENCES     OUT
#
# The second argument is the release's folder. Variables such as ARCH and STRATEGY choose the ablations: see
# docs/papers.md. Each choice gets its own folder in OUT, and what choices share is trained once. Run it again to resume.
set -euo pipefail
[ $# = 4 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
corpus=$1 release=$2 sheet=$3 out=$4
fail() { echo "$0: $*" >&2; exit 2; }

: "${STRATEGY:=pairs}" "${BETA_1:=0}" "${BETA_2:=1}" "${SEARCHES:=diverse-beam beam}" "${ARCH:=divslt_base}"
: "${PRETRAIN:=none}" "${CTC:=0}" "${MBART:=facebook/mbart-large-cc25}" "${INPUT:=video}" "${SPLIT:=test}"
: "${READING:=gfslt}"
gloss_based=
[[ ! $ARCH =~ ^(mmtlb|two_stream) ]] || gloss_based=yes
[ -z "$gloss_based" ] || : "${EPOCHS_1:=40}" "${EPOCHS_2:=5}" "${BATCH:=1}"
: "${EPOCHS_0:=80}" "${EPOCHS_1:=200}" "${EPOCHS_2:=30}" "${BATCH:=8}" "${GPUS:=1}" "${CONSENSUS:=0.2}"
read -ra extra <<<"${TRAIN_FLAGS:-}"
read -ra launcher <<<"${LAUNCHER:-}"

case $corpus in
phoenix)
    tables=$release/annotations/manual/PHOENIX-2014-T
    source=(--train "$tables.train.corpus.csv" --valid "$tables.dev.corpus.csv" --test "$tables.test.corpus.csv" --lang de)
    ;;
csl-daily)
    list=$release/sentence_label/split_1.txt
    source=(--train "$list" --valid "$list" --test "$list" --lang zh)
    ;;
how2sign)
    # A split's table is in the release's folder itself, or else where How2Sign's download script puts it.
    table() {
        local folder=$release name=how2sign_realigned_$1.csv
        [ -f "$folder/$name" ] || folder=$release/sentence_level/$1/text/en/raw_text/re_aligned
        echo "$folder/$name"
    }
    source=(--train "$(table train)" --valid "$(table val)" --test "$(table test)" --lang en --skip-bad-clips)
    : "${CLIPS:=$release/video_level}"
    ;;
*) fail "the corpus is phoenix, csl-daily or how2sign, not $corpus." ;;
esac
[ -z "${CLIPS:-}" ] || source+=(--clips "$CLIPS")

case $PRETRAIN in
none) ;;
one-to-one) pretraining=first ;;
one-to-many) pretraining=grouped ;;
*) fail "PRETRAIN is none, one-to-one or one-to-many, not $PRETRAIN." ;;
esac
[[ $READING =~ ^(gfslt|decoder)$ ]] || fail "READING is gfslt or decoder, not $READING."
for search in $SEARCHES; do
    [[ $search =~ ^(diverse-beam|beam|consensus)$ ]] || fail "SEARCHES takes diverse-beam, beam and consensus, not $search."
done

# What the papers of the gloss-based systems do differently is in a file of its own.
batch=32 optimiser=(--optimizer sgd --momentum 0.9 --lr 0.03)
data=$out/$INPUT model_name=$ARCH model=(--arch "$ARCH" --ctc-weight "$CTC")
[ -z "$gloss_based" ] || . "$(dirname "$0")/gloss-systems.sh"
((BATCH * GPUS > 0 && batch % (BATCH * GPUS) == 0)) || fail "BATCH times GPUS must divide the paper's batch of $batch."

# Only the paper's own model has two readings (see docs/papers.md), and starts from mBART.
from_mbart=(--mbart-init decoder --activation-fn gelu)
if [ "$ARCH" = divslt_base ] && [ "$READING" = gfslt ]; then
    model_name+=-gfslt from_mbart=(--mbart-init embeddings)
    model+=(--layernorm-embedding --sync-batch-norm --weight-decay 0.001)
fi
if [ "$ARCH" = divslt_base ] && [ "$MBART" != none ]; then
    data+=-mbart
    source+=(--vocab mbart --pretrained-mbart "$MBART")
    model+=("${from_mbart[@]}" --pretrained-mbart "$MBART")
fi
# Preparing reads every frame, so it is done once. Models in OUT must not be taken for those of other data.
origin="$corpus ${source[*]} $(cksum <"$sheet")"
if [ ! -f "$data/origin" ]; then
    divslt prepare "$corpus" "${source[@]}" --input "$INPUT" --references "$sheet" --out "$data/data"
    echo "$origin" >"$data/origin"
fi
[ "$(cat "$data/origin")" = "$origin" ] || fail "$data was prepared from other clips or references. Give a new OUT."
read -r clips pairs < <(divslt stats "$data/data" --json |
    python -c 'import json, sys; train = json.load(sys.stdin)["train"]; print(train["clips"], train["references"])')

task=("$data/data" --user-dir fairseq_divslt --task diverse_sign_translation)

# train FOLDER STRATEGY EPOCHS FLAGS...: $batch items an update, however many fit in memory at once.
train() {
    local folder=$1 strategy=$2 epochs=$3 items=$clips
    [ "$strategy" != pairs ] || items=$pairs
    "${launcher[@]}" fairseq-train "${task[@]}" "${model[@]}" --reference-strategy "$strategy" --label-smoothing 0.2 \
        "${optimiser[@]}" --lr-scheduler cosine --lr-period-updates $((epochs * ((items + batch - 1) / batch))) \
        --max-epoch "$epochs" --batch-size "$BATCH" --update-freq $((batch / BATCH / GPUS)) --distributed-world-size "$GPUS" \
        --required-batch-size-multiple 1 --no-epoch-checkpoints --save-dir "$folder" "${@:4}" "${extra[@]}"
}

evaluate() {
    local folder=$1 search flags
    for search in $SEARCHES; do
        case $search in
        diverse-beam) flags=(--diverse-beam-groups 5 --diverse-beam-strength 0.5) ;;
        beam) flags=() ;;
        consensus) flags=(--consensus "$CONSENSUS") ;;
        esac
        fairseq-generate "${task[@]}" --gen-subset "$SPLIT" --path "$folder/checkpoint_best.pt" --batch-size "$BATCH" \
            --beam 5 --nbest 3 "${flags[@]}" --results-path "$folder/$search"
        echo "== $folder, $search, $SPLIT split"
        divslt score --generated "$folder/$search/generate-$SPLIT.txt" --data "$data/data" \
            ${BLEURT:+--bleurt "$BLEURT" --device "${DEVICE:-cpu}"} |
            tee "$folder/$search/scores-$SPLIT.txt"
    done
}

base=$data/$model_name-ctc-$CTC/pretrain-$PRETRAIN start=() stage_2_rate=()
if [ -n "$gloss_based" ]; then
    train_earlier_steps
elif [ "$PRETRAIN" != none ]; then
    train "$base" "$pretraining" "$EPOCHS_0" --criterion vision_language_pretraining
    start=(--finetune-from-model "$base/checkpoint_best.pt")
fi

stage_1=$base/$STRATEGY-beta-$BETA_1 criterion=(--criterion multi_ref_cross_entropy)
[ "$BETA_1" = 0 ] || criterion=(--criterion max_reward_rl --rl-beta "$BETA_1")
# Sample One gets as many updates as training on every pair.
[ "$STRATEGY" != sample_one ] || EPOCHS_1=$(((EPOCHS_1 * pairs + clips / 2) / clips))
train "$stage_1" "$STRATEGY" "$EPOCHS_1" "${criterion[@]}" "${start[@]}"
evaluate "$stage_1"

# The one-reference baselines have no second stage.
[ "$STRATEGY" != first ] || exit 0
stage_2=$stage_1/stage-2-beta-$BETA_2
train "$stage_2" grouped "$EPOCHS_2" --criterion max_reward_rl --rl-beta "$BETA_2" \
    --finetune-from-model "$stage_1/checkpoint_best.pt" "${stage_2_rate[@]}"
evaluate "$stage_2"
