"""The word error rate of glosses, and `divslt score --glosses`."""

import json
import shlex

import pytest

from fairseq_divslt.cli import main


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("id,gloss,text\n1,IX-1 GO HOME,I go home.\n2,RAIN,It rains.\n")
    main(shlex.split("prepare table --train a.csv --test a.csv --lang en --input gloss --out data"))

    def run(flags, **files):
        for name, content in files.items():
            (tmp_path / name).write_text(content)
        capsys.readouterr()
        status = main(f"score --glosses {flags}".split())
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_glosses_are_compared_as_written_and_an_empty_result_counts_as_deletions(score):
    generated = "T-1\tRAIN\nD-1\t0.0\t\nA-1\t\nT-0\tIX-1 GO HOME\nD-0\t-0.1\tIX-2 GO go HOME\n"
    scores = json.loads(score("--generated out --data data --json", out=generated))
    assert scores == {
        **{"wer": 75, "substitutions": 25, "deletions": 25, "insertions": 25},
        **{"exact_match": 0, "clips": 2, "glosses": 4},
    }


def test_systems_are_compared_with_the_first(score):
    files = {"ref": "A B\nC D\n" * 10, "worse": "A X\nC\n" * 10, "better": "A B\nC D\n" * 10}
    text = score("--hyp worse --hyp better --ref ref", **files)
    assert "*-50.00 [-50.00, -50.00]" in text.splitlines()[2]


def test_translations_and_their_flags_are_refused(score):
    translations = "T-0\ti go home\nD-0\t-1\ti go\nT-1\tit rains\nD-1\t-1\tit rains\n"
    assert "--recognise" in score("--generated out --data data", out=translations)
    assert "--latex is for translations" in score("--generated out --data data --latex")
