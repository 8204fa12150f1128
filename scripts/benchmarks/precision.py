"""Compares the precisions of T5, greedily: on whole sentences in batches, and on the one stream of `live`."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import sacrebleu

from benchmarks.harness import in_turn, sized
from benchmarks.live_text import open_model, sentences
from fairseq_divslt.backends.base import Backend, Request, TextPrefix
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.storage.files import read_lines


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Time each precision that the device has, and score its translations if there are references."""
    sources = sentences(args, sized(args, full=500 if args.source else 16, quick=16, smoke=2))
    requests = [Request(TextPrefix.of_units(units), final=True, uncut=True) for units in sources]
    few = sources[: sized(args, full=8, quick=2, smoke=1)]
    precisions = ["float32", "int8"] if args.device == "cpu" else ["float32", "bfloat16", "float16"]
    models = {precision: open_model(args, precision) for precision in precisions}

    def live(backend: Backend, policy: Policy) -> None:
        for units in few:
            list(Stream(backend, policy).run(units))

    rounds = sized(args, full=3, quick=1, smoke=1)
    streamed, _ = in_turn({name: partial(live, *model) for name, model in models.items()}, rounds)
    batched, found = in_turn({name: partial(model[0].extend, requests) for name, model in models.items()}, rounds)
    texts = {name: [models[name][0].text(one.tokens) for one in answers] for name, answers in found.items()}
    report: dict[str, Any] = {"data": str(args.source or "built-in sentences"), "sentences": len(sources)}
    for name in precisions:
        report[name] = {
            "sentences a second, in batches": len(sources) / batched[name],
            "milliseconds a word, live": 1000 * streamed[name] / sum(map(len, few)),
            "sentences that differ from float32's": sum(map(str.__ne__, texts[name], texts["float32"])),
        }
        if args.references:
            references = [line for line in read_lines(args.references) if line.strip()][: len(sources)]
            report[name]["BLEU"] = sacrebleu.corpus_bleu(texts[name], [references]).score
    return report
