import pytest

from fairseq_divslt.backends.language_tags import code_of, declared_language, find_tag
from fairseq_divslt.errors import UserError

NLLB = ["fra_Latn", "arb_Arab", "arb_Latn", "ary_Arab", "zho_Hans", "zho_Hant", "nob_Latn", "nno_Latn", "pbt_Arab"]
MARIAN = [">>fr<<", ">>fr_CA<<", ">>pt<<", ">>pt_br<<", ">>pt_BR<<", ">>cmn_Hans<<", ">>cmn_Hant<<", ">>deu<<"]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (NLLB, {"fr": "fra_Latn", "fre": "fra_Latn", "ar": "arb_Arab", "ary": "ary_Arab", "no": "nob_Latn"}),
        (NLLB, {"zh": "zho_Hans", "zh-TW": "zho_Hant", "ZHO_HANT": "zho_Hant", "pbt": "pbt_Arab"}),
        (MARIAN, {"pt-BR": ">>pt_BR<<", "pt_br": ">>pt_br<<", "fra": ">>fr<<", "zh": ">>cmn_Hans<<", "de": ">>deu<<"}),
        (["en_XX", "de_DE", "zh_CN", "he_IL"], {"eng": "en_XX", "de-AT": "de_DE", "zh": "zh_CN", "iw": "he_IL"}),
        (["tl", "no", "ns", "jv"], {"fil": "tl", "nb": "no", "ns": "ns", "jav_Latn": "jv"}),
        (["<2de>", "<2sr>", "<2ru>", "<2ru_Latn>"], {"deu": "<2de>", "rus": "<2ru>", "ru-Latn": "<2ru_Latn>"}),
    ],
)
def test_a_language_finds_its_tag(tags, expected):
    assert {given: find_tag(given, tags, "--flag", "model") for given in expected} == expected


@pytest.mark.parametrize(
    ("given", "tags", "message"),
    [
        ("da", NLLB, "no such language tag"),
        ("French", NLLB, "no such language tag"),
        ("zh-TW", ["zh_CN"], "no such language tag"),
        ("fr", [">>fr_BE<<", ">>fr_CA<<"], "any of >>fr_BE<<, >>fr_CA<<"),
    ],
)
def test_no_other_language_or_script_is_taken_for_it(given, tags, message):
    with pytest.raises(UserError, match=message):
        find_tag(given, tags, "--flag", "model")


def test_only_a_single_language_can_be_contradicted():
    assert [code_of(tag) for tag in ("fra_Latn", "<2de>", "ROMANCE")] == ["fr", "de", None]
    pairs = [("fra", "mul"), ("nl", "gmw"), ("fr", "fra"), ("en", "src"), (None, "deu")]
    assert [declared_language(*pair, "--flag", "model") for pair in pairs] == ["fr", "nl", "fr", "en", "de"]
    with pytest.raises(UserError, match="trained for fr"):
        declared_language("es", "fra", "--flag", "model")
