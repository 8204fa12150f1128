"""AlignAtt (Papi et al. 2023): commit up to the first token that attends most to the newest part of the source."""

from dataclasses import dataclass

from fairseq_divslt.backends.declarations import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.parts import CommitRule, Draft, Resources
from fairseq_divslt.simul.policies.fixed import FixedSize
from fairseq_divslt.simul.registry import declare_policy


@dataclass
class AlignAtt(CommitRule):
    """Holds back a token whose attention peaks within the lag, and all that follows it: more source may change them."""

    needs_attention = True
    lag: int | None = option(
        None, "align-att: write nothing that attends most to the last N units", metavar="N", least=1, latency=True
    )
    lag_ms: int | None = option(
        None, "the same in milliseconds, for a timed source", metavar="MS", least=1, latency=True
    )

    def _prepare(self, resources: Resources) -> None:
        if (self.lag is None) == (self.lag_ms is None):
            raise UserError("--segmenter align-att needs one of --lag and --lag-ms.")
        self.needs_times = self.lag_ms is not None

    def keep(self, draft: Draft) -> int:
        if self.lag_ms is None:
            settled = len(draft.source) - (self.lag or 0)
        else:
            times = [unit.time or 0 for unit in draft.source]
            settled = sum(time <= times[-1] - self.lag_ms for time in times)
        too_new = (index for index, peak in enumerate(draft.peaks) if peak >= settled)
        return draft.committed + next(too_new, len(draft.peaks))


declare_policy(
    "align-att",
    FixedSize,
    AlignAtt,
    implied_by=["lag", "lag_ms"],
    defaults={"chunk_size": 1},
    frame_defaults={"chunk_ms": 160},
    summary="Holds back the words that rest on the newest input.",
    suggested={"lag": 2, "lag_ms": 400},
)
