"""Every benchmark runs, at its smallest size, and its baselines give what ours gives. No timing is tested."""

import json
import runpy

import pytest
import translator_stand_ins
from support import ROOT

pytestmark = pytest.mark.slow
SCRIPT = ROOT / "scripts/benchmark.py"
NAMES = runpy.run_path(str(SCRIPT))["NAMES"]
_GUARD = "if __name__ == '__main__': main()"
WITH_A_STRONG_BASELINE = ("live", "chunk-decoding", "sweep", "stage-1")


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return translator_stand_ins.save("t5", tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """Runs benchmark.py with its folder on the path, as Python does and a forked command does not."""
    path = tmp_path_factory.mktemp("script") / "benchmark.py"
    path.write_text(f"import sys\nsys.path.insert(0, {str(SCRIPT.parent)!r})\nfrom benchmark import main\n{_GUARD}\n")
    return path


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_runs_and_agrees_with_its_baselines(run, script, t5, name):
    if name in ("live", "chunk-decoding"):
        pytest.importorskip("ctranslate2")
    model = f"--model {t5}" if name in ("live", "streams") else ""
    report = json.loads(run(f"{script} {name} --smoke --json {model}").stdout)
    assert report["name"] == name and report.get("agree", name in ("memory", "scale", "signing"))
    assert ("speedup over the fastest peer" in report) == (name in WITH_A_STRONG_BASELINE)
