"""A sign model under `simuleval`, the sweep, and the other commands of `divslt simul`."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest
from phrasebook import last_sentence
from recording_files import divslt
from signing_models import units_of, write_mp4, write_source
from simul_runs import instances

from fairseq_divslt.corpora.text.unit_corpus import read_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.stream import Stream

AGENT = "simuleval --agent-class fairseq_divslt.simul.ChunkAgent --no-progress-bar"
FILES = "--source sources/list.txt --target refs.txt"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fairseq_divslt.simul.sweep.report.write_report", lambda *_: None)  # plots are slow
    (tmp_path / "sources").mkdir()
    (tmp_path / "refs.txt").write_text("a b c d e\nb c d e f a\n")
    return tmp_path


def write_list(folder, kind):
    if kind == "video":  # at two frame rates, of which the model's corpus of folders states none
        paths = [write_mp4(folder / f"sources/{n}.mp4", n, rate) for n, rate in enumerate((25, 10))]
    else:
        paths = [write_source(folder / f"sources/{n}", kind, n) for n in range(2)]
    (folder / "sources/list.txt").write_text("".join(f"{path.name}\r\n" for path in paths) + "\r\n")
    return paths


def without_elapsed(lines):
    return [{key: value for key, value in line.items() if key != "elapsed"} for line in lines]


@pytest.mark.parametrize(
    ("kind", "flags", "policy", "lengths"),
    [
        ("video", "", "--segmenter local-agreement --chunk-ms 160", [960, 2400]),
        ("features", "--streaming", "--wait-k 1", [960, 960]),
        pytest.param("pose", "--streaming", "--lag-ms 80", [960, 960], marks=pytest.mark.slow),
        pytest.param("gloss", "--streaming", "--spikes 2 --mt-max-len-b 1", [960, 960], marks=pytest.mark.slow),
    ],
)
def test_a_point_of_a_sweep_is_simulevals_own_run(signing, here, run, capsys, kind, flags, policy, lengths):
    write_list(here, kind)
    system = f"{FILES} --mt-checkpoint {signing.checkpoint(kind, flags)} --mt-beam 2 {policy}"
    run(f"{AGENT} {system} --output run --computation-aware", here)
    logged, scores = instances(here / "run"), (here / "run/scores.tsv").read_text().splitlines()
    scores = dict(zip(scores[0].split("\t"), map(float, scores[1].split("\t")), strict=True))
    divslt(f"simul sweep {system} --out sweep --json")
    point = json.loads(capsys.readouterr().out)["results"][1]
    assert without_elapsed(logged) == without_elapsed(instances(here / point["folder"]))
    assert [line["source_length"] for line in logged] == lengths
    assert any(line["delays"][0] < line["source_length"] for line in logged)
    assert (point["bleu"], 1000 * point["laal"]) == pytest.approx((scores["BLEU"], scores["LAAL"]), abs=0.06)
    assert all(late > delay for line in logged for late, delay in zip(line["elapsed"], line["delays"], strict=True))
    assert scores["LAAL_CA"] > scores["LAAL"]

    divslt(f"simul score run {FILES} --mt-checkpoint {signing.checkpoint(kind, flags)} --json")
    assert json.loads(capsys.readouterr().out)["results"][0]["laal"] == point["laal"]


def test_a_sweep_times_its_streams_and_notices_a_changed_clip(signing, here, capsys):
    first, _ = write_list(here, "features")
    sweep = f"simul sweep {FILES} --mt-checkpoint {signing.checkpoint('features', '')} --chunk-ms 480 --out sweep"
    divslt(f"{sweep} --computation-aware --json")
    whole, _ = json.loads(capsys.readouterr().out)["results"]
    assert whole["laal"] == 0.96 < whole["ca_laal"]
    assert json.loads((here / "sweep/full-sentence/chunks.json").read_text()) == [[24], [24]]
    np.save(first, np.load(first) + 1)
    with pytest.raises(UserError, match="another --source"):
        divslt(f"{sweep} --computation-aware")


def test_a_recording_is_swept_sentence_by_sentence_and_its_rest_is_not_translated(signing, here, capsys):
    moving, still = 4 * np.random.default_rng(0).random((2, 15, 3)), np.zeros((50, 3))
    np.save("talk.npy", np.concatenate([still, moving[0], still, moving[1], still]))  # signing at 2 and 4.6 seconds
    (here / "cuts.yaml").write_text("".join(f"- {{wav: talk, offset: {at}, duration: 0.6}}\n" for at in (2, 4.6)))
    model = signing.checkpoint("features", "--streaming")
    divslt(
        f"simul sweep --source talk.npy --target refs.txt --segments cuts.yaml --mt-checkpoint {model} --out out "
        "--segmenter none --json"
    )
    assert json.loads(capsys.readouterr().out)["talks"]
    (line,) = instances(here / "out/full-sentence")
    first, second = sorted(set(line["delays"]))
    assert 2600 < first < 4600 and 5200 < second < line["source_length"] == 7200


def test_translate_show_and_live_write_what_a_stream_does(signing, here, capsys, monkeypatch):
    backend, paths = signing.backend("features", "--streaming"), write_list(here, "features")
    stream = Stream(backend, signing.policy(backend, wait_k=1))
    expected = [written(stream.run(units_of(path, backend))) for path in paths]
    system = f"--mt-checkpoint {backend.options.checkpoint} --mt-beam 2 --wait-k 1"
    divslt(f"simul translate sources/list.txt {system}")
    assert capsys.readouterr().out.splitlines() == expected

    divslt(f"simul show {paths[0]} {system}")
    shown = capsys.readouterr().out.splitlines()
    assert (shown[0].split()[0], shown[-3].split()[0], shown[-1]) == ("ms", "960", expected[0])

    lines = "\n\n".join("\n".join(json.dumps(frame) for frame in np.load(path).tolist()) for path in paths)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    divslt(f"simul live {system} --top 2 --one-sentence")
    printed = capsys.readouterr().out.splitlines()
    assert [line.split("\t")[1] for line in printed if line[0] == "\t"] == ["1", "2", "1", "2"]
    assert [line.split()[:2] for line in printed[::3]] == [line.split()[:2] for line in expected]


@pytest.mark.slow
def test_live_translates_piped_video(signing, here):
    backend, video = signing.backend("video", ""), write_mp4(here / "clip.mkv")
    command = f"simul live --mt-checkpoint {backend.options.checkpoint} --mt-beam 2 --segmenter none --one-sentence"
    code = "from fairseq_divslt.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *command.split()], input=video.read_bytes(), capture_output=True)
    expected = list(Stream(backend, signing.policy(backend, segmenter="none")).run(units_of(video, backend)))
    assert done.stdout.decode() == f"{written(expected)}\n", done.stderr


def test_units_are_found_among_the_signs_that_a_stream_recognises(signing, here):
    backend, paths = signing.backend("features", "--streaming"), write_list(here, "features")
    divslt(f"simul prepare-units --train sources/list.txt --mt-checkpoint {backend.options.checkpoint} --out units")
    stream = Stream(backend, signing.policy(backend, spikes=100))
    for path, units in zip(paths, read_units(here / "units", "train"), strict=True):
        _, sentence = last_sentence(stream, units_of(path, backend))
        signs = [sign for unit in sentence.units for sign in unit.text.split()]
        assert [sign for unit in units for sign in unit] == [*signs, "</s>"]


@pytest.mark.parametrize(
    ("kind", "lines", "flags", "message"),
    [
        ("features", "0.npy\nmissing.npy", "", r"list.txt, line 2: there is no clip"),
        ("features", "some words of text", "", "The model reads frames"),
        ("features", "long.npy", "--one-sentence", "lasts over 120 seconds.*--one-sentence"),
        ("features", "0.npy", "--mt-source-lang de", "is a sign model"),
        ("gloss", "0.npy", "", "Signing needs a model of video, poses or features"),
        ("gloss", "some words of text", "", "reads glosses, such as .* and knows none"),
    ],
)
def test_a_source_that_the_model_cannot_read_is_refused(signing, here, kind, lines, flags, message):
    write_list(here, "features")
    np.save(here / "sources/long.npy", np.zeros((3001, 3)))
    (here / "sources/list.txt").write_text(lines)
    with pytest.raises(UserError, match=message):
        divslt(
            f"simul translate sources/list.txt --mt-checkpoint {signing.checkpoint(kind, '')} --chunk-size 2 {flags}"
        )
