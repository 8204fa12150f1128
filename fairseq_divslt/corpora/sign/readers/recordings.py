"""Reads folders of recordings, each a video or a file of poses beside its subtitles or its ELAN file."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers.annotations import read_sentences
from fairseq_divslt.corpora.sign.readers.split_files import SplitFile
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.media.elan import LinkedMedia, Tier, read_elan
from fairseq_divslt.media.poses.keypoint_files import KEYPOINT_SUFFIXES
from fairseq_divslt.media.subtitles import SUBTITLE_SUFFIXES, read_subtitles
from fairseq_divslt.media.video import VIDEO_SUFFIXES

logger = logging.getLogger(__name__)

_ANNOTATIONS = (".eaf", *SUBTITLE_SUFFIXES)
_MEDIA = {"video": VIDEO_SUFFIXES, "pose": (".pose", *KEYPOINT_SUFFIXES), "gloss": ()}

_Files = dict[tuple[Path, str], list[Path]]  # by their folder and their name without suffix


def read_recordings(file: SplitFile) -> list[Clip]:
    """Return a clip for each annotated sentence under the folder `file.path`, or in that one annotation file."""
    if file.input not in _MEDIA:
        raise UserError("recordings are cut by time, and features cannot be. Give --input video, pose or gloss.")
    given = file.path.resolve()
    if not given.exists():
        raise UserError(f"{file.path} does not exist.")
    folder = given if given.is_dir() else given.parent
    files = _visible_files(folder, recursive=given.is_dir())
    annotations = [path for path in files if path.suffix.lower() in _ANNOTATIONS and given in (folder, path)]
    if not annotations:
        raise UserError(f"{file.path} holds no .eaf, .srt or .vtt file. Name a folder of them, or one such file.")
    media: _Files = defaultdict(list)
    for path in _visible_files(file.root.resolve(), recursive=True) if file.root else files:
        if path.suffix.lower() in _MEDIA[file.input]:
            media[Path() if file.root else path.parent, _name(path.stem)].append(path)
    clips, problems = [], []
    for recording, group in _by_recording(annotations, media, file).items():
        try:
            clips += _read_recording(recording.relative_to(folder), group, media, file)
        except UserError as error:
            problems.append(str(error))
    raise_problems(problems)
    if not clips:
        raise UserError(f"{file.path}: no annotation has any text.")
    used = {clip.path for clip in clips}
    if given.is_dir() and not file.root:
        unused = [p for paths in media.values() for p in paths if str(p) not in used and p.suffix != ".txt"]
        if unused:
            logger.warning("%s has no annotated sentence, and is left out (%d such in all)", unused[0], len(unused))
    return clips


def _visible_files(folder: Path, recursive: bool) -> list[Path]:
    paths = folder.rglob("*") if recursive else folder.iterdir()
    return sorted(p for p in paths if not any(part.startswith(".") for part in p.relative_to(folder).parts))


def _name(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _beside(recording: Path, media: _Files, file: SplitFile) -> list[Path]:
    """Return the media that have the name of `recording`, in its folder or anywhere under --clips."""
    return media.get((Path() if file.root else recording.parent, _name(recording.name)), [])


def _by_recording(annotations: Sequence[Path], media: _Files, file: SplitFile) -> dict[Path, list[Path]]:
    """Group the files by their path without suffix. Subtitles named `talk.en.srt` are the tier `en` of `talk`."""
    groups: dict[Path, list[Path]] = defaultdict(list)
    for path in annotations:
        recording = path.with_suffix("")
        has_label = path.suffix.lower() != ".eaf" and not _beside(recording, media, file)
        if has_label and (file.input == "gloss" or _beside(recording.with_suffix(""), media, file)):
            recording = recording.with_suffix("")
        groups[recording].append(path)
    return groups


def _read_recording(name: Path, annotations: list[Path], media: _Files, file: SplitFile) -> list[Clip]:
    linked: list[LinkedMedia] = []
    if elan := next((path for path in annotations if path.suffix.lower() == ".eaf"), None):
        for other in annotations:
            if other != elan:
                logger.warning("%s is passed over for %s", other, elan.name)
        tiers, linked = read_elan(elan)
    else:
        tiers = [Tier(p.stem[len(name.name) + 1 :] or p.suffix[1:], "", "", read_subtitles(p)) for p in annotations]
    path = elan or annotations[0]
    clips = read_sentences(tiers, file.tiers, path)
    if not clips:
        logger.warning("%s has no sentence", path)
    signers = {clip.signer for clip in clips}
    recordings = {} if file.input == "gloss" else _find_media(path, name.name, linked, signers, media, file)
    for number, clip in enumerate(clips, 1):
        clip.id, clip.recording = f"{name.as_posix()}-{number}", str(path.with_name(name.name))
        if recordings:
            found, offset = recordings[clip.signer]
            clip.path, clip.start, clip.end = str(found), (clip.start or 0) + offset, (clip.end or 0) + offset
    return clips


def _find_media(
    annotation: Path, name: str, linked: Sequence[LinkedMedia], signers: set[str], media: _Files, file: SplitFile
) -> dict[str, tuple[Path, float]]:
    """Return each signer's recording and its offset. Of several, a signer's is the one whose name holds theirs."""
    found: dict[Path, float] = {}
    links = [link for link in linked if link.paths and link.paths[0].suffix.lower() in VIDEO_SUFFIXES]
    for link in links:  # a file of poses goes by the name of its video
        namesakes = [path for wanted in link.paths for path in _beside(wanted.with_suffix(""), media, file)]
        exact = [path for path in link.paths if file.input == "video" and not file.root]
        places = [*exact, *(path.with_suffix(".pose") for path in link.paths if file.input == "pose"), *namesakes]
        if place := next(filter(Path.is_file, places), None):
            found[place.parent.resolve() / place.name] = link.offset
    if not found:
        beside = _beside(annotation.with_name(name), media, file)
        if len({path.parent for path in beside}) == 1:  # one recording, perhaps in several formats
            beside = [min(beside, key=lambda path: _MEDIA[file.input].index(path.suffix.lower()))]
        found = dict.fromkeys(beside, links[0].offset if len(links) == 1 else 0)
    if signers and not found:
        names = dict.fromkeys([*(link.paths[0].stem for link in links), name])
        raise UserError(
            f"{annotation}: its {file.input} file is not found. Put {' or '.join(names)}, ending in "
            f"{', '.join(_MEDIA[file.input])}, beside it, or give the folder that holds it as --clips."
        )
    if len(found) == 1 and len(signers) > 1:
        if len(links) > 1:
            raise UserError(
                f"{annotation}: of its videos ({', '.join(link.paths[0].name for link in links)}) only "
                f"{min(found).name} is found, and it has several signers. Put the others beside it, or unlink them."
            )
        logger.warning("%s: %s share one picture, and a model is not told who signs", annotation, sorted(signers))
    chosen = {}
    for signer in signers:
        pattern = rf"(?<![^\W_]){re.escape(_name(signer))}(?![^\W_])"
        theirs = [path for path in found if signer and re.search(pattern, _name(path.stem))]
        if len(theirs) != 1 and len(found) > 1 and (len(signers) > 1 or not links):
            raise UserError(
                f"{annotation}: which of {', '.join(map(str, found))} shows {signer or 'the signer'}? Put each "
                "signer's name, as the tier's participant has it, into the name of one file."
            )
        path = (theirs or list(found))[0]  # one signer from several cameras: ELAN's first is its master
        chosen[signer] = path, found[path]
    return chosen
