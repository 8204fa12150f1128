from argparse import Namespace

import pytest
from phrasebook import Echo

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.evaluation_checks import check_evaluation

ENGLISH, RAW, SEGMENTED = "He reads a book.", "彼は本を読みます。", "彼 は 本 を 読み ます 。"


def check(folder, source, target, tokenisers, unit, bleu):
    (folder / "source").write_text(f"{source}\n\n")
    (folder / "target").write_text(f"{target}\n\n")
    files = {name: str(folder / name) for name in ("source", "target")}
    backend = Echo()
    backend.takes_raw_text, backend.writes_spaces = tokenisers.startswith("mecab"), not tokenisers.endswith("mecab")
    check_evaluation(Namespace(**files, eval_latency_unit=unit, sacrebleu_tokenizer=bleu), backend)


@pytest.mark.parametrize(
    ("wrong", "right", "message"),
    [
        ((RAW, ENGLISH, "mecab moses", "word", "13a"), {0: SEGMENTED}, "each line as one word"),
        ((ENGLISH, RAW, "moses mecab", "word", "ja-mecab"), {3: "char"}, "Add --eval-latency-unit char"),
        ((ENGLISH, RAW, "moses mecab", "char", "13a"), {4: "ja-mecab"}, "BLEU would find no words"),
        ((ENGLISH, SEGMENTED, "none none", "char", "ja-mecab"), {1: RAW}, "has spaces between its words"),
        ((ENGLISH, ENGLISH, "moses moses", "char", "13a"), {3: "word"}, "leave that flag out"),
    ],
)
def test_a_setting_that_gives_wrong_scores_is_refused_until_it_is_mended(tmp_path, wrong, right, message):
    with pytest.raises(UserError, match=message):
        check(tmp_path, *wrong)
    check(tmp_path, *(right.get(place, value) for place, value in enumerate(wrong)))


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [("a\rb c", "d e", "carriage return"), ("a b", "\ufeffd e", "byte-order mark"), ("a b", "u\u0308 e", "decomposed")],
)
def test_files_that_simuleval_would_misread_are_refused(tmp_path, source, target, message):
    with pytest.raises(UserError, match=message):
        check(tmp_path, source, target, "moses moses", "word", "13a")
    check(tmp_path, "\ufeffu\u0308 b\r", "d\u2028e f\r", "moses moses", "word", "13a")


@pytest.mark.parametrize("options", [{"eval_latency_unit": "spm"}, {"system_dir": "folder"}])
def test_options_that_do_not_suit_the_agent(options):
    with pytest.raises(UserError, match=next(iter(options)).replace("_", "-")):
        check_evaluation(Namespace(**options), Echo())
