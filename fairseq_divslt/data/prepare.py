"""`divslt prepare`: check a sign corpus from end to end, learn its vocabulary and store it."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from fairseq_divslt.data.clips import count_frames, read_features
from fairseq_divslt.data.corpus import Clip, CorpusSpec, write_corpus
from fairseq_divslt.data.formats import READERS
from fairseq_divslt.data.reference_sheets import add_references
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.files import check_output_folder
from fairseq_divslt.text.normalise import is_unspaced, normalise
from fairseq_divslt.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_DEFAULT_PIECES = 2000


@dataclass(frozen=True)
class PrepareOptions:
    format: str
    lang: str
    input: str
    clip_root: Path | None = None
    reference_sheet: Path | None = None
    vocabulary: str | None = None  # by default words, or characters where words are not spaced
    vocab_size: int | None = None
    normalise: bool = True


def prepare_corpus(files: Mapping[str, Path], options: PrepareOptions, out: Path) -> None:
    """`files` has a path for each split, `train` among them."""
    check_output_folder(out)
    read = READERS[options.format]
    splits = {
        split: read(path, options.input, (options.clip_root or path.parent).resolve()) for split, path in files.items()
    }
    clips = [clip for split in splits.values() for clip in split]
    raise_problems(
        [
            f"{clip.origin}: a reference of {clip.id} is empty, or only punctuation. Fill it in, or remove it."
            for clip in clips
            if not all(map(normalise, clip.references))
        ]
    )
    if options.reference_sheet:
        add_references(clips, options.reference_sheet)
    _warn_of_overlap(splits)

    glosses = feature_size = None
    if options.input == "gloss":
        _measure_glosses(clips)
        glosses = Vocabulary.learn([clip.gloss for clip in splits["train"]], "words")
    else:
        feature_size = _measure_clips(clips, options.input)
    vocabulary = _learn_vocabulary(splits["train"], options)
    write_corpus(
        out, CorpusSpec(options.lang, options.input, options.normalise, vocabulary, glosses, feature_size), splits
    )
    for split, members in splits.items():
        logger.info("%s: %d clips, %d references", split, len(members), sum(len(c.references) for c in members))


def _warn_of_overlap(splits: Mapping[str, Sequence[Clip]]) -> None:
    trained_on = {(clip.id, clip.path, clip.gloss) for clip in splits["train"]}
    for split, clips in splits.items():
        if split != "train" and (shared := [c.id for c in clips if (c.id, c.path, c.gloss) in trained_on]):
            logger.warning(
                "%s shares %d clips with train, such as %s: it is not held out", split, len(shared), shared[0]
            )


def _measure_glosses(clips: Sequence[Clip]) -> None:
    for clip in clips:
        clip.length = len(clip.gloss.split())
    if empty := [clip for clip in clips if not clip.length]:
        if len(empty) == len(clips):
            raise UserError(f"{clips[0].origin}: no glosses, here or in any other clip. Choose another --input.")
        logger.warning(
            "%d clips have no glosses, and are kept with an empty input: %s, ...", len(empty), empty[0].origin
        )


def _measure_clips(clips: Sequence[Clip], input_kind: str) -> int | None:
    """Read every clip and set its length. Return the number of features a frame, if the input has any."""
    sizes: dict[str, int] = {}

    def measure(clip: Clip) -> str | None:
        try:
            if input_kind == "video":
                clip.length = count_frames(clip)
            else:
                clip.length, sizes[clip.path] = read_features(clip).shape
        except UserError as error:
            return str(error)
        return None

    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        results = tqdm(pool.map(measure, clips), "checking clips", len(clips), leave=False, disable=None)
        raise_problems([problem for problem in results if problem])
    finally:
        pool.shutdown(cancel_futures=True)
    if not sizes:
        return None
    usual = Counter(sizes[clip.path] for clip in clips).most_common(1)[0][0]
    raise_problems(
        [
            f"{clip.origin}: {clip.path} has {sizes[clip.path]} features a frame, and other clips have {usual}. "
            "Save each as (frames, features)."
            for clip in clips
            if sizes[clip.path] != usual
        ]
    )
    return usual


def _learn_vocabulary(clips: Sequence[Clip], options: PrepareOptions) -> Vocabulary:
    spaced = not is_unspaced(options.lang)
    kind = options.vocabulary or ("words" if spaced else "characters")
    size = options.vocab_size or (_DEFAULT_PIECES if kind == "sentencepiece" else None)
    lines = [normalise(text) if options.normalise else text for clip in clips for text in clip.references]
    return Vocabulary.learn(lines, kind, size, spaced)
