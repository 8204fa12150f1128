"""A sign model under every policy, from every input."""

import numpy as np
import pytest
import torch
from signing_models import units_of, write_source

from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.backends.sign_prefixes import SentenceEncoder
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset
from fairseq_divslt.corpora.sign.prefixes import ArrivingClips
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.logs import delay_after
from fairseq_divslt.simul.sources.clips import arriving
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.simul.stream import Stream, written

INPUTS = ["video", "pose", "features", "gloss"]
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
    encode, states = SentenceEncoder.encode, []

    def watched(*arguments):
        encoding = encode(*arguments)
        states.append(encoding and encoding.encoded["encoder_out"][0].numpy().tobytes())
        return encoding

    def read(stream, unit, last):
        states.clear()
        return unit.time, written(stream.read(unit, last)), stream.tentative, tuple(states)

    monkeypatch.setattr(SentenceEncoder, "encode", watched)
    return lambda stream, units: [read(stream, unit, n == len(units)) for n, unit in enumerate(arriving(units), 1)]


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
    sign = backend.checkpoint
    clip = sign.opener.check(path)
    clip.references = [""]
    if sign.streams:
        data = ArrivingClips(sign.model.encoder.streaming.arrival, [clip], sign.spec, InputLimits(8, 300, 8), None)
    else:
        data = SignDataset([clip], sign.spec, InputLimits(8, 300, 8), None)
    ((best, *_),) = Generator(BeamSettings(2), backend.text).generate([sign.model], data.collater([data[0]]))
    steps = Stream(backend, signing.policy(backend, segmenter="none")).read_all(units_of(path, backend))
    assert [step.text for step in steps] == [backend.text(best["tokens"].tolist())]


def test_a_gloss_based_system_streams_at_its_own_spikes(signing, tmp_path):
    arch = "--arch mmtlb_tiny --head-dim 8 --head-ffn-dim 8 --embed-dim 8 --ffn-embed-dim 8 --attention-heads 2"
    backend, path = signing.backend("features", "", arch), write_source(tmp_path / "clip", "features")
    stream = Stream(backend, signing.policy(backend, wait_k=1))
    steps = stream.read_all(units_of(path, backend))
    assert [step.read for step in steps[:-1]] == [n for n, unit in enumerate(stream.sentence.units, 1) if unit.text]
    assert len(steps) > 1 and written(steps)


def test_a_batch_of_requests_gets_the_answers_of_each_alone(signing):
    backend, words = signing.backend("gloss", "--streaming"), list("ABCDEAB")
    requests = [
        Request(TextPrefix.of_words(words[:end]), (4, 5, 6)[: end % 4], final=end > 5, attention=end % 2 == 1)
        for end in range(1, 8)
    ]
    found = backend.for_batch().extend(requests)
    assert found == [backend.extend([request])[0] for request in requests]
    assert all(answer.tokens[: len(r.committed)] == r.committed for r, answer in zip(requests, found, strict=True))


def test_a_peak_is_the_last_frame_of_the_state_that_fairseq_attends_to_most(signing, tmp_path):
    backend = signing.backend("features", "")
    stream, path = Stream(backend, signing.policy(backend, segmenter="none")), write_source(tmp_path / "a", "features")
    peaks = set()
    for count, unit in enumerate(list(arriving(units_of(path, backend)))[:15], 1):
        stream.read(unit)
        (found,) = backend.extend([Request(stream.sentence.source, attention=True)])
        frames, previous = torch.tensor(np.load(path)[None, :count]).float(), torch.tensor([[2, *found.tokens[:-1]]])
        with torch.no_grad():
            states = backend.checkpoint.model(frames, torch.tensor([count]), previous)[1]["attn"][0][0].argmax(1)
        assert found.peaks == tuple(min(2 * state + 1, count - 1) for state in states.tolist())  # two frames a state
        peaks.update(found.peaks)
    assert len(peaks) > 2


def test_cuts_come_one_state_after_the_spikes_of_the_whole_clip(signing, tmp_path):
    backend, path = signing.backend("features", "--streaming"), write_source(tmp_path / "a", "features")
    model, frames = backend.checkpoint.model, torch.tensor(np.load(path)[None]).float()
    with torch.no_grad():
        best = model.gloss_log_probs(model.encoder(frames, torch.tensor([24])))[0].argmax(1).tolist()
    over = [2 * state + 2 for state in range(1, 11) if best[state - 1] not in (0, best[state])]
    steps = Stream(backend, signing.policy(backend, spikes=1)).read_all(units_of(path, backend))
    assert [step.read for step in steps] == [*over, 24]
    assert len(over) > 1


@pytest.mark.parametrize(("pace", "counts"), [(None, [0, 1, 2, 3, 4]), (1.5, [0, 1, 3, 4, 6])])
def test_wait_k_keeps_its_pace_behind_the_signs(signing, tmp_path, pace, counts):
    backend = signing.backend("gloss", "")
    units = units_of(write_source(tmp_path / "a", "gloss"), backend)
    steps = Stream(backend, signing.policy(backend, wait_k=2, words_per_sign=pace)).read_all(units)
    assert [len(written(steps[:end]).split()) for end in range(1, 6)] == counts
    assert [delay_after(units, step.read) for step in steps] == [160, 320, 480, 640, 800, 960]


def test_a_pause_ends_a_sentence_of_timed_glosses(signing):
    backend, times = signing.backend("gloss", ""), [(0, 300), (400, 700), (1300, 1500), (2000, 2200)]
    units = [Unit(gloss, time=end, start=start) for gloss, (start, end) in zip("ABCD", times, strict=True)]
    alone = Stream(backend, signing.policy(backend, segmenter="none"))
    steps = Stream(backend, signing.policy(backend, segmenter="none", long_form=True)).read_all(units)
    assert [step.read for step in steps] == [3, 4]
    assert written(steps) == f"{written(alone.read_all(units[:2]))} {written(alone.read_all(units[2:]))}"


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
