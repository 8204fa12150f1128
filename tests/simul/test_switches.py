from fairseq_divslt.simul import LiveTranslator, loader
from fairseq_divslt.simul.flags import FlagParser
from tests.phrasebook import Phrasebook

POLICY = """
from dataclasses import dataclass
from fairseq_divslt.simul import Segmenter, option

@dataclass
class Eager(Segmenter):
    eager: bool = option(True, "cut after the first word")

    def read(self, unit):
        return int(self.eager)
"""


def test_an_option_that_is_true_by_default_can_be_turned_off(tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text(POLICY)
    segmenter = f"{tmp_path / 'eager.py'}:Eager"
    assert FlagParser().parse_args(["--segmenter", segmenter, "--no-eager"]).eager is False

    backend = Phrasebook({("a", ""): "One"})
    monkeypatch.setattr(loader, "load_backend", lambda options: backend)
    assert LiveTranslator(tmp_path / "book", segmenter=segmenter).read("a") == "One"
    assert LiveTranslator(tmp_path / "book", segmenter=segmenter, eager=False).read("a") == ""
