"""A translator that was trained on a relative path, and is opened from another folder."""

import shutil
from pathlib import Path

import pytest
import torch
from fairseq_stand_ins import save_translator
from simul_runs import ready_backend

from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.corpora.text.parallel import TextSettings, prepare_parallel
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.manifests import MANIFEST


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Gives a checkpoint that names no languages and carries no vocabulary. Its data is ./bin."""
    monkeypatch.chdir(tmp_path)
    Path("train.en").write_text("The cat sleeps.\nA dog barks at the cat.\n")
    Path("train.de").write_text("Die Katze schläft.\nEin Hund bellt die Katze an.\n", encoding="utf-8")
    pairs = {"train": (Path("train.en"), Path("train.de"))}
    prepare_parallel(pairs, TextSettings("en", "de", lowercase=True), 40, False, Path("bin"))
    Path("run").mkdir()
    path = save_translator(tmp_path / "run/model.pt", "bin", "")
    change(path, lambda state: state["cfg"]["task"].update(source_lang=None, target_lang=None))
    return path


def change(path, edit):
    edit(state := torch.load(path, weights_only=True))
    torch.save(state, path)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_it_translates_with_the_vocabulary_that_it_carries(trained, monkeypatch, has_manifest):
    if not has_manifest:  # as from fairseq-preprocess
        (Path("bin") / MANIFEST).unlink()
    _, task = Checkpoint(trained).build()
    change(trained, lambda state: state.update(task_state=task.state_dict()))
    at_home = ready_backend(trained)
    monkeypatch.chdir("run")
    shutil.rmtree("../bin")
    away, requests = ready_backend(trained), [Request(TextPrefix.of_words(["The", "dog", "sleeps."]), final=True)]
    assert away.identity() == at_home.identity() and away.model.settings.lowercase == has_manifest
    assert away.extend(requests) == at_home.extend(requests)


def test_one_that_carries_none_names_the_missing_folder(trained, monkeypatch):
    monkeypatch.chdir("run")
    with pytest.raises(UserError, match=r"^bin is no folder, and should hold the dictionaries of .* --mt-data"):
        ready_backend(trained)
