"""The SimulEval agent."""

import argparse
import json
import logging
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from simuleval.agents import TextToTextAgent
from simuleval.agents.actions import Action, ReadAction, WriteAction

from fairseq_divslt.backends.fairseq_backend import Translator
from fairseq_divslt.backends.options import TranslatorOptions, add_translator_arguments
from fairseq_divslt.compat.devices import find_device
from fairseq_divslt.simul.evaluation_checks import check_evaluation
from fairseq_divslt.simul.policies import add_policy_arguments, build_policy
from fairseq_divslt.simul.predictors import load_predictor
from fairseq_divslt.simul.stream import ChunkStream
from fairseq_divslt.storage.files import read_lines

logger = logging.getLogger(__name__)


class ChunkAgent(TextToTextAgent):
    """Takes raw text, and writes each chunk's detokenised translation as soon as the chunk ends."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._translator = translator = Translator(TranslatorOptions.from_args(args))
        check_evaluation(args, translator.model.settings)
        if source := getattr(args, "source", None):
            translator.model.check_lengths([line.split() for line in read_lines(Path(source))], Path(source))
        self._policy = build_policy(args, translator.model, load_predictor)
        self._stream = ChunkStream(translator, self._policy)
        output = getattr(args, "output", None)
        weakref.finalize(
            self, _report_time, self._stream.seconds, output and Path(output)
        )  # SimulEval has no last call
        super().__init__(args)  # last, because it calls `reset`

    @staticmethod
    def add_args(parser: argparse.ArgumentParser) -> None:
        add_translator_arguments(parser)
        add_policy_arguments(parser)
        parser.set_defaults(latency_metrics=["AL", "LAAL", "AP", "DAL"])  # without ATD: see check_evaluation

    def to(self, device: str, *args: Any, fp16: bool = False, **kwargs: Any) -> None:
        self.device, found = device, find_device(device)
        self._translator.to(found, "float16" if fp16 else None)
        self._translator.prepare()
        if self._policy.predictor:
            self._policy.predictor.to(found)

    def reset(self) -> None:
        super().reset()
        self._stream.reset()

    def policy(self) -> Action:
        """Each call costs a source word, even after a write, so all of a chunk is written at once.

        We finish exactly when the source does: sooner would drop its rest, and later would hang.
        """
        unread, finished = self.states.source[len(self._stream.words) :], self.states.source_finished
        written = [self._stream.read(word, finished and n == len(unread)) for n, word in enumerate(unread, 1)]
        if finished and not unread:
            written.append(self._stream.read(None, last=True))
        text = "".join(written).strip()
        return WriteAction(text, finished) if text or finished else ReadAction()


def _report_time(seconds: list[float], output: Path | None) -> None:
    """SimulEval's own computation-aware figures are wrong for text."""
    if not seconds:
        return
    median, tail = (round(float(value), 2) for value in 1000 * np.percentile(seconds, [50, 95]))
    logger.info("compute time of %d chunks: median %s ms, 95th percentile %s ms", len(seconds), median, tail)
    if output and output.is_dir():
        report = {"chunks": len(seconds), "median_ms": median, "p95_ms": tail}
        (output / "compute-time.json").write_text(json.dumps(report) + "\n", encoding="utf-8")
