import json
from pathlib import Path

import openpyxl
import pytest

from fairseq_divslt.references.paraphrase import Reference, read_references, write_references
from fairseq_divslt.storage.tables import read_table

RAIN, COLD = "Es regnet.", "minus fünf grad"


@pytest.fixture
def table(divslt):
    """Clips 007 and NA share a sentence."""
    rows = [(clip, text, RAIN, "") for clip in ("007", "NA") for text in ("Regen fällt.", "Es regnen.", "Sonne!")]
    rows += [("c", "-6 Grad", COLD, "adds -6; drops -5"), ("c", "=fünf unter null", COLD, "")]
    references = [Reference(clip, text, "model", original, flag, "m") for clip, text, original, flag in rows]
    write_references(Path("added.tsv"), references)


def edit(path, **cells):
    book = openpyxl.load_workbook(path)
    for name, value in cells.items():
        book.active[name] = value
    book.save(path)


def column(path, name):
    return read_table(Path(path), [name]).columns[name]


def test_export_edit_import_and_cross_check(divslt, table):
    divslt("review export added.tsv --out sheet.xlsx")
    assert column("sheet.xlsx", "flag") == ["", "", "", "adds -6; drops -5", ""]
    edit("sheet.xlsx", E2=" OK", C3="Es gibt Regen.", E4="drop", C5="-5 Grad", E5="ok")
    outcome = json.loads(divslt("review import added.tsv sheet.xlsx --out reviewed.csv --json"))
    assert outcome == {"reviewed": 4, "accepted": 1, "edited": 2, "dropped": 1, "share_changed": 0.75, "unreviewed": 1}
    assert [(r.id, r.text, r.author) for r in read_references(Path("reviewed.csv"))] == [
        *((clip, text, "reviewed") for clip in ("007", "NA") for text in ("Regen fällt.", "Es gibt Regen.")),
        ("c", "-5 Grad", "reviewed"),
        ("c", "=fünf unter null", "model"),
    ]
    assert "75.0%" in divslt("review import added.tsv sheet.xlsx --out reviewed.csv")

    divslt("review export reviewed.csv --out rest.xlsx")
    assert column("rest.xlsx", "reference") == ["=fünf unter null"]
    divslt("review export reviewed.csv --cross-check 0.5 --out second.xlsx")
    assert column("second.xlsx", "reference") in (["Regen fällt.", "Es gibt Regen."], ["-5 Grad"])


def test_parts_keep_a_sentence_together_and_come_back_in_any_form(divslt, table):
    divslt("review export added.tsv --parts 2 --out sheet.csv")
    assert [set(column(f"sheet-{part}.csv", "original")) for part in (1, 2)] == [{RAIN}, {COLD}]
    header, *rows = Path("sheet-1.csv").read_text(encoding="utf-8-sig").replace(",", ";").splitlines()
    Path("sheet-1.csv").write_bytes("\r\n".join([header.title(), *(f"{row}ok" for row in rows[::-1])]).encode())
    outcome = json.loads(divslt("review import added.tsv sheet-1.csv sheet-2.csv --out reviewed.tsv --json"))
    assert (outcome["accepted"], outcome["share_changed"], outcome["unreviewed"]) == (3, 0, 2)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({}, "no row has a verdict"),
        ({"E3": "ja"}, "sheet.xlsx, row 3: the verdict is 'ja'"),
        ({"C3": None}, "sheet.xlsx, row 3: the reference is empty"),
        ({"A3": "r0"}, "sheet.xlsx, row 3: its key is not in added.tsv"),
        ({"B3": COLD, "E3": "ok"}, "sheet.xlsx, row 3: the original is no longer"),
        ({"C3": "es regnet"}, "sheet.xlsx, row 3: the edit repeats"),
        ({"C3": "Regen fällt!"}, "sheet.xlsx, row 3: the edit repeats"),
    ],
)
def test_mistakes_in_a_sheet(divslt, table, cells, message):
    divslt("review export added.tsv --out sheet.xlsx")
    edit("sheet.xlsx", **cells)
    assert message in divslt("review import added.tsv sheet.xlsx --out reviewed.tsv", 1)
    assert not Path("reviewed.tsv").exists()


def test_reviewers_who_disagree(divslt, table):
    for name, verdict in (("a.xlsx", "ok"), ("b.xlsx", "drop")):
        divslt(f"review export added.tsv --out {name}")
        edit(name, E2=verdict)
    assert "b.xlsx, row 2 and a.xlsx, row 2" in divslt("review import added.tsv a.xlsx b.xlsx --out out.tsv", 1)


def test_nobodys_work_is_overwritten(divslt, table):
    divslt("review export added.tsv --out sheet.xlsx")
    assert "may hold a reviewer's work" in divslt("review export added.tsv --out sheet.xlsx", 1)
    assert "is an input too" in divslt("review import added.tsv sheet.xlsx --out added.tsv", 1)
