"""`divslt human words`."""

import csv
import io
import re
from pathlib import Path

import openpyxl
import pytest
from human_eval.helpers import write_table
from support import ROOT

from fairseq_divslt.human_eval.protocols import XSTS
from fairseq_divslt.human_eval.words import english_words


def protocol_of(rater):
    return rater.client.get(rater.link + "protocol").json


def test_a_translators_sheet_goes_to_the_raters_of_one_direction(human):
    write_table(Path("pairs.csv"), "system direction source target", [("a", d, d, "x") for d in ("de-en", "fr-en")])
    raters = human.site("--pairs pairs.csv").raters
    human("words study.db --out words.xlsx")
    book = openpyxl.load_workbook("words.xlsx")
    for key, english, text in book.active.iter_rows(min_row=2):
        text.value = "DE_at" if key.value == "language" else f"de: {english.value}"
    book.save("words.xlsx")
    human("words study.db --set words.xlsx --direction de-en")
    assert "not translated" not in human.log
    german, english = protocol_of(raters[0]), protocol_of(raters[-1])
    assert (german["words"]["language"], english["words"]["language"]) == ("de-AT", "en")
    assert german["instructions"] == [f"de: {text}" for text in XSTS.instructions]
    assert german["questions"][0]["labels"] == [f"de: {text}" for text in XSTS.questions[0].labels]
    assert raters[0].send("unknown", [3]).text.startswith("de: ")
    stored = csv.DictReader(io.StringIO(human("words study.db --direction de-en")))
    assert {row["key"]: row["text"] for row in stored} == german["words"]


def test_what_is_not_translated_stays_in_english(human):
    rater = human.text_site(1).raters[0]
    write_table(Path("words.csv"), "key text", [("language", "he"), ("Save", "שמירה"), ("check", "")])
    human("words study.db --set words.csv")
    assert "stay in English" in human.log
    page = protocol_of(rater)
    assert (page["dir"], page["words"]["save"], page["words"]["check"]) == ("rtl", "שמירה", "Check")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("sav", "Speichern"), "has no text 'sav'"),
        (("progress", "{Zahl} gespeichert"), "must have {number}"),
        (("check", "Testen"), "check is given twice"),
        (("language", "German"), "a code such as de"),
    ],
)
def test_a_faulty_table_is_refused(human, row, message):
    human.text_site(1)
    write_table(Path("words.csv"), "key text", [("check", "Prüfen"), row])
    assert message in human.error("words study.db --set words.csv")


def test_the_page_asks_only_for_words_that_exist():
    page = "".join(path.read_text() for path in (ROOT / "fairseq_divslt/human_eval/page").glob("*.[hj][ts]*"))
    asked = re.findall(r'(?:\bwords\.(?!json)|data-word="|notify\(state, ")(\w+)', page)
    assert len(asked) > 20
    assert set(asked) <= set(english_words(XSTS))
