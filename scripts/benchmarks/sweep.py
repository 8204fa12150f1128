"""Times a sweep of ICLP over 15 minimum lengths. Loading the models and scoring are left out on both sides."""

import argparse
import math
import sys
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import in_turn, measure_command, sized
from benchmarks.rates import profile
from benchmarks.stock import FairseqTranslator
from fairseq_divslt.backends.base import Backend, Request, TextPrefix
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.corpora.text.label_corpus import prepare_trees
from fairseq_divslt.corpora.text.parallel import TextSettings, prepare_parallel
from fairseq_divslt.demo.grammar import write_parallel_corpus
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.simul.sweep.run import in_processes, run_together
from fairseq_divslt.storage.files import read_lines

_BATCHED, _PLAIN = "fairseq, cached and batched", "fairseq, a stream a setting"
_THREADS = "fairseq, cached and batched, in one process"
_BATCH_SIZES = {"cpu": (32, 64, 128, 256), "cuda": (256, 1024, 4096)}


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Time our batched streams against fairseq's generator, and compare the outputs.

    The strong baseline is our own sweep with only its searches left to fairseq: it predicts labels once, searches
    equal requests once, and has the batch size that suits it best. It gets the faster of threads and a process
    for each core. The plain one is slow, and gets fewer sentences.
    """
    models, source = args.recipe or (folder, _train_on_synthetic_text(folder, args.smoke))
    sentences = [Source(word_units(line.split())) for line in read_lines(source)]
    sentences = sentences[: sized(args, full=None, quick=100, smoke=2)]
    few = sentences[: sized(args, full=16, quick=4, smoke=1)]
    values = {
        "mt_checkpoint": models / "translator/checkpoint_best.pt",
        "mt_data": models / "data-bin",
        "segmenter_checkpoint": models / "labels/lstm/checkpoint_best.pt",
    }
    loader, theirs = ModelLoader(args.device), FairseqTranslator(TranslatorOptions.from_values(values), args.device)
    jobs = [loader.open(values | {"min_chunk": size}) for size in range(1, 3 if args.smoke else 16)]
    ours, policies = jobs[0][0], [policy for _, policy in jobs]
    whole = [Request(TextPrefix.of_units(units), final=True) for units in sentences[:256]]

    def in_batches_of(size: int) -> None:
        theirs.batch_size = size
        theirs.extend(whole)

    for backend in (ours, theirs):
        run_together(backend, policies, few[:1])
    trials, _ = in_turn({str(size): partial(in_batches_of, size) for size in _BATCH_SIZES[args.device]}, 1)
    theirs.batch_size = int(min(trials, key=trials.__getitem__))
    forks = torch.get_num_threads() if args.device == "cpu" and sys.platform == "linux" else 1
    runs = {
        "ours": partial(_sweep, ours, policies, sentences, forks),
        _BATCHED: partial(_sweep, theirs, policies, sentences, forks),
        **({_THREADS: partial(_sweep, theirs, policies, sentences, 1)} if forks > 1 else {}),
        _PLAIN: lambda: [[_writes(Stream(theirs, policy).run(source)) for source in few] for policy in policies],
    }
    seconds, steps = in_turn(runs, sized(args, full=3, quick=1, smoke=1), once=[_THREADS, _PLAIN])
    differing = {
        name: sum(
            one != other
            for our_setting, setting in zip(steps["ours"], steps[name], strict=True)
            for one, other in zip(our_setting, setting, strict=False)
        )
        for name in (_BATCHED, _PLAIN)
    }
    in_one = partial(run_together, ours, policies, sentences)  # a fork's work would not be counted
    each = {name: taken / len(few if name == _PLAIN else sentences) for name, taken in seconds.items()}
    return {
        "data": str(source) if args.recipe else "synthetic",
        "sentences": len(sentences),
        "sentences of the plain baseline": len(few),
        "fairseq's fastest batch size": theirs.batch_size,
        "seconds": seconds,
        "seconds a sentence": each,
        "differing outputs": differing,
        "agree": not any(differing.values()),
        "speedup": each[_PLAIN] / each["ours"],
        "speedup over the fastest peer": min(each[_BATCHED], each.get(_THREADS, math.inf)) / each["ours"],
        **({"profile": profile(in_one, seconds["ours"], args.smoke)} if args.device == "cpu" else {}),
    }


def _writes(events: Iterable[Event]) -> list[tuple[int, str]]:
    return [(event.read, event.text) for event in events]


def _sweep(backend: Backend, policies: list[Policy], sources: list[Source], forks: int) -> list[list[Any]]:
    """Return each policy's writes for each source. So many `forks` share the sources, as in `divslt simul sweep`."""

    def work(_: str, start: int) -> list[list[Any]]:
        return [list(map(_writes, found)) for found in run_together(backend, policies, sources[start : start + share])]

    share = math.ceil(len(sources) / forks)
    parts = in_processes(work, range(0, len(sources), share), ["cpu"] * forks, True) if forks > 1 else [work("", 0)]
    return [list(chain(*by_part)) for by_part in zip(*parts, strict=True)]


def _train_on_synthetic_text(folder: Path, barely: bool) -> Path:
    """Train a translator and a label predictor, each in a process of its own, and return the test set's source."""
    write_parallel_corpus(folder, train=40 if barely else 2000, held_out=2 if barely else 100)
    splits = ("train", "valid")
    pairs = {split: (folder / f"{split}.en", folder / f"{split}.xx") for split in splits}
    prepare_parallel(pairs, TextSettings("en", "xx"), 200, False, folder / "data-bin")
    prepare_trees({split: [folder / f"{split}.ptb"] for split in splits}, 200, True, folder / "trees")
    for flags in (
        "data-bin --arch transformer --encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 64 "
        "--encoder-ffn-embed-dim 128 --encoder-attention-heads 4 --decoder-attention-heads 4 "
        "--encoder-normalize-before --decoder-normalize-before --lr 3e-3 "
        f"--max-epoch {1 if barely else 3} --save-dir translator",
        "trees --task constituent_label_prediction --arch iclp_lstm --embed-dim 32 --hidden-size 64 "
        "--lr 1e-2 --max-epoch 1 --save-dir labels/lstm",
    ):
        common = "--optimizer adam --dropout 0 --max-tokens 500 --num-workers 0 --cpu --log-format none"
        can_fork = not torch.cuda.is_initialized()  # fairseq seeds CUDA even with --cpu, which a fork could not do
        measure_command(f"fairseq-train {flags} {common} --distributed-world-size 1", folder, forked=can_fork)
    return folder / "test.en"
