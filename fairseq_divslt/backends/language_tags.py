"""Matches the language that a user names with one of a multilingual model's tags."""

import re
from collections.abc import Collection
from difflib import get_close_matches

import langcodes

from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import language_code

_LISTED = 12  # a message lists all the tags if they are no more


def find_tag(given: str | None, tags: Collection[str], flag: str, model: str) -> str:
    """Return the tag that `given`, the value of `flag`, names: as it is spelled, or by language, script and region.

    So `fr` finds `fra_Latn`, `>>fr<<` or `fr_XX`, and `zh-TW` finds `zho_Hant`.
    """
    if given is None:
        raise UserError(f"{model} needs {flag}. {_some_of(tags, 'en')}")
    found = [tag for tag in tags if _bare(tag) == _bare(given)]
    found = found or [tag for tag in tags if _bare(tag).lower() == _bare(given).lower()] or _of_language(given, tags)
    if len(found) == 1:
        return found[0]
    if found:
        raise UserError(f"{flag} {given} could be any of {', '.join(sorted(found))} for {model}. Give one of them.")
    raise UserError(f"{flag} {given}: {model} has no such language tag. {_some_of(tags, given)}")


def code_of(tag: str | None) -> str | None:
    """Return the language of a tag, such as `fr` for `fr_XX` or `fra_Latn`, or None if it names no language."""
    try:
        return langcodes.Language.get(language_code(_bare(tag))).language if tag else None
    except UserError:
        return None


def declared_language(given: str | None, known: str | None, flag: str, model: str) -> str | None:
    """Return the language of one side of a model without tags. The user may name it, but not contradict `known`.

    Only a code of two letters is held against the user. One of three may name a group, as `mul` and `gmw` do.
    """
    code, known = code_of(language_code(given)) if given else None, code_of(known)
    if code and known and len(known) == 2 and _macrolanguage(code) != _macrolanguage(known):
        raise UserError(f"{flag} {given}: {model} was trained for {known} on that side, and for no other language.")
    return code or known


def _bare(tag: str) -> str:
    """Take off what marks a tag in a vocabulary, as in `>>de<<`, `__de__` and `<2de>`."""
    return re.sub(r"^(<2|[\W_]+)|[\W_]+$", "", tag).replace("-", "_")


def _macrolanguage(code: str) -> str | None:
    """Return the code under which most users know a language: `ar` for Standard Arabic, `no` for Bokmål."""
    return "no" if code == "nb" else langcodes.Language.get(code).prefer_macrolanguage().language


def _of_language(given: str, tags: Collection[str]) -> list[str]:
    """Return the tags of the `given` language that have its script, or its usual one, and if possible its region."""
    if not ((code := code_of(given)) and (wanted := _in_full(given))):
        return []
    found = [tag for tag in tags if (other := code_of(tag)) and _macrolanguage(other) == _macrolanguage(code)]
    in_script = [tag for tag in found if getattr(_in_full(tag), "script", None) == wanted.script]
    in_region = [tag for tag in in_script if getattr(_in_full(tag), "territory", None) == wanted.territory]
    return in_region or in_script or (found if _bare(given).isalpha() else [])


def _in_full(tag: str) -> langcodes.Language | None:
    """Return a tag with its likeliest script and region filled in, or None if it has a form of its model's own."""
    try:
        return langcodes.Language.get(_bare(tag)).maximize()
    except langcodes.LanguageTagError:
        return None


def _some_of(tags: Collection[str], near: str) -> str:
    if len(tags) <= _LISTED:
        return f"It has {', '.join(sorted(tags))}."
    by_spelling, near = {_bare(tag).lower(): tag for tag in tags}, _bare(near).lower()
    starting = [bare for bare in sorted(by_spelling) if bare.startswith(near[:2])]
    closest = dict.fromkeys([*starting[:5], *get_close_matches(near, by_spelling, 5, cutoff=0)])
    return f"Among its {len(tags)} are {', '.join([by_spelling[bare] for bare in closest][:6])}."
