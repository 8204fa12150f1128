import random

import pytest

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import language_code, scoring_tokens
from fairseq_divslt.text.subwords import SubwordNmt
from fairseq_divslt.text.tokenisers import TextPipeline, build_tokeniser
from fairseq_divslt.text.vocabulary import Vocabulary


def test_scoring_lower_cases_drops_punctuation_and_splits_chinese():
    assert scoring_tokens("Im Süd-Westen: „Regen“.", "de") == ["im", "süd", "westen", "regen"]
    assert scoring_tokens("你好，世 界！", "zh") == ["你", "好", "世", "界"]
    assert scoring_tokens("Im Westen.", "de", normalised=False) == ["Im", "Westen."]


def test_language_codes():
    assert [language_code(code) for code in ("ZH-cn", "zho", " de ", "pt_BR")] == ["zh", "zh", "de", "pt"]
    with pytest.raises(UserError, match="not a language code"):
        language_code("chinese")


@pytest.mark.parametrize("kind", ["words", "characters", "sentencepiece"])
def test_a_vocabulary_gives_its_text_back_and_ignores_the_order_of_the_lines(kind):
    draw = random.Random(0)
    words = ["".join(draw.choices("abßé雨½", k=draw.randint(1, 5))) for _ in range(40)]
    lines = [" ".join(draw.choices(words, k=draw.randint(1, 6))) for _ in range(100)]
    vocabulary = Vocabulary.learn(lines, kind, 60)
    assert [vocabulary.decode(vocabulary.encode(line)) for line in lines] == lines
    assert Vocabulary.learn(lines[::-1], kind, 60).stored == vocabulary.stored


@pytest.mark.parametrize("name", ["moses", "moses-escaped"])
def test_detokenising_a_prefix_gives_the_start_of_the_whole_apart_from_spaces(name):
    moses, draw = build_tokeniser(name, "en"), random.Random(0)
    tokens = moses.tokenise("""It's "a" (b), c & d: $5 <e> 'f'?""").split()
    for _ in range(200):
        line = draw.choices(tokens, k=8)
        start, whole = ("".join(moses.detokenise(" ".join(part)).split()) for part in (line[:4], line))
        assert whole.startswith(start)


def test_codes_split_a_word(tmp_path):
    (tmp_path / "codes").write_text("#version: 0.2\nh a\nha l\nl o</w>\n")
    assert TextPipeline(build_tokeniser("none", "de"), SubwordNmt(tmp_path / "codes")).encode("hallo") == [
        "hal@@",
        "lo",
    ]
