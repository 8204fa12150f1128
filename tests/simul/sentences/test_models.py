"""Models of sentence ends: the English one, and those that `sentence_end_prediction` trains with no further flag."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest
from phrasebook import Echo, stream_on
from signing_streams import POINTS, SKELETON, perform
from support import QUIET
from tiny import SMALL
from untrained_sign import save_untrained

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.cli import main
from fairseq_divslt.corpora.sentence_corpus import read_rows
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import Frame
from fairseq_divslt.media.pauses import MotionMeter, Pauses
from fairseq_divslt.media.subtitles import Cue, format_cues
from fairseq_divslt.simul.derive.sentence_ends import score_ends, tagged_words
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sentences.finder import load_sentence_model
from fairseq_divslt.simul.sentences.signing import EndWatcher
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.text.punctuation import ENGLISH, TAGS
from fairseq_divslt.translation import SignTranslator

TRAIN = f"fairseq-train --user-dir fairseq_divslt {QUIET} --task sentence_end_prediction"
TALK = [
    "The school opened last year in London.",
    "It has about forty students.",
    "However, we still need more teachers.",
    "I think that we can find them in Europe.",
]


def bare(lines):
    return " ".join(lines).lower().replace(".", "").replace(",", "").split()


def found_in(words, lang="en", backend=None, **options):
    backend = backend or Echo()
    backend.source_lang = lang
    events = list(stream_on(backend, segmenter="none", long_form=True, **options).run(word_units(words)))
    return backend.sentences, events


def test_words_are_tagged_as_they_are_written():
    tagged = tagged_words(["We met Dr. Li, of NASA — twice.", '"Li did?" he said; we left'], "en")
    assert " ".join(f"{word}:{TAGS[tag]}" for word, tag in tagged) == (
        "we:none/a met:none/a dr:none/Aa li:comma/Aa of:none/a nasa:comma/AA twice:stop/a "
        "li:none/Aa did:question/a he:none/a said:stop/a we:none/a left:none/a"
    )
    assert [TAGS[tag] for _, tag in tagged_words(["a b", "", "c"])] == ["none/a", "end/a", "end/a"]


@pytest.mark.parametrize("lang", ["en", None])
def test_bare_english_gets_its_marks_and_capitals_at_most_two_words_late(lang):
    found, events = found_in(bare(TALK), lang)
    assert found == TALK
    assert max(event.read - event.translated for event in events) <= 2


def test_another_language_and_a_translator_without_capitals_or_marks_get_none():
    class Bare(Echo):
        def unreadable(self, text):
            return [place for place, character in enumerate(text) if not character.islower()]

    assert found_in(bare(TALK), backend=Bare())[0] == [" ".join(bare([line])) for line in TALK]
    assert [len(text.split()) for text in found_in(bare(TALK), "de")[0]] == [24, 3]


@pytest.mark.parametrize("seed", range(4))
def test_restoring_loses_no_word_among_marks_and_pauses(seed):
    draw, units, now = random.Random(seed), [], 0
    for word in draw.choices([*bare(TALK), "5%", "—", "u.s.", "ß", "x" * 99], k=50) + ["so,"] * (seed % 2) + ["we"]:
        now += 300 + draw.choice([0, 0, 0, 0, 700, 4000])
        units.append(Unit(word, start=now - 300, time=now))
    (backend := Echo()).source_lang = "en"
    events = list(stream_on(backend, segmenter="none", long_form=True).run([Unit("so", start=0, time=0), *units]))
    assert bare([written(events).replace("?", "").casefold()]) == bare(["so", *(u.text.casefold() for u in units)])
    assert events[-1].ending


def test_iclp_needs_no_checkpoint_for_english(tmp_path, capsys):
    (tmp_path / "text").write_text("The doctors in Austria need oil.\n" + "The dog sees a cat and " * 50 + "\n")
    main(f"simul segment --text {tmp_path}/text --segmenter iclp --one-sentence".split())
    short, longer_than_its_positions = capsys.readouterr().out.splitlines()
    assert short == "The doctors in Austria ||| need oil."
    assert longer_than_its_positions.count("||| sees") > 40
    assert ENGLISH.stat().st_size <= 8_000_000


def test_a_model_of_text_learns_a_made_up_language(tmp_path, run, bert):
    draw = random.Random(0)
    lines = [f"The {' '.join(draw.choices(['dog', 'cat', 'King'], k=draw.randint(2, 6)))} want." for _ in range(700)]
    (tmp_path / "text").write_text("\n".join(lines))
    main(f"simul prepare-sentences --train {tmp_path}/text --lang xx --out {tmp_path}/data".split())
    flags = f"--arch sentence_ends_text --pretrained-bert {bert} --layers 1 --lr 2e-2 --max-update 50"
    run(f"{TRAIN} data {flags} --save-dir .", tmp_path)
    path = tmp_path / "checkpoint_last.pt"
    assert found_in(bare(lines[:5]), "xx", sentence_checkpoint=path)[0] == lines[:5]
    with pytest.raises(UserError, match="finds sentences in text"):
        load_sentence_model(path, skeleton=SKELETON)


def signing(seed, count):
    """Sentences without any rest between them. The hand dips at each end."""
    lengths = random.Random(seed).choices([2, 3, 4], k=count)
    ends = np.cumsum([length + 0.4 for length in lengths])
    poses = perform(", ".join(f"wave {length}, wave 0.4" for length in lengths))
    for end in ends:
        poses[round(10 * end) - 2 : round(10 * end) + 2, 4, 1] += 70
    return poses, [0, *ends.round(1)]


@pytest.fixture(scope="module")
def signed(built_once, run):
    def build(folder):
        (folder / "skeleton.json").write_text(json.dumps({"parts": [{"name": "body", "points": POINTS}]}))
        for seed, (name, count) in enumerate({"train": 30, "test": 8}.items()):
            poses, times = signing(seed, count)
            np.save(folder / f"{name}.npy", poses)
            cues = [Cue(start, end, f"a b {start}") for start, end in pairwise(times)]
            (folder / f"{name}.srt").write_text(format_cues(cues, "srt"))
        flags = f"--train {folder}/train.srt --input pose --skeleton {folder}/skeleton.json --frame-rate 10"
        main(f"simul prepare-sentences {flags} --test {folder}/test.srt --out {folder}/data".split())
        main(f"prepare recordings {flags} --lang en --out {folder}/clips".split())
        run(f"{TRAIN} data --arch sentence_ends_pose --max-update 100 --save-dir .", folder)
        save_untrained(folder / "clips", folder / "sign.pt", "--streaming --max-target-positions 5", SMALL)

    return built_once("sentence-ends", build)


def test_signing_without_pauses_is_cut_where_the_model_learnt_to(signed):
    assert [len(row["times"]) - 1 for split in ("train", "valid") for row in read_rows(signed / "data", split)[0]] == [
        20,
        10,
    ]
    scores = score_ends(signed / "data", "test", signed / "checkpoint_last.pt")
    assert (scores["model"].actual, scores["model"].f1, scores["pauses"].predicted) == (7, 1, 1)  # that one by length
    times = np.array(signing(1, 8)[1])
    fixed = np.arange(0, times[-1] - 0.4, np.diff(times).mean().round(1))[1:]
    assert list(scores.values())[2].correct == (abs(fixed[:, None] - times[1:-1]) < 0.41).sum()


def test_a_frame_waits_a_second_at_most_and_none_is_lost(signed):
    watcher = EndWatcher(MotionMeter(), Pauses(), load_sentence_model(signed / "checkpoint_last.pt", skeleton=SKELETON))
    frames = [Frame(n / 25, (n + 1) / 25, pose, SKELETON) for n, pose in enumerate(perform("wave 9", rate=25))]
    given = [(frame, late) for frame in frames for late in watcher.push(frame).frames]
    assert max(round(frame.time - late.end, 3) for frame, late in given[5:]) <= 1
    assert [late for _, late in given] + watcher.finish().frames == frames


def test_an_exported_sign_model_finds_its_sentences_by_itself(signed, tmp_path):
    model, finder, recording = signed / "sign.pt", signed / "checkpoint_last.pt", signed / "test.npy"
    main(f"export {model} --sentence-checkpoint {finder} --out {tmp_path}/both.pt".split())
    main(f"export {finder} --out {tmp_path}/finder.pt".split())
    for translator in (
        SignTranslator(tmp_path / "both.pt"),
        SignTranslator(model, "cpu", None, tmp_path / "finder.pt"),
    ):
        found = list(translator.translate_recording(recording, top=1))
        assert [one.end for one in found] == pytest.approx(signing(1, 8)[1][1:], abs=0.4)
        assert not any(one.cut_by_length for one in found)
    with pytest.raises(UserError, match="finds sentences in poses"):
        stream_on(Echo(), sentence_checkpoint=finder)
    with pytest.raises(UserError, match="not trained with --task sentence_end_prediction"):
        stream_on(Echo(), sentence_checkpoint=model)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train train.srt", "For recordings, give --input pose"),
        ("--train train.srt --frame-rate 10", "these flags are for recordings"),
        ("--train train.srt --input pose --skeleton skeleton.json", "Give --frame-rate"),
        ("--train train.srt --input pose --skeleton skeleton.json --frame-rate 20", "before its sentences"),
        ("--train test.srt --input pose --skeleton skeleton.json --frame-rate 10", "nothing for the valid split"),
    ],
)
def test_bad_data_is_refused(signed, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(signed)
    assert main(f"simul prepare-sentences {flags} --out {tmp_path}/data".split())
    assert message in capsys.readouterr().err and not (tmp_path / "data").exists()


@pytest.mark.parametrize(("words", "waits"), [("now read the page", 600), ("now read all the", 3000)])
def test_a_short_pause_ends_a_bare_sentence_only_where_it_may_end(words, waits):
    units = [Unit(word, start=300 * n, time=300 * n + 300) for n, word in enumerate(words.split())]
    stream = stream_on(Echo(), segmenter="none", long_form=True)
    assert next(stream.run([*units, Unit("thanks", start=9000, time=9300)])).time == 1200 + waits
