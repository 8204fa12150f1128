"""The benchmarks' baselines do the work that ours does. Their timings are not tested."""

import json
import sys

from support import ROOT


def test_the_report_holds_the_ratio_of_its_own_timings(run):
    report = json.loads(run(f"{sys.executable} {ROOT}/scripts/benchmark.py reward --quick --json").stdout)
    seconds = report["seconds"]["reward"]
    assert report["agree"] and report["speedup"] == seconds["sacreBLEU"] / seconds["ours"]
