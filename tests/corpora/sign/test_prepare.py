import json
import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from miniatures import CHINESE, GERMAN, draw_frames, phoenix, write_video

from fairseq_divslt.cli import main
from fairseq_divslt.corpora.sign.clips import read_frames
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.file_frames import file_frames
from fairseq_divslt.corpora.sign.new_clips import open_clip
from fairseq_divslt.errors import UserError

TABLE = "prepare table --train t.csv --lang de --out out --input"


@pytest.fixture
def divslt(tmp_path, monkeypatch, capsys):
    """Runs a command in this process and an empty folder. Gives its output or, if it must fail, its message."""
    monkeypatch.chdir(tmp_path)

    def divslt(command, ok=True):
        before = sorted(tmp_path.rglob("*"))
        assert (main(shlex.split(command)) == 0) == ok, capsys.readouterr().err
        assert ok or sorted(tmp_path.rglob("*")) == before
        streams = capsys.readouterr()
        return streams.out if ok else streams.err

    return divslt


def table(*rows, header="id,clip,text", name="t.csv"):
    Path(name).write_text("\n".join([header, *rows]), encoding="utf-8")


def video(name, rate=25):
    """Of ten frames."""
    return write_video(Path(name), draw_frames(2), rate)


@pytest.mark.parametrize(
    ("folder", "sheet", "lang", "references", "pwb"),
    [
        ("phoenix14t", "DivSLT-DE.xlsx", "de", [42576, 3114, 3852], [17.98, 16.42]),
        # The paper has 110,406 for train: it has no clip that the sheet lacks, and these labels have one.
        ("csl-daily", "DivSLT-ZH.xlsx", "zh", [110406 - 5, 6462, 7056], [20.83, 21.04]),
    ],
)
@pytest.mark.slow
def test_table_2_of_the_paper(corpora, divslt, folder, sheet, lang, references, pwb):
    source = corpora / folder
    files = f"--train {source}/labels.train --valid {source}/labels.dev --test {source}/labels.test"
    divslt(f"prepare gfslt {files} --references {source / sheet} --lang {lang} --input gloss --out out")
    corpus = Corpus(Path("out"))
    assert [sum(len(clip.references) for clip in corpus.clips(split)) for split in corpus.splits] == references
    rows = Path("out/train.jsonl").read_text().splitlines()
    Path("out/train.jsonl").write_text(rows[0])  # the paper gives no pwb for train, where nearly all the time would go
    statistics = json.loads(divslt("stats out --json"))
    assert [statistics[split]["references"] for split in ("valid", "test")] == references[1:]
    assert [round(statistics[split]["pwb"], 2) for split in ("valid", "test")] == pwb


def test_statistics_worked_by_hand(divslt):
    table("a,X,Der Regen.,", "a,,der Schnee,model", "b,Y,der Wind,reviewed", header="id,gloss,text,author")
    table("c,X,der Nebel", header="id,gloss,text", name="test.csv")
    divslt(f"{TABLE} gloss --test test.csv")
    statistics = json.loads(divslt("stats out --json"))
    counts = ("clips", "references", "model_written", "vocabulary", "words", "oov", "singletons")
    assert [statistics["train"][name] for name in counts] == [2, 3, 1, 4, 6, 0, 3]
    assert [statistics["test"][name] for name in counts] == [1, 1, 0, 2, 2, 1, 2]
    assert divslt("stats out").splitlines()[1].split()[:4] == ["train", "2", "3", "1"]


def test_every_bad_clip_is_named_before_anything_is_written(divslt, tmp_path):
    Path("broken.mp4").write_bytes(video("good.mp4").read_bytes()[:300])
    table("a,good.mp4,x", "b,absent.mp4,y", "c,broken.mp4,z")
    absent, broken, hint = divslt(f"{TABLE} video", ok=False).splitlines()
    assert f"t.csv, row 3: {tmp_path}/absent.mp4 does not exist" in absent
    assert f"t.csv, row 4: {tmp_path}/broken.mp4 cannot be read (it is cut short" in broken
    assert "--skip-bad-clips" in hint
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.mp4", "good.mp4", "t.csv"]


@pytest.mark.parametrize("text", ["", " ", "..."])
@pytest.mark.parametrize("row", ["b,a.mp4,{}", "a,,{}"])
def test_an_empty_reference_is_named_by_its_own_row(divslt, row, text):
    video("a.mp4")
    table("a,a.mp4,x", row.format(text))
    message = divslt(f"{TABLE} video", ok=False)
    assert "t.csv, row 3: " in message
    assert "is empty" in message


def test_bad_clips_are_left_out_on_request_and_each_is_named(divslt, caplog):
    video("a.mp4")
    rows = ["a,a.mp4,eins", "b,a.mp4,zwei,9,10", "c,a.mp4,drei,0.2,0.1", "d,a.mp4,?"]
    table(*rows, *(f"e{n},absent.mp4,vier" for n in range(12)), header="id,clip,text,start,end")
    divslt(f"{TABLE} video --skip-bad-clips")
    corpus = Corpus(Path("out"))
    assert [clip.id for clip in corpus.clips("train")] == ["a"]
    assert corpus.spec.vocabulary.symbols[4:] == ["eins"]
    assert all(f"left out: t.csv, row {row}: " in caplog.text for row in range(3, 18))
    table("a,absent.mp4,eins", name="test.csv")
    assert "test.csv, row 2" in divslt(f"{TABLE} video --skip-bad-clips --test test.csv", ok=False)


def test_videos_are_brought_to_one_rate(divslt):
    for name, rate in (("a", 25), ("b", 50), ("c", 25)):
        video(f"{name}.mp4", rate)
    table("a,a.mp4,x", "b,b.mp4,y", "c,c.mp4,z")
    for option, lengths in (("", [10, 5, 10]), ("--frame-rate 50", [20, 10, 20])):
        divslt(f"{TABLE} video {option}")
        clips = Corpus(Path("out")).clips("train")
        assert [clip.length for clip in clips] == lengths
        assert [len(read_frames(clip, range(clip.length), 8)) for clip in clips] == lengths


def test_clips_may_move(divslt, tmp_path):
    video("old/x/a.mp4")
    video("old/y/b.mp4")
    table("a,x/a.mp4,x", "b,y/b.mp4,y")
    divslt(f"{TABLE} video --clips old")
    moved = Corpus(Path("out"), Path("old").rename(tmp_path / "new"))
    assert [len(read_frames(clip, [9], 8)) for clip in moved.clips("train")] == [1, 1]


def test_mistakes_in_features_and_options(divslt):
    for name, shape in (("a", (5, 3)), ("b", (4, 3)), ("c", (3, 5))):
        np.save(f"{name}.npy", np.ones(shape))
    table("a,a.npy,x", "b,b.npy,y", "c,c.npy,z")
    assert "c.npy has 5 features a frame, and other clips have 3" in divslt(f"{TABLE} features", ok=False)
    assert "Give --input features" in divslt(f"{TABLE} video", ok=False)
    assert "--frame-rate applies to" in divslt(f"{TABLE} gloss --frame-rate 25", ok=False)
    assert "--clips absent is not a folder" in divslt(f"{TABLE} features --clips absent", ok=False)
    assert "columns id, gloss, text" in divslt(f"{TABLE} gloss", ok=False)


def test_a_repeated_id_in_a_release_is_refused(divslt):
    table("a|X|x", "a|Y|y", header="name|orth|translation")
    assert "row 3: train/a came before" in divslt(f"{TABLE.replace('table', 'phoenix')} gloss", ok=False)


def test_a_test_clip_that_is_also_trained_on_is_refused_or_taken_out_of_train(divslt):
    Path("link.mp4").symlink_to(video("a.mp4"))
    table("a,a.mp4,x,0,0.2", "b,a.mp4,y,0.28,0.4", header="id,clip,text,start,end")
    table("c,link.mp4,z,0.04,0.3", header="id,clip,text,start,end", name="test.csv")
    message = divslt(f"{TABLE} video --test test.csv", ok=False)
    assert "t.csv, row 2: a is also in test (test.csv, row 2)" in message and "row 3" not in message
    divslt(f"{TABLE} video --test test.csv --skip-bad-clips")
    assert [[clip.id for clip in Corpus(Path("out")).clips(split)] for split in ("train", "test")] == [["b"], ["c"]]


def test_one_file_may_be_named_for_two_splits(divslt, caplog):
    video("a.mp4")
    table("a,a.mp4,x")
    divslt(f"{TABLE} video --test t.csv")
    assert "test is train once more" in caplog.text


def test_a_clip_without_glosses_is_not_trained_on_but_keeps_a_test_split_whole(divslt):
    for name in ("t.csv", "test.csv"):
        table(f"a{name}|X|x", f"b{name}||y", header="name|orth|translation", name=name)
    command = f"{TABLE.replace('table', 'phoenix')} gloss --test test.csv"
    assert "t.csv, row 3: no glosses" in divslt(command, ok=False)
    divslt(f"{command} --skip-bad-clips")
    assert [len(Corpus(Path("out")).clips(split)) for split in ("train", "test")] == [1, 2]


@pytest.mark.parametrize(("usual", "odd", "cure"), [(1, 400, "divide"), (400, 1, "multiply")])
def test_points_in_another_unit_are_refused_in_a_corpus_a_clip_and_a_recording(divslt, usual, odd, cure):
    for name, scale in (("a", odd), ("b", usual), ("c", usual)):
        np.save(f"{name}.npy", scale * np.random.default_rng(0).uniform(0.1, 0.9, (4, 543, 2)))
    table("a,a.npy,x", "b,b.npy,y", "c,c.npy,z")
    assert re.search(f"row 2: .*a.npy .*{cure} x", divslt(f"{TABLE} pose --skeleton mediapipe", ok=False))
    divslt(f"{TABLE} pose --skeleton mediapipe --skip-bad-clips")
    spec = Corpus(Path("out")).spec
    for read in (open_clip, lambda path, spec: list(file_frames(path, spec))):
        assert read(Path("b.npy"), spec)
        with pytest.raises(UserError, match=f"{cure} x by the picture's width"):
            read(Path("a.npy"), spec)
    table("a,a.npy,x")
    divslt(f"{TABLE} pose --skeleton mediapipe")
    with pytest.raises(UserError, match="of one are pixels, and of the other fractions"):
        Corpus(Path("out")).clips_for("train", spec)


def test_vocabularies_are_the_same_on_every_run(divslt, tmp_path):
    """A second process orders sets in another way."""
    rows = [f"{number},{gloss},{text}" for number, (gloss, text) in enumerate(GERMAN)]
    kinds = ("words", "characters", "sentencepiece --vocab-size 40")
    commands = [f"{TABLE} gloss --vocab {kind} --out {number}" for number, kind in enumerate(kinds)]
    table(*rows, header="id,gloss,text")
    program = f"from fairseq_divslt.cli import main\nfor command in {commands}: main(command.split())"
    subprocess.run([sys.executable, "-c", program], env={**os.environ, "PYTHONHASHSEED": "random"}, check=True)
    table(*random.Random(0).sample(rows, len(rows)), header="id,gloss,text")
    for number, command in enumerate(commands):
        theirs = (manifest := tmp_path / f"{number}/divslt.json").read_bytes()
        divslt(command)
        assert manifest.read_bytes() == theirs
        spec = Corpus(manifest.parent).spec
        assert spec.vocabulary.decode(spec.encode("Am Montag: Böen!")) == "am montag böen"


def test_chinese_goes_by_characters(divslt):
    table(f"a,{','.join(CHINESE[0])}", header="id,gloss,text")
    divslt(f"{TABLE} gloss --lang zh")
    assert set(Corpus(Path("out")).spec.vocabulary.symbols[4:]) == set("我很喜欢苹果")
    divslt(f"{TABLE} gloss --lang zh --no-normalise")
    assert "。" in Corpus(Path("out")).spec.vocabulary.symbols


def test_a_folder_without_authors_or_a_frame_rate_is_read(divslt):
    video("a.mp4")
    table("a,a.mp4,x", "a,,y")
    divslt(f"{TABLE} video")
    row, manifest = (json.loads(Path("out", name).read_text()) for name in ("train.jsonl", "divslt.json"))
    del row["authors"], manifest["spec"]["frame_rate"]
    Path("out/train.jsonl").write_text(json.dumps(row))
    Path("out/divslt.json").write_text(json.dumps(manifest))
    [clip] = Corpus(Path("out")).clips("train")
    assert clip.authors == ["corpus", "corpus"]
    assert len(read_frames(clip, range(clip.length), 8)) == 10


def test_the_root_that_the_user_named_is_the_one_that_can_be_moved(divslt, tmp_path):
    video("old/videos/a.mp4")
    table("1,videos/a.mp4,Regen")
    divslt(f"{TABLE} video --clips old")
    (clip,) = Corpus(Path("out"), Path("new")).clips("train")
    assert clip.path == "new/videos/a.mp4"


def test_a_releases_frame_folders_are_not_labelled_with_another_rate(divslt, tmp_path):
    prepare = f"prepare {phoenix(tmp_path).arguments('video')} --out out --frame-rate"
    assert "at 25 frames a second" in divslt(f"{prepare} 12.5", ok=False)
    divslt(f"{prepare} 25")
