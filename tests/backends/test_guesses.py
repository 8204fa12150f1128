"""Neither a guess nor a screen changes an answer of any family of models."""

from dataclasses import replace

import pytest
import torch
from support import NEEDS_GPU
from translator_stand_ins import SENTENCES

from fairseq_divslt.backends import searching
from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.decoding import screening
from fairseq_divslt.decoding.transformer import TransformerDecoder

SOURCES = [TextPrefix.of_words(sentence.split()) for sentence in SENTENCES[:3]]


@pytest.mark.parametrize("family", ["t5", "marian", "mbart-50", "llama"])
def test_right_and_wrong_guesses_change_no_answer(opened, family, monkeypatch):
    backend = opened(family)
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


def test_in_int8_a_request_shares_its_pass_with_no_guess_and_no_other_thread(opened, monkeypatch):
    backend, guesses, search = opened("t5", precision="int8"), [], searching.greedy_search
    monkeypatch.setattr(searching, "greedy_search", lambda *a, **k: guesses.append(k["guesses"]) or search(*a, **k))
    monkeypatch.setattr(searching.Rounds, "answer", None)
    backend.extend([Request(SOURCES[0], guess=(95, 96))])
    assert guesses == [None]


@pytest.mark.parametrize("family", ["t5", "marian", "bart"])
def test_a_screen_changes_no_answer(opened, family, monkeypatch):
    requests = [Request(s, tuple(range(90, 90 + n)), attention=True, guess=(95,)) for n, s in enumerate(SOURCES)]
    expected = opened(family).extend(requests)
    monkeypatch.setattr(screening, "LEAST_WEIGHTS", 0)
    backend = opened.__wrapped__(family)
    if backend._screen is None:
        pytest.skip("this build of torch has no FBGEMM")
    monkeypatch.setattr(backend._network.decoder, "output_layer", None)
    assert backend.extend(requests) == expected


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
