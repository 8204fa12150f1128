"""One sentence's simultaneous translation: when to ask the back end, what to commit, and which text that adds."""

from dataclasses import replace

from fairseq_divslt.backends.base import Backend, Continuation, Earlier, Request, Tokens, Unit
from fairseq_divslt.simul.policies.parts import Draft
from fairseq_divslt.simul.policies.policy import Policy, for_sentence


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
