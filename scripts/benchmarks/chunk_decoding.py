"""One stream through Transformer-base. Its weights are random, so each chunk runs to its cap of a token per token."""

import argparse
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import has_bfloat16, in_turn
from benchmarks.stock import FairseqTranslator, build, training_config
from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.loading import load_backend
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.errors import import_extra
from fairseq_divslt.simul.parts import Resources
from fairseq_divslt.simul.policy import build_policy
from fairseq_divslt.simul.predictors import load_predictor
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.simul.stream import Stream, written

_VOCABULARY, _TOKENS, _CHUNK, _BEAM = 16000, 28, 4, 4


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    ctranslate2 = import_extra("ctranslate2", "benchmark")
    words = [f"w{number}" for number in range(_VOCABULARY - 4)]
    options = TranslatorOptions(str(_save_model(words, folder)), beam=_BEAM, max_len_a=1, max_len_b=0)
    converter = import_extra("ctranslate2.converters", "benchmark").FairseqConverter(
        str(options.checkpoint), str(folder)
    )
    converted = converter.convert(str(folder / "converted"))

    reduced = ["bfloat16"] * has_bfloat16() + ["int8"]
    systems: dict[str, Callable[[Sequence[str]], list[str]]] = {
        "fairseq": partial(_stream, FairseqTranslator(options)),
        **{f"ours {p}": partial(_stream, _ready(replace(options, precision=p))) for p in ["float32", *reduced]},
    }
    for precision in ("float32", "int8"):
        model = ctranslate2.Translator(converted, compute_type=precision, intra_threads=torch.get_num_threads())
        systems[f"CTranslate2 {precision}"] = partial(_ctranslate2, model)

    draw = random.Random(0)
    sentences = [draw.choices(words, k=_TOKENS) for _ in range(1 if args.quick else 3)]
    for system in systems.values():
        system(sentences[0][: 2 * _CHUNK])
    runs = {name: lambda system=system: list(map(system, sentences)) for name, system in systems.items()}
    seconds, outputs = in_turn(runs, 1 if args.quick else 5)
    fastest = min((f"ours {precision}" for precision in reduced), key=seconds.__getitem__)
    return {
        "seconds a sentence": {name: own / len(sentences) for name, own in seconds.items()},
        "agree": outputs["ours float32"] == outputs["fairseq"]
        and all(len(output) == _TOKENS + 1 for own in outputs.values() for output in own),
        "speedup": seconds["fairseq"] / seconds["ours float32"],
        "ratios": {
            "ours float32 over CTranslate2 float32": seconds["CTranslate2 float32"] / seconds["ours float32"],
            **{f"ours {own} over fairseq": seconds["fairseq"] / seconds[f"ours {own}"] for own in reduced},
            f"{fastest} over CTranslate2 int8": seconds["CTranslate2 int8"] / seconds[fastest],
        },
    }


def _save_model(words: Sequence[str], folder: Path) -> Path:
    for lang in ("en", "xx"):
        (folder / f"dict.{lang}.txt").write_text("".join(f"{word} 1\n" for word in words))
    cfg = training_config(f"{folder} -s en -t xx --arch transformer")
    _, model = build(cfg)
    history = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}]
    state = {"args": cfg.model, "model": model.state_dict(), "optimizer_history": history}
    torch.save({**state, "extra_state": {"train_iterator": {"epoch": 1}}}, folder / "model.pt")
    return folder / "model.pt"


def _ready(options: TranslatorOptions) -> Backend:
    backend = load_backend(options)
    backend.to(torch.device("cpu"))
    return backend


def _stream(backend: Backend, words: Sequence[str]) -> list[str]:
    policy = build_policy({"chunk_size": _CHUNK}, Resources(backend, backend.count_tokens, load_predictor))
    return written(Stream(backend, policy).read_all(word_units(words))).split()


def _ctranslate2(model: Any, words: Sequence[str]) -> list[str]:
    """It takes no step for the end of sentence, so it does a little less work, and may rank the beams otherwise."""
    output: list[str] = []
    for end in range(_CHUNK, len(words) + 1, _CHUNK):
        lengths = {"min_decoding_length": end + 1, "max_decoding_length": end + 1}
        (result,) = model.translate_batch([words[:end]], [output] if output else None, beam_size=_BEAM, **lengths)
        output = result.hypotheses[0]
    return output
