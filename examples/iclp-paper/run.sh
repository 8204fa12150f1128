#!/usr/bin/env bash
# The ICLP paper's comparison, at its settings. It wants a GPU.
#
#   examples/iclp-paper/run.sh de WMT14 IWSLT17/en-de PTB3 TED_TREEBANK OUT
#   examples/iclp-paper/run.sh ja WMT20 IWSLT17/en-ja PTB3 TED_TREEBANK OUT DEV2021.en DEV2021.ja
#
# The folders hold the releases, unpacked: docs/papers.md lists the files that are looked for, and the variables.
# Run it again to resume. Set SPLIT=valid while you tune, so that the test split is scored once.
set -euo pipefail
[[ "${1:-} $#" =~ ^(de 6|de 8|ja 8)$ ]] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
lang=$1 wmt=$2 iwslt=$3 ptb=$4 ted=$5 out=$6
: "${SPLIT:=test}" "${DEVICE:=cuda}" "${KS:=$(seq -s ' ' 2 2 30)}" "${LOOK_AHEADS:=1 2}" "${VOCAB_SIZE:=16000}"
: "${LABEL_MODELS:=lstm bert lstm-no-look-ahead}" "${BERT:=google-bert/bert-base-uncased}"
read -ra extra <<<"${TRAIN_FLAGS:-}"
read -ra translator_extra <<<"${TRANSLATOR_FLAGS:-}"
read -ra launcher <<<"${LAUNCHER:-}"
: "${GPUS:=1}"
((GPUS > 0 && 4 % GPUS == 0)) || { echo "$0: GPUS must divide the 4 batches of an update" >&2; exit 2; }

# add FLAG FOLDER NAME [COLUMNS]: appends to `files` the file of that name under FOLDER, which may be gzipped.
add() {
    local found
    found=$(find -L "$2" -type f \( -path "*/$3" -o -path "*/$3.gz" \) -print -quit)
    [ -n "$found" ] || { echo "$0: $2 holds no $3" >&2; exit 2; }
    files+=(${1:+"$1"} "$found" "${@:4}")
}
add_pair() { add --pair "$1" "$2.en${3:-}"; add "" "$1" "$2.$lang${3:-}"; }
gather() { [ -f "$out/text/$1.en" ] || divslt simul gather "${files[@]}" --out "$out/text/$1".{en,"$lang"}; files=(); }
text() { files+=(--pair "$out/text/$1".{en,"$lang"}); }

files=()
add_pair "$iwslt" "train.tags.en-$lang"; gather train
for set in dev2010 tst2011 tst2012 tst2013; do add_pair "$iwslt" "IWSLT17.TED.$set.en-$lang" .xml; done; gather valid
if [ $# = 8 ]; then files=(--pair "$7" "$8"); else add_pair "$iwslt" IWSLT17.TED.tst2015.en-de .xml; fi; gather test
if [ "$lang" = de ]; then
    for name in europarl-v7 commoncrawl news-commentary-v9; do add_pair "$wmt" "$name.de-en"; done
    scoring=()
else
    add --columns "$wmt" en-ja.bicleaner05.txt 3,4
    add --columns "$wmt" news-commentary-v15.en-ja.tsv 1,2
    add --columns "$wmt" wikititles-v2.ja-en.tsv 2,1
    add --columns "$wmt" WikiMatrix.v1.en-ja.langid.tsv 2,3
    add --columns "$wmt" split/train 1,2
    add_pair "$wmt" orig/kyoto-train
    text train
    scoring=(--eval-latency-unit char --sacrebleu-tokenizer ja-mecab)
fi
gather wmt

# One vocabulary, from all of IWSLT and a million pairs of WMT.
text wmt; files+=(--sample 1000000); gather sample
text sample; text train; gather vocabulary
prepare() {
    [ -d "$out/$1-bin" ] || divslt simul prepare --train "$out/text/$1".{en,"$lang"} \
        --valid "$out"/text/valid.{en,"$lang"} --source-lang en --target-lang "$lang" --out "$out/$1-bin" "${@:2}"
}
prepare vocabulary --vocab-size "$VOCAB_SIZE"
prepare wmt --vocab-from "$out/vocabulary-bin"
prepare train --vocab-from "$out/vocabulary-bin"

best() { echo "$out/$1/checkpoint_best.pt"; }
# train NAME DATA FLAGS...: a model that stopped early is marked, or fairseq-train would go on with it.
train() {
    [ -f "$out/$1/finished" ] && return
    "${launcher[@]}" fairseq-train "$out/$2" --user-dir fairseq_divslt --optimizer adam --no-epoch-checkpoints \
        --distributed-world-size "$GPUS" --save-dir "$out/$1" "${@:3}" "${extra[@]}"
    touch "$out/$1/finished"
}
# translator NAME DATA UPDATES_BETWEEN_CHECKPOINTS FLAGS...
translator() {
    train "$1" "$2" --share-all-embeddings --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
        --adam-betas '(0.9, 0.98)' --lr 7e-4 --lr-scheduler inverse_sqrt --warmup-updates 4000 --max-tokens 4096 \
        --update-freq $((4 / GPUS)) --patience 4 --save-interval-updates "$3" --keep-interval-updates 1 "${@:4}" \
        "${translator_extra[@]}"
}
both_stages() {
    translator "$1-wmt" wmt-bin 5000 "${@:2}"
    translator "$1" train-bin 200 --finetune-from-model "$(best "$1-wmt")" "${@:2}"
}
classifier() { train "$@" --lr 5e-5 --patience 3; }
bert=(--pretrained-bert "$BERT" --batch-size 64 --update-freq $((8 / GPUS))) # 512 prefixes an update
policies=()
# policy NAME MODEL CUTS FLAGS. The sweep splits a policy's flags as a shell would, so paths in them are quoted.
policy() {
    local paths=(--mt-checkpoint "$(best "$2")" ${3:+--segmenter-checkpoint "$(best "$3")"})
    policies+=(--policy "$1" "$(printf '%q ' "${paths[@]}")$4")
}

both_stages translator --arch transformer
policy "Fixed words" translator "" "--chunk-size 2-30:2"
policy "Fixed subwords" translator "" "--chunk-size 4-60:4 --chunk-unit subwords"

[ -d "$out/trees" ] || divslt simul prepare-trees --train "$ptb"/parsed/mrg/{wsj,brown,swbd} --hold-out 0.01 \
    --test "$ted" --vocab-size "$VOCAB_SIZE" --out "$out/trees"
for name in $LABEL_MODELS; do
    case $name in
    lstm) model=(--arch iclp_lstm --max-tokens $((640 / GPUS))) ;; # about 512 labels
    lstm-no-look-ahead) model=(--arch iclp_lstm --max-tokens $((640 / GPUS)) --look-ahead 0) ;;
    bert) model=(--arch iclp_bert "${bert[@]}") ;;
    *) echo "$0: $name is none of lstm, lstm-no-look-ahead and bert" >&2; exit 2 ;;
    esac
    classifier "$name" trees --task constituent_label_prediction "${model[@]}"
    divslt simul score-labels "$out/trees" --segmenter-checkpoint "$(best "$name")" --split "$SPLIT" \
        --device "$DEVICE" >"$out/$name/scores-$SPLIT.txt"
    policy "ICLP $name, VP" translator "$name" "--boundary-labels VP --min-chunk 1-29"
    policy "ICLP $name, VP and S" translator "$name" "--min-chunk 1-29"
done

for k in $KS; do
    both_stages "wait-$k" --arch wait_k_transformer --wait-k "$k"
    policy wait-k "wait-$k" "" "--wait-k $k"
done

[ -d "$out/monotonic-bin" ] || divslt simul prepare-monotonic --train "$out"/text/train.{en,"$lang"} \
    --valid "$out"/text/valid.{en,"$lang"} --mt-checkpoint "$(best translator)" --device "$DEVICE" \
    --out "$out/monotonic-bin"
translator monotonic monotonic-bin 200 --arch transformer --finetune-from-model "$(best translator)"
[ -d "$out/units" ] || divslt simul prepare-units --train "$out/text/train.en" --valid "$out/text/valid.en" \
    --mt-checkpoint "$(best monotonic)" --device "$DEVICE" --out "$out/units"
for ahead in $LOOK_AHEADS; do
    classifier "boundaries-$ahead" units --task boundary_prediction --arch boundary_bert --look-ahead "$ahead" \
        "${bert[@]}"
    policy "Meaningful Unit, look-ahead $ahead" monotonic "boundaries-$ahead" \
        "--threshold 0.05-0.95:0.05,0.99-0.999:0.001,0.9991-0.9999:0.0001"
done

# TED's Japanese has spaces in place of commas, which latency by characters would count in the references alone.
references=$out/text/$SPLIT.$lang
if [ "$lang" = ja ]; then
    tr -d ' ' <"$references" >"$references.unspaced"
    references+=.unspaced
fi
# As in the paper's formula, AL uses the output's length.
divslt simul sweep --source "$out/text/$SPLIT.en" --target "$references" --no-use-ref-len "${scoring[@]}" \
    --mt-checkpoint "$(best translator)" --device "$DEVICE" --max-al 7.2 --out "$out/$SPLIT" "${policies[@]}"
