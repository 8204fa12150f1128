import gc
import os
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are tiny, and pytest runs a process a core

import quick_hydra  # noqa: F401
from support import Commands


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no core idles at the end."""
    items.sort(key=lambda item: item.path.parent.name != "system")
    gc.freeze()  # or each full collection walks the million objects that torch, fairseq and transformers hold


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("DIVSLT_CORPORA"):
        pytest.skip("needs real corpora: set DIVSLT_CORPORA (see docs/install.md)")
    return Path(os.environ["DIVSLT_CORPORA"]).resolve()


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Runs a command line as `support.Commands` does."""
    return Commands(tmp_path_factory.mktemp("bin"))


@pytest.fixture(scope="session")
def mbart(tmp_path_factory):
    from mbart_stand_in import save_mbart  # transformers takes seconds to import

    return save_mbart(tmp_path_factory.mktemp("mbart"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from bert_stand_in import save_bert

    return save_bert(tmp_path_factory.mktemp("bert"))
