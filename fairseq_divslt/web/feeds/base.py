"""What all feeds have in common: a stream, and its captions in the form in which the page shows it."""

from collections.abc import Iterable
from typing import Any

from omnisteval import Instance
from omnisteval.scoring import DALScorer

from fairseq_divslt.simul.outputs.events import Captions, Event, WrittenSentence
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.web.models import Choice, ServedModel

_ALTERNATIVES = 3


class Feed:
    """Translates one source, starting under the policy of `choice`."""

    def __init__(self, model: ServedModel, choice: Choice) -> None:
        self.model, self._stream = model, Stream(model.backend, model.policy(choice))
        self._chosen = self._in_force = choice  # for the next sentence, and for the open one
        self._restart()

    def close(self) -> None:
        """Give up what the feed holds. It is not used again."""
        self._stream.close()

    def _restart(self) -> None:
        self._stream.start()
        self._in_force = self._chosen
        self._captions = Captions(self.model.backend.writes_spaces)
        self._finished: list[dict[str, Any]] = []

    def _choose(self, choice: Choice) -> None:
        """Follow `choice` from the next sentence on, so that none is cut in two."""
        if choice != self._chosen:
            self._stream.policy, self._chosen = self.model.policy(choice), choice

    def _follow(self, events: Iterable[Event], unit: str) -> None:
        """Take in the stream's `events`. `unit` names what their times count."""
        for event in events:
            self._captions.add(event)
            if event.ending and (sentence := self._captions.finished.pop()).text:
                self._finished.append(self._describe(sentence, unit))

    def _take_update(self) -> dict[str, Any]:
        """Return the sentences that were finished since the last call, and the open one."""
        finished, self._finished = self._finished, []
        caption = {"committed": self._captions.committed, "tentative": self._captions.tentative}
        return {"finished": finished, "caption": caption}

    def _describe(self, sentence: WrittenSentence, unit: str) -> dict[str, Any]:
        """The lag is DAL, which needs no reference, and stays above 0 even if a model guesses ahead of its source."""
        start, end, lag = sentence.last.start, sentence.last.end, None
        if end > start:
            instance = Instance(source_length=end - start, emission_cu=[word.time - start for word in sentence.words])
            lag = {"amount": DALScorer()([instance]), "unit": unit}
        alternatives = self.model.backend.alternatives(sentence.last.source, _ALTERNATIVES)
        facts = {"start": start, "end": end, "lag": lag, "policy": self._in_force.description}
        return {"text": sentence.text, "alternatives": alternatives, **facts}
