import random
from pathlib import Path

import pytest
from recording_files import prepare

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.splits import shared_clips
from fairseq_divslt.errors import UserError

ROWS = ["1,A,a,Train", "1,,also a,", "2,B,b,dev", "1,C,c,test", "3,D,d,training"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def glosses(column, rows, flags=""):
    Path("t.csv").write_text("\n".join([f"id,gloss,text,{column}", *rows]))
    splits = prepare(f"table --input gloss --train t.csv {flags}")
    return {split: [clip.gloss for clip in clips] for split, clips in splits.items()}


@pytest.mark.parametrize("flags", ["", "--valid t.csv --test t.csv"])
def test_a_split_column_keeps_test_rows_out_of_training(flags):
    assert glosses("Split", ROWS, flags) == {"train": ["A", "D"], "valid": ["B"], "test": ["C"]}


def test_rows_that_another_file_displaces_are_counted(caplog):
    Path("u.csv").write_text("id,gloss,text\n9,Z,z\n")
    assert glosses("split", ROWS, "--test u.csv")["test"] == ["Z"]
    assert "1 rows of test are left out" in caplog.text


@pytest.mark.parametrize("split", ["", "holdout"])
def test_a_row_of_no_known_split_is_refused(split):
    with pytest.raises(UserError, match=f"row 7: the split is '{split}'"):
        glosses("split", [*ROWS, f"4,E,e,{split}"])


@pytest.mark.parametrize("by", ["signer", "recording"])
def test_folds_hold_out_each_group_once_in_any_order_of_rows(by):
    draw = random.Random(0)
    rows = [f"{n},{name},x,{name}" for n, name in enumerate([*"ABCDEFG", *draw.choices("ABCDEFG", k=30)])]
    tested = []
    for fold in (1, 2, 3, 4):
        splits = glosses(by, rows, flags := f"--split-by {by} --folds 4 --fold {fold}")
        assert sum(len(set(names)) for names in splits.values()) == 7
        assert sum(map(len, splits.values())) == len(rows)
        assert set(glosses(by, rows[::-1], flags)["test"]) == set(splits["test"])
        tested += set(splits["test"])
    assert sorted(tested) == list("ABCDEFG")


def test_too_few_signers_and_missing_ones_are_named():
    with pytest.raises(UserError, match=r"needs 3 folds .* ana, ben"):
        glosses("signer", ["1,A,a,ana", "2,B,b,ben"], "--split-by signer")
    with pytest.raises(UserError, match="row 3: 2 has no signer"):
        glosses("signer", ["1,A,a,ana", "2,B,b,"], "--split-by signer")


def test_shared_signers_are_reported(caplog):
    glosses("split,signer", ["1,A,a,train,ana", "2,B,b,valid,ben", "3,C,c,test,ana", "4,D,d,test,eva"])
    (warning,) = [message for message in caplog.messages if "by signers" in message]
    assert warning.startswith("test: 1 of 2 clips are by signers who are in train too (ana)")


@pytest.mark.parametrize(
    ("by", "names"), [("signer", ["José Paz", "JOSÉ_PAZ", "jose\u0301  paz"]), ("recording", ["Day1", "day1", "DAY1"])]
)
def test_a_name_in_several_spellings_is_held_out_as_one(by, names):
    rows = [f"{n},{'SAME' if name in names else name},x,{name}" for n, name in enumerate([*names, "B", "C"])]
    for fold in (1, 2, 3):
        splits = glosses(by, rows, f"--split-by {by} --fold {fold}")
        assert sorted(splits.values()) == [["B"], ["C"], ["SAME"] * 3]


def test_shared_clips_are_those_that_comparing_all_pairs_finds():
    draw = random.Random(0)

    def clip(name):
        start = draw.randrange(40)
        return Clip(name, ["x"], draw.choice("ab"), start=start, end=start + draw.randint(1, 9), origin=name)

    def mostly_same(one, other):
        ours, theirs = set(range(one.start, one.end)), set(range(other.start, other.end))
        return one.path == other.path and 2 * len(ours & theirs) >= min(len(ours), len(theirs))

    for _ in range(50):
        splits = {split: [clip(f"{split}{n}") for n in range(8)] for split in ("train", "valid", "test")}
        pairs = [(splits["train"], splits["valid"] + splits["test"]), (splits["valid"], splits["test"])]
        expected = {one.id for earlier, later in pairs for one in earlier if any(mostly_same(one, o) for o in later)}
        assert {one.id for one, _ in shared_clips(splits)} == expected
