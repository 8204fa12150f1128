"""Times one stream through Transformer-base. Its weights are random, so each chunk runs to its cap on length."""

import argparse
import logging
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.ctranslate2_process import IS_INSTALLED, ONE_PASS, TOKEN_BY_TOKEN, Call, fastest_translator, translate
from benchmarks.harness import has_bfloat16, in_turn, sized
from benchmarks.rates import profile
from benchmarks.stock import FairseqTranslator, build, training_config
from fairseq_divslt.backends.base import Backend
from fairseq_divslt.backends.loading import load_backend
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.errors import import_extra
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.policies.parts import Resources
from fairseq_divslt.simul.policies.policy import build_policy
from fairseq_divslt.simul.policies.trained_predictors import load_predictor
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.simul.stream import Stream

_CHUNK, _BEAM = 4, 4
_SMALL = "--encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --encoder-ffn-embed-dim 64"


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Time each system on one sentence, in each precision that it has on this device."""
    vocabulary, length = (100, 8) if args.smoke else (16000, 28)
    words = [f"w{number}" for number in range(vocabulary - 4)]
    # The model has no positions beyond the last chunk's cap, which would otherwise be raised for a finished sentence.
    checkpoint = str(_save_model(words, f"--max-target-positions {length + 2} {_SMALL * args.smoke}", folder))
    logging.getLogger("fairseq_divslt").setLevel(logging.ERROR)  # it warns of that cut
    options = TranslatorOptions(checkpoint, beam=_BEAM, max_len_a=1, max_len_b=0)
    if IS_INSTALLED:
        converter = import_extra("ctranslate2.converters", "benchmark").FairseqConverter(checkpoint, str(folder))
        with torch.serialization.safe_globals([argparse.Namespace]):
            converted = converter.convert(str(folder / "converted"))

    shared = ["float32", "int8" if args.device == "cpu" else "float16"]
    sentence = random.Random(0).choices(words, k=length)
    backends = {"fairseq": FairseqTranslator(options, args.device)} | {
        f"ours {precision}": _ready(replace(options, precision=precision), args.device)
        for precision in shared + ["bfloat16"] * has_bfloat16(args.device)
    }
    runs: dict[str, Callable[[], Any]] = {name: partial(_stream, each, sentence) for name, each in backends.items()}
    _stream(backends["fairseq"], sentence[:_CHUNK])
    warm = {name: run() for name, run in runs.items() if name != "fairseq"}
    calls, libraries = _calls(sentence, warm["ours float32"]), {}
    with ExitStack() as processes:
        for precision in shared if IS_INSTALLED else ():
            settings = {"device": args.device, "compute_type": precision, "intra_threads": torch.get_num_threads()}
            libraries[precision], peer = fastest_translator(converted, calls[1:2], settings, _BEAM)
            processes.enter_context(closing(peer))
            for mode, flags in ((", one pass", ONE_PASS), ("", TOKEN_BY_TOKEN)):
                runs[f"CTranslate2 {precision}{mode}"] = partial(peer.call, translate, calls, beam_size=_BEAM, **flags)
        plain = ["fairseq", *(f"CTranslate2 {precision}" for precision in shared)]
        seconds, outputs = in_turn(runs, sized(args, full=5, quick=1, smoke=1), once=plain)

    def ratio(peer: str, precision: str) -> float:
        return seconds[peer] / seconds[f"ours {precision}"]

    lengths = {len(found[-1] if name.startswith("CTranslate2") else found) for name, found in outputs.items()}
    peers = [name for name in runs if name == "fairseq" or name.startswith("CTranslate2 float32")]
    ratios = {f"over {name}": ratio(name, p) for p in shared for name in runs if name.startswith(f"CTranslate2 {p}")}
    report = {
        "CTranslate2's fastest library": libraries,
        "seconds a sentence": seconds,
        "agree": outputs["ours float32"] == outputs["fairseq"] and lengths == {length + 1},
        "speedup": ratio("fairseq", "float32"),
        "ratios": ratios,
    }
    if IS_INSTALLED:
        report["speedup over the fastest peer"] = min(ratio(name, "float32") for name in peers)
    if args.device == "cpu":
        report["profile"] = profile(runs["ours float32"], seconds["ours float32"], args.smoke)
    return report


def _save_model(words: Sequence[str], flags: str, folder: Path) -> Path:
    for lang in ("en", "xx"):
        (folder / f"dict.{lang}.txt").write_text("".join(f"{word} 1\n" for word in words))
    cfg = training_config(f"{folder} -s en -t xx --arch transformer {flags}")
    _, model = build(cfg)
    history = [{"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}]
    state = {"args": cfg.model, "model": model.state_dict(), "optimizer_history": history}
    torch.save({**state, "extra_state": {"train_iterator": {"epoch": 1}}}, folder / "model.pt")
    return folder / "model.pt"


def _ready(options: TranslatorOptions, device: str) -> Backend:
    backend = load_backend(options)
    backend.to(torch.device(device))
    return backend


def _stream(backend: Backend, words: Sequence[str]) -> list[str]:
    policy = build_policy({"chunk_size": _CHUNK}, Resources(backend, backend.count_tokens, load_predictor))
    return written(Stream(backend, policy).run(word_units(words))).removesuffix("[…]").split()


def _calls(words: Sequence[str], output: Sequence[str]) -> list[Call]:
    """Return CTranslate2's call for each chunk, after our `output` so far. It takes no step for the end of sentence."""
    return [
        (
            list(words[:end]),
            list(output[: end - _CHUNK + 1]) if end > _CHUNK else [],
            {"min_decoding_length": end + 1, "max_decoding_length": end + 1},
        )
        for end in range(_CHUNK, len(words) + 1, _CHUNK)
    ]
