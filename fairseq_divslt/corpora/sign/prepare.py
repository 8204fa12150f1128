"""`divslt prepare`: check a sign corpus from end to end, learn its vocabulary and store it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median_low, mode

import numpy as np
from tqdm.contrib.concurrent import thread_map

from fairseq_divslt.corpora.sign.clips import ClipError, ask_some, leave_out, measure_clip, recorded_rate, signer_points
from fairseq_divslt.corpora.sign.corpus import FORMAT, Clip, CorpusSpec, Extractor, Splits, all_clips, write_corpus
from fairseq_divslt.corpora.sign.readers.clip_tables import add_references, read_clip_table
from fairseq_divslt.corpora.sign.readers.recordings import read_recordings
from fairseq_divslt.corpora.sign.readers.releases import FRAME_RATES, RELEASES
from fairseq_divslt.corpora.sign.readers.split_files import PrepareOptions, SplitFile
from fairseq_divslt.corpora.sign.splits import assign_splits, report_shared_signers, shared_clips
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.media.poses.keypoint_files import are_fractions, arrange_keypoints
from fairseq_divslt.media.poses.layouts import MEDIAPIPE, find_skeleton, is_from_mediapipe
from fairseq_divslt.media.poses.pose_files import is_pose_file, open_pose_file
from fairseq_divslt.media.poses.reading import read_signer
from fairseq_divslt.media.poses.skeleton import FRACTIONS, Skeleton
from fairseq_divslt.storage.outputs import check_output_folder
from fairseq_divslt.storage.pickles import read_pickle
from fairseq_divslt.text.normalise import is_unspaced, normalise
from fairseq_divslt.text.pretrained_model import PretrainedText
from fairseq_divslt.text.pretrained_pieces import DEFAULT_MBART, MbartPieces
from fairseq_divslt.text.vocabulary import Vocabulary

_DEFAULT_PIECES = 2000
_MAX_THREADS = 16
_RATE_SAMPLE = 200  # files that are asked for their frame rate


def prepare_corpus(files: Mapping[str, Path | Sequence[Path]], options: PrepareOptions, out: Path) -> None:
    """Write the corpus to `out`. `files` has one or more paths for each split, `train` among them."""
    check_output_folder(out, FORMAT)
    # Fetched first, since checking the clips can take an hour.
    mbart = MbartPieces.load(options.mbart or DEFAULT_MBART) if options.vocabulary == "mbart" else None
    text_model = PretrainedText(options.pretrained_text, options.lang) if options.pretrained_text else None
    splits = read_splits(files, options)
    _settle(splits, [(clip, fault) for clip in all_clips(splits) if (fault := _row_fault(clip, options))], options)
    _settle(splits, shared_clips(splits), options)
    if options.reference_sheet:
        add_references(all_clips(splits), options.reference_sheet)
    report_shared_signers(splits)

    glosses = feature_size = rate = skeleton = None
    if options.input == "gloss":
        _measure_glosses(splits, options)
        glosses = Vocabulary.learn([clip.gloss for clip in splits["train"]], "words")
    else:
        rate = _frame_rate(splits["train"], options)
        for clip in all_clips(splits):
            clip.rate = rate
        if options.input == "pose":
            skeleton = choose_skeleton(splits["train"], all_clips(splits), options)
        feature_size = _measure_clips(splits, options)
    vocabulary = _learn_vocabulary(splits["train"], options, mbart, text_model)
    inputs = glosses, feature_size, rate, skeleton, _known_estimator(skeleton)
    spec = CorpusSpec(options.lang, options.input, bool(options.normalise), vocabulary, *inputs)
    write_corpus(out, spec, splits, options.clip_root, signer_points if options.skeleton else None)
    for split, members in splits.items():
        logger.info("%s: %d clips, %d references", split, len(members), sum(len(c.references) for c in members))


def read_splits(files: Mapping[str, Path | Sequence[Path]], options: PrepareOptions) -> Splits:
    """Return the clips that each split's `files` describe, as yet unchecked."""
    paths = {split: [given] if isinstance(given, Path) else given for split, given in files.items()}
    how = options.input, options.clip_root, options.unlabelled
    sources = [SplitFile(path, split, *how) for split in paths for path in paths[split]]
    if options.format == "recordings":
        splits = read_recordings(sources, options)
    else:
        read = RELEASES.get(options.format, read_clip_table)
        splits = {split: [clip for one in sources if one.split == split for clip in read(one)] for split in paths}
    splits, problems = assign_splits(splits, paths, options), []
    for clips in splits.values():
        firsts: dict[str, Clip] = {}
        for clip in clips:
            if (first := firsts.setdefault(clip.id, clip)) is not clip:
                problems.append(f"{clip.origin}: {clip.id} came before ({first.origin}). Remove one of the two.")
    raise_problems(problems)
    return splits


def _row_fault(clip: Clip, options: PrepareOptions) -> str | None:
    if not options.unlabelled and not all(map(normalise, clip.references)):
        return f"{clip.origin}: a reference of {clip.id} is empty, or only punctuation. Fill it in, or remove it."
    if clip.path and clip.end is not None and clip.end <= (clip.start or 0):
        fault = f"the end ({clip.end:g}) is not after the start ({clip.start or 0:g})"
        return f"{clip.origin}: {fault}. Give both as times from the beginning of the file."
    return None


def _settle(splits: Splits, faults: Sequence[tuple[Clip, str]], options: PrepareOptions) -> None:
    """Refuse the corpus for its bad clips or, if the user has asked for that, name each and leave it out."""
    bad = {id(clip): fault for clip, fault in faults}
    kept = {split: [clip for clip in clips if id(clip) not in bad] for split, clips in splits.items()}
    hopeless = [bad[id(clip)] for split in splits if not kept[split] for clip in splits[split]]
    leave_out(hopeless or list(bad.values()), options.skip_bad_clips, not hopeless)
    for split, clips in splits.items():
        if lost := len(clips) - len(kept[split]):
            logger.warning("%s: %d of %d clips are left out", split, lost, len(clips))
    splits.update(kept)


def _measure_glosses(splits: Splits, options: PrepareOptions) -> None:
    """Count each clip's glosses. One without any teaches nothing, but stays in a held-out split, to keep that whole."""
    for clip in all_clips(splits):
        clip.length = len(clip.gloss.split())
    cure = "Name their tier with --gloss-tier, or add them" if options.format == "recordings" else "Add them"
    empty = [clip for clip in splits["train"] if not clip.length]
    _settle(splits, [(c, f"{c.origin}: no glosses. {cure}, or choose another --input.") for c in empty], options)
    if empty := [clip for clip in all_clips(splits) if not clip.length]:
        logger.warning("%d held-out clips have no glosses, and so an empty input: %s, ...", len(empty), empty[0].origin)


def _frame_rate(clips: Sequence[Clip], options: PrepareOptions) -> float | None:
    """Return the one rate at which every clip is read, so that a sign takes as many frames from any camera."""
    released = FRAME_RATES.get(options.format)
    if released and options.frame_rate not in (None, released) and any(Path(clip.path).is_dir() for clip in clips):
        raise UserError(
            f"the frame folders of {options.format} are read whole, at {released:g} frames a second. Leave out "
            "--frame-rate. For fewer frames, train with --max-frames."
        )
    if options.frame_rate or options.input == "features":
        return options.frame_rate
    rates = ask_some(clips, recorded_rate, _RATE_SAMPLE)
    return median_low(rates) if rates else released


def _measure_clips(splits: Splits, options: PrepareOptions) -> int | None:
    """Read every clip and set its length. Return the number of features a frame, if the input has any."""

    def measure(clip: Clip) -> int | str | None:
        try:
            return measure_clip(clip, options.input)
        except ClipError as error:
            return str(error)

    clips = all_clips(splits)
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    results = thread_map(measure, clips, max_workers=threads, desc="checking clips", leave=False, disable=None)
    usual = mode([result for result in results if isinstance(result, int)] or [None])
    cure = "Use one pose estimator for all." if options.input == "pose" else "Save each as (frames, features)."
    faults = []
    for clip, result in zip(clips, results, strict=True):
        if isinstance(result, str):
            faults.append((clip, result))
        elif result != usual:
            fault = f"{clip.path or clip.id} has {result} features a frame, and other clips have {usual}"
            faults.append((clip, f"{clip.origin}: {fault}. {cure}"))
    _settle(splits, faults, options)
    return usual


def _learn_vocabulary(
    clips: Sequence[Clip], options: PrepareOptions, mbart: MbartPieces | None, text_model: PretrainedText | None
) -> Vocabulary:
    spaced = not is_unspaced(options.lang, [clip.references[0] for clip in clips])
    kind = options.vocabulary or ("words" if spaced else "characters")
    size = options.vocab_size or (_DEFAULT_PIECES if kind == "sentencepiece" else None)
    lines = [normalise(text) if options.normalise else text for clip in clips for text in clip.references]
    if text_model:
        return text_model.cut_vocabulary(lines, [gloss for clip in clips for gloss in clip.gloss.split()], size)
    if mbart:
        return Vocabulary.cut_from_mbart(lines, mbart, size)
    return Vocabulary.learn(lines, kind, size, spaced, marks=not options.normalise)


def choose_skeleton(training: Sequence[Clip], clips: Sequence[Clip], options: PrepareOptions) -> Skeleton | None:
    """Give all `clips` the skeleton that the user named, or else the commonest among the `training` clips' files."""
    found = [find_skeleton(options.skeleton)] if options.skeleton else ask_some(training, _recorded_skeleton)
    if not found:  # no file can be read, which is reported when they are measured
        return None
    skeleton = mode(found)
    if options.skeleton and options.depth is not None and options.depth != skeleton.depth:
        raise UserError(
            f"--skeleton {options.skeleton} settles whether a third value is depth. Omit --depth and --no-depth, "
            'or describe the points in a JSON file, with "depth".'
        )
    depth = skeleton.depth if options.depth is None else options.depth
    skeleton = replace(skeleton, depth=depth, picture_size=options.picture_size)
    if options.clip_root and options.clip_root.is_file():
        _take_from_one_pickle(clips, options.clip_root, skeleton)
    if is_from_mediapipe(skeleton) and not options.picture_size:
        votes = ask_some(training, partial(_holds_fractions, skeleton))  # clips in the other unit are refused later
        skeleton = replace(skeleton, picture_size=FRACTIONS if 2 * sum(votes) > len(votes) else None)
    for clip in clips:
        clip.skeleton = skeleton
    logger.info("the skeleton has %s, %s depth", skeleton.describe(), "with" if depth else "without")
    return skeleton


def _recorded_skeleton(clip: Clip) -> Skeleton | None:
    """Return the skeleton of a .pose file. Other files name no points."""
    if not is_pose_file(clip.path):
        return None
    with open_pose_file(Path(clip.path)) as file:
        return file.skeleton()


def _holds_fractions(skeleton: Skeleton, clip: Clip) -> bool | None:
    points = read_signer(clip, skeleton, clip.features).points
    return are_fractions(points) if np.isfinite(points).any() else None


def _take_from_one_pickle(clips: Sequence[Clip], path: Path, skeleton: Skeleton) -> None:
    """Give each clip its keypoints from a pickle that holds all clips' by name, as SLRT publishes them."""
    entries = read_pickle(path)
    if not isinstance(entries, dict) or not entries:
        raise UserError(f"--clips {path} is neither a folder nor a pickle of clips by name.")
    problems = []
    for clip in clips:
        cell = clip.path.removeprefix(f"{path.resolve()}/")  # as the table has it, which took the pickle for a folder
        name = next((name for name in (cell, cell.removesuffix(".pose"), clip.id) if name in entries), None)
        try:
            if name is None:
                raise ValueError(f"it is not there; the names there are like {next(iter(entries))!r}")
            clip.features = arrange_keypoints(entries[name], skeleton)
        except ValueError as error:
            problems.append(f"{clip.origin}: {clip.id} cannot be read from {path} ({error}).")
    raise_problems(problems)


def _known_estimator(skeleton: Skeleton | None) -> Extractor | None:
    """Return MediaPipe as the estimator of a user's own poses, if all their points are MediaPipe's."""
    if skeleton and is_from_mediapipe(skeleton) and not skeleton.depth:
        with suppress(ValueError):
            skeleton.positions_in(MEDIAPIPE)
            return Extractor("mediapipe")
    return None
