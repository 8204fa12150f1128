import io
import random
import re

import pytest
from phrasebook import Echo, stream_on

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.typed import TypedUnits, arriving_sources
from fairseq_divslt.simul.sources.units import text_prefix
from fairseq_divslt.simul.typed_stream import TypedStream


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(random.Random(self.tell()).randint(1, 5))


def typed_sources(text, talks, by_character):
    sources, units = [[]], TypedUnits(by_character)
    for arrival in arriving_sources(Trickle(f"\ufeff{text}".encode()), talks):
        sources[-1] += units.add(arrival.text, arrival.ends_line)
        if arrival.ends_source:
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
    assert text_prefix(units).text == "彼はiPhone 15を買った。"


def test_a_character_counts_as_soon_as_it_is_typed_but_words_that_come_split_stay_words():
    def counted(*stretches, complete=False):
        units = TypedUnits(None)
        return ["|".join(unit.text for unit in units.add(text, complete)) for text in stretches]

    assert counted("彼", "は本", "iPh", "oneを") == ["彼", "は|本", "", "iPhone|を"]
    assert counted("彼 は 読", "み コンピューター ") == ["彼|は", "読み|コンピューター"]
    assert counted("読み", "我们去公园", complete=True) == ["読み", "我|们|去|公|园"]


def test_characters_given_one_by_one_reach_the_model_without_spaces():
    backend = Echo()
    typed = TypedStream(backend, stream_on(backend, chunk_size=2).policy)
    texts = ["".join(typed.read(character, complete=True)) for character in "我们去公"]
    assert (texts, "".join(typed.finish("园")), backend.sentences) == (["", "我们", "", "去公"], "园", ["我们去公园"])


def test_a_line_that_looks_like_a_talk_is_warned_of_once(caplog):
    backend = Echo()
    typed = TypedStream(backend, stream_on(backend, segmenter="none").policy)
    for _ in range(2):
        list(typed.finish("We walked along the river. " * 6))
    assert caplog.text.count("--long-form") == 1


def test_a_policy_in_milliseconds_is_refused():
    with pytest.raises(UserError, match="--chunk-ms 320 needs a source with times"):
        TypedStream(Echo(), stream_on(Echo(), chunk_ms=320).policy)
