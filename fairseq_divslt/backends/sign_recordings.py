"""Divides a recording of any length into sentences and encodes each, holding one sentence at a time."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from fairseq_divslt.backends.sign_checkpoint import SignCheckpoint
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.frames import RawFrame
from fairseq_divslt.media.pauses import Found, Pauses
from fairseq_divslt.media.subtitles import Cue
from fairseq_divslt.media.timing import SLACK, Cut, check_cut

logger = logging.getLogger(__name__)

_SHORTEST_REST = 0.5  # seconds; a shorter cut may hold a sign, though it shows no motion


@dataclass(frozen=True)
class EncodedSentence:
    """A sentence's times in its recording, in seconds, and the encoder's output for it."""

    start: float
    end: float
    encoded: Encoded


def between_pauses(
    sign: SignCheckpoint, raw_frames: Iterable[RawFrame], pauses: Pauses, rate: float | None = None
) -> Iterator[EncodedSentence]:
    """Yield the sentences that `pauses` divide, each as soon as it has ended. `rate` is as for `sign.finder`."""

    def findings() -> Iterator[Found]:
        finder = sign.finder(pauses, rate)
        with sign.reader() as reader:
            yield from (finder.push(frame) for raw in raw_frames for frame in reader.push(raw))
        yield finder.finish()

    sentence, start, end = sign.start_sentence(), 0.0, 0.0
    for found in findings():
        if found.frames:
            start, end = start if len(sentence) else found.frames[0].time, found.frames[-1].end
            sentence.add(found.frames)
        if found.ends:
            sentence.finish()
            if encoded := sentence.encoded():
                yield EncodedSentence(start, end, encoded)
            sentence = sign.start_sentence()


def within_cuts(
    sign: SignCheckpoint, raw_frames: Iterable[RawFrame], cuts: Sequence[Cue], sensitivity: float = 1.0
) -> Iterator[EncodedSentence]:
    """Yield the sentence of each of the ascending `cuts`, read as `divslt prepare` would read that cut.

    A cut that shows no signing is left out, with a warning. Frames outside all cuts pass no pose estimator.
    """
    frames, reached = iter(raw_frames), 0.0
    ahead: list[RawFrame] = []  # the frame that ended the cut before
    for cut in cuts:
        sentence, meter, moves = sign.start_sentence(), sign.meter(sensitivity), cut.end - cut.start < _SHORTEST_REST
        unread, ahead = chain(ahead, frames), []
        with sign.reader() as reader:
            for raw in unread:
                reached = raw.end
                if raw.time + SLACK >= cut.end:
                    ahead = [raw]
                    break
                if raw.time + SLACK >= cut.start:
                    sentence.add(new := reader.push(raw))
                    moves = moves or any(meter(frame).moves for frame in new)
        try:
            check_cut(Cut(start=cut.start, end=cut.end), reached)
        except ValueError:
            raise UserError(
                f"{cut.origin}: it ends at {cut.end:g} seconds, and the recording at {reached:.2f}. "
                "Give this recording's own cuts, in seconds."
            ) from None
        sentence.finish()
        if moves and (encoded := sentence.encoded()):
            sign.warn_if_long(len(sentence), cut.origin, "Cut it into sentences.")
            yield EncodedSentence(cut.start, cut.end, encoded)
        else:
            logger.warning(
                "%s: no signing is seen, so it gets no text. If there is some, raise --sensitivity.", cut.origin
            )
