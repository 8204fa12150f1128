"""The commit rules, on cases worked by hand."""

import pytest
from phrasebook import Echo, Phrasebook, stream_on

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.units import word_units


def texts(backend, units, **options):
    return [step.text for step in stream_on(backend, **options).run(units)]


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
        ("Auf Gras.", "Auf Gras.", ["Auf Gras", "."]),
        ("Auf Gras.", "Auf Gras Ist.", ["Auf Gras", " Ist."]),
        ("Auf Gras", "Auf Gras Ist.", ["Auf Gras", " Ist."]),
    ],
)
def test_a_held_stop_is_written_only_if_the_whole_sentence_has_it(first, whole, expected):
    backend = Phrasebook({("1", ""): first, ("12", "Auf Gras"): whole})
    assert texts(backend, word_units("12"), chunk_size=1, mt_hold_stop=True) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"wait_k": 2}, ["", "A", " B", " C", " D E"]),
        ({"wait_k": 3, "words_per_sign": 2}, ["", "", "A B", " C D", " E"]),
        ({"wait_k": 1, "words_per_sign": 0.5}, ["", "A", "", " B", " C D E"]),
        ({"wait_k": 2, "commit_rule": "wait-k", "chunk_size": 2}, ["A", " B C", " D E"]),
    ],
)
def test_wait_k_keeps_a_plain_model_k_words_behind(options, expected):
    backend = Echo()
    backend.continues_word = lambda token: chr(token) != " "
    assert texts(backend, word_units("ABCDE"), **options) == expected


@pytest.mark.parametrize(
    ("rule", "options", "expected"),
    [
        ("all", {}, ["AbCd", "Ef", "G"]),
        ("local-agreement", {}, ["", "AbCd", "EfG"]),
        ("align-att", {"lag": 1}, ["Ab", "Cd", "EfG"]),
        ("wait-k", {"wait_k": 4}, ["", "Ab", "CdEfG"]),
    ],
)
@pytest.mark.parametrize("segmenter", ["fixed", "local-agreement", "align-att"])
def test_any_segmenter_goes_with_any_commit_rule(segmenter, rule, options, expected):
    drafts = {"12": "AbCd", "1234": "AbCdEf", "12345": "AbCdEfG"}
    answers = {(source, text[:end]): text for source, text in drafts.items() for end in range(7)}
    backend = Phrasebook(answers, peaks={"A": 0, "b": 0, "C": 1, "d": 1, "E": 3, "f": 3})
    found = texts(backend, word_units("12345"), segmenter=segmenter, chunk_size=2, commit_rule=rule, **options)
    assert found == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segmenter": "fixed", "chunk_size": 2, "lag": 3}, "--segmenter fixed does not use --lag"),
        ({"segmenter": "none", "chunk_size": 2}, "does not use --chunk-size"),
        ({"segmenter": "align-att", "lag": 2, "commit_rule": "all"}, "with --commit-rule all does not use --lag"),
        ({"lag": 2, "threshold": 0.5}, "align-att does not use --threshold"),
        ({"segmenter": "wait-k", "wait_k": 2, "segmenter_checkpoint": "absent.pt"}, "use --segmenter-checkpoint"),
        ({"lag": 2, "wait_k": 2}, "several policies"),
        ({"one_sentence": True, "long_form": True}, "cannot be both"),
    ],
)
def test_a_flag_that_the_policy_does_not_use_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        stream_on(Echo(), **options)


@pytest.mark.parametrize(
    ("options", "name", "setting"),
    [
        ({}, "local-agreement", "--chunk-size 1"),
        ({"commit_rule": "align-att", "lag": 2}, "align-att", "--lag 2"),
        ({"commit_rule": "align-att", "lag": 2, "chunk_size": 3}, "fixed + align-att", "--lag 2 --chunk-size 3"),
    ],
)
def test_the_policy_that_the_flags_imply(options, name, setting):
    policy = stream_on(Echo(), **options).policy
    assert (policy.name, policy.setting) == (name, setting)
