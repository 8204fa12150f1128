import gzip
import pickle
import shlex
import shutil

import miniatures
import numpy as np
import pytest
from miniatures import CHINESE, ENGLISH, GERMAN, SPLITS, clip_features, clip_length, draw_frames

from fairseq_divslt.cli import main
from fairseq_divslt.corpora.sign.clips import read_features, read_frames
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.sign.readers.clip_tables import read_clip_table
from fairseq_divslt.corpora.sign.readers.releases import RELEASES
from fairseq_divslt.corpora.sign.readers.split_files import SplitFile
from fairseq_divslt.errors import UserError

PHOENIX = "phoenix14t/PHOENIX-2014-T-release-v3/PHOENIX-2014-T/annotations/manual/PHOENIX-2014-T.{}.corpus.csv"


def prepare(arguments, out):
    assert main(["prepare", *shlex.split(arguments), "--out", str(out)]) == 0
    return Corpus(out)


def read(form, path, input_kind, split="train", root=None):
    return RELEASES.get(form, read_clip_table)(SplitFile(path, split, input_kind, root))


@pytest.mark.parametrize(
    ("build", "input_kind", "texts", "rate"),
    [
        (miniatures.phoenix, "video", [text for _, text in GERMAN], 25),
        (miniatures.csl_daily, "video", [text for _, text in CHINESE], 30),
        (miniatures.how2sign, "video", ENGLISH, 24),
        (miniatures.how2sign, "features", ENGLISH, None),
        (miniatures.signjoey, "features", [f"{text} ." for _, text in GERMAN], None),
    ],
)
def test_each_release_gives_each_clip_its_frames_and_references(tmp_path, build, input_kind, texts, rate):
    release = build(tmp_path / "with space")
    corpus = prepare(release.arguments(input_kind), tmp_path / "out")
    assert corpus.spec.frame_rate == rate
    for split, numbers in SPLITS.items():
        for clip, number in zip(corpus.clips(split), numbers, strict=True):
            assert (clip.references[0], clip.length) == (texts[number], clip_length(number))
            assert clip.authors == ["corpus"] + ["reviewed"] * (5 if release.sheet else 0)
            if input_kind == "features":
                assert np.array_equal(read_features(clip), clip_features(number))
                continue
            drawn = draw_frames(number, (64, 36) if release.format == "how2sign" else (42, 52))
            found = np.stack(read_frames(clip, range(clip.length), 32)).astype(int)
            distances = np.abs(found[:, None] - np.stack([frame.resize((32, 32)) for frame in drawn])).mean((2, 3, 4))
            assert np.abs(distances.argmin(axis=1) - range(clip.length)).max() <= 1  # the dot moves under a pixel


@pytest.mark.parametrize(
    ("build", "labels"), [(miniatures.phoenix, GERMAN), (miniatures.csl_daily, CHINESE), (miniatures.signjoey, GERMAN)]
)
def test_glosses(tmp_path, build, labels):
    corpus = prepare(build(tmp_path).arguments("gloss"), tmp_path / "out")
    assert [clip.gloss for split in SPLITS for clip in corpus.clips(split)] == [gloss for gloss, _ in labels]


def test_features_from_a_pickle_move_with_the_prepared_folder(tmp_path):
    arguments = miniatures.signjoey(tmp_path / "release").arguments("features")
    prepare(arguments, tmp_path / "out")
    prepare(arguments, tmp_path / "out")
    shutil.rmtree(tmp_path / "release")
    moved = Corpus((tmp_path / "out").rename(tmp_path / "moved"))
    assert np.array_equal(read_features(moved.clips("test")[1]), clip_features(7))


def test_phoenix_splits_go_by_the_file_name(tmp_path):
    release = miniatures.phoenix(tmp_path)
    assert read("phoenix", release.files["valid"], "gloss", "train")[0].id.startswith("dev/")
    renamed = release.files["valid"].rename(tmp_path / "mine.csv")
    [clip, _] = read("phoenix", renamed, "pose", "valid", tmp_path)
    assert clip.id == "dev/05April_2010_Thursday_heute-6694"
    assert clip.path == str(tmp_path / "05April_2010_Thursday_heute-6694.pose")


def test_csl_daily_names_its_unlabelled_clip_and_missing_labels(tmp_path, caplog):
    listing = miniatures.csl_daily(tmp_path).files["train"]
    assert len(read("csl-daily", listing, "gloss")) == 4
    assert "row 10: S000005_P0004_T00 has no sentence" in caplog.text
    listing.with_name("csl2020ct_v2.pkl").unlink()
    with pytest.raises(UserError, match=r"csl2020ct_v2\.pkl does not exist"):
        read("csl-daily", listing, "gloss")
    listing.write_text("name|split\na|val\n")
    with pytest.raises(UserError, match="row 2: the split is 'val'"):
        read("csl-daily", listing, "gloss")


def test_gfslt_and_uni_sign(tmp_path):
    entries = {
        "dev/a": {"gloss": "X Y", "text": "scho\u0308n ", "imgs_path": ["dev/a/images0001.png"]},
        "b": {"gloss": ["他", "4"], "text": "他四岁。", "video_path": "b.mp4"},
    }
    (path := tmp_path / "labels.dev").write_bytes(gzip.compress(pickle.dumps(entries)))
    assert [(c.id, c.gloss, c.references, c.path) for c in read("gfslt", path, "video")] == [
        ("dev/a", "X Y", ["schön"], str(tmp_path / "dev/a")),
        ("b", "他 4", ["他四岁。"], str(tmp_path / "b.mp4")),
    ]
    assert read("gfslt", path, "features")[0].path == str(tmp_path / "dev/a.npy")


@pytest.mark.parametrize(
    ("form", "input_kind", "content", "message"),
    [
        ("gfslt", "gloss", [], "not a GFSLT"),
        ("gfslt", "gloss", {"a": {"gloss": "X"}}, r"entry 1 \(a\): has no text"),
        ("gfslt", "gloss", {"a": {"text": "x", "gloss": 1.5}}, "holds a float"),
        ("gfslt", "video", {"a": {"text": "x"}}, "neither imgs_path nor video_path"),
        ("signjoey", "gloss", {"a": {}}, "not a SignJoey"),
        ("signjoey", "gloss", ["a"], "entry 1: has no name"),
        ("signjoey", "features", [{"name": "a", "text": "x", "sign": np.zeros((1, 1))}], "placeholder"),
    ],
)
def test_bad_pickles(tmp_path, form, input_kind, content, message):
    (tmp_path / "labels").write_bytes(pickle.dumps(content))
    with pytest.raises(UserError, match=f"labels.*{message}"):
        read(form, tmp_path / "labels", input_kind)


def read_rows(folder, rows, header="id,clip,text,start,end,author"):
    (folder / "t.csv").write_text(f"{header}\n{rows}\n", encoding="utf-8")
    return read("table", folder / "t.csv", "video")


def test_a_table_gathers_the_references_of_an_id(tmp_path):
    a, b = read_rows(tmp_path, '007,v\\a.mp4,x,"83,5",1:24.5\nNA,b.mp4,y\n007,,z,,,model\n007,v\\a.mp4,w')
    assert (a.id, a.references, a.authors) == ("007", ["x", "z", "w"], ["corpus", "model", "corpus"])
    assert (a.path, a.start, a.end) == (str(tmp_path / "v/a.mp4"), 83.5, 84.5)
    assert (b.id, b.start, b.end) == ("NA", None, None)


def test_a_file_name_with_decomposed_accents_is_found(tmp_path):
    (tmp_path / "scho\u0308n.mp4").touch()
    assert (tmp_path / read_rows(tmp_path, "a,scho\u0308n.mp4,x")[0].path).exists()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (",a.mp4,x", "row 2: the id is empty"),
        ("a,,x", "row 2: the clip of a is empty"),
        ("a,a.mp4,x\na,b.mp4,y", "row 3: a came before with another clip"),
        ("a,a.mp4,x,,,me", "row 2: the author is 'me'"),
        *((f"a,a.mp4,x,{time}", "row 2: .* is not a time") for time in ("-1", "nan", "1e999", "0:0:1:12", "soon")),
    ],
)
def test_bad_rows(tmp_path, rows, message):
    with pytest.raises(UserError, match=f"t.csv, {message}"):
        read_rows(tmp_path, rows)


@pytest.mark.parametrize(("input_kind", "length"), [("video", 2), ("pose", 86), ("gloss", 11)])
def test_the_real_phoenix_sample(corpora, tmp_path, input_kind, length):
    arguments = f"phoenix --train {corpora / PHOENIX.format('test')} --test {corpora / PHOENIX.format('test')}"
    if input_kind == "pose":
        pytest.importorskip("pose_format")
        arguments += f" --clips {corpora}/phoenix14t"
    [clip] = prepare(f"{arguments} --lang de --input {input_kind}", tmp_path / "out").clips("test")
    assert (clip.id, clip.signer, clip.length) == ("test/25October_2010_Monday_tagesschau-17", "Signer01", length)


def test_the_real_signjoey_sample_agrees_with_uni_sign(corpora):
    ours = read("signjoey", corpora / "csl-daily/csl-daily.dev", "gloss")
    theirs = read("gfslt", corpora / "csl-daily/labels.dev", "gloss")
    assert len(ours) == 1077
    assert {c.id: (c.gloss, c.references) for c in ours} == {c.id: (c.gloss, c.references) for c in theirs}
