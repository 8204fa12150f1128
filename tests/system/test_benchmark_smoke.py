"""Every benchmark runs, at its smallest size, and its baselines give what ours gives. No timing is tested."""

import json
import re
import runpy

import pytest
import translator_stand_ins
from support import ROOT

pytestmark = pytest.mark.slow
SCRIPT = ROOT / "scripts/benchmark.py"
NAMES = runpy.run_path(str(SCRIPT))["NAMES"]
WITHOUT_A_BASELINE = {"memory": "peak GB", "scale": "seconds to prepare", "signing": "share of real time"}  # a figure
WITHOUT_A_BASELINE["precision"] = "milliseconds a word, live"
WITH_A_STRONG_BASELINE = ("live", "chunk-decoding", "sweep", "stage-1")


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return translator_stand_ins.save("t5", tmp_path_factory.mktemp("t5"))


@pytest.mark.parametrize("name", [name for name in NAMES if name != "speech"])
def test_a_benchmark_runs_and_agrees_with_its_baselines(run, t5, name):
    if name in ("live", "chunk-decoding"):
        pytest.importorskip("ctranslate2")
    model = f"--model {t5}" if name in ("live", "streams", "precision") else ""
    report = json.loads(text := run(f"{SCRIPT} {name} --smoke --json {model}").stdout)
    assert report["name"] == name
    if name in WITHOUT_A_BASELINE:
        assert "agree" not in report
        assert min(map(float, re.findall(rf'"{WITHOUT_A_BASELINE[name]}": ([\d.e+-]+)', text))) > 0
    else:
        assert report["agree"] is True
    assert ("speedup over the fastest peer" in report) == (name in WITH_A_STRONG_BASELINE)


def test_speech_is_heard_by_both_sides(run, corpora):
    pytest.importorskip("faster_whisper")
    flags = f"--whisper openai/whisper-tiny --audio {corpora}/libri-trans/1184-86748-0009.opus"
    report = json.loads(run(f"{SCRIPT} speech --smoke --json {flags}").stdout)
    assert report["share of real time"] > 0 and report["speedup over the fastest peer"] > 0
    assert [("in the small" in text) for text in report["texts"].values()] == [True, True]
