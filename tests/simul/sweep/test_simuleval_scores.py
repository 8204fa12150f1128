"""What SimulEval itself prints for our agent, on a back end that copies its source."""

import sys

import pytest
from simul_runs import instances
from simuleval import cli
from simuleval.evaluator.scorers.quality_scorer import QUALITY_SCORERS_DICT

from fairseq_divslt.storage.tables import read_table

LINES = ["One two three four five six.", "Nine ten eleven Twelve."]


@pytest.fixture
def simuleval(simul, monkeypatch):
    """Runs SimulEval in this process, and gives its BLEU, if it reports one."""

    def run(model, sources, references):
        simul.write("source", *sources)
        simul.write("target", *references)
        flags = f"--source source --target target --output run --mt-checkpoint {model} --chunk-size 2"
        monkeypatch.setattr(sys, "argv", f"simuleval --agent-class fairseq_divslt.simul.ChunkAgent {flags}".split())
        monkeypatch.setattr("simuleval.utils.agent.EVALUATION_SYSTEM_LIST", [])
        monkeypatch.setitem(QUALITY_SCORERS_DICT, "BLEU", QUALITY_SCORERS_DICT["BLEU"])
        cli.main()
        scores = simul.folder / "run/scores.tsv"
        return float(read_table(scores, ["BLEU"]).columns["BLEU"][0]) if scores.exists() else None

    return run


@pytest.mark.parametrize(
    ("model", "sources", "references", "bleu"),
    [
        ("lower", LINES, LINES, 100),
        ("copier", LINES, [line.lower() for line in LINES], 100),
        ("copier", ["One two three four"], ["One two three Four"], 100 * (3 / 4 * 2 / 3 * 1 / 2 * 1 / 2) ** 0.25),
        ("copier", ["house", "tree"], ["house", "bush"], 50),
    ],
)
def test_bleu_and_the_log_are_a_sweeps(simul, simuleval, model, sources, references, bleu):
    assert simuleval(model, sources, references) == pytest.approx(bleu, abs=1e-3)
    point = simul(f"sweep --source source --references target --out out --mt-checkpoint {model} --chunk-size 2")
    assert point["results"][1]["bleu"] == pytest.approx(bleu, abs=1e-3)
    assert instances(simul.folder / "run") == instances(simul.folder / "out/fixed/chunk-size-2")


def test_a_talk_is_left_for_our_own_command_to_score(simul, simuleval):
    talk = [" ".join(LINES * 11)]
    assert simuleval("copier", talk, talk) is None
    report = simul("score run --source source --references target")
    assert (report["talks"], report["results"][0]["bleu"], report["results"][0]["dal"]) == (True, 100, 2)
