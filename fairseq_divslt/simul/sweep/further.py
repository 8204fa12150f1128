"""Writes a point's sentences as text and as speech, and gives the scores that need more than BLEU does."""

import json
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from itertools import groupby
from os.path import realpath
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError, import_extra
from fairseq_divslt.metrics.edits import edit_distance
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import Event, written
from fairseq_divslt.simul.outputs.logs import output_units
from fairseq_divslt.simul.outputs.voice import Speaker, language_of, write_speech
from fairseq_divslt.simul.sentences.finder import Ending
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.outputs import atomic_file

Sentences = Sequence[dict[str, Any]]  # as `LoggedRun.sentences` gives them
_JUDGE = "openai/whisper-base"  # transcribes spoken output for ASR-BLEU


def write_sentences(folder: Path, sentences: Sentences, test_set: EvaluationSet) -> None:
    """Write them as plain text. Those of recordings are logged with their sound too, for `divslt human create`."""
    _write(folder / "output.txt", (sentence["prediction"] for sentence in sentences))
    if test_set.sources[0].recording:
        times = [[[cut.offset / 1000, (cut.offset + cut.duration) / 1000] for cut in talk] for talk in test_set.talks]
        talks = zip(test_set.sources, times or [[[]]] * len(sentences), strict=True)
        sounds = [{"source": [realpath(str(one.recording))], "stretch": cut} for one, cuts in talks for cut in cuts]
        lines = (sentence | sounds[index] | {"index": index} for index, sentence in enumerate(sentences))
        _write(folder / "sentences.log", map(json.dumps, lines))


def heard_back(folder: Path, sentences: Sentences, test_set: EvaluationSet, speaker: Speaker, device: str) -> list[str]:
    """Speak each sentence as it was written, unless a point's `folder` has that, and return what Whisper hears."""
    folder /= Path(speaker.name).name
    paths, unit = [folder / f"wavs/{index}.wav" for index in range(len(sentences))], test_set.measures.latency_unit
    if not (folder / "heard.txt").exists():
        for sentence, path in zip(sentences, paths, strict=True):
            words = zip(sentence.get("emission_cu", []), output_units(sentence["prediction"], unit), strict=True)
            writes = [(t, [" " * (unit == "word") + w for _, w in some]) for t, some in groupby(words, lambda w: w[0])]
            events = [Event("".join(texts), 0, 0, max(time, 0), 0, 0) for time, texts in writes]
            speaker.reset()
            if sounds := list(filter(None, map(speaker.add, [*events, Event("", 0, 0, 0, 0, 0, Ending.FOUND)]))):
                with atomic_file(path) as scratch:
                    write_speech(sounds, speaker.rate, scratch, sounds[0].start)
        _write(folder / "heard.txt", transcribe(paths, speaker.name, device))
    said = [{"prediction": f"wavs/{path.name}", "durations": path.exists()} for path in paths]
    write_sentences(folder, [one | sound for one, sound in zip(sentences, said, strict=True)], test_set)
    return read_lines(folder / "heard.txt")


def transcribe(paths: Iterable[Path], voice: str, device: str) -> list[str]:
    """Return what Whisper hears in each of a `voice`'s files. There is no file where nothing was said."""
    languages = dict.fromkeys(("mt_source_lang", "mt_target_lang"), language_of(voice))
    stream = Stream(*ModelLoader(device).open({"mt_checkpoint": _JUDGE, "segmenter": "none", **languages}))
    return [written(stream.run(SoundSource(path, ""))) if path.exists() else "" for path in paths]


def word_errors(sentences: Sentences, language: str, unit: str) -> np.ndarray:
    """Return 100 times each sentence's edits, and its reference's length, after Whisper's normaliser."""
    whisper = import_extra("transformers.models.whisper.english_normalizer", "speech")
    normalise = whisper.EnglishTextNormalizer({}) if language == "en" else whisper.BasicTextNormalizer()
    pairs = ([output_units(normalise(one[key]), unit) for key in ("prediction", "reference")] for one in sentences)
    return np.array([[100 * edit_distance(found, true), len(true)] for found, true in pairs])


def run_metric(name: str, command: str, sentences: Sentences) -> np.ndarray:
    """Return each sentence's score by a user's `command`, and 1. A last line for all of them is passed over."""
    with tempfile.TemporaryDirectory() as folder:
        for field, key in (("output", "prediction"), ("references", "reference")):
            Path(folder, field).write_text("".join(f"{one[key].strip()}\n" for one in sentences), encoding="utf-8")
        try:
            words = [re.sub(r"\{(output|references)}", lambda m: f"{folder}/{m[1]}", w) for w in shlex.split(command)]
            printed = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout
        except (OSError, ValueError, IndexError, subprocess.CalledProcessError) as error:
            raise UserError(
                f"--metric {name}: {str(error).rstrip('.')}. Mend the command, and run this again."
            ) from None
    scores = re.findall(r"(?:^|[ \t])(-?\d*\.?\d+(?:[eE][-+]?\d+)?)[ \t]*$", printed, re.MULTILINE)
    if len(scores) - len(sentences) not in (0, 1):
        raise UserError(f"--metric {name} must end a line in a number for each of {len(sentences)} sentences.")
    return np.array([[float(score), 1] for score in scores[: len(sentences)]])


def _write(path: Path, lines: Iterable[str]) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
