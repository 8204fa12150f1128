import random
from types import SimpleNamespace

import pytest
from phrasebook import Echo, stream_on

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.simul.chunking import chunks
from fairseq_divslt.simul.policies.predicted import ByConstituent, ByProbability, TreeLabels
from fairseq_divslt.simul.sources.units import word_units

TREE = """(ROOT (S (NP-SBJ-1 (PRP I)) (VP (VBP want) (S (NP-SBJ (-NONE- *-1)) (VP (TO to) (VP (VB read)
  (NP (NP (DT the) (NN book)) (SBAR (IN that) (S (NP (PRP you)) (VP (VBD wrote))))))))) (. .)))"""


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", "I ||| want to read the book that ||| you wrote ."),
        ("--min-chunk 2", "I want to read the book that ||| you wrote ."),
        ("--boundary-labels vp", "I ||| want to ||| read the book that you ||| wrote ."),
    ],
)
def test_the_worked_example(run, tmp_path, flags, expected):
    (tmp_path / "one.ptb").write_text(TREE)
    assert run(f"divslt simul segment --trees one.ptb {flags}", tmp_path).stdout == expected + "\n"


def test_a_label_that_nothing_has_is_refused(run, tmp_path):
    (tmp_path / "one.ptb").write_text(TREE)
    assert "choose among" in run.error("divslt simul segment --trees one.ptb --boundary-labels PV", cwd=tmp_path)


def test_the_rules_on_random_labels():
    draw = random.Random(0)
    for _ in range(300):
        labels, least = draw.choices(["S", "VP", "NP", "NN"], k=draw.randint(1, 15)), draw.randint(1, 4)
        expected = [[0]]
        for i in range(1, len(labels)):
            blocked = i > 1 and labels[i - 1] in ("S", "VP")
            if labels[i] in ("S", "VP") and not blocked and len(expected[-1]) >= least:
                expected.append([])
            expected[-1].append(i)
        segmenter = ByConstituent(min_chunk=least)
        segmenter.predictor = TreeLabels(labels)
        found = chunks(word_units(map(str, range(len(labels)))), segmenter)
        assert [list(map(int, chunk.split())) for chunk in found] == expected


def test_fixed_size_counts_words_or_subwords_and_never_cuts_a_word():
    def cut(text, **options):
        return chunks(word_units(text.split()), stream_on(Echo(), **options).policy.segmenter)

    text = "a bb c ddddd e f g"
    assert cut(text, chunk_size=3) == ["a bb c", "ddddd e f", "g"]
    assert cut(text, chunk_size=4, chunk_unit="subwords") == ["a bb c", "ddddd", "e f g"]
    assert cut(text, segmenter="none") == [text]
    assert cut("", chunk_size=3) == []


@pytest.mark.parametrize(("ahead", "expected"), [(1, ["a b", "c d", "e"]), (2, ["a", "b c", "d e"])])
def test_a_unit_ends_behind_the_look_ahead_where_its_probability_passes_the_threshold(ahead, expected):
    probabilities, segmenter = [None, None, 0.9, 0.5, 0.51], ByProbability(threshold=0.5)
    segmenter.predictor = SimpleNamespace(look_ahead=ahead, start=int, read=lambda n, word: (probabilities[n], n + 1))
    assert chunks(word_units("abcde"), segmenter) == expected


def test_fixed_time_cuts_after_each_word_that_ends_past_a_tick():
    spans = {
        "a": (900, 980),
        "b": (980, 1100),
        "c": (1100, 1400),
        "d": (1400, 1500),
        "e": (1600, 3100),
        "f": (3100, 3200),
    }
    units = [Unit(word, start=start, time=end) for word, (start, end) in spans.items()]
    assert chunks(units, stream_on(Echo(), chunk_ms=500).policy.segmenter) == ["a b", "c d", "e", "f"]


def test_text_keeps_its_empty_lines(run, tmp_path):
    (tmp_path / "text").write_text("a b c\n\nd\n")
    assert run("divslt simul segment --text text --chunk-size 2", tmp_path).stdout == "a b ||| c\n\nd\n"
