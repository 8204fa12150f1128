"""Gives SimulEval our sources, through its own registries: characters, timed words and clips as well as words.

With our reader, a file with a byte-order mark, decomposed accents or old line ends, a gzipped file and a pipe all give
what a clean file does. SimulEval's own would misread each in silence. Under `--source-type speech`, its own loader
sends the sound. Its scores are mended here too, where they would mislead.
"""

import argparse
import re
import time
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from sacrebleu.metrics import BLEU
from simuleval.data.dataloader import GenericDataloader, register_dataloader
from simuleval.data.dataloader.s2t_dataloader import SpeechToTextDataloader
from simuleval.data.segments import EmptySegment, TextSegment
from simuleval.evaluator import instance
from simuleval.evaluator.scorers.latency_scorer import LATENCY_SCORERS_DICT, register_latency_scorer
from simuleval.evaluator.scorers.quality_scorer import QualityScorer, SacreBLEUScorer, register_quality_scorer

from fairseq_divslt.backends.base import Backend, Unit
from fairseq_divslt.errors import logger
from fairseq_divslt.metrics.bleu import ORDER, usable_order
from fairseq_divslt.metrics.text_forms import TextForm, check_comparable
from fairseq_divslt.simul.evaluation_checks import are_talks, written_form
from fairseq_divslt.simul.outputs.events import Word, add_words
from fairseq_divslt.simul.outputs.formats import logged_words, source_text
from fairseq_divslt.simul.sources.base import Source, Tick, are_timed
from fairseq_divslt.simul.sources.kinds import source_kind
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.sweep.logged_runs import transcribe
from fairseq_divslt.storage.files import LIST_SUFFIXES, read_lines, read_list

DATALOADER = "fairseq-divslt"

# The agent's back end, by --mt-checkpoint. SimulEval hands a data loader only the flags, and a clip needs its model.
AGENT_BACKENDS: WeakValueDictionary[str, Backend] = WeakValueDictionary()
LATENCY_METRICS = ["AL", "LAAL", "AP", "DAL"]  # SimulEval's, without ATD: see check_evaluation


class SentText(str):
    """A unit or a tick of a `source`, in the form of the text that SimulEval hands to an agent."""

    item: Unit | Tick
    source: Source


@register_dataloader(DATALOADER)
class SourceLoader(GenericDataloader):
    """Reads `--source` as a sweep does."""

    def preprocess_source(self, source: Source) -> Source:
        """Leave `source` as it is, for `StreamInstance` to send."""
        return source

    def preprocess_target(self, target: str | None) -> str | None:
        """Return a reference in the form in which SimulEval logs it."""
        return target if target is None else f"{target}\n"  # as SimulEval's own reader leaves it

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> GenericDataloader:
        """Read the files that `args` name. For timed sources, make SimulEval count in milliseconds."""
        backend = AGENT_BACKENDS[str(args.mt_checkpoint)]
        if args.source_type == "speech":
            loader = speech_loader(args, _references(args, backend) if args.target else None)
            _score_with_and_without_compute_time(args)
            return loader
        sources = source_kind(backend).read_file(Path(args.source), args.read_unit)
        # SimulEval chooses the class by the source's type, and --score-only knows no type but its own.
        instance.INSTANCE_TYPE_DICT["text-text"] = _open_instance
        if are_timed(sources):
            _score_with_and_without_compute_time(args)
        return cls(sources, _references(args, backend) if args.target else [None] * len(sources))


def _references(args: argparse.Namespace, backend: Backend) -> list[str]:
    """Read the references, in the form in which the model writes, and set how SimulEval scores against them."""
    lines, form = read_lines(Path(args.target)), written_form(backend)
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


class StreamInstance(instance.TextOutputInstance):
    """Sends a source's units and ticks one at a time, and logs the agent's words as a sweep does."""

    def reset(self) -> None:
        """Go back to the source's first unit, and set the clock to 0."""
        super().reset()
        self._arriving = self.source.arriving()
        self._words: list[Word] = []
        self._now: float = 0  # in milliseconds or, without times, in units
        self._done = self._sent = 0.0

    @property
    def source_length(self) -> float:
        """Return the milliseconds at which the last unit arrives, or else the number of units."""
        return self.source.length

    @property
    def source_info(self) -> str:
        """Return the source as the text that is logged."""
        return source_text(self.source)

    def send_source(self, segment_size: int) -> TextSegment | EmptySegment:
        """Return the next unit or tick, whatever the `segment_size`, and start timing the agent."""
        item, last = next(self._arriving, (None, True))
        if last:
            next(self._arriving, None)  # closes a clip's file
        if item is None:
            return EmptySegment(finished=True)
        text = SentText(getattr(item, "text", ""))
        text.item, text.source = item, self.source
        self._now, self._sent = self._now + 1 if item.time is None else item.time, time.perf_counter()
        return TextSegment(content=text, finished=last)

    def receive_prediction(self, prediction: TextSegment) -> None:
        """Take the agent's `prediction`, and add the time that it took to the clock."""
        self._done = max(self._done, self._now) + 1000 * (time.perf_counter() - self._sent)
        add_words(self._words, prediction.content or "", self._now, self._done, self.latency_unit == "word")
        self.finish_prediction = prediction.finished
        if prediction.finished:
            self.prediction_list, self.delays, self.elapsed = logged_words(self._words, self.source.is_timed)


def _open_instance(index: int, dataloader: Any, args: argparse.Namespace) -> Any:
    return (StreamInstance if isinstance(dataloader, SourceLoader) else instance.TextToTextInstance)(
        index, dataloader, args
    )


def _score_with_and_without_compute_time(args: argparse.Namespace) -> None:
    """Under --computation-aware, SimulEval 1.1.4 puts the compute time into plain AL too. Give it AL_CA as a metric."""
    if args.computation_aware:
        args.computation_aware = False
        args.latency_metrics = [*args.latency_metrics, *map(_register_aware, args.latency_metrics)]


def _register_aware(metric: str) -> str:
    plain, name = LATENCY_SCORERS_DICT[metric], f"{metric}_CA"
    register_latency_scorer(name)(type(f"{plain.__name__}WithComputeTime", (plain,), {"timestamp_type": "elapsed"}))
    return name


def listed_sounds(path: Path) -> list[Source]:
    """Read a list of recordings. SimulEval's paths start from the current folder, and ours from the list's."""
    names = [name.strip() for name in read_lines(path)] if path.suffix.lower() in LIST_SUFFIXES else [str(path)]
    files = list(map(Path, filter(None, names)))
    if not all(map(Path.is_file, files)):
        files = [file for _, file in read_list(path, "recording")]
    return [SoundSource(file, str(file)) for file in files]


def speech_loader(args: argparse.Namespace, references: list[str] | None) -> SpeechToTextDataloader:
    """Return SimulEval's own loader. For speech as the output, make the default metrics those that suit it."""
    instance.INSTANCE_TYPE_DICT["speech-text"] = _WordJoiningInstance
    if args.target_type == "speech":
        args.quality_metrics = ["ASR_BLEU" if name == "BLEU" else name for name in args.quality_metrics]
        register_quality_scorer("ASR_BLEU")(_AsrBleu)
        if args.latency_metrics == LATENCY_METRICS:
            args.latency_metrics = ["StartOffset", "EndOffset"]
    files = [str(sound.name) for sound in listed_sounds(Path(args.source))]
    no_references: list[Any] = [None] * len(files)
    return SpeechToTextDataloader(files, references or no_references)


class _WordJoiningInstance(instance.SpeechToTextInstance):
    """Joins a mark that is committed after its word to that word, where SimulEval would log a word of its own."""

    def receive_prediction(self, prediction: Any) -> None:
        if not prediction.is_empty and self.prediction_list and self.latency_unit == "word":
            mark, *rest = re.split(r"\s", prediction.content, maxsplit=1)
            self.prediction_list[-1] += mark
            prediction = TextSegment(content="".join(rest), finished=prediction.finished)
        super().receive_prediction(prediction)


class _AsrBleu(QualityScorer):
    """BLEU of what Whisper hears in the spoken output, without case and punctuation."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args

    def __call__(self, instances: dict[int, Any]) -> float:
        args, files = self._args, [Path(one.prediction) for one in instances.values()]
        heard = list(map(TextForm.PLAIN.apply, transcribe(files, args.tts_voice, args.device)))
        references = [TextForm.PLAIN.apply(one.reference) for one in instances.values()]
        return float(BLEU(tokenize=args.sacrebleu_tokenizer).corpus_score(heard, [references]).score)

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> "_AsrBleu":
        return cls(args)
