import os
import re

import pytest
from PIL import Image

from fairseq_divslt.demo.run import close_demo, open_demo

ROW = r"(full|[mf]=\d+) +([\d.]+) +(-?[\d.]+)"  # a setting, its BLEU and its AL


@pytest.mark.slow
def test_the_demo_learns_both_jobs_and_says_that_its_data_is_synthetic(run, tmp_path):
    result = run("divslt demo", tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert "synthetic" in result.stderr.splitlines()[1]
    for command in ("fairseq-train", "fairseq-generate", "simuleval --agent"):
        assert f"\n$ {command}" in result.stderr

    stages = [float(score) for score in re.findall(r"(?m)^1 +[\d.]+ +([\d.]+)", result.stdout)]  # BLEU-MR at rank 1
    assert len(stages) == 2
    assert min(stages) > 60

    rows = {setting: tuple(map(float, rest)) for setting, *rest in re.findall(ROW, result.stdout)}
    (full_bleu, full_lag), (iclp_bleu, iclp_lag) = rows["full"], rows["m=5"]
    assert full_bleu > 80
    assert iclp_lag < full_lag
    assert iclp_bleu > 70
    assert Image.open(tmp_path / "divslt-demo/simul/quality-latency.png").width > 300


def test_the_demo_leaves_a_folder_of_the_users_alone(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty" in run.error(f"divslt demo --out {tmp_path}")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_second_demo_clears_its_own_files_and_keeps_a_folder_that_the_user_has_added_to(tmp_path):
    shell = open_demo(tmp_path)
    for part in ("sign", "simul"):
        (tmp_path / part).mkdir()
        (tmp_path / part / "model.pt").write_text("ours")
    close_demo(shell)
    mine, ended = tmp_path / "sign/mine.txt", (tmp_path / "SYNTHETIC.txt").stat().st_mtime_ns
    mine.write_text("mine")
    while mine.stat().st_ctime_ns <= ended:  # the file system's clock ticks only every few milliseconds
        os.utime(mine, (0, 0))
    open_demo(tmp_path)
    assert (tmp_path / "sign.backup/mine.txt").read_text() == "mine"
    assert not list(tmp_path.glob("simul*"))
