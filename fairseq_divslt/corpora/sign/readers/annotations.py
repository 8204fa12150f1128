"""Finds the sentences in a recording's subtitles or ELAN file: their times, translations, signers and glosses."""

import logging
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.elan import Tier
from fairseq_divslt.media.subtitles import Cue

logger = logging.getLogger(__name__)

_TOLERATED_OVERLAP = 0.1  # seconds: times that were set by hand often cross by a frame or two
_TRANSLATION = re.compile("transl|tradu|übersetz|vertaling", re.IGNORECASE)


@dataclass(frozen=True)
class TierChoice:
    """The flags --text-tier, --gloss-tier and --allow-overlaps."""

    text: Sequence[str] = ()
    gloss: Sequence[str] = ()
    allow_overlaps: bool = False


def read_sentences(tiers: Sequence[Tier], choice: TierChoice, path: Path) -> list[Clip]:
    """Return a clip, as yet without id or path, for each annotation with text on the chosen `tiers` of `path`.

    Where several of one signer's text tiers have an annotation with the same times, each adds a reference.
    """
    gloss_tiers = _named(tiers, choice.gloss, "--gloss-tier", path)
    if choice.text:
        text_tiers = _named(tiers, choice.text, "--text-tier", path)
    else:
        text_tiers = _evident([tier for tier in tiers if tier not in gloss_tiers], path)
    clips: dict[tuple[str, float, float], Clip] = {}
    for tier in text_tiers:
        cues = [cue for cue in tier.cues if cue.text]
        if len(cues) < len(tier.cues):
            empty = next(cue for cue in tier.cues if not cue.text)
            logger.warning("%s: no text, so it is left out (%d such in all)", empty.origin, len(tier.cues) - len(cues))
        if not choice.allow_overlaps:
            _refuse_overlaps(cues)
        for cue in cues:
            if clip := clips.get(key := (cue.speaker, cue.start, cue.end)):
                clip.add_reference(cue.text, "corpus")
            else:
                clips[key] = Clip("", [cue.text], signer=cue.speaker, start=cue.start, end=cue.end, origin=cue.origin)
    sentences = sorted(clips.values(), key=lambda clip: clip.start or 0)
    _add_glosses(sentences, [cue for tier in gloss_tiers for cue in tier.cues if cue.text])
    return sentences


def _named(tiers: Sequence[Tier], names: Sequence[str], flag: str, path: Path) -> list[Tier]:
    """Return the tiers that `names` choose: by name, in any letter case and with `*` for any text, or else by type."""
    chosen: dict[str, Tier] = {}
    for name in names:
        pattern = name.casefold().replace("[", "[[]")
        found = (
            [tier for tier in tiers if tier.name == name]
            or [tier for tier in tiers if fnmatchcase(tier.name.casefold(), pattern)]
            or [tier for tier in tiers if tier.kind.casefold() == name.casefold()]
        )
        if not found:
            raise UserError(f"{path} has no tier {name!r}. Choose {flag} from: {_listed(tiers)}.")
        chosen |= {tier.name: tier for tier in found}
    return list(chosen.values())


def _evident(tiers: Sequence[Tier], path: Path) -> list[Tier]:
    """Return the only tier with text or, failing that, each signer's only tier that is called a translation."""
    filled = [tier for tier in tiers if any(cue.text for cue in tier.cues)]
    if len(filled) <= 1:
        return filled
    called = [tier for tier in filled if _TRANSLATION.search(tier.name)]
    if not called or len({tier.participant for tier in called}) < len(called):
        raise UserError(f"{path}: say which tier holds the translations. Choose --text-tier from: {_listed(filled)}.")
    return called


def _listed(tiers: Sequence[Tier]) -> str:
    return ", ".join(f"{tier.name!r} ({len(tier.cues)} annotations)" for tier in tiers) or "(it has none)"


def _refuse_overlaps(cues: Sequence[Cue]) -> None:
    """One signer signs one sentence at a time, so cues that overlap are mistimed, or are those of two signers."""
    latest: dict[str, Cue] = {}
    problems = []
    for cue in cues:
        before = latest.setdefault(cue.speaker, cue)
        if before is not cue and (overlap := min(before.end, cue.end) - cue.start) > _TOLERATED_OVERLAP:
            problems.append(
                f"{cue.origin} overlaps {before.origin.rpartition(', ')[2]} by {overlap:.2f} seconds. Correct the "
                "times, give each signer a tier or a voice, or keep both cues with --allow-overlaps."
            )
        latest[cue.speaker] = max(before, cue, key=lambda one: one.end)
    raise_problems(problems)


def _add_glosses(sentences: Sequence[Clip], glosses: Sequence[Cue]) -> None:
    """Give each sentence the glosses whose middle lies within it: its signer's, and those of no stated signer."""
    by_signer: dict[str, list[Cue]] = defaultdict(list)
    for gloss in sorted(glosses, key=_middle):
        by_signer[gloss.speaker].append(gloss)
    unused = set(glosses)
    for clip in sentences:
        start, end = clip.start or 0, clip.end or 0
        within: list[Cue] = []
        for cues in [by_signer[clip.signer], by_signer[""]] if clip.signer else by_signer.values():
            within += cues[bisect_left(cues, start, key=_middle) : bisect_left(cues, end, key=_middle)]
        unused -= set(within)
        words: list[str] = []
        for gloss in sorted(within, key=lambda cue: (cue.start, cue.end)):
            times = [round(max(gloss.start, start) - start, 3), round(min(gloss.end, end) - start, 3)]
            count = len(gloss.text.split())
            # A sign with both hands stands on the tier of each.
            if words[-count:] == gloss.text.split() and sum(times) / 2 < clip.gloss_times[-1][1]:
                continue
            words += gloss.text.split()
            clip.gloss_times += [times] * count
        clip.gloss = " ".join(words)
    if unused:
        first = min(unused, key=_middle)
        logger.warning("%s: this gloss is in no sentence of its signer (%d such in all)", first.origin, len(unused))


def _middle(cue: Cue) -> float:
    return (cue.start + cue.end) / 2
