"""Models for every policy, which have learnt only a little and so say surprising things."""

import pytest
from filelock import FileLock
from simul_runs import ready_backend
from support import QUIET
from tiny import TRANSFORMER

from fairseq_divslt.demo.grammar import write_parallel_corpus

TRAIN = f"fairseq-train --user-dir fairseq_divslt {QUIET} --optimizer adam --lr 1e-2 --batch-size 16"
ICLP = "trees --task constituent_label_prediction"


@pytest.fixture(scope="session")
def folder(tmp_path_factory, run, bert, worker_id):
    """Built once for all workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "simul"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "boundaries/checkpoint_last.pt").exists():
            train_all(folder, run, bert)
    return folder


def train_all(folder, run, bert):
    write_parallel_corpus(folder, train=400, held_out=9)
    for path in (*folder.glob("*.en"), *folder.glob("*.xx")):  # punctuation, for Moses to detach and attach
        path.write_text(path.read_text().replace("\n", ".\n").replace(" but", ", but").replace(" ga", ", (ga)"))
    pairs = " ".join(f"--{split} {split}.en {split}.xx" for split in ("train", "valid", "test"))
    trees = " ".join(f"--{split} {split}.ptb" for split in ("train", "valid", "test"))
    translator = f"{TRAIN} {folder}/bin {TRANSFORMER} --max-source-positions 128"
    classifier = f"--pretrained-bert {bert} --dropout 0 --lr 2e-3 --batch-size 32 --max-update 240"
    for command in (
        f"divslt simul prepare {pairs} --source-lang en --target-lang xx --vocab-size 60 --out bin",
        f"divslt simul prepare-trees {trees} --vocab-size 60 --out trees",
        f"{translator} --max-epoch 3 --save-dir mt",
        f"{translator} --arch wait_k_transformer --wait-k 3 --multi-path --max-epoch 1 --save-dir wait "
        "--finetune-from-model mt/checkpoint_last.pt",
        *(
            f"{TRAIN} {ICLP} --arch iclp_lstm --embed-dim 16 --hidden-size 32 --dropout 0 --look-ahead {ahead} "
            f"--max-epoch 4 --save-dir iclp{ahead}"
            for ahead in (0, 1)
        ),
        *(f"{TRAIN} {ICLP} --arch iclp_bert {classifier} --look-ahead {a} --save-dir bert{a}" for a in (0, 1)),
        "divslt simul prepare-units --train train.en --valid valid.en --sample 40 "
        "--mt-checkpoint mt/checkpoint_last.pt --mt-max-len-a 0.5 --mt-max-len-b 1 --mt-hold-stop --out units",
        f"{TRAIN} units --task boundary_prediction --arch boundary_bert {classifier} --max-update 60 "
        "--save-dir boundaries",
    ):
        run(command, folder)


@pytest.fixture(scope="session")
def translator(folder):
    return ready_backend(folder / "mt/checkpoint_last.pt", max_len_a=1)


@pytest.fixture(scope="session")
def sources(folder):
    return [line.split() for line in (folder / "test.en").read_text().splitlines()]
