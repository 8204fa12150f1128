"""Our commit rules. They use only what a researcher's own rule may use."""

from dataclasses import dataclass

from fairseq_divslt.backends.declarations import option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies.parts import CommitRule, Draft, Resources


class LocalAgreement(CommitRule):
    """Commits the whole words that a draft shares with the one before (Liu et al. 2020). The first writes nothing."""

    def reset(self) -> None:
        self.previous: Draft | None = None

    def keep(self, draft: Draft) -> int:
        previous, self.previous = self.previous, draft
        return draft.shared_with(previous) if previous else 0


@dataclass
class AlignAtt(CommitRule):
    """Holds back a token whose attention peaks within the lag, and all that follows it (Papi et al. 2023)."""

    needs_attention = True
    lag: int | None = option(
        None, "align-att: write nothing that attends most to the last N units", metavar="N", least=1, latency=True
    )
    lag_ms: int | None = option(
        None, "the same in milliseconds, for a timed source", metavar="MS", least=1, latency=True
    )

    def set_up(self, resources: Resources) -> None:
        if (self.lag is None) == (self.lag_ms is None):
            raise UserError("align-att needs one of --lag and --lag-ms.")
        self.needs_times = self.lag_ms is not None

    def keep(self, draft: Draft) -> int:
        if self.lag_ms is None:
            settled = len(draft.source) - (self.lag or 0)
        else:
            times = [unit.time or 0 for unit in draft.source]
            settled = sum(time <= times[-1] - self.lag_ms for time in times)
        too_new = (index for index, peak in enumerate(draft.peaks) if peak >= settled)
        return draft.committed + next(too_new, len(draft.peaks))


@dataclass
class WaitK(CommitRule):
    """Waits for k words or signs, and then writes a word for each one that is read (Ma et al. 2019).

    A model that was trained for wait-k counts in tokens, and keeps that distance itself while it decodes.
    """

    needs_signs = True
    wait_k: int | None = option(
        None, "wait-k: the words or signs of lead (default: a wait-k model's own)", metavar="K", least=1, latency=True
    )
    words_per_sign: float | None = option(
        None, "wait-k: the words to write for each word or sign that is read (default: 1)", metavar="R", least=0.01
    )

    def set_up(self, resources: Resources) -> None:
        if not (model := resources.model):
            raise UserError("wait-k cuts no chunks: it writes as it reads. See it at work with `divslt simul show`.")
        self.wait_k = self.wait_k or model.trained_wait
        if not self.wait_k:
            raise UserError("for this model, wait-k needs --wait-k, the number of words or signs to wait for.")
        if model.trained_wait and self.words_per_sign:
            raise UserError("leave out --words-per-sign: this model was trained to write a token for each it reads.")
        self.decoder_lag = self.wait_k if model.trained_wait else 0

    def keep(self, draft: Draft) -> int:
        if self.decoder_lag:
            return len(draft.tokens)
        read = sum(len(unit.text.split()) for unit in draft.source)
        words = int(round((read - (self.wait_k or 0) + 1) * (self.words_per_sign or 1), 6))
        return max(draft.word_ends[: max(words, 0)], default=0)
