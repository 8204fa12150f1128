"""The SimulEval agent."""

import argparse
import json
import sys
import weakref
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from simuleval.agents import TextToTextAgent
from simuleval.agents.actions import Action, ReadAction, WriteAction
from simuleval.data.segments import SpeechSegment

from fairseq_divslt.backends.base import Unit
from fairseq_divslt.errors import logger
from fairseq_divslt.media.audio import Sound
from fairseq_divslt.simul.evaluation_checks import check_evaluation, check_types
from fairseq_divslt.simul.flags import add_own_flags, add_stream_flags
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import Event, written
from fairseq_divslt.simul.outputs.voice import Speaker
from fairseq_divslt.simul.simuleval_sources import AGENT_BACKENDS, DATALOADER, LATENCY_METRICS, SentText, listed_sounds
from fairseq_divslt.simul.sources.units import clean_word
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.storage.outputs import atomic_file


class ChunkAgent(TextToTextAgent):
    """Takes raw text, frames or sound, and writes each chunk's detokenised translation as soon as the chunk ends."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._loader = ModelLoader(device=None)
        backend, policy = self._loader.open(vars(args))
        options, sources = vars(args), []
        self._stream, self._ready = Stream(backend, policy, options.get("computation_aware", False)), False
        check_types(options, backend)
        self.source_type, self.target_type = (options.get(f"{side}_type") or "text" for side in ("source", "target"))
        if path := options.get("source") and Path(args.source):
            is_sound = self.source_type == "speech"
            sources = listed_sounds(path) if is_sound else self._stream.kind.read_file(path, policy.options.read_unit)
        check_evaluation(args, backend, policy, sources)
        self._speaker = Speaker(args.tts_voice, backend) if options.get("tts_voice") else None
        AGENT_BACKENDS[str(args.mt_checkpoint)] = backend
        self._seconds = array("f")  # the compute time of each chunk
        output = getattr(args, "output", None)
        weakref.finalize(self, _report_time, self._seconds, output and Path(output))  # SimulEval has no last call
        super().__init__(args)  # last, because it calls `reset`

    @staticmethod
    def add_args(parser: argparse.ArgumentParser) -> None:
        """Add the translator's and the policies' flags to SimulEval's `parser`, and choose our reader of sources."""
        add_stream_flags(parser)
        parser.add_argument("--tts-voice", metavar="VOICE", help="a Piper voice, for --target-type speech")
        add_own_flags(parser, sys.argv[1:])
        parser.set_defaults(dataloader=DATALOADER, latency_metrics=LATENCY_METRICS)

    def to(self, device: str, *args: Any, fp16: bool = False, **kwargs: Any) -> None:
        """Make the models ready on `device`. With `fp16`, the translator computes in half precision."""
        self._loader.to(device, "float16" if fp16 else None)
        self.device, self._ready = device, True

    def reset(self) -> None:
        """Drop what has been read, and start a new source."""
        super().reset()
        self._has_started = False
        if self._speaker:
            self._speaker.reset()

    def policy(self) -> Action:
        """Each call costs a source word, even after a write, so all of a chunk is written at once.

        We finish exactly when the source does: sooner would drop its rest, and later would hang.
        """
        if not self._ready:  # a program that drives the agent itself need not name a device
            self.to("cpu")
        finished = self.states.source_finished
        sent, self.states.source = self.states.source, []  # or SimulEval would keep every picture of a recording
        events = self._hear(sent, finished) if self.source_type == "speech" else self._read(sent, finished)
        self._has_started = True
        self._seconds.extend(event.seconds for event in events)
        content: Any = written(events)
        if self._speaker:  # SimulEval has a playback clock of its own, which runs as the speaker's does
            sounds = filter(None, map(self._speaker.add, events))
            samples = [sample for sound in sounds for sample in sound.samples[:, 0].tolist()]
            content = samples and SpeechSegment(content=samples, sample_rate=self._speaker.rate, finished=finished)
        return WriteAction(content, finished) if content or finished else ReadAction()

    def _hear(self, samples: list[Any], finished: bool) -> list[Event]:
        if not self._has_started:
            self._stream.start()
        events = list(self._stream.push(Sound(np.array(samples, np.float32), self.states.source_sample_rate)))
        return [*events, *self._stream.push(None, last=True)] if finished else events

    def _read(self, texts: list[str], finished: bool) -> list[Event]:
        stream, events = self._stream, []
        # Plain text comes from another data loader than ours, or over SimulEval's remote interface.
        items = [text.item if isinstance(text, SentText) else Unit(clean_word(text)) for text in texts]
        if not self._has_started:
            stream.start(getattr(texts[0], "source", None) if texts else None)
        for number, item in enumerate(items or [None] * finished, 1):
            events += stream.read(item, finished and number >= len(items))
        return events


def _report_time(seconds: Sequence[float], output: Path | None) -> None:
    """Log and save the chunks' compute times, since SimulEval's own figures for text are wrong."""
    if not seconds:
        return
    median, tail = (round(float(value), 2) for value in 1000 * np.percentile(seconds, [50, 95]))
    logger.info("compute time of %d chunks: median %s ms, 95th percentile %s ms", len(seconds), median, tail)
    if output and output.is_dir():
        report = {"chunks": len(seconds), "median_ms": median, "p95_ms": tail}
        with atomic_file(output / "compute-time.json") as scratch:
            scratch.write_text(json.dumps(report) + "\n", encoding="utf-8")
