"""Turns a timed stream's sentences into subtitles, which show no word before it was written."""

from collections.abc import Iterable, Iterator

from fairseq_divslt.media.subtitles import Cue, readable
from fairseq_divslt.simul.outputs.events import WrittenSentence

_LONGEST_WAIT = 2000  # milliseconds that a written word may wait for the rest of its phrase
_LINGER = 4.0  # seconds for which a phrase stays, if no other follows
_MOST_DELAY = 5.0  # seconds by which a phrase may come late, so that those before it can be read


def live_cues(sentences: Iterable[WrittenSentence], with_compute_time: bool) -> list[Cue]:
    """Return the cues that a live viewer would have seen. A phrase appears once its last word is written."""
    phrases = [phrase for sentence in sentences for phrase in _phrases(sentence, with_compute_time)]
    return readable([Cue(time / 1000, time / 1000 + _LINGER, text) for time, text in phrases], _MOST_DELAY)


def _phrases(sentence: WrittenSentence, with_compute_time: bool) -> Iterator[tuple[float, str]]:
    """Yield each run of words that were written at about the same time, after the time of its last."""
    text, first, latest = "", 0.0, 0.0
    for word in sentence.words:
        time = word.done if with_compute_time else word.time
        is_mark = not (word.text[0].isspace() or word.text[0].isalnum())  # it stays with the character before it
        if text and time - first > _LONGEST_WAIT and not is_mark:
            yield latest, text.strip()
            text = ""
        text, first, latest = text + word.text, first if text else time, time
    if text:
        yield latest, text.strip()
