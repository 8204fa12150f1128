"""Times a sweep of ICLP over 15 minimum lengths. Loading the models and scoring are left out on both sides."""

import argparse
from pathlib import Path
from typing import Any

from fairseq_cli import train

from benchmarks.harness import in_turn
from benchmarks.stock import FairseqTranslator, training_config
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.corpora.text.label_corpus import prepare_trees
from fairseq_divslt.corpora.text.parallel import TextSettings, prepare_parallel
from fairseq_divslt.demo.grammar import write_parallel_corpus
from fairseq_divslt.simul.batched import run_together
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.storage.files import read_lines


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Time our batched streams against a stream on fairseq's generator for each setting, and compare the outputs."""
    models, source = args.recipe or (folder, _train_on_synthetic_text(folder))
    sentences = [word_units(line.split()) for line in read_lines(source)][: 16 if args.quick else None]
    values = {
        "mt_checkpoint": models / "translator/checkpoint_best.pt",
        "mt_data": models / "data-bin",
        "segmenter_checkpoint": models / "labels/lstm/checkpoint_best.pt",
    }
    loader, theirs = ModelLoader("cpu"), FairseqTranslator(TranslatorOptions.from_values(values))
    jobs = [loader.open(values | {"min_chunk": size}) for size in range(1, 16)]

    seconds, steps = in_turn(
        {
            "ours": lambda: run_together(jobs, sentences),
            "fairseq, a stream a setting": lambda: [list(map(Stream(theirs, p).read_all, sentences)) for _, p in jobs],
        },
        1,
    )
    our_steps, their_steps = ([sentence for setting in found for sentence in setting] for found in steps.values())
    differing = sum(a != b for a, b in zip(our_steps, their_steps, strict=True))
    return {
        "data": str(source) if args.recipe else "synthetic",
        "sentences": len(sentences),
        "seconds": seconds,
        "differing outputs": differing,
        "agree": not differing,
        "speedup": seconds["fairseq, a stream a setting"] / seconds["ours"],
    }


def _train_on_synthetic_text(folder: Path) -> Path:
    write_parallel_corpus(folder, train=2000, held_out=100)
    splits = ("train", "valid")
    pairs = {split: (folder / f"{split}.en", folder / f"{split}.xx") for split in splits}
    prepare_parallel(pairs, TextSettings("en", "xx"), 200, False, folder / "data-bin")
    prepare_trees({split: [folder / f"{split}.ptb"] for split in splits}, 200, True, folder / "trees")
    for flags in (
        f"{folder}/data-bin --arch transformer --encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 64 "
        "--encoder-ffn-embed-dim 128 --encoder-attention-heads 4 --decoder-attention-heads 4 "
        "--encoder-normalize-before --decoder-normalize-before --lr 3e-3 --max-epoch 3 "
        f"--save-dir {folder}/translator",
        f"{folder}/trees --task constituent_label_prediction --arch iclp_lstm --embed-dim 32 --hidden-size 64 "
        f"--lr 1e-2 --max-epoch 1 --save-dir {folder}/labels/lstm",
    ):
        common = "--optimizer adam --dropout 0 --max-tokens 500 --num-workers 0 --cpu --log-format none"
        train.main(training_config(f"{flags} {common} --distributed-world-size 1"))
    return folder / "test.en"
