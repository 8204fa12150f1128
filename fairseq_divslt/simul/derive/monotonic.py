"""Makes the monotonic translations on which the refined Meaningful Unit method fine-tunes its translator."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.backends.base import Tokens
from fairseq_divslt.backends.fairseq.backend import FairseqBackend, TranslationModel
from fairseq_divslt.text.vocabulary import BOS, EOS, PAD

_MOST_REPEATS = _MOST_RATIO = 4
_BATCH = 128


@dataclass
class _Progress:
    """How many of a sentence's `words` have been `read`, and the `tokens` that have been written."""

    words: tuple[str, ...]
    read: int = 1
    tokens: list[int] = field(default_factory=list)
    done: bool = False


def monotonic_translations(translator: FairseqBackend, sentences: Sequence[Sequence[str]]) -> list[Tokens]:
    """Translate each sentence greedily from a growing source prefix, as in Zhang et al. 2020.

    The prefix grows by a word when attention peaks on its last word, or when the model would end the sentence. Kano et
    al. add two rules against over-translation: it grows when a word has come four times running, or when the output
    is four times as long as the prefix.
    """
    model, states = translator.model, [_Progress(tuple(words)) for words in sentences]
    model.network.to(translator.device)
    by_length = sorted(states, key=lambda state: len(state.words))
    for start in range(0, len(states), _BATCH):
        batch = by_length[start : start + _BATCH]
        while batch := [state for state in batch if not state.done]:
            for state, token, peak in zip(batch, *_step(model, batch, translator.device), strict=True):
                _advance(model, state, token, peak)
    model.network.cpu()
    return [tuple(state.tokens) for state in states]


@torch.no_grad()
def _step(model: TranslationModel, batch: Sequence[_Progress], device: torch.device) -> tuple[list[int], list[int]]:
    """Return each sentence's next token, and where the last layer's attention peaks, the end of sentence aside."""

    def padded(rows: Sequence[Sequence[int]]) -> Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], True, PAD).to(device)

    sources = padded([model.source_tokens(" ".join(state.words[: state.read])) for state in batch])
    targets = padded([[EOS, *state.tokens] for state in batch])
    states, extra = model.network(sources, (sources != PAD).sum(1), targets, features_only=True)
    last = torch.arange(len(batch), device=device), (targets != PAD).sum(1) - 1
    lprobs = model.network.get_normalized_probs((model.network.output_layer(states[last][:, None]), None), True)[:, 0]
    lprobs[:, [BOS, PAD]] = -torch.inf
    attention = extra["attn"][0][last].masked_fill((sources == PAD) | (sources == EOS), -1)
    return lprobs.argmax(1).tolist(), attention.argmax(1).tolist()


def _advance(model: TranslationModel, state: _Progress, token: int, peak: int) -> None:
    """Write `token`, and read another word if a rule says to. `peak` is the source token that it attended to most."""
    if token != EOS:
        state.tokens.append(token)
    source = len(model.source_tokens(" ".join(state.words[: state.read]))) - 1
    too_long = len(state.tokens) >= _MOST_RATIO * source
    if len(state.tokens) >= model.most_target_tokens or state.read == len(state.words):
        state.done = token == EOS or too_long or len(state.tokens) >= model.most_target_tokens
        return
    recent = model.target.subwords.join(model.pieces(state.tokens)).split()[-_MOST_REPEATS:]
    repeats = recent == recent[-1:] * _MOST_REPEATS and bool(recent)
    on_last_word = peak >= len(model.source_tokens(" ".join(state.words[: state.read - 1]))) - 1
    state.read += token == EOS or on_last_word or repeats or too_long
