import csv
import gzip
import io
import random
import tracemalloc
import unicodedata
import zipfile

import openpyxl
import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage import tables
from fairseq_divslt.storage.tables import read_table

CLEAN = "id,text\n007,schön\nNA,gut\n"
COLUMNS = {"id": ["007", "NA"], "text": ["schön", "gut"]}
CHARACTERS = ',;|" \n\u2028\\他'


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ["id", "text"], ["signer"], **options)

    return read


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("id,text", " ID ,Text"),
        CLEAN.replace("NA", "id,text\nNA"),
        CLEAN.rstrip(),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "My corpus, 2024\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        unicodedata.normalize("NFD", CLEAN),
        *(CLEAN.replace(",", delimiter) for delimiter in ("\t", "|", ", ")),
        ',"text","note","id"\n0,"schön","a\nb","007"\n1,"gut","","NA"\n',
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content).columns == COLUMNS


def test_gzip_and_xlsx(read):
    assert read(gzip.compress(CLEAN.encode()), "t.csv.gz").columns == COLUMNS
    rows = [["Title"], [], ["ID", "Text"], ["007", "scho\u0308n_x000D_"], [], ["NA", "gut"]]
    table = read(workbook([["Notes"]], rows), "t.XLSX")
    assert (table.columns, list(table.numbers)) == (COLUMNS, [4, 6])


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_whatever_the_csv_module_writes_comes_back(read, delimiter):
    draw = random.Random(delimiter)
    for _ in range(30):
        texts = [f"a{''.join(draw.choices(CHARACTERS, k=draw.randrange(6)))}z" for _ in range(4)]
        texts = [draw.choice(["", '"']) + text + draw.choice(["", '"']) for text in texts]
        stream = io.StringIO()
        quoting = draw.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(stream, delimiter=delimiter, quoting=quoting).writerows([["id", "text"], *enumerate(texts)])
        assert read(stream.getvalue(), multiline=["text"]).columns["text"] == texts


def test_bare_quotes_swallow_no_rows(read):
    texts = ['"Hold it', "like this", 'she said."', '6" long']
    content = "id\ttext\n" + "".join(f"{number}\t{text}\n" for number, text in enumerate(texts))
    assert read(content).columns["text"] == texts
    assert read('id\ttext\n1\t"Hold it."\n', bare_quotes=True).columns["text"] == ['"Hold it."']
    with pytest.raises(UserError, match="row 2: a quoted cell runs on"):
        read(content.replace("\t", ","))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "it is empty"),
        ("id,text\n", "t.csv", "no rows"),
        ("id,sentence\n1,a\n", "t.csv", "columns id, text .*'id,sentence'"),
        ("id,text,Text\n1,a,b\n", "t.csv", "two columns are named text"),
        ("id,text\n\n1,yes, please\n", "t.csv", "row 3: more cells"),
        ('id\ttext\n1\t"a\nb"\n', "t.tsv", "row 2: a cell holds a line break"),
        (CLEAN.encode() + b"1,\xff", "t.csv", "line 4: not UTF-8"),
        (CLEAN, "t.xlsx", "cannot be read as an xlsx"),
        (b"\xd0\xcf", "t.xls", "Save it as xlsx or CSV"),
    ],
)
def test_bad_tables(read, content, name, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(content, name)


def test_bad_workbooks(read):
    rows = [["id", "text"], [1, "a"]]
    with pytest.raises(UserError, match="all have these columns"):
        read(workbook(rows, rows), "t.xlsx")
    source, damaged = zipfile.ZipFile(io.BytesIO(workbook(rows))), io.BytesIO()
    with zipfile.ZipFile(damaged, "w") as archive:
        for name in source.namelist():
            archive.writestr(name, source.read(name)[: -150 if name.endswith("sheet2.xml") else None])
    with pytest.raises(UserError, match="cannot be read as an xlsx"):
        read(damaged.getvalue(), "t.xlsx")


def test_the_limit_on_unpacked_size(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_UNPACKED", 1 << 20)
    rows = [["id", "text"], *([str(number), f"{number}" + "a" * 30_000] for number in range(40))]
    text = "\n".join(map(",".join, rows)).encode()
    for name, content in {"t.csv": text, "t.csv.gz": gzip.compress(text), "t.xlsx": workbook(rows)}.items():
        with pytest.raises(UserError, match="over the limit of 1 MiB"):
            read(content, name)


def test_a_row_takes_little_more_memory_than_a_pointer_to_each_cell(tmp_path):
    rows = 20_000
    (tmp_path / "a.csv").write_text("system,score\n" + "".join(f"system{n % 20},{n % 5}.0\n" for n in range(rows)))
    tracemalloc.start()
    table = read_table(tmp_path / "a.csv", ["system", "score"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.where(rows - 1).endswith(f"row {rows + 1}") and table.columns["system"][-1] == "system19"
    assert peak < 50 * rows


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fairseq_divslt.storage.tables.MAX_ROWS", 2)
    (tmp_path / "a.csv").write_text("id\n1\n2\n3\n")
    with pytest.raises(UserError, match="over the limit of 2 rows"):
        read_table(tmp_path / "a.csv", ["id"])
