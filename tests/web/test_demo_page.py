import shlex
from pathlib import Path

import pytest

from fairseq_divslt.cli import _parser
from fairseq_divslt.demo.run import how_to_serve
from fairseq_divslt.demo.signing import write_recording


def test_the_page_finds_each_sentence_of_the_demos_recording(site, tmp_path):
    write_recording(tmp_path / "recording.mp4", sentences=2)
    tab = site.tab("file")
    tab.policy = "none"
    tab.upload((tmp_path / "recording.mp4").read_bytes())
    # Two seconds of rest stand around sentences of about two seconds.
    assert [sentence["start"] for sentence in tab.play()["finished"]] == pytest.approx([2000, 6000], abs=400)


def test_the_demo_ends_with_a_command_that_opens_the_models_that_it_made():
    def parsed(**jobs):
        words = shlex.split(how_to_serve(Path("my demo"), **jobs).splitlines()[1])
        assert words[:4] == ["cd", str(Path.cwd() / "my demo"), "&&", "divslt"]
        return _parser().parse_args(words[4:])

    both, sign = parsed(sign=True, simul=True), parsed(sign=True, simul=False)
    assert both.checkpoints == ["sign/stage2/checkpoint_best.pt", "simul/translator/checkpoint_best.pt"]
    assert both.segmenter_checkpoint == Path("simul/iclp/checkpoint_best.pt")
    assert (sign.checkpoints, sign.segmenter_checkpoint) == (both.checkpoints[:1], None)
