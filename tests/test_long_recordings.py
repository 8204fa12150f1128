"""`divslt translate --subtitles`, with a model of random weights on a made-up signer."""

import gc
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from signing_streams import POINTS, SKELETON, perform
from tiny import SMALL
from untrained_sign import save_untrained

from fairseq_divslt import translation
from fairseq_divslt.cli import main
from fairseq_divslt.corpora.sign.clips import clips_start_at_rest
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers.annotations import read_cuts
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.elan import read_elan, write_tiers
from fairseq_divslt.media.subtitles import Cue, format_cues, read_subtitles
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.stream import Stream

TWO_SIGNS = "rest 1, raise 0.5, wave 2, lower 0.5, gone 1, raise 0.5, wave 1, lower 0.5, rest 2"


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    (folder / "skeleton.json").write_text(json.dumps({"parts": [{"name": "body", "points": POINTS}]}))
    np.save(folder / "wave.npy", perform("wave 3"))
    (folder / "train.csv").write_text("id,clip,text\n1,wave.npy,a b c\n2,wave.npy,d e f\n")
    flags = f"--lang en --input pose --skeleton {folder}/skeleton.json --frame-rate 10 --out {folder}/data"
    main(f"prepare table --train {folder}/train.csv {flags}".split())
    path = save_untrained(folder / "data", folder / "model.pt", "--streaming --max-target-positions 5", SMALL)
    return translation.SignTranslator(path)


@pytest.fixture
def command(translator, tmp_path, monkeypatch):
    """Run `divslt translate` beside two.npy, without loading the model again."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(translation, "SignTranslator", lambda *_: translator)
    np.save("two.npy", perform(TWO_SIGNS))
    return lambda arguments: main(f"translate model.pt {arguments}".split())


def as_clip(translator, start, end):
    np.save("clip.npy", np.load("two.npy")[round(10 * start) : round(10 * end)])
    return translator.translate(["clip.npy"], one_sentence=True)[0]


@pytest.mark.parametrize("name", ["out.srt", "out.VTT"])
def test_each_sentence_is_translated_as_its_clip_is(command, translator, capsys, name):
    command(f"two.npy --subtitles {name} --json")
    cues = read_subtitles(Path(name))
    assert [(cue.start, cue.end) for cue in cues] == [(1.4, 3.5), (5.4, 6.5)]
    for cue, printed in zip(cues, json.loads(capsys.readouterr().out), strict=True):
        expected = as_clip(translator, cue.start, cue.end)
        assert cue.text == expected[0].text
        assert [one["score"] for one in printed["translations"]] == pytest.approx([t.score for t in expected], abs=1e-4)


def test_elan_has_a_tier_for_each_rank_and_serves_as_cuts(command, translator, capsys):
    command("two.npy --subtitles out.eaf")
    tiers, _ = read_elan(Path("out.eaf"))
    assert [tier.name for tier in tiers] == ["Translation", "Rank 2", "Rank 3"]
    assert [tier.cues[1].text for tier in tiers] == [one.text for one in as_clip(translator, 5.4, 6.5)]
    from_pauses = capsys.readouterr().out
    command("two.npy --subtitles out.srt --cuts out.eaf")
    assert capsys.readouterr().out == from_pauses and len(from_pauses.splitlines()) == 6


def test_cuts_as_people_save_them_and_one_of_rest(command, translator, caplog):
    Path("cuts.csv").write_text("My cuts\n\nEnd;Start\n0:06,5;5,5\n2,5;1,5\n;\n3,5;2,45\n9;7,5\n", "utf-8-sig")
    found = list(translator.translate_recording("two.npy", cuts="cuts.csv"))
    assert [(one.start, one.end) for one in found] == [(1.5, 2.5), (2.5, 3.5), (5.5, 6.5)]
    assert found[1].translations[0].score == pytest.approx(as_clip(translator, 2.5, 3.5)[0].score, abs=1e-4)
    assert "cuts.csv, row 8: no signing" in caplog.text


@pytest.mark.parametrize("script", ["hold 20", "gone 20"])
def test_rest_gives_no_text_and_leaves_earlier_subtitles_alone(command, capsys, script):
    np.save("rest.npy", perform(script))
    Path("out.srt").write_text("earlier")
    assert command("rest.npy --subtitles out.srt")
    printed = capsys.readouterr()
    assert Path("out.srt").read_text() == "earlier" and not printed.out and "no signing is seen" in printed.err


def test_a_long_clip_is_a_recording_and_a_motionless_one_has_no_text(command, translator, capsys, caplog):
    for name, script in {"usual": "wave 5", "still": "hold 3"}.items():
        np.save(f"{name}.npy", perform(script))
    command("usual.npy still.npy two.npy --top 2")
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [row[:2] for row in rows] == [[name, rank] for name in ("usual.npy", "two.npy", "two.npy") for rank in "12"]
    assert "still.npy: no signing is seen" in caplog.text

    first, second = (as_clip(translator, *times) for times in ((1.4, 3.5), (5.4, 6.5)))
    (joined,) = translator.translate(["two.npy"])
    assert [one.text for one in joined] == [f"{a.text} {b.text}" for a, b in zip(first, second, strict=True)]
    command("still.npy two.npy --top 1 --one-sentence")
    assert [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()] == ["still.npy", "two.npy"]


def test_a_clip_as_recorded_is_cut_as_the_training_clips_were(command, translator, capsys):
    def score(flags):
        command(f"{flags} --top 1 --json")
        return json.loads(capsys.readouterr().out)[0]["translations"][0]["score"]

    np.save("new.npy", np.load("two.npy")[:45])  # the hand is up at 1.4 seconds, and starts to fall at 3.5
    cut, whole = (as_clip(translator, *times)[0].score for times in ((1.4, 3.5), (0, 4.5)))
    assert abs(cut - whole) > 1e-3
    for flags, expected in {"": cut, "--no-trim": whole, "--one-sentence": whole, "--one-sentence --trim": cut}.items():
        assert score(f"new.npy {flags}") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("script", "trims", "expected"),
    [
        ("gone 0.5, rest 0.5, raise 0.5, wave 1, lower 0.5, rest 1, raise 0.5, wave 1, lower 0.5", True, (1400, 5500)),
        ("rest 1, raise 0.5, wave 1, lower 0.5", False, (0, 3000)),  # as the training clips were
        ("gone 0.5, hold 1, wave 1, lower 0.5", True, (0, 3000)),  # it is cut already
        ("rest 0.5", True, (0, 500)),
    ],
)
def test_a_stream_trims_a_clip_too(command, translator, monkeypatch, script, trims, expected):
    monkeypatch.setattr(backend := translator._sign, "trims_clips", trims)
    np.save("new.npy", perform(script))
    stream = Stream(backend, ModelLoader(None).policy({"segmenter": "none"}, backend))
    (event,) = stream.run(*stream.kind.read_file(Path("new.npy")))
    assert (event.start, event.end) == expected


def test_unsure_sentences_are_marked_wherever_they_are_written(command, translator, monkeypatch, capsys, caplog):
    def best(name):
        command(f"two.npy --subtitles {name} --json")
        return [sentence["translations"][0] for sentence in json.loads(capsys.readouterr().out)]

    curve = {"signals": [0, 10], "values": [0.5, 1], "least": 0}
    monkeypatch.setattr(translator._sign, "_calibration", curve)
    confidences = [one["confidence"] for one in best("out.srt")]
    curve["least"], unsure = 20 * (np.mean(confidences) - 0.5), [one == min(confidences) for one in confidences]
    assert [one["unsure"] for one in best("out.srt")] == unsure
    assert [cue.endswith(" [?]") for cue in Path("out.srt").read_text().strip().split("\n\n")] == unsure
    command("two.npy")
    assert caplog.text.count("two.npy: the model is unsure of") == 1 and "?" not in capsys.readouterr().out
    best("out.eaf")
    notes = [f"{one:.2f}{' unsure' * mark}" for one, mark in zip(confidences, unsure, strict=True)]
    assert [cue.text for cue in read_elan(Path("out.eaf"))[0][-1].cues] == notes
    (joined,) = translator.translate(["two.npy"], top=1)[0]
    assert (joined.confidence, joined.unsure) == (pytest.approx(min(confidences)), True)

    monkeypatch.setattr(ModelLoader, "backend", lambda *_: translator._sign)
    flags = "--mt-checkpoint model.pt --segmenter none --subtitles live.srt"
    for curve["least"], marks in ((0, 0), (10, 2)):
        assert not main(f"simul translate two.npy {flags}".split())
        assert Path("live.srt").read_text().count("[?]") == marks


def test_a_sentence_that_is_cut_by_its_length_says_so(command, capsys, caplog):
    caplog.set_level("INFO")
    np.save("fluent.npy", perform("wave 6, lower 0.5, rest 2"))
    command("fluent.npy --subtitles out.eaf --top 1 --json")
    first, second = json.loads(capsys.readouterr().out)
    assert (first["cut_by_length"], second["cut_by_length"]) == (True, False)
    assert [(tier.name, len(tier.cues)) for tier in read_elan(Path("out.eaf"))[0]] == [
        ("Translation", 2),
        ("Cut by length", 1),
    ]
    assert "2 sentences, of which 1 were cut by their length" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cuts", "message"),
    [
        ("--subtitles out.txt", "", "must end in .srt, .vtt, .eaf"),
        ("two.npy --subtitles out.srt", "", "for one recording"),
        ("--pause 1", "", "Give --subtitles too"),
        ("--subtitles out.srt --cuts cuts.csv --no-trim", "", "Leave one or the other out"),
        ("--subtitles out.srt --cuts cuts.csv", "1,3\n2,4", "row 3 overlaps row 2"),
        ("--subtitles out.srt --cuts cuts.csv", "3,1", "row 2: it must end after"),
        ("--subtitles out.srt --cuts cuts.csv", "1,", "row 2: give both"),
        ("--subtitles out.srt --cuts cuts.csv", "1.5,3\n1500,3000", "row 3: it ends at 3000 seconds"),
    ],
)
def test_mistakes_are_named_and_write_nothing(command, capsys, arguments, cuts, message):
    Path("cuts.csv").write_text(f"start,end\n{cuts}\n")
    assert command(f"two.npy {arguments}") and message in capsys.readouterr().err
    assert not list(Path().glob("out.*"))


def test_memory_does_not_grow_with_the_recording(command, translator):
    """A file is read in parts of 512 frames, so even the short recording must reach a second full one."""
    held = {2: [], 6: []}
    for signs, sizes in held.items():
        np.save("long.npy", perform(", ".join(["raise 0.5, wave 2, lower 0.5, gone 27"] * signs), 20))
        tracemalloc.start()
        for _ in translator.translate_recording("long.npy", 1, frame_rate=20):
            gc.collect()  # how much garbage is waiting depends on the tests before
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        assert len(sizes) == signs
    assert max(held[6]) < 1.2 * max(held[2])


def test_text_stays_text_and_a_tier_is_chosen_by_name(tmp_path):
    text = r"<i>a</i> {\an8} &amp; 1 --> 2"
    (tmp_path / "out.vtt").write_text(format_cues([Cue(1, 2, text)], "vtt"), encoding="utf-8")
    assert read_subtitles(tmp_path / "out.vtt")[0].text.replace("\u2060", "") == text.translate({123: "｛", 125: "｝"})
    write_tiers(tmp_path / "out.eaf", {"Text": [Cue(1, 2, text)], "Cuts": [Cue(0, 1, "")]}, tmp_path / "my film.mp4")
    (tier, _), (video,) = read_elan(tmp_path / "out.eaf")
    assert tier.cues[0].text == text and tmp_path / "my film.mp4" in video.paths
    assert [(cut.start, cut.end) for cut in read_cuts(tmp_path / "out.eaf", "cuts")] == [(0, 1)]
    with pytest.raises(UserError, match="Choose --cuts-tier from: 'Text'"):
        read_cuts(tmp_path / "out.eaf")


@pytest.mark.parametrize(("script", "expected"), [("gone 1, rest 1, wave 1", True), ("gone 1, wave 1, rest 1", False)])
def test_training_notes_whether_its_clips_start_at_rest(script, expected):
    assert clips_start_at_rest([Clip("", [], features=perform(script)[:, None], skeleton=SKELETON)]) == expected
