"""Finds the sentences in recordings' subtitles or ELAN files: their times, translations, signers and glosses."""

import logging
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers.split_files import TOLERATED_OVERLAP, PrepareOptions, fits, name_key
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.elan import Tier, list_tiers
from fairseq_divslt.media.subtitles import Cue

logger = logging.getLogger(__name__)

_TRANSLATION = re.compile("transl|tradu|übersetz|vertaling", re.IGNORECASE)
_NO_TRANSLATION = re.compile(r"glos|[ck]omm?ent|remark|(?<![a-z])not(e|es|as|iz|izen)(?![a-z])", re.IGNORECASE)
_SIGNER_MARK = re.compile(r"(signer|[a-z])?\d*")  # a word of a tier's name such as A, S1 or 2

_Owner = tuple[str, str]  # whose signing a tier describes: the signer and the video, either of which may be unknown


def choose_tiers(files: Sequence[Sequence[Tier]], options: PrepareOptions, where: str) -> tuple[set[Tier], set[Tier]]:
    """Return the tiers of translations and those of glosses, chosen once among the tiers of all `files`."""
    tiers = [tier for file in files for tier in file]
    gloss = _named(files, options.gloss_tier, "--gloss-tier", where)
    text = _named(files, options.text_tier, "--text-tier", where)
    text = text or _evident([[tier for tier in file if tier not in gloss] for file in files], where)
    unread = set(filter(has_text, tiers)) - text - gloss
    for role, chosen in (("translations", text), ("glosses", gloss), ("not read", unread)):
        if chosen:
            logger.info("%s: %s", role, list_tiers(tier for tier in tiers if tier in chosen))
    return text, gloss


def has_text(tier: Tier) -> bool:
    """Tell whether anything is written on `tier`."""
    return bool(tier.untimed) or any(cue.text for cue in tier.cues)


def _named(files: Sequence[Sequence[Tier]], names: Sequence[str], flag: str, where: str) -> set[Tier]:
    """Return the tiers that `names` choose: by name, in any letter case and with `*` for any text, or else by type."""
    tiers = [tier for file in files for tier in file]
    chosen: set[Tier] = set()
    for name in names:
        by_file = ([t for t in file if t.name == name] or [t for t in file if fits(t.name, name)] for file in files)
        found = [tier for named in by_file for tier in named] or [tier for tier in tiers if fits(tier.kind, name)]
        if not found:
            raise UserError(f"{where}: there is no tier {name!r}. Choose {flag} from: {list_tiers(tiers)}.")
        chosen.update(found)
    return chosen


def _evident(files: Sequence[Sequence[Tier]], where: str) -> set[Tier]:
    """Return the tiers of translations, if the corpus leaves no doubt.

    They are those that are called a translation, if their names differ only in whose they are, and each signer has
    just one. Where none is called so, the corpus must have a single tier with text.
    """
    plain = {file[0] for file in files if len(file) == 1 and file[0].name in ("srt", "vtt")}  # as in `talk.srt`
    tiers = [tier for file in files for tier in file if tier not in plain]
    filled = [tier for tier in tiers if has_text(tier)]
    possible = {tier for tier in tiers if not _NO_TRANSLATION.search(tier.name)}
    if chosen := {tier for tier in possible if _TRANSLATION.search(tier.name)}:
        names = {_without_signer(tier) for tier in filled if tier in chosen}
    else:
        chosen, names = possible.intersection(filled), {name_key(tier.name) for tier in filled}

    def one_for_each_signer(file: Sequence[Tier]) -> bool:
        written = [name_key(tier.participant) for tier in file if tier in chosen and has_text(tier)]
        served = {name_key(tier.participant) for tier in file if tier in chosen}
        unserved = {name_key(tier.participant) for tier in file if tier in possible and has_text(tier)} - served - {""}
        return len(set(written)) == len(written) and ("" in served or not unserved)

    if filled and not (len(names) == 1 and chosen and all(map(one_for_each_signer, files))):
        raise UserError(
            f"{where}: say which tier holds the translations. Choose --text-tier from: {list_tiers(tiers)}."
        )
    return chosen | plain


def _without_signer(tier: Tier) -> str:
    words, signer = name_key(tier.name).split(), name_key(tier.participant).split()
    return " ".join(word for word in words if not (word in signer or _SIGNER_MARK.fullmatch(word)))


def read_sentences(text: Sequence[Tier], gloss: Sequence[Tier], allow_overlaps: bool) -> list[Clip]:
    """Return a clip for each annotation on one recording's `text` tiers.

    A clip has no id as yet, and its tier's `video` in place of a path. Where several of one signer's text tiers have an
    annotation with the same times, each adds a reference.
    """
    clips: dict[tuple[_Owner, float, float], Clip] = {}
    for tier in text:
        cues = [cue for cue in tier.cues if cue.text]
        if empty := [cue for cue in tier.cues if not cue.text]:
            logger.warning("%s: no text, so it is left out (%d such in all)", empty[0].origin, len(empty))
        if not allow_overlaps:  # one signer signs one sentence at a time
            cure = "Correct the times, give each signer a tier or a voice, or keep both cues with --allow-overlaps."
            raise_problems([f"{fault}. {cure}" for _, _, fault in overlaps(cues, lambda cue: name_key(cue.speaker))])
        for cue in cues:
            new = Clip("", [], tier.video, signer=cue.speaker, start=cue.start, end=cue.end, origin=cue.origin)
            key = (name_key(cue.speaker), tier.video), cue.start, cue.end
            clips.setdefault(key, new).add_reference(cue.text, "corpus")
    sentences = sorted(clips.values(), key=lambda clip: clip.start or 0)
    _add_glosses(sentences, gloss)
    return sentences


def overlaps(cues: Iterable[Cue], group: Callable[[Cue], str]) -> Iterator[tuple[Cue, Cue, str]]:
    """Yield each of the ascending `cues` that overlaps an earlier one of its `group`, that one, and a message."""
    latest: dict[str, Cue] = {}
    for cue in cues:
        before = latest.setdefault(group(cue), cue)
        if before is not cue and (seconds := min(before.end, cue.end) - cue.start) > TOLERATED_OVERLAP:
            yield cue, before, f"{cue.origin} overlaps {before.origin.rpartition(', ')[2]} by {seconds:.2f} seconds"
        latest[group(cue)] = max(before, cue, key=lambda one: one.end)


def _add_glosses(sentences: Sequence[Clip], tiers: Sequence[Tier]) -> None:
    """Give each sentence the glosses whose middle lies within it, unless they are of another signer or video."""
    by_owner: dict[_Owner, list[Cue]] = defaultdict(list)
    glosses = [(cue, tier.video) for tier in tiers for cue in tier.cues if cue.text]
    for gloss, video in sorted(glosses, key=lambda pair: _middle(pair[0])):
        by_owner[name_key(gloss.speaker), video].append(gloss)
    unused = {gloss for gloss, _ in glosses}
    for clip in sentences:
        start, end, ours = clip.start or 0, clip.end or 0, (name_key(clip.signer), clip.path)
        within: list[Cue] = []
        for theirs, cues in by_owner.items():
            if not any(one and other and one != other for one, other in zip(ours, theirs, strict=True)):
                within += cues[bisect_left(cues, start, key=_middle) : bisect_left(cues, end, key=_middle)]
        unused -= set(within)
        words: list[str] = []
        for gloss in sorted(within, key=lambda cue: (cue.start, cue.end)):
            times = [round(max(gloss.start, start) - start, 3), round(min(gloss.end, end) - start, 3)]
            count = len(gloss.text.split())
            if words[-count:] == gloss.text.split() and sum(times) / 2 < clip.gloss_times[-1][1]:
                continue  # a sign with both hands stands on the tier of each
            words += gloss.text.split()
            clip.gloss_times += [times] * count
        clip.gloss = " ".join(words)
    if unused:
        first = min(unused, key=_middle)
        logger.warning("%s: this gloss is in no sentence of its signer (%d such in all)", first.origin, len(unused))


def _middle(cue: Cue) -> float:
    return (cue.start + cue.end) / 2
