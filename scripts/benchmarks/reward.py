"""Times sentence BLEU for a Stage 2 batch (32 clips, 8 samples and 6 references each), and for consensus search."""

import argparse
import random
from pathlib import Path
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU

from benchmarks.clips import REFERENCES, paraphrases
from benchmarks.harness import in_turn, sized
from fairseq_divslt.metrics.bleu import max_rewards, statistics


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Time our scorer against sacreBLEU, sentence by sentence, and compare the scores."""
    draw, bleu = random.Random(0), BLEU(tokenize="none", effective_order=True)
    clips = [(texts[:8], texts[8:]) for texts in (paraphrases(draw, 8 + REFERENCES) for _ in range(32))]
    samples = paraphrases(draw, 64)

    def score(hypothesis: str, reference: str) -> float:
        return float(bleu.sentence_score(hypothesis, [reference]).score)

    def split(texts: list[str]) -> list[list[str]]:
        return [text.split() for text in texts]

    jobs = {
        "reward": {
            "ours": lambda: 100 * np.array(max_rewards((split(own), split(answers)) for own, answers in clips)),
            "sacreBLEU": lambda: [[max(score(h, r) for r in answers) for h in own] for own, answers in clips],
        },
        "matrix": {
            "ours": lambda: next(statistics([(split(samples),) * 2])).scores,
            "sacreBLEU": lambda: [[score(one, other) for other in samples] for one in samples],
        },
    }
    timed = {name: in_turn(runs, sized(args, full=15, quick=5, smoke=1)) for name, runs in jobs.items()}
    ratios = {name: seconds["sacreBLEU"] / seconds["ours"] for name, (seconds, _) in timed.items()}
    error = max(float(abs(found["ours"] - found["sacreBLEU"]).max()) for _, found in timed.values())
    return {
        "seconds": {name: seconds for name, (seconds, _) in timed.items()},
        "largest difference": error,
        "agree": error < 1e-6,
        "speedup": ratios["reward"],
        "ratios": ratios,
    }
