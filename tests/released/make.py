"""Stores one of everything that users keep, tiny and from generated data. In tests/: `python -m released.make N`.

Run it when a format's version rises. The earlier folders stay as they are, and every release must open them all.
"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from bert_stand_in import save_bert
from human_eval.helpers import Site, write_table, write_tone
from joined_corpus import poses_for
from released.observe import RESUMED, SIGN_MODELS, SWEEP, observe
from support import QUIET, SIGN, Commands
from text_stand_ins import text_stand_in
from tiny import TRANSFORMER, sign_corpus

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.demo.grammar import write_parallel_corpus
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.references.chat import Reply, ReplyStore

TRAIN = f"fairseq-train --user-dir fairseq_divslt {QUIET} --optimizer adam --lr 1e-2 --batch-size 8 --max-update 40"
SIZES = "--embed-dim 8 --encoder-layers 1 --decoder-layers 1 --cnn small --frame-size 16 --max-target-positions 16"
LABELS = "trees --task constituent_label_prediction"


def write_poses(work):
    """Two clips of random COCO-WholeBody points."""
    noise = np.random.default_rng(0)
    for name in ("one", "two"):
        np.save(work / f"{name}.npy", noise.uniform(0.5, 1, (3, 133, 3)).astype(np.float32))
    write_table(work / "poses.csv", "id clip text", [(name, f"{name}.npy", f"sign {name}") for name in ("one", "two")])


def store_marked(run, work):
    """A corpus that keeps its punctuation, and a model of it that is calibrated."""
    rows = [(n, f"G{n % 3} G{n}", ("Rain?", "Wind, then.", "¿Sun?")[n % 3]) for n in range(12)]
    write_table(work / "marked.csv", "id gloss text", rows)
    splits = "--train marked.csv --valid marked.csv"
    run(f"divslt prepare table {splits} --lang en --input gloss --no-normalise --out marked", work)
    run(f"{TRAIN} marked {SIGN} --arch nslt {SIZES} --no-save-optimizer-state --save-dir run", work)
    shutil.move(work / "run/checkpoint_last.pt", work / "marked.pt")


def main(out, work):
    run = Commands()

    def train(name, flags):
        run(f"{TRAIN} {flags} --no-save-optimizer-state --no-epoch-checkpoints --disable-validation", work)
        shutil.move(work / "checkpoints/checkpoint_last.pt", work / f"{name}.pt")

    sign_corpus(work / "video", "video", (3, 1, 1))
    run("divslt cache frames video/data --frame-size 16 --out frames", work)
    tables = "--train video/train.csv --valid video/valid.csv --test video/test.csv"
    run(
        f"divslt prepare table {tables} --lang en --input gloss --vocab sentencepiece --vocab-size 16 --out glosses",
        work,
    )
    for name, (data, flags) in SIGN_MODELS.items():
        train(name, f"{data} {SIGN} --criterion multi_ref_cross_entropy {SIZES} {flags}")
    write_poses(work)
    run("divslt prepare table --train poses.csv --lang en --input pose --skeleton coco-wholebody --out poses", work)
    sizes = "--embed-dim 8 --ffn-embed-dim 8 --attention-heads 2 --encoder-layers 1 --decoder-layers 1 --graph-dim 4"
    train("sign-graph", f"poses {SIGN} --criterion multi_ref_cross_entropy --arch sign_graph {sizes}")
    stage_1 = f"{SIGN} --criterion multi_ref_cross_entropy"
    train("streaming", f"poses {stage_1} --arch sign_graph {sizes} --streaming")
    second_input = poses_for(work / "frames", work / "second-input")
    shutil.copy(Corpus(second_input).clips("test")[0].path, work / "clip.poses.npy")
    run(f"divslt join frames {second_input} --out both", work)
    heads = "--head-dim 8 --head-ffn-dim 8 --frame-size 16 --translators joint --max-target-positions 16"
    train("two-stream", f"both {stage_1} --arch two_stream_tiny {sizes} {heads}")
    text_stand_in(work / "t5", width=8)
    run(
        f"divslt prepare table {tables} --lang en --input gloss --vocab pretrained --pretrained-text t5 --out pieces",
        work,
    )
    train("pretrained", f"pieces {stage_1} --arch divslt_pretrained")
    store_marked(run, work)
    run(f"{RESUMED} --max-update 2 --no-epoch-checkpoints", work)
    (work / "resumed/checkpoint_best.pt").unlink()

    write_parallel_corpus(work, train=40, held_out=2)
    pairs = "--train train.en train.xx --valid valid.en valid.xx --source-lang en --target-lang xx"
    run(f"divslt simul prepare {pairs} --vocab-size 60 --out data-bin", work)
    run("divslt simul prepare-trees --train train.ptb --valid valid.ptb --vocab-size 60 --out trees", work)
    train("wait-k", f"data-bin {TRANSFORMER} --arch wait_k_transformer --wait-k 2 --share-all-embeddings")
    run(
        "divslt simul prepare-units --train train.en --valid valid.en --sample 6 --mt-checkpoint wait-k.pt --out units",
        work,
    )
    (work / "bert").mkdir()
    save_bert(work / "bert")
    train("iclp-lstm", f"{LABELS} --arch iclp_lstm --embed-dim 8 --hidden-size 8")
    train("iclp-bert", f"{LABELS} --arch iclp_bert --pretrained-bert bert")
    train("boundary-bert", "units --task boundary_prediction --arch boundary_bert --pretrained-bert bert")
    run(SWEEP, work)
    for report in (work / "sweep").glob("*.*"):
        report.unlink()

    write_tone(work / "tone.wav", seconds=0.02)
    write_table(work / "pairs.csv", "system source target", [("a", "tone.wav", "one"), ("b", "zwei", "two")])
    write_table(work / "known.csv", "source target consensus", [("drei", "three", 4)])
    run(
        "divslt human create --protocol xsts --pairs pairs.csv --calibration-items known.csv --raters 5 --no-practice "
        "--out study.db",
        work,
    )
    with Campaign(work / "study.db") as campaign:
        for number, rater in enumerate(Site(campaign).raters[:3]):
            rater.rate_all(lambda _, number=number: [3 + number % 2])
    run("divslt human items study.db --mend b=pair-2 --target too", work)
    replies = ReplyStore(work / "replies.sqlite")
    replies.put("a request", Reply("1. a reply", "complete", 100))
    replies.close()

    out.mkdir()
    (work / "video/test0").rename(work / "clip")
    folders = ["clip", "frames", "glosses", "resumed", "data-bin", "trees", "units", "sweep", "poses", "both", "pieces"]
    for path in [*work.glob("*.pt"), *(work / name for name in (*folders, "marked", "study.db", "replies.sqlite"))]:
        shutil.move(path, out)
    for name in ("test.en", "test.xx", "one.npy", "clip.poses.npy"):
        shutil.move(work / name, out)
    with chdir(shutil.copytree(out, work / "copy")):
        (out / "expected.json").write_text(json.dumps(observe(run), indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(__file__).resolve().parent / sys.argv[1], Path(folder))
