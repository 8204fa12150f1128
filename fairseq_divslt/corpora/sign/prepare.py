"""`divslt prepare`: check a sign corpus from end to end, learn its vocabulary and store it."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median_low, mode

from tqdm.contrib.concurrent import thread_map

from fairseq_divslt.corpora.sign.clips import ClipError, ask_some, leave_out, measure_clip, recorded_rate, signer_points
from fairseq_divslt.corpora.sign.corpus import FORMAT, Clip, CorpusSpec, write_corpus
from fairseq_divslt.corpora.sign.pose_inputs import PoseOptions, choose_skeleton, known_estimator
from fairseq_divslt.corpora.sign.readers.annotations import TierChoice
from fairseq_divslt.corpora.sign.readers.clip_tables import read_clip_table
from fairseq_divslt.corpora.sign.readers.recordings import read_recordings
from fairseq_divslt.corpora.sign.readers.reference_sheets import add_references
from fairseq_divslt.corpora.sign.readers.releases import FRAME_RATES, RELEASES
from fairseq_divslt.corpora.sign.readers.split_files import SplitFile
from fairseq_divslt.corpora.sign.splits import SplitOptions, Splits, assign_splits, report_shared_signers, shared_clips
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.storage.outputs import check_output_folder
from fairseq_divslt.text.normalise import is_unspaced, normalise
from fairseq_divslt.text.pretrained_model import PretrainedText
from fairseq_divslt.text.pretrained_pieces import DEFAULT_MBART, MbartPieces
from fairseq_divslt.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_DEFAULT_PIECES = 2000
_MAX_THREADS = 16
_RATE_SAMPLE = 200  # files that are asked for their frame rate


@dataclass(frozen=True)
class PrepareOptions:
    """The flags of `divslt prepare`."""

    format: str
    lang: str
    input: str
    clip_root: Path | None = None
    reference_sheet: Path | None = None
    vocabulary: str | None = None  # by default words, or characters where words are not spaced
    vocab_size: int | None = None
    normalise: bool = True
    frame_rate: float | None = None  # by default that of the training clips
    skip_bad_clips: bool = False
    mbart: str | None = None  # the Hugging Face name or folder, for the vocabulary "mbart"
    poses: PoseOptions = field(default_factory=PoseOptions)
    tiers: TierChoice = field(default_factory=TierChoice)
    splitting: SplitOptions = field(default_factory=SplitOptions)
    pretrained_text: str | None = None  # the Hugging Face name or folder, for the vocabulary "pretrained"

    def check(self, splits: Sequence[str]) -> None:
        """Refuse flags that contradict each other or the given `splits`, or that would have no effect."""
        if self.frame_rate and self.input == "gloss":
            raise UserError("--frame-rate applies to frames. Leave it out with --input gloss.")
        root = self.clip_root
        if root and self.input != "gloss" and not (root.is_dir() or (self.poses.skeleton and root.is_file())):
            raise UserError(f"--clips {root} is not a folder.")
        if self.mbart and self.vocabulary != "mbart":
            raise UserError("--pretrained-mbart names the source of --vocab mbart. Give both, or neither.")
        if bool(self.pretrained_text) != (self.vocabulary == "pretrained"):
            raise UserError("--pretrained-text NAME names the source of --vocab pretrained. Give both, or neither.")
        if self.format != "recordings" and self.tiers != TierChoice():
            raise UserError("--text-tier, --gloss-tier, --tier-table and --allow-overlaps are for recordings only.")
        self.poses.check(self.input)
        self.splitting.check(splits)


def prepare_corpus(files: Mapping[str, Path | Sequence[Path]], options: PrepareOptions, out: Path) -> None:
    """Write the corpus to `out`. `files` has one or more paths for each split, `train` among them."""
    check_output_folder(out, FORMAT)
    options.check(list(files))
    # Fetched first, since checking the clips can take an hour.
    mbart = MbartPieces.load(options.mbart or DEFAULT_MBART) if options.vocabulary == "mbart" else None
    text_model = PretrainedText(options.pretrained_text, options.lang) if options.pretrained_text else None
    splits = _read_splits(files, options)
    _refuse_repeated_ids(splits)
    _settle(splits, [(clip, fault) for clip in _all(splits) if (fault := _row_fault(clip))], options)
    _settle(splits, shared_clips(splits), options)
    if options.reference_sheet:
        add_references(_all(splits), options.reference_sheet)
    report_shared_signers(splits)

    glosses = feature_size = rate = skeleton = None
    if options.input == "gloss":
        _measure_glosses(splits, options)
        glosses = Vocabulary.learn([clip.gloss for clip in splits["train"]], "words")
    else:
        rate = _frame_rate(splits["train"], options)
        for clip in _all(splits):
            clip.rate = rate
        if options.input == "pose":
            skeleton = choose_skeleton(splits["train"], _all(splits), options.poses, options.clip_root)
        feature_size = _measure_clips(splits, options)
    vocabulary = _learn_vocabulary(splits["train"], options, mbart, text_model)
    spec = CorpusSpec(options.lang, options.input, options.normalise, vocabulary, glosses, feature_size, rate)
    spec = replace(spec, skeleton=skeleton, extractor=known_estimator(skeleton))
    write_corpus(out, spec, splits, options.clip_root, signer_points if options.poses.skeleton else None)
    for split, members in splits.items():
        logger.info("%s: %d clips, %d references", split, len(members), sum(len(c.references) for c in members))


def _read_splits(files: Mapping[str, Path | Sequence[Path]], options: PrepareOptions) -> Splits:
    paths = {split: [given] if isinstance(given, Path) else given for split, given in files.items()}
    sources = [SplitFile(path, split, options.input, options.clip_root) for split in paths for path in paths[split]]
    if options.format == "recordings":
        splits = read_recordings(sources, options.tiers, options.skip_bad_clips)
    else:
        read = RELEASES.get(options.format, read_clip_table)
        splits = {split: [clip for one in sources if one.split == split for clip in read(one)] for split in paths}
    return assign_splits(splits, paths, options.splitting)


def _all(splits: Splits) -> list[Clip]:
    return [clip for clips in splits.values() for clip in clips]


def _refuse_repeated_ids(splits: Splits) -> None:
    firsts: dict[tuple[str, str], Clip] = {}
    raise_problems(
        [
            f"{clip.origin}: {clip.id} came before ({first.origin}). Remove one of the two."
            for split, clips in splits.items()
            for clip in clips
            if (first := firsts.setdefault((split, clip.id), clip)) is not clip
        ]
    )


def _row_fault(clip: Clip) -> str | None:
    if not all(map(normalise, clip.references)):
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
    for clip in _all(splits):
        clip.length = len(clip.gloss.split())
    cure = "Name their tier with --gloss-tier, or add them" if options.format == "recordings" else "Add them"
    empty = [clip for clip in splits["train"] if not clip.length]
    _settle(splits, [(c, f"{c.origin}: no glosses. {cure}, or choose another --input.") for c in empty], options)
    if empty := [clip for clip in _all(splits) if not clip.length]:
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

    clips = _all(splits)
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
    return Vocabulary.cut_from_mbart(lines, mbart, size) if mbart else Vocabulary.learn(lines, kind, size, spaced)
