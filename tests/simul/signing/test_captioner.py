"""Live use from Python: `LiveModel`, its captioners, and `LiveTranslator` with a sign model."""

import numpy as np
import pytest
from phrasebook import Phrasebook, stream_on
from signing_models import pictures, units_of, write_source

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul import LiveTranslator
from fairseq_divslt.simul.captioner import Captioner
from fairseq_divslt.simul.live_model import LiveModel
from fairseq_divslt.simul.stream import Stream, written
from fairseq_divslt.translation import SignTranslator


def test_captions_of_a_case_worked_by_hand():
    answers = {("1", ""): "AbC", ("12", ""): "AbDe", ("123", "Ab"): "AbDfG", ("123", "Ab" + "DfG"): ""}
    stream = stream_on(Phrasebook(answers, ["AbH", "AbH", "Ij"]), segmenter="local-agreement", chunk_size=1)
    captioner = Captioner(stream.backend, stream.policy, top=2)
    found = [*captioner.push_text("1", 100), *captioner.push_text("2 3", 250, complete=False), *captioner.finish()]
    assert [(c.text, c.tentative, c.ends_sentence, c.alternatives, c.time, c.start, c.end) for c in found] == [
        ("", "AbC", False, (), 100, 100, None),
        ("Ab", "De", False, (), 250, 100, None),
        ("DfG", "", True, ("AbH", "Ij"), 250, 100, 250),
    ]


def test_a_live_translator_takes_frames_and_offers_the_offline_top_three(signing, tmp_path):
    backend, path = signing.backend("pose", ""), write_source(tmp_path / "clip", "pose")
    live = LiveTranslator(backend.options.checkpoint, mt_beam=2, segmenter="local-agreement", chunk_size=5)
    assert live.alternatives() == []
    texts = [live.read_frame(frame, 40 * number) for number, frame in enumerate(np.load(path))]
    stream = Stream(backend, signing.policy(backend, segmenter="local-agreement", chunk_size=5))
    assert any(texts)
    assert "".join(texts) + live.finish() == written(stream.read_all(units_of(path, backend)))
    (offline,) = SignTranslator(backend.options.checkpoint).translate([path])
    assert live.alternatives() == [translation.text for translation in offline]
    with pytest.raises(UserError, match="reads pose, and not text"):
        live.read("words")
    with pytest.raises(UserError, match="its shape is"):
        live.read_frame([1, 2, 3], 0)


def test_rest_gives_no_captions_and_a_pause_ends_the_sentence(signing):
    model = LiveModel(signing.checkpoint("video", ""), mt_beam=1)
    moving = pictures(np.random.default_rng(0).random((10, 2, 2, 3)))
    frames = [*moving[:1] * 30, *moving, *moving[-1:] * 30]
    captioner = model.open(segmenter="local-agreement", chunk_ms=160, long_form=True, top=1)
    found = [caption for n, frame in enumerate(frames) for caption in captioner.push_picture(np.array(frame), 40 * n)]
    ends = [caption for caption in found if caption.ends_sentence]
    assert ends == found[-1:] and len(ends[0].alternatives) == 1
    assert 1000 <= ends[0].start <= 1250 and 1550 <= ends[0].end < ends[0].time < 2300  # it moves from 1240 to 1600
    assert not captioner.signing and captioner.finish() == []


def test_a_model_lists_the_policies_that_it_can_run(signing):
    def listed(*model, **options):
        return {c.name: (c.option, c.unit) for c in LiveModel(signing.checkpoint(*model), **options).policies()}

    timed = {"local-agreement": ("chunk_ms", "ms"), "align-att": ("lag_ms", "ms"), "fixed": ("chunk_ms", "ms")}
    assert list(listed("features", "--ctc-weight 0").items()) == [*timed.items(), ("none", (None, ""))]
    with_all = listed("gloss", "", segmenter_checkpoint=signing.boundaries(0))
    assert with_all.keys() == {*timed, "none", "wait-k", "ctc-spikes", "meaningful-unit"}
    assert with_all["local-agreement"] == ("chunk_size", "signs")
