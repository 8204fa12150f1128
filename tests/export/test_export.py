"""`divslt export`, on the checkpoints of the first release and on ones that are trained here."""

import argparse
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from compat.plain_translator import GENERATE, hypotheses
from support import QUIET, ROOT, SIGN, backups
from tiny import SMALL, TRANSFORMER, Sign, sign_corpus

from fairseq_divslt.cli import main
from fairseq_divslt.compat.checkpoint_file import read_checkpoint
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.export.model_file import without_local_paths
from fairseq_divslt.simul import LiveTranslator

pytestmark = pytest.mark.fairseq

RELEASED = ROOT / "tests/released/1"
TRAINING = f"--optimizer adam --lr 1e-2 --batch-size 4 {QUIET}"
SIGN_TRAINING = f"{SIGN} {SMALL} --criterion multi_ref_cross_entropy {TRAINING}"


def read(path):
    with Path(path).open("rb") as file:
        return read_checkpoint(file)


def pickled(path):
    """The names and the pickle within a checkpoint: all of it but the tensors' numbers."""
    with zipfile.ZipFile(path) as archive:
        (pickle,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
        return " ".join(archive.namelist()).encode() + archive.read(pickle)


def export(*arguments):
    assert main(["export", *map(str, arguments)]) == 0


@pytest.fixture
def refusal(capsys):
    def refused(*arguments):
        before = sorted(Path().iterdir())
        assert main(["export", *map(str, arguments)]) == 1
        assert sorted(Path().iterdir()) == before
        return capsys.readouterr().err

    return refused


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, run):
    """Two epochs of a sign model, with a telling name in every path, and their export."""
    lab = tmp_path_factory.mktemp("secret")
    data = sign_corpus(lab / "secret-corpus")
    places = f"--clips secret-corpus --save-dir {lab}/secret-run --log-file secret.log"
    run(f"fairseq-train {data} {SIGN_TRAINING} --max-epoch 2 {places}", lab)
    export(lab / "secret-run/checkpoint1.pt", lab / "secret-run/checkpoint2.pt", "--out", lab / "model.pt")
    return lab


def test_the_weights_are_the_mean_and_the_optimiser_is_gone(lab):
    first, second = (read(lab / f"secret-run/checkpoint{epoch}.pt")["model"] for epoch in (1, 2))
    exported = read(lab / "model.pt")
    assert list(exported["model"]) == list(second)
    assert not first["decoder.embed_tokens.weight"].allclose(second["decoder.embed_tokens.weight"])
    for name, weight in exported["model"].items():
        expected = (first[name] + second[name]) / 2 if weight.is_floating_point() else second[name]
        torch.testing.assert_close(weight, expected)
    assert "last_optimizer_state" not in exported
    assert (lab / "model.pt").stat().st_size < 0.6 * (lab / "secret-run/checkpoint2.pt").stat().st_size


def test_no_local_path_is_left_in_the_model_or_its_card(lab):
    assert b"secret" in pickled(lab / "secret-run/checkpoint2.pt")
    assert b"secret" not in pickled(lab / "model.pt") + (lab / "model.md").read_bytes()


def test_a_frozen_encoders_folder_is_cut_to_its_name(lab):
    state = read(lab / "secret-run/checkpoint2.pt")
    state["task_state"]["corpus"]["extractor"] = {"kind": "encoder", "source": "/secret/dino", "version": "12ab"}
    torch.save(state, "features.pt")
    export("features.pt", "--out", "model.pt")
    assert read("model.pt")["task_state"]["corpus"]["extractor"]["source"] == "dino"
    assert "| Input made from video by | dino |" in " ".join(Path("model.md").read_text().split())


def test_the_card_states_what_the_checkpoints_recorded(lab):
    card = " ".join((lab / "model.md").read_text().split())
    parameters = sum(weight.numel() for weight in Sign(lab / "secret-corpus/data").model.parameters())
    score = read(lab / "secret-run/checkpoint2.pt")["extra_state"]["val_loss"]
    assert f"| Architecture | divslt_tiny | | Parameters | {parameters:,} |" in card
    assert f"| checkpoint2.pt | 4 | bleu_mr {score:g} |" in card
    assert "| --lr | 0.01 |" in card and "divslt translate model.pt CLIP" in card


def test_an_exported_sign_model_translates_generates_and_trains_on(lab, run, capsys):
    data, checkpoint = lab / "secret-corpus/data", lab / "secret-run/checkpoint2.pt"
    export(checkpoint, "--out", "one.pt")
    printed = []
    for model in (checkpoint, "one.pt"):
        assert main(["translate", str(model), str(lab / "secret-corpus/test0.npy")]) == 0
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""
    assert len(hypotheses(run(f"{GENERATE} {data} {SIGN} --path {lab}/model.pt"))) == 5
    flags = f"--finetune-from-model {lab}/model.pt --max-update 1 --lr 1e-9 --disable-validation"
    run(f"fairseq-train {data} {SIGN_TRAINING} {flags}", Path.cwd())
    start, end = (read(path)["model"] for path in (lab / "model.pt", "checkpoints/checkpoint_last.pt"))
    torch.testing.assert_close(end["decoder.embed_tokens.weight"], start["decoder.embed_tokens.weight"])


@pytest.mark.parametrize("name", ["divslt", "nslt", "iclp-lstm", "iclp-bert", "boundary-bert", "wait-k"])
def test_a_released_model_of_each_task_keeps_its_weights_and_can_be_exported_again(name):
    export(RELEASED / f"{name}.pt", "--out", "once.pt", *["--data", RELEASED / "data-bin"] * (name == "wait-k"))
    export("once.pt", "--out", "twice.pt")
    built, _ = Checkpoint(Path("twice.pt")).build()
    expected = dict(read(RELEASED / f"{name}.pt")["model"])
    if name == "nslt":  # loading records that a model of the first release does not scale its attention
        expected["decoder.scaled_attention"] = torch.tensor(0)
    torch.testing.assert_close(dict(built.state_dict()), expected, rtol=0, atol=0)


def test_an_exported_translator_needs_no_data_bin_and_gives_its_vocabulary_back(run):
    data = Path(shutil.copytree(RELEASED / "data-bin", "secret-bin")).resolve()
    train = f"fairseq-train --user-dir fairseq_divslt {TRANSFORMER} --share-all-embeddings {TRAINING} --max-update 3"
    run(f"{train} {data} --disable-validation", Path.cwd())
    words = (RELEASED / "test.en").read_text().split()[:4]

    def translate(model):
        live = LiveTranslator(model, segmenter="fixed", chunk_size=2)
        return [*map(live.read, words[:-1]), live.finish(words[-1])]

    expected = translate("checkpoints/checkpoint_last.pt")
    shutil.rmtree(data)
    export("checkpoints/checkpoint_last.pt", "--out", "model.pt", "--vocabulary", "vocabulary")
    assert translate("model.pt") == expected
    assert b"secret" not in pickled("model.pt")
    weights = read("model.pt")["model"]
    assert weights["encoder.embed_tokens.weight"].is_set_to(weights["decoder.output_projection.weight"])
    for name in ("dict.en.txt", "dict.xx.txt", "sentencepiece.model"):
        assert Path("vocabulary", name).read_bytes() == (RELEASED / "data-bin" / name).read_bytes()
    pair = f"{RELEASED}/test.en {RELEASED}/test.xx"
    splits, languages = f"--train {pair} --valid {pair} --test {pair}", "--source-lang en --target-lang xx"
    run(f"divslt simul prepare {splits} {languages} --vocab-from vocabulary --out new", Path.cwd())
    assert len(hypotheses(run(f"{GENERATE} new --path model.pt", Path.cwd()))) == 2
    run(f"{train} new --disable-validation --finetune-from-model model.pt --save-dir further", Path.cwd())


def another_start(state):
    torch.manual_seed(1)
    state["model"] = {k: torch.randn_like(v) if v.dim() > 1 else v for k, v in state["model"].items()}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda state: state["cfg"]["model"].update(attention_heads=1), "and the other 1"),
        (lambda state: state["task_state"]["corpus"]["vocabulary"]["symbols"].reverse(), "another vocabulary"),
        (lambda state: state["model"].update(extra=torch.zeros(1)), "only one of them has extra"),
        (lambda state: state["model"].update({"decoder.version": torch.zeros(2)}), "size of decoder.version"),
        (lambda state: state["model"]["decoder.embed_tokens.weight"].fill_(torch.nan), "holds NaN"),
        (another_start, "matrices are unrelated"),
    ],
    ids=["options", "vocabulary", "layers", "sizes", "diverged", "start"],
)
def test_checkpoints_that_do_not_belong_together_are_refused(lab, refusal, change, reason):
    state = read(lab / "secret-run/checkpoint2.pt")
    change(state)
    torch.save(state, "other.pt")
    assert reason in refusal(lab / "secret-run/checkpoint1.pt", "other.pt", "--out", "model.pt")


def test_stages_may_differ_in_dropout_and_a_copy_counts_once(lab):
    state = read(lab / "secret-run/checkpoint2.pt")
    state["cfg"]["model"]["dropout"] = 0.77
    torch.save(state, "other.pt")
    first, second = (lab / f"secret-run/checkpoint{epoch}.pt" for epoch in (1, 2))
    export(first, second, "other.pt", "--out", "model.pt")
    name = "decoder.embed_tokens.weight"
    torch.testing.assert_close(read("model.pt")["model"][name], (read(first)["model"][name] + state["model"][name]) / 2)


def test_other_mistakes_are_named(refusal):
    nslt, wait_k = RELEASED / "nslt.pt", RELEASED / "wait-k.pt"
    assert "one has --task" in refusal(nslt, RELEASED / "iclp-lstm.pt", "--out", "model.pt")
    assert "one has --arch nslt" in refusal(nslt, RELEASED / "gaslt.pt", "--out", "model.pt")
    assert "absent.pt: cannot be read" in refusal("absent.pt", "--out", "model.pt")
    assert "Name the model NAME.pt" in refusal(nslt, "--out", "model.md")
    assert "for translators" in refusal(nslt, "--out", "model.pt", "--vocabulary", "folder")
    assert "Give its data-bin as --data" in refusal(wait_k, "--out", "model.pt")
    for dictionary in Path(shutil.copytree(RELEASED / "data-bin", "small")).glob("dict.*"):
        dictionary.write_text("a 1\n")
    assert "do not fit" in refusal(wait_k, "--out", "model.pt", "--data", "small")


def test_no_input_is_replaced_and_an_edited_card_is_kept(refusal):
    shutil.copy(RELEASED / "nslt.pt", ".")
    assert "is an input too" in refusal("nslt.pt", "--out", "nslt.pt")
    Path("model.md").write_text("my notes")
    export("nslt.pt", "--out", "model.pt")
    assert backups(".") == ["my notes"]


def test_paths_are_told_from_other_text():
    Path("models/bert").mkdir(parents=True)
    kept = {"arch": "a", "layers": "[1/3]", "pretrained_cnn": "microsoft/resnet-18", "pretrained_x": "none", "seed": 1}
    local = {
        **{"data": "bin", "save_dir": "runs", "pretrained_bert": "models/bert", "pretrained_mbart": "mbart"},
        **{"finetune_from_model": "gone/last.pt", "distributed_init_method": "tcp://10.0.0.1:1", "new": "/home/me"},
        **{"windows": "C:\\me", "nested": '{"codes": "../me"}'},
    }
    cleaned = without_local_paths({"model": argparse.Namespace(**kept, **local), "extra": ["/me", "x"]})
    assert cleaned == {"model": argparse.Namespace(**kept, **dict.fromkeys(local, "")), "extra": ["", "x"]}
