"""The segmenter options that the agent and `divslt simul segment` share."""

import argparse
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.segmenters import ByConstituent, FixedSize, Segmenter, WholeSentence

if TYPE_CHECKING:
    from fairseq_divslt.text.pipeline import TextPipeline


def add_segmenter_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("segmenter")
    group.add_argument(
        "--segmenter",
        choices=["iclp", "fixed", "none"],
        help="default: iclp with --segmenter-checkpoint, fixed with --chunk-size; none waits for the whole sentence",
    )
    group.add_argument("--segmenter-checkpoint", type=Path, metavar="CKPT", help="iclp: the label model")
    group.add_argument("--min-chunk", type=int, default=1, metavar="M", help="iclp: fewest words in a chunk (1)")
    group.add_argument("--boundary-labels", default="S,VP", metavar="LABELS", help="iclp: cut before these (S,VP)")
    group.add_argument("--chunk-size", type=int, metavar="F", help="fixed: units in a chunk")
    group.add_argument("--chunk-unit", choices=["words", "subwords"], default="words", help="fixed: the unit (words)")


def constituent_rules(args: argparse.Namespace, known_labels: Collection[str]) -> tuple[set[str], int]:
    """The boundary labels and the least chunk length. A label that nothing has would never cut, and is refused."""
    labels = set(args.boundary_labels.upper().replace(",", " ").split())
    if not labels or (args.boundary_labels != "S,VP" and labels - set(known_labels)):
        raise UserError(f"--boundary-labels {args.boundary_labels}: choose among {' '.join(sorted(known_labels))}")
    if args.min_chunk < 1:
        raise UserError(f"--min-chunk must be at least 1, not {args.min_chunk}.")
    return labels, args.min_chunk


def build_segmenter(args: argparse.Namespace, source: "TextPipeline | None") -> Segmenter:
    """`source` is the translation model's, for counting subwords."""
    needs = {"iclp": ("--segmenter-checkpoint", args.segmenter_checkpoint), "fixed": ("--chunk-size", args.chunk_size)}
    given = [kind for kind, (_, value) in needs.items() if value is not None]
    if not args.segmenter and len(given) != 1:
        raise UserError("choose a --segmenter: iclp with --segmenter-checkpoint, fixed with --chunk-size, or none.")
    kind = args.segmenter or given[0]
    if kind == "none":
        return WholeSentence()
    if kind not in given:
        raise UserError(f"--segmenter {kind} needs {needs[kind][0]}.")
    if kind == "iclp":
        from fairseq_divslt.simul.labeller import PredictedLabels

        labeller = PredictedLabels(args.segmenter_checkpoint)
        return ByConstituent(labeller, *constituent_rules(args, labeller.spec.labels.stored["symbols"]))
    if args.chunk_size < 1:
        raise UserError(f"--chunk-size must be at least 1, not {args.chunk_size}.")
    if args.chunk_unit == "words":
        return FixedSize(args.chunk_size)
    if source is None:
        raise UserError("--chunk-unit subwords needs --mt-data, a folder made by `divslt simul prepare`.")
    return FixedSize(args.chunk_size, lambda word: len(source.encode(word)))
