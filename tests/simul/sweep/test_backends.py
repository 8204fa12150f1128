"""Hugging Face models in a sweep, on random stand-ins. That of a chat model ends no word, so SmolLM2 itself runs."""

import json
import shlex

import pytest
import translator_stand_ins
from simul_runs import instances

LINES = ["A man in a blue shirt is standing on a ladder.", "A man in a blue shirt runs, she said.", ""]
SHARED = 6  # words with which the first two lines start


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "policy"),
    [
        ("t5", "--segmenter align-att --lag 1"),
        ("nllb", "--chunk-size 2 --mt-hold-stop"),
        ("chat", "--chunk-size 6 --mt-max-len-b 1"),
    ],
)
def test_a_point_is_simulevals_own_run_in_which_unread_words_change_nothing(run, tmp_path, family, policy):
    pytest.importorskip("transformers")
    (tmp_path / "text").write_text("\n".join(LINES) + "\n")
    if family == "chat":
        model = {"checkpoint": "HuggingFaceTB/SmolLM2-135M-Instruct", "prompt": "Repeat this text: {source}"}
    else:
        (tmp_path / "model").mkdir()
        model = {"checkpoint": translator_stand_ins.save(family, tmp_path / "model")}
        model |= translator_stand_ins.OPTIONS[family]
    options = shlex.join(f"--mt-{name.replace('_', '-')}={value}" for name, value in model.items())
    flags = f"--source text --target text --mt-beam 1 --mt-max-len-a 1 {options} {policy}"
    run(f"simuleval --agent-class fairseq_divslt.simul.ChunkAgent --no-progress-bar {flags} --output real", tmp_path)
    point = json.loads(run(f"divslt simul sweep {flags} --out swept --json", tmp_path).stdout)["results"][1]
    real = instances(tmp_path / "real")
    assert instances(tmp_path / point["folder"]) == real
    timed = (zip(line["prediction"].split(), line["delays"], strict=True) for line in real[:2])
    early = [
        [(word.rstrip(",.:"), delay) for word, delay in line if delay <= SHARED] for line in timed
    ]  # marks join later
    assert early[0] == early[1] != []
