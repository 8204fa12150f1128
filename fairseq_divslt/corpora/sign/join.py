"""`divslt join`: one corpus whose clips have two inputs, from a corpus of video or features and one of poses."""

import logging
from dataclasses import replace
from pathlib import Path

from fairseq_divslt.corpora.sign.clips import leave_out
from fairseq_divslt.corpora.sign.corpus import FORMAT, Clip, Corpus, CorpusSpec, write_corpus
from fairseq_divslt.corpora.sign.corpus_spec import same_rate
from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.outputs import check_output_folder

logger = logging.getLogger(__name__)


def join_corpora(one: Corpus, other: Corpus, out: Path, skip_bad_clips: bool = False) -> None:
    """Write a corpus to `out` in which each clip has both its inputs. Clips are matched by their split and id.

    The texts, the glosses and the vocabulary are those of the corpus of video or features. A clip that lacks an input,
    or whose inputs differ in length, is refused or, with `skip_bad_clips`, named and left out.
    """
    first, poses = (other, one) if one.spec.input == "pose" else (one, other)
    spec = _joined_spec(first, poses)
    check_output_folder(out, FORMAT)
    splits, faults = {}, []
    for split in dict.fromkeys([*first.splits, *poses.splits]):
        splits[split], found = _match(split, first, poses)
        faults += found
    leave_out(faults, skip_bad_clips, all(splits.values()))
    write_corpus(out, spec, splits, first.clip_root, (lambda clip: Path(clip.path)) if first.stores_its_clips else None)
    for split, clips in splits.items():
        logger.info("%s: %d clips, each with %s and poses", split, len(clips), spec.input)


def _joined_spec(first: Corpus, poses: Corpus) -> CorpusSpec:
    if first.spec.input not in ("video", "features") or poses.spec.input != "pose":
        raise UserError(
            f"{first.folder} holds {first.spec.input} and {poses.folder} holds {poses.spec.input}. "
            "Give one corpus of video or features, and one of poses, such as `divslt cache poses` makes."
        )
    if not poses.spec.skeleton:
        raise UserError(f"{poses.folder} does not name its points, since the first release made it. Prepare it again.")
    rates = first.spec.frame_rate, poses.spec.frame_rate
    if not same_rate(*rates):
        raise UserError(
            f"{first.folder} has {rates[0]:g} frames a second, and {poses.folder} has {rates[1]:g}. "
            "Prepare both with one --frame-rate."
        )
    texts = {name: getattr(first.spec, name) for name in ("lang", "normalised", "vocabulary")}
    return replace(first.spec, frame_rate=rates[0] or rates[1], poses=replace(poses.spec, **texts))


def _match(split: str, first: Corpus, poses: Corpus) -> tuple[list[Clip], list[str]]:
    """Return the clips of `split` that have two inputs of one length, and what is wrong with each of the others."""
    clips, pose_clips = (corpus.clips(split) if split in corpus.splits else [] for corpus in (first, poses))
    unmatched, kind = {clip.id: clip for clip in pose_clips}, first.spec.input
    joined, faults = [], []
    for clip in clips:
        partner = unmatched.pop(clip.id, None)
        if partner is None:
            faults.append(f"{clip.origin}: {clip.id} has no poses in the {split} split of {poses.folder}.")
        elif absent := [one.path for one in (clip, partner) if not Path(one.path).exists()]:
            faults.append(f"{clip.origin}: {absent[0]}, an input of {clip.id}, does not exist.")
        elif partner.length != clip.length:
            faults.append(f"{clip.origin}: {clip.id} has {clip.length} frames of {kind} and {partner.length} of poses.")
        else:
            joined.append(replace(clip, path=str(Path(clip.path).absolute()), poses=partner))
    for clip in unmatched.values():
        faults.append(f"{clip.origin}: {clip.id} has no {kind} in the {split} split of {first.folder}.")
    return joined, [f"{fault} Prepare both corpora from the same clips, at one --frame-rate." for fault in faults]
