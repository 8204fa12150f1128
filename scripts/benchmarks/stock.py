"""Sets up fairseq's own parts, for the baselines."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

import torch
from fairseq import options, search, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor

import fairseq_divslt
from fairseq_divslt.backends.batching import Search
from fairseq_divslt.backends.fairseq.backend import FairseqBackend
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.decoding.decoders import padded
from fairseq_divslt.decoding.search import Hypothesis
from fairseq_divslt.text.vocabulary import PAD

fairseq_divslt.register()


def training_config(flags: str) -> Any:
    """Return what `fairseq-train FLAGS` works from."""
    return convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), shlex.split(flags))
    )


def build(cfg: Any) -> tuple[Any, Any]:
    """Return the task, and its model with seeded random weights."""
    torch.manual_seed(0)
    task = tasks.setup_task(cfg.task)
    return task, task.build_model(cfg.model)


class _ForEachRequest(search.BeamSearch):
    """Gives each sentence of a batch its own length limit, and makes its continuation start a new word.

    Without these rules the outputs could not be ours. They touch only the rows that they concern.
    """

    forced = limits = inside_word = torch.empty(0)

    def step(self, step: int, lprobs: Tensor, scores: Tensor, tokens: Tensor, sentences: Tensor) -> Any:
        if step and len(rows := (self.forced[sentences] == step).nonzero()[:, 0]):
            lprobs[rows] = lprobs[rows].masked_fill_(self.inside_word, -math.inf)
        if len(rows := (self.limits[sentences] == step).nonzero()[:, 0]):
            lprobs[rows, :, : self.eos] = lprobs[rows, :, self.eos + 1 :] = -math.inf
        return super().step(step, lprobs, scores)


class FairseqTranslator(FairseqBackend):
    """Searches with fairseq's generator and `prefix_tokens`, set up as fairseq-generate sets it up.

    The requests of one call are sorted by the lengths of their prefix and source, and go in batches of `batch_size`.
    """

    def __init__(self, settings: TranslatorOptions, device: str, batch_size: int = 1) -> None:
        super().__init__(settings)
        network, dictionary = self.model.network.to(device), self.model.target_dictionary
        network.make_generation_fast_(beamable_mm_beam_size=settings.beam, need_attn=False)
        self.device, self.batch_size, self._strategy = torch.device(device), batch_size, _ForEachRequest(dictionary)
        self._strategy.inside_word = torch.tensor(self.spelling.inside_word, device=device)
        self._generator = SequenceGenerator([network], dictionary, settings.beam, search_strategy=self._strategy)

    @torch.inference_mode()
    def _run(self, searches: Sequence[Search], beam: int, must_write: bool, **_: Any) -> Any:
        ordered, found = sorted(searches, key=lambda search: (search.forced, len(search.source))), {}
        for first in range(0, len(ordered), self.batch_size):
            batch = ordered[first : first + self.batch_size]
            for planned, ranked in zip(batch, self._generate(batch, must_write), strict=True):
                best = Hypothesis(ranked[0]["tokens"].tolist(), [], 0)
                found[planned.request] = [self._continuation(planned, best, best, ())]
        return found

    def _generate(self, batch: Sequence[Search], must_write: bool) -> Any:
        sources, prefixes = [search.source for search in batch], [search.request.committed for search in batch]
        limits = [search.limit for search in batch]
        lengths, self._strategy.forced, self._strategy.limits = torch.tensor(
            [list(map(len, sources)), list(map(len, prefixes)), limits], device=self.device
        )
        self._generator.max_len_b, self._generator.min_len = max(limits), int(must_write)
        return self._generator.generate(
            None,
            {"net_input": {"src_tokens": padded(sources, PAD, self.device), "src_lengths": lengths}},
            prefix_tokens=padded(prefixes, PAD, self.device) if any(prefixes) else None,
        )
