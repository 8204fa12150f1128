import pytest

from fairseq_divslt.human_eval.languages import languages_of, text_direction

MOSTLY_LATIN = "Microsoft اشترت Activision."
MOSTLY_ARABIC = "He said السلام عليكم ورحمة الله."


@pytest.mark.parametrize(
    ("direction", "languages"),
    [
        ("en-ar", ("en", "ar")),
        ("EN_he", ("en", "he")),
        ("eng_Latn-arb_Arab", ("en-Latn", "ar-Arab")),
        ("en_us-ar_eg", ("en-US", "ar-EG")),
        ("ja-zh-Hant", ("ja", "zh-Hant")),
        ("en-us-ar", ("", "")),  # en and us-AR, or en-US and ar
        ("cmn_hans_cn-jp", ("zh-Hans-CN", "ja")),
        ("fra-kor", ("fr", "ko")),
        ("test-set", ("", "")),
        ("pilot", ("", "")),
        ("", ("", "")),
    ],
)
def test_the_languages_of_a_direction(direction, languages):
    assert languages_of(direction) == languages


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        *((MOSTLY_LATIN, language, "rtl") for language in ("ar", "ar-EG", "arz", "ajp", "pbt", "yid", "ur", "pa-Arab")),
        *((MOSTLY_ARABIC, language, "ltr") for language in ("en", "ks-Deva")),
        *((MOSTLY_ARABIC, language, "rtl") for language in ("", "ku", "xyz")),
        (MOSTLY_LATIN, "", "ltr"),
        ("Left untranslated.", "ar", "ltr"),
        ("لم يترجم.", "en", "rtl"),
        ("1990 - 1995", "he", "rtl"),
    ],
)
def test_the_language_is_trusted_where_the_letters_leave_a_doubt(text, language, expected):
    assert text_direction(text, language) == expected
