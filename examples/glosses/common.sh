# What the recipes of this folder share. They set out before they read it, and labels, sheet and lang for prepare.
split=${SPLIT:-test} generated=() names=()
task=("$out/data" --user-dir fairseq_divslt --task diverse_sign_translation --num-workers 0)
train=(fairseq-train "${task[@]}" --clip-norm 1 --max-tokens-valid 8000 --no-epoch-checkpoints --log-format simple
    --log-interval 200)
adam=(--optimizer adam --adam-betas '(0.9, 0.98)')
cross_entropy=(--criterion multi_ref_cross_entropy --label-smoothing 0.1 --lr-scheduler polynomial_decay)
# Samples from a sharpened distribution are nearer to what a search finds, and the model keeps more of its diversity.
reward=("${adam[@]}" --criterion max_reward_rl --rl-samples 8 --rl-temperature 0.5)
diverse_beam=(--diverse-beam-groups 5 --diverse-beam-strength 0.5)

# prepare FLAGS...
prepare() {
    divslt prepare gfslt --train "$labels/labels.train" --valid "$labels/labels.dev" --test "$labels/labels.test" \
        --references "$sheet" --lang "$lang" --input gloss --out "$out/data" "$@"
}

# translate CHECKPOINTS NAME FLAGS...: into OUT/NAME, unless that holds a whole result that is newer than they are.
translate() {
    local result=$out/$2/generate-$split.txt checkpoint checkpoints fresh=true
    IFS=: read -ra checkpoints <<<"$1"
    for checkpoint in "${checkpoints[@]}"; do
        [ "$result" -nt "$checkpoint" ] || fresh=false
    done
    if ! { $fresh && grep -q '^Generate ' "$result"; }; then
        fairseq-generate "${task[@]}" --gen-subset "$split" --path "$1" --beam 5 --nbest 3 --results-path "$out/$2" "${@:3}"
    fi
    generated+=("$result") names+=("$2")
}

# Scores all that has been translated. The first is what the others are compared with.
score() {
    echo "== $split split, from glosses"
    divslt score --generated "${generated[@]}" --name "${names[@]}" --data "$out/data"
}
