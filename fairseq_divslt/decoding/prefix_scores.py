"""Scores a forced prefix after a beam search, and only where its score could change which hypothesis is best.

All of a sentence's hypotheses share the prefix, so its score changes no step of the search. It counts only in the
final ranking, where it is divided by each one's length. It is never positive, and so costs the longest the least.
"""

from collections.abc import Sequence

import torch

from fairseq_divslt.decoding.beam_search import Hypothesis
from fairseq_divslt.decoding.constraints import Rows, first_tokens
from fairseq_divslt.decoding.decoders import PrefixDecoder, TransformerDecoder


def score_endings(decoder: PrefixDecoder, start: Sequence[int], endings: Rows, gap: int) -> list[float]:
    """Return the log-probability of each of the `endings` after `start`. The `decoder` has a sentence for each."""
    longest = max(map(len, endings))
    tokens = first_tokens([start] * len(endings), endings, gap, decoder.device)
    lprobs = decoder.advance(tokens[:, :, :-1], longest)[:, 0].gather(2, tokens[:, 0, -longest:, None].clamp(min=0))
    return [sum(row[-len(ending) :]) for row, ending in zip(lprobs[..., 0].tolist(), endings, strict=True)]


def with_the_best_first(
    decoder: TransformerDecoder, found: Sequence[list[Hypothesis]], prefixes: Rows, length_penalty: float
) -> list[list[Hypothesis]]:
    """Take what `beam_search` has `found` without `scores_prefixes`, and put each sentence's best hypothesis first.

    The `decoder` was told to `keep_first_states` before that search.
    """
    undecided = [
        sentence
        for sentence, hypotheses in enumerate(found)
        if prefixes[sentence]
        and any(len(h.tokens) ** length_penalty > len(hypotheses[0].tokens) ** length_penalty for h in hypotheses)
    ]
    ranked = list(found)
    if not undecided:
        return ranked
    # Prefixes end in the last column, and a token's score comes from the column before its own.
    places = [(s, place - len(prefixes[s]) - 1, token) for s in undecided for place, token in enumerate(prefixes[s])]
    sentences, columns, tokens = torch.tensor(places, device=decoder.device).T
    scores = iter(decoder.first_lprobs(sentences, columns).gather(1, tokens[:, None])[:, 0].tolist())
    for sentence in undecided:
        forced = [next(scores) for _ in prefixes[sentence]]
        rescored = [
            Hypothesis.scored(h.tokens, forced + h.token_scores[len(forced) :], length_penalty, h.peaks)
            for h in found[sentence]
        ]
        ranked[sentence] = sorted(rescored, key=lambda hypothesis: -hypothesis.score)
    return ranked
