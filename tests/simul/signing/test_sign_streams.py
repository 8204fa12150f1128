"""A sign model under every policy, from every input."""

import numpy as np
import pytest
import torch
from phrasebook import last_sentence
from signing_models import units_of, write_source

from fairseq_divslt.backends.base import Request, Unit
from fairseq_divslt.backends.sign import _SignedSentence
from fairseq_divslt.corpora.sign.dataset import SignDataset
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.simul.sweep.run import run_together

INPUTS = ["video", "pose", "features", "gloss"]
MMTLB = "--arch mmtlb_tiny --head-dim 8 --head-ffn-dim 8 --embed-dim 8 --ffn-embed-dim 8 --attention-heads 2"
POLICIES = [
    {"chunk_ms": 320},
    {"segmenter": "local-agreement", "chunk_ms": 160},
    {"lag_ms": 80},
    {"wait_k": 1},
    {"spikes": 2},
    {"segmenter": "meaningful-unit", "threshold": 0},
]


@pytest.fixture
def trace(monkeypatch):
    """Gives, for each unit: its time, the text that was written, the tentative text, and every bit that was encoded.

    An untrained model's words may not show a small change in its input, but its states do.
    """
    encode, states = _SignedSentence.prefix, []

    def watched(*arguments):
        encoding = encode(*arguments)
        states.append(encoding.encoded and encoding.encoded["encoder_out"][0].numpy().tobytes())
        return encoding

    def read(stream, unit, last):
        states.clear()
        return unit.time, written(stream.read(unit, last)), stream.tentative, tuple(states)

    monkeypatch.setattr(_SignedSentence, "prefix", watched)
    return lambda stream, units: stream.start(units) or [read(stream, *arrival) for arrival in units.arriving()]


@pytest.mark.parametrize("flags", ["", "--streaming"])
@pytest.mark.parametrize("kind", INPUTS)
def test_frames_that_have_not_arrived_change_nothing(signing, tmp_path, trace, kind, flags):
    backend = signing.backend(kind, flags)
    one, other = (
        units_of(write_source(tmp_path / name, kind, other_from=time), backend)
        for name, time in (("one", None), ("other", 640))
    )
    for options in POLICIES:
        policy = signing.policy(backend, **options, **_boundaries(signing, options))
        traces = [trace(Stream(backend, policy), units) for units in (one, other)]
        early, other_early = ([seen for seen in found if seen[0] <= 640] for found in traces)
        assert early == other_early, options
        assert any(states for *_, states in early) and traces[0] != traces[1], options
        assert "chunk_ms" not in options or any(text for _, text, *_ in early), options


def _boundaries(signing, options):
    return {"segmenter_checkpoint": signing.boundaries(0)} if "threshold" in options else {}


@pytest.mark.parametrize(
    "model",
    [*((kind, "") for kind in INPUTS[:3]), ("pose", "--streaming"), ("features", "", "--arch nslt --embed-dim 16")],
)
def test_a_stream_that_waits_gives_the_offline_translation(signing, tmp_path, model):
    backend, path = signing.backend(*model), write_source(tmp_path / "clip", model[0])
    sign = backend
    clip = sign.opener.check(path)
    clip.references = [""]
    data = SignDataset([clip], sign.spec, sign.model.input_limits, None)
    ((best, *_),) = Generator(BeamSettings(2), backend.text).generate([sign.model], data.collater([data[0]]))
    steps = list(Stream(backend, signing.policy(backend, segmenter="none")).run(units_of(path, backend)))
    assert [step.text for step in steps] == [backend.text(best["tokens"].tolist())]


def test_a_gloss_based_system_streams_at_its_own_spikes(signing, tmp_path):
    backend, path = signing.backend("features", "", MMTLB), write_source(tmp_path / "clip", "features")
    stream = Stream(backend, signing.policy(backend, wait_k=1))
    steps, sentence = last_sentence(stream, units_of(path, backend))
    assert [step.read for step in steps[:-1]] == [n for n, unit in enumerate(sentence.units, 1) if unit.text]
    assert len(steps) > 1 and written(steps)


def test_a_batch_of_requests_gets_the_answers_of_each_alone(signing):
    backend, words = signing.backend("gloss", "--streaming"), list("ABCDEAB")
    requests = [
        Request(
            backend.open_source().prefix(list(map(Unit, words[:end])), end > 5),
            (4, 5, 6)[: end % 4],
            final=end > 5,
            attention=end % 2 == 1,
        )
        for end in range(1, 8)
    ]
    found = backend.for_batch().extend(requests)
    assert found == [backend.extend([request])[0] for request in requests]
    assert all(answer.tokens[: len(r.committed)] == r.committed for r, answer in zip(requests, found, strict=True))


def test_a_peak_is_the_last_frame_of_the_state_that_fairseq_attends_to_most(signing, tmp_path):
    backend = signing.backend("features", "")
    stream, path = Stream(backend, signing.policy(backend, segmenter="none")), write_source(tmp_path / "a", "features")
    peaks = set()
    stream.start(source := units_of(path, backend))
    for count, unit in enumerate(list(source.loaded())[:15], 1):
        stream.read(unit)
        (found,) = backend.extend([Request(backend.open_source().prefix(stream.sentence.units, False), attention=True)])
        frames, previous = torch.tensor(np.load(path)[None, :count]).float(), torch.tensor([[2, *found.tokens[:-1]]])
        with torch.no_grad():
            states = backend.model(frames, torch.tensor([count]), previous)[1]["attn"][0][0].argmax(1)
        assert found.peaks == tuple(min(2 * state + 1, count - 1) for state in states.tolist())  # two frames a state
        peaks.update(found.peaks)
    assert len(peaks) > 2


def test_cuts_come_one_state_after_the_spikes_of_the_whole_clip(signing, tmp_path):
    backend, path = signing.backend("features", "--streaming"), write_source(tmp_path / "a", "features")
    model, frames = backend.model, torch.tensor(np.load(path)[None]).float()
    with torch.no_grad():
        best = model.gloss_log_probs(model.encoder(frames, torch.tensor([24])))[0].argmax(1).tolist()
    over = [2 * state + 2 for state in range(1, 11) if best[state - 1] not in (0, best[state])]
    steps = list(Stream(backend, signing.policy(backend, spikes=1)).run(units_of(path, backend)))
    assert [step.read for step in steps] == [*over, 24]
    assert len(over) > 1


@pytest.mark.parametrize(("pace", "counts"), [(None, [0, 1, 2, 3, 4]), (1.5, [0, 1, 3, 4, 6])])
def test_wait_k_keeps_its_pace_behind_the_signs(signing, tmp_path, pace, counts):
    backend = signing.backend("gloss", "")
    units = units_of(write_source(tmp_path / "a", "gloss"), backend)
    steps = list(Stream(backend, signing.policy(backend, wait_k=2, words_per_sign=pace)).run(units))
    assert [len(written(steps[:end]).split()) for end in range(1, 6)] == counts
    assert [step.time for step in steps] == [160, 320, 480, 640, 800, 960]


def test_a_pause_ends_a_sentence_of_timed_glosses(signing):
    backend, times = signing.backend("gloss", ""), [(0, 300), (400, 700), (1300, 1500), (2000, 2200)]
    units = [Unit(gloss, time=end, start=start) for gloss, (start, end) in zip("ABCD", times, strict=True)]
    alone = Stream(backend, signing.policy(backend, segmenter="none"))
    steps = list(Stream(backend, signing.policy(backend, segmenter="none", long_form=True)).run(units))
    assert [(step.read, step.time) for step in steps] == [(2, 1300), (4, 2200)]
    assert written(steps) == f"{written(alone.run(units[:2]))} {written(alone.run(units[2:]))}"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (("features", "--ctc-weight 0"), {"spikes": 1}, "recognises none. Train it with --ctc-weight"),
        (("features", "--ctc-weight 0"), {"wait_k": 1}, "recognises none"),
        (("gloss", ""), {"segmenter": "wait-k"}, "needs --wait-k"),
        (("features", ""), {"chunk_size": 1, "chunk_unit": "subwords"}, "no subwords"),
    ],
)
def test_a_policy_that_does_not_suit_the_model_is_refused(signing, model, options, message):
    with pytest.raises(UserError, match=message):
        signing.policy(signing.backend(*model), **options)


@pytest.mark.parametrize("arch", [MMTLB, "--arch nslt --embed-dim 16"])
def test_models_without_a_plain_decoder_follow_attention_in_batches_and_in_half_precision(signing, tmp_path, arch):
    backend = signing.backend("features", "", arch)
    sources = [units_of(write_source(tmp_path / str(seed), "features", seed), backend) for seed in range(3)]
    policy = signing.policy(backend, lag_ms=80)
    alone = [list(Stream(backend, policy).run(source)) for source in sources]
    assert run_together(backend.for_batch(), [policy], sources) == [alone]
    half = ModelLoader("cpu").backend({"mt_checkpoint": backend.options.checkpoint, "mt_precision": "bfloat16"})
    *_, last = Stream(half, policy).run(sources[0])
    with torch.no_grad():
        first_steps = [one._decoder([], [last.source.encoded], False) for one in (backend, half)]
        exact, rounded = (decoder.advance(torch.tensor([[[2]]])).float() for decoder in first_steps)
    assert torch.allclose(exact, rounded, atol=0.25) and not torch.equal(exact, rounded)


def test_a_clip_far_longer_than_those_in_training_is_a_recording(signing, tmp_path):
    backend, (first, second) = signing.backend("features", ""), 4 * np.random.default_rng(0).random((2, 15, 3))
    np.save(tmp_path / "long.npy", np.concatenate([first, np.zeros((150, 3)), second]))
    source = units_of(tmp_path / "long.npy", backend)

    def ends(**options):
        return [
            event.end for event in Stream(backend, signing.policy(backend, segmenter="none", **options)).run(source)
        ]

    one, two = ends()
    assert 600 <= one < 1200 and two == 7200 and ends(one_sentence=True) == [7200]


def test_a_gloss_in_another_letter_case_is_the_same_gloss(signing):
    backend = signing.backend("gloss", "")
    states = [backend.open_source().prefix(list(map(Unit, text)), True).encoded for text in ("ABC", "aBc", "AB?")]
    upper, mixed, unknown = (encoded["encoder_out"][0] for encoded in states)
    assert torch.equal(upper, mixed) and not torch.equal(upper, unknown)
