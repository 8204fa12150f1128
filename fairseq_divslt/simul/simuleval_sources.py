"""Gives SimulEval our sources, through its own registries: characters, timed words and clips as well as words.

With our reader, a file with a byte-order mark, decomposed accents or old line ends, a gzipped file and a pipe all give
what a clean file does. SimulEval's own would misread each in silence.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from simuleval.data.dataloader import GenericDataloader, register_dataloader
from simuleval.data.segments import TextSegment
from simuleval.evaluator.instance import INSTANCE_TYPE_DICT, TextOutputInstance, TextToTextInstance
from simuleval.evaluator.scorers.latency_scorer import LATENCY_SCORERS_DICT, register_latency_scorer

from fairseq_divslt.backends.base import Backend
from fairseq_divslt.simul.logs import delay_after
from fairseq_divslt.simul.sources.clips import ClipUnits, arriving, source_text
from fairseq_divslt.simul.sources.files import is_timed, read_sources
from fairseq_divslt.simul.sources.units import Unit
from fairseq_divslt.storage.files import read_lines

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

    def preprocess_source(self, source: Sequence[Unit]) -> list[UnitText] | ClipUnits:
        """Wrap each unit of `source` as the text that SimulEval sends to the agent. A clip stays in its file."""
        return source if isinstance(source, ClipUnits) else list(map(UnitText.of, source))

    def preprocess_target(self, target: str | None) -> str | None:
        """Return a reference in the form in which SimulEval logs it."""
        return target if target is None else f"{target}\n"  # as SimulEval's own reader leaves it

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> "SourceLoader":
        """Read the files that `args` name. For timed sources, make SimulEval count in milliseconds."""
        sources = read_sources(
            Path(args.source), args.read_unit, AGENT_BACKENDS.get(str(vars(args).get("mt_checkpoint")))
        )
        if is_timed(sources):
            # SimulEval chooses the class by the source's type, and --score-only knows no type but its own.
            INSTANCE_TYPE_DICT["text-text"] = _text_or_timed_instance
            _score_with_and_without_compute_time(args)
        return cls(sources, read_lines(Path(args.target)) if args.target else [None] * len(sources))


class TimedInstance(TextOutputInstance):
    """Sends timed words or frames one at a time, and logs delays in milliseconds, by the rules of `logs`."""

    step: int  # the units sent so far

    def reset(self) -> None:
        """Go back to the source's first unit, and set the clock to 0."""
        super().reset()
        self._units = self.source if isinstance(self.source, ClipUnits) else [text.unit for text in self.source]
        self._arriving = iter(arriving(self._units))
        self._done = self._sent = 0.0

    @property
    def source_length(self) -> float:
        """Return the milliseconds at which the last unit arrives."""
        return delay_after(self._units, len(self._units))

    @property
    def source_info(self) -> str:
        """Return the source as the text that is logged."""
        return source_text(self._units)

    def send_source(self, segment_size: int) -> TextSegment:
        """Return the next unit, whatever the `segment_size`, and start timing the agent."""
        self.step += 1
        text, finished = UnitText.of(next(self._arriving)), self.step == len(self._units)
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
        return delay_after(self._units, step)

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
