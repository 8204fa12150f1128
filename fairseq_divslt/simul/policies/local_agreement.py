"""Local agreement (Liu et al. 2020): commit what the translations of two chunks in a row both start with."""

from fairseq_divslt.simul.parts import CommitRule, Draft
from fairseq_divslt.simul.policies.fixed import FixedSize
from fairseq_divslt.simul.registry import declare_policy


class LocalAgreement(CommitRule):
    """Commits the whole words that a draft shares with the one before. The first draft therefore writes nothing."""

    def reset(self) -> None:
        self._previous: Draft | None = None

    def keep(self, draft: Draft) -> int:
        previous, self._previous = self._previous, draft
        return draft.shared_with(previous) if previous else 0


declare_policy(
    "local-agreement",
    FixedSize,
    LocalAgreement,
    summary="Writes the words on which two drafts in a row agree.",
    suggested={"chunk_size": 1, "chunk_ms": 320},
)
