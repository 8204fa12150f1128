import random

import pytest

from fairseq_divslt.references.prompts import read_list


@pytest.mark.parametrize(
    ("reply", "items"),
    [
        ("Sure! Here they are:\n\n1. a\r\n2) b\n\nI hope that helps.", ["a", "b"]),
        ("1.3月很冷。\n2、很好\n（3）不错", ["3月很冷。", "很好", "不错"]),
        ("1. 3. Mai: Regen\n25. Mai: Sonne", ["3. Mai: Regen"]),
        ('**1.** "a b"\n2. „c“\n3. "d" and "e"', ["a b", "c", '"d" and "e"']),
        ('1. Sentence: "a"\n2. Paraphrase 2: b\n3. Today: c', ["a", "b", "Today: c"]),
        ("<think>\n1. a plan\n</think>\n1. a", ["a"]),
        ("<think>\n1. a plan that never ends", []),
        ("1. a\n2. b\nWhy:\n1. it is shorter", ["a", "b"]),
        ("1. ...\n2. a\x00\tb\u2028c\n3. " + "x" * 2001, ["a b c"]),
        ("I cannot do that.\n- Ask someone else", []),
    ],
)
def test_replies_as_models_write_them(reply, items):
    assert read_list(reply) == items


def test_a_reply_cut_anywhere_gives_only_whole_items():
    rng = random.Random(0)
    for _ in range(30):
        items = [" ".join(rng.choices(["2.", "ü", "-5", "好", "3)"], k=rng.randint(1, 4))) for _ in range(11)]
        reply = "".join(f"{number}. {item}\n" for number, item in enumerate(items, 1))
        assert read_list(reply) == items
        cut = reply[: rng.randrange(len(reply))]
        assert read_list(cut, cut_off=True) == items[: cut.count("\n")]


def test_a_list_in_reasoning_that_was_cut_off_is_a_draft():
    reasoning = "The user wants two.\n1. A draft\n2. Another\nHmm"
    assert read_list(reasoning, cut_off=True) == []
    assert read_list(f"{reasoning}</think>Here:\n1. Final\n2. Hal", cut_off=True) == ["Final"]
    assert read_list("Here are two:\n\n1. One\n2. Tw", cut_off=True) == ["One"]
