"""One sentence's simultaneous translation: when to ask the back end, what to commit, and which text that adds."""

from dataclasses import replace

from fairseq_divslt.backends.base import Backend, Continuation, Request, Tokens
from fairseq_divslt.simul.parts import Draft
from fairseq_divslt.simul.policy import Policy, for_sentence
from fairseq_divslt.simul.sources.units import Unit, text_prefix


class Sentence:
    """Holds the units that have been read, the tokens that are committed, and the state of the policy's parts."""

    def __init__(self, backend: Backend, policy: Policy) -> None:
        self._backend, self._hold_stop = backend, policy.hold_stop
        self.segmenter, self._rule = for_sentence(policy.segmenter), for_sentence(policy.commit_rule)
        self.units: list[Unit] = []
        self.committed: Tokens = ()
        self._latest: Tokens = ()  # the last chunk's translation, whose uncommitted end is a guess at the next one's
        self.translated = 0  # units that the last request covered
        self._written = 0  # characters other than spaces
        self._before_held_stops: set[Tokens] = set()  # drafts from which an attached stop was held back

    def ask(self, unit: Unit | None, last: bool) -> Request | None:
        """Take a unit, if there is one, and return the request that is due, if any.

        The `last` unit ends the only chunk still open: cutting once more would cost quality and save no time.
        """
        if unit is not None:
            self.units.append(unit)
        end = len(self.units) if last else min(self.segmenter.read(self.units[-1]), len(self.units))
        if not self.units or not (last or end > self.translated):
            return None
        uncut, self.translated = last and not self.translated, end
        guess = self._latest[len(self.committed) :]
        request = self._rule._amend(Request(text_prefix(self.units[:end]), self.committed, last, uncut, guess=guess))
        return replace(request, attention=True) if self._rule.needs_attention and not last else request

    def answer(self, request: Request, continuation: Continuation) -> str:
        """Commit what the policy keeps, and return the text that this adds, with any space before it.

        Detokenising only moves spaces, so the new text is what follows the characters already written.
        """
        self._latest = continuation.tokens
        self.committed = continuation.tokens if request.final else self._kept(request, continuation)
        text = self._backend.text(self.committed)
        if self.committed in self._before_held_stops and not request.final:
            text = text.rpartition(" ")[0]  # the word waits for its stop, which SimulEval would otherwise set apart
        ends = [0, *(place for place, character in enumerate(text, 1) if not character.isspace())]
        new = text[ends[min(self._written, len(ends) - 1)] : ends[-1]]
        self._written = max(self._written, len(ends) - 1)
        return new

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
