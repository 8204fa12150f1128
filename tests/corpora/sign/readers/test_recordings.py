import shutil
from pathlib import Path

import pytest
from recording_files import prepare, write_blank, write_elan

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.elan import read_elan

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
    with pytest.raises(UserError, match=r"only cam ana\.mp4 is found"):
        clips()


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
    with pytest.raises(UserError, match=r"other\.eaf has no tier 'Text'.*'Translation A' \(1 annotations\)"):
        clips("--text-tier Text")
    with pytest.raises(UserError, match=r"other\.eaf: its video file is not found\. Put lost or other, .* --clips"):
        clips()
    write_blank(Path("disk/day1/lost.mp4"))
    assert len(clips("--clips disk")) == 2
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
    for copy in ("day2", "day3"):
        shutil.copytree(lab, copy)
    splits = prepare("recordings --train lab day2 day3 --split-by recording")
    folders = sorted([clip.id.split("/")[0] for clip in members] for members in splits.values())
    assert folders == [["day2"] * 2, ["day3"] * 2, ["lab"] * 2]


def test_the_real_sentences_and_signs_of_aec(lab, corpora, caplog):
    for tier in ("SENTENCE", "SIGN"):
        for path in corpora.glob(f"aec/SRT/SRT_{tier}/*.srt"):
            shutil.copy(path, lab / f"{path.stem}.{tier.lower()}.srt")
    sentences = clips("--input gloss --text-tier sentence --gloss-tier sign --skip-bad-clips")
    assert len(sentences) == 63 + 207 - 5
    assert "5 of 270 clips are left out" in caplog.text  # their text is only punctuation
    signs = clips("--input gloss --text-tier sign --gloss-tier sign --allow-overlaps --skip-bad-clips")
    assert len(signs) == 823 + 1498 - 3 - 25  # less the empty cues, and those of punctuation alone
