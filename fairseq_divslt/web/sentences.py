"""Gathers a captioner's pieces of text into the sentences that the page shows, and measures the lag of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from omnisteval import Instance
from omnisteval.scoring import DALScorer

from fairseq_divslt.simul.captioner import Caption


@dataclass(frozen=True)
class Lag:
    """A sentence's Differentiable Average Lagging, without compute time, in ms or in what typing is counted in."""

    amount: float
    unit: str


@dataclass(frozen=True)
class FinishedSentence:
    """A sentence's whole translation. Its source ran from `start` to `end`, in the unit of the lag."""

    text: str
    alternatives: tuple[str, ...]
    start: float
    end: float
    lag: Lag | None
    policy: str


class Sentences:
    """Holds the open sentence, and the `finished` ones until they are taken.

    `by_words` says that the translation's length counts in words, and not in characters.
    """

    def __init__(self, by_words: bool) -> None:
        self._by_words = by_words
        self.finished: list[FinishedSentence] = []
        self.committed = self.tentative = ""
        self.start = 0.0  # of the sentence that had the latest caption
        self._written_at: list[float] = []  # for each word or character of `committed`

    def add(self, captions: Iterable[Caption], unit: str, policy: str) -> None:
        """Take captions whose times are in `unit`, and which were written under the `policy` so described."""
        for caption in captions:
            assert caption.time is not None and caption.start is not None
            self.committed, self.tentative = self.committed + caption.text, caption.tentative
            self.start = caption.start
            words = self.committed.split()
            length = len(words) if self._by_words else len("".join(words))
            self._written_at += [caption.time] * (length - len(self._written_at))
            if caption.ends_sentence:
                start, end = caption.start, caption.time if caption.end is None else caption.end
                if text := self.committed.strip():
                    lag = self._lag(start, end, unit)
                    self.finished.append(FinishedSentence(text, caption.alternatives, start, end, lag, policy))
                self.committed, self.tentative, self._written_at = "", "", []

    def take_update(self) -> dict[str, Any]:
        """Return what the page needs: the sentences finished since the last call, and the open one."""
        finished, self.finished = self.finished, []
        return {"finished": finished, "caption": {"committed": self.committed.lstrip(), "tentative": self.tentative}}

    def _lag(self, start: float, end: float, unit: str) -> Lag | None:
        """This measure needs no reference, and stays above 0 even if a model guesses ahead of its source."""
        if end <= start:
            return None
        delays = [time - start for time in self._written_at]
        return Lag(DALScorer()([Instance(source_length=end - start, emission_cu=delays)]), unit)
