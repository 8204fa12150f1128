import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from miniatures import write_video
from PIL import Image
from recording_files import divslt, prepare, write_blank, write_elan

from fairseq_divslt.backends.sign import _spelling
from fairseq_divslt.corpora.sign.clips import read_frames, read_pictures
from fairseq_divslt.corpora.sign.corpus import Clip, Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.inputs import read_sign_corpus
from fairseq_divslt.human_eval.items import convert
from fairseq_divslt.media.elan import read_elan
from fairseq_divslt.text.vocabulary import Vocabulary

SRT = "1\n00:00:01,000 --> 00:00:02,000\nRain.\n\n2\n00:00:03,000 --> 00:00:04,500\nWind.\n"
DIALOGUE = {
    "Translation A": ("ana", [(0, 2000, "It rains.")]),
    "Translation B": ("ben", [(1000, 3000, "Does it?")]),
    "Gloss right A": ("ana", [(100, 600, "NOW"), (700, 1500, "RAIN"), (4000, 4500, "STRAY")]),
    "Gloss left A": ("ana", [(750, 1450, "RAIN")]),
    "Gloss right B": ("ben", [(1200, 1900, "TRUE")]),
}


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_blank(tmp_path / "lab/talk.mp4")
    return Path("lab")


def clips(flags=""):
    return prepare(f"recordings --train lab {flags}")["train"]


def test_subtitles_cut_the_video_beside_them(lab, caplog):
    (lab / "talk.en.srt").write_text(SRT)
    (lab / "._talk.srt").write_bytes(b"\0\5")
    write_blank(lab / "forgotten.MOV")
    assert [(c.id, c.references, c.length) for c in clips()] == [("talk-1", ["Rain."], 10), ("talk-2", ["Wind."], 15)]
    assert "forgotten.MOV has no annotated sentence" in caplog.text
    (lab / "talk.de.srt").write_text(SRT.replace("Rain", "Regen"))
    with pytest.raises(UserError, match=r"--text-tier from: 'de' \(2 annotations\), 'en'"):
        clips()
    assert clips("--text-tier de")[0].references == ["Regen."]


def test_subtitles_may_be_packed_or_saved_as_text_and_glosses_keep_their_brackets(lab):
    (lab / "talk.en.srt.txt").write_text(SRT.replace("Rain.", "[Music] Rain."))
    (lab / "talk.signs.srt.gz").write_bytes(gzip.compress(SRT.replace("Rain.", "[MG] RAIN").encode()))
    first, _ = clips("--gloss-tier signs")
    assert (first.references, first.gloss) == (["Rain."], "[MG] RAIN")


def test_each_signer_gets_their_video_and_their_timed_glosses(lab, caplog):
    for name in ("cam ana.mp4", "cam_ben.mp4"):
        write_blank(lab / name)
    write_elan(lab / "talk.eaf", DIALOGUE, ["cam_ben.mp4", "cam%20ana.mp4"], offset=500)
    ana, ben = clips("--gloss-tier gloss*")
    assert (Path(ana.path).name, ana.signer, ana.start, ana.end) == ("cam ana.mp4", "ana", 0.5, 2.5)
    assert (ana.gloss, ana.gloss_times) == ("NOW RAIN", [[0.1, 0.6], [0.7, 1.5]])
    assert (Path(ben.path).name, ben.gloss, ben.gloss_times) == ("cam_ben.mp4", "TRUE", [[0.2, 0.9]])
    assert "Gloss right A at 4.000 s: this gloss is in no sentence" in caplog.text
    (lab / "cam_ben.mp4").unlink()
    with pytest.raises(UserError, match=r"(?s)not found\. Put cam_ben, .*--skip-bad-clips"):
        clips()
    assert [clip.signer for clip in clips("--skip-bad-clips")] == ["ana"]
    assert "left out: " in caplog.text


def test_tiers_without_times_take_their_parents(lab):
    document = write_elan(lab / "talk.eaf", {"Utterance": ("ana", [(1000, 3000, "u1")])})
    document.add_linguistic_type("translation", "Symbolic_Association", timealignable=False)
    for name, text in (("English", "Rain."), ("Also English", "It rains.")):
        document.add_tier(name, "translation", parent="Utterance")
        document.add_ref_annotation(name, "Utterance", 2000, text)
    document.add_tier("Signs", parent="Utterance")
    document.tiers["Signs"][1].update({"a91": ("a2", "RAIN", "a90", None), "a90": ("a2", "NOW", None, None)})
    document.add_tier("Halves", parent="Utterance")
    document.timeslots["ts9"] = None
    document.tiers["Halves"][0].update({"a92": ("ts2", "ts9", "x", None), "a93": ("ts9", "ts3", "y", None)})
    document.to_file("lab/talk.eaf")
    (clip,) = clips("--text-tier translation --gloss-tier Signs")
    assert (clip.references, clip.signer, clip.start, clip.end) == (["Rain.", "It rains."], "ana", 1, 3)
    assert (clip.gloss, clip.gloss_times) == ("NOW RAIN", [[0, 1], [1, 2]])
    assert [(cue.start, cue.end) for cue in read_elan(lab / "talk.eaf")[0][-1].cues] == [(1, 2), (2, 3)]


def test_a_missing_tier_a_missing_video_and_a_damaged_file_are_named(lab):
    write_elan(lab / "other.eaf", DIALOGUE, ["lost.mp4"])
    with pytest.raises(UserError, match=r"other\.eaf: there is no tier 'Text'.*'Translation A' \(1 annotations\)"):
        clips("--text-tier Text")
    with pytest.raises(UserError, match=r"other\.eaf: its video file is not found\. Put lost or other, .* --clips"):
        clips()
    write_blank(Path("disk/day1/lost.mp4"))
    with pytest.raises(UserError, match=r"lost\.mp4 shows both signers"):
        clips("--clips disk")
    assert len(clips("--clips disk --allow-overlaps")) == 2
    (lab / "other.eaf").write_text("<ANNOTATION_DOCUMENT")
    with pytest.raises(UserError, match=r"other\.eaf: it is cut short"):
        clips()


def test_overlapping_cues_are_refused_unless_allowed(lab):
    (lab / "talk.srt").write_text(SRT.replace("03,000", "01,500"))
    with pytest.raises(UserError, match=r"talk\.srt, cue 2 overlaps cue 1 by 0\.50 seconds.*--allow-overlaps"):
        clips()
    assert [clip.length for clip in clips("--allow-overlaps")] == [10, 30]


def test_several_folders_are_split_by_recording(lab):
    (lab / "talk.srt").write_text(SRT)
    for frames, day in enumerate(("day2", "day3"), 51):
        write_blank(shutil.copytree(lab, Path(day)) / "talk.mp4", frames)
    splits = prepare("recordings --train lab day2 day3 --split-by recording")
    folders = sorted([clip.id.split("/")[0] for clip in members] for members in splits.values())
    assert folders == [["day2"] * 2, ["day3"] * 2, ["lab"] * 2]


def corpus_of(lab, *files):
    """Each file is its tiers, as `name|signer|text` with semicolons between. Their annotations follow each other."""
    for number, file in enumerate(files):
        tiers = [tier.split("|") for tier in file.split(";")]
        spans = [(1000 * n, 1000 * n + 900 + number) for n in range(len(tiers))]
        described = {
            name: (signer, [(*span, text)] if text else [])
            for span, (name, signer, text) in zip(spans, tiers, strict=True)
        }
        write_elan(lab / f"{number}.eaf", described, ["talk.mp4"])


@pytest.mark.parametrize(
    ("files", "references"),
    [
        (["Traducción|ana|one;Glosa|ana|ONE", "Traducción|ben|;Glosa|ben|TWO"], ["one"]),
        (["Translation (Ana)|ana|one;Translation S2|ben|two", "translation|eva|three"], ["one", "two", "three"]),
        (["Translation||one;Translation notes|me|odd;Mouth|ana|wa"], ["one"]),
        (["English|ana|one;Notes||", "english|ben|two"], ["one", "two"]),
    ],
)
def test_the_default_tier_is_one_for_the_whole_corpus(lab, files, references, caplog):
    corpus_of(lab, *files)
    caplog.set_level("INFO")
    assert [text for clip in clips() for text in clip.references] == references
    assert "translations: '" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        ["English|ana|one", "Mouthing|ben|wa"],
        ["Translation_de|ana|eins", "Translation_en|ben|two"],
        ["Translation|ana|;Signs|ana|ONE"],
        ["ID-gloss|ana|ONE"],
        ["Translation 1|ana|one;Translation 2|Ana|eins"],
        ["Translation|ana|one;Meaning|ben|two"],
    ],
)
def test_a_tier_that_may_hold_something_else_is_not_taken_by_default(lab, files):
    corpus_of(lab, *files)
    with pytest.raises(UserError, match="say which tier holds the translations"):
        clips("--skip-bad-clips")


def test_a_file_needs_one_of_the_named_tiers_and_not_all(lab):
    corpus_of(lab, "Text A|ana|one;Text B|ben|two", "Text A|eva|three", "Free|kim|four")
    with pytest.raises(UserError, match=r"2\.eaf has none of the chosen tiers\. Repeat --text-tier .*'Free'"):
        clips("--text-tier Text?A --text-tier Text?B")
    assert len(clips("--text-tier Text* --skip-bad-clips")) == 3
    assert len(clips("--text-tier Text* --text-tier free")) == 4
    corpus_of(lab, "Text|ana|one;TEXT|ana|ONE", "text|eva|two", "Text|kim|three")
    assert [clip.references for clip in clips("--text-tier Text")] == [["one"], ["two"], ["three"]]


def test_a_camera_is_never_guessed_even_if_only_one_is_there(lab):
    write_elan(lab / "s.eaf", {"Translation": ("ana", [(0, 1000, "one")])}, ["talk.mp4", "side.mp4"])
    with pytest.raises(UserError, match=r"which of talk\.mp4, side\.mp4 shows ana\? Give --tier-table"):
        clips("--skip-bad-clips")


def test_a_table_gives_tiers_their_signers_and_videos(lab):
    tiers = {name: (None, annotations) for name, (_, annotations) in DIALOGUE.items()}
    write_elan(lab / "day1.eaf", tiers, ["day1_wide.mp4", "day1_l.mp4", "day1_r.mp4"], offset=500)
    write_elan(lab / "day2.eaf", tiers)
    for name in ("day1_l.mp4", "day1_r.mp4", "day2_l.MOV", "day2_r.mp4"):
        write_blank(lab / name)
    Path("t.csv").write_text("File;Tier;Signer;Video\nday2;* A;eva;\n;* a;ana;*_l\n;* B;;*_r.mp4\n")
    found = clips("--text-tier Translation* --gloss-tier Gloss* --tier-table t.csv")
    assert [(Path(clip.path).name, clip.signer, clip.start, clip.gloss) for clip in found] == [
        ("day1_l.mp4", "ana", 0.5, "NOW RAIN"),
        ("day1_r.mp4", "", 1.5, "TRUE"),
        ("day2_l.MOV", "eva", 0, "NOW RAIN"),
        ("day2_r.mp4", "", 1, "TRUE"),
    ]
    Path("t.csv").write_text("tier,camera\n*,talk\n")
    with pytest.raises(UserError, match="no row gives a signer or a video"):
        clips("--tier-table t.csv")


def test_a_pattern_finds_the_signer_in_a_name_and_crops_a_shared_video(lab, caplog):
    caplog.set_level("INFO")
    picture = Image.new("RGB", (64, 32), "red")
    picture.paste("blue", (32, 0, 64, 32))
    write_video(lab / "Ana_Bo_1.mp4", [picture] * 50, rate=10)
    write_elan(lab / "Ana_Bo_1.eaf", {name: (None, annotations) for name, (_, annotations) in DIALOGUE.items()})
    rows = ["tier=*A,file={signer}_*,crop=left", "tier=*B,file=*_{x}_1,signer=Dr{x},crop=16x8+40+4", "tier=C,signer=c"]
    flags = f"--text-tier Translation* --gloss-tier Gloss* --tier-pattern {' --tier-pattern '.join(rows)}"
    found = clips(flags)
    assert [(clip.signer, clip.gloss) for clip in found] == [("Ana", "NOW RAIN"), ("DrBo", "TRUE")]
    assert "Ana is cut from Ana_Bo_1.mp4 (left)" in caplog.text and "signer=c' fits no tier" in caplog.text
    assert [next(read_pictures(clip)).size for clip in found] == [(32, 32), (16, 8)]
    Path("rated.mp4").write_bytes(convert(read_sign_corpus(Corpus(Path("data")), "train").sources[1]).content)
    assert next(read_pictures(Clip("", [], "rated.mp4"))).size == (16, 8)
    divslt("cache frames data --frame-size 7 --out cached")
    for folder in ("data", "cached"):
        colours = [read_frames(clip, [0], 8).mean((0, 1, 2)) for clip in Corpus(Path(folder)).clips("train")]
        assert np.allclose(colours, [(255, 0, 0), (0, 0, 255)], atol=20)
    with pytest.raises(UserError, match=r"16x8\+50\+4 reaches outside its 64x32 pixels"):
        clips(flags.replace("+40", "+50"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("*_A,*_left", "write pairs such as"),
        ("tier=A,camera=b", "write pairs such as"),
        ("tier=*,video={x}", "{x} stands for nothing"),
        ("crop=middle", "'middle' is no crop"),
        ("crop=left --input pose", "only video can be cropped"),
    ],
)
def test_a_mistaken_pattern_is_named(flags, message):
    with pytest.raises(UserError, match=message):
        clips(f"--tier-pattern {flags}")


def test_a_question_stays_one_unless_the_text_is_to_be_normalised(lab):
    (lab / "talk.srt").write_text(SRT.replace("Rain.", question := "¿Wind, or 3.5 l'eau?"))
    for flags, written, size in (("", question, 8), ("--normalise", "wind or 3 5 l eau", 6)):
        clips(flags)
        spec = Corpus(Path("data")).spec
        assert (spec.vocabulary.decode(spec.encode(question)), len(spec.vocabulary.stored["symbols"])) == (
            written,
            size,
        )


def test_videos_of_one_name_are_told_apart_by_their_folders_or_by_the_table(lab):
    (lab / "talk.srt").write_text(SRT)
    for folder in ("disk/a", "disk/b"):
        write_blank(Path(folder, "talk.mp4"))
    with pytest.raises(UserError, match=r"which of .*a/talk\.mp4, .*b/talk\.mp4"):
        clips("--clips disk")
    Path("t.csv").write_text("tier,video\n*,b/*\n")
    assert clips("--clips disk --tier-table t.csv")[0].path.endswith("disk/b/talk.mp4")
    write_blank(Path("disk/lab/talk.mp4"))
    assert clips("--clips disk")[0].path.endswith("disk/lab/talk.mp4")


@pytest.mark.parametrize("kind", ["video", "gloss"])
def test_copies_of_an_annotation_file_stay_with_their_original(lab, kind):
    def annotate(path, video, text):
        write_elan(path, {"Text": ("ana", [(0, 1000, text)]), "Gloss": ("ana", [(0, 1000, "G")])}, [video])

    for name in "abc":
        write_blank(lab / f"{name}.mp4")
        annotate(lab / f"{name}.eaf", f"{name}.mp4", name)
    annotate(lab / "corrected.eaf", "a.mp4", "a again")
    shutil.copy(lab / "b.eaf", lab / "Copy of b.eaf")
    (lab / "backup").mkdir()
    for name in ("c.eaf", "c.mp4"):
        shutil.copy(lab / name, lab / "backup")
    flags = f"--text-tier Text --gloss-tier Gloss --input {kind}"
    splits = prepare(f"recordings --train lab --split-by recording {flags}")
    assert sorted([clip.id for clip in split] for split in splits.values()) == [
        ["a-1", "corrected-1"],
        ["b-1"],
        ["c-1"],
    ]
    for test in ("corrected.eaf", "backup"):
        with pytest.raises(UserError, match="is also in test"):
            prepare(f"recordings --train lab/a.eaf lab/c.eaf --test lab/{test} {flags}")


def test_each_signer_of_the_real_dgs_corpus_is_cut_from_their_own_camera(corpora):
    write_video(blank := Path("blank.mp4"), [Image.new("RGB", (16, 16))] * 405, rate=1)
    Path("videos").mkdir()
    for file in corpora.glob("dgs/elan/*.eaf"):
        for camera in ("1c", "1a1", "1b1"):
            shutil.copy(blank, f"videos/{file.stem}_{camera}.mp4")
    command = (
        f"recordings --train {corpora}/dgs/elan --clips videos --text-tier Deutsche_Übersetzung_* --skip-bad-clips"
    )
    with pytest.raises(UserError, match="shows ber-36"):
        prepare(command)
    found = prepare(f"{command} --gloss-tier Lexem_Gebärde_* --tier-pattern tier=*_{{x}},video=*_1{{x}}1")["train"]
    cameras = {(clip.signer, clip.path.rpartition("_")[2]) for clip in found}
    assert cameras == {("ber-36", "1a1.mp4"), ("ber-38", "1a1.mp4"), ("ber-42", "1b1.mp4")}


def test_the_real_sentences_and_signs_of_aec(lab, corpora, caplog):
    for tier in ("SENTENCE", "SIGN"):
        for path in corpora.glob(f"aec/SRT/SRT_{tier}/*.srt"):
            shutil.copy(path, lab / f"{path.stem}.{tier.lower()}.srt")
    sentences = clips("--input gloss --text-tier sentence --gloss-tier sign --skip-bad-clips")
    assert "5 of 270 clips are left out" in caplog.text  # their text is only punctuation
    assert len(sentences) == 63 + 207 - 5 - caplog.text.count("no glosses")
    signs = clips("--input gloss --text-tier sign --gloss-tier sign --allow-overlaps --skip-bad-clips")
    assert len(signs) == 823 + 1498 - 3 - 25  # less the empty cues, and those of punctuation alone


def test_a_stream_commits_a_word_before_its_mark_but_no_opening_mark_alone():
    vocabulary = Vocabulary.learn(["¿Rain, then?"], "words", marks=True)
    spelling, tokens = _spelling(vocabulary), vocabulary.encode("¿Rain, then?")
    assert [spelling.is_word_end(tokens, end) for end in range(1, 6)] == [False, True, True, True, True]
    assert [spelling.is_stop(token) for token in tokens] == [False] * 4 + [True]
