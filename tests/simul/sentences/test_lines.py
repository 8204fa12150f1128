"""Sentences are found by default: in lines, where they are clear, and at pauses, when these have lasted."""

import re

import pytest
from phrasebook import Echo, stream_on

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.simul import LiveTranslator, loader
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sentences.finder import Ending
from fairseq_divslt.simul.sources.units import line_units, word_units
from fairseq_divslt.storage.files import read_lines


def sentences(text, lang="en", **options):
    backend = Echo()
    backend.source_lang = lang
    list(stream_on(backend, segmenter="none", **options).run(line_units(text, lang == "ja")))
    return backend.sentences


def spoken(*phrases):
    """A phrase is its start in milliseconds and its text. A word lasts 300."""
    return [
        Unit(word, start=start + 300 * n, time=start + 300 * n + 300)
        for start, text in phrases
        for n, word in enumerate(text.split())
    ]


@pytest.mark.parametrize(
    ("lang", "line"),
    [
        ("en", "It is late. | We should go. | Where is my coat?"),
        ("en", 'I met Anna. | She said: "Stay!" | The others left. | 20 of them came back.'),
        ("en", "Really? | Yes! | Tom did it."),
        ("en", "i 'm sorry . | mr . li is out ."),
        ("de", "Es regnet am 3. Oktober. | Wir bleiben hier."),
        ("ja", "雨だ。 | 彼は「行く。待って。」と言った。 | 本当？"),
        ("en", "Mr. Young and J. R. Okafor live in the U.S. The same goes for Dr. Who."),
        ("en", '"Is it over?" Anna asked, and waited... I think, for hours.'),
        ("en", "A dog runs on the grass Two men watch it"),
        ("en", "1. Introduction to the govt. report, by Yahoo! staff."),
        ("en", "so that is our plan it costs very little in the first year we will show you why it works and when"),
    ],
)
def test_a_line_is_cut_only_where_it_clearly_holds_several_sentences(lang, line):
    text = line.replace(" | ", " " * (lang != "ja"))
    assert sentences(text, lang) == line.split(" | ")
    assert sentences(text, lang, one_sentence=True) == [text]


def test_a_sentence_is_cut_at_a_comma_before_a_model_would_lose_clauses():
    clause = "the people who live near the river have lost their harvest,"  # 11 words
    events = list(stream_on(Echo(), segmenter="none").run(word_units(" ".join([clause] * 8).split())))
    assert [(event.translated, event.ending) for event in events] == [(66, Ending.LENGTH), (88, Ending.FOUND)]
    assert [len(text.split()) for text in sentences("Word " * 90)] == [80, 10]


def test_a_line_that_would_outgrow_the_model_is_cut_and_no_sooner():
    backend = Echo()
    backend.most_source_tokens = 40  # a letter is a token
    list(stream_on(backend, segmenter="none").run(word_units(["abcd"] * 12)))
    assert [len(text.split()) for text in backend.sentences] == [9, 3]


def test_a_long_line_is_a_talk_without_any_flag():
    text = " ".join(["so that is our plan for the next year", "we will show you why it costs little"] * 8)
    assert sentences(text) == sentences(text, long_form=True) != [text]


def test_live_words_without_a_stop_become_a_talk():
    stream = stream_on(backend := Echo(), segmenter="none")
    text = " ".join(["so that is our plan for the next year", "we will show you why it costs little"] * 8)
    assert re.sub("[,.?]", "", written(stream.push(text, last=True)).lower()) == text
    first, *later = (len(sentence.split()) for sentence in backend.sentences)
    assert first == 34 and max(later) <= 17  # the first true end after 30 words; then two clauses at most
    assert all(sentence.endswith(("year.", "little.")) for sentence in backend.sentences)


@pytest.mark.parametrize(
    ("first", "long_form", "waits"),
    [
        ("Please welcome Dr. Lee.", False, 600),
        ("Please welcome Dr. Lee.", True, 600),
        ("Please read the page.", True, 0),
        ("now read the page", True, 600),
        ("now read the page", False, 3000),
        ("Please wait and see...", True, 3000),
        ("Please read it Now", True, 3000),
    ],
)
def test_a_pause_ends_a_sentence_as_soon_as_it_has_lasted(first, long_form, waits):
    units = spoken((0, first), (40_000, "Thank you."))
    (backend := Echo()).source_lang = "cy"  # for which there is no model to restore stops
    events = list(stream_on(backend, segmenter="none", long_form=long_form).run(units))
    assert [(event.text.strip(), event.time) for event in events] == [(first, 1200 + waits), ("Thank you.", 40_600)]


def test_a_short_hesitation_ends_nothing():
    units = spoken((0, "We have decided, after all, to"), (4000, "wait for Dr."), (6000, "Lee."))
    assert len(list(stream_on(Echo(), segmenter="none", long_form=True).run(units))) == 1


def test_a_program_can_say_that_time_has_passed(monkeypatch, tmp_path):
    monkeypatch.setattr(loader, "load_backend", lambda options: Echo())
    live = LiveTranslator(tmp_path / "echo", segmenter="none")
    assert [live.read("read the", 0), live.read("page", 5000), live.tick(7900)] == ["", "", ""]
    assert [live.tick(8000), live.tick(9000), live.finish("now")] == ["read the page", "", " now"]


@pytest.mark.parametrize(("name", "share"), [("multi30k/test_2016_flickr.en.gz", 0.002), ("enja/test.en", 0.01)])
def test_real_test_sets_keep_their_lines(corpora, name, share):
    lines = read_lines(corpora / name)
    assert sum(len(sentences(line)) > 1 for line in lines) <= share * len(lines)
