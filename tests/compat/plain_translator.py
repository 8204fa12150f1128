"""The commands behind the `folder` fixture: a tiny model of fairseq's own `translation` task."""

from support import QUIET
from tiny import TRANSFORMER

TRAIN = f"fairseq-train bin --user-dir fairseq_divslt {TRANSFORMER} --optimizer adam --batch-size 16 {QUIET}"
EVAL_BLEU = """--eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 4}'"""
GENERATE = f"fairseq-generate --user-dir fairseq_divslt --max-len-b 3 --beam 2 {QUIET}"


def hypotheses(result):
    """The lines of fairseq-generate's output that hold a translation and its score."""
    return sorted(line for line in result.stdout.splitlines() if line.startswith("H-"))
