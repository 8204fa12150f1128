"""wait-k (Ma et al. 2019): after k source tokens, write a token for each one that is read.

A sign model is not trained for one k. After k recognised signs, it may write a fixed number of words for each sign.
"""

from dataclasses import dataclass, replace

from fairseq_divslt.backends.base import Request
from fairseq_divslt.backends.declarations import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.parts import CommitRule, Draft, Resources
from fairseq_divslt.simul.policies.fixed import EveryUnit
from fairseq_divslt.simul.registry import declare_policy


@dataclass
class WaitK(CommitRule):
    """Lets the model write only as far as the source allows, and commits each word once it is known to be whole."""

    wait_k: int | None = option(
        None, "wait-k: source tokens or signs of lead (default: the model's own)", metavar="K", least=1, latency=True
    )

    words_per_sign: float | None = option(None, "wait-k: a sign model's pace (default: 1)", metavar="R", least=0.01)

    def _prepare(self, resources: Resources) -> None:
        backend = resources.backend
        assert backend
        self._counts_signs = backend.input != "text"
        if self._counts_signs and not self.wait_k:
            raise UserError("for a sign model, --segmenter wait-k needs --wait-k, the number of signs to wait for.")
        if self.words_per_sign and not self._counts_signs:
            raise UserError(f"leave out --words-per-sign: {backend.options.checkpoint} is a model of text.")
        if not (backend.trained_wait or self._counts_signs):
            name = backend.options.checkpoint
            raise UserError(f"wait-k needs a model trained with --arch wait_k_transformer, and {name} is none.")
        self.wait_k = self.wait_k or backend.trained_wait

    def _amend(self, request: Request) -> Request:
        return request if self._counts_signs else replace(request, wait=self.wait_k or 0)

    def keep(self, draft: Draft) -> int:
        whole = len(draft.tokens) - draft._open_ended
        if not self._counts_signs:
            return whole
        signs = sum(len(unit.text.split()) for unit in draft.source)
        words = int(round((signs - (self.wait_k or 0) + 1) * (self.words_per_sign or 1), 6))
        ends = [end for end in range(1, whole + 1) if draft._backend.is_word_end(draft.tokens, end)]
        return max(ends[: max(words, 0)], default=0)


declare_policy(
    "wait-k",
    EveryUnit,
    WaitK,
    implied_by=["wait_k"],
    summary="Stays a fixed number of words or signs behind.",
    suggested={"wait_k": 2},
)
