import shlex
from pathlib import Path

import pytest

from fairseq_divslt.cli import _parser
from fairseq_divslt.demo.run import how_to_serve, open_demo, try_the_page
from fairseq_divslt.demo.signing import write_recording


def test_the_page_finds_each_sentence_of_the_demos_recording(site, tmp_path):
    write_recording(tmp_path / "recording.mp4", sentences=2)
    tab = site.tab("file")
    tab.policy = "none"
    tab.upload((tmp_path / "recording.mp4").read_bytes())
    # Two seconds of rest stand around sentences of about two seconds.
    assert [sentence["start"] for sentence in tab.play()["finished"]] == pytest.approx([2000, 6000], abs=400)


@pytest.mark.parametrize(("enough", "chosen", "right"), [(0, 640, 5), (900, 1000, 5), (9000, 640, 4)])
def test_the_demo_lengthens_its_chunks_until_the_captions_are_right(
    tmp_path, monkeypatch, capsys, enough, chosen, right
):
    monkeypatch.setattr("fairseq_divslt.demo.run.write_recording", lambda path: (path.touch(), [["A", "a"]] * 5)[1])
    monkeypatch.setattr("fairseq_divslt.demo.run.load_models", lambda *_: [None])
    monkeypatch.setattr("fairseq_divslt.demo.run._captions", lambda _, ms, __: "aAaaa" if ms > enough else "aAbaa")
    shell = open_demo(tmp_path)
    (tmp_path / "sign").mkdir()
    assert try_the_page(shell) == chosen
    assert f"gets {right} of 5" in capsys.readouterr().err


def test_the_demo_ends_with_a_command_that_opens_the_models_that_it_made():
    def parsed(**jobs):
        words = shlex.split(how_to_serve(Path("my demo"), **jobs).splitlines()[1])
        assert words[:4] == ["cd", str(Path.cwd() / "my demo"), "&&", "divslt"]
        return _parser().parse_args(words[4:])

    both, sign = parsed(chunk_ms=800, simul=True), parsed(chunk_ms=800, simul=False)
    assert both.checkpoints == ["sign/stage2/checkpoint_best.pt", "simul/translator/checkpoint_best.pt"]
    assert both.chunk_ms == 800
    assert both.segmenter_checkpoint == Path("simul/iclp/checkpoint_best.pt")
    assert (sign.checkpoints, sign.segmenter_checkpoint) == (both.checkpoints[:1], None)
