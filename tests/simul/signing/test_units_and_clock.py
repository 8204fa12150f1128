"""What counts as a unit of a source of glosses, and when the work on a timed source's units is done."""

from itertools import count

import pytest
from phrasebook import Phrasebook, stream_on

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.sources.kinds import source_kind


@pytest.mark.parametrize(("gap", "expected"), [(1000, [3250, 4250]), (125, [875, 1125])])
def test_work_on_a_unit_is_done_while_the_next_is_awaited(monkeypatch, gap, expected):
    stream = stream_on(Phrasebook({("123", ""): "Ab", ("1234", "Ab"): "AbC"}), chunk_size=3)
    units = [Unit(str(n), time=gap * n) for n in range(1, 5)]
    with monkeypatch.context() as patch:
        patch.setattr("time.perf_counter", count(step=0.25).__next__)  # each unit takes 250 ms
        steps = list(stream.run(units))
    assert [step.done for step in steps] == expected


@pytest.mark.parametrize(
    ("name", "text"), [("a.ctm", "x 1 0 1 你们\nx 1 1 1 图书馆\n"), ("a.txt", "你们 图书馆\n")], ids=["timed", "plain"]
)
def test_a_chinese_gloss_is_one_unit(tmp_path, name, text):
    backend = Phrasebook({})
    backend.input, backend.unit_text = "gloss", "signs"
    (tmp_path / name).write_text(text, encoding="utf-8")
    (units,) = source_kind(backend).read_file(tmp_path / name)
    assert [(unit.text, unit.spaced) for unit in units] == [("你们", True), ("图书馆", True)]
    with pytest.raises(UserError, match="leave out --read-unit"):
        stream_on(backend, chunk_size=1, read_unit="char")
