#!/usr/bin/env bash
# Compares the simultaneous policies on Multi30k with google-t5/t5-small, which is not trained any further.
#
#   examples/t5-multi30k/run.sh MULTI30K GUM OUT [STAGE...]
#
# MULTI30K is data/task1/raw in a clone of multi30k/dataset. GUM is a clone of amir-zeldes/gum, for ICLP's labels.
# The stages are tune, curves, best and talks; by default, all four. Only tune reads the validation split.
# Run it again to resume. TUNED, CURVED and SCORED set how many sentences the stages take, from the start of a split.
set -euo pipefail
[ $# -ge 3 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
raw=$1 gum=$2 out=$3
shift 3
[ $# -gt 0 ] || set -- tune curves best talks
: "${TUNED:=150}" "${CURVED:=250}" "${SCORED:=1000}" "${DEVICE:=cpu}"

[ -s "$out/labels/lstm/scores-valid.txt" ] ||
    SPLIT=valid LSTM_EPOCHS=5 "$(dirname "$0")/../gum-labels/run.sh" "$gum" "$out/labels" lstm
iclp=$(printf -- '--segmenter-checkpoint %q' "$out/labels/lstm/checkpoint_best.pt")

# take NAME SPLIT LINES: writes the first lines of a split to $out/text/NAME.en and NAME.de.
take() {
    mkdir -p "$out/text"
    for lang in en de; do gzip -dc "$raw/$2.$lang.gz" | sed -n "1,$3p" >"$out/text/$1.$lang"; done
}
# sweep NAME FLAGS...: translates the text of that name into $out/NAME.
sweep() {
    divslt simul sweep --source "$out/text/$1.en" --target "$out/text/$1.de" --out "$out/$1" --device "$DEVICE" \
        --mt-checkpoint google-t5/t5-small --mt-prompt "translate English to German: {source}" --mt-beam 1 "${@:2}"
}

# The best BLEU of the tune stage within 40% of the full sentence's LAAL.
chosen=(--policy "Local agreement" "--segmenter local-agreement --chunk-size 2")

for stage; do
    case $stage in
    tune)
        take tune val "$TUNED"
        policies=()
        for hold in "" --mt-hold-stop; do
            policies+=(--policy "ICLP${hold:+, held stop}" "$iclp --min-chunk 1 $hold"
                --policy "Fixed size${hold:+, held stop}" "--chunk-size 5 $hold"
                --policy "Local agreement${hold:+, held stop}" "--segmenter local-agreement --chunk-size 2 $hold"
                --policy "AlignAtt${hold:+, held stop}" "--segmenter align-att --lag 3 $hold")
        done
        sweep tune "${policies[@]}" --max-laal 4.8
        ;;
    curves)
        # On the validation split, --mt-hold-stop gained no policy any BLEU, so it is off for all.
        take curves test_2016_flickr "$CURVED"
        sweep curves --policy ICLP "$iclp --min-chunk 1,4,7" --policy "Fixed size" "--chunk-size 3-9:2" \
            --policy "Local agreement" "--segmenter local-agreement --chunk-size 1-4" \
            --policy AlignAtt "--segmenter align-att --lag 1-3,5"
        ;;
    best)
        take best test_2016_flickr "$SCORED"
        sweep best "${chosen[@]}" --compare full-sentence local-agreement/chunk-size-2
        ;;
    talks)
        # Talks of 50 sentences: as they are written, and as a speech recogniser might give them.
        take talks test_2016_flickr "$SCORED"
        awk '{ print "talk-" int((NR - 1) / 50) }' "$out/text/talks.en" >"$out/text/ids"
        sed 's/[.,;:!?"()]//g' "$out/text/talks.en" >"$out/text/unpunctuated.en"
        tr '[:upper:]' '[:lower:]' <"$out/text/unpunctuated.en" >"$out/text/lower-cased.en"
        for name in unpunctuated lower-cased; do cp "$out/text/talks.de" "$out/text/$name.de"; done
        for name in talks unpunctuated lower-cased; do sweep $name --documents "$out/text/ids" --segmenter none; done
        sweep talks --documents "$out/text/ids" "${chosen[@]}"
        ;;
    *) echo "$stage is none of tune, curves, best and talks" >&2; exit 2 ;;
    esac
done
