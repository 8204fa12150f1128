"""The stream, which joins a source, a policy and a back end, and holds all the state of their translation."""

import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fairseq_divslt.backends.base import Backend, Continuation, Earlier, Request, TextPrefix, Tokens, Unit
from fairseq_divslt.simul.outputs.events import Event
from fairseq_divslt.simul.policies.parts import Draft
from fairseq_divslt.simul.policies.policy import Policy, for_sentence
from fairseq_divslt.simul.sentences.finder import Ending, Extent, Finder
from fairseq_divslt.simul.sources.base import Source, Tick
from fairseq_divslt.simul.sources.kinds import source_kind

# Work that pauses at each request, and goes on when it is sent the answer.
Exchange = Generator[Request, Continuation, list[Event]]
_LONGEST_WAIT = 200  # milliseconds that a unit may wait for earlier work before the machine counts as behind


class OpenSentence:
    """Holds the units that have been read, the tokens that are committed, and the state of the policy's parts."""

    def __init__(self, backend: Backend, policy: Policy, earlier: Earlier = ()) -> None:
        self._backend, self._source, self._hold_stop = backend, backend.open_source(), policy.options.mt_hold_stop
        self._source.earlier = earlier
        self.segmenter, self._rule = for_sentence(policy.segmenter), for_sentence(policy.commit_rule)
        self.units: list[Unit] = []
        self.committed: Tokens = ()
        self.translated = 0  # units that the last request covered
        self._latest: Tokens = ()  # the last chunk's translation, whose uncommitted end is a guess at the next one's
        self._written = 0  # characters other than spaces

    @property
    def tentative(self) -> str:
        """Return the rest of the latest draft, which has not been written and may yet change."""
        return self._unwritten(self._latest)

    def ask(self, unit: Unit | None, last: bool, is_behind: bool = False) -> Request | None:
        """Take a unit, if there is one, and return the request that is due, if any.

        The `last` unit ends the only chunk still open: cutting once more would cost quality and save no time.
        While the machine `is_behind`, no other chunk is due, so the next one grows.
        """
        if unit is not None:
            self.units.append(unit)
            if not last and (self.segmenter.needs_signs or self._rule.needs_signs):
                self.units[-1] = replace(unit, text=self._source.recognise(self.units))
        end = len(self.units) if last else min(self.segmenter.read(self.units[-1]), len(self.units))
        if not self.units or not (last or (end > self.translated and not is_behind)):
            return None
        uncut, self.translated = last and not self.translated and not is_behind, end
        return Request(
            self._source.prefix(self.units[:end], last),
            self.committed,
            final=last,
            uncut=uncut,
            wait=self._rule.decoder_lag,
            attention=self._rule.needs_attention and not last,
            guess=self._latest[len(self.committed) :],
        )

    def answer(self, request: Request, continuation: Continuation) -> str:
        """Commit what the policy keeps, and return the text that this adds, with any space before it."""
        self._latest = continuation.tokens
        self.committed = continuation.tokens if request.final else self._kept(request, continuation)
        new = self._unwritten(self.committed)
        self._written += len("".join(new.split()))
        return new

    def _unwritten(self, tokens: Tokens) -> str:
        """Detokenising only moves spaces, so the new text is what follows the characters that are written already."""
        text = self._backend.text(tokens)
        ends = [0, *(place for place, character in enumerate(text, 1) if not character.isspace())]
        return text[ends[min(self._written, len(ends) - 1)] : ends[-1]]

    def _kept(self, request: Request, continuation: Continuation) -> Tokens:
        backend, least = self._backend, len(self.committed)
        tokens = backend.committable(continuation.tokens, least, self._hold_stop and not request.wait)
        if continuation.open_ended:  # a limit may have cut the last word short
            tokens = backend.whole_words(continuation.tokens, min(len(tokens), len(continuation.tokens) - 1), least)
        source, peaks = self.units[: self.translated], continuation.peaks[: len(tokens) - least]
        count = self._rule.keep(Draft(tokens, least, source, peaks, backend))
        return tokens if count >= len(tokens) else backend.whole_words(tokens, count, least)


class Stream:
    """Translates one source after another, as their units arrive. Streams may share their back end and policy.

    Only the open `sentence` is kept, so a source may be of any length. A new `policy` holds from the next sentence on.
    `in_real_time`, the source does not wait for the machine, so some kinds' chunks grow while that is behind.
    """

    def __init__(self, backend: Backend, policy: Policy, in_real_time: bool = False) -> None:
        self.backend, self.policy, self.kind = backend, policy, source_kind(backend)
        self._finder, self._keeps_up = Finder(), in_real_time and self.kind.grows_chunks
        self.start()

    def start(self, source: Source | None = None, finder: Finder | None = None) -> None:
        """Drop what has been read, and start on `source`, or else on live input. `finder` replaces the usual one."""
        options = self.policy.options
        if options.one_sentence:
            extent = Extent.SENTENCE
        elif options.long_form or (source and self.kind.is_long(source)):
            extent = Extent.LONG
        else:
            extent = Extent.LIVE if source is None else Extent.SHORT
        self.close()
        self._finder = finder or self.kind.finder(extent, self.policy.sentence_model)
        self._receive = self.kind.receiver(self.policy)
        self.sentence: OpenSentence | None = None
        self._read = self._earlier = 0  # units in all, and in the sentences before the open one
        self._context: Earlier = ()
        self._has_written = self._space_is_due = False
        self._time: float | None = None  # of the latest unit or tick
        self._done = 0.0  # the millisecond at which the work on all of them is done
        self._seconds = 0.0  # of compute time that no event has reported yet

    def close(self) -> None:
        """Free what the source holds, such as a pose estimator."""
        self._finder.close()

    @property
    def tentative(self) -> str:
        """Return the rest of the open sentence's latest draft, spaced so that it can follow the written text."""
        text = self.sentence.tentative if self.sentence else ""
        return " " + text if text and self._space_is_due else text

    def run(self, source: Sequence[Unit], *, pipelined: bool = False) -> Iterator[Event]:
        """Translate a whole `source`, and yield each event as it comes. Their times leave out `pipelined` work."""
        source = source if isinstance(source, Source) else Source(source)
        self.start(source)
        for item, last in source.arriving(self.kind.prepared if pipelined else iter):
            yield from self.read(item, last)

    def push(self, given: Any, time: float | None = None, complete: bool = True, last: bool = False) -> Iterator[Event]:
        """Take live input that arrives at `time`, such as text, a picture, a `Tick` or None, and yield its events.

        Unless text is `complete`, its last word waits for what follows. After the `last` input a new source starts.
        """
        items: Sequence[Unit | Tick | None] = (
            [given] if isinstance(given, Tick) else self._receive(given, time, complete or last)
        )
        for number, item in enumerate(items or [None] * last, 1):
            yield from self.read(item, last and number >= len(items))
        if last:
            self.start()

    def read(self, item: Unit | Tick | None, last: bool = False, is_behind: bool = False) -> list[Event]:
        """Take a unit, a tick, or None if the unit before turns out to have been the `last`. Return the new events.

        A stream that reads this one's events says when it `is_behind`.
        """
        began, exchange = time.perf_counter(), self.take(item, last, is_behind)
        try:
            request = next(exchange)
            while True:
                request = exchange.send(self.translate(request))
        except StopIteration as stop:
            events: list[Event] = stop.value
        seconds = time.perf_counter() - began
        self._seconds, self._done = self._seconds + seconds, max(self._done, self._time or 0) + 1000 * seconds
        events = [replace(event, done=None if self._time is None else self._done) for event in events]
        if events:
            events[-1] = replace(events[-1], tentative=self.tentative, seconds=self._seconds)
            self._seconds = 0.0
        return events

    def take(self, item: Unit | Tick | None, last: bool, is_behind: bool = False) -> Exchange:
        """Do what `read` does, but leave the back end to the caller, who can then batch many streams' requests."""
        if item is not None and item.time is not None:
            self._time = item.time
        self._read += isinstance(item, Unit)
        self._finder.is_behind = is_behind or (self._keeps_up and self._done > (self._time or 0) + _LONGEST_WAIT)
        events = []
        for unit, ending in self._finder.tick(item.time) if isinstance(item, Tick) else self._finder.read(item, last):
            sentence = self.sentence = self.sentence or OpenSentence(self.backend, self.policy, self._context)
            if request := sentence.ask(unit, ending is not None, self._finder.is_behind):
                events.append(self._event(sentence, sentence.answer(request, (yield request)), ending, request))
            if ending:
                self.sentence, self._earlier = None, self._earlier + len(sentence.units)
                self._space_is_due = self._has_written and self.backend.writes_spaces
                if sentence.committed and (most := self.backend.options.context):
                    pair = TextPrefix.of_units(sentence.units).text, self.backend.text(sentence.committed)
                    self._context = (*self._context, pair)[-most:]
        return events

    def translate(self, request: Request) -> Continuation:
        """Answer one of the requests of `read`."""
        return self.backend.extend([request])[0]

    def _event(self, sentence: OpenSentence, text: str, ending: Ending | None, request: Request) -> Event:
        if text:
            text, self._space_is_due, self._has_written = " " * self._space_is_due + text, False, True
        first, latest = sentence.units[0], sentence.units[sentence.translated - 1]
        translated = self._earlier + sentence.translated
        times: tuple[float, float, float] = self._read, self._earlier, translated
        if self._time is not None:
            times = self._time, (first.time or 0) if first.start is None else first.start, latest.time or 0
        source = request.source if ending else None
        return Event(text, self._read, translated, *times, ending, source, tokens=sentence.committed)
