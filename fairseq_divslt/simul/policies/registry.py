"""Our segmenters that count, our commit rules, and the table that names each policy.

The parts use only what a researcher's own may use. The segmenters that ask a trained model are in `predicted`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.backends.options import import_class, option
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.policies.parts import CommitRule, Draft, Resources, Segmenter
from fairseq_divslt.simul.policies.predicted import ByConstituent, ByProbability

USUAL_POLICY = "local-agreement"  # it suits any model, even one that was trained on whole sentences


@dataclass
class FixedSize(Segmenter):
    """Cuts after every `chunk_size` words, subwords or frames, or every `chunk_ms` of a timed source.

    A cut that falls inside a word moves to that word's end.
    """

    chunk_size: int | None = option(None, "the size of a fixed chunk", metavar="F", least=1, latency=True)
    chunk_unit: str = option("words", "what --chunk-size counts", choices=("words", "subwords"))
    chunk_ms: int | None = option(None, "or its length in a timed source", metavar="MS", least=1, latency=True)

    def set_up(self, resources: Resources) -> None:
        if (self.chunk_size is None) == (self.chunk_ms is None):
            raise UserError("this --segmenter needs --chunk-size or, for a timed source, --chunk-ms, but not both.")
        if self.chunk_unit == "subwords" and resources.model and resources.model.is_continuous:
            raise UserError(f"a source of {resources.model.input} has no subwords. Leave out --chunk-unit.")
        count_tokens = resources.count_tokens if self.chunk_unit == "subwords" else lambda word: 1
        if count_tokens is None:
            raise UserError("--chunk-unit subwords needs --mt-data, a folder made by `divslt simul prepare`.")
        self._size, self._size_of = self.chunk_size or self.chunk_ms or 1, count_tokens
        self.needs_times = self.chunk_ms is not None

    def reset(self) -> None:
        self._read = self._finished = 0
        self._position = 0.0  # in words, subwords or milliseconds

    def read(self, unit: Unit) -> int:
        before = (unit.start or 0) if self.chunk_ms and not self._read else self._position
        self._position = (unit.time or 0) if self.chunk_ms else before + self._size_of(unit.text)
        self._read += 1
        if self._position // self._size > before // self._size:
            self._finished = self._read
        return self._finished


class EveryWord(Segmenter):
    """Cuts after every word, or every sign that is recognised."""

    needs_signs = True
    spikes = 1  # the words or signs in a chunk

    def reset(self) -> None:
        self._read = self._finished = self._words = 0

    def read(self, unit: Unit) -> int:
        self._read, self._words = self._read + 1, self._words + len(unit.text.split())
        if self._words >= self.spikes:
            self._finished, self._words = self._read, 0
        return self._finished


@dataclass
class AtSpikes(EveryWord):
    """Cuts at the spikes with which a sign model's CTC layer marks its signs. In glosses, each is such a sign."""

    spikes: int = option(1, "ctc-spikes: the recognised signs in a chunk", metavar="N", least=1, latency=True)

    def set_up(self, resources: Resources) -> None:
        if resources.model and resources.model.unit_text not in ("signs", None):
            raise UserError("ctc-spikes is for sign models. For text, count words with --chunk-size.")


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


@dataclass(frozen=True)
class Declaration:
    """What a name given to `--segmenter` stands for: a segmenter, and the commit rule that it has by default.

    An option in `implied_by` chooses the policy where none is named. Unless a chunk's size is given, it is one unit
    or, in a continuous source, `chunk_ms`, provided that this is set. `summary` and `suggested` are for a menu of
    policies: one sentence, and a good value of each latency option.
    """

    segmenter: type[Segmenter]
    commit_rule: type[CommitRule] = CommitRule
    summary: str = ""
    suggested: Mapping[str, float] = field(default_factory=dict)
    implied_by: Sequence[str] = ()
    chunk_ms: int | None = None


COMMIT_RULES = {"all": CommitRule, "local-agreement": LocalAgreement, "align-att": AlignAtt, "wait-k": WaitK}
POLICIES = {
    USUAL_POLICY: Declaration(
        FixedSize,
        LocalAgreement,
        summary="Writes the words on which two drafts in a row agree.",
        suggested={"chunk_size": 1, "chunk_ms": 320},
        chunk_ms=320,
    ),
    "align-att": Declaration(
        FixedSize,
        AlignAtt,
        summary="Holds back the words that rest on the newest input.",
        suggested={"lag": 2, "lag_ms": 400},
        implied_by=["lag", "lag_ms"],
        chunk_ms=160,
    ),
    "ctc-spikes": Declaration(
        AtSpikes,
        summary="Translates whenever signs have been recognised, and writes all of it.",
        suggested={"spikes": 2},
        implied_by=["spikes"],
    ),
    "fixed": Declaration(
        FixedSize,
        summary="Translates at fixed intervals, and writes all of it.",
        suggested={"chunk_size": 4, "chunk_ms": 1000},
        implied_by=["chunk_size", "chunk_ms"],
    ),
    "iclp": Declaration(
        ByConstituent, summary="Translates where a clause or a verb phrase starts.", suggested={"min_chunk": 1}
    ),
    "meaningful-unit": Declaration(
        ByProbability,
        summary="Translates where a trained model expects that the rest will change nothing.",
        suggested={"threshold": 0.5},
    ),
    "wait-k": Declaration(
        EveryWord,
        WaitK,
        summary="Stays a fixed number of words or signs behind.",
        suggested={"wait_k": 2},
        implied_by=["wait_k"],
    ),
    "none": Declaration(Segmenter, summary="Waits for the end of the sentence."),
}


def find_policy(name: str) -> Declaration:
    """Return the policy that `--segmenter` names: one of ours, or a segmenter's import path."""
    if ":" in name:
        return Declaration(import_class(name, Segmenter))
    if name not in POLICIES:
        raise UserError(f"--segmenter {name}: choose among {', '.join(POLICIES)}, or give FILE.py:CLASS.")
    return POLICIES[name]


def find_commit_rule(name: str) -> type[CommitRule]:
    """Return the rule that `--commit-rule` names: one of ours, or an import path."""
    if ":" in name:
        return import_class(name, CommitRule)
    if name not in COMMIT_RULES:
        raise UserError(f"--commit-rule {name}: choose among {', '.join(COMMIT_RULES)}, or give FILE.py:CLASS.")
    return COMMIT_RULES[name]
