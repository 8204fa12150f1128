import gzip
import os
from pathlib import Path

import pytest
from fairseq import options
from fairseq_cli import preprocess

from fairseq_divslt.corpora.text.parallel import TextSettings, prepare_parallel, source_pipeline
from fairseq_divslt.errors import UserError

RAW = TextSettings("en", "ja", "moses", "mecab")
ENGLISH, JAPANESE = 'I don\'t like cats.\nHe said "no",\u2028twice.\n', "私は猫が嫌いです。\n彼は二度断った。\n"


def prepare(folder, english=ENGLISH, japanese=JAPANESE, size=80, drop_empty=False):
    folder.mkdir(exist_ok=True)
    (folder / "text.en.gz").write_bytes(gzip.compress(english.encode()))
    (folder / "text.ja").write_bytes(japanese.encode())
    prepare_parallel({"train": (folder / "text.en.gz", folder / "text.ja")}, RAW, size, drop_empty, folder / "bin")
    return {path.name: path.read_bytes() for path in (folder / "bin").iterdir()}


def test_the_data_bin_is_what_fairseq_preprocess_makes_of_the_tokenised_text(tmp_path, monkeypatch):
    ours = prepare(tmp_path, size=0)
    (tmp_path / "words.en").write_text('I don \'t like cats .\nHe said " no " , twice .\n')
    (tmp_path / "words.ja").write_text("私 は 猫 が 嫌い です 。\n彼 は 二 度 断っ た 。\n")
    monkeypatch.chdir(tmp_path)
    flags = "-s en -t ja --trainpref words --joined-dictionary --padding-factor 1 --destdir stock"
    preprocess.main(options.get_preprocessing_parser().parse_args(flags.split()))
    for name in ("dict.en.txt", "dict.ja.txt", "train.en-ja.en.bin", "train.en-ja.ja.bin", "train.en-ja.ja.idx"):
        assert ours[name] == (tmp_path / "stock" / name).read_bytes()


def test_subwords_are_the_same_on_every_run_however_the_file_was_saved(tmp_path):
    assert prepare(tmp_path / "clean") == prepare(
        tmp_path / "windows", "\ufeff" + ENGLISH.replace("\n", "\r\n") + "\r\n"
    )
    pipeline = source_pipeline(tmp_path / "clean/bin")
    assert pipeline.decode(pipeline.encode('I said "cats don\'t".')) == 'I said "cats don\'t".'


@pytest.mark.parametrize(
    ("english", "message"),
    [
        (ENGLISH + "More.\n", r"text.ja ends before line 3 of .*text.en.gz"),
        ("One.\n\n", r"text.en.gz, line 2: empty"),
    ],
)
def test_misaligned_files_are_named_and_leave_no_output(tmp_path, english, message):
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, english)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["text.en.gz", "text.ja"]


def test_pairs_with_an_empty_side_are_dropped_on_request_and_counted(tmp_path, caplog):
    assert prepare(tmp_path / "gap", ENGLISH + "\n", JAPANESE + "余り\n", drop_empty=True) == prepare(
        tmp_path / "clean"
    )
    assert "left out 1 pairs" in caplog.text


def test_a_second_data_bin_takes_the_firsts_vocabulary(tmp_path):
    first = prepare(tmp_path / "first")
    assert prepare(tmp_path / "same", size=tmp_path / "first/bin") == first
    other = prepare(tmp_path / "other", "Zebras.\n", "縞馬。\n", size=tmp_path / "first/bin")
    assert (other["dict.ja.txt"], other["sentencepiece.model"]) == (first["dict.ja.txt"], first["sentencepiece.model"])
    with pytest.raises(UserError, match="was not made by"):
        prepare(tmp_path / "wrong", size=tmp_path)


def test_pipes_give_what_files_give(tmp_path):
    pipes = []
    for text in (ENGLISH, JAPANESE):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        pipes.append(Path(f"/dev/fd/{reading}"))
    prepare_parallel({"train": pipes}, RAW, 80, False, tmp_path / "piped")
    assert {path.name: path.read_bytes() for path in (tmp_path / "piped").iterdir()} == prepare(tmp_path / "files")


def test_xml_is_not_taken_for_sentences(tmp_path):
    with pytest.raises(UserError, match="Convert it with `divslt simul gather`"):
        prepare(tmp_path, '<?xml version="1.0"?>\n<seg id="1">Cats.</seg>\n')
