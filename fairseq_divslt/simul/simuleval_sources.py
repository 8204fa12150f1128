"""Gives SimulEval our sources, through its own registries: characters, timed words and clips as well as words.

With our reader, a file with a byte-order mark, decomposed accents or old line ends, a gzipped file and a pipe all give
what a clean file does. SimulEval's own would misread each in silence. Its scores are mended here too, where they would
mislead.
"""

import argparse
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from sacrebleu.metrics import BLEU
from simuleval.data.dataloader import GenericDataloader, register_dataloader
from simuleval.data.segments import TextSegment
from simuleval.evaluator.instance import INSTANCE_TYPE_DICT, TextOutputInstance, TextToTextInstance
from simuleval.evaluator.scorers.latency_scorer import LATENCY_SCORERS_DICT, register_latency_scorer
from simuleval.evaluator.scorers.quality_scorer import SacreBLEUScorer, register_quality_scorer

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.metrics.bleu import ORDER, usable_order
from fairseq_divslt.metrics.text_forms import TextForm, check_comparable
from fairseq_divslt.simul.evaluation_checks import are_talks, written_form
from fairseq_divslt.simul.logs import delay_after, source_text
from fairseq_divslt.simul.sources.clips import arriving
from fairseq_divslt.simul.sources.files import is_timed, read_sources
from fairseq_divslt.simul.sources.units import NamedUnits, Unit
from fairseq_divslt.storage.files import read_lines

logger = logging.getLogger(__name__)

DATALOADER = "fairseq-divslt"

# The agent's back end, by --mt-checkpoint. SimulEval hands a data loader only the flags, and a clip needs its model.
AGENT_BACKENDS: WeakValueDictionary[str, Backend] = WeakValueDictionary()


class UnitText(str):
    """A unit in the form of the text that SimulEval hands to an agent and logs."""

    unit: Unit

    @classmethod
    def of(cls, unit: Unit) -> "UnitText":
        """Wrap `unit`."""
        text = cls(unit.text)
        text.unit = unit
        return text


@register_dataloader(DATALOADER)
class SourceLoader(GenericDataloader):
    """Reads `--source` as a sweep does."""

    def preprocess_source(self, source: Sequence[Unit]) -> list[UnitText] | NamedUnits:
        """Wrap each unit as the text that SimulEval sends to the agent. A recording is left to `TimedInstance`."""
        return source if isinstance(source, NamedUnits) else list(map(UnitText.of, source))

    def preprocess_target(self, target: str | None) -> str | None:
        """Return a reference in the form in which SimulEval logs it."""
        return target if target is None else f"{target}\n"  # as SimulEval's own reader leaves it

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> "SourceLoader":
        """Read the files that `args` name. For timed sources, make SimulEval count in milliseconds."""
        backend = AGENT_BACKENDS.get(str(vars(args).get("mt_checkpoint")))
        sources = read_sources(Path(args.source), args.read_unit, backend)
        if is_timed(sources):
            # SimulEval chooses the class by the source's type, and --score-only knows no type but its own.
            INSTANCE_TYPE_DICT["text-text"] = _text_or_timed_instance
            _score_with_and_without_compute_time(args)
        return cls(sources, _references(args, backend) if args.target else [None] * len(sources))


def _references(args: argparse.Namespace, backend: Backend | None) -> list[str]:
    """Read the references, in the form in which the model writes, and set how SimulEval scores against them."""
    lines, form = read_lines(Path(args.target)), written_form(backend) if backend else TextForm.AS_WRITTEN
    references = [form.apply(line, spaced=args.eval_latency_unit == "word") for line in lines]
    if references != lines:
        logger.info("the references are put into the form in which the model writes, as in: %.80s", references[0])
    if are_talks(lines, args.eval_latency_unit):
        logger.info("SimulEval cannot score talks. Run `divslt simul score %s` with this test set.", args.output)
        args.no_scoring = True
    register_quality_scorer("BLEU")(_ComparableBleu)
    return references


class _ComparableBleu(SacreBLEUScorer):
    """Computes BLEU as a sweep does, where the references have no capitals or are too short for 4-grams."""

    def __call__(self, instances: dict[int, Any]) -> float:
        outputs, references = zip(*((one.prediction, one.reference or "") for one in instances.values()), strict=True)
        check_comparable(outputs, "the output", references, "--target")
        bleu = BLEU(tokenize=self.tokenizer, lowercase=TextForm.of_references(references) is TextForm.LOWER_CASE)
        bleu.max_ngram_order = usable_order(bleu.tokenizer(text).split() for text in references)
        if bleu.max_ngram_order < ORDER:
            logger.info("few references have %d words, so BLEU is BLEU-%d", ORDER, bleu.max_ngram_order)
        return float(bleu.corpus_score(outputs, [references]).score)


class TimedInstance(TextOutputInstance):
    """Sends timed words or frames one at a time, and logs delays in milliseconds, by the rules of `logs`."""

    step: int  # the units sent so far

    def reset(self) -> None:
        """Go back to the source's first unit, and set the clock to 0."""
        super().reset()
        self._arriving = iter(arriving(self.source))
        self._done = self._sent = 0.0

    @property
    def source_length(self) -> float:
        """Return the milliseconds at which the last unit arrives."""
        return delay_after(self.source, len(self.source))

    @property
    def source_info(self) -> str:
        """Return the source as the text that is logged."""
        return source_text(self.source)

    def send_source(self, segment_size: int) -> TextSegment:
        """Return the next unit, whatever the `segment_size`, and start timing the agent."""
        self.step += 1
        text, finished = UnitText.of(next(self._arriving)), self.step == len(self.source)
        if finished:
            next(self._arriving, None)  # closes a clip's file
        self._sent = time.perf_counter()
        return TextSegment(self.step - 1, text, finished=finished)

    def receive_prediction(self, prediction: TextSegment) -> None:
        """Log the agent's `prediction`, and add the time that it took to the clock."""
        self._done = max(self._done, self.step_to_delay(self.step)) + 1000 * (time.perf_counter() - self._sent)
        super().receive_prediction(prediction)

    def step_to_delay(self, step: int) -> float:
        """Return the milliseconds by which `step` units have arrived."""
        return delay_after(self.source, step)

    def step_to_elapsed(self, *args: Any) -> float:
        """Return the milliseconds at which the agent's last answer was ready, compute time included."""
        return self._done


def _text_or_timed_instance(index: int, dataloader: Any, args: argparse.Namespace) -> Any:
    timed = isinstance(dataloader, SourceLoader) and is_timed(dataloader.source_list)
    return (TimedInstance if timed else TextToTextInstance)(index, dataloader, args)


def _score_with_and_without_compute_time(args: argparse.Namespace) -> None:
    """Under --computation-aware, SimulEval 1.1.4 puts the compute time into plain AL too. Give it AL_CA as a metric."""
    if args.computation_aware:
        args.computation_aware = False
        args.latency_metrics = [*args.latency_metrics, *map(_register_aware, args.latency_metrics)]


def _register_aware(metric: str) -> str:
    plain, name = LATENCY_SCORERS_DICT[metric], f"{metric}_CA"
    register_latency_scorer(name)(type(f"{plain.__name__}WithComputeTime", (plain,), {"timestamp_type": "elapsed"}))
    return name
