"""Events, and the words, logs and subtitles that are made of them."""

import random
from itertools import pairwise

import pysubs2
import pytest
from phrasebook import Phrasebook, stream_on

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.media.subtitles import Cue, format_cues, readable
from fairseq_divslt.simul.outputs.events import Captions, Event
from fairseq_divslt.simul.outputs.formats import instance_record, live_cues
from fairseq_divslt.simul.sentences.finder import Ending
from fairseq_divslt.simul.sources.base import Source


def events(*chunks):
    """A chunk is its text and time. Each takes 100 ms, and a final stop ends its sentence."""
    return [
        Event(text, 0, 0, time, 0, time, Ending.FOUND if text.endswith((".", "。")) else None, done=time + 100)
        for text, time in chunks
    ]


def shown(cues):
    return [(round(cue.start, 2), round(cue.end, 2), cue.text) for cue in cues]


def test_the_events_of_a_case_worked_by_hand():
    answers = {("1", ""): "AbC", ("12", ""): "AbDe", ("123", "Ab"): "AbDfG"}
    stream = stream_on(Phrasebook(answers), segmenter="local-agreement", chunk_size=1)
    found = [*stream.push("1", 100), *stream.push("2 3", 250, complete=False), *stream.push(None, 300, last=True)]
    assert [(one.text, one.tentative, one.ending, one.time, one.start, one.end) for one in found] == [
        ("", "AbC", None, 100, 100, 100),
        ("Ab", "De", None, 250, 100, 250),
        ("DfG", "", Ending.FOUND, 300, 100, 300),
    ]


def test_a_mark_joins_its_word_without_making_it_later():
    written = events(("Er fragte sie", 1000), (", ob (", 1500), ("es) geht", 4000), (".", 4100), (" Ja.", 9000))
    record = instance_record(0, Source([Unit("w", time=9000)]), "", written, "word")
    assert record["prediction"] == "Er fragte sie, ob (es) geht. Ja."
    assert record["delays"] == [1000, 1000, 1000, 1500, 4000, 4000, 9000]
    assert record["elapsed"] == [delay + 100 for delay in record["delays"]]
    by_characters = instance_record(0, Source([Unit("w")]), "", events(("雨", 1), ("、A B。", 2)), "char")
    assert (by_characters["prediction"], by_characters["delays"]) == ("雨、AB。", [1, 2, 2, 2, 2])


def test_a_live_cue_appears_once_its_last_word_is_written_and_the_one_before_can_be_read():
    written = events(("Ein", 1000), (" Hund", 1500), (", der den ganzen Tag über bellt.", 4000), (" Ja.", 4100))
    sentences = Captions(True, written).finished
    assert shown(live_cues(sentences, False)) == [
        (1.5, 4.0, "Ein Hund,"),
        (4.0, 5.5, "der den ganzen Tag über bellt."),
        (5.5, 8.1, "Ja."),
    ]
    assert live_cues(sentences, True)[0].start == 1.6


def test_a_long_sentence_is_shared_evenly_among_cues_and_runs_on_into_a_gap():
    words = " ".join(["lang"] * 20)
    line = " ".join(["lang"] * 5)
    assert shown(readable([Cue(1, 3, words), Cue(10, 10.2, "Ja.")])) == [
        (1, 3.45, f"{line}\n{line}"),
        (3.45, 5.9, f"{line}\n{line}"),
        (10, 11, "Ja."),
    ]
    hurried = readable([Cue(1, 3, words), Cue(3, 4, "Ja.")])
    assert [(cue.start, cue.end) for cue in hurried] == [(1, 2), (2, 3), (3, 4)]


@pytest.mark.parametrize("seed", range(50))
def test_cues_keep_the_broadcast_rules(seed):
    draw, time, phrases = random.Random(seed), 0.0, []
    delay, gap = draw.choice([0, 5]), draw.choice([0.3, 3, 40])
    for _ in range(20):
        time += gap * draw.uniform(0.8, 1)
        words = ["".join(draw.choices("ab雨", k=draw.choice([1, 4, 9, 60]))) for _ in range(draw.randint(1, 8))]
        phrases.append(Cue(time, time + draw.uniform(0, 4), " ".join(words)))
    cues = pysubs2.SSAFile.from_string(format_cues(readable(phrases, delay), "srt"))
    lines = [cue.plaintext.split("\n") for cue in cues]
    assert all(len(cue) <= 2 and max(map(len, cue)) <= 42 for cue in lines)
    assert all(one.start < one.end <= other.start for one, other in pairwise(cues))
    assert gap < 40 or all(len(cue.plaintext) <= 20.1 * cue.duration / 1000 for cue in cues)
    times = [cue.start / 1000 for cue in cues for _ in "".join(cue.plaintext.split())]
    assert "".join("".join(cue.plaintext for cue in cues).split()) == "".join(
        "".join(one.text for one in phrases).split()
    )
    for phrase in phrases:
        assert phrase.start - 0.001 <= times[0] <= phrase.start + delay + 0.02
        times = times[len("".join(phrase.text.split())) :]


def test_markup_in_a_translation_stays_text():
    text = r"<b>a</b> --> {\an8} &amp; C:\New"
    (cue,) = pysubs2.SSAFile.from_string(format_cues(readable([Cue(1, 2, text)]), "srt"))
    assert cue.plaintext.replace("\u2060", "") == text.replace("{", "｛").replace("}", "｝")
