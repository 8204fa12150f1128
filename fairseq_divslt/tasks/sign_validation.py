"""Computes the sign task's validation metrics, from counts that are summed over all batches and workers."""

import logging
from typing import Any

import numpy as np

from fairseq_divslt.decoding.beam_search import BeamSettings
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.metrics import bleu
from fairseq_divslt.models.sign.base import SignModel
from fairseq_divslt.tasks.counts import counts_to_log, log_from_counts
from fairseq_divslt.text.vocabulary import PAD

logger = logging.getLogger(__name__)


class Validation:
    """Translates the validation batches of the sign `task` with the beam `search`."""

    def __init__(self, task: Any, search: BeamSettings) -> None:
        self._task, self._search = task, search
        self._bleu_orders: dict[str, int] = {}  # the longest n-gram that BLEU-MR counts, by split

    def bleu_counts(self, model: SignModel, encoded: Encoded, sample: dict[str, Any]) -> dict[str, int]:
        """Translate the `encoded` clips of the batch `sample`, and return the counts behind BLEU-MR, to be logged."""
        decode = self._task.spec.vocabulary.decode
        # A barely trained model never stops, so one that only repeats itself is cut at twice the longest reference.
        by_clip = (sample["references"] != PAD).sum(1).split(sample["reference_counts"].tolist())
        search = Generator(self._search, decode, lengthens=True, warns=False)
        found = search.search([model], [encoded], [2 * int(n.max()) for n in by_clip])
        best = self._task.scoring_tokens(decode(hypotheses[0].tokens) for hypotheses in found)
        groups = [
            ([one], self._task.scoring_tokens(texts))
            for one, texts in zip(best, sample["reference_texts"], strict=True)
        ]
        totals = np.sum([counts.multi[0] for counts in bleu.statistics(groups)], axis=0)
        # Logs are summed over batches, so the order goes with a count of the batches, to be divided by it.
        counts = [*totals.tolist(), self._bleu_order(sample["split"]), 1]
        return counts_to_log("bleu", counts)

    def _bleu_order(self, split: str) -> int:
        """Return 4 or, where the split's references are too short for any translation to score at that order, less."""
        if split not in self._bleu_orders:
            texts = (text for clip in self._task.dataset(split).clips for text in clip.references)
            order = self._bleu_orders[split] = bleu.usable_order(self._task.scoring_tokens(texts))
            if order < bleu.ORDER:
                logger.info("the references of %s are short, so bleu_mr counts n-grams up to n = %d", split, order)
        return self._bleu_orders[split]


def log_validation_metrics(logging_outputs: list[dict[str, Any]]) -> None:
    """Log BLEU-MR and the gloss error rate, from the counts in `logging_outputs`."""
    log_from_counts(logging_outputs, "bleu", {"bleu_mr": _validation_bleu})
    log_from_counts(logging_outputs, "gloss", {"gloss_wer": lambda n: round(100 * n[0] / max(n[1], 1), 2)})


def _validation_bleu(counts: list[int]) -> float:
    *statistics, summed_orders, batches = counts
    return round(bleu.corpus_bleu(statistics, summed_orders // batches if batches else bleu.ORDER), 3)
