"""A model that writes bytes needs more tokens for a sentence than one that writes pieces."""

import pytest
from fairseq.dataclass.configs import GenerationConfig
from text_stand_ins import ROWS, text_corpus, text_stand_in
from tiny import Sign
from untrained_sign import save_untrained

from fairseq_divslt.decoding import generator
from fairseq_divslt.decoding.beam_search import beam_search
from fairseq_divslt.translation import SignTranslator

ARCH = "--arch divslt_pretrained --embed-dim 8"


@pytest.mark.parametrize(("family", "limit"), [("t5", 200), ("byt5", 1000)])
def test_bytes_are_not_cut_off_at_200_without_a_warning(tmp_path, monkeypatch, caplog, family, limit):
    data, limits = text_corpus(tmp_path, text_stand_in(tmp_path / family, family)), set()

    def brief_search(decoder, settings, max_lengths):
        limits.update(max_lengths)
        return beam_search(decoder, settings, [3] * len(max_lengths))

    monkeypatch.setattr(generator, "beam_search", brief_search)
    SignTranslator(save_untrained(data, tmp_path / "model.pt", arch=ARCH)).translate([ROWS[0][0]], top=1)
    assert limits == {limit}
    assert "cut off" not in caplog.text

    sign = Sign(data, "", ARCH)
    sign.task.build_generator([sign.model], GenerationConfig())
    assert ("Give --max-len-b 1000" in caplog.text) == (family == "byt5")
