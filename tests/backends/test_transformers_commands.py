"""A Hugging Face model under the real commands."""

import shlex

import pytest
from simul_runs import AGENT, instances
from translator_stand_ins import SENTENCES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "policy"), [("t5", "--segmenter align-att --lag 1"), ("llama", "--segmenter fixed --chunk-size 2")]
)
def test_a_sweep_point_is_a_simuleval_run(stand_in, run, tmp_path, family, policy):
    (tmp_path / "text").write_text("\n".join(SENTENCES[:4]) + "\n", encoding="utf-8")
    model = f"--mt-checkpoint {stand_in(family)} --mt-prompt {shlex.quote('Translate: {source}')} --mt-beam 1"
    flags = f"{model} --mt-max-len-a 1 --mt-max-len-b 2 {policy} --source text --target text"
    run(f"{AGENT} {flags} --output alone", tmp_path)
    run(f"divslt simul sweep {flags} --out sweep", tmp_path)
    (point,) = (tmp_path / "sweep").glob("*/*/instances.log")
    alone = [(line["prediction"], line["delays"]) for line in instances(tmp_path / "alone")]
    assert [(line["prediction"], line["delays"]) for line in instances(point.parent)] == alone
    assert any(len(set(delays)) > 1 for _, delays in alone)
