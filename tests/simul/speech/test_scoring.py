"""Sweeps of speech, their further scores, their campaigns, and simulstream, with stand-ins for the models."""

import json
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
from human_eval.helpers import write_lines
from speech_stand_ins import SUNG, tones

from fairseq_divslt.cli import main
from fairseq_divslt.human_eval.inputs import read_simuleval

pytestmark = pytest.mark.usefixtures("by_loudness")

TEST_SET = "--source talk.wav --references talk.en --cuts cuts.yaml --json"
SWEEP = f"simul sweep {TEST_SET} --mt-checkpoint {SUNG} --out sweep --policy Fixed '--chunk-ms 480'"


@pytest.fixture
def divslt(by_loudness, capsys, monkeypatch):
    for plot in ("plot_curves", "plot_chunk_lengths"):
        monkeypatch.setattr(f"fairseq_divslt.simul.sweep.report.{plot}", lambda *arguments, **options: None)
    soundfile.write("talk.wav", tones(0.96, [1, 2, 3, 4], 1.92, [5, 6, 4], 0.96), 16000)
    write_lines(Path("talk.en"), ["ONE AND TWO AND THREE", "FOUR FIVE"])
    write_lines(Path("cuts.yaml"), [f"- {{wav: talk.wav, offset: {start}, duration: 2}}" for start in (0.9, 4.7)])

    def run(command, *more, fails=False):
        assert main([*shlex.split(command), *more]) == fails
        out, err = capsys.readouterr()
        return err if fails else json.loads(out or "0")

    return run


def test_a_talk_gets_its_word_error_rate_its_text_and_a_campaign_of_its_sentences(divslt):
    pytest.importorskip("transformers")
    report = divslt(f"{SWEEP} --wer nl --max-laal 9")
    assert [one["wer"] for one in report["results"]] == [pytest.approx(100 * 2 / 7, abs=1e-3)] * 2
    assert report["best"]["policy"] == "Fixed" and "nopunct" in report["signature"]
    assert Path("sweep/fixed/chunk-ms-480/output.txt").read_text() == "One two three.\nFour five.\n"

    system = read_simuleval(Path("sweep/full-sentence"))
    assert [(one.path.name, one.start, one.end) for one in system.sources] == [
        ("talk.wav", 0.9, 2.9),
        ("talk.wav", 4.7, 6.7),
    ]
    assert system.translations == [["One two three."], ["Four five."]]
    systems = "a=sweep/full-sentence b=sweep/fixed/chunk-ms-480"
    divslt(f"human create --protocol xsts --simuleval {systems} --direction de-en --raters 3 --out study.db")


def test_a_metric_of_ones_own_joins_the_table_and_chooses_the_point(divslt):
    Path("my metric.py").write_text(
        "import sys\n"
        "late = len(open('calls').read()) % 2 == 0\n"
        "open('calls', 'a').write('x')\n"
        "for number, (output, reference) in enumerate(zip(*map(open, sys.argv[1:]))):\n"
        "    print(f'Segment {number}\\tscore: {late + len(output) / len(reference)}')\n"
        "print('score: 99')\n"
    )
    Path("calls").touch()
    command = f"{sys.executable} 'my metric.py' {{output}} {{references}}"
    report, mean = divslt(f"{SWEEP} --max-laal 9 --metric mine", command), (15 / 22 + 11 / 10) / 2
    assert [one["mine"] for one in report["results"]] == pytest.approx([1 + mean, mean], abs=1e-4)
    assert report["best"]["policy"] == "Full sentence" and "mine_ci_low" in Path("sweep/results.tsv").read_text()
    for name, wrong, message in [("x", "echo 1", "each of 2"), ("x", "false", "status 1"), ("bleu", "", "column")]:
        assert message in divslt(f"{SWEEP} --metric", name, wrong, fails=True)


def test_under_simulstream_its_own_reader_and_ours_find_the_same_words_and_times(divslt, monkeypatch):
    inference = pytest.importorskip("simulstream.inference")
    from simulstream.metrics.logger import METRICS_LOGGER
    from simulstream.metrics.readers import LogReader

    monkeypatch.setattr(METRICS_LOGGER, "level", 20)
    options = {"mt_checkpoint": SUNG, "chunk_ms": 480}
    config = {"type": "fairseq_divslt.simul.SimulstreamProcessor", "speech_chunk_size": 0.48, "options": options}
    files = write_lines(Path("ours.yaml"), [json.dumps(config)]), write_lines(Path("wavs.txt"), ["talk.wav"])
    names = {"speech_processor_config": files[0], "wav_list_file": files[1], "metrics_log_file": "metrics.jsonl"}
    inference.main(Namespace(**names, src_lang="de", tgt_lang="en"))
    reader = LogReader(SimpleNamespace(detokenizer_type="simuleval", latency_unit="spm"), "metrics.jsonl")
    theirs = reader.final_outputs_and_latencies()["talk"]
    assert theirs.final_text == "One two three. Four five."
    assert theirs.ideal_delays[:2] == pytest.approx([1.44, 1.92])

    (ours,) = divslt(f"simul score metrics.jsonl {TEST_SET} --computation-aware")["results"]
    swept = divslt(SWEEP)["results"][1]
    assert all(ours[key] == swept[key] for key in ("bleu", "chrf", "laal", "yaal")) and ours["ca_yaal"] > ours["yaal"]


def test_words_that_another_system_takes_back_under_simulstream_do_not_count(divslt):
    steps = [(2.0, ["ONE", "OR"], []), (2.5, ["AND", "TWO", "AND", "THREE"], ["OR"]), (7.2, ["FOUR", "FIVE"], [])]
    keys = "total_audio_processed", "generated_tokens", "deleted_tokens"
    lines = [{"id": 3, "metadata": {"wav_name": "/elsewhere/talk.wav"}}]
    lines += [{"id": 3, "computation_time": 0.1, **dict(zip(keys, step, strict=True))} for step in steps]
    write_lines(Path("log"), map(json.dumps, lines))
    (scores,) = divslt(f"simul score log {TEST_SET}")["results"]
    assert scores["bleu"] == 100 and scores["first_word"] == pytest.approx((1.1 + 2.5) / 2)
    for wrong, message in ((lines * 2, "twice"), (lines[:-1], "has the length"), (lines[1:], "no log of simulstream")):
        write_lines(Path("log"), map(json.dumps, wrong))
        assert message in divslt(f"simul score log {TEST_SET}", fails=True)
