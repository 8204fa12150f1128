"""The search that fairseq-generate's flags ask for, and how long its translations may be."""

import random
from types import SimpleNamespace

import pytest
import torch
from fairseq import options
from gloss_systems import System
from tiny import sign_corpus

from fairseq_divslt.errors import UserError
from fairseq_divslt.tasks.sign_search import SearchConfig, build_search
from fairseq_divslt.text.vocabulary import EOS, Vocabulary

WORDS = Vocabulary.learn([" ".join(f"w{number}" for number in range(30))], "words")


class Dictation:
    """A decoder that is nearly sure of each token of `text` in turn, whatever it has written, and then ends."""

    device = torch.device("cpu")

    def __init__(self, text, sentences, size):
        self._text, self.sentences, self._size, self._length = [*text, EOS], sentences, size, 0

    def advance(self, tokens, scored=None):
        logits = torch.zeros(*tokens.shape, self._size).index_fill(3, torch.tensor(EOS), -40)
        for column in range(tokens.size(2)):
            logits[:, :, column, self._text[min(self._length + column, len(self._text) - 1)]] = 20
        self._length += tokens.size(2)
        return logits.log_softmax(3)

    def select(self, sentences, beams):
        self.sentences = len(sentences)


@pytest.fixture(scope="module")
def sign(tmp_path_factory):
    data = sign_corpus(tmp_path_factory.mktemp("lengths"), references=[" ".join(WORDS.symbols[4:])])
    return System(data, "divslt_tiny", embed_dim=8, ffn_embed_dim=8, max_target_positions=500)


def fresh(length):
    return random.Random(0).choices(range(4, len(WORDS)), k=length)


def dictate(sign, monkeypatch, text):
    def start(encoded, temperature):
        return Dictation(text, len(encoded["encoder_padding_mask"][0]), len(WORDS))

    monkeypatch.setattr(sign.model, "start_decoding", start)


def generation_options(flags):
    command = f"data --task diverse_sign_translation --beam 1 {flags}"
    return options.parse_args_and_arch(options.get_generation_parser(), command.split())


@pytest.mark.parametrize(
    ("text", "flags", "length", "cause"),
    [
        (fresh(430), "", 430, ""),
        (fresh(210), "--consensus 0.1 --consensus-samples 2", 210, ""),
        (fresh(430), "--max-len-b 200", 200, ""),
        (fresh(430), "--max-len-a 0.001", 200, ""),
        (fresh(20) + fresh(7) * 60, "", 200, "cut at 200 tokens: the model only repeats itself"),
        (fresh(600), "", 499, "cut at 499 tokens: the model has no more positions"),
    ],
    ids=["long", "consensus", "given", "by the source", "a loop", "no positions"],
)
def test_only_a_given_limit_a_loop_or_the_positions_cut(sign, monkeypatch, caplog, text, flags, length, cause):
    dictate(sign, monkeypatch, text)
    args = generation_options(flags)
    search = build_search(SearchConfig(consensus=args.consensus, consensus_samples=2, seed=1), args, sign.task.spec)
    ((best, *_),) = search.generate([sign.model], sign.batch([0]))
    assert best["tokens"].tolist() == [*text[:length], EOS]
    assert [message.partition("and is ")[2] for message in caplog.messages] == [cause] * bool(cause)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--beam 5 --diverse-beam-groups 2", "2 equal groups"),
        ("--beam 2 --nbest 3", "--nbest 3 needs"),
        ("--diverse-beam-groups 1 --consensus 0.1", "cannot be combined"),
        ("--temperature 0", "must be above 0"),
    ],
)
def test_mistaken_options_are_explained(sign, flags, message):
    args = generation_options(flags)
    with pytest.raises(UserError, match=message):
        build_search(SearchConfig(consensus=args.consensus), args, sign.task.spec)


@pytest.mark.fairseq
def test_fairseqs_own_generator_may_use_all_positions(sign):
    generator = sign.task.build_generator([sign.model], generation_options("--sampling"))
    assert generator.max_len_b > generator.max_len == 500


def test_a_model_of_bytes_starts_from_a_higher_limit():
    spec = SimpleNamespace(vocabulary=SimpleNamespace(sentence_limit=1000, decode=str))
    assert build_search(SearchConfig(), generation_options(""), spec).max_length_b == 1000


def test_validation_scores_a_translation_whole_however_short_its_references(sign, monkeypatch):
    dictate(sign, monkeypatch, fresh(100))  # the reference has 30 words
    sign.task.load_dataset("valid")
    valid, scored = sign.task.dataset("valid"), []
    monkeypatch.setattr(sign.task.spec.vocabulary, "decode", lambda tokens: scored.append(len(tokens)) or "w1")
    sign.task.valid_step(valid.collater([valid[0]]), sign.model, sign.criterion)
    assert scored[-1] == 101
