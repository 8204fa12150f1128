"""Runs each command of the tutorials as it is printed, on generated files. Training is made short and small."""

import re
import shlex
import shutil
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest
from human_eval.helpers import Site, write_clip, write_lines, write_table
from recording_files import write_elan, write_person
from speech_stand_ins import speak
from support import PATH, QUIET, ROOT
from tiny import SMALL, TRANSFORMER

from fairseq_divslt.demo.grammar import write_parallel_corpus
from fairseq_divslt.human_eval.campaign import Campaign

SIZES = {
    "divslt_tiny": f"{SMALL} --max-target-positions 12",
    "sign_graph": "--max-target-positions 12",
    "transformer": TRANSFORMER,
    "iclp_lstm": "--hidden-size 8",
}


def commands(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").split("\n## Tutorial\n")[1].split("\n## ")[0]
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            small = line.startswith("fairseq-train") and SIZES[re.search(r"--arch (\S+)", line)[1]]
            yield f"{line} {small} {QUIET} --max-update 2" if small else line


def test_sign_translation(run, tmp_path):
    (tmp_path / "clips").mkdir()
    for number, split in enumerate(("train", "valid", "test"), 1):
        clip = write_clip(tmp_path / f"clips/00{number}.mp4").relative_to(tmp_path)
        write_table(
            tmp_path / f"{split}.csv", "id clip text", [(number, clip, "It rains."), (number, "", "Rain falls.")]
        )
    *_, scored, translated = [run(command, tmp_path).stdout for command in commands("sign.md")]
    assert "top:3|nrefs:2" in scored
    assert len(translated.splitlines()) == 3


@pytest.mark.slow
def test_from_recordings_to_a_new_video(run, tmp_path):
    pytest.importorskip("mediapipe")
    (tmp_path / "recordings").mkdir()
    for signer in ("ana", "ben", "eva"):
        write_person(tmp_path / f"recordings/{signer}.mp4")
        tiers = {
            "Translation": (signer, [(0, 200, "It rains."), (200, 400, "The wind drops.")]),
            "Gloss": (signer, [(0, 200, "RAIN"), (200, 400, "WIND")]),
        }
        write_elan(tmp_path / f"recordings/{signer}.eaf", tiers, [f"{signer}.mp4"])
    write_person(tmp_path / "new.mp4", shift=20)
    *_, translated = [run(command, tmp_path).stdout for command in commands("sign-data.md")]
    assert [line.split("\t")[:2] for line in translated.splitlines()] == [["new.mp4", rank] for rank in "123"]
    assert (tmp_path / "clip.png").exists()


def test_simultaneous_translation(run, tmp_path):
    write_parallel_corpus(tmp_path, train=30, held_out=1)
    for made, name in (("train", "train"), ("valid", "dev"), ("test", "test")):
        for suffix in ("en", "ptb"):
            shutil.move(tmp_path / f"{made}.{suffix}", tmp_path / f"{name}.{suffix}")
        write_lines(tmp_path / f"{name}.ja", ["犬が猫を見る。"] * (30 if name == "train" else 1))
    agent = run("divslt simul agent").stdout.strip()
    for command in commands("simultaneous.md"):
        short = " --mt-max-len-a 0.5 --mt-max-len-b 1" * ("--mt-checkpoint" in command)
        run(command.replace("$(divslt simul agent)", agent) + short, tmp_path)
    assert "BLEU" in (tmp_path / "iclp-5/scores.tsv").read_text()
    assert len((tmp_path / "sweep/results.tsv").read_text().splitlines()) == 2 + 15 + 8 + 3


def test_human_evaluation(run, tmp_path):
    pytest.importorskip("flask")
    for name in ("test.de", "base.en", "ours.en"):
        write_lines(tmp_path / name, [f"{name} {number}" for number in range(200)])
    write_table(tmp_path / "calibration.csv", "source target consensus", [("eins", "one", 4)])
    create, serve, score = commands("human-evaluation.md")
    run(create, tmp_path)
    argv = [shutil.which("divslt", path=PATH), *shlex.split(serve)[1:], "--port", "0"]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert build_opener(ProxyHandler({})).open(server.stdout.readline().split()[-1]).status == 200
        finally:
            server.terminate()
    with Campaign(tmp_path / "study.db") as campaign:
        rater = Site(campaign).raters[0]
        for _ in range(40):  # the first few are practice
            rater.rate(4)
    assert re.search(r"ours .* 4\.0", run(score, tmp_path).stdout)
    assert (tmp_path / "scores.pdf").exists()


@pytest.mark.slow
def test_from_a_recorded_talk_to_a_rated_campaign(run, built_once, tmp_path):
    shutil.copy(built_once("spoken", speak) / "talk.wav", tmp_path)
    german = ["Die Kinder spielen im Garten.", "Wir werden morgen mit dem Zug in die Stadt fahren."]
    cues = [f"{n + 1}\n00:00:0{1 + 3 * n},000 --> 00:00:0{4 + 3 * n},000\n{text}\n" for n, text in enumerate(german)]
    write_lines(tmp_path / "reference.de.srt", cues)
    *making, _serve, score = (command.replace("whisper-base", "whisper-tiny") for command in commands("speech.md"))
    for command in making:
        run(command, tmp_path)
    assert "Garten" in (tmp_path / "talk.de.srt").read_text()
    assert (tmp_path / "sweep/alignatt/lag-2/output.txt").read_text().startswith(german[0])
    with Campaign(tmp_path / "study.db") as campaign:
        for rater in Site(campaign).raters:
            rater.rate_all(lambda item: [4])
    assert re.search(r"live .* 4\.0", run(score, tmp_path).stdout)
