"""Policies from outside the package, starting with the example in docs/extending.md."""

import re
import shutil

import pytest
from phrasebook import Echo, stream_on
from simul_runs import instances
from support import ROOT

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul import LiveTranslator
from fairseq_divslt.simul.flags import FlagParser
from fairseq_divslt.simul.sources.units import word_units

PAGE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
EXAMPLE, COMMANDS = (re.search(f"```{kind}\n(.*?)```", PAGE, re.DOTALL)[1] for kind in ("python", "sh"))


@pytest.fixture
def example(tmp_path, monkeypatch):
    (tmp_path / "my_policy.py").write_text(EXAMPLE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_documented_commands_run_and_agree(example, folder, sources, run):
    for name, copy in (("test.en", "test.en"), ("test.xx", "test.de"), ("mt/checkpoint_last.pt", "model.pt")):
        shutil.copy(folder / name, example / copy)
    agent = run("divslt simul agent").stdout.strip()
    evaluate, sweep = COMMANDS.replace("\\\n", "").replace("$(divslt simul agent)", agent).splitlines()
    run(evaluate, example), run(sweep, example)
    logged = instances(example / "mine")
    assert (
        logged
        == instances(example / "sweep/mine/hold-1-longest-4")
        != instances(example / "sweep/hold-back/hold-0-chunk-size-2")
    )

    parts = {"segmenter": "my_policy.py:AfterCommas", "commit_rule": "my_policy.py:HoldBack"}
    live = LiveTranslator("model.pt", longest=4, hold=1, **parts)
    assert live.finish(" ".join(sources[0])).replace(" ", "") == logged[0]["prediction"].replace(" ", "")
    (example / "my_policy.py").write_text(EXAMPLE.replace("- self.hold", "- self.hold - 1"))
    assert "was made with another --segmenter file" in run.error(sweep, cwd=example)


@pytest.mark.parametrize("place", ["my_policy.py", "my_policy"])
def test_the_example_cuts_and_commits_as_it_says(example, monkeypatch, place):
    monkeypatch.syspath_prepend(example)
    flags = f"--longest 3 --segmenter={place}:AfterCommas --commit-rule {place}:HoldBack --hold 3"
    stream = stream_on(Echo(), **vars(FlagParser().parse_args(flags.split())))
    steps = list(stream.run(word_units(["A", "B,", "C", "D", "E", "F", "G"])))
    assert [(step.read, step.text) for step in steps] == [(2, "A"), (5, " B, C"), (7, " D E F G")]


@pytest.mark.parametrize(
    ("flags", "change", "message"),
    [
        ("--segmenter absent.py:A", (), "no file"),
        ("--segmenter absent.module:A", (), "no module"),
        ("--segmenter commas", (), "choose among local-agreement, align-att, ctc-spikes"),
        ("--segmenter my_policy.py:HoldBack", (), "derives from Segmenter"),
        ("--chunk-size 2 --commit-rule HoldBack", (), "choose among all, local-agreement"),
        ("--segmenter my_policy.py:AfterCommas --longest 0", (), "--longest must be at least 1"),
        ("--segmenter my_policy.py:AfterCommas", ("@dataclass", ""), "must be decorated"),
        ("--segmenter my_policy.py:AfterCommas", ("longest", "mt_beam"), "cannot be called mt_beam"),
        ("--segmenter my_policy.py:AfterCommas", ("longest", "threshold"), "another type"),
        ("--segmenter my_policy.py:AfterCommas", ("longest: int", "longest: list"), "must be annotated"),
    ],
)
def test_a_mistake_in_naming_or_declaring_a_part_is_explained(example, flags, change, message):
    (example / "my_policy.py").write_text(EXAMPLE.replace(*change or ("", "")))
    with pytest.raises(UserError, match=message):
        stream_on(Echo(), **vars(FlagParser().parse_args(flags.split())))
