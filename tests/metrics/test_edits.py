import random
from functools import cache

from fairseq_divslt.metrics.edits import edit_distance


@cache
def by_definition(first, second):
    if not first or not second:
        return len(first + second)
    substitution = by_definition(first[1:], second[1:]) + (first[0] != second[0])
    return min(substitution, by_definition(first[1:], second) + 1, by_definition(first, second[1:]) + 1)


def test_the_distance_is_that_of_the_definition():
    draw = random.Random(0)
    for _ in range(300):
        first, second = ("".join(draw.choices("abc", k=draw.randrange(12))) for _ in range(2))
        assert edit_distance(first, second) == by_definition(first, second)
