# Part of run.sh, for ARCH=mmtlb and ARCH=two_stream: the systems of the DivSLT paper's Tables 14 and 15.
# The settings are those of their authors' configurations. See docs/sign-models.md.

: "${EPOCHS_GLOSS:=40}" "${EPOCHS_TEXT:=80}" "${SKELETON:=coco-wholebody}"
[ "$corpus" != how2sign ] || fail "ARCH=$ARCH needs glosses, which How2Sign does not have."
[ "$PRETRAIN $CTC" = "none 0" ] || fail "ARCH=$ARCH has its own pre-training and CTC. Leave out PRETRAIN and CTC."
[[ $ARCH = mmtlb* || $INPUT != pose ]] || fail "ARCH=$ARCH reads poses beside INPUT, which is video or features."
[[ ${S3D:-} = none || -f ${S3D:-} ]] || fail "ARCH=$ARCH needs S3D, the file S3D_kinetics400.pt, or S3D=none."

batch=8 optimiser=(--optimizer adam --adam-betas "(0.9, 0.998)" --weight-decay 0.001 --lr 1e-3)
clip_source=("${source[@]}")
if [ "$MBART" != none ]; then
    data+=-text-model
    source+=(--vocab pretrained --pretrained-text "$MBART")
fi

# recognise FOLDER FLAGS...: trains a recogniser, and gives its word error rate.
recognise() {
    train "$1" first "$EPOCHS_GLOSS" --step sign_to_gloss --criterion gloss_recognition --pretrained-s3d "$S3D" "${@:2}"
    fairseq-generate "${task[@]}" --gen-subset "$SPLIT" --path "$1/checkpoint_best.pt" --batch-size "$BATCH" \
        --results-path "$1"
    echo "== $1, $SPLIT split"
    divslt score --glosses --generated "$1/generate-$SPLIT.txt" --data "${task[0]}" | tee "$1/scores-$SPLIT.txt"
}

# Adds the clips' poses: published keypoints if POSES names them, and else those that MediaPipe finds.
join_poses() {
    local origin="${POSES:+$POSES $SKELETON}"
    if [ ! -f "$data/poses-origin" ]; then
        if [ -n "${POSES:-}" ]; then
            divslt prepare "$corpus" "${clip_source[@]}" --input pose --skeleton "$SKELETON" --clips "$POSES" \
                --out "$data/poses"
        else
            divslt cache poses "$data/data" --out "$data/poses"
        fi
        divslt join "$data/data" "$data/poses" --out "$data/both"
        echo "$origin" >"$data/poses-origin"
    fi
    [ "$(cat "$data/poses-origin")" = "$origin" ] || fail "$data was prepared from other POSES. Give a new OUT."
    task[0]=$data/both
}

# Trains the first two steps, and leaves the variables of run.sh set for the joint one, which is its Stage 1.
train_earlier_steps() {
    local one_stream=${ARCH/two_stream/mmtlb} recogniser translator frozen=()
    [[ $INPUT != video || $S3D = none ]] || frozen=(--freeze-video-blocks 1) # only Kinetics' first block is worth keeping
    [ "$ARCH" = "$one_stream" ] || join_poses
    model=(--arch "$one_stream")
    recogniser=$data/$one_stream/sign-to-gloss
    recognise "$recogniser" "${frozen[@]}"

    translator=$data/$one_stream/gloss-to-text-$STRATEGY
    train "$translator" "$STRATEGY" "$EPOCHS_TEXT" --step gloss_to_text --criterion multi_ref_cross_entropy \
        --freeze-text embeddings --lr 1e-5 --batch-size $((batch / GPUS)) --update-freq 1

    if [ "$ARCH" != "$one_stream" ]; then
        recognise "$recogniser-poses" --inputs pose
        model=(--arch "$ARCH")
        recognise "$data/$ARCH/sign-to-gloss" "${frozen[@]}" \
            --start-from "$recogniser/checkpoint_best.pt:$recogniser-poses/checkpoint_best.pt"
        recogniser=$data/$ARCH/sign-to-gloss
    fi

    base=$data/$ARCH stage_2_rate=(--lr 1e-4)
    model+=(--start-from "$recogniser/checkpoint_best.pt:$translator/checkpoint_best.pt" --text-lr-scale 0.01)
    model+=(--freeze-video-blocks 4 --freeze-pose-blocks 4 --video-pyramid-weight 0 --pose-pyramid-weight 0)
}
