"""The agent, the sweep and their models' training, in reduced precision and on a GPU."""

import pytest
from simul_runs import AGENT, MODEL, POLICIES, instances
from support import DEVICES, NEEDS_GPU, QUIET
from tiny import TRANSFORMER

FILES = "--source test.en --target test.xx --mt-max-len-a 1"


@NEEDS_GPU
@pytest.mark.gpu
@pytest.mark.parametrize("name", POLICIES)
def test_a_gpu_writes_what_the_cpu_does(folder, run, tmp_path, name):
    for device in ("cpu", "cuda"):
        run(f"{AGENT} {POLICIES[name]} {FILES} --device {device} --output {tmp_path / device}", folder)
    run(
        f"divslt simul sweep {MODEL} {FILES} --policy one '{POLICIES[name]}' --device cuda --out {tmp_path}/all", folder
    )
    (point,) = (tmp_path / "all/one").iterdir()
    assert instances(tmp_path / "cuda") == instances(point) == instances(tmp_path / "cpu")


@pytest.fixture(scope="module")
def confident(folder, run, tmp_path_factory):
    """The shared translator, trained on. Before that, it guesses a sentence's first word, and any rounding tips it."""
    saved = tmp_path_factory.mktemp("confident")
    flags = f"{TRANSFORMER} {QUIET} --max-source-positions 128 --dropout 0 --optimizer adam --lr 5e-3 --batch-size 16"
    saving = f"--no-epoch-checkpoints --disable-validation --save-interval 12 --max-epoch 12 --save-dir {saved}"
    start = "--finetune-from-model mt/checkpoint_last.pt"
    run(f"fairseq-train --user-dir fairseq_divslt {folder}/bin {flags} {start} {saving}", folder)
    return saved / "checkpoint_last.pt"


@pytest.mark.parametrize("device", DEVICES)
def test_reduced_precision_starts_most_sentences_alike(folder, confident, run, tmp_path, device):
    def first_words(flags):
        flags = f"--mt-checkpoint {confident} {flags}"
        run(f"{AGENT} {POLICIES['lstm']} {FILES} --device {device} {flags} --output {tmp_path}", folder)
        return [line["prediction"].split()[0] for line in instances(tmp_path)]

    exact = first_words("")
    for flags in ["--fp16", "--mt-precision bfloat16", *["--mt-precision int8"] * (device == "cpu")]:
        assert sum(a == b for a, b in zip(first_words(flags), exact, strict=True)) >= 7


@pytest.mark.parametrize(
    "precision",
    [
        "--cpu --bf16",
        *(pytest.param(f"--{own}", marks=[NEEDS_GPU, pytest.mark.gpu]) for own in ("bf16", "fp16", "amp")),
    ],
)
@pytest.mark.parametrize(
    "model",
    [
        f"bin {TRANSFORMER} --arch wait_k_transformer --wait-k 2 --multi-path",
        "trees --task constituent_label_prediction --arch iclp_lstm --embed-dim 16 --hidden-size 16",
        "units --task boundary_prediction --arch boundary_bert --pretrained-bert {bert}",
    ],
)
def test_mixed_precision_lowers_the_loss(folder, run, bert, model, precision):
    flags = f"{precision} --optimizer adam --lr 5e-3 --batch-size 8 --max-update 12 --no-save --num-workers 0"
    flags += " --distributed-world-size 1 --log-format simple --log-interval 3"
    log = run(f"fairseq-train --user-dir fairseq_divslt {model.format(bert=bert)} {flags}", folder).stdout
    losses = [float(line.split(" loss=")[1].split(",")[0]) for line in log.splitlines() if "train_inner" in line]
    assert losses[-1] < losses[0]


def test_a_device_that_is_not_there_is_named(folder, run):
    assert "the device cuda:99 cannot be used" in run.error(
        f"{AGENT} --chunk-size 2 {FILES} --device cuda:99", cwd=folder
    )
