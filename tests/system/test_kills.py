"""A kill leaves nothing that looks complete, and the same command then gives what an unbroken run does.

tests/simul/sweep/test_sweep.py and tests/references/test_chat.py kill a sweep and `divslt paraphrase`.
"""

import random
import shutil

import pytest
import torch
from fairseq import checkpoint_utils
from recording_files import divslt
from support import QUIET, SIGN
from tiny import SMALL, sign_corpus

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError

TRAIN = f"fairseq-train data {SIGN} {SMALL} {QUIET} --optimizer adam --lr 1e-2 --batch-size 2 --valid-beam 1 \
--valid-beam-groups 1 --save-interval-updates 2"
STAGES = {
    1: f"{TRAIN} --criterion multi_ref_cross_entropy --reference-strategy sample_one",
    2: f"{TRAIN} --criterion max_reward_rl --rl-samples 2 --finetune-from-model first/checkpoint_last.pt",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("kills")
    sign_corpus(folder, "video", (6, 2, 1))
    run(f"{STAGES[1]} --max-update 2 --save-dir first", folder)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.slow
def test_prepare_at_every_moment(folder, run, monkeypatch, is_new):
    command, out = "divslt prepare table --train train.csv --lang en --input gloss --out new/data", folder / "new/data"
    monkeypatch.chdir(folder)

    def start():
        shutil.rmtree(out, ignore_errors=True)
        out.parent.mkdir(exist_ok=True)
        if not is_new:
            divslt(f"{command.removeprefix('divslt')} --vocab characters")
        return contents(out)

    earlier = start()
    changes = run.killed(command, folder, 0)
    whole = contents(out)
    assert changes > 5 and whole != earlier
    for moment in range(1, changes + 1):
        start()
        run.killed(command, folder, moment)
        if is_new:  # recipes take a folder that exists for a finished one
            assert not out.exists() or contents(out) == whole
        elif contents(out) not in (earlier, whole):
            with pytest.raises(UserError, match="is unfinished"):
                Corpus(out)
        divslt(command.removeprefix("divslt"))
        assert contents(out) == whole
        assert list(out.parent.iterdir()) == [out] and not list(out.glob(".*"))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.slow
def test_training_at_some_moments_and_once_it_has_ended(folder, run, stage):
    """An epoch has three updates, so checkpoints fall inside epochs and between them."""
    command, out = f"{STAGES[stage]} --max-update 5 --save-dir stage{stage}", folder / f"stage{stage}"

    def weights():
        return {path.name: checkpoint_utils.load_checkpoint_to_cpu(str(path))["model"] for path in out.glob("*.pt")}

    changes = run.killed(command, folder, 0)
    whole = weights()
    for moment in [0, *random.Random(stage).sample(range(1, changes + 1), 3)]:
        if moment:
            shutil.rmtree(out)
            run.killed(command, folder, moment)
            assert weights().keys() <= whole.keys()  # and each one loads
        run(command, folder)
        torch.testing.assert_close(weights(), whole, atol=0, rtol=0)
