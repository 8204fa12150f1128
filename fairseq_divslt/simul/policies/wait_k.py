"""wait-k (Ma et al. 2019): after k source tokens, write a token for each one that is read."""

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
        None, "wait-k: source tokens of lead (default: the model's own)", metavar="K", least=1, latency=True
    )

    def _prepare(self, resources: Resources) -> None:
        backend = resources.backend
        assert backend
        if not backend.trained_wait:
            name = backend.options.checkpoint
            raise UserError(f"wait-k needs a model trained with --arch wait_k_transformer, and {name} is none.")
        self.wait_k = self.wait_k or backend.trained_wait

    def _amend(self, request: Request) -> Request:
        return replace(request, wait=self.wait_k or 0)

    def keep(self, draft: Draft) -> int:
        return len(draft.tokens) - draft._open_ended


declare_policy("wait-k", EveryUnit, WaitK, implied_by=["wait_k"])
