"""The tasks that classify source prefixes. They train with fairseq's own cross-entropy.

Under `constituent_label_prediction`, a model predicts from the words so far the label, such as NP or VP, of the
constituent that starts next (ICLP). Under `boundary_prediction`, it predicts whether a Meaningful Unit ends: a shortest
run of source words whose translation the later words do not change. Under `sentence_end_prediction`, it predicts where
sentences end, in text without punctuation or in signing.
"""

import json
import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median
from typing import Any, Optional

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask, register_task
from fairseq.utils import apply_to_sample
from torch import Tensor

from fairseq_divslt.compat.checkpoints import SavedTask
from fairseq_divslt.compat.flags import check_flags, flag
from fairseq_divslt.corpora.fairseq_data import VocabularyDictionary
from fairseq_divslt.corpora.sentence_corpus import Arms, pose_windows, read_rows, run_frames, text_windows
from fairseq_divslt.corpora.text.datasets import BertPrefixes, LabelDataset, LabelledPrefixes, TaggedSentences
from fairseq_divslt.corpora.text.label_corpus import LabelledTokens, LabelSpec, read_split, read_stored_spec
from fairseq_divslt.corpora.text.unit_corpus import Units, read_units
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.recognition import LabelCounts
from fairseq_divslt.models.sentence_ends import PoseEnds
from fairseq_divslt.models.text.classifiers import BertClassifier, BoundaryLstm, best_labels
from fairseq_divslt.storage.manifests import check_version
from fairseq_divslt.tasks.counts import counts_to_log, log_from_counts
from fairseq_divslt.tasks.defaults import Options, TaskWithDefaults
from fairseq_divslt.text.label_tokens import Pieces, label_tokens
from fairseq_divslt.text.punctuation import TAGS
from fairseq_divslt.text.vocabulary import PAD, Vocabulary, by_frequency

_LABELS = Vocabulary({"kind": "words", "symbols": ["inside", "boundary"]})
INSIDE, BOUNDARY = _LABELS.encode("inside boundary")
_VERSION = 1

# The defaults of `sentence_end_prediction` for fairseq's own flags. The rate falls to 0 at the last update.
_RECIPE = {"warmup_updates": 30, "max_update": 600, "weight_decay": 0.05}
_RECIPE |= {"num_workers": 0, "no_epoch_checkpoints": True}
_RECIPE_OF = {False: {"lr": [3e-4], "batch_size": 32}, True: {"lr": [4e-3], "batch_size": 8}}  # text, and poses
_FEWEST_WINDOWS = 2400  # in an epoch: little data is cut up again and again, differently each time


class ClassificationTask(FairseqTask):
    """A task that labels prefixes with a model of one of its `architectures`.

    Validation logs accuracy, and the precision, recall and F1 of the `reported` labels.
    """

    architectures: Sequence[str]
    reported: Sequence[str]
    model: Any = None  # kept, since its tokenizer splits the datasets' text

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        """Build the model and keep it, since the datasets split text with its tokenizer."""
        if getattr(cfg, "_name", None) not in self.architectures:
            raise UserError(f"--task {self.cfg._name} needs --arch {' or '.join(self.architectures)}.")
        self.model = super().build_model(cfg, from_checkpoint)
        return self.model

    def check_checkpoint(self, saved: SavedTask) -> None:
        """Refuse to train on from a checkpoint whose BERT numbers its pieces otherwise than --pretrained-bert does."""
        berts = [state["bert"] for state in (saved.state, self.state.state_dict) if "bert" in state]
        pieces = [json.loads(bert["tokenizer"])["model"]["vocab"] for bert in berts]
        if len(pieces) == 2 and pieces[0] != pieces[1]:
            raise UserError(
                f"{saved.path} was trained from a BERT of another vocabulary. "
                "Give the --pretrained-bert that it started from, or start afresh in a new --save-dir."
            )

    def _count(self, target: Tensor, logits: Tensor) -> Tensor:
        """Count how often each label is predicted correctly, is predicted, and is the answer: (labels, 3)."""
        scored = target != PAD
        actual, predicted = target[scored], best_labels(logits[scored])
        found = (actual[actual == predicted], predicted, actual)
        return torch.stack([labels.bincount(minlength=len(self.target_dictionary)) for labels in found], 1)

    @torch.no_grad()
    def score_labels(self, split: str, model: Any) -> dict[str, LabelCounts]:
        """Run `model` on `split`, and return the counts of each label and, under "all", their sums.

        Labels that training never saw count as `<unk>`.
        """
        self.load_dataset(split)
        data, device = self.datasets[split], next(model.parameters()).device
        batches = (data.collater([data[i] for i in b]) for b in data.batch_by_size(data.ordered_indices(), 4096))
        moved = (apply_to_sample(lambda tensor: tensor.to(device), batch) for batch in batches)
        counts = torch.stack([self._count(b["target"], model(**b["net_input"])[0]) for b in moved]).sum(0)
        rows = {"all": counts.sum(0), **dict(zip(self.target_dictionary.symbols, counts, strict=True))}
        return {label: LabelCounts(*row.tolist()) for label, row in rows.items() if row.any()}

    def valid_step(self, sample: dict[str, Any], model: Any, criterion: Any) -> Any:
        """Compute the loss on a batch, and count its labels from the same pass through the model."""
        outputs: list[Any] = []
        with self.model.register_forward_hook(lambda module, args, output: outputs.append(output)):
            loss, sample_size, log = super().valid_step(sample, model, criterion)
        counts = self._count(sample["target"], outputs[0][0])
        return loss, sample_size, {**log, **counts_to_log("labels", counts.flatten().tolist())}

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        """Sum the batches' counts, and log accuracy, precision, recall and F1 from the sums."""
        super().reduce_metrics(logging_outputs, criterion)
        symbols = self.target_dictionary.symbols

        def metric(index: int, name: str) -> Callable[[list[int]], float]:
            return lambda counts: round(getattr(LabelCounts(*counts[3 * index : 3 * index + 3]), name), 4)

        derived = {
            f"{name}_{label}": metric(symbols.index(label), name)
            for label in self.reported
            if label in symbols
            for name in ("precision", "recall", "f1")
        }
        derived["accuracy"] = lambda counts: round(sum(counts[::3]) / max(1, sum(counts[2::3])), 4)
        log_from_counts(logging_outputs, "labels", derived)


@dataclass
class LabelTaskConfig(FairseqDataclass):
    """The flags of `--task constituent_label_prediction`."""

    data: Optional[str] = flag(None, "folder made by `divslt simul prepare-trees`")  # noqa: UP045
    look_ahead: int = flag(1, "1: a word is read before its label is predicted; 0: it is not", least=0, most=1)
    report_labels: str = flag("S,VP", "labels whose precision, recall and F1 validation logs")


@register_task("constituent_label_prediction", dataclass=LabelTaskConfig)
class ConstituentLabelTask(ClassificationTask):
    """Trains on a prepared treebank, and keeps that treebank's vocabulary and labels in its checkpoints."""

    cfg: LabelTaskConfig
    architectures = ("iclp_lstm", "iclp_bert")

    def __init__(self, cfg: LabelTaskConfig, **kwargs: Any) -> None:
        check_flags(cfg, LabelTaskConfig)
        super().__init__(cfg)
        self.reported = cfg.report_labels.split(",")
        self.state.add_factory("treebank", lambda: read_stored_spec(Path(cfg.data or ".")))

    @cached_property
    def spec(self) -> LabelSpec:
        """The vocabulary and the labels: a checkpoint's if one is loaded for inference, and else the data's."""
        return LabelSpec.restore(self.state.treebank)

    @cached_property
    def target_dictionary(self) -> VocabularyDictionary:
        """The labels, as the dictionary that fairseq's criterion expects."""
        return VocabularyDictionary(self.spec.labels)

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        """Load `split` as an example for each prefix if the model is BERT, and for each sentence if it is the LSTM."""
        folder = Path(self.cfg.data or ".")
        if read_stored_spec(folder)["lowercase"] != self.spec.lowercase:
            raise UserError(f"{folder} and the checkpoint's own data differ in --keep-case. Prepare the trees alike.")
        sentences = read_split(folder, split)
        if isinstance(self.model, BertClassifier):
            self.datasets[split] = BertPrefixes(map(self._prefixes, sentences), self.model.inputs)
        else:
            self.datasets[split] = LabelDataset(sentences, self.spec, self.cfg.look_ahead)

    def _prefixes(self, sentence: LabelledTokens) -> LabelledPrefixes:
        labels = self.spec.labels.encode(" ".join(label for _, label in sentence[1:]))
        units = [self.model.inputs.pieces([token]) for token, _ in sentence]
        return LabelledPrefixes(units, list(enumerate(labels, 1 + self.cfg.look_ahead)))


@dataclass
class BoundaryTaskConfig(FairseqDataclass):
    """The flags of `--task boundary_prediction`."""

    data: Optional[str] = flag(None, "folder made by `divslt simul prepare-units`")  # noqa: UP045
    look_ahead: int = flag(
        2, "words that are read after a boundary before it is predicted; 0 needs the LSTM", least=0, most=2
    )


@register_task("boundary_prediction", dataclass=BoundaryTaskConfig)
class BoundaryTask(ClassificationTask):
    """Labels each prefix of a sentence as ending `inside` a unit, or at a `boundary`."""

    cfg: BoundaryTaskConfig
    architectures = ("boundary_bert", "boundary_lstm")
    labels = _LABELS
    reported = ("boundary",)

    def __init__(self, cfg: BoundaryTaskConfig, **kwargs: Any) -> None:
        check_flags(cfg, BoundaryTaskConfig)
        super().__init__(cfg)
        self.state.merge_state_dict({"version": _VERSION})
        self.state.add_factory("words", self._learn_words)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        """Build the model. BERT takes the words that it looks ahead to as its second segment, and so needs some."""
        if getattr(cfg, "_name", None) == "boundary_bert" and not self.cfg.look_ahead:
            raise UserError("for boundary_bert, --look-ahead is 1 or 2, not 0.")
        return super().build_model(cfg, from_checkpoint)

    @cached_property
    def words(self) -> Vocabulary:
        """The LSTM's vocabulary: a checkpoint's if one is loaded for inference, and else the training split's."""
        return Vocabulary(self.state.words)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take on a checkpoint's task state, unless a newer release wrote it."""
        check_version(state_dict["version"], _VERSION, "the checkpoint")
        super().load_state_dict(state_dict)

    @cached_property
    def target_dictionary(self) -> VocabularyDictionary:
        """The two labels, as the dictionary that fairseq's criterion expects."""
        return VocabularyDictionary(_LABELS)

    def word_pieces(self, word: str) -> Pieces:
        """Split a source `word` into the ids of BERT's subwords."""
        return self.model.inputs.pieces(label_tokens(word, lowercase=False))

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        """Load `split` with a label for each prefix that --look-ahead more words follow."""
        sentences, ahead = read_units(Path(self.cfg.data or "."), split), self.cfg.look_ahead
        if isinstance(self.model, BoundaryLstm):
            long_enough = [units for units in sentences if sum(map(len, units)) > ahead + 1]
            self.datasets[split] = TaggedSentences(list(map(self._tagged, long_enough)))
        else:
            self.datasets[split] = BertPrefixes(map(self._prefixes, sentences), self.model.inputs, ahead)
        if not len(self.datasets[split]):
            raise UserError(f"{self.cfg.data}: no {split} sentence is longer than the look-ahead.")

    def _learn_words(self) -> dict[str, Any]:
        """Leave out the words that come only once, so that training meets unknown words too."""
        sentences = read_units(Path(self.cfg.data or "."), "train")
        counts = Counter(word for units in sentences for unit in units for word in unit)
        return {"kind": "words", "symbols": [word for word in by_frequency(counts) if counts[word] > 1]}

    def _tagged(self, units: Units) -> tuple[Tensor, Tensor]:
        """Label each word with the place --look-ahead words back. The last is left out, as no segmenter reads it."""
        words = self.words.encode(" ".join(word for unit in units for word in unit))[:-1]
        ends, places = set(accumulate(map(len, units))), range(1 - self.cfg.look_ahead, len(words) + 1)
        targets = [PAD if place < 1 else BOUNDARY if place in ends else INSIDE for place in places]
        return torch.tensor(words), torch.tensor(targets[: len(words)])

    def _prefixes(self, units: Units) -> LabelledPrefixes:
        words = [self.word_pieces(word) for unit in units for word in unit]
        ends = set(accumulate(map(len, units)))
        lengths = range(1, len(words) - self.cfg.look_ahead + 1)
        return LabelledPrefixes(words, [(length, BOUNDARY if length in ends else INSIDE) for length in lengths])


@dataclass
class SentenceTaskConfig(FairseqDataclass):
    """The flags of `--task sentence_end_prediction`."""

    data: Optional[str] = flag(None, "folder made by `divslt simul prepare-sentences`")  # noqa: UP045


@register_task("sentence_end_prediction", dataclass=SentenceTaskConfig)
class SentenceEndTask(ClassificationTask, TaskWithDefaults):
    """Tags each word of bare text with its mark and its capitals, or each step of signing as an end or not."""

    architectures, reported = ("sentence_ends_text", "sentence_ends_pose"), ("stop/a",)
    target_dictionary = VocabularyDictionary(Vocabulary({"kind": "words", "symbols": TAGS}))

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> Options:
        """Return the rate, the batches and the length of training."""
        schedule = {"total_num_update": given.get("max_update", _RECIPE["max_update"])}
        return _RECIPE | schedule | _RECIPE_OF[given.get("arch") == "sentence_ends_pose"]

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        """Load `split` as windows of words or of steps. A model of poses learns here how long sentences are."""
        rows, skeleton = read_rows(Path(self.cfg.data or "."), split)
        if bool(skeleton) != isinstance(self.model, PoseEnds):
            raise UserError(f"the data in {self.cfg.data} is for --arch {self.architectures[bool(skeleton)]}.")
        if skeleton:
            runs = ((times, frames, Arms(skeleton)) for times, frames in run_frames(rows, skeleton))
            rows = [(times, [step for frame in frames for step in arms.steps(frame)]) for times, frames, arms in runs]
            if split == "train":
                self.model.usual_length.fill_(median(b - a for times, _ in rows for a, b in pairwise(times)))
                self.model.form.copy_(torch.tensor(Arms(skeleton).form))
        rng, windows = random.Random(0), list[tuple[Tensor, Tensor]]()
        while len(windows) < (_FEWEST_WINDOWS if split == "train" else 1):
            for row in rows:
                windows += pose_windows(row[0], row[1], rng) if skeleton else text_windows(row, self.model.inputs, rng)
        self.datasets[split] = TaggedSentences(windows)
