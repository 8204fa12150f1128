import gzip

import pytest
from text_miniatures import tagged, xml

from fairseq_divslt.corpora.text.released_text import column_pairs, file_pairs, gather
from fairseq_divslt.errors import UserError

ENGLISH, GERMAN = ["R&D is <b> fun.", "Thank you."], ["F&E macht <b> Spaß.", "Danke."]


def gathered(folder, name, source, target, sample=None):
    paths = [folder / name.format(lang) for lang in ("en", "de")]
    for path, text in zip(paths, (source, target), strict=True):
        path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    gather([(paths[0], file_pairs(*paths))], sample, folder / "out.en", folder / "out.de")
    return [(folder / f"out.{lang}").read_bytes().decode().split("\n")[:-1] for lang in ("en", "de")]


@pytest.mark.parametrize("name", ["dev.{}.xml", "test.{}.sgm.gz"])
def test_segments_are_read_whether_or_not_they_are_valid_xml(tmp_path, name):
    assert gathered(tmp_path, name, xml(ENGLISH), xml(GERMAN).replace("&amp;", "&")) == [ENGLISH, GERMAN]


def test_tag_lines_are_passed_over_but_a_talks_title_and_description_are_text(tmp_path):
    found = gathered(tmp_path, "train.tags.en-de.{}", tagged(ENGLISH), tagged(GERMAN))
    assert found == [["A title", "A description", *lines] for lines in (ENGLISH, GERMAN)]


def test_a_stray_carriage_return_shifts_nothing_and_one_sided_pairs_are_counted(tmp_path, caplog):
    caplog.set_level("INFO")
    assert gathered(tmp_path, "news.{}", "a\rb\n\nc\u2028d\r\n", "1\n2\n3\n\n") == [["a b", "c d"], ["1", "3"]]
    assert "2 pairs, and 2 left out" in caplog.text


def test_a_sample_keeps_pairs_together_and_in_order(tmp_path):
    lines = "".join(f"{number:03}\n" for number in range(500))
    sources, targets = gathered(tmp_path, "all.{}", lines, lines.replace("\n", "!\n"), sample=50)
    assert [f"{source}!" for source in sources] == targets
    assert sources == sorted(set(sources)) and len(sources) == 50 and sources[-1] > "400"


def test_columns_know_no_quoting(tmp_path):
    (tmp_path / "pairs.tsv").write_text('0.7\t"one\teins\n0.9\ttwo"\tzwei\nshort\n')
    pairs = column_pairs(tmp_path / "pairs.tsv", [3, 2])
    assert [next(pairs), next(pairs)] == [("eins", '"one'), ("zwei", 'two"')]
    with pytest.raises(UserError, match="line 3: has 1"):
        next(pairs)


@pytest.mark.parametrize(
    ("name", "source", "target", "message"),
    [
        ("a.{}.xml", xml(ENGLISH), xml(GERMAN[:1]), "segment 2 has the id 2"),
        ("a.{}.xml", xml(ENGLISH), xml(GERMAN).partition("Danke")[0], "segment 2 is not closed"),
        ("train.tags.{}", tagged(ENGLISH), "Hallo\n" + tagged(GERMAN), "line 1 is a tag in only one"),
        ("a.{}", "one\ntwo\n", "one\ntwo\n", "each target is a copy"),
        ("a.{}", "one\ntwo\n", "eins\n", "ends before line 2"),
    ],
)
def test_files_that_are_not_aligned_are_refused_and_leave_no_output(tmp_path, name, source, target, message):
    with pytest.raises(UserError, match=message):
        gathered(tmp_path, name, source, target)
    assert len(list(tmp_path.iterdir())) == 2
