"""Back ends without a model, for cases that are worked by hand."""

from fairseq_divslt.backends.base import Backend, Continuation
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.simul.policies.parts import Resources
from fairseq_divslt.simul.policies.policy import build_policy
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.stream import Stream


def tokens(text):
    return tuple(map(ord, text))


def last_sentence(stream, units):
    """Run a source of one sentence. Give the events, and the sentence as it stood at its end."""
    stream.start(source := units if isinstance(units, Source) else Source(units))
    events, sentence = [], None
    for item, last in source.arriving():
        events += stream.read(item, last)
        sentence = stream.sentence or sentence
    return events, sentence


def stream_on(backend, **options):
    return Stream(backend, build_policy(options, Resources(backend, backend.count_tokens, None)))


class Phrasebook(Backend):
    """A token is a letter, and a capital starts a word.

    `answers` maps a source prefix, without its spaces, and the forced text to the translation. `peaks` maps a letter to
    the source unit that it attends to.
    """

    options, most_source_tokens, has_attention = TranslatorOptions("phrasebook"), 1000, True

    def __init__(self, answers, whole=(), peaks=None):
        self._answers, self._whole, self._peaks = answers, whole, peaks

    def extend(self, requests):
        found = [self._answers[r.source.text.replace(" ", ""), self.text(r.committed)] for r in requests]
        return [
            Continuation(tokens(text), tuple(self._peaks[c] for c in text[len(r.committed) :]) if r.attention else ())
            for r, text in zip(requests, found, strict=True)
        ]

    def best(self, sources, count):
        return [list(map(tokens, self._whole[:count]))] * len(sources)

    def text(self, tokens):
        return "".join(map(chr, tokens))

    def continues_word(self, token):
        return chr(token).islower()

    def is_word_end(self, tokens, end):
        return end == len(tokens) or not self.continues_word(tokens[end])

    def is_stop(self, token):
        return chr(token) == "."

    def count_tokens(self, text):
        return len(text)

    def to(self, device, precision=None):
        pass

    def check_length(self, text):
        pass

    def identity(self):
        return {}


class Echo(Phrasebook):
    """Translates a text into itself, and remembers the complete sentences and the longest source that it was given."""

    def __init__(self):
        self.sentences, self.longest = [], 0

    def extend(self, requests):
        self.sentences += [request.source.text for request in requests if request.final]
        self.longest = max(self.longest, *(len(request.source) for request in requests))
        return [Continuation(tokens(request.source.text)) for request in requests]
