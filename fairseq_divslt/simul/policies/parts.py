"""The two parts of a policy: the segmenter says when to translate, and the commit rule how much of that to keep.

A part is a dataclass whose fields, declared with `option`, become flags. One instance is built from those options.
Each sentence gets a shallow copy of it, on which `reset` is called, so state belongs in `reset` and what is costly to
load in `__post_init__` or `set_up`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.base import Backend, Tokens, Unit
from fairseq_divslt.simul.policies.predictors import Predictor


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
