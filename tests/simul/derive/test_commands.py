"""What the three commands refuse, and their input from pipes."""

import os
import shutil

import pytest
from simul_runs import MODEL, ready_backend

from fairseq_divslt.cli import main
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.derive.folders import prepare_monotonic, prepare_prefixes
from fairseq_divslt.simul.derive.units import prepare_units


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_models_data_bin_is_never_replaced(folder, tmp_path, monkeypatch):
    data = shutil.copytree(folder / "bin", tmp_path / "bin")
    backend, pair = ready_backend(folder / "mt/checkpoint_last.pt", data=data), [folder / "test.en", folder / "test.xx"]
    monkeypatch.setattr(backend, "best", None)  # the refusal comes before any translation
    with pytest.raises(UserError, match="an input too"):
        prepare_units(backend, {"train": pair[0]}, 2, None, data)
    with pytest.raises(UserError, match="an input too"):
        prepare_prefixes(backend, {"train": pair}, 2, None, data)
    assert contents(data) == contents(folder / "bin")


def test_pipes_give_what_files_give(folder, translator, tmp_path):
    files, pipes = [folder / "test.en", folder / "test.xx"], []
    for file in files:
        reading, writing = os.pipe()
        os.write(writing, file.read_bytes())
        os.close(writing)
        pipes.append(type(file)(f"/dev/fd/{reading}"))
    for name, pair in {"files": files, "pipes": pipes}.items():
        prepare_prefixes(translator, {"train": pair}, 2, 2, tmp_path / name)
    assert contents(tmp_path / "pipes") == contents(tmp_path / "files")


def test_a_model_that_cannot_be_fine_tuned_on_the_data_is_refused(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    command = f"simul prepare-monotonic --train test.en test.xx {MODEL} --out {tmp_path}/out"
    assert main(f"{command} --mt-checkpoint google-t5/t5-small".split())
    assert "is no fairseq checkpoint" in capsys.readouterr().err
    ensemble = ready_backend(f"{folder}/mt/checkpoint_last.pt:{folder}/mt/checkpoint1.pt")
    with pytest.raises(UserError, match="not an ensemble"):
        prepare_monotonic(ensemble, {"train": [folder / "test.en", folder / "test.xx"]}, None, tmp_path / "out")


def test_subtitles_are_not_taken_for_sentences(translator, tmp_path):
    (tmp_path / "talk.txt").write_text("1\n00:00:01,000 --> 00:00:02,000\nthe dog\n")
    with pytest.raises(UserError, match="is a transcript with times"):
        prepare_units(translator, {"train": tmp_path / "talk.txt"}, 2, None, tmp_path / "out")
