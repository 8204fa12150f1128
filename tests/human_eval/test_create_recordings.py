"""What `divslt human create` makes of recordings, of outputs without ids, and of languages."""

import io
import json
import os
import sqlite3
import wave
from contextlib import closing
from pathlib import Path

import av
import numpy as np
import pytest
from human_eval.helpers import write_clip, write_lines, write_table, write_tone
from PIL import Image
from pytest import approx

MOS = "create --protocol mos --raters 3 --out study.db"
XSTS = "create --protocol xsts --raters 5 --out study.db"


def query(sql):
    with closing(sqlite3.connect("study.db")) as db:
        return db.execute(sql).fetchall()


def stored_items():
    """Give the panels of each (system, id)."""
    rows = query("SELECT system, name, panels FROM entries JOIN items ON id = item")
    return {(system, name): json.loads(panels) for system, name, panels in rows}


def samples_of(content):
    with wave.open(io.BytesIO(content)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16), file.getframerate()


def write_with_ffmpeg(name, container_format, codec):
    with av.open(name, "w", container_format) as container:
        if codec == "mpeg2video":
            stream = container.add_stream(codec, 25)
            stream.width = stream.height = 32
            frames = [av.VideoFrame.from_image(Image.new("RGB", (32, 32))) for _ in range(25)]
        else:
            stream = container.add_stream(codec, 16000, layout="mono")
            stream.bit_rate = 32000
            frames = [av.AudioFrame.from_ndarray(np.ones((1, 8000), np.int16), layout="mono")]
            frames[0].sample_rate = 16000
        container.mux([packet for frame in (*frames, None) for packet in stream.encode(frame)])
    return name


def test_any_recording_that_exists_is_played_and_its_path_is_not_shown(human):
    header = "NIST_1A\n   1024\nsample_count -i 800\nsample_rate -i 8000\nchannel_count -i 1\nsample_n_bytes -i 2\n"
    Path("a.sph").write_bytes(f"{header}sample_byte_format -s2 01\nend_head\n".encode().ljust(1024) + bytes(1600))
    names = [
        "a.sph",
        write_with_ffmpeg("a.au", "au", "pcm_s16be"),
        write_with_ffmpeg("a.wma", "asf", "wmav2"),
        write_tone(Path("a.take2")),
        write_tone(Path("utt1"), 300),
        write_with_ffmpeg("a.MTS", "mpegts", "mpeg2video"),
    ]
    write_lines(Path("a.txt"), [*names, "source", "Visit abc.net.au"])
    write_lines(Path("source"), range(8))
    human(f"{XSTS} --source source --hyp a=a.txt")
    assert [panels[1]["kind"] for _, panels in sorted(stored_items().items())] == ["audio"] * 5 + [
        "video",
        "text",
        "text",
    ]


def test_every_bad_file_is_named_at_once(human):
    whole = write_tone(Path("clips/good.wav")).read_bytes()
    Path("clips/cut.wav").write_bytes(whole[:-100])
    Path("clips/notes.xyz").write_text("no sound")
    bad = ["clips/cut.wav", "clips/notes.xyz", "clips/lost.xyz", "lost.au", *(f"lost{n}.sph" for n in range(12))]
    write_lines(Path("a.txt"), ["clips/good.wav", *bad])
    write_table(Path("practice.csv"), "target clarity sound_quality naturalness reason", [("gone.wav", 1, 1, 1, "x")])
    *lines, last = human.error(f"{MOS} --hyp a=a.txt --practice practice.csv").splitlines()[-len(bad) - 1 :]
    for number, (name, line) in enumerate(zip(bad, lines, strict=True), 2):
        assert f"a.txt, line {number}: {name} {'does not exist' if 'lost' in name else 'cannot be played'}" in line
    assert "practice.csv, row 2: gone.wav" in last
    assert not Path("study.db").exists()


def test_a_missing_folder_is_refused_and_a_sentence_that_names_a_file_is_not(human):
    Path("vid/fr/c1").mkdir(parents=True)
    Image.new("RGB", (32, 32)).save("vid/fr/c1/1.png")
    rows = [
        ("a", "vid/fr/c1", "Öffne die Datei song.mp3"),
        ("a", "vid/fr/c3", "Danke"),
        ("b", "vid/fr/c1", "vid/fr/c1"),
    ]
    write_table(Path("pairs.csv"), "system source target", rows)
    assert "pairs.csv, row 3: vid/fr/c3 does not exist" in human.error(f"{XSTS} --pairs pairs.csv")
    write_table(Path("pairs.csv"), "system source target", rows[::2])
    assert human.site("--pairs pairs.csv").items() == [("<video>", "<video>"), ("<video>", rows[0][2])]


def test_mos_refuses_a_video_without_sound(human):
    write_lines(Path("a.txt"), [write_tone(Path("0.wav")), write_clip(Path("1.mp4"))])
    assert "a.txt, line 2: 1.mp4 has no sound" in human.error(f"{MOS} --hyp a=a.txt")


def test_an_empty_speech_output_is_rated_as_silence(human):
    write_lines(Path("a.txt"), [write_tone(Path("0.wav")), write_tone(Path("none.wav"), seconds=0), ""])
    write_lines(Path("b.txt"), ["0.wav"] * 3)
    write_lines(Path("mute.txt"), [""] * 3)
    assert "mute has none" in human.error(f"{MOS} --hyp b=b.txt mute=mute.txt")
    human(f"{MOS} --hyp a=a.txt b=b.txt")
    assert "2 translations are empty, and will be rated as a second of silence" in human.log
    items, media = stored_items(), dict(query("SELECT id, content FROM media"))
    assert len(items) == 6
    for name in "23":
        samples, rate = samples_of(media[items["a", name][0]["media"]])
        assert (len(samples), samples.any()) == (rate, False)


def test_subword_pieces_are_joined(human):
    outputs = {"pieces": "▁die ▁Kat ze", "bpe": "die Kat@@ ze", "moses": "E @-@ Mail", "clean": "a@b.de @@ x▁y"}
    for name, line in {**outputs, "source": "the cat"}.items():
        write_lines(Path(name), [line])
    human(f"{XSTS} --source source --hyp pieces=pieces bpe=bpe moses=moses clean=clean")
    shown = [stored_items()[name, "1"][1]["text"] for name in outputs]
    assert shown == ["die Katze", "die Katze", "E-Mail", outputs["clean"]]


@pytest.mark.parametrize(
    ("name", "shuffled"),
    [
        (lambda system, n: f"{system}/{chr(97 + n)}.wav", True),
        (lambda system, n: f"{system}_{chr(97 + n)}.wav", True),
        (lambda system, n: f"{system}-out{n:0{len(system)}}{system}.wav", True),
        (lambda system, n: f"{100 * len(system) + n}.wav", False),
    ],
    ids=["folders", "system in the name", "numbers", "order"],
)
def test_a_sample_of_a_mos_table_without_ids_has_the_same_sentences(human, name, shuffled):
    sentence_of, rows = {}, []
    for system in ("x", "yy", "zzz"):
        for n in np.random.default_rng(len(system)).permutation(8) if shuffled else range(8):
            path = write_tone(Path(name(system, n)), 200 + 10 * len(rows), seconds=0.02)
            sentence_of[str(path)] = n
            rows.append((system, path))
    write_table(Path("pairs.csv"), "system target", rows)
    human(f"{MOS} --pairs pairs.csv --sample 3")
    kept = {}
    for (system, item), (panel,) in stored_items().items():
        kept.setdefault(system, {})[item] = sentence_of[panel["file"]]
    assert len(kept["x"]) == 3
    assert kept["x"] == kept["yy"] == kept["zzz"]
    assert ("in the same order" in human.log) != shuffled


def test_a_sample_never_loses_a_system(human):
    rows = [(system, write_tone(Path(f"{n}.wav"), seconds=0.02)) for n, system in enumerate("aab")]
    write_table(Path("unequal.csv"), "system target", rows)
    assert "none in common" in human.error(f"{MOS} --pairs unequal.csv --sample 1")
    rows = [(n, "a", f"s{n}", "t") for n in range(30)] + [(7, "b", "s7", "u")]
    write_table(Path("pairs.csv"), "id system source target", rows)
    human(f"{XSTS} --pairs pairs.csv --sample 2")
    assert sorted(stored_items()) == [("a", "7"), ("b", "7")]
    assert "passes over 29 sentences" in human.log


@pytest.mark.parametrize(
    ("options", "tags"),
    [("--direction de-ar", ["de", "ar"]), ("--direction pilot --target-lang pa_Arab", [None, "pa-Arab"])],
)
def test_panels_carry_their_language(human, options, tags):
    write_table(Path("pairs.csv"), "system source target", [("a", "Microsoft kaufte", "Microsoft اشترت")])
    assert "not a language code" in human.error(f"{XSTS} --pairs pairs.csv --target-lang Arabic")
    human(f"{XSTS} --pairs pairs.csv {options}")
    assert [panel.get("lang") for panel in stored_items()["a", "pair-1"]] == tags
    assert {panel["lang"] for (panels,) in query("SELECT panels FROM practice") for panel in json.loads(panels)} == {
        "en"
    }


def test_lines_may_end_in_a_carriage_return_and_come_from_a_pipe(human):
    Path("source").write_bytes(b"eins\rzwei\rdrei\r")
    reader, writer = os.pipe()
    os.write(writer, b"one\rtwo\rthree\r")
    os.close(writer)
    human(f"{XSTS} --source source --hyp a=/dev/fd/{reader}")
    os.close(reader)
    texts = [[panel["text"] for panel in panels] for _, panels in sorted(stored_items().items())]
    assert texts == [["eins", "one"], ["zwei", "two"], ["drei", "three"]]


TONE_AGENT = """
import numpy as np
from simuleval.agents import ReadAction, SpeechToSpeechAgent, WriteAction
from simuleval.data.segments import SpeechSegment
from simuleval.utils import entrypoint


@entrypoint
class OctaveUp(SpeechToSpeechAgent):
    def policy(self):
        if not self.states.source_finished:
            return ReadAction()
        hertz = abs(np.fft.rfft(self.states.source)).argmax() * 8000 / len(self.states.source)
        tone = 0.3 * np.sin(2 * np.pi * 2 * hertz * np.arange(4000) / 16000)
        content = tone.tolist() if hertz < 450 else []  # it has nothing to say to the highest
        return WriteAction(SpeechSegment(content=content, sample_rate=16000, finished=True), finished=True)
"""


@pytest.mark.slow
def test_a_simuleval_speech_run_is_rated_and_scored(human, run, tmp_path):
    write_lines(Path("source.txt"), [write_tone(tmp_path / f"{hertz}.wav", hertz) for hertz in (200, 500, 300)])
    write_lines(Path("target.txt"), ["low", "high", "middle"])
    Path("agent.py").write_text(TONE_AGENT)
    options = "--source source.txt --target target.txt --source-segment-size 100 --output run --no-scoring"
    run(f"simuleval --agent agent.py {options}", cwd=tmp_path)
    site = human.site("--simuleval tones=run", protocol="mos", raters="3")

    def judge(rater, item):
        """Score what the server plays: 2 for 400 Hz, 4 for 600 Hz, and 1 for silence."""
        samples, rate = samples_of(rater.client.get(f"{rater.link}media/{item['ticket']}/0").data)
        return [{0: 1, 400: 2, 600: 4}[round(abs(np.fft.rfft(samples)).argmax() * rate / len(samples))]] * 3

    for rater in site.raters:
        rater.rate_all(lambda item, rater=rater: judge(rater, item))
    report = human.json("score study.db")
    assert [(row["system"], row["items"], row["raw"]) for row in report["results"]] == [("tones", 3, approx(7 / 3))] * 3
    assert report["unfinished"] == []
