import json
import shutil

import pytest
from mbart_stand_in import save_mbart, splitter

from fairseq_divslt.text.pretrained_pieces import MbartPieces
from fairseq_divslt.text.vocabulary import Vocabulary

LINES = ["今天下雨？", "morgen regnet es， heute ２ schnee…"]


@pytest.fixture(scope="module")
def mbart(tmp_path_factory):
    """A folder as mBART's first releases were: the SentencePiece model, which applies NFKC, and no tokenizer.json."""
    saved, folder = save_mbart(tmp_path_factory.mktemp("saved")), tmp_path_factory.mktemp("mbart")
    for name in ("config.json", "sentencepiece.bpe.model"):
        shutil.copy(saved / name, folder)
    return folder


def test_a_folder_with_only_the_sentencepiece_model_splits_as_that_does(mbart):
    line = "heute regnet es im norden 今天"
    assert MbartPieces.load(str(mbart)).split(line) == splitter(mbart).encode(line, out_type=str)


def test_no_character_of_a_reference_is_rewritten(mbart):
    assert "?" in splitter(mbart).encode(LINES[0], out_type=str)
    vocabulary = Vocabulary.cut_from_mbart(LINES, MbartPieces.load(str(mbart)))
    assert [vocabulary.decode(vocabulary.encode(line)) for line in LINES] == LINES


def test_a_stored_vocabulary_that_normalises_still_does(mbart):
    stored = Vocabulary.cut_from_mbart(["今天下雨?"], MbartPieces.load(str(mbart))).stored
    tokenizer = json.dumps({**json.loads(stored["tokenizer"]), "normalizer": {"type": "NFKC"}})
    released = Vocabulary({**stored, "tokenizer": tokenizer})
    assert released.decode(released.encode(LINES[0])) == "今天下雨?"
