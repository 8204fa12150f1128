"""Glosses that are typed on the live page."""

import pytest
from tiny import sign_corpus
from untrained_sign import save_untrained

from fairseq_divslt.errors import UserError
from fairseq_divslt.web.feeds import TypedFeed
from fairseq_divslt.web.models import load_models


def test_a_gloss_is_read_whole_and_an_unknown_one_is_refused(tmp_path):
    checkpoint = save_untrained(sign_corpus(tmp_path, "gloss"), tmp_path / "model.pt", "--max-target-positions 8")
    (model,) = load_models([str(checkpoint)], "cpu", {})
    model.backend._glosses["图书馆"] = "E"
    feed = TypedFeed(model, model.choose("none", None))
    assert feed.read("A  x", False)["finished"] == []  # it may yet become a gloss
    (sentence,) = feed.read("A  图书馆\tb", True)["finished"]
    assert (sentence["end"], sentence["lag"]["unit"]) == (3, "signs")
    with pytest.raises(UserError, match="does not know x"):
        feed.read("A x ", False)
