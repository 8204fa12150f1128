"""Times one live stream through T5, against transformers and CTranslate2.

The peers answer the requests that our stream made, so all do the same work. No time includes tokenising, and only ours
includes the policy.
"""

import argparse
import math
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.ctranslate2_process import IS_INSTALLED, ONE_PASS, TOKEN_BY_TOKEN, fastest_translator, translate
from benchmarks.harness import in_turn, sized
from benchmarks.live_text import open_model, sentences
from benchmarks.rates import profile
from fairseq_divslt.backends.base import Request, Tokens
from fairseq_divslt.errors import import_extra
from fairseq_divslt.simul.stream import Stream

_TRANSFORMERS, _PLAIN, _ONE_PASS = "transformers", "CTranslate2", "CTranslate2, one pass"


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Time each system on the same requests, and compare the tokens that they give."""
    backend: Any
    backend, policy = open_model(args)
    sources = sentences(args, sized(args, full=8, quick=2, smoke=1))

    def ours() -> None:
        for units in sources:
            list(Stream(backend, policy).run(units))

    answered = _answered_requests(backend, ours)
    requests, expected = [request for request, _ in answered], [tokens for _, tokens in answered]
    generate, spell = _Generate(backend, args.model, args.device), backend.model.tokenizer.convert_ids_to_tokens
    generate(requests[0])
    calls = [
        (spell(list(plan.source)), spell(list(plan.request.committed)), {"max_decoding_length": plan.limit})
        for plan in map(backend._plan, requests)
    ]
    runs: dict[str, Any] = {"ours": ours, _TRANSFORMERS: lambda: [spell(list(generate(each))) for each in requests]}
    library = None
    with ExitStack() as processes:
        if IS_INSTALLED:
            converter = import_extra("ctranslate2.converters", "benchmark").TransformersConverter(args.model)
            settings = {"device": args.device, "compute_type": "float32", "intra_threads": torch.get_num_threads()}
            trial = [] if args.smoke else calls[:8]
            library, peer = fastest_translator(converter.convert(str(folder / "converted")), trial, settings, beam=1)
            processes.enter_context(closing(peer))
            for name, flags in ((_ONE_PASS, ONE_PASS), (_PLAIN, TOKEN_BY_TOKEN)):
                runs[name] = partial(peer.call, translate, calls, beam_size=1, **flags)
        seconds, outputs = in_turn(runs, sized(args, full=3, quick=3, smoke=1), once=(_PLAIN, _TRANSFORMERS))
    peers = [name for name in runs if name != "ours"]
    differing = {
        name: sum(found != spell(list(tokens)) for found, tokens in zip(outputs[name], expected, strict=True))
        for name in peers
    }
    ratios = {name: seconds[name] / seconds["ours"] for name in peers}
    return {
        "data": str(args.source or "built-in sentences"),
        "words": len(requests),
        "CTranslate2's fastest library": library,
        "milliseconds a word": {name: 1000 * taken / len(requests) for name, taken in seconds.items()},
        "differing outputs": differing,
        "agree": not differing[_TRANSFORMERS],
        "speedup": ratios[_TRANSFORMERS],
        **({"speedup over the fastest peer": min(ratios.values())} if IS_INSTALLED else {}),
        "ratios": ratios,
        **({"profile": profile(ours, seconds["ours"], args.smoke)} if args.device == "cpu" else {}),
    }


def _answered_requests(backend: Any, work: Any) -> list[tuple[Request, Tokens]]:
    """Do the `work`, and return each request that it makes of `backend`, with the answer's tokens."""
    answered, extend = [], backend.extend

    def recording(requests: list[Request]) -> Any:
        answers = extend(requests)
        answered.extend((request, answer.tokens) for request, answer in zip(requests, answers, strict=True))
        return answers

    backend.extend = recording
    work()
    del backend.extend
    return answered


class _Generate:
    """Answers a request with transformers' `generate`, which reads the committed tokens in one pass."""

    def __init__(self, backend: Any, name: str, device: str) -> None:
        kind = import_extra("transformers", "pretrained").AutoModelForSeq2SeqLM
        self._backend, self._model = backend, kind.from_pretrained(name, dtype=torch.float32).to(device)

    @torch.inference_mode()
    def __call__(self, request: Request) -> Tokens:
        backend = self._backend
        plan, end = backend._plan(request), backend.special.ends[0]

        def start_a_word(tokens: Tensor, scores: Tensor) -> Tensor:
            is_due = tokens.size(1) == plan.forced and backend.spelling.is_word_open(request.committed)
            return scores.masked_fill(backend._inside_word, -math.inf) if is_due else scores

        (found,) = self._model.generate(
            torch.tensor([plan.source], device=backend.device),
            decoder_input_ids=torch.tensor([plan.start + request.committed], device=backend.device),
            max_new_tokens=plan.limit - len(request.committed),
            min_new_tokens=1 if request.final and not request.committed else None,
            num_beams=1,
            do_sample=False,
            logits_processor=[start_a_word],
        ).tolist()
        return tuple(found[len(plan.start) : len(found) - (found[-1] == end)])
