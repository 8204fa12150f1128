"""Defines `--task diverse_sign_translation`, under which sign models train, validate and translate."""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

import torch
from fairseq.tasks import register_task
from omegaconf import II

from fairseq_divslt.compat.checkpoints import SavedTask
from fairseq_divslt.compat.flags import flag
from fairseq_divslt.corpora.fairseq_data import VocabularyDictionary
from fairseq_divslt.corpora.sign.clips import clips_start_at_rest
from fairseq_divslt.corpora.sign.corpus import Clip, Corpus, CorpusSpec, check_same_input
from fairseq_divslt.corpora.sign.dataset import InputLimits, SignDataset, Strategy, Training
from fairseq_divslt.corpora.sign.pose_augmentation import Mirror
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.metrics import bleu
from fairseq_divslt.metrics.diverse import sentences
from fairseq_divslt.models.sign.base import ARCHITECTURES, SignModel
from fairseq_divslt.models.sign.batch_norm import average_running_statistics
from fairseq_divslt.models.sign.ctc import learn_glosses
from fairseq_divslt.models.sign.points import skeleton_for
from fairseq_divslt.models.sign.transfer import check_transferable
from fairseq_divslt.optim import mark_hidden_matrices, scaled_learning_rates
from fairseq_divslt.tasks.counts import counts_to_log, log_from_counts
from fairseq_divslt.tasks.defaults import TaskWithDefaults
from fairseq_divslt.tasks.sign_recipes import choose_options, choose_parts
from fairseq_divslt.tasks.sign_search import NOT_GIVEN, GlossGenerator, SearchConfig, as_recognition, build_search
from fairseq_divslt.tasks.sign_validation import Validation, validation_bleu
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.vocabulary import Vocabulary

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
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")  # noqa: UP045
    tensorboard_logdir: Optional[str] = II("common.tensorboard_logdir")  # noqa: UP045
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


@register_task("diverse_sign_translation", dataclass=SignTaskConfig)
class DiverseSignTranslationTask(TaskWithDefaults):
    """Translates clips of signing into text, with several references for each clip."""

    cfg: SignTaskConfig
    parts, defaults = staticmethod(choose_parts), staticmethod(choose_options)

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        """Add the task's options, and choose defaults for training, and for the limits and the score of a search."""
        super().add_args(parser)
        if parser.get_default("beam"):  # in fairseq-generate
            parser.set_defaults(max_tokens=NOT_GIVEN, max_len_b=NOT_GIVEN, scoring="divslt")

    def __init__(self, cfg: SignTaskConfig, **kwargs: Any) -> None:
        super().__init__(cfg)
        self.state.add_factory("corpus", lambda: self.corpus.spec.stored())
        self.state.add_factory("ctc_glosses", lambda: learn_glosses(self.spec, self._training_clips()).stored)
        self._validation = Validation(self)
        self._limits: InputLimits | None = None
        self._chosen_inputs: list[str] = []  # empty where the model reads the corpus's first input
        self.model_in_training: SignModel | None = None
        self._recognises = cfg.recognise
        self._adapts = True  # whether --finetune-from-model may be of another corpus

    @cached_property
    def corpus(self) -> Corpus:
        """Open the prepared folder when it is first needed. A checkpoint can translate without it."""
        return Corpus(Path(self.cfg.data or "."), Path(self.cfg.clips) if self.cfg.clips else None)

    @cached_property
    def spec(self) -> CorpusSpec:
        """Describe the input and the vocabulary: a loaded checkpoint's in inference, and otherwise the data's."""
        return CorpusSpec.restore(self.state.corpus)

    @cached_property
    def target_dictionary(self) -> VocabularyDictionary:
        """Give the vocabulary in the form that fairseq expects."""
        return VocabularyDictionary(self.spec.vocabulary)

    @property
    def ctc_glosses(self) -> Vocabulary:
        """Give the glosses that CTC recognises. They are learned on first use, and then kept in checkpoints."""
        return Vocabulary(self.state.ctc_glosses)

    @cached_property
    def unspaced(self) -> bool:
        """Tell whether BLEU must count characters, because the language or the references have no spaces."""
        splits = [self.cfg.train_subset] if self.model_in_training else list(self.datasets)
        texts = [clip.references[0] for split in splits for clip in self.corpus.clips(split)]
        return is_unspaced(self.spec.lang, texts)

    def scoring_tokens(self, texts: Iterable[str]) -> list[bleu.Sentence]:
        """Split each of `texts` into the words, or characters, that validation and the Stage 2 reward count."""
        return sentences(texts, self.spec.lang, unspaced=self.unspaced)

    def _training_clips(self) -> list[Clip]:
        split = self.cfg.train_subset
        return self.corpus.gloss_clips(split) if self._chosen_inputs == ["gloss"] else self.corpus.clips(split)

    def read_inputs(self, names: list[str]) -> None:
        """Serve only the inputs with these `names` or, given none, the first. A checkpoint records just those."""
        self._chosen_inputs = names
        if set(names or [self.spec.input]) != set(self.spec.inputs):
            self.spec = self.corpus.with_inputs(names, self.cfg.train_subset)
            self.state.merge_state_dict({"corpus": self.spec.stored()})
            logger.info("of each clip's inputs, the model reads %s", " and ".join(self.spec.inputs))

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take the corpus's description from a checkpoint that is loaded for inference."""
        if "corpus" not in state_dict:
            raise UserError("the checkpoint was not trained with --task diverse_sign_translation.")
        if self._limits and state_dict["corpus"] != self.state.corpus:
            raise UserError("the checkpoints of an ensemble must share their prepared data and inputs.")
        super().load_state_dict(state_dict)
        self.spec = CorpusSpec.restore(self.state.corpus)
        self.target_dictionary.use(self.spec.vocabulary)

    def check_checkpoint(self, saved: SavedTask) -> None:
        """Refuse to train on from a checkpoint of another input. That of --finetune-from-model is adapted instead."""
        if (model := self.model_in_training) is None or "corpus" not in saved.state:
            return
        trained, glosses = CorpusSpec.restore(saved.state["corpus"]), saved.state.get("ctc_glosses")
        if self._adapts and saved.path == Path(self.cfg.finetune_from_model or ""):
            check_transferable(saved.path, trained, model)
            model.origin = trained, Vocabulary(glosses) if glosses else None
        else:
            check_same_input(saved.path, trained, self.spec)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> SignModel:
        """Build the model and, unless a checkpoint will fill it, fetch its pretrained weights."""
        if getattr(cfg, "_name", None) not in ARCHITECTURES:
            raise UserError(f"--task diverse_sign_translation needs --arch {' or '.join(sorted(ARCHITECTURES))}.")
        model = super().build_model(cfg, from_checkpoint)
        limits = model.input_limits
        if self._limits not in (None, limits):
            raise UserError("the checkpoints of an ensemble must agree in --frame-size and their length limits.")
        if self._limits and self._limits.arrival.causal != limits.arrival.causal:
            raise UserError("either all checkpoints of an ensemble must have been trained with --streaming, or none.")
        self._limits = limits
        self._recognises |= not model.translates
        if not from_checkpoint:
            if self.cfg.recognise:
                raise UserError("--recognise is for fairseq-generate. Leave it out in training.")
            model.load_pretrained()
            mark_hidden_matrices(model)
            self.model_in_training = model
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        """Build the criterion, and let the model prepare the extra losses that this criterion adds."""
        if cfg._name in ("cross_entropy", "label_smoothed_cross_entropy"):  # they would see one reference a clip
            raise UserError("this task needs --criterion multi_ref_cross_entropy or max_reward_rl.")
        criterion = super().build_criterion(cfg, *args, **kwargs)
        self._adapts = cfg._name != "max_reward_rl"  # a reward cannot teach words that the model has never learned
        if model := self.model_in_training:
            if self.spec.is_unlabelled and cfg._name != "masked_poses":
                raise UserError(f"{self.cfg.data} has no translations. Train on it with --criterion masked_poses.")
            if not model.translates and cfg._name != "gloss_recognition":
                raise UserError("--step sign_to_gloss needs --criterion gloss_recognition.")
            if getattr(criterion, "adds_extra_losses", False):
                on_gpu = torch.cuda.is_available() and not self.cfg.cpu
                model.prepare_extra_losses(self._training_clips(), "cuda" if on_gpu else "cpu")
            else:
                model.drop_extra_losses()
        return criterion

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **kwargs: Any) -> None:
        """Load a split. Only the training split of a model in training is augmented, and follows the strategy."""
        cfg, spec = self.cfg, self.spec
        trains = self.model_in_training is not None and split == cfg.train_subset
        if trains and not cfg.disable_validation and split in cfg.valid_subset.split(","):
            raise UserError(f"{split} cannot serve for training and validation. Prepare it as --valid too.")
        if self.model_in_training and not trains and cfg.disable_validation and split not in self.corpus.splits:
            return  # conda-forge's fairseq asks for the validation split even then
        of_glosses = self._chosen_inputs == ["gloss"]
        clips = self.corpus.gloss_clips(split) if of_glosses else self.corpus.clips_for(split, spec)
        raise_problems(_missing_files(clips))
        if self._recognises and self.model_in_training and not any(clip.gloss.strip() for clip in clips):
            raise UserError(f"a recogniser is judged by glosses, and the {split} split has none. Prepare it with them.")
        if self._recognises and self.model_in_training is None:
            clips, spec = as_recognition(clips, spec, self.state.state_dict.get("ctc_glosses"))
            self.target_dictionary.use(spec.vocabulary)
        training = training_options(cfg, spec) if trains else None
        assert self._limits, "build the model first: it sets the size of the frames"
        float64 = self.model_in_training is not None and (cfg.fp16 or cfg.bf16)
        self.datasets[split] = SignDataset(clips, spec, self._limits, training, split, float64)
        if trains:  # checkpoints carry these, so that a recording's sentences can be cut as the training clips were
            longest, from_rest = max(clip.length for clip in clips), clips_start_at_rest(clips)
            self.state.merge_state_dict({"longest_clip": longest, "clips_start_at_rest": from_rest})
            self.state.merge_state_dict({"trims_clips": "pose" in spec.inputs and not from_rest})

    def get_batch_iterator(
        self, dataset: Any, max_tokens: int | None = None, max_sentences: int | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Batch as fairseq does. If fairseq-generate was given no size of batch, choose one that suits the input."""
        if max_tokens == NOT_GIVEN:
            usual = _DEFAULT_VIDEO_FRAMES if self.spec.input == "video" else _DEFAULT_TOKENS
            max_tokens = None if max_sentences else usual
        return super().get_batch_iterator(dataset, max_tokens, max_sentences, *args, **kwargs)

    def build_generator(self, models: list[SignModel], args: Any, **kwargs: Any) -> Any:
        """Build our search or, for options that only fairseq's own has, that one."""
        if self._recognises:
            return GlossGenerator(models, args, self.cfg.consensus)
        ours = build_search(self.cfg, args, self.spec, self.unspaced)
        return ours or super().build_generator(models, args, **kwargs)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        """Update the weights, some of which the model may want to learn at another rate."""
        assert self.model_in_training
        with scaled_learning_rates(optimizer, self.model_in_training.learning_rate_scales()):
            super().optimizer_step(optimizer, model, update_num)

    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: Any) -> Any:
        """Refuse fairseq-interactive, which cannot read clips."""
        raise UserError("fairseq-interactive reads text. For clips and glosses, use `divslt translate`.")

    def begin_valid_epoch(self, epoch: int, model: SignModel) -> None:
        """Average the workers' batch statistics, so that all validate one model: the one that will be saved."""
        if torch.distributed.is_initialized():
            average_running_statistics(model)

    @torch.no_grad()
    def valid_step(self, sample: dict[str, Any], model: SignModel, criterion: Any) -> Any:
        """Return a batch's loss, with the counts behind its BLEU-MR and its gloss error rate among what is logged."""
        encoded = model.eval().encode(sample["net_input"])
        loss, sample_size, log = super().valid_step({**sample, "encoded": encoded}, model, criterion)
        # The whole split decides whether errors are counted, since all workers must log the same keys.
        if model.ctc and any(clip.gloss.strip() for clip in self.dataset(sample["split"]).clips):
            log |= counts_to_log("gloss", model.ctc.count_errors(encoded, sample["glosses"]))
        if not getattr(criterion, "translates", True):
            return loss, sample_size, log
        return loss, sample_size, log | counts_to_log("bleu", self._validation.bleu_counts(model, encoded, sample))

    def post_validate(self, model: SignModel, stats: dict[str, Any], meters: Any) -> None:
        """Use the translations of the split that has just been validated."""
        self._validation.end_split(stats["num_updates"])

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        """Log BLEU-MR and the gloss error rate, from the counts of all batches and workers."""
        super().reduce_metrics(logging_outputs, criterion)
        log_from_counts(logging_outputs, "bleu", {"bleu_mr": validation_bleu})
        log_from_counts(logging_outputs, "gloss", {"gloss_wer": lambda n: round(100 * n[0] / max(n[1], 1), 2)})


def _missing_files(clips: Iterable[Clip]) -> Iterator[str]:
    for clip in clips:
        if clip.path and not Path(clip.path).exists():
            yield f"{clip.origin}: {clip.path} does not exist. If the clips have moved, give their folder as --clips."
        if clip.poses and not Path(clip.poses.path).exists():
            yield f"{clip.origin}: {clip.id} lacks its poses, {clip.poses.path}. Run `divslt join` again."
