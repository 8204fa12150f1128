from argparse import Namespace

import pytest
from phrasebook import Echo, stream_on

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.evaluation_checks import check_evaluation, check_types, written_form
from fairseq_divslt.simul.sources.files import read_sources

POLICY = stream_on(Echo(), segmenter="none").policy
ENGLISH, RAW, SEGMENTED = "He reads a book.", "彼は本を読みます。", "彼 は 本 を 読み ます 。"


def check(folder, source, target, tokenisers, unit, bleu):
    (folder / "source").write_text(f"{source}\n\n")
    (folder / "1.wav").touch()
    (folder / "target").write_text(f"{target}\n\n")
    files = {name: str(folder / name) for name in ("source", "target")}
    backend = Echo()
    backend.takes_raw_text, backend.writes_spaces = tokenisers.startswith("mecab"), not tokenisers.endswith("mecab")
    sources = read_sources(folder / "source")
    check_evaluation(Namespace(**files, eval_latency_unit=unit, sacrebleu_tokenizer=bleu), backend, POLICY, sources)


@pytest.mark.parametrize(
    ("wrong", "right", "message"),
    [
        ((RAW, ENGLISH, "none moses", "word", "13a"), {2: "mecab moses"}, "no spaces between its words"),
        ((ENGLISH, RAW, "none none", "word", "13a"), {1: SEGMENTED}, "BLEU would be 0"),
        (("1.wav", ENGLISH, "none none", "word", "13a"), {0: "See 1.wav now"}, "put a recogniser in front"),
        ((ENGLISH, RAW, "moses mecab", "word", "ja-mecab"), {3: "char"}, "Add --eval-latency-unit char"),
        ((ENGLISH, RAW, "moses mecab", "char", "13a"), {4: "ja-mecab"}, "BLEU would find no words"),
        ((ENGLISH, SEGMENTED, "none none", "char", "ja-mecab"), {1: RAW}, "has spaces between its words"),
        ((ENGLISH, "Er lie@@ st.", "none none", "word", "13a"), {1: "Er liest."}, "target, line 1: .* subword marks"),
        (("He re@@ ads.", ENGLISH, "none none", "word", "13a"), {0: ENGLISH}, "source, line 1: .* subword marks"),
        ((ENGLISH, f"{ENGLISH} " * 26, "none none", "word", "13a"), {1: ENGLISH}, "a talk as one sentence"),
        ((ENGLISH, ENGLISH, "moses moses", "char", "13a"), {3: "word"}, "leave that flag out"),
    ],
)
def test_a_setting_that_gives_wrong_scores_is_refused_until_it_is_mended(tmp_path, wrong, right, message):
    with pytest.raises(UserError, match=message):
        check(tmp_path, *wrong)
    check(tmp_path, *(right.get(place, value) for place, value in enumerate(wrong)))


@pytest.mark.parametrize("options", [{"eval_latency_unit": "spm"}, {"system_dir": "folder"}, {"source_type": "speech"}])
def test_options_that_do_not_suit_the_agent(options):
    with pytest.raises(UserError, match=next(iter(options)).replace("_", "-")):
        check_types(options, Echo())
        check_evaluation(Namespace(**options), Echo(), POLICY, [])


@pytest.mark.parametrize(
    ("reads", "lowercases", "text", "spaced", "expected"),
    [
        ("text", False, "Nord-Ost, kühl.", True, "Nord-Ost, kühl."),
        ("text", True, "Nord-Ost, kühl.", True, "nord-ost, kühl."),
        ("video", True, "Nord-Ost, kühl.", True, "nord ost kühl"),
        ("gloss", True, "今天，天气很好。", False, "今天天气很好"),
    ],
)
def test_references_are_put_into_the_form_in_which_the_model_writes(reads, lowercases, text, spaced, expected):
    assert (
        written_form(Namespace(unit_text="words" if reads == "text" else "signs", lowercases=lowercases)).apply(
            text, spaced
        )
        == expected
    )
