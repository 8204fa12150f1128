"""Reads the logs of a sweep's points and of `simuleval`'s runs, and scores them all in the same way.

Some scores need more than the log: ASR-BLEU speaks the output, and a user's own metric reads it from a file.
"""

import json
import math
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from os.path import realpath
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_divslt.errors import UserError, import_extra, logger
from fairseq_divslt.metrics.edits import edit_distance
from fairseq_divslt.metrics.text_forms import TextForm, check_comparable
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.outputs.events import Event, written
from fairseq_divslt.simul.outputs.formats import instance_record, output_units
from fairseq_divslt.simul.outputs.voice import Speaker, language_of, write_speech
from fairseq_divslt.simul.sentences.finder import Ending
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.stream import Stream
from fairseq_divslt.simul.sweep.evaluation_set import EvaluationSet
from fairseq_divslt.simul.sweep.scores import SECONDS, ScoredRun, Scorer, resampled_ratio
from fairseq_divslt.simul.sweep.store import INSTANCES, Instance, PointStore
from fairseq_divslt.simul.sweep.talks import resegment
from fairseq_divslt.storage.files import iter_lines, read_lines
from fairseq_divslt.storage.outputs import atomic_file
from fairseq_divslt.text.normalise import STOPS
from fairseq_divslt.text.subwords import WORD_START

_DECODERS_DIFFER = 30  # milliseconds, in the length of one recording
_FEWEST_WRITES = 5  # from which to judge a model's habit

Sentences = Sequence[dict[str, Any]]  # as `LoggedRun.sentences` gives them
_JUDGE = "openai/whisper-base"  # transcribes spoken output for ASR-BLEU


@dataclass(frozen=True)
class LoggedRun:
    """A run that is to be scored. `sentences` reads them from its log, in the form in which OmniSTEval stores them."""

    curve: str
    setting: str
    folder: Path
    sentences: Callable[[], list[dict[str, Any]]]  # not a list, as those of a thousand points would fill the memory
    form: TextForm | None  # in which its model writes, if that is at hand


def point_run(store: PointStore, evaluation_set: EvaluationSet, form: TextForm | None = None) -> LoggedRun:
    """Return the run of a sweep's finished point."""
    read = partial(store.sentences, partial(_sentences, evaluation_set), bool(evaluation_set.talks))
    return LoggedRun(store.curve, store.setting, store.folder, read, form)


def simuleval_run(run: Path, evaluation_set: EvaluationSet, form: TextForm | None, kept: Sequence[int]) -> LoggedRun:
    """Read the log at `run`, which must be of this test set. If there are `kept` lines, only they count."""
    path, sources = run / INSTANCES if run.is_dir() else run, evaluation_set.sources
    lines = [(f"{path}, line {number}", line) for number, line in enumerate(iter_lines(path), 1) if line.strip()]
    if lines and '"prediction"' not in lines[0][1] and any('"total_audio_processed"' in line for _, line in lines):
        lines = list(_from_simulstream(path, lines, evaluation_set))
    if len(lines) != len(sources):
        raise UserError(
            f"{path} has {len(lines)} lines, and the test set has {len(sources)} "
            f"{'talks' if evaluation_set.talks else 'lines'}. Finish the run, or give the files that it translated."
        )
    found = _sentences(evaluation_set, [_checked(*line, index, evaluation_set) for index, line in enumerate(lines)])
    return LoggedRun(str(run), "", run, lambda: [found[place] for place in kept] or found, form)


def _from_simulstream(path: Path, lines: list[tuple[str, str]], test_set: EvaluationSet) -> Iterator[tuple[str, str]]:
    """Turn simulstream's log into SimulEval's lines. Words that it takes back do not count, and nor do their times."""
    streams: dict[str, list[dict[str, Any]]] = {}  # the steps of each recording, by its stem
    by_id, unit, is_split = {}, test_set.measures.latency_unit, any("\\u2581" in line for _, line in lines)
    try:
        for step in (json.loads(line) for _, line in lines):
            if "metadata" in step:
                if Path(step["metadata"]["wav_name"]).stem in streams:
                    raise UserError(f"{path} has {step['metadata']['wav_name']} twice. Log each run to a new file.")
                by_id[step["id"]] = streams[Path(step["metadata"]["wav_name"]).stem] = []
            elif "id" in step:
                by_id[step["id"]].append(step)
        for index, source in enumerate(test_set.sources):
            events, done, now = list[Event](), 0.0, 0.0
            for step in streams[Path(str(source.name)).stem]:
                now = 1000 * step["total_audio_processed"]
                done = max(done, now) + 1000 * step["computation_time"]
                del events[len(events) - len(step["deleted_tokens"]) :]
                tokens = step["generated_tokens"]
                texts = (token.replace(WORD_START, " ") if is_split else f" {token}" for token in tokens)
                events += [Event(text, 0, 0, now, 0, 0, done=done) for text in texts]
            events.append(Event("", 0, 0, now, 0, 0, Ending.FOUND))
            record = instance_record(index, source, "", events, unit) | {"source_length": now}
            yield f"{path}, {source.name}", json.dumps(record)
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is no log of simulstream on these recordings: it lacks {error}.") from None


def _checked(place: str, line: str, index: int, evaluation_set: EvaluationSet) -> Instance:
    source = evaluation_set.sources[index]
    expected = source.length
    try:
        instance = json.loads(line)
        units = output_units(instance["prediction"], evaluation_set.measures.latency_unit)
        delays, length = list(map(float, instance["delays"])), float(instance["source_length"])
        elapsed = list(map(float, instance.get("elapsed") or [0] * len(delays)))
    except (ValueError, TypeError, KeyError, AttributeError):
        raise UserError(f"{place}: not a line of SimulEval's {INSTANCES}.") from None
    if instance.get("index", index) != index:
        raise UserError(f"{place} is for source {instance['index']}, not {index}. Sort the lines by their index.")
    if not len(units) == len(delays) == len(elapsed):
        raise UserError(
            f"{place}: {len(delays)} delays for {len(units)} units of output. Give the run's own --eval-latency-unit."
        )
    if not math.isclose(length, expected, abs_tol=_DECODERS_DIFFER * source.is_timed):
        raise UserError(
            f"{place}: its source has the length {length:g}, and that in the test set has {expected:g}. "
            "Give the files that the run translated."
        )
    if evaluation_set.measures.computation_aware and delays and (elapsed == delays or not any(elapsed)):
        raise UserError(f"{place} holds no compute times. Leave out --computation-aware.")
    return {"prediction": instance["prediction"], "delays": delays, "elapsed": elapsed, "source_length": length}


def _sentences(evaluation_set: EvaluationSet, instances: Sequence[Instance]) -> list[dict[str, Any]]:
    """Resegment the talks of a log, or else take each line as one sentence. The references are the test set's."""
    if evaluation_set.talks:
        return resegment(instances, evaluation_set.talks, evaluation_set.measures.latency_unit)
    return [
        line | {"reference": reference, "emission_cu": line["delays"], "emission_ca": line["elapsed"]}
        for line, reference in zip(instances, evaluation_set.references, strict=True)
    ]


def unseen_lines(evaluation_set: EvaluationSet, seen: Path) -> list[int]:
    """Return the places of the sentences whose source, spacing aside, is no line of the file `seen`."""
    if evaluation_set.talks or evaluation_set.measures.unit == SECONDS:
        raise UserError("--leave-out compares lines of text, so it takes neither talks nor timed sources.")
    texts = [source.text for source in evaluation_set.sources]
    found = set(texts).intersection(" ".join(line.split()) for line in iter_lines(seen))
    kept = [place for place, text in enumerate(texts) if text not in found]
    if not kept:
        raise UserError(f"every source is a line of {seen}, so nothing is left to score.")
    logger.info("left out %d of %d sentences, whose source is in %s", len(texts) - len(kept), len(texts), seen)
    return kept


def score_runs(
    runs: Sequence[LoggedRun], evaluation_set: EvaluationSet, heard: Mapping[Path, Sequence[str]] | None = None
) -> tuple[list[ScoredRun], str]:
    """Score all `runs` in one form of text, which each of their models can write. Return the signature too.

    If they were spoken, `heard` holds what a recogniser makes of that, by each run's folder.
    """
    measures, unit = evaluation_set.measures, evaluation_set.measures.latency_unit
    form = TextForm.PLAIN if measures.transcribes else TextForm.of_references(evaluation_set.references)
    for run in runs:
        sentences = run.sentences()
        outputs, references = ([sentence[key] for sentence in sentences] for key in ("prediction", "reference"))
        check_comparable(outputs, run.folder, references, "--references")
        form = max(form, TextForm.of_outputs(outputs, references) if run.form is None else run.form)
    scorer, scored = Scorer(measures, form), []
    for run in runs:
        scores = scorer(sentences := run.sentences())
        scores |= {name: resampled_ratio(run_metric(name, command, sentences)) for name, command in measures.metrics}
        if measures.transcribes:
            scores["wer"] = resampled_ratio(word_errors(sentences, measures.transcribes, unit))
        if heard:
            pairs = zip(heard[run.folder], sentences, strict=True)
            said = [{"prediction": text, "reference": one["reference"], "source_length": 0} for text, one in pairs]
            scores["asr_bleu"] = Scorer(measures, TextForm.PLAIN)(said)["bleu"]
        scored.append(ScoredRun(run.curve, run.setting, run.folder, scores))
    return scored, scorer.signature


def advise_holding_stops(runs: Sequence[LoggedRun], latency_unit: str) -> None:
    """Name those of the `runs` in which most writes before a sentence's end finished with a stop."""
    curves = []
    for run in runs:
        stops = []
        for sentence in run.sentences():
            for delay, units in _writes(sentence, latency_unit):
                if 0 < delay < sentence.get("source_length", 0):
                    stops.append(units[-1].endswith(tuple(STOPS)))
        if len(stops) >= _FEWEST_WRITES and 2 * sum(stops) > len(stops):
            curves.append(run.curve)
    if curves:
        logger.warning(
            "the model ends most unfinished sentences with a full stop, which is then written, under: %s. That can "
            "cost several BLEU. Try --mt-hold-stop on validation data, and give all policies the same choice.",
            "; ".join(dict.fromkeys(curves)),
        )


def write_sentences(folder: Path, sentences: Sentences, test_set: EvaluationSet) -> None:
    """Write them as plain text. Those of recordings are logged with their sound too, for `divslt human create`."""
    _write(folder / "output.txt", (sentence["prediction"] for sentence in sentences))
    if test_set.sources[0].recording:
        times = [[[cut.offset / 1000, (cut.offset + cut.duration) / 1000] for cut in talk] for talk in test_set.talks]
        talks = zip(test_set.sources, times or [[list[float]()]] * len(sentences), strict=True)
        sounds = [{"source": [realpath(str(one.recording))], "stretch": cut} for one, cuts in talks for cut in cuts]
        lines = (sentence | sounds[index] | {"index": index} for index, sentence in enumerate(sentences))
        _write(folder / "sentences.log", map(json.dumps, lines))


def heard_back(folder: Path, sentences: Sentences, test_set: EvaluationSet, speaker: Speaker, device: str) -> list[str]:
    """Speak each sentence as it was written, unless a point's `folder` has that, and return what Whisper hears."""
    folder /= Path(speaker.name).name
    paths, unit = [folder / f"wavs/{index}.wav" for index in range(len(sentences))], test_set.measures.latency_unit
    if not (folder / "heard.txt").exists():
        space = " " * (unit == "word")
        for sentence, path in zip(sentences, paths, strict=True):
            writes = [(time, "".join(space + word for word in words)) for time, words in _writes(sentence, unit)]
            events = [Event(text, 0, 0, max(time, 0), 0, 0) for time, text in writes]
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


def _writes(sentence: dict[str, Any], unit: str) -> list[tuple[float, list[str]]]:
    """Return the words or characters that were written together, each group after its delay."""
    timed = zip(sentence.get("emission_cu", []), output_units(sentence["prediction"], unit), strict=True)
    return [(delay, [text for _, text in group]) for delay, group in groupby(timed, lambda pair: pair[0])]


def _write(path: Path, lines: Iterable[str]) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
