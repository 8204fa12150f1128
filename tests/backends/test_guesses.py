"""No guess changes an answer of any family of models."""

from dataclasses import replace

import pytest
import torch
from support import NEEDS_GPU
from translator_stand_ins import SENTENCES

from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.decoding.transformer import TransformerDecoder

SOURCES = [TextPrefix.of_words(sentence.split()) for sentence in SENTENCES[:3]]


@pytest.mark.parametrize("family", ["t5", "marian", "mbart-50", "llama"])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_right_and_wrong_guesses_change_no_answer(opened, family, precision, monkeypatch):
    backend = opened(family, precision=precision)
    requests = [Request(s, tuple(range(90, 90 + n)), attention=backend.has_attention) for n, s in enumerate(SOURCES)]
    expected = backend.extend(requests)
    guessing = [
        replace(request, guess=(*answer.tokens[n : 2 * n + 1], 95, 96))
        for n, (request, answer) in enumerate(zip(requests, expected, strict=True))
    ]
    retracted, retract = [], TransformerDecoder.retract
    monkeypatch.setattr(TransformerDecoder, "retract", lambda *given: retracted.append(1) or retract(*given))
    assert backend.extend(guessing) == [backend.extend([request])[0] for request in guessing] == expected
    assert bool(retracted) == (family != "llama")


@NEEDS_GPU
@pytest.mark.gpu
@pytest.mark.parametrize("family", ["t5", "marian"])
@pytest.mark.parametrize("beam", [1, 3])
def test_a_gpu_gives_the_answers_of_the_cpu(opened, family, beam):
    requests = [
        Request(s, tuple(range(90, 90 + 2 * n)), attention=True, guess=(95,) * n) for n, s in enumerate(SOURCES)
    ]
    backend = opened.__wrapped__(family, beam=beam)
    expected = backend.extend(requests)
    backend.to(torch.device("cuda"))
    assert backend.extend(requests) == expected
