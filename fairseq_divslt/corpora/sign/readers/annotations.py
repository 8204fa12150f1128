"""Finds the sentences in recordings' subtitles or ELAN files: their times, translations, signers, glosses and videos.

Of several videos, or files of poses, it takes the one that shows a sentence's signer, and never guesses. A user's
*cuts* are the times alone, which may also come from a table.
"""

import os
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers.split_files import (
    TOLERATED_OVERLAP,
    PrepareOptions,
    fits,
    fold_case,
    name_key,
    read_seconds,
)
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.media.elan import LinkedMedia, Tier, list_tiers, read_elan
from fairseq_divslt.media.frames import CROP
from fairseq_divslt.media.poses.keypoint_files import KEYPOINT_SUFFIXES
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES, Cue, is_subtitles, read_subtitles
from fairseq_divslt.media.video import VIDEO_SUFFIXES
from fairseq_divslt.storage.files import visible_files
from fairseq_divslt.storage.tables import read_table

_TRANSLATION = re.compile("transl|tradu|übersetz|vertaling", re.IGNORECASE)
_NO_TRANSLATION = re.compile(r"glos|[ck]omm?ent|remark|(?<![a-z])not(e|es|as|iz|izen)(?![a-z])", re.IGNORECASE)
_SIGNER_MARK = re.compile(r"(signer|[a-z])?\d*")  # a word of a tier's name such as A, S1 or 2
_SUFFIXES = {"video": VIDEO_SUFFIXES, "pose": (".pose", *KEYPOINT_SUFFIXES), "gloss": ()}
_SAY_WHICH = (
    "Give --tier-table a CSV file with the columns tier and video. In both, * stands for any text, "
    "so that one row serves all recordings. Or give that row as --tier-pattern 'tier=*_A,video=*_left'."
)
_COLUMNS = ["tier", "file", "signer", "video", "crop"]
_FIELD = re.compile(r"(\{\w+\})")

_Owner = tuple[str, str, str]  # whose signing a tier describes: the signer, video and crop, any of which may be unknown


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
            key = (name_key(cue.speaker), tier.video, tier.crop), cue.start, cue.end
            clips.setdefault(key, replace(new, crop=tier.crop)).add_reference(cue.text, "corpus")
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
    glosses = [(cue, tier) for tier in tiers for cue in tier.cues if cue.text]
    for gloss, tier in sorted(glosses, key=lambda pair: _middle(pair[0])):
        by_owner[name_key(gloss.speaker), tier.video, tier.crop].append(gloss)
    unused = {gloss for gloss, _ in glosses}
    for clip in sentences:
        start, end, ours = clip.start or 0, clip.end or 0, (name_key(clip.signer), clip.path, clip.crop)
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


class TierTable:
    """The user's --tier-pattern flags and then --tier-table, as rows.

    A row gives the `signer`, the `video` and the `crop` of the tiers that fit its `tier` and `file`. A *field* such as
    `{x}` stands for some text in those two, and then for the same text in the signer and the video.
    """

    def __init__(self, options: PrepareOptions) -> None:
        path, self._rows = options.tier_table, {}
        for text in options.tier_pattern:
            keys, where = re.split(rf"(?:^|,)\s*({'|'.join(_COLUMNS)})=", text), f"--tier-pattern {text!r}"
            if keys[0] or "=" in "".join(keys):
                raise UserError(f"{where}: write pairs such as 'tier=*_A,video=*_left', of {', '.join(_COLUMNS)}.")
            self._rows[where] = dict(zip(keys[1::2], map(str.strip, keys[2::2]), strict=True))
        self._rows |= dict(read_table(path, _COLUMNS[:1], _COLUMNS[1:]).rows() if path else ())
        self.unused, gives = list(self._rows), False
        for where, row in self._rows.items():
            tier, file, signer, video, crop = (row.get(name, "") for name in _COLUMNS)
            gives |= bool(signer or video or crop or "{signer}" in tier + file)
            if unknown := set(_FIELD.findall(signer + video)) - set(_FIELD.findall(tier + file)):
                raise UserError(f"{where}: {min(unknown)} stands for nothing. Put it in the tier or the file too.")
            if crop and not CROP.fullmatch(crop):
                raise UserError(f"{where}: {crop!r} is no crop. Write left, right, or pixels such as 640x720+320+0.")
            if crop and options.input == "pose":
                raise UserError(f"{where}: only video can be cropped. Give --input video, then `divslt cache poses`.")
        if (path or self._rows) and not gives:
            raise UserError(f"{path or where}: no row gives a signer or a video, nor a crop. Add one of these.")

    def describe(self, tier: Tier, file: Path, recording: Path) -> Tier:
        """Return a tier of the `file` that annotates `recording`, with the first of each thing that rows give it."""
        given: dict[str, Any] = {}
        for where, row in self._rows.items():
            of_file, of_tier = _names(row.get("file"), recording, file), _fields(tier.name, row.get("tier") or "*")
            if of_file is not None and of_tier is not None:
                self.unused = [other for other in self.unused if other != where]
                fields = {"{signer}": ""} | of_file | of_tier
                for name in _COLUMNS[2:]:
                    pieces = _FIELD.split(row.get(name) or "{signer}" * (name == "signer"))
                    given[name] = given.get(name) or "".join(fields.get(piece, piece) for piece in pieces)
        signer = given.pop("signer", "")
        cues = [replace(cue, speaker=signer) for cue in tier.cues] if signer else tier.cues
        return replace(tier, participant=signer or tier.participant, cues=cues, **given)


def _fields(name: str, pattern: str) -> dict[str, str] | None:
    """Return the text that each field of `pattern` stands for in `name`, or None if that does not fit."""
    if not (fields := _FIELD.findall(pattern)):
        return {} if fits(name, pattern) else None
    name, pattern = (unicodedata.normalize("NFC", text) for text in (name, pattern))
    expression = "(.+?)".join(map(re.escape, _FIELD.split(pattern)[::2])).replace(r"\*", ".*").replace(r"\?", ".")
    match = re.fullmatch(expression, name, re.IGNORECASE)
    return match and dict(zip(fields, match.groups(), strict=True))


def _names(pattern: str | None, *paths: Path) -> dict[str, str] | None:
    """Return the fields of `pattern` if it fits the last parts of one of the `paths`. An empty one fits all."""
    parts = Path((pattern or "*").replace("\\", "/")).parts
    found = (_fields("/".join(path.parts[-len(parts) :]), "/".join(parts)) for path in paths)
    return next((fields for fields in found if fields is not None), None)


def choose_camera(recording: Path, links: Sequence[LinkedMedia], signer: str, video: str, where: str) -> LinkedMedia:
    """Return the video that shows `signer`, among the `links` of the annotation file `recording`, less its suffix.

    It is the one that fits the table's pattern `video`, or else the only one, or else the only one with the signer's
    name in its own. For a video that is not linked, the pattern's `*` stands for the recording's name.
    """
    has_suffix = Path(video).suffix.lower() in (*VIDEO_SUFFIXES, *_SUFFIXES["pose"])
    stem, suffix = (video.rpartition(".")[0], Path(video).suffix) if has_suffix else (video, ".mp4")
    if video:
        fitting = [link for link in links if _names(stem, *(p.with_suffix("") for p in link.paths)) is not None]
    else:
        fitting = [link for link in links if f" {name_key(signer)} " in f" {name_key(link.paths[-1].stem)} "]
    if len(fitting) == 1 and (video or len(links) > 1):
        return fitting[0]
    if len(fitting) > 1 or (len(links) > 1 and not video):
        names = ", ".join(link.paths[0].name for link in fitting or links)
        raise UserError(f"{where}: which of {names} shows {signer or 'the signer'}? {_SAY_WHICH}")
    unlinked = recording.parent / ((stem or "*").replace("\\", "/").replace("*", recording.name) + suffix)
    if len(offsets := {link.offset for link in links} or {0}) > 1:
        raise UserError(f"{where}: its videos have different offsets, and {unlinked.name} has none. Link it in ELAN.")
    return LinkedMedia([*(links[0].paths if links and not video else []), unlinked], offsets.pop())


class MediaFiles:
    """Finds the files of one kind of input by name, in any letter case and format: in place, or else under `root`."""

    def __init__(self, input_kind: str, root: Path | None) -> None:
        self.suffixes, self._root = _SUFFIXES[input_kind], root and root.resolve()
        self._folders: dict[Path, dict[str, list[Path]]] = {}  # each one's files, by their name without suffix

    def named(self, path: Path) -> list[Path]:
        """Return the files that have the name of `path`, and then a suffix."""
        folder = self._root or Path(os.path.realpath(path.parent))
        if folder not in self._folders:
            self._folders[folder] = defaultdict(list)
            for file in visible_files(folder, recursive=bool(self._root)) if os.access(folder, os.R_OK) else []:
                if file.suffix.lower() in self.suffixes:
                    self._folders[folder][fold_case(file.stem)].append(file)
        return self._folders[folder].get(fold_case(path.name), [])

    def find(self, link: LinkedMedia, where: str) -> Path | None:
        """Return the linked video, or the poses that have its name. Of namesakes, the link's folders must name one."""

        def agreement(file: Path) -> int:
            """Count the last folders of `file` that the link names too."""
            pairs = (zip(file.parts[-2::-1], path.parts[-2::-1], strict=False) for path in link.paths)
            return max(len(list(takewhile(lambda pair: pair[0] == pair[1], folders))) for folders in pairs)

        for wanted in link.paths:
            if found := self.named(wanted.with_suffix("")):
                most = max(map(agreement, found))
                found = [file for file in found if agreement(file) == most]
                if len({file.parent for file in found}) > 1:
                    raise UserError(f"{where}: which of {', '.join(map(str, found))} is it cut from? {_SAY_WHICH}")
                return min(found, key=lambda file: (file.name != wanted.name, self.suffixes.index(file.suffix.lower())))
        return None


def read_cuts(path: Path, tier: str | None = None) -> list[Cue]:
    """Return the cuts in order of time, with or without text. `tier` chooses among an ELAN file's."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if tier is not None and suffix != ".eaf":
        raise UserError(f"--cuts-tier is for an ELAN file, and {path} is none.")
    if suffix in SUBTITLE_SUFFIXES or (suffix in ("", ".txt", ".gz") and is_subtitles(path)):
        cuts = read_subtitles(path)
    else:
        cuts = _from_elan(path, tier) if suffix == ".eaf" else _from_table(path)
    if not cuts:
        raise UserError(f"{path} holds no cuts. Add them, or leave --cuts out to have sentences found from pauses.")
    cuts = sorted(cuts, key=lambda cut: cut.start)
    problems = [f"{cut.origin}: it must end after it starts. Correct it." for cut in cuts if cut.end <= cut.start]
    for before, cut in pairwise(cuts):
        if before.end > cut.start + TOLERATED_OVERLAP or before.end >= cut.end > cut.start:
            problems.append(f"{cut.origin} overlaps {before.origin.rpartition(', ')[2]}. Correct the times.")
    raise_problems(problems)
    return [cuts[0], *(replace(cut, start=max(cut.start, before.end)) for before, cut in pairwise(cuts))]


def _from_table(path: Path) -> list[Cue]:
    cuts, problems = [], []
    for where, row in read_table(path, ["start", "end"]).rows():
        start, end = (read_seconds(row[name], where) for name in ("start", "end"))
        if start is None or end is None:
            problems.append(f"{where}: give both a start and an end, or remove the row.")
        else:
            cuts.append(Cue(start, end, "", where))
    raise_problems(problems)
    return cuts


def _from_elan(path: Path, name: str | None) -> list[Cue]:
    """Take the tier of that `name` or, without one, the times that all tiers with annotations agree on."""
    tiers, media = read_elan(path)
    chosen = [tier for tier in tiers if tier.cues or tier.untimed]
    if name is not None:
        chosen = [t for t in tiers if t.name == name] or [t for t in tiers if t.name.casefold() == name.casefold()]
    times = {tuple((cue.start, cue.end) for cue in tier.cues) for tier in chosen}
    if len(times) > 1 or (name is not None and not chosen):
        raise UserError(f"{path}: say which tier holds the sentences. Choose --cuts-tier from: {list_tiers(tiers)}.")
    for tier in chosen:
        tier.check_timed(path)
    if len(offsets := {linked.offset for linked in media} or {0.0}) > 1:
        raise UserError(f"{path} links recordings with different offsets. Keep one, or export the tier as subtitles.")
    (offset,) = offsets
    return [replace(cue, start=cue.start + offset, end=cue.end + offset) for tier in chosen[:1] for cue in tier.cues]
