import random
import subprocess

import pytest

from fairseq_divslt.corpora.text.generated import Generated, read_generated
from fairseq_divslt.errors import UserError


def read(tmp_path, text):
    (tmp_path / "out.txt").write_bytes(text.encode())
    return read_generated(tmp_path / "out.txt")


@pytest.mark.parametrize("seed", range(10))
def test_any_order_of_batches_among_log_lines(tmp_path, seed):
    rng = random.Random(seed)

    def text():
        return "".join(rng.choices(["a", " ", "\t", "ü", "\u2028", "D-1", '"', "-0.5"], k=rng.randrange(5)))

    expected = {number: Generated([text() for _ in range(rng.randint(1, 3))], text(), text()) for number in range(12)}
    lines = []
    for number, sentence in rng.sample(list(expected.items()), 12):
        lines += [f"S-{number}\t{sentence.source}", f"T-{number}\t{sentence.target}", "2026 | INFO | D-1\tlog"]
        for hypothesis in sentence.hypotheses:
            score = rng.choice([-0.25, -1e-7, 0.0, float("-inf")])
            lines += [f"H-{number}\t{score}\tpie ces", f"D-{number}\t{score}\t{hypothesis}", f"P-{number}\t-0.1"]
    found = read(tmp_path, rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines))
    assert list(found.items()) == list(expected.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("D-0\t-1\ta\nD-1\t-1\tb\nD-0\t-1\tc\n", "line 3: sentence 0 comes a second time"),
        ("T-0\ta\nD-0\t-1\ta\nT-0\ta\nD-0\t-1\ta\n", "line 3: sentence 0 comes a second time"),
        ("T-0\ta\nD-0\tthe score was cut out\n", "line 2: a D- line has a score"),
        ("a plain line\n", "holds no D- lines"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=rf"out\.txt.*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize("sort", ["sort -V", "sort -k2,2g"])
def test_ranks_that_sort_has_reordered_are_refused(tmp_path, sort):
    text = "D-0\t-0.21344640034275441\tbest\nD-0\t-0.943405846833681\tworse\n"
    assert read(tmp_path, text)[0].hypotheses == ["best", "worse"]
    with pytest.raises(UserError, match="its lines were sorted"):
        read(tmp_path, subprocess.check_output(sort.split(), input=text, text=True, env={"LC_ALL": "C"}))


def test_ranks_that_do_not_follow_their_scores_are_kept(tmp_path):
    text = "D-0\t-0.5\ta\nD-0\t-0.2\tb\nD-0\t-0.7\tc\n"
    assert read(tmp_path, text)[0].hypotheses == ["a", "b", "c"]
