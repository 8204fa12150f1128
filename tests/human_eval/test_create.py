import json
import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from human_eval.helpers import write_clip, write_lines, write_table, write_tone

from fairseq_divslt.cli import main
from fairseq_divslt.human_eval.campaign import new_campaign
from fairseq_divslt.human_eval.protocols import XSTS

CREATE = "create --protocol xsts --raters 5 --out study.db"


def write_generated(name, rows):
    """`rows` are (number, source, reference, hypotheses), in fairseq's order."""
    lines = ["2024-01-01 | INFO | fairseq_cli.generate | loading"]
    for number, source, reference, hypotheses in rows:
        lines += [f"S-{number}\t{source}"] * bool(source) + [f"T-{number}\t{reference}"]
        lines += [f"{kind}-{number}\t-0.5\t{text}" for text in hypotheses for kind in "HD"]
    write_lines(Path(name), lines)


def entries(site):
    with site.campaign.transaction() as db:
        return sorted(map(tuple, db.execute("SELECT system, name FROM entries")))


def test_three_kinds_of_output_line_up(human):
    write_lines(Path("test.de"), ["Eins.", "Zwei\u2028Zeilen."])
    write_lines(Path("a.txt"), ["a one", "a two", ""])
    write_generated(
        "b.txt", [(1, "zwei zeilen .", "two", ["b two", "worse"]), (0, "eins .", "one", ["b one", "worse"])]
    )
    instances = [{"index": n, "source": s, "prediction": f"c {n}"} for n, s in enumerate(["Eins.", "Zwei Zeilen."])]
    write_lines(Path("c/instances.log"), map(json.dumps, instances))
    site = human.site("--source test.de --hyp a=a.txt --generated b=b.txt --simuleval c=c")
    assert site.items() == [
        *(("Eins.", text) for text in ("a one", "b one", "c 0")),
        *(("Zwei Zeilen.", text) for text in ("a two", "b two", "c 1")),
    ]
    assert entries(site) == [(system, item) for system in "abc" for item in "12"]


def test_sources_and_references_come_from_the_output(human):
    write_generated("b.txt", [(0, "ei@@ ns", "one", ["won"])])
    site = human.site("--generated b=b.txt --rate-reference")
    assert site.items() == [("eins", "one"), ("eins", "won")]


def test_a_word_that_the_vocabulary_lost_is_refused_where_raters_need_it(human):
    write_generated("b.txt", [(0, "ein <unk>", "a <<unk>>", ["a <unk>"])])
    write_lines(Path("raw"), ["ein Okapi"])
    for flags in ("", "--source raw --no-source", "--source raw --rate-reference"):
        assert "b.txt, sentence 1: raters would see <unk>" in human.error(f"{CREATE} --generated b=b.txt {flags}")
    assert human.site("--generated b=b.txt --source raw").items() == [("ein Okapi", "a <unk>")]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["text", "speech"])
def test_logs_that_simuleval_wrote_from_speech(human, run, tmp_path, target):
    write_lines(Path("source.txt"), [write_tone(tmp_path / "in.wav")])
    write_lines(Path("target.txt"), ["hello"])
    content = '"hi"' if target == "text" else "SpeechSegment(content=[0.1] * 800, sample_rate=8000, finished=True)"
    Path("agent.py").write_text(
        "from simuleval.agents import *\nfrom simuleval.data.segments import SpeechSegment\n"
        "from simuleval.utils import entrypoint\n"
        f"@entrypoint\nclass Agent(SpeechTo{target.title()}Agent):\n"
        f"    def policy(self):\n        return WriteAction({content}, finished=True)\n"
    )
    options = "--source-segment-size 500 --output run --no-scoring"
    run(f"simuleval --agent agent.py --source source.txt --target target.txt {options}", cwd=tmp_path)
    Path("run").rename("moved")
    assert human.site("--simuleval a=moved").items() == [("<audio>", "hi" if target == "text" else "<audio>")]


def test_logs_of_speech(human):
    write_tone(Path("run/wavs/0_pred.wav"), 660)
    heard = {"index": 0, "source": [str(write_tone(Path("in.wav"))), "samplerate: 8000 Hz"], "prediction": "hi"}
    spoken = {"index": 0, "source": "in.wav", "prediction": "/moved/wavs/0_pred.wav", "durations": [300]}
    for name, line in (("text.log", heard), ("run/instances.log", spoken)):
        write_lines(Path(name), [json.dumps(line)])
    assert human.site("--simuleval a=text.log b=run").items() == [("<audio>", "<audio>"), ("<audio>", "hi")]


def test_top_three_of_a_sign_corpus(human):
    write_table(
        Path("clips.csv"), "id clip text", [(f"c{n}", write_clip(Path(f"{n}.mp4"), 4 + n), f"ref {n}") for n in (0, 1)]
    )
    prepare = "prepare table --train clips.csv --test clips.csv --lang en --input video --out data"
    assert main(prepare.split()) == 0
    write_generated("out.txt", [(n, "", f"ref {n}", [f"{rank} {n}" for rank in "xyz"]) for n in (1, 0)])
    write_generated("top1.txt", [(n, "", f"ref {n}", ["x"]) for n in (0, 1)])
    write_generated("swapped.txt", [(n, "", f"ref {1 - n}", "xyz") for n in (0, 1)])
    for name, message in (("top1.txt", "Generate with --nbest 3"), ("swapped.txt", "not the reference of c0")):
        assert message in human.error(f"{CREATE} --protocol diversity --data data --generated a={name}")
    site = human.site("--data data --generated a=out.txt", protocol="diversity", raters="2")
    assert site.items() == [("<video>", f"ref {n}", f"x {n}", f"y {n}", f"z {n}") for n in (0, 1)]
    assert entries(site) == [("a", "c0"), ("a", "c1")]


def test_the_reference_can_stand_in_for_the_source(human):
    write_table(Path("pairs.csv"), "system source reference target", [("a", "Hund", "dog", "hound")])
    write_table(Path("known.csv"), "source target consensus", [("cat", "feline", 4)])
    seen = human.site("--pairs pairs.csv --calibration-items known.csv --no-source").raters[0].rate_all(lambda _: [3])
    assert sorted((item["panels"][0]["role"], item["panels"][0]["text"]) for item in seen) == [
        ("reference", "cat"),
        ("reference", "dog"),
    ]


def write_fleurs(lang, readings):
    rows = []
    for number, (sentence, gender) in enumerate(readings):
        write_tone(Path(f"{lang}/test/{number}.wav"), 200 + 30 * number + len(readings))
        rows.append(f'{sentence}\t{number}.wav\t"Said {lang} {sentence}\tsaid\ts a i d |\t2400\t{gender}')
    write_lines(Path(lang) / "test.tsv", rows)


@pytest.fixture
def fleurs(human):
    write_fleurs("de_de", [(7, "MALE"), (8, "MALE"), (7, "FEMALE"), (9, "MALE"), (7, "FEMALE")])
    write_fleurs("en_us", [(7, "FEMALE"), (7, "FEMALE"), (9, "FEMALE"), (6, "MALE")])


def test_fleurs_keeps_two_readings_of_shared_sentences_by_gender(human, fleurs):
    write_lines(Path("a.txt"), [f"row {n}" for n in range(5)])
    site = human.site("--fleurs de_de en_us --hyp a=a.txt --rate-reference")
    assert "2 of 3 sentences are recorded in both" in human.log
    assert [item for system, item in entries(site) if system == "a"] == ["7/2", "7/4", "9/3"]
    targets = ['"Said en_us 7', '"Said en_us 7', '"Said en_us 9', "row 2", "row 3", "row 4"]
    assert site.items() == [("<audio>", target) for target in targets]
    assert human.json("status study.db")["directions"][0]["direction"] == "de_de-en_us"


def test_fleurs_alone_pairs_the_recordings(human, fleurs):
    assert human.site("--fleurs de_de en_us --rate-reference").items() == [("<audio>", "<audio>")] * 3


def test_a_sample_has_the_same_sentences_for_each_system(human):
    for name in ("source", "a", "b"):
        write_lines(Path(name), [f"{name} {n}" for n in range(50)])
    kept = entries(human.site("--source source --hyp a=a b=b --sample 6"))
    assert len(kept) == 12
    assert [item for _, item in kept[:6]] == [item for _, item in kept[6:]] != list("123456")


def test_rows_without_ids_pair_by_source(human):
    rows = [("a", "x", "1"), ("a", "y", "2"), ("a", "x", "3"), ("b", "y", "4")]
    write_table(Path("pairs.csv"), "system source target", rows)
    assert entries(human.site("--pairs pairs.csv")) == [(system, f"pair-{n}") for system, n in ("a1", "a2", "a3", "b2")]
    assert "'a' 3, 'b' 1" in human.log
    assert "unequal numbers of items" in human.log


def test_pools_by_direction(human):
    rows = [("de-en", "a", "Hund", "dog"), ("fr-en", "a", "chien", "dog")]
    write_table(Path("pairs.csv"), "direction system source target", rows)
    write_table(Path("known.csv"), "source target consensus", [("cat", "feline", 4)])
    inputs = "--pairs pairs.csv --calibration-items known.csv"
    assert "would get it twice" in human.error(f"create --protocol xsts --raters p,q,r --out study.db {inputs}")
    assert "pool of fr-en has 0 raters" in human.error(
        f"create --protocol xsts --raters de-en=5 --out study.db {inputs}"
    )
    site = human.site(inputs, raters="de-en=p,q,r,s,t --raters fr-en=6")
    assert site.items() == [("Hund", "dog"), ("cat", "feline")]
    assert [row["items"] for row in human.json("status study.db")["directions"]] == [2, 2]
    assert len(site.raters) == 11


def test_what_would_spoil_a_study_is_reported(human):
    write_table(Path("pairs.csv"), "system source target", [("a", write_tone(Path("s.wav")), "")])
    write_table(Path("known.csv"), "source target consensus", [("cat", "feline", 4)])
    assert "has 2 raters, and xsts needs 3" in human.error(
        "create --protocol xsts --raters 2 --pairs pairs.csv --out x"
    )
    human.site("--pairs pairs.csv --calibration-items known.csv", raters="4")
    for warning in ("has 4 raters, too few for xsts", "can tell these calibration items apart", "are empty"):
        assert warning in human.log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--source two --hyp a=three", "three has 3 sentences and two has 2"),
        ("--source three --hyp a=two", "two has 2 sentences and three has 3"),
        ("--source two --generated a=other", "other translates other sentences than those in two"),
        ("--generated a=gap", "gap has no output for sentence 0"),
        ("--simuleval a=two", "two, line 1: not a line of SimulEval's"),
        ("--hyp a=two", "no source to compare with"),
        ("--source two --hyp a=two a=two", "given more often"),
        ("--source two --hyp a=two A=two", "is the system 'A' the same as 'a'?"),
        ("--source two --hyp a=two --no-source", "no reference to show"),
        ("--source two --hyp a=lost", "lost, line 2: absent.wav does not exist"),
        ("--source two --hyp a=broken", "broken, line 1: broken.wav cannot be played"),
        ("--source two --hyp a=long", "over 5000 characters"),
        ("--source two --hyp a=two --protocol mos", "MOS rates recordings"),
        ("--source two --hyp a=two --protocol diversity", "1 of the 3 translations"),
        ("--source two --hyp a=two --calibration-items known.csv", "known.csv, row 3: the consensus '6'"),
        ("--source two --hyp a=two --calibration-items known.csv --protocol mos", "never calibrated"),
        ("--pairs twice.csv", "twice.csv, row 3: the id 1 is taken by twice.csv, row 2"),
        ("--fleurs . . --rate-reference", "test.tsv, row 1: not 7 tab-separated cells"),
        (
            "--source two --hyp a=two --calibration-items blank.csv",
            "blank.csv, row 2: a calibration item with no target",
        ),
        ("--source two", "belongs to no system"),
        ("", "Nothing to rate"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(human, tmp_path, arguments, message):
    files = {"two": "xy", "three": "xyz", "lost": ["x", "absent.wav"], "broken": ["broken.wav", "x"], "test.tsv": "x"}
    for name, lines in {**files, "long": ["x" * 5001, "x"], "broken.wav": ["no sound"]}.items():
        write_lines(Path(name), lines)
    write_generated("other", [(0, "p", "", ["t"]), (1, "q", "", ["t"])])
    write_generated("gap", [(1, "p", "", ["t"])])
    write_table(Path("known.csv"), "source target consensus", [("x", "y", 3), ("x", "z", 6)])
    write_table(Path("blank.csv"), "source target consensus", [("x", "", 3)])
    write_table(Path("twice.csv"), "id system source target", [(1, "a", "x", "y"), (1, "a", "x", "z")])
    assert message in human.error(f"{CREATE} {arguments}")
    assert not [path for path in tmp_path.iterdir() if "study" in path.name]


@pytest.mark.parametrize("seed", range(2))
def test_a_damaged_log_or_fleurs_table_never_crashes(human, fleurs, seed):
    draw = random.Random(seed)
    log = json.dumps({"index": 0, "source": ["de_de/test/0.wav"], "prediction": "x", "reference": None})
    for name, text, inputs in (
        ("instances.log", log, "--simuleval a=."),
        ("de_de/test.tsv", Path("de_de/test.tsv").read_text(), "--fleurs de_de en_us --rate-reference"),
    ):
        for attempt in range(10):
            cut = draw.randrange(len(text))
            Path(name).write_text(
                text[:cut] + draw.choice(["", "\t", "\n", '"', "1"]) + text[cut + draw.randrange(9) :]
            )
            out = Path(f"{Path(name).stem}-{attempt}.db")
            status = main(f"human create --protocol xsts --raters 5 --out {out} {inputs}".split())
            assert out.exists() == (status == 0)


def test_a_campaign_is_private_and_never_overwritten(human):
    human.text_site(1)
    assert Path("study.db").stat().st_mode & 0o077 == 0
    assert "may hold ratings" in human.error(f"{CREATE} --pairs pairs.csv")


def test_other_files_are_refused(human):
    human.text_site(1)
    assert "not a campaign" in human.error("status pairs.csv")
    Path("cut.db").write_bytes(Path("study.db").read_bytes()[:5000])
    assert "cut.db: database disk image is malformed" in human.error("status cut.db")
    for name, message in (("study.db", "format version 99"), ("foreign.db", "not a campaign")):
        with closing(sqlite3.connect(name)) as db:
            db.execute("PRAGMA user_version = 99")
        assert message in human.error(f"score {name}")


def test_a_missing_extra_is_named(human, monkeypatch):
    with new_campaign(Path("study.db"), XSTS):
        pass
    monkeypatch.delitem(sys.modules, "fairseq_divslt.human_eval.server")
    monkeypatch.delitem(sys.modules, "fairseq_divslt.serving.hosting")
    monkeypatch.setitem(sys.modules, "waitress", None)
    assert '".[human]"' in human.error("serve study.db")
