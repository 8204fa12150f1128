from pathlib import Path

import pytest

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.score_inputs import References, aligned_hypotheses, aligned_references, generated_hypotheses


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(**texts):
    for name, text in texts.items():
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [Path(name) for name in texts]


@pytest.mark.parametrize("text", ["kühl\nb", "kühl\rb\r", "\ufeffkühl\r\nb\r\n", "ku\u0308hl\nb\n\n \n"])
def test_files_as_people_save_them(text):
    references = aligned_references(files(r1=text, r2=text))
    assert references.texts == [["kühl", "kühl"], ["b", "b"]]
    assert aligned_hypotheses(files(h=text), references) == [["kühl"], ["b"]]


def test_gaps_keep_the_alignment_and_are_reported(caplog):
    references = aligned_references(files(r1="a\u2028a\nb\n", r2="\nc\n"))
    assert references.texts == [["a\u2028a"], ["b", "c"]]
    assert aligned_hypotheses(files(h1="x\n\n", h2="y\nz\n"), references) == [["x", "y"], ["", "z"]]
    assert "1 clips have an empty line" in caplog.text
    assert "h1: 1 empty lines are scored as empty translations (line 2)" in caplog.text


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"h": "a\n"}, "h has 1 lines and r1 has 2, so line 2 has no partner"),
        ({"h": "a\nb\n\nc\n"}, "h has 4 lines and r1 has 2, so line 4 has no partner"),
        ({"r2": "a\nb\nc\n"}, "r2 has 3 lines and r1 has 2, so line 3 has no partner"),
        ({"r1": "\nb\n"}, "r1, line 1: the reference is empty"),
        ({"r1": "\n"}, "r1 is empty"),
        ({"h": "ü\n".encode() + b"\xfc\n"}, "h, line 2: not UTF-8"),
    ],
)
def test_misaligned_files_are_named_with_the_row(changed, message):
    hypothesis, *references = files(**{"h": "a\nb\n", "r1": "a\nb\n", "r2": "a\nb\n", **changed})
    with pytest.raises(UserError, match=message):
        aligned_hypotheses([hypothesis], aligned_references(references))


def generated(second_clip, **options):
    clips = [Clip("one", ["Sonne"]), Clip("two", ["Es regnet… 5 m² weit.", "Regen"], origin="test.jsonl, row 2")]
    (path,) = files(out=f"{second_clip}T-0\tsonne\nD-0\t-1\ta\nD-0\t-2\tb\n")
    return generated_hypotheses(path, References([clip.references for clip in clips], "the split", clips), **options)


@pytest.mark.parametrize("target", ["es regnet 5 m2 weit", "<unk> regnet <unk> m² weit", "es re<<unk>>net 5 <unk>"])
def test_the_reference_as_a_vocabulary_prints_it(target):
    assert generated(f"T-1\t{target}\nD-1\t-1\tc\nD-1\t-2\td\n") == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("target", ["sonne", "es regnet", "", "weit <unk> es", "regnet <unk>"])
def test_another_clips_reference_is_refused(target):
    with pytest.raises(UserError, match=r"out: line T-1 is not the reference of two \(test.jsonl, row 2\)"):
        generated(f"T-1\t{target}\nD-1\t-1\tc\nD-1\t-2\td\n")


@pytest.mark.parametrize("lines", ["", "T-1\t<unk>\n"])
def test_an_unfinished_run(lines):
    with pytest.raises(UserError, match=r"out has 1 clips, and the split has 2; .* number 1 \(two\)"):
        generated(lines, fill=True)


def test_too_few_hypotheses(caplog):
    with pytest.raises(UserError, match=r"clip 1 \(two\) has 1 hypotheses, not 2"):
        generated("D-1\t-1\tc\n")
    assert generated("D-1\t-1\tc\n", top=1) == [["a"], ["c"]]
    assert generated("D-1\t-1\tc\n", fill=True) == [["a", "b"], ["c", "c"]]
    assert "1 clips have fewer than 2" in caplog.text
