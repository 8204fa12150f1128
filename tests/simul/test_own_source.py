"""A new kind of input, from one source file and one model file outside the package."""

import json

import pytest
from simul_runs import instances

from fairseq_divslt.cli import main
from fairseq_divslt.simul import LiveTranslator, Unit

SOURCE = '''
from fairseq_divslt.simul import Unit
from fairseq_divslt.simul.sentences.finder import Ending, Finder
from fairseq_divslt.simul.sources.base import Source, SourceKind


class AtRests(Finder):
    def tick(self, time):
        return [(None, Ending.FOUND)]


class Melody(SourceKind):
    """A line is a tune: a pitch every 100 ms, or a dash for a rest."""

    inputs = ("pitches",)

    def read_file(self, path, read_unit=None):
        tunes = [enumerate(line.split()) for line in path.read_text().splitlines()]
        return [
            Source([Unit("", start=100 * n, time=100 * n + 100, value=int(p)) for n, p in tune if p != "-"], "tune")
            for tune in tunes
        ]

    def finder(self, extent, model=None):
        return AtRests()
'''
MODEL = """
import melody  # declares the kind of source

from fairseq_divslt.backends.base import Backend, Continuation, OpenSource
from fairseq_divslt.backends.spelling import Spelling

NAMES = ["", "do", "re", "mi", "fa", "so"]


class Pitches(OpenSource):
    def prefix(self, units, final):
        return tuple(unit.value for unit in units)


class Singer(Backend):
    input, is_continuous, unit_text = "pitches", True, None
    spelling = Spelling([b"", *(f" {name}".encode() for name in NAMES[1:])], [0], None)

    def open_source(self):
        return Pitches()

    def extend(self, requests):
        return [Continuation(request.source) for request in requests]
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    for name, text in {"melody.py": SOURCE, "singer.py": MODEL, "tunes": "1 2 3 - - 4 5\n"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "names").write_text("do re mi fa so\n")
    monkeypatch.chdir(tmp_path)
    return "singer.py:Singer"


def test_it_runs_under_every_command_with_no_edit_to_the_stream(model, run, tmp_path, capsys):
    system = f"--mt-checkpoint {model} --segmenter local-agreement --chunk-size 1"
    main(f"simul translate tunes {system} --subtitles out.srt".split())
    assert capsys.readouterr().out == "do re mi fa so\n"
    assert "do re mi\n" in (tmp_path / "out.srt").read_text()

    files = "--source tunes --target names"
    run(f"simuleval --agent-class fairseq_divslt.simul.ChunkAgent {files} {system} --output run", tmp_path)
    assert instances(tmp_path / "run")[0]["delays"] == [200, 300, 400, 700, 700]
    main(f"simul sweep {files} {system} --out sweep --json".split())
    point = json.loads(capsys.readouterr().out)["results"][1]
    assert point["bleu"] == pytest.approx(100) and instances(tmp_path / point["folder"])[0]["delays"][2] == 400


def test_it_runs_live_from_python(model):
    live = LiveTranslator(model, chunk_size=2)
    texts = [live.read_frame(Unit("", time=100 * n, value=n), 100 * n) for n in (1, 2, 3)]
    assert [*texts, live.tick(400), live.finish()] == ["", "do re", "", " mi", ""]
