"""Characters that a model lacks, and translations longer than the usual limit."""

import random
import string

import pytest
import torch
from fairseq_stand_ins import save_translator, write_dictionaries
from phrasebook import stream_on
from simul_runs import ready_backend

from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.backends.spelling import Spelling
from fairseq_divslt.backends.text_driver import TextDriver
from fairseq_divslt.decoding.search import SpecialTokens, is_looping
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.text.vocabulary import EOS, PAD, UNK

ALPHABET = "\0\1\2~" + string.ascii_letters + string.digits + " .,!äöó"


class Reciter(TextDriver):
    """A token is a character, and ~ the unknown one. `outputs` gives a source's translations, the likeliest first."""

    special, device, most_source_tokens = SpecialTokens(), torch.device("cpu"), 1000
    spelling = Spelling([b"", b"", b"", *map(str.encode, ALPHABET[3:])], [EOS], UNK)
    _inside_word = torch.tensor(spelling.inside_word)

    def __init__(self, outputs, beam=1):
        self.outputs, self.options = outputs, TranslatorOptions("reciter", beam=beam)

    def source_tokens(self, text):
        return tuple(map(ord, text))

    def count_tokens(self, text):
        return len(text.split())

    def unreadable(self, text):
        return {place for place, character in enumerate(text) if character not in ALPHABET + "\ufe0f"}

    def _start(self, source):
        return (EOS,)

    def _most_output(self, source):
        return 1000

    def _encode(self, sources):
        return [self.outputs("".join(map(chr, source))) for source in sources]

    def _decoder(self, requests, encodings, attention):
        return RecitingDecoder(encodings)

    source_units = to = identity = None


class RecitingDecoder:
    device = torch.device("cpu")

    def __init__(self, outputs):
        self.sentences, self._rows = len(outputs), [[(listed, "")] for listed in outputs]

    def advance(self, tokens, scored=None):
        lprobs = torch.full((*tokens.shape, len(ALPHABET)), -torch.inf)
        for sentence, beams in enumerate(tokens.tolist()):
            for beam, row in enumerate(beams):
                outputs, text = self._rows[sentence][beam]
                for column, token in enumerate(row):
                    text += "" if token in (PAD, EOS) else ALPHABET[token]
                    lprobs[sentence, beam, column, [EOS, ALPHABET.index(",")]] = torch.tensor([-900.0, -300])
                    for rank, output in reversed(list(enumerate(outputs))):
                        if output.startswith(text):
                            lprobs[sentence, beam, column, ALPHABET.index((output + "\2")[len(text)])] = -0.1 * rank
                self._rows[sentence][beam] = outputs, text
        return lprobs[:, :, -(scored or 0) :].clamp(min=-1000).log_softmax(3)

    def select(self, sentences, beams):
        self._rows = [[self._rows[s][b] for b in row] for s, row in zip(sentences, beams, strict=True)]
        self.sentences = len(sentences)


def translate(source, *outputs, beam=1, final=True):
    backend = Reciter(lambda _: outputs, beam)
    return backend.text(backend.extend([Request(TextPrefix.of_words(source.split()), final=final)])[0].tokens)


@pytest.mark.parametrize(
    ("source", "output", "expected"),
    [
        ("Łukasz likes Dvořak", "Dvo~ak mag ~ukasz", "Dvořak mag Łukasz"),
        ("in Łódź, Łódź", "~ód~s ~ód~ ~ód~", "Łódźs Łódź Łódź"),
        ("to 北京 and 東京", "nach ~ und ~", "nach 北京 und 東京"),
        ("Şahin paid ¥500", "500 ~ von ~ahin", "500 ¥ von Şahin"),
        ("I love it ❤\ufe0f", "Ich liebe es~", "Ich liebe es❤\ufe0f"),
        ("to北京now", "dorthin", "dorthin [北京]"),
        ("ask Şahin", "frag ~", "frag Şahin"),
        ("ask Dvořak now", "frag Dvoak jetzt", "frag Dvořak jetzt"),
        ("ask Łukasz now", "frag Lukasz jetzt", "frag Łukasz jetzt"),
        ("Şahin paid 5 €", "Er zahlte 5.", "Er zahlte 5. [Şahin] [€]"),
        ("a naïve “idea” I’d say", "eine naive Idee", "eine naive Idee"),
        ("a naïve 😀", "naiv ~", "naiv 😀"),
        ("oil 😀", "~l ~", "\ufffdl 😀"),
    ],
)
def test_names_and_symbols_are_copied(source, output, expected):
    assert translate(source, output) == expected


@pytest.mark.parametrize("beam", [1, 2])
def test_a_word_of_its_own_gets_its_capital_or_gives_way(beam):
    assert translate("the doctors", "Die ~rzte.", "Die ärzte", beam=beam) == "Die Ärzte."
    assert translate("a work 😀", "une ~vre ~", "une chose ~") == "une chose 😀"
    assert translate("a work", "une ~vre", "une chose", beam=beam) == "une chose"
    assert translate("a work", "une ~vre ici", beam=beam) == "une \ufffdvre ici"


def test_only_a_finished_sentence_reports_what_it_lacks():
    assert translate("pay 5 €", "zahle 5", final=False) == "zahle 5"


@pytest.mark.parametrize("policy", [{"chunk_size": 1}, {"segmenter": "local-agreement", "chunk_size": 1}])
@pytest.mark.parametrize("beam", [1, 2])
def test_a_model_that_echoes_gives_back_any_source(policy, beam):
    def echo(source):
        masked = "".join(character if character in ALPHABET else "~" for character in source)
        return [masked.replace("~~", "~")]

    draw, words = random.Random(0), ["Łódź", "a", "ñ", "Şah", "Žah", "€5", "京都", "x≤y", "b,", "😀"]
    stream = stream_on(Reciter(echo, beam), **policy)
    for _ in range(6):
        source = draw.choices(words, k=3)
        assert written(stream.run(word_units(source))) == " ".join(source)


@pytest.mark.parametrize("beam", [1, 2])
def test_only_a_loop_or_the_last_limit_ends_a_finished_sentence(beam):
    counting = " ".join(map(str, range(99)))
    assert translate("count", counting[:100], beam=beam) == counting[:100]
    assert translate("count", counting, beam=beam, final=False) == counting[:14].strip()
    assert translate("count", counting, beam=beam) == counting[:140].strip() + " […]"
    assert translate("laugh", "ha " * 99, beam=beam) == "ha ha ha ha ha"


def test_what_counts_as_a_loop():
    texts = ["xy" + "a" * 12, "xy" + "a" * 11, "x" + "abcde" * 3, "x" + "abcde" * 2 + "abcd", "a" * 20 + "b", ""]
    assert [is_looping(text.encode()) for text in texts] == [True, False, True, False, False, False]


def test_a_beam_has_a_limit():
    with pytest.raises(UserError, match="--mt-beam must be at most 128"):
        TranslatorOptions.from_values({"mt_checkpoint": "model.pt", "mt_beam": 129})


def test_each_library_says_what_its_model_cannot_read(opened, tmp_path):
    def unread(backend, text):
        return "".join(text[place] for place in sorted(backend.unreadable(text)))

    for family in ("t5", "marian", "m2m-100"):
        assert unread(opened(family), "Two Łads 北京 run 😀") == "Ł北京😀"
    assert unread(opened("llama"), "Two Łads 😀") == "" and opened("llama").spelling.unknown is None
    symbols = ["a@@", "a", "b@@", "b", "&lt;"]
    (write_dictionaries(tmp_path, en=symbols, de=symbols) / "codes").write_text(
        "& l\n&l t\n&lt ;</w>\n".replace("\n", " 1\n")
    )
    options = {"bpe_codes": tmp_path / "codes", "source_tokenizer": "moses-escaped", "lowercase": True}
    backend = ready_backend(save_translator(tmp_path / "model.pt", tmp_path, "-s en -t de"), max_len_a=0, **options)
    assert unread(backend, "Ab < aŁb €") == "Ł€"
    assert "€" in backend.text(backend.extend([Request(TextPrefix.of_words(["a", "€"]), final=True)])[0].tokens)
