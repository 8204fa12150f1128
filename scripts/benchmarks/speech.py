"""Times Whisper on one stream of English speech, greedily and under local agreement, against faster-whisper.

Our chunks have 960 ms, and the peer's a second. Both sides get the sound decoded, and neither skips a chunk.
"""

import argparse
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein

from benchmarks import whisper_streaming
from benchmarks.ctranslate2_process import fastest_process
from benchmarks.harness import in_turn, sized
from benchmarks.rates import profile
from benchmarks.whisper_streaming import RATE
from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.media.audio import Sound
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import written
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.storage.files import LIST_SUFFIXES, read_lines, read_list

_PEER, _TRANSLATED = "faster-whisper", "ours, in front of a translator"


def run(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Transcribe the same sound with each system, in float32, and translate it too."""
    sound, reference = _recording(args, sized(args, full=90, quick=20, smoke=2))
    heard = {"mt_checkpoint": args.whisper, "mt_source_lang": "en", "mt_target_lang": "en"}
    systems: dict[str, dict[str, Any]] = {"ours": heard}
    if not args.smoke:
        systems[_TRANSLATED] = {"asr_checkpoint": args.whisper, "mt_checkpoint": args.model, "mt_target_lang": "de"}
    loader = ModelLoader(args.device)
    streams = {name: Stream(*loader.open(values)) for name, values in systems.items()}
    for stream in streams.values():
        _stream(stream, sound[: 2 * RATE])  # the first calls of a process are slow
    runs = {name: partial(_stream, stream, sound) for name, stream in streams.items()}
    seconds, texts = in_turn(runs, 1)
    report: dict[str, Any] = {"data": str(args.audio), "seconds of sound": len(sound) / RATE}
    if find_spec("faster_whisper"):
        converter = import_extra("ctranslate2.converters", "benchmark").TransformersConverter
        converted = converter(args.whisper, copy_files=["tokenizer.json"]).convert(str(folder / "converted"))
        settings = {"device": args.device, "compute_type": "float32", "cpu_threads": torch.get_num_threads()}
        trial = None if args.smoke else partial(whisper_streaming.transcribe, sound=sound[:RATE])
        library, peer = fastest_process(partial(whisper_streaming.load, converted, **settings), trial, args.device)
        with closing(peer):
            theirs = in_turn({_PEER: partial(peer.call, whisper_streaming.transcribe, sound)}, 1)
        seconds, texts = seconds | theirs[0], texts | theirs[1]
        report["CTranslate2's fastest library"] = library
        report["speedup over the fastest peer"] = seconds[_PEER] / seconds["ours"]
    shares = {name: taken * RATE / len(sound) for name, taken in seconds.items()}
    report |= {"share of real time": shares["ours"], "each system's share": shares, "texts": texts}
    if reference:
        words = streams["ours"].backend.model.tokenizer.normalize  # type: ignore[attr-defined]
        expected = words(reference).split()
        errors = {name: Levenshtein.distance(words(text).split(), expected) for name, text in texts.items()}
        rates = {name: 100 * count / len(expected) for name, count in errors.items() if name != _TRANSLATED}
        report |= {"words": len(expected), "WER": rates}
    if args.device == "cpu":
        report["profile"] = profile(runs["ours"], seconds["ours"], args.smoke)
    return report


def _stream(stream: Stream, sound: np.ndarray) -> str:
    return written([*stream.push(Sound(sound[:, None], RATE)), *stream.push(None, last=True)])


def _recording(args: argparse.Namespace, seconds: int) -> tuple[np.ndarray, str]:
    """Join whole clips until they last so many `seconds`, and return their transcript too. Without one, cut them."""
    if not args.audio:
        raise UserError("speech needs --audio: a recording of English, or a list of clips.")
    is_list = args.audio.suffix.lower() in LIST_SUFFIXES
    files = [file for _, file in read_list(args.audio, "recording", "")] if is_list else [args.audio]
    lines = read_lines(args.references) if args.references else list(map(str, files))
    if len(lines) != len(files):
        raise UserError(f"{args.references} needs a line for each of the {len(files)} recordings.")
    sound, said = np.zeros(0, np.float32), []
    for file, line in zip(files, lines, strict=True):
        if len(sound) < seconds * RATE and line not in said:  # a sentence that is read twice would pass for a loop
            slices = b"".join(unit.value for unit in SoundSource(file, "").loaded())
            sound, said = np.concatenate([sound, np.frombuffer(slices, np.float32)]), [*said, line]
    return (sound, " ".join(said)) if args.references else (sound[: seconds * RATE], "")
