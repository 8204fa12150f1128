import json
import runpy
import shlex
from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import pytest
from human_eval.helpers import Site, write_table
from support import ROOT

from fairseq_divslt import cli
from fairseq_divslt.human_eval.campaign import Campaign

_cached_parser = cache(cli._parser)  # building it takes longer than most of these commands


class Human:
    """Runs `divslt human` in this process, in the test's own folder. `log` is what the last command logged."""

    def __init__(self, folder, capsys, caplog, stack):
        self._folder, self._capsys, self._caplog, self._stack = folder, capsys, caplog, stack

    def _run(self, arguments):
        self._caplog.clear()
        status = cli.main(["human", *shlex.split(arguments)])
        self.log = self._caplog.text
        return status, self._capsys.readouterr()

    def __call__(self, arguments):
        status, output = self._run(arguments)
        assert status == 0, output.err
        return output.out

    def error(self, arguments):
        status, output = self._run(arguments)
        assert (status, output.out) == (1, "")
        return output.err

    def json(self, arguments):
        return json.loads(self(f"{arguments} --json"))

    def site(self, arguments, protocol="xsts", raters="5", practice="--no-practice"):
        """Create study.db, and open its server."""
        self(f"create --protocol {protocol} --raters {raters} {practice} --out study.db {arguments}")
        campaign = self._stack.enter_context(Campaign(self._folder / "study.db"))
        with campaign.transaction() as db:
            assert db.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
        return Site(campaign)

    def text_site(self, items, **options):
        rows = [("a", f"source {n}", f"target {n}") for n in range(items)]
        write_table(self._folder / "pairs.csv", "system source target", rows)
        return self.site("--pairs pairs.csv", **options)


@pytest.fixture
def human(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_parser", _cached_parser)
    with ExitStack() as stack:
        yield Human(tmp_path, capsys, caplog, stack)


@pytest.fixture(scope="session")
def benchmark():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "scripts" / "benchmark_human.py")))
