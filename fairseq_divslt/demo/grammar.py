"""Generates verb-medial English with its trees, and its translation into a made-up verb-final language."""

import random
from dataclasses import dataclass
from pathlib import Path

EXAMPLE = "the old farmer feeds the horse and the child sees the bird"

_NOUNS = ["dog", "cat", "bird", "child", "teacher", "farmer", "horse", "king", "baker", "friend"]
_ADJECTIVES = ["small", "old", "happy", "quiet"]
_PLACES = ["garden", "market", "forest", "kitchen"]
_VERBS = ["see", "follow", "help", "feed", "call", "visit"]
_REPORTS = ["say", "think"]
_JOINS = ["and", "but"]
_SYLLABLES = [consonant + vowel for consonant in "kmnrst" for vowel in "aeiou"]
_LEXICON = {
    word: _SYLLABLES[7 * number % 30] + _SYLLABLES[(11 * number + 3) % 29]
    for number, word in enumerate([*_NOUNS, *_ADJECTIVES, *_PLACES, *_VERBS, *_REPORTS, *_JOINS, "want"])
}


@dataclass(frozen=True)
class _Phrase:
    tree: str
    source: str
    target: str


def _word(tag: str, word: str, ending: str = "") -> _Phrase:
    return _Phrase(f"({tag} {word}{ending})", word + ending, _LEXICON.get(word, ""))


def _node(label: str, order: str, *children: _Phrase) -> _Phrase:
    """Join `children` under `label`. `order` is the translation, with the children's as {0}, {1} and so on."""
    tree, source = " ".join(child.tree for child in children), " ".join(child.source for child in children)
    target = order.format(*(child.target for child in children))
    return _Phrase(f"({label} {tree})", source, " ".join(target.split()))


def _noun_phrase(draw: random.Random, nouns: list[str]) -> _Phrase:
    article, noun = _word("DT", "the"), _word("NN", draw.choice(nouns))
    if draw.random() < 0.3:
        return _node("NP", "{1} {2}", article, _word("JJ", draw.choice(_ADJECTIVES)), noun)
    return _node("NP", "{1}", article, noun)


def _verb_phrase(draw: random.Random, finite: bool) -> _Phrase:
    kind = draw.random() if finite else 1
    if kind < 0.15:
        reported = _node("SBAR", "{1} to", _word("IN", "that"), _clause(draw))
        return _node("VP", "{1} {0}", _word("VBZ", draw.choice(_REPORTS), "s"), reported)
    if kind < 0.3:
        wish = _node("S", "{0}", _node("VP", "{1}", _word("TO", "to"), _verb_phrase(draw, finite=False)))
        return _node("VP", "{1} {0}", _word("VBZ", "want", "s"), wish)
    verb = _word("VBZ", draw.choice(_VERBS), "s") if finite else _word("VB", draw.choice(_VERBS))
    if draw.random() < 0.3:
        place = _node("PP", "{1} de", _word("IN", "in"), _noun_phrase(draw, _PLACES))
        return _node("VP", "{2} {1} o {0}", verb, _noun_phrase(draw, _NOUNS), place)
    return _node("VP", "{1} o {0}", verb, _noun_phrase(draw, _NOUNS))


def _clause(draw: random.Random) -> _Phrase:
    return _node("S", "{0} ga {1}", _noun_phrase(draw, _NOUNS), _verb_phrase(draw, finite=True))


def _sentence(draw: random.Random) -> _Phrase:
    if draw.random() < 0.5:
        return _clause(draw)
    return _node("S", "{0} {1} {2}", _clause(draw), _word("CC", draw.choice(_JOINS)), _clause(draw))


def write_parallel_corpus(folder: Path, train: int = 6000, held_out: int = 60) -> None:
    """Write SPLIT.en, SPLIT.xx and SPLIT.ptb to `folder`. No sentence occurs twice.

    The training split gets `train` sentences, and the validation and test splits `held_out` each.
    """
    draw = random.Random(1)
    phrases: dict[str, _Phrase] = {}
    while len(phrases) < train + 2 * held_out:
        sentence = _sentence(draw)
        if len(sentence.source.split()) <= 18:
            phrases[sentence.source] = sentence
    pool = list(phrases.values())
    folder.mkdir(parents=True, exist_ok=True)
    splits = {"test": pool[:held_out], "valid": pool[held_out : 2 * held_out], "train": pool[2 * held_out :]}
    for split, members in splits.items():
        for suffix, form in {"en": "{0.source}", "xx": "{0.target}", "ptb": "(ROOT {0.tree})"}.items():
            lines = map(form.format, members)
            (folder / f"{split}.{suffix}").write_text("\n".join(lines) + "\n", encoding="utf-8")
