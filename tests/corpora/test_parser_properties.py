"""Seeded properties of the small parsers. Those of tables, trees, pickles and poses stand with their other tests."""

import argparse
import csv
import random
import unicodedata
from contextlib import suppress

import pytest
from text_miniatures import tagged, xml

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers.clip_tables import add_references, read_clip_table
from fairseq_divslt.corpora.sign.readers.split_files import SplitFile, read_seconds
from fairseq_divslt.corpora.text.generated import read_generated
from fairseq_divslt.corpora.text.label_corpus import read_trees
from fairseq_divslt.corpora.text.released_text import file_pairs
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sweep.store import number_ranges
from fairseq_divslt.storage.files import read_lines

PIECES = ["a", "ü", "好", "2.", "3)", '"', "&", "&amp;", "<seg>", "<url>", ";", ",", "|", "NA", "x\u2028y"]


def sentence(draw):
    return " ".join(["w", *draw.choices(PIECES, k=draw.randrange(5))])


def save(path, text, draw):
    """As any system would."""
    text = draw.choice(["", "\ufeff"]) + text.replace("\n", draw.choice(["\n", "\r\n"]))
    path.write_bytes(unicodedata.normalize(draw.choice(["NFC", "NFD"]), text).encode())
    return path


def test_lines_and_released_segments_come_back(tmp_path):
    draw = random.Random(0)
    for _ in range(50):
        lines = [sentence(draw) for _ in range(draw.randint(1, 5))]
        assert read_lines(save(tmp_path / "plain", "\n".join(lines) + draw.choice(["", "\n"]), draw)) == lines
        for name, write, skipped in (("a.xml", xml, 0), ("train.tags.a", tagged, 2)):
            path = save(tmp_path / name, write(lines), draw)
            assert [source.strip() for source, _ in file_pairs(path, path)][skipped:] == lines


def test_each_clip_gets_its_numbered_references(tmp_path):
    draw = random.Random(0)
    for _ in range(50):
        ids = draw.sample(["007", "7", "NA", "1e3", "dev/ü", "a b"], 4)
        groups = [(own, [sentence(draw) for _ in range(draw.randint(1, 11))]) for own in (ids[:1], ids[1:])]
        mark = draw.choice([". ", ".", ") ", "、"])
        rows = [("|".join(own), "\n".join(f"{n}{mark}{t}" for n, t in enumerate(texts, 1))) for own, texts in groups]
        with (path := tmp_path / "sheet.csv").open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream, delimiter=draw.choice(",;\t"), lineterminator="\n")
            writer.writerows([("Data_ID", "Multi_Reference"), *rows])
        clips = [Clip(name, ["original"]) for name in ids]
        add_references(clips, save(path, path.read_text(encoding="utf-8"), draw))
        assert [clip.references[1:] for clip in clips] == [texts for own, texts in groups for _ in own]


def test_every_spelling_of_a_time_is_that_time():
    draw = random.Random(0)
    for _ in range(200):
        hours, minutes, seconds = draw.randrange(3), draw.randrange(60), draw.randrange(60_000) / 1000
        time = 3600 * hours + 60 * minutes + seconds
        for cell in (f"{time:.3f}", f"{60 * hours + minutes}:{seconds}", f"{hours:02}:{minutes:02}:{seconds:06.3f}"):
            assert read_seconds(cell.replace(".", draw.choice(".,")), "") == pytest.approx(time)


def test_a_range_holds_what_pythons_does_and_other_text_is_refused():
    draw = random.Random(0)
    for _ in range(200):
        first, length, step = draw.randrange(50), draw.randrange(50), draw.randint(1, 9)
        expected = list(range(first, first + length + 1, step))
        assert number_ranges(int)(f"{first}-{first + length}:{step}") == expected
        hundredths = number_ranges(float)(f"{first / 100}-{(first + length) / 100}:{step / 100}")
        assert hundredths == [value / 100 for value in expected]
        with suppress(argparse.ArgumentTypeError):
            assert 0 < len(number_ranges(float)("".join(draw.choices("019-:,. ", k=draw.randrange(9))))) <= 1000


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("a.csv", 'id,clip,text,end\n1,a.mp4,"x, y",1:02\n1,,z,\n', lambda p: read_clip_table(SplitFile(p, "", ""))),
        ("b.csv", 'Data_ID,Multi_Reference\na|b,"1. x\n2. y"\n', lambda p: add_references([Clip("a", ["w"])], p)),
        ("a.ptb", "( (S (NP-1 (PRP I)) (VP (VBD ran) (-NONE- *))) )\n" * 2, read_trees),
        ("a.xml", xml(["a & b", "c"]), lambda path: list(file_pairs(path, path))),
        ("a.txt", "S-0\ta\nT-0\tb\nD-0\t-0.5\tc\nD-1\t-1\td\n", read_generated),
    ],
    ids=["clips", "references", "trees", "segments", "generated"],
)
def test_damage_gives_a_result_or_a_message_that_names_the_file(tmp_path, name, text, read):
    draw, refused = random.Random(0), 0
    for _ in range(200):
        data = bytearray(text.encode())
        for _ in range(draw.randint(1, 3)):
            place = draw.randrange(len(data) + 1)
            data[place : place + draw.choice([0, 1, 4, 99])] = draw.choices(
                b'()<>",|\t\r\n\0\xff1 ', k=draw.randrange(3)
            )
        (tmp_path / name).write_bytes(data)
        try:
            read(tmp_path / name)
        except UserError as error:
            assert name in str(error)
            refused += 1
    assert 0 < refused < 200
