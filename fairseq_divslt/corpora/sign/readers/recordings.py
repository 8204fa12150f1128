"""Reads folders of recordings, each a video or a file of poses beside its subtitles or its ELAN file."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fairseq_divslt.corpora.sign.clips import leave_out
from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers import annotations
from fairseq_divslt.corpora.sign.readers.annotations import MediaFiles, TierTable, has_text
from fairseq_divslt.corpora.sign.readers.split_files import PrepareOptions, SplitFile, fits, name_key
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.media.elan import LinkedMedia, Tier, list_tiers, read_elan
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES, Cue, read_subtitles
from fairseq_divslt.media.video import VIDEO_SUFFIXES
from fairseq_divslt.storage.files import visible_files


@dataclass(eq=False)
class _Recording:
    source: SplitFile
    name: Path  # the path of its annotations, without their suffix
    path: Path  # its ELAN file, or the first of its subtitles
    tiers: list[Tier]
    videos: list[LinkedMedia]
    clips: list[Clip] = field(default_factory=list)


def read_recordings(sources: Sequence[SplitFile], options: PrepareOptions) -> dict[str, list[Clip]]:
    """Return, by split, a clip for each annotated sentence in `sources`, which are folders or annotation files."""
    if options.input == "features":
        raise UserError("recordings are cut by time, and features cannot be. Give --input video, pose or gloss.")
    media, table = MediaFiles(options.input, options.clip_root), TierTable(options)
    recordings, faults = [], []
    for source in sources:
        for name, paths in _annotation_files(source.path, media).items():
            try:
                recordings.append(_read(source, name, paths, table, options.gloss_tier))
            except UserError as error:
                faults.append(str(error))
    leave_out(faults, options.skip_bad_clips, bool(recordings))
    for where in table.unused:
        logger.warning("%s fits no tier of any file", where)
    faults = _find_sentences(recordings, options)
    if options.input == "gloss":
        for recording in recordings:
            recording.clips = [replace(clip, path="", crop="") for clip in recording.clips]
    else:
        faults += [fault for one in recordings for fault in _find_media(one, media, options)]
        _report_unused_media(recordings, media)
    _unite_copies(recordings)
    splits: dict[str, list[Clip]] = {source.split: [] for source in sources}
    for recording in recordings:
        source = recording.source
        for clip in recording.clips:
            if source.path.is_dir() and sum(one.split == source.split for one in sources) > 1:
                clip.id = f"{source.path.resolve().name}/{clip.id}"  # each folder may have a `take1`
            splits[source.split].append(clip)
    leave_out(faults, options.skip_bad_clips, all(splits.values()))
    raise_problems([f"{source.path}: no annotation has any text." for source in sources if not splits[source.split]])
    return splits


def _annotation_files(given: Path, media: MediaFiles) -> dict[Path, list[Path]]:
    """Group the files by their path without suffix. Subtitles named `talk.en.srt` are the tier `en` of `talk`."""
    if not given.exists():
        raise UserError(f"{given} does not exist.")
    groups: dict[Path, list[Path]] = defaultdict(list)
    for path in visible_files(given.resolve(), recursive=True) if given.is_dir() else [given.resolve()]:
        if path.suffix.lower() == ".eaf" or _unwrapped(path).suffix.lower() in SUBTITLE_SUFFIXES:
            name = _unwrapped(path).with_suffix("")
            if path.suffix.lower() != ".eaf" and not media.named(name):
                has_label = not media.suffixes or media.named(name.with_suffix("")) or name.suffix[1:].isalpha()
                name = name.with_suffix("") if has_label else name
            groups[name].append(path)
    if not groups:
        raise UserError(f"{given} holds no .eaf, .srt or .vtt file. Name a folder of them, or one such file.")
    return groups


def _unwrapped(path: Path) -> Path:
    """Return `talk.srt` for `talk.srt.gz`, and for `talk.srt.txt`, as browsers and Notepad save it."""
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".txt") else path


def _read(source: SplitFile, name: Path, paths: list[Path], table: TierTable, gloss_tiers: Sequence[str]) -> _Recording:
    if elan := next((path for path in paths if path.suffix.lower() == ".eaf"), None):
        for other in sorted(set(paths) - {elan}):
            logger.warning("%s is passed over for %s", other, elan.name)
        tiers, links = read_elan(elan)
        # One video that is linked in two formats is one camera.
        videos = {one.paths[0].with_suffix(""): one for one in links if one.paths[0].suffix.lower() in VIDEO_SUFFIXES}
        return _Recording(source, name, elan, [table.describe(tier, elan, name) for tier in tiers], [*videos.values()])
    tiers = []
    for path in paths:
        label = _unwrapped(path).stem[len(name.name) + 1 :] or _unwrapped(path).suffix[1:].lower()
        cues = read_subtitles(path, glosses=any(fits(label, pattern) for pattern in gloss_tiers))
        tiers.append(table.describe(Tier(label, "", "", cues), path, name))
    return _Recording(source, name, paths[0], tiers, [])


def _find_sentences(recordings: Sequence[_Recording], options: PrepareOptions) -> list[str]:
    """Give each recording its clips, as yet without a file. Return what is wrong with those that lack a chosen tier."""
    where = f"{recordings[0].path}" + (f" and {len(recordings) - 1} more" if len(recordings) > 1 else "")
    chosen = annotations.choose_tiers([recording.tiers for recording in recordings], options, where)
    faults, problems = [], []
    for recording in recordings:
        path, tiers, given = recording.path, recording.tiers, recording.source.path.resolve()
        text, gloss = ([tier for tier in tiers if tier in role] for role in chosen)
        if any(map(has_text, tiers)) and (not text or (options.gloss_tier and not gloss)):
            flag = "--gloss-tier" if text else "--text-tier"
            faults.append(f"{path} has none of the chosen tiers. Repeat {flag} to add one of: {list_tiers(tiers)}.")
            continue
        try:
            for tier in text + gloss:
                tier.check_timed(path)
            recording.clips = annotations.read_sentences(text, gloss, options.allow_overlaps)
        except UserError as error:
            problems.append(str(error))
        if not any(map(has_text, text)):
            logger.warning("%s has no translation, and so no sentence", path)
        for number, clip in enumerate(recording.clips, 1):
            clip.id = f"{recording.name.relative_to(given if given.is_dir() else given.parent).as_posix()}-{number}"
    raise_problems(problems)
    return faults


def _find_media(recording: _Recording, media: MediaFiles, options: PrepareOptions) -> list[str]:
    """Give each clip its signer's file. Drop those whose file is missing, and return a message for each file."""
    by_signer: dict[tuple[str, str, str], list[Clip]] = defaultdict(list)
    for clip in recording.clips:
        by_signer[clip.signer, clip.path, clip.crop].append(clip)
    faults = []
    for (signer, video, crop), clips in by_signer.items():
        link = annotations.choose_camera(recording.name, recording.videos, signer, video, clips[0].origin)
        if not (found := media.find(link, clips[0].origin)):
            names = " or ".join(dict.fromkeys(path.stem for path in link.paths))
            faults.append(
                f"{recording.path}: its {recording.source.input} file is not found. Put {names}, ending in "
                f"{', '.join(media.suffixes)}, beside it, give its folder as --clips, or name it in a --tier-table."
            )
        elif len(recording.videos) > 1 or options.tier_table or options.tier_pattern:
            logger.info("%s: %s is cut from %s", recording.path.name, signer or clips[0].id, _view(found.name, crop))
        for clip in clips:
            clip.path = str(found or "")
            clip.start, clip.end = (clip.start or 0) + link.offset, (clip.end or 0) + link.offset
    recording.clips = [clip for clip in recording.clips if clip.path]
    shown = [Cue(c.start or 0, c.end or 0, _view(c.path, c.crop), c.origin, c.signer) for c in recording.clips]
    for cue, before, fault in annotations.overlaps([] if options.allow_overlaps else shown, lambda cue: cue.text):
        if name_key(cue.speaker) != name_key(before.speaker):
            raise UserError(
                f"{fault}, and {Path(cue.text).name} shows both signers, so a model could not tell whom to translate. "
                "Give each a crop or a video in a --tier-table, or keep both sentences with --allow-overlaps."
            )
    if len({name_key(cue.speaker) for cue in shown} - {""}) > len({cue.text for cue in shown}):
        logger.warning("%s: several signers share a picture, and poses follow only one person in it", recording.path)
    return faults


def _view(video: str, crop: str) -> str:
    return f"{video} ({crop})" if crop else video


def _report_unused_media(recordings: Sequence[_Recording], media: MediaFiles) -> None:
    """Count the files in the given folders that no clip is cut from, and no ELAN file links."""
    known = {Path(clip.path).with_suffix("") for recording in recordings for clip in recording.clips}
    known |= {path.with_suffix("") for recording in recordings for link in recording.videos for path in link.paths}
    folders = {recording.source.path.resolve() for recording in recordings if not recording.source.root}
    files = [file for folder in sorted(folders) if folder.is_dir() for file in visible_files(folder, recursive=True)]
    suffixes = set(media.suffixes) - {".txt"}
    if unused := [file for file in files if file.suffix.lower() in suffixes and file.with_suffix("") not in known]:
        logger.warning("%s has no annotated sentence, and is left out (%d such in all)", unused[0], len(unused))


def _unite_copies(recordings: Sequence[_Recording]) -> None:
    """Read a copy of an annotation file once, and count all files that annotate one video as one recording.

    A copy has the same sentences, cut from the same file or from a copy of that. It is kept if it was given for another
    split, with the original's files, so that the check for shared clips finds it.
    """
    originals: dict[Hashable, list[_Recording]] = defaultdict(list)  # by their sentences
    first_users: dict[Hashable, Path] = {}  # of each video
    merged_into: dict[Path, Path] = {}

    def united(name: Path) -> Path:
        return united(merged_into[name]) if name in merged_into else name

    for recording in sorted(
        recordings, key=lambda one: len(str(one.path))
    ):  # originals first: a copy has a longer name
        sentences = tuple((c.start, c.end, name_key(c.signer), c.gloss, *c.references) for c in recording.clips)
        for original in originals[sentences] if sentences else []:
            pairs = list(zip(recording.clips, original.clips, strict=True))
            if all(a == b or filecmp.cmp(a, b, shallow=False) for a, b in {(c.path, o.path) for c, o in pairs}):
                for clip, twin in pairs:
                    clip.path = twin.path
                if original.source.split == recording.source.split:
                    logger.info("%s is a copy of %s, and is read once", recording.path, original.path)
                    recording.clips = []
                    break
        if recording.clips:
            originals[sentences].append(recording)
            videos: list[Hashable] = [*{os.path.realpath(clip.path) for clip in recording.clips if clip.path}]
            for video in videos or [sentences, *(link.address for link in recording.videos if link.address)]:
                ours, theirs = united(recording.name), united(first_users.setdefault(video, recording.name))
                if ours != theirs:
                    merged_into[max(ours, theirs)] = min(ours, theirs)
    for recording in recordings:
        for clip in recording.clips:
            clip.recording = str(united(recording.name))
