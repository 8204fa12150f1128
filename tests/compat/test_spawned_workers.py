"""With several GPUs and no launcher, fairseq spawns its workers."""

import pickle
import shlex
import sys
from pathlib import Path

import pytest
from support import ROOT
from tiny import SMALL, TRANSFORMER

from fairseq_divslt.compat.checkpoints import Checkpoint, load_state

pytestmark = pytest.mark.fairseq

RELEASED = ROOT / "tests/released/1"
COMMON = (
    "--user-dir fairseq_divslt --cpu --distributed-world-size 2 --distributed-backend gloo --num-workers 1 "
    "--optimizer adam --batch-size 2 --max-update 1 --disable-validation"
)
LABELS = "trees --task constituent_label_prediction"
RUNS = {
    "sign": f"glosses --task diverse_sign_translation {SMALL} --criterion multi_ref_cross_entropy",
    "wait-k": f"data-bin {TRANSFORMER} --arch wait_k_transformer --wait-k 2",
    "lstm": f"{LABELS} --arch iclp_lstm --embed-dim 8 --hidden-size 8",
    "labels": f"{LABELS} --arch iclp_bert --pretrained-bert BERT",
    "boundaries": "units --task boundary_prediction --arch boundary_bert --pretrained-bert BERT",
    "mistake": f"{LABELS} --arch iclp_lstm --look-ahead 7",
}


@pytest.mark.slow
def test_every_task_trains_and_a_mistake_shows_plainly(run, bert, tmp_path):
    lines = [
        f"{RELEASED}/{flags.replace('BERT', str(bert))} {COMMON} --save-dir {name} "
        f"--distributed-init-method file://{tmp_path}/{name}.meeting"
        for name, flags in RUNS.items()
    ]
    script = Path(__file__).with_name("spawn_workers.py")
    message = run.error(shlex.join([sys.executable, str(script), *lines]), cwd=tmp_path)
    assert message.endswith("error: --look-ahead must be from 0 to 1, not 7.\n")
    for name in list(RUNS)[:-1]:
        state = load_state(tmp_path / name / "checkpoint_last.pt")
        assert state["cfg"].distributed_training.distributed_world_size == 2
        assert state["optimizer_history"][-1]["num_updates"] == 1


@pytest.mark.parametrize("name", ["divslt", "nslt", "iclp-lstm", "iclp-bert", "boundary-bert", "wait-k"])
def test_every_dataset_can_be_sent_to_a_spawned_loader(name, monkeypatch):
    """Outside Linux, every data loader is spawned."""
    monkeypatch.chdir(RELEASED)
    checkpoint = Checkpoint(Path(f"{name}.pt"))
    _, task = checkpoint.build()
    task.load_dataset("valid", task_cfg=checkpoint.task_config)
    datasets = task.dataset("valid"), pickle.loads(pickle.dumps(task.dataset("valid")))
    first, second = (dataset.collater([dataset[0]])["net_input"]["src_tokens"] for dataset in datasets)
    assert first.equal(second)
