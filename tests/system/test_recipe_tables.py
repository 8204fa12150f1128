"""The tables of the Kinect and AEC recipes hold out what their results say is held out."""

import io
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT


@pytest.fixture
def tables(monkeypatch, capsys):
    def run(recipe, *arguments):
        monkeypatch.setattr(sys, "argv", ["tables.py", *map(str, arguments)])
        runpy.run_path(f"{ROOT}/examples/{recipe}/tables.py", run_name="__main__")
        return capsys.readouterr().out

    return run


def test_a_kinect_fold_tests_on_its_signers_and_trains_on_all_others(tables, tmp_path):
    signers, frames, out = ["ana", "ben", "cy", "dee"], np.arange(7 * 60).reshape(7, 60), tmp_path / "out"
    for signer in signers:
        np.savetxt(tmp_path / f"yes_{signer}_01.txt", frames)
        np.savetxt(tmp_path / f"no_{signer}__02.txt", frames)
    assert tables("kinect", tmp_path, out).split() == signers
    assert tables("kinect", tmp_path, out, "tuning").split() == ["tuning"]
    for fold, tested in {"ben": ["ben"], "tuning": ["ana", "ben", "cy"]}.items():
        train, test = (pd.read_csv(out / "folds" / fold / f"{split}.csv") for split in ("train", "test"))
        assert sorted(test["signer"]) == sorted(2 * tested)
        assert sorted([*train["signer"], *test["signer"]]) == sorted(2 * signers)
        assert set(test["text"]) == {"yes", "no"}
        assert np.array_equal(np.load(out / "folds" / fold / test["clip"][0]), frames[[0, 3, 6]].reshape(3, 20, 3))
    with pytest.raises(SystemExit, match=r"no fold eve\. Choose FOLDS from: ana ben cy dee tuning"):
        tables("kinect", tmp_path, out, "eve")


def test_aecs_common_signs_are_split_in_the_order_of_their_numbers(tables, tmp_path):
    with pytest.raises(SystemExit, match="SIGN_NUMBER"):
        tables("aec", tmp_path)
    names = [f"first/por_qué_{n}" for n in range(1, 13)] + [f"a_second/POR_QUÉ_{n}" for n in range(100, 108)]
    for name in names + [f"first/rare_{n}" for n in range(14)]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.mp4").touch()
    table = pd.read_csv(io.StringIO(tables("aec", tmp_path)))
    assert list(table["id"]) == names and set(table["text"]) == {"por_qué"}
    assert list(table["split"]) == 14 * ["train"] + 2 * ["valid"] + 4 * ["test"]
