"""A checkpoint is refused for data whose words are numbered otherwise than those it was trained on."""

import base64
import os
import shutil
from pathlib import Path

import pytest
from compat.plain_translator import GENERATE
from fairseq import checkpoint_utils
from support import QUIET, ROOT
from tiny import TRANSFORMER

from fairseq_divslt.compat.checkpoints import CARRIED_FILES, Checkpoint, unpack_files
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.manifests import record_command

RELEASED = ROOT / "tests/released/1"
OPTIONS = f"--user-dir fairseq_divslt --optimizer adam --batch-size 8 --disable-validation {QUIET}"
TRAIN = f"fairseq-train data-bin {TRANSFORMER} --arch wait_k_transformer --wait-k 2 --share-all-embeddings {OPTIONS}"
MODEL = Path("checkpoints/checkpoint_last.pt")


@pytest.fixture(scope="module")
def trained(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("vocabulary")
    shutil.copytree(RELEASED / "data-bin", folder / "data-bin")
    for lang in ("en", "xx"):
        with (folder / f"data-bin/dict.{lang}.txt").open("a") as dictionary:
            dictionary.write("madeupword0000 0\n")
    run(f"{TRAIN} --max-update 1", folder)
    return folder


@pytest.fixture
def here(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "copy"))
    return Path.cwd()


def edit_dictionaries(change):
    for path in Path("data-bin").glob("dict.*.txt"):
        path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


def swap_two_words(lines):
    return [lines[0], lines[2], lines[1], *lines[3:]]


@pytest.mark.parametrize(
    "line",
    [
        f"{GENERATE} data-bin --gen-subset valid --path {MODEL}",
        f"{TRAIN} --max-update 2",
        f"{TRAIN} --max-update 1 --finetune-from-model {MODEL} --save-dir new",
    ],
    ids=["generate", "resume", "finetune"],
)
@pytest.mark.fairseq
def test_commands_refuse_the_same_words_in_another_order(here, run, line):
    edit_dictionaries(swap_two_words)
    assert f"{MODEL} was trained with another vocabulary than data-bin/dict.en.txt (line 2 " in run.error(
        line, cwd=here
    )


@pytest.mark.parametrize(("change", "difference"), [(swap_two_words, "line 2 was"), (lambda s: s[1:], "entries")])
def test_the_back_ends_refuse_them_too(here, change, difference):
    edit_dictionaries(change)
    with pytest.raises(UserError, match=f"another vocabulary.*{difference}"):
        Checkpoint(MODEL).build()


@pytest.mark.fairseq
def test_a_program_that_loads_through_fairseq_is_refused_too(here):
    edit_dictionaries(swap_two_words)
    with pytest.raises(UserError, match="another vocabulary"):
        checkpoint_utils.load_model_ensemble([f"./{MODEL}"])


def test_other_counts_and_a_renamed_placeholder_change_no_word(here, caplog):
    edit_dictionaries(lambda lines: [f"{line.split()[0].replace('madeupword0000', '<tag>')} 1\n" for line in lines])
    assert Checkpoint(MODEL).build()[1].target_dictionary.symbols[-1] == "<tag>"
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_other_settings_or_another_subword_model_are_refused(here):
    manifest = Path("data-bin/divslt.json")
    manifest.write_text(manifest.read_text().replace('"lowercase": false', '"lowercase": true'))
    Path("data-bin/sentencepiece.model").write_bytes(b"another")
    with pytest.raises(UserError, match=r"sentencepiece\.model differs; lowercase was False, and is True"):
        Checkpoint(MODEL).build()


def test_a_checkpoint_that_carries_nothing_opens_with_a_copy_of_its_data_and_not_with_later_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED / "data-bin", "data-bin")
    path, prepared = Path(shutil.copy(RELEASED / "wait-k.pt", ".")), Path("data-bin/dict.xx.txt").stat().st_mtime
    os.utime(path, (prepared, prepared - 3600))
    assert Checkpoint(path).build()[0].decoder.k
    record_command(Path("data-bin"), "divslt simul prepare")  # as every release after the first does
    with pytest.raises(UserError, match=r"dict\.xx\.txt is newer than wait-k\.pt.*`touch wait-k\.pt`"):
        Checkpoint(path).build()
    os.utime(path, (prepared, prepared + 3600))
    assert Checkpoint(path).build()[0].decoder.k


@pytest.mark.fairseq
def test_stock_fairseq_loads_a_plain_transformer_that_carries_its_vocabulary(here, run):
    run(f"fairseq-train data-bin {TRANSFORMER} {OPTIONS} --max-update 1 --save-dir plain", here)
    (here / "stock.py").write_text(
        "import argparse, sys, torch\n"
        "from fairseq.checkpoint_utils import load_model_ensemble_and_task\n"
        "torch.serialization.add_safe_globals([argparse.Namespace])\n"
        "from fairseq.modules import SinusoidalPositionalEmbedding as Positions\n"
        "strict = not Positions(4, 1).state_dict()  # 0.12.3 demands a placeholder, which the other build lacks\n"
        "task = load_model_ensemble_and_task(['plain/checkpoint_last.pt'], strict=strict)[2]\n"
        "print('fairseq_divslt' in sys.modules, *task.state_dict())\n"
    )
    assert run("stock.py", here).stdout == f"False {CARRIED_FILES}\n"


@pytest.mark.parametrize("name", ["../outside", "/outside", ".."])
def test_a_carried_file_cannot_leave_its_folder(name):
    with pytest.raises(UserError, match="damaged"):
        unpack_files({"files": {name: base64.b64encode(b"text").decode()}})


def test_bert_is_refused_for_another_vocabulary_of_its_size(bert, run, tmp_path):
    other = shutil.copytree(bert, tmp_path / "bert")
    text = (other / "tokenizer.json").read_text()
    (other / "tokenizer.json").write_text(
        text.replace('"a":', '"?!":').replace('"b":', '"a":').replace('"?!":', '"b":')
    )
    train = f"fairseq-train {RELEASED}/units --task boundary_prediction --arch boundary_bert {OPTIONS} --max-update 1"
    run(f"{train} --pretrained-bert {bert}", tmp_path)
    assert "a BERT of another vocabulary" in run.error(f"{train} --pretrained-bert {other}", cwd=tmp_path)
