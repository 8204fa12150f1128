"""A benchmark reports what it measured, and fails if ours does other work than its baseline. No timing is tested."""

import importlib
import itertools
import json
import sys
from types import SimpleNamespace

import pytest
from support import ROOT


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.setattr(sys, "argv", ["benchmark.py", "reward", "--smoke", "--json"])
    return importlib.import_module


def set_clock(monkeypatch, harness, seconds):
    """Let the timed runs take so many `seconds`, one after the other."""
    readings = itertools.accumulate(step for span in seconds for step in (100, span))
    monkeypatch.setattr(harness, "time", SimpleNamespace(perf_counter=readings.__next__))


def test_runs_take_turns_and_each_gets_its_median(benchmark_module, monkeypatch):
    harness = benchmark_module("benchmarks.harness")
    set_clock(monkeypatch, harness, [1, 10, 9, 30, 50, 2, 20])
    seconds, _ = harness.in_turn(dict.fromkeys(["a", "b", "slow"], list), 3, once=["slow"])
    assert seconds == {"a": 2, "b": 20, "slow": 50}


def test_the_speedup_is_the_baselines_time_over_ours(benchmark_module, monkeypatch, capsys):
    set_clock(monkeypatch, benchmark_module("benchmarks.harness"), [2, 10, 4, 1])
    benchmark_module("benchmark").main()
    report = json.loads(capsys.readouterr().out)
    assert (report["agree"], report["speedup"], report["ratios"]["matrix"]) == (True, 5, 0.25)


def test_a_wrong_result_fails_the_benchmark(benchmark_module, monkeypatch, capsys):
    reward = benchmark_module("benchmarks.reward")
    right = reward.max_rewards
    monkeypatch.setattr(reward, "max_rewards", lambda clips: [row[::-1] for row in right(clips)])
    with pytest.raises(SystemExit, match="disagree"):
        benchmark_module("benchmark").main()
    assert json.loads(capsys.readouterr().out)["agree"] is False
