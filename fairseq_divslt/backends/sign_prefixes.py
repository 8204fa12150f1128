"""The frames of a sentence so far, in the form in which a stream hands them to a sign model's back end."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fairseq_divslt.backends.base import TextPrefix

if TYPE_CHECKING:
    from fairseq_divslt.backends.sign_checkpoint import SignCheckpoint
    from fairseq_divslt.decoding.decoders import Encoded
    from fairseq_divslt.media.frames import Frame


@dataclass(frozen=True)
class Encoding:
    """The encoder's output for one prefix. `ends` says, for each of its states, up to when it has read the source.

    That is in seconds or, for glosses, a count of them. A state that stands for no part of the source has None.
    """

    encoded: "Encoded"
    ends: Sequence[float | None]


class SentenceEncoder:
    """Encodes ever longer prefixes of one sentence. It belongs to a stream, and holds the model's cache, if any."""

    def __init__(self, checkpoint: "SignCheckpoint") -> None:
        self._checkpoint, self._sentence = checkpoint, checkpoint.start_sentence()

    def encode(self, source: "Sequence[Frame] | Sequence[str]", ended: bool) -> Encoding | None:
        """Encode the frames or glosses of `source`. Return None if they give no state yet, or show no signer."""
        sentence = self._sentence
        if len(source) < len(sentence) or (sentence.ended and not ended):  # a segmenter has looked further ahead
            sentence = self._checkpoint.start_sentence()
        if len(source) > len(sentence):
            sentence.add(source[len(sentence) :])
        if ended and not sentence.ended:
            sentence.finish()
        encoded = sentence.encoded()
        return None if encoded is None else Encoding(encoded, tuple(sentence.state_times()))


@dataclass(frozen=True)
class FramePrefix(TextPrefix):
    """The frames so far, which are its units. It has no text, and equals another that holds the very same frames."""

    frames: "tuple[Frame, ...]"
    encoder: SentenceEncoder = field(compare=False, repr=False)

    def __len__(self) -> int:
        return len(self.frames)
