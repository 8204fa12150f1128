"""Matches the language that a user names with one of a multilingual model's tags."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import language_code

_LISTED = 12  # a message lists all the tags if they are no more


def find_tag(given: str | None, tags: Collection[str], flag: str, model: str) -> str:
    """Return the tag that `given`, the value of `flag`, names: as it is spelled, or as the only tag of its language."""
    if given is None:
        raise UserError(f"{model} needs {flag}. {_some_of(tags, 'en')}")
    spelled = [tag for tag in tags if _plain(tag) == _plain(given)]
    language = _plain(given).isalpha() and code_of(given)
    found = spelled or [tag for tag in tags if language and code_of(tag) == language]
    if len(found) == 1:
        return found[0]
    if found:
        raise UserError(f"{flag} {given} could be any of {', '.join(sorted(found))} for {model}. Give one of them.")
    raise UserError(f"{flag} {given}: {model} has no such language tag. {_some_of(tags, given)}")


def code_of(tag: str | None) -> str | None:
    """Return the language of a tag, such as `de` for `de_DE` or `deu_Latn`, or None if it names no one language."""
    try:
        return language_code(_plain(tag)) if tag else None
    except UserError:
        return None


def declared_language(given: str | None, known: str | None, flag: str, model: str) -> str | None:
    """Return the language of one side of a model without tags. The user may name it, but not contradict `known`."""
    code, known = language_code(given) if given else None, code_of(known)
    if code and known and code != known and len(code) == len(known):  # "fr" and "fra" may be one language
        raise UserError(f"{flag} {given}: {model} was trained for {known} on that side, and for no other language.")
    return code or known


def _plain(tag: str) -> str:
    return re.sub(r"^[\W_]+|[\W_]+$", "", tag).lower().replace("-", "_")


def _some_of(tags: Collection[str], near: str) -> str:
    if len(tags) <= _LISTED:
        return f"It has {', '.join(sorted(tags))}."
    by_spelling = {_plain(tag): tag for tag in tags}
    starting = [plain for plain in sorted(by_spelling) if plain.startswith(_plain(near)[:2])]
    closest = dict.fromkeys([*starting[:5], *get_close_matches(_plain(near), by_spelling, 5, cutoff=0)])
    return f"Among its {len(tags)} are {', '.join([by_spelling[plain] for plain in closest][:6])}."
