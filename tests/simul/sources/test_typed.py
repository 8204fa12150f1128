import io
import os
import random
import re

import pytest
from phrasebook import Echo, stream_on

from fairseq_divslt.backends.base import TextPrefix
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sources.base import Tick
from fairseq_divslt.simul.sources.units import TypedUnits, piped_text


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(random.Random(self.tell()).randint(1, 5))


def typed_sources(text, talks, by_character):
    sources, units = [[]], TypedUnits(by_character)
    for arrival in piped_text(Trickle(f"\ufeff{text}".encode()), talks):
        sources[-1] += units.add(arrival.given, arrival.complete)
        if arrival.last:
            sources, units = [*sources, []], TypedUnits(by_character)
    return sources[:-1]


@pytest.mark.parametrize("talks", [False, True])
def test_words_arrive_alike_however_the_bytes_are_cut(talks):
    draw = random.Random(0)
    for _ in range(300):
        text = "".join(draw.choices(["a", "猫", " ", "\n", "\r\n", "\t", "\u2028"], k=draw.randint(0, 20))) + "z"
        expected = [part.split() for part in (re.split(r"\n\s*\n", text.strip()) if talks else text.split("\n"))]
        assert [[unit.text for unit in units] for units in typed_sources(text, talks, False)] == expected


def test_japanese_arrives_by_characters_however_the_bytes_are_cut():
    (units,) = typed_sources("彼はiPhone 15を\n買った。\n", talks=True, by_character=True)
    assert "|".join(unit.text for unit in units) == "彼|は|iPhone|15|を|買|っ|た|。"
    assert TextPrefix.of_units(units).text == "彼はiPhone 15を買った。"


def test_a_character_counts_as_soon_as_it_is_typed_but_words_that_come_split_stay_words():
    def counted(*stretches, complete=False):
        units = TypedUnits(None)
        return ["|".join(unit.text for unit in units.add(text, complete)) for text in stretches]

    assert counted("彼", "は本", "iPh", "oneを") == ["彼", "は|本", "", "iPhone|を"]
    assert counted("彼 は 読", "み コンピューター ") == ["彼|は", "読み|コンピューター"]
    assert counted("読み", "我们去公园", complete=True) == ["読み", "我|们|去|公|园"]


def test_characters_given_one_by_one_reach_the_model_without_spaces():
    stream = stream_on(backend := Echo(), chunk_size=2)
    texts = [written(stream.push(character)) for character in "我们去公"]
    assert texts == ["", "我们", "", "去公"]
    assert (written(stream.push("园", last=True)), backend.sentences) == ("园", ["我们去公园"])


def test_a_character_within_english_keeps_its_spaces():
    stream = stream_on(Echo(), segmenter="none")
    assert not any(written(stream.push(word)) for word in ["The", "old", "word", "猫", "means"])
    assert written(stream.push("cat.", last=True)) == "The old word 猫 means cat."


def test_a_silent_pipe_completes_its_last_word_and_then_ticks(monkeypatch):
    monkeypatch.setattr("fairseq_divslt.simul.sources.units.LONG_PAUSE", 1)
    out, into = os.pipe()
    with os.fdopen(out, "rb") as pipe, os.fdopen(into, "wb", buffering=0) as writer:
        writer.write(b"the first page")
        deliveries = piped_text(pipe, talks=False)
        found = [(one.given, one.time, one.complete) for one in (next(deliveries) for _ in range(3))]
    assert found == [("the first page", 0, False), ("", 0, True), (Tick(1), None, True)]


def test_unspaced_text_is_refused_if_the_model_was_trained_on_split_words():
    backend = Echo()
    backend.takes_raw_text = False
    assert written(stream_on(backend, segmenter="none").push("私 は コンピューター を 使う 。", last=True))
    with pytest.raises(UserError, match="has no spaces between its words"):
        list(stream_on(backend, segmenter="none").push("私は本を読みたいです。", last=True))


def test_a_policy_in_milliseconds_needs_times():
    stream = stream_on(Echo(), chunk_ms=320)
    assert written(stream.push("one", 100)) + written(stream.push("two", 400)) == "one two"
    with pytest.raises(UserError, match="--chunk-ms 320 needs a source with times"):
        list(stream.push("three"))
