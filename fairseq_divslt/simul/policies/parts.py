"""The two parts of a policy: the segmenter says when to translate, and the commit rule how much of that to keep.

A part is a dataclass whose fields, declared with `option`, become flags. One instance is built from those options.
Each sentence gets a shallow copy of it, on which `reset` is called, so state belongs in `reset` and what is costly to
load in `__post_init__` or `set_up`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from fairseq_divslt.backends.base import Backend, Tokens, Unit

if TYPE_CHECKING:
    import torch

Prediction = TypeVar("Prediction")

# The constituent labels of two words in a row. With look-ahead the second is the word just read, and without it
# the next one. A sentence's first word has no label.
LabelPair = tuple[str | None, str | None]


class Predictor(ABC, Generic[Prediction]):
    """A model that tells a segmenter where to cut. The caller holds the state, so many sentences can share one."""

    policy: str  # the --segmenter that it serves
    look_ahead: int  # how many words it has read past the place that a prediction speaks of
    labels: Sequence[str] = ()  # the constituent labels that it knows

    @abstractmethod
    def start(self) -> Hashable:
        """Return the state before a sentence's first word."""

    @abstractmethod
    def read(self, state: Any, word: str) -> tuple[Prediction, Hashable]:
        """Return the prediction on reading `word` in `state`, and the state after it."""

    def to(self, device: "torch.device") -> None:
        """Move the weights to `device`."""

    def for_batch(self, sentences: Sequence[Sequence[str]]) -> "Predictor[Prediction]":
        """Return a predictor that gives the same answers, and is faster where many streams read these `sentences`."""
        return self

    def is_foreign(self, words: Sequence[str], lang: str | None) -> bool:
        """Tell whether a source with these `words`, which may be known to be in `lang`, is in another language."""
        return False

    def read_sentence(self, words: Sequence[str]) -> list[Prediction]:
        """Return the prediction at each of a sentence's `words`."""
        predictions, state = [], self.start()
        for word in words:
            prediction, state = self.read(state, word)
            predictions.append(prediction)
        return predictions


@dataclass(frozen=True)
class Resources:
    """What a part is set up with. `divslt simul segment` has no `model`, and may be unable to count tokens."""

    model: Backend | None
    count_tokens: Callable[[str], int] | None
    load_predictor: Callable[[Path], Predictor[Any]]


class PolicyPart:
    """What segmenters and commit rules have in common."""

    needs_times = False  # the part works only on a timed source
    needs_signs = False  # set this to get, as the `text` of a frame, the signs that the model has just recognised

    def set_up(self, resources: Resources) -> None:
        """Load models, and refuse options that do not suit them. This is called once, before any sentence."""

    def reset(self) -> None:
        """Set up the state for a new sentence."""


class Segmenter(PolicyPart):
    """Says where the chunks of a sentence end. This base class never cuts, and so waits for the whole sentence."""

    note = ""  # what `divslt simul show` prints of the last unit, such as its predicted label

    def read(self, unit: Unit) -> int:
        """Take the sentence's next unit, and return how many of its units so far lie in finished chunks.

        They are translated whenever that number grows. The last unit is not shown, as it ends a chunk anyway.
        """
        return 0


@dataclass(frozen=True)
class Draft:
    """A translation of the source so far, in whole words, of which a commit rule may keep a part.

    The first `committed` of its `tokens` have been written already. If the rule `needs_attention`, then `peaks` holds,
    for each token after those, the index in `source` of the unit that it attends to most.
    """

    tokens: Tokens
    committed: int
    source: Sequence[Unit]
    peaks: Sequence[int]
    _backend: Backend = field(repr=False)

    @property
    def text(self) -> str:
        """The whole draft as text."""
        return self._backend.text(self.tokens)

    @property
    def word_ends(self) -> list[int]:
        """The number of tokens up to the end of each word."""
        return [end for end in range(1, len(self.tokens) + 1) if self._backend.is_word_end(self.tokens, end)]

    def shared_with(self, earlier: "Draft") -> int:
        """Count the tokens of the whole words with which this draft and the one before it both start."""
        return len(self._backend.common_words(self.tokens, earlier.tokens, self.committed))


class CommitRule(PolicyPart):
    """Says how much of a draft is committed, and so written for good. This base class commits all of it."""

    needs_attention = False  # set this to get `Draft.peaks`
    decoder_lag = 0  # set this to k for a model that was trained for wait-k: it then stays k tokens behind its source

    def keep(self, draft: Draft) -> int:
        """Return how many of the draft's tokens to commit, counting from its first.

        The stream takes back nothing that is committed, and rounds down to a whole word. The translation of the
        complete sentence is committed without asking.
        """
        return len(draft.tokens)
