"""One sentence's simultaneous translation: when to ask the back end, what to commit, and which text that adds."""

from dataclasses import replace

from fairseq_divslt.backends.base import Backend, Continuation, Request, TextPrefix, Tokens
from fairseq_divslt.simul.parts import Draft
from fairseq_divslt.simul.policy import Policy, for_sentence
from fairseq_divslt.simul.prefixes import prefixes_for
from fairseq_divslt.simul.sources.units import Unit


class Sentence:
    """Holds the units that have been read, the tokens that are committed, and the state of the policy's parts."""

    def __init__(self, backend: Backend, policy: Policy) -> None:
        self._backend, self._hold_stop = backend, policy.hold_stop
        self.segmenter, self._rule = for_sentence(policy.segmenter), for_sentence(policy.commit_rule)
        self._prefixes = prefixes_for(backend)
        self.units: list[Unit] = []
        self.committed: Tokens = ()
        self._latest: Tokens = ()  # the last chunk's translation, whose uncommitted end is a guess at the next one's
        self.translated = 0  # units that the last request covered
        self._written = 0  # characters other than spaces
        self._before_held_stops: set[Tokens] = set()  # drafts from which an attached stop was held back

    @property
    def source(self) -> TextPrefix:
        """Return all that has been read, as the back end takes it."""
        return self._prefixes.of(self.units)

    @property
    def tentative(self) -> str:
        """Return the rest of the latest draft, which has not been written and may yet change."""
        return self._unwritten(self._backend.text(self._latest))

    def ask(self, unit: Unit | None, last: bool) -> Request | None:
        """Take a unit, if there is one, and return the request that is due, if any.

        The `last` unit ends the only chunk still open: cutting once more would cost quality and save no time.
        """
        if unit is not None:
            self.units.append(unit)
            if not last and (self.segmenter.needs_signs or self._rule.needs_signs):
                self.units[-1] = self._prefixes.with_signs(self.units)
        end = len(self.units) if last else min(self.segmenter.read(self.units[-1]), len(self.units))
        if not self.units or not (last or end > self.translated):
            return None
        uncut, self.translated = last and not self.translated, end
        guess = self._latest[len(self.committed) :]
        source = self._prefixes.of(self.units[:end])
        request = self._rule._amend(Request(source, self.committed, last, uncut, guess=guess))
        return replace(request, attention=True) if self._rule.needs_attention and not last else request

    def answer(self, request: Request, continuation: Continuation) -> str:
        """Commit what the policy keeps, and return the text that this adds, with any space before it."""
        self._latest = continuation.tokens
        self.committed = continuation.tokens if request.final else self._kept(request, continuation)
        text = self._backend.text(self.committed)
        if self.committed in self._before_held_stops and not request.final:
            text = text.rpartition(" ")[0]  # the word waits for its stop, which SimulEval would otherwise set apart
        new = self._unwritten(text)
        self._written += len("".join(new.split()))
        return new

    def _unwritten(self, text: str) -> str:
        """Detokenising only moves spaces, so the new part of `text` is what follows the characters already written."""
        ends = [0, *(place for place, character in enumerate(text, 1) if not character.isspace())]
        return text[ends[min(self._written, len(ends) - 1)] : ends[-1]]

    def _kept(self, request: Request, continuation: Continuation) -> Tokens:
        backend, least = self._backend, len(self.committed)
        tokens = backend.committable(continuation.tokens, least, self._hold_stop and not request.wait)
        if self._hold_stop and self._holds_attached_stop(tokens, continuation.tokens):
            self._before_held_stops.add(tokens)
        open_ended = continuation.open_ended and tokens == continuation.tokens
        source, peaks = self.units[: self.translated], continuation.peaks[: len(tokens) - least]
        count = self._rule.keep(Draft(tokens, least, source, peaks, backend, open_ended))
        return tokens if count >= len(tokens) else backend.whole_words(tokens, count, least)

    def _holds_attached_stop(self, kept: Tokens, whole: Tokens) -> bool:
        """Tell whether `whole` goes on from `kept` with a stop that has no space before it."""
        backend = self._backend
        if not (backend.writes_spaces and len(kept) < len(whole) and backend.is_stop(whole[len(kept)])):
            return False
        return len(backend.text(whole).split()) == len(backend.text(kept).split())
