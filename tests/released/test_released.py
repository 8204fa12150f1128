"""What users stored with a release opens in this one, and what a later one stores is refused. See make.py."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils
from omegaconf import OmegaConf
from released.observe import SWEEP, observe

from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.text.label_corpus import read_stored_spec
from fairseq_divslt.corpora.text.parallel import read_settings
from fairseq_divslt.corpora.text.unit_corpus import read_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.campaign import Campaign

pytestmark = pytest.mark.fairseq

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
NEWER = r"format version 99.*Upgrade"


@pytest.fixture
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(getattr(request, "param", RELEASES[-1]), tmp_path / "stored"))


def assert_holds(seen, expected):
    """A later release may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(seen[key], value)
    elif isinstance(expected, list):
        for own, value in zip(seen, expected, strict=True):
            assert_holds(own, value)
    else:
        assert seen == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("stored", RELEASES, indirect=True, ids=lambda path: path.name)
def test_everything_gives_what_it_gave(stored, run):
    assert_holds(observe(run), json.loads(Path("expected.json").read_text()))


def raise_version(path):
    path.write_text(re.sub(r'"version": \d+', '"version": 99', path.read_text(), count=1))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("glosses", Corpus),
        ("data-bin", read_settings),
        ("trees", read_stored_spec),
        ("units", lambda p: read_units(p, "")),
    ],
)
def test_newer_prepared_data(stored, name, read):
    raise_version(Path(name, "divslt.json"))
    with pytest.raises(UserError, match=NEWER):
        read(Path(name))


@pytest.mark.parametrize("name", ["nslt.pt", "iclp-lstm.pt", "boundary-bert.pt", "wait-k.pt"])
def test_a_newer_checkpoint(stored, name):
    state = checkpoint_utils.load_checkpoint_to_cpu(name)
    state["cfg"] = OmegaConf.to_container(state["cfg"], enum_to_str=True)
    for part in (state["task_state"], *state["task_state"].values()):
        if isinstance(part, dict) and "version" in part:
            part["version"] = 99
    if name == "wait-k.pt":
        state["cfg"]["model"].divslt_version = 99
    torch.save(state, name)
    with pytest.raises(UserError, match=NEWER):
        Checkpoint(Path(name)).build()


def test_a_newer_campaign_or_sweep(stored, run):
    with closing(sqlite3.connect("study.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match=NEWER):
        Campaign(Path("study.db"))
    raise_version(Path("sweep/full-sentence/point.json"))
    assert re.search(NEWER, run.error(SWEEP, cwd=Path.cwd()))
