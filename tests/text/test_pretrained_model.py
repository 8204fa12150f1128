import json
import random
from functools import cache

import pytest
import transformers
from text_stand_ins import WORDS, text_corpus, text_stand_in

from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.pretrained_model import PretrainedText
from fairseq_divslt.text.vocabulary import UNK, Vocabulary

KINDS = pytest.mark.parametrize("family", ["t5", "bart", "byt5"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return cache(lambda family: str(text_stand_in(tmp_path_factory.mktemp(family), family)))


def cut(name, lines, glosses=(), size=None):
    """The vocabulary as it comes back from a manifest."""
    return Vocabulary(json.loads(json.dumps(PretrainedText(name, "de").cut_vocabulary(lines, glosses, size).stored)))


@KINDS
def test_the_training_text_splits_as_the_model_splits_it(model, family):
    draw = random.Random(0)
    lines = [" ".join(draw.choices(WORDS[:7], k=4)) for _ in range(20)]
    vocabulary, tokenizer = cut(model(family), lines), transformers.AutoTokenizer.from_pretrained(model(family))
    for line in lines:
        ids = vocabulary.encode(line)
        assert [vocabulary.subwords.original(vocabulary.symbols[i]) for i in ids] == tokenizer.tokenize(line)
        assert vocabulary.decode(ids) == line


@KINDS
def test_other_words_are_spelled_from_the_kept_pieces(model, family):
    vocabulary = cut(model(family), ["morgen regnet es im süden"], ["WIND"], size=18)
    assert len(vocabulary.stored["symbols"]) <= 18
    assert vocabulary.decode(vocabulary.encode("der regen  morgen")) == "der regen morgen"
    assert vocabulary.decode([*vocabulary.encode("im"), *vocabulary.spell("WIND")]) == "im wind"
    assert UNK in vocabulary.encode("quark")
    assert "<unk>" in vocabulary.decode(vocabulary.encode("quark"))


@KINDS
def test_text_stays_as_it_is_written(model, family):
    line = "der wind weht schwach im norden </s> m² 今天？"
    vocabulary = cut(model(family), [line])
    assert min(vocabulary.encode(line)) > UNK
    assert vocabulary.decode(vocabulary.encode(line)) == line


@pytest.mark.parametrize("family", ["bart", "byt5"])
def test_half_a_character_spells_nothing(model, family):
    vocabulary = cut(model(family), ["a今"])
    assert vocabulary.decode(vocabulary.encode("a今")[:-1]) == "a"


def test_characters_that_the_model_lacks_are_named(model, caplog):
    assert {"今", "天"} < set(cut(model("t5"), ["morgen regnet es 今天"]).symbols)
    assert "lacks 2 characters" in caplog.text
    with pytest.raises(UserError, match="knows this script"):
        cut(model("t5"), ["今天下雨"])


def test_wrong_names_and_sizes_are_refused(model, bert, tmp_path):
    with pytest.raises(UserError, match="at least 5"):
        cut(model("t5"), ["wind"], size=4)
    with pytest.raises(UserError, match="of type bert, and not a T5"):
        PretrainedText(str(bert), "de")
    for options in ({"vocabulary": "pretrained"}, {"pretrained_text": model("t5")}):
        with pytest.raises(UserError, match="Give both, or neither"):
            prepare_corpus({"train": tmp_path}, PrepareOptions("table", "de", "gloss", **options), tmp_path / "out")


def test_the_corpus_is_of_version_2_since_version_1_would_split_it_into_words(model, tmp_path):
    (manifest,) = (json.loads(path.read_text()) for path in text_corpus(tmp_path, model("t5")).glob("*.json"))
    assert manifest["version"] == manifest["spec"]["version"] == 2
