import argparse
import gc
import os
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are tiny, and pytest runs a process a core
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or a process that has looked for a GPU cannot use one in its forks

import quick_hydra  # noqa: F401
from support import Commands

gc.set_threshold(20_000)  # at the usual 700, collections slow the imports and Hydra down


def pytest_collection_modifyitems(items):
    """Start the longest tests first, so that no core idles at the end."""
    items.sort(key=lambda item: item.path.parent.name != "system")
    gc.freeze()  # or each full collection walks the million objects that torch, fairseq and transformers hold
    if torch := sys.modules.get("torch"):
        torch.serialization.add_safe_globals([argparse.Namespace])  # so that tests can open checkpoints with torch.load


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("DIVSLT_CORPORA"):
        pytest.skip("needs real corpora: set DIVSLT_CORPORA (see docs/results.md)")
    return Path(os.environ["DIVSLT_CORPORA"]).resolve()


@pytest.fixture(scope="session")
def run():
    """Runs a command line as `support.Commands` does."""
    with closing(Commands()) as commands:
        yield commands


@pytest.fixture(scope="session")
def built_once(tmp_path_factory, worker_id):
    """`built_once(name, build)` gives a folder that `build(folder)` has filled, once for all of a run's workers."""
    base = tmp_path_factory.getbasetemp()

    def folder_of(name, build):
        folder = (base if worker_id == "master" else base.parent) / f"once-{name}"
        with FileLock(f"{folder}.lock"):
            if not (done := Path(f"{folder}.done")).exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def mbart(tmp_path_factory):
    from mbart_stand_in import save_mbart  # transformers takes seconds to import

    return save_mbart(tmp_path_factory.mktemp("mbart"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from bert_stand_in import save_bert

    return save_bert(tmp_path_factory.mktemp("bert"))
