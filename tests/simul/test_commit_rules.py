"""The commit rules, on cases worked by hand."""

import pytest
from phrasebook import Phrasebook, stream_on

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.units import Unit, word_units


def texts(backend, units, **options):
    return [step.text for step in stream_on(backend, **options).read_all(units)]


def test_local_agreement_commits_the_whole_words_that_two_translations_in_a_row_share():
    answers = {("1", ""): "AbCd", ("12", ""): "AbCe", ("123", "Ab"): "AbCeF", ("1234", "AbCe"): "AbCeFg"}
    backend = Phrasebook(answers | {("12345", "AbCe"): "AbCeH"})
    assert texts(backend, word_units("12345"), segmenter="local-agreement", chunk_size=1) == ["", "Ab", "Ce", "", "H"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"lag": 1}, ["", "Ab", "", "CdEf"]),  # `d` looks at word 3 while that is the last, so `C` waits with it
        ({"lag": 2}, ["", "", "Ab", "CdEf"]),
        ({"lag_ms": 900}, ["", "Ab", "", "CdEf"]),
        ({"lag_ms": 1000}, ["", "", "Ab", "CdEf"]),
        ({"lag": 1, "chunk_size": 3}, ["Ab", "CdEf"]),
    ],
)
def test_align_att_stops_before_the_word_with_the_first_token_that_attends_within_the_lag(options, expected):
    drafts = {"1": "Ab", "12": "AbC", "123": "AbCdE", "1234": "AbCdEf"}
    answers = {(source, forced): text for source, text in drafts.items() for forced in ("", "Ab")}
    backend = Phrasebook(answers, peaks={"A": 0, "b": 0, "C": 1, "d": 2, "E": 0})
    units = [Unit(word, time=time) for word, time in zip("1234", (100, 1000, 1100, 2000), strict=True)]
    assert texts(backend, units, segmenter="align-att", **options) == expected


def test_align_att_refuses_a_model_without_cross_attention():
    backend = Phrasebook({})
    backend.has_attention = False
    with pytest.raises(UserError, match="cross-attention"):
        stream_on(backend, lag=2)


@pytest.mark.parametrize(
    ("first", "whole", "expected"),
    [
        ("Auf Gras.", "Auf Gras.", ["Auf", " Gras."]),
        ("Auf Gras.", "Auf Gras Ist.", ["Auf", " Gras Ist."]),
        ("Auf Gras", "Auf Gras Ist.", ["Auf Gras", " Ist."]),
    ],
)
def test_the_word_before_a_held_stop_is_committed_but_written_only_with_what_follows(first, whole, expected):
    backend = Phrasebook({("1", ""): first, ("12", "Auf Gras"): whole})
    assert texts(backend, word_units("12"), chunk_size=1, mt_hold_stop=True) == expected
