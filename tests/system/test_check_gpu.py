"""The GPU script's table and exit status, with the commands that it runs played by made-up ones."""

import importlib
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("check_gpu")


def table(script, monkeypatch, capsys, flags, answer):
    monkeypatch.setattr(script, "_run", lambda arguments, deadline: answer(arguments))
    monkeypatch.setattr(sys, "argv", ["check_gpu.py", *flags.split()])
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    with pytest.raises(SystemExit) as ended:
        script.main()
    rows = [[cell.strip() for cell in line.split("|")[1:-2]] for line in capsys.readouterr().out.splitlines()[4:]]
    return ended.value.code, rows


def test_each_benchmark_gets_a_row_and_a_failure_stops_no_other(script, monkeypatch, capsys):
    def answer(arguments):
        if arguments[1] == "sweep":
            raise subprocess.TimeoutExpired(arguments, 1)
        assert arguments[-1] == ("cpu" if arguments[1] == "memory" else "cuda")
        return {
            "live": (0, json.dumps({"agree": True, "speedup": 4, "speedup over the fastest peer": 1.5})),
            "streams": (1, json.dumps({"agree": False})),
            "stage-1": (1, ""),
            "memory": (0, "{}"),
        }[arguments[1]]

    assert table(script, monkeypatch, capsys, "sweep stage-1 streams live memory", answer) == (
        True,
        [
            ["`sweep`", "cuda", "FAILED: out of time", "", ""],
            ["`stage-1`", "cuda", "FAILED: its exit status is 1", "", ""],
            ["`streams`", "cuda", "FAILED: outputs differ", "", ""],
            ["`live`", "cuda", "outputs agree", "1.50×", "4.00×"],
            ["`memory`", "cpu", "ran", "", ""],
        ],
    )


@pytest.mark.parametrize(("device", "skipped", "fails"), [("cuda", 0, False), ("cuda", 2, True), ("cpu", 2, False)])
def test_a_test_that_skips_on_a_gpu_is_a_failure(script, monkeypatch, capsys, device, skipped, fails):
    def answer(arguments):
        record = f'<testsuites><testsuite tests="5" skipped="{skipped}" failures="0" errors="0"/></testsuites>'
        Path(arguments[-1].removeprefix("--junitxml=")).write_text(record)
        return 0, ""

    status, ((_, _, result, _, _),) = table(script, monkeypatch, capsys, f"tests --device {device}", answer)
    assert status == fails and result.endswith(f"{5 - skipped} passed, 0 failed, {skipped} skipped")


def test_a_command_is_ended_at_the_deadline(script):
    with pytest.raises(subprocess.TimeoutExpired):
        script._run(["-c", "import signal; signal.pause()"], time.monotonic() + 0.1)
