import random

import pytest

from fairseq_divslt.compat.checkpoint_file import evaluate_option
from fairseq_divslt.errors import UserError


@pytest.mark.parametrize(
    "text",
    [
        *("[1/3]", "[(512,3)]*(5-1)", "2**-3", "10**4, 2*10**4", " 7 // 2 + 7 % 2", "+1e-3", "not True", "(-1)**10**9"),
        *("[(512, 10, 5)] + [(512, 3, 2)] * 4", "{'beam': 2 + 2}", "'ab' * 2", "None", "{1, 2}", "1**10**9"),
    ],
)
def test_arithmetic_gives_what_python_gives(text):
    assert repr(evaluate_option(text)) == repr(eval(text))


def test_random_expressions_give_what_python_gives():
    draw = random.Random(0)

    def expression(depth):
        if not depth:
            return draw.choice(["2", "-3", "0", "0.5", "[1, 2]", "(4,)"])
        return (
            f"({expression(depth - 1)} {draw.choice(['+', '-', '*', '/', '//'])} {expression(draw.randrange(depth))})"
        )

    for text in (expression(draw.randint(1, 3)) for _ in range(500)):
        try:
            expected = eval(text)
        except (TypeError, ZeroDivisionError):
            with pytest.raises(UserError, match="cannot be computed"):
                evaluate_option(text)
        else:
            assert evaluate_option(text) == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *((text, "too large") for text in ("9**9**9", "[0]*10**12", "10**12*'a'", "[[[0]*999]*999]*999", "9.0**999")),
        *((text, "too large") for text in ("2**999*2**999", "1+" * 4000 + "1", "1," * 10**6)),
        *((text, "is code") for text in ("open('x')", "().__class__", "'%99d' % 1", "[x for x in 'a']", "1 << 99")),
        *((text, "is code") for text in ("f'{1}'", "{**{}}", "[*'a']", "lambda: 0")),
        *((text, "cannot be computed") for text in ("1/0", "[1,", "", "0**-1")),
    ],
    ids=lambda value: value[:20],
)
def test_code_and_huge_values_are_refused(text, problem):
    with pytest.raises(UserError, match=problem):
        evaluate_option(text)
