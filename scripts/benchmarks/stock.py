"""fairseq's own parts, for the baselines."""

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
from fairseq_divslt.backends.base import Continuation, Request
from fairseq_divslt.backends.batching import Search
from fairseq_divslt.backends.fairseq_backend import FairseqBackend
from fairseq_divslt.backends.options import TranslatorOptions

fairseq_divslt.register()


def training_config(flags: str) -> Any:
    """What `fairseq-train FLAGS` works from."""
    return convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), shlex.split(flags))
    )


def build(cfg: Any) -> tuple[Any, Any]:
    """The task, and its model with seeded random weights."""
    torch.manual_seed(0)
    task = tasks.setup_task(cfg.task)
    return task, task.build_model(cfg.model)


class _StartingAWord(search.BeamSearch):
    """The rule that a continuation starts a new word, without which the outputs could not be the same."""

    forced, inside_word = 0, torch.empty(0)

    def step(self, step: int, lprobs: Tensor, *args: Any, **kwargs: Any) -> Any:
        if 0 < step == self.forced:
            lprobs = lprobs.masked_fill(self.inside_word, -math.inf)
        return super().step(step, lprobs, *args, **kwargs)


class FairseqTranslator(FairseqBackend):
    """Searches each chunk with fairseq's generator and `prefix_tokens`, set up as fairseq-generate sets it up."""

    def __init__(self, settings: TranslatorOptions) -> None:
        super().__init__(settings)
        network, dictionary = self.model.network, self.model.target_dictionary
        network.make_generation_fast_(beamable_mm_beam_size=settings.beam, need_attn=False)
        self._strategy = _StartingAWord(dictionary)
        self._strategy.inside_word = torch.tensor(self.model.inside_word)
        self._generator = SequenceGenerator([network], dictionary, settings.beam, search_strategy=self._strategy)

    @torch.inference_mode()
    def _run(self, searches: Sequence[Search], beam: int, must_write: bool) -> dict[Request, list[Continuation]]:
        (planned,) = searches
        request, source = planned.request, torch.tensor([planned.source])
        self._generator.max_len_b, self._generator.min_len = planned.limit, int(must_write)
        self._strategy.forced = len(request.committed)
        (found,) = self._generator.generate(
            None,
            {"net_input": {"src_tokens": source, "src_lengths": torch.tensor([source.size(1)])}},
            prefix_tokens=torch.tensor([request.committed]) if request.committed else None,
        )
        return {request: [Continuation(tuple(found[0]["tokens"][:-1].tolist()))]}
