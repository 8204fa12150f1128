"""Translates a sign model's validation clips: for BLEU-MR, to calibrate confidence, and as samples for TensorBoard."""

from collections import ChainMap
from typing import Any

import numpy as np
from fairseq.logging.progress_bar import TensorboardProgressBarWrapper
from torch import distributed

from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.decoding.search import BeamSettings
from fairseq_divslt.errors import logger
from fairseq_divslt.metrics import bleu
from fairseq_divslt.models.sign.base import SignModel
from fairseq_divslt.tasks.confidence import calibrate, overlap, signals
from fairseq_divslt.text.vocabulary import PAD

_SAMPLES = 10


class Validation:
    """Holds what a sign `task` has found of each validation clip in the latest round."""

    def __init__(self, task: Any) -> None:
        self._task, cfg = task, task.cfg
        self._search = BeamSettings(cfg.valid_beam, cfg.valid_beam_groups, cfg.valid_beam_strength)
        self._orders: dict[str, int] = {}  # the longest n-gram that BLEU-MR counts, by split
        self._found: dict[str, dict[int, tuple[float, float, str]]] = {}  # by split and clip: signal, overlap and text
        self._split = ""

    def bleu_counts(self, model: SignModel, encoded: Encoded, sample: dict[str, Any]) -> list[int]:
        """Translate the `encoded` clips of the batch `sample`, and return the counts behind BLEU-MR."""
        # A barely trained model never stops, so one that only repeats itself is cut at twice the longest reference.
        by_clip, task = (sample["references"] != PAD).sum(1).split(sample["reference_counts"].tolist()), self._task
        search = Generator(self._search, task.spec.vocabulary.decode, lengthens=True, warns=False)
        best = [ranked[0].tokens for ranked in search.search([model], [encoded], [2 * int(n.max()) for n in by_clip])]
        texts, answers = list(map(search.to_text, best)), list(map(task.scoring_tokens, sample["reference_texts"]))
        words, self._split = task.scoring_tokens(texts), sample["split"]
        judged = zip(signals(model, encoded, best), map(overlap, words, answers), texts, strict=True)
        self._found.setdefault(self._split, {}).update(zip(sample["id"].tolist(), judged, strict=True))
        counts = bleu.statistics(([one], references) for one, references in zip(words, answers, strict=True))
        # Logs are summed over batches, so the order goes with a count of the batches, to be divided by it.
        return [*np.sum([one.multi[0] for one in counts], axis=0).tolist(), self._order(self._split), 1]

    def _order(self, split: str) -> int:
        """Return 4 or, where the split's references are too short for any translation to score at that order, less."""
        if split not in self._orders:
            texts = (text for clip in self._task.dataset(split).clips for text in clip.references)
            order = self._orders[split] = bleu.usable_order(self._task.scoring_tokens(texts))
            if order < bleu.ORDER:
                logger.info("the references of %s are short, so bleu_mr counts n-grams up to n = %d", split, order)
        return self._orders[split]

    def end_split(self, updates: int) -> None:
        """Gather all workers' clips, renew the confidence that the next checkpoint keeps, and log some translations."""
        parts, task = [self._found.get(self._split, {})], self._task
        if distributed.is_initialized():
            distributed.all_gather_object(parts := parts * distributed.get_world_size(), parts[0])
        found = self._found[self._split] = dict(ChainMap(*parts))
        judged = [one[:2] for clips in self._found.values() for one in clips.values()]
        task.state.merge_state_dict({"confidence": calibrate(judged)})
        if found and task.cfg.tensorboard_logdir and not (distributed.is_initialized() and distributed.get_rank()):
            clips, shown = task.dataset(self._split).clips, sorted(found)[:: -(-len(found) // _SAMPLES)]
            lines = (f"{clips[n].id}\nreference: {clips[n].references[0]}\noutput:    {found[n][2]}\n" for n in shown)
            text = "".join(f"    {line}\n" for line in "\n".join(lines).splitlines())  # code, and so not Markdown
            board = TensorboardProgressBarWrapper(None, task.cfg.tensorboard_logdir)
            board._writer(self._split).add_text("translations", text, updates)


def validation_bleu(counts: list[int]) -> float:
    """Return BLEU-MR from the sums of what `Validation.bleu_counts` gave."""
    *statistics, summed_orders, batches = counts
    return round(bleu.corpus_bleu(statistics, summed_orders // batches if batches else bleu.ORDER), 3)
