"""Declares the sign task's options, and the defaults of fairseq's own that it changes."""

import argparse
from dataclasses import dataclass
from typing import Any, Optional

from omegaconf import II

from fairseq_divslt.compat.flags import flag
from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.corpora.sign.dataset import Strategy, Training
from fairseq_divslt.corpora.sign.pose_augmentation import Mirror
from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign.points import skeleton_for
from fairseq_divslt.tasks.sign_search import NOT_GIVEN, SearchConfig

_DEFAULT_TOKENS, _DEFAULT_VIDEO_FRAMES = 12000, 1200  # a batch of 12,000 video frames would take 2 GB


@dataclass
class SignTaskConfig(SearchConfig):
    """Declares the task's options. Those given by `II` are copies of fairseq's own."""

    data: Optional[str] = flag(None, "folder made by `divslt prepare`")  # noqa: UP045
    clips: Optional[str] = flag(None, "where the clips are now, if they have moved")  # noqa: UP045
    reference_strategy: Strategy = flag("grouped", "how a clip's references are trained on")
    no_augment: bool = flag(False, "train on centre crops of evenly chosen frames")
    mirror_poses: bool = flag(False, "mirror half of the training clips, for signers of either handedness")
    recognise: bool = flag(False, "in fairseq-generate, give the glosses and their times in place of translations")
    valid_beam: int = flag(5, "beam of the search behind validation BLEU-MR")
    valid_beam_groups: int = flag(5, "its number of groups; with a beam of 1 and 1 group it is greedy")
    valid_beam_strength: float = flag(0.5, "its diversity strength")
    train_subset: str = II("dataset.train_subset")
    valid_subset: str = II("dataset.valid_subset")
    disable_validation: bool = II("dataset.disable_validation")
    cpu: bool = II("common.cpu")
    fp16: bool = II("common.fp16")
    bf16: bool = II("common.bf16")


def training_options(cfg: SignTaskConfig, spec: CorpusSpec) -> Training:
    """Return what `cfg` says about the training set of the corpus `spec`."""
    if cfg.mirror_poses and cfg.no_augment:
        raise UserError("--mirror-poses is a kind of augmentation. Leave it out, or --no-augment.")
    try:
        mirror = Mirror(skeleton_for("--mirror-poses", spec)) if cfg.mirror_poses else None
    except ValueError as error:
        raise UserError(f"--mirror-poses cannot swap the sides of this skeleton: {error}.") from None
    return Training(str(cfg.reference_strategy), not cfg.no_augment, cfg.seed, mirror)


class _ChooseMetric(argparse.Action):
    """Naming a metric undoes our default of maximising, unless it is ours or the user has asked for that."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        namespace.best_checkpoint_metric = values
        if namespace.maximize_best_checkpoint_metric is not True:
            namespace.maximize_best_checkpoint_metric = values in ("bleu_mr", "retrieval")


def change_defaults(parser: argparse.ArgumentParser) -> None:
    """Change the defaults of a fairseq command's `parser` for the best checkpoint, the limits, and the score."""
    if parser.get_default("best_checkpoint_metric"):
        parser.add_argument_group("best checkpoint", conflict_handler="resolve").add_argument(
            "--best-checkpoint-metric", action=_ChooseMetric, help="validation metric (default: highest bleu_mr)"
        )
        parser.set_defaults(best_checkpoint_metric="bleu_mr", maximize_best_checkpoint_metric=1)
    if parser.get_default("beam"):
        parser.set_defaults(max_tokens=NOT_GIVEN, max_len_b=NOT_GIVEN, scoring="divslt")


def tokens_a_batch(max_tokens: int | None, max_sentences: int | None, spec: CorpusSpec) -> int | None:
    """Return --max-tokens or, if fairseq-generate was given no size of batch, one that suits the input."""
    if max_tokens != NOT_GIVEN:
        return max_tokens
    return None if max_sentences else _DEFAULT_VIDEO_FRAMES if spec.input == "video" else _DEFAULT_TOKENS
