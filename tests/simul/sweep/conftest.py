"""Runs the commands in this process, on back ends that need no model."""

import json
import shlex

import pytest
from phrasebook import Echo, tokens

from fairseq_divslt.backends.base import Continuation
from fairseq_divslt.cli import main
from fairseq_divslt.simul import loader


class Copier(Echo):
    """Translates a text into itself.

    As `stopper`, it ends the translation of every prefix with a full stop. As `lower`, it writes in lower case. As
    `pieces`, it reads a token for every three letters.
    """

    def __init__(self, options):
        super().__init__()
        self.options, self.batches = options, []
        self.lowercases = options.checkpoint == "lower"

    def extend(self, requests):
        self.batches.append(len(requests))
        stop = "." * (self.options.checkpoint == "stopper")
        form = str.lower if self.lowercases else str
        new = [form(r.source.text).split()[len(self.text(r.committed).split()) :] for r in requests]
        return [
            Continuation(tokens(" ".join([*self.text(request.committed).split(), *words]) + stop * (not request.final)))
            for request, words in zip(requests, new, strict=True)
        ]

    def continues_word(self, token):
        return False

    def count_tokens(self, text):
        return len(text) // 3 if self.options.checkpoint == "pieces" else len(text.split())

    def identity(self):
        return {"mt_checkpoint": self.options.checkpoint}


class Simul:
    """`divslt simul`, in a scratch folder."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys, self.backends = folder, capsys, []

    def write(self, name, *lines):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    def printed(self, command, status=0):
        self._capsys.readouterr()
        found = main(["simul", *shlex.split(command)])
        captured = self._capsys.readouterr()
        assert found == status, captured.err
        return captured.err if status else captured.out

    def __call__(self, command):
        return json.loads(self.printed(f"{command} --json"), parse_constant=pytest.fail)

    def error(self, command):
        return self.printed(command, 1)

    def load(self, options):
        self.backends.append(Copier(options))
        return self.backends[-1]


@pytest.fixture
def simul(tmp_path, monkeypatch, capsys):
    """Plots are left undrawn, as they would take most of the time: test_sweep.py and test_plots.py draw them."""
    commands = Simul(tmp_path, capsys)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loader, "load_backend", commands.load)
    for plot in ("plot_curves", "plot_chunk_lengths"):
        monkeypatch.setattr(f"fairseq_divslt.simul.sweep.report.{plot}", lambda *arguments, **options: None)
    return commands
