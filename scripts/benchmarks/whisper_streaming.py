"""The peer of `speech`: faster-whisper under local agreement, as Macháček et al. (2023) describe whisper_streaming.

It runs in CTranslate2's process, so this file imports no torch.
"""

from typing import Any

import numpy as np

RATE = 16_000
_LONGEST_BUFFER, _PROMPT_CHARACTERS = 15, 200  # seconds after which it is trimmed; whisper_streaming's defaults
_GREEDY = {"language": "en", "beam_size": 1, "temperature": 0, "word_timestamps": True}
_Word = tuple[float, float, str]  # its start and its end in the whole recording, and its text


def load(folder: str, **settings: Any) -> Any:
    """Open the converted model in `folder`."""
    from faster_whisper import WhisperModel

    return WhisperModel(folder, **settings)


def transcribe(model: Any, sound: np.ndarray) -> str:
    """Transcribe a buffer again at each second of `sound`, and commit the words on which two passes in a row agree."""
    committed: list[_Word] = []
    draft: list[_Word] = []
    start = 0.0  # of the buffer
    for end in range(RATE, len(sound) + RATE, RATE):
        prompt = "".join(text for _, until, text in committed if until <= start)[-_PROMPT_CHARACTERS:]
        segments = list(model.transcribe(sound[int(start * RATE) : end], initial_prompt=prompt, **_GREEDY)[0])
        words = [(start + w.start, start + w.end, w.word) for s in segments if s.no_speech_prob <= 0.9 for w in s.words]
        words = _uncommitted(words, committed)
        while words and draft and words[0][2] == draft.pop(0)[2]:
            committed.append(words.pop(0))
        draft = words
        if committed and end / RATE - start > _LONGEST_BUFFER:  # it is cut where a committed segment ends
            start = max((start + s.end for s in segments[:-1] if start + s.end <= committed[-1][1]), default=start)
    return "".join(text for _, _, text in committed + draft)


def _uncommitted(words: list[_Word], committed: list[_Word]) -> list[_Word]:
    """Leave out the `words` that lie before the last committed one ends, and up to five that only repeat its end."""
    reached = committed[-1][1] if committed else 0
    words = [word for word in words if word[0] > reached - 0.1]
    if words and abs(words[0][0] - reached) < 1:
        for count in range(1, min(len(words), len(committed), 5) + 1):
            if [word[2] for word in words[:count]] == [word[2] for word in committed[-count:]]:
                return words[count:]
    return words
