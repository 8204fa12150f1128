"""The commit rules, on cases worked by hand."""

from phrasebook import Phrasebook, stream_on

from fairseq_divslt.simul.sources.units import word_units


def texts(backend, units, **options):
    return [step.text for step in stream_on(backend, **options).read_all(units)]


def test_local_agreement_commits_the_whole_words_that_two_translations_in_a_row_share():
    answers = {("1", ""): "AbCd", ("12", ""): "AbCe", ("123", "Ab"): "AbCeF", ("1234", "AbCe"): "AbCeFg"}
    backend = Phrasebook(answers | {("12345", "AbCe"): "AbCeH"})
    assert texts(backend, word_units("12345"), segmenter="local-agreement", chunk_size=1) == ["", "Ab", "Ce", "", "H"]
