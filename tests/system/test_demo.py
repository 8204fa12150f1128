import re
import shlex
from pathlib import Path

import pytest
from PIL import Image
from web.site import Site, texts

from fairseq_divslt.cli import main
from fairseq_divslt.demo.run import open_demo
from fairseq_divslt.demo.signing import write_recording

ROW = r"(full|[mf]=\d+) +([\d.]+) +(-?[\d.]+)"  # a setting, its BLEU and its AL


def check_the_printed_command(printed, monkeypatch):
    _, folder, _, _, *arguments = shlex.split(re.search("cd .* && divslt serve .*", printed)[0])
    monkeypatch.chdir(folder)
    sites = []
    monkeypatch.setattr("fairseq_divslt.web.server.serve", lambda models, *_: sites.append(Site(models, {}, None)))
    assert main([*arguments, "--port", "0"]) == 0
    model = sites[0].client.get("/api/models").json["models"][0]
    tab = sites[0].tab("file", model=model["name"])
    tab.policy, tab.value = model["policies"][0]["name"], model["policies"][0]["value"]
    tab.upload(Path(re.search(r"Drop (\S+)", printed)[1]).read_bytes())
    for caption, references in zip(texts(tab.play()), write_recording(Path("again.mp4")), strict=True):
        assert caption in references


@pytest.mark.slow
def test_the_demo_learns_both_jobs_and_says_that_its_data_is_synthetic(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("fairseq_divslt.demo.run._SCRIPTS", run.warm_path)
    assert main(["demo"]) == 0
    result = capsys.readouterr()
    assert "synthetic" in result.err.splitlines()[1]
    for command in ("fairseq-train", "fairseq-generate", "simuleval --agent"):
        assert f"\n$ {command}" in result.err

    stages = [float(score) for score in re.findall(r"(?m)^1 +[\d.]+ +([\d.]+)", result.out)]  # BLEU-MR at rank 1
    assert len(stages) == 2
    assert min(stages) > 60

    assert "the live page gets 5 of 5 captions right" in result.err
    check_the_printed_command(result.out, monkeypatch)

    rows = {setting: tuple(map(float, rest)) for setting, *rest in re.findall(ROW, result.out)}
    (full_bleu, full_lag), (iclp_bleu, iclp_lag) = rows["full"], rows["m=5"]
    assert full_bleu > 80
    assert iclp_lag < full_lag
    assert iclp_bleu > 70
    assert Image.open(tmp_path / "divslt-demo/simul/quality-latency.png").width > 300


def test_the_demo_leaves_a_folder_of_the_users_alone(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not empty" in run.error(f"divslt demo --out {tmp_path}")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_second_demo_starts_afresh_and_keeps_what_the_first_one_left(tmp_path):
    open_demo(tmp_path)
    (tmp_path / "sign").mkdir()
    (tmp_path / "sign/mine.txt").write_text("mine")
    open_demo(tmp_path)
    assert not (tmp_path / "sign").exists()
    assert [path.read_text() for path in tmp_path.glob(".divslt-backups/*/sign/mine.txt")] == ["mine"]
