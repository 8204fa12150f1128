"""Talks, timed words and characters under a real `simuleval`, against streams that are translated in batches."""

import gzip
import json

import pysubs2
import pytest
from simul_runs import AGENT, MODEL, instances

from fairseq_divslt.simul.flags import FlagParser
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.formats import instance_record
from fairseq_divslt.simul.sources.files import read_sources
from fairseq_divslt.simul.sweep.run import run_together
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.tables import read_table

SHORT = "--mt-max-len-a 1 --mt-max-len-b 4"


@pytest.fixture(scope="module")
def work(tmp_path_factory, folder, sources):
    """Two talks of four sentences: as lines, with and without stops, and as CTM. And two raw Japanese lines."""
    work, references = tmp_path_factory.mktemp("sources"), read_lines(folder / "test.xx")
    talks = [[word for words in sources[start : start + 4] for word in words] for start in (0, 4)]
    (work / "talks").write_text("".join(" ".join(words) + "\n" for words in talks))
    (work / "bare").write_text((work / "talks").read_text().replace(".", "").replace(",", ""))
    rows = [
        f"t{talk} 1 {0.3 * n:.2f} 0.25 {word}\n" for talk, words in enumerate(talks) for n, word in enumerate(words)
    ]
    (work / "talks.ctm").write_text("".join(rows))
    (work / "one.ctm").write_text("".join(rows[: len(talks[0])]))
    (work / "japanese").write_text("彼は本を読みます。\n猫がthe dogを見た。\n", encoding="utf-8")
    (work / "target").write_text(f"{' '.join(references[:4])}\n{' '.join(references[4:8])}\n")
    return work


def batched(folder, monkeypatch, work, source, flags):
    monkeypatch.chdir(folder)
    backend, policy = ModelLoader("cpu").open(vars(FlagParser().parse_args(f"{MODEL} {SHORT} {flags}".split())))
    units = read_sources(work / source)
    rows = zip(units, read_lines(work / "target"), run_together(backend, [policy], units)[0], strict=True)
    return [instance_record(index, *row, "word") for index, row in enumerate(rows)]


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("talks", "--long-form --segmenter-checkpoint iclp1/checkpoint_last.pt --min-chunk 2"),
        ("bare", "--long-form --segmenter local-agreement --chunk-size 3"),
        ("japanese", "--chunk-size 3 --mt-source-tokenizer mecab"),
    ],
)
def test_simuleval_logs_what_batched_streams_write(folder, work, run, monkeypatch, tmp_path, source, flags):
    run(f"{AGENT} {SHORT} {flags} --source {work / source} --target {work}/target --output {tmp_path}", folder)
    logged = instances(tmp_path)
    assert logged == batched(folder, monkeypatch, work, source, flags)
    assert all(len(set(line["delays"])) > 1 for line in logged)
    assert source != "japanese" or [line["source_length"] for line in logged] == [9, 8]


def test_timed_words_give_milliseconds_with_and_without_compute_time(folder, work, run, monkeypatch, tmp_path):
    flags, files = "--long-form --chunk-ms 1000", f"--source {work}/talks.ctm --target {work}/target"
    run(f"{AGENT} {SHORT} {flags} {files} --computation-aware --output {tmp_path}", folder)
    for logged, expected in zip(
        instances(tmp_path), batched(folder, monkeypatch, work, "talks.ctm", flags), strict=True
    ):
        assert logged | {"elapsed": 0} == expected | {"elapsed": 0}
        assert logged["source"] == f"t{logged['index']}"
        assert all(delay % 300 == 250 for delay in logged["delays"])
        assert all(late > delay for late, delay in zip(logged["elapsed"], logged["delays"], strict=True))
    scores = read_table(tmp_path / "scores.tsv", ["DAL", "DAL_CA"]).columns
    plain = run(f"simuleval --score-only --output {tmp_path} --latency-metrics DAL", folder).stdout.split()[-1]
    assert float(scores["DAL_CA"][0]) > float(scores["DAL"][0]) == float(plain)

    printed = run(
        f"divslt simul translate {work}/one.ctm {MODEL} {SHORT} {flags} --subtitles {tmp_path}/out.srt", folder
    )
    cues, first = pysubs2.load(tmp_path / "out.srt"), instances(tmp_path)[0]
    assert " ".join(cue.plaintext for cue in cues).replace("\n", " ") == printed.stdout.strip()
    assert printed.stdout.strip() == first["prediction"]
    assert cues[0].start >= first["delays"][0]


def test_files_as_people_save_them_give_what_clean_ones_do(folder, run, tmp_path):
    (tmp_path / "source.gz").write_bytes(gzip.compress("\ufeffthe dog sees\rthe cat sees\r".encode()))
    (tmp_path / "target").write_bytes("\ufeffu\u0308 a b c\r\nd e f g".encode())
    files = f"--source {tmp_path}/source.gz --target {tmp_path}/target --output {tmp_path}/out"
    run(f"{AGENT} {SHORT} --segmenter none {files}", folder)
    found = [(line["source"], line["reference"]) for line in instances(tmp_path / "out")]
    assert found == [("the dog sees", "ü a b c\n"), ("the cat sees", "d e f g\n")]
    assert json.loads((tmp_path / "out/compute-time.json").read_text())["chunks"] == 2
