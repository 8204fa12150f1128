"""`LiveTranslator` with a sign model, and the policies that a model is offered with."""

import numpy as np
import pytest
from signing_models import pictures, units_of, write_source

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul import LiveTranslator
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.translation import SignTranslator
from fairseq_divslt.web.models import ServedModel

MOVING = pictures(np.random.default_rng(0).random((10, 2, 2, 3)))


def test_a_live_translator_takes_frames_and_offers_the_offline_top_three(signing, tmp_path):
    backend, path = signing.backend("pose", ""), write_source(tmp_path / "clip", "pose")
    live = LiveTranslator(
        backend.options.checkpoint, mt_beam=2, segmenter="local-agreement", chunk_size=5, one_sentence=True
    )
    assert live.alternatives() == []
    texts = [live.read_frame(frame, 40 * number) for number, frame in enumerate(np.load(path))]
    stream = Stream(backend, signing.policy(backend, segmenter="local-agreement", chunk_size=5, one_sentence=True))
    assert any(texts)
    assert "".join(texts) + live.finish() == written(stream.run(units_of(path, backend)))
    (offline,) = SignTranslator(backend.options.checkpoint).translate([path], one_sentence=True)
    assert live.alternatives() == [translation.text for translation in offline]
    with pytest.raises(UserError, match="reads pose, and not text"):
        live.read("words")
    with pytest.raises(UserError, match="its shape is"):
        live.read_frame([1, 2, 3], 0)


def test_rest_gives_no_captions_and_a_pause_ends_the_sentence(signing):
    backend, frames = signing.backend("video", ""), [*MOVING[:1] * 30, *MOVING, *MOVING[-1:] * 30]
    stream = Stream(backend, signing.policy(backend, chunk_ms=160))
    found = [event for n, frame in enumerate(frames) for event in stream.push(np.array(frame), 40 * n)]
    (end,) = [event for event in found if event.ending]
    assert end is found[-1] and 1000 <= end.start <= 1250  # it moves from 1240 to 1600
    assert 1550 <= end.end < end.time < 2300
    assert not stream.sentence and list(stream.push(None, last=True)) == []


def test_a_camera_that_stops_ends_its_sentence_at_a_tick(signing):
    live = LiveTranslator(signing.checkpoint("video", ""), mt_beam=2, segmenter="none")
    assert not any(live.read_frame(frame, 40 * number) for number, frame in enumerate(MOVING * 2))
    assert not live.tick(900) and live.tick(2000) and not live.finish()


@pytest.mark.parametrize(("frames", "is_translated"), [(MOVING[:4], True), (MOVING[:1] * 40, False)])
def test_a_live_clip_too_short_to_start_a_sentence_is_translated_whole(signing, frames, is_translated):
    def translation(**options):
        live = LiveTranslator(signing.checkpoint("video", ""), mt_beam=2, segmenter="none", **options)
        return "".join(live.read_frame(frame, 40 * number) for number, frame in enumerate(frames)) + live.finish()

    assert translation(one_sentence=True)
    assert translation() == translation(one_sentence=True) * is_translated


def test_a_model_is_offered_with_the_policies_that_it_can_run(signing):
    def listed(*model, **options):
        served = ServedModel("name", ModelLoader("cpu"), {"mt_checkpoint": signing.checkpoint(*model), **options})
        return {policy["name"]: policy["label"] for policy in served.describe()["policies"]}

    timed = {"local-agreement": "Chunk, in ms", "align-att": "Lag, in ms", "fixed": "Chunk, in ms"}
    assert list(listed("features", "--ctc-weight 0").items()) == [*timed.items(), ("none", None)]
    with_all = listed("gloss", "", segmenter_checkpoint=signing.boundaries(0))
    assert with_all.keys() == {*timed, "none", "wait-k", "ctc-spikes", "meaningful-unit"}
    assert with_all["local-agreement"] == "Chunk, in signs"
