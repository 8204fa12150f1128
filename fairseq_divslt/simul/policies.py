"""A policy says when to translate and how much of that to commit. Every command builds it from the same flags."""

import argparse
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.segmenters import ByConstituent, ByProbability, FixedSize, Segmenter

if TYPE_CHECKING:
    from fairseq_divslt.backends.fairseq_model import TranslationModel
    from fairseq_divslt.text.pipeline import TextPipeline

# For each --segmenter, the option that sets its latency.
SETTINGS = {
    "iclp": "min_chunk",
    "fixed": "chunk_size",
    "local-agreement": "chunk_size",
    "meaningful-unit": "threshold",
    "wait-k": "wait_k",
    "none": None,
}
_DEFAULT_LABELS = "S,VP"


@dataclass(frozen=True)
class Policy:
    kind: str
    cut: Callable[[Any], Segmenter]  # makes a segmenter that consults a predictor
    predictor: Any = None
    agree: bool = False  # commit only what two chunks in a row agree on
    wait: int = 0

    def segmenter(self) -> Segmenter:
        return self.cut(self.predictor)


def add_policy_arguments(parser: argparse.ArgumentParser, numbers: Callable[[Any], Any] = lambda kind: kind) -> None:
    """`numbers` turns the type of a setting into its argument's, so that a sweep can take ranges."""
    add = parser.add_argument_group("policy").add_argument
    add(
        "--segmenter",
        choices=SETTINGS,
        help="default: what --segmenter-checkpoint holds, fixed with --chunk-size, wait-k with --wait-k; "
        "none waits for the whole sentence",
    )
    add("--segmenter-checkpoint", type=Path, metavar="CKPT", help="iclp, meaningful-unit: the model that predicts cuts")
    add("--min-chunk", type=numbers(int), default=1, metavar="M", help="iclp: fewest words in a chunk (1)")
    add("--boundary-labels", default=_DEFAULT_LABELS, metavar="LABELS", help="iclp: cut before these (%(default)s)")
    add("--chunk-size", type=numbers(int), metavar="F", help="fixed, local-agreement: units in a chunk")
    add("--chunk-unit", choices=["words", "subwords"], default="words", help="fixed, local-agreement: the unit (words)")
    add("--threshold", type=numbers(float), default=0.5, metavar="P", help="meaningful-unit: cut above it (0.5)")
    add("--wait-k", type=numbers(int), metavar="K", help="wait-k: source tokens of lead (default: the model's own)")


def constituent_rules(args: argparse.Namespace, known_labels: Collection[str]) -> tuple[set[str], int]:
    """The boundary labels and the least chunk length. A label that nothing has would never cut, and is refused."""
    labels = set(args.boundary_labels.upper().replace(",", " ").split())
    if not labels or (args.boundary_labels != _DEFAULT_LABELS and labels - set(known_labels)):
        raise UserError(f"--boundary-labels {args.boundary_labels}: choose among {' '.join(sorted(known_labels))}")
    return labels, _at_least_one("--min-chunk", args.min_chunk)


def build_policy(args: argparse.Namespace, model: "TranslationModel", load: Callable[[Path], Any]) -> Policy:
    """`load` gives the predictor in a checkpoint."""
    if _kind(args) != "wait-k":
        return build_chunk_policy(args, model.source, load)
    if not model.trained_wait:
        raise UserError(f"wait-k needs a model trained with --arch wait_k_transformer, and {model.path} is none.")
    k = model.trained_wait if args.wait_k is None else _at_least_one("--wait-k", args.wait_k)
    return Policy("wait-k", lambda _: FixedSize(1), wait=k)


def build_chunk_policy(args: argparse.Namespace, source: "TextPipeline | None", load: Callable[[Path], Any]) -> Policy:
    """Any policy but wait-k. `source` is the translation model's, for counting subwords."""
    kind = _kind(args)
    if kind == "wait-k":
        raise UserError("wait-k cuts no chunks: it writes as it reads. See it at work with `divslt simul show`.")
    if kind == "none":
        return Policy(kind, lambda _: Segmenter())
    if kind in ("fixed", "local-agreement"):
        if args.chunk_size is None:
            raise UserError(f"--segmenter {kind} needs --chunk-size.")
        size, agree = _at_least_one("--chunk-size", args.chunk_size), kind == "local-agreement"
        if args.chunk_unit == "words":
            return Policy(kind, lambda _: FixedSize(size), agree=agree)
        if source is None:
            raise UserError("--chunk-unit subwords needs --mt-data, a folder made by `divslt simul prepare`.")
        return Policy(kind, lambda _: FixedSize(size, lambda word: len(source.encode(word))), agree=agree)

    if args.segmenter_checkpoint is None:
        raise UserError(f"--segmenter {kind} needs --segmenter-checkpoint.")
    predictor = load(args.segmenter_checkpoint)
    if kind not in (None, predictor.kind):
        raise UserError(f"{args.segmenter_checkpoint} is a model for --segmenter {predictor.kind}, not {kind}.")
    if predictor.kind == "iclp":
        rules = constituent_rules(args, predictor.labels)
        return Policy("iclp", lambda own: ByConstituent(own, *rules), predictor)
    if not 0 <= (threshold := args.threshold) <= 1:
        raise UserError(f"--threshold is a probability, from 0 to 1, not {threshold}.")
    return Policy(predictor.kind, lambda own: ByProbability(own, threshold), predictor)


def _kind(args: argparse.Namespace) -> str | None:
    """None where --segmenter-checkpoint decides."""
    if args.segmenter:
        return str(args.segmenter)
    hints = {None: args.segmenter_checkpoint, "fixed": args.chunk_size, "wait-k": args.wait_k}
    given = [kind for kind, value in hints.items() if value is not None]
    if len(given) != 1:
        raise UserError(f"choose a --segmenter: {', '.join(SETTINGS)}.")
    return given[0]


def _at_least_one(flag: str, value: int) -> int:
    if value < 1:
        raise UserError(f"{flag} must be at least 1, not {value}.")
    return value
