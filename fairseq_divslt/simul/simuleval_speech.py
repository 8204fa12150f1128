"""Sets SimulEval up for `--source-type speech`, where its own loader sends the sound, and for speech as the output."""

import argparse
import re
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU
from simuleval.data.dataloader.s2t_dataloader import SpeechToTextDataloader
from simuleval.data.segments import TextSegment
from simuleval.evaluator.instance import INSTANCE_TYPE_DICT, SpeechToTextInstance
from simuleval.evaluator.scorers.quality_scorer import QualityScorer, register_quality_scorer

from fairseq_divslt.metrics.text_forms import TextForm
from fairseq_divslt.simul.sources.base import Source
from fairseq_divslt.simul.sources.speech import SoundSource
from fairseq_divslt.simul.sweep.further import transcribe
from fairseq_divslt.storage.files import read_lines
from fairseq_divslt.storage.lists import LIST_SUFFIXES, read_list

LATENCY_METRICS = ["AL", "LAAL", "AP", "DAL"]  # SimulEval's, without ATD: see check_evaluation


def listed_sounds(path: Path) -> list[Source]:
    """Read a list of recordings. SimulEval's paths start from the current folder, and ours from the list's."""
    names = [name.strip() for name in read_lines(path)] if path.suffix.lower() in LIST_SUFFIXES else [str(path)]
    files = list(map(Path, filter(None, names)))
    if not all(map(Path.is_file, files)):
        files = [file for _, file in read_list(path, "recording")]
    return [SoundSource(file, str(file)) for file in files]


def speech_loader(args: argparse.Namespace, references: list[str] | None) -> SpeechToTextDataloader:
    """Return SimulEval's own loader. For speech as the output, make the default metrics those that suit it."""
    INSTANCE_TYPE_DICT["speech-text"] = _WordJoiningInstance
    if args.target_type == "speech":
        args.quality_metrics = ["ASR_BLEU" if name == "BLEU" else name for name in args.quality_metrics]
        register_quality_scorer("ASR_BLEU")(_AsrBleu)
        if args.latency_metrics == LATENCY_METRICS:
            args.latency_metrics = ["StartOffset", "EndOffset"]
    files = [str(sound.name) for sound in listed_sounds(Path(args.source))]
    return SpeechToTextDataloader(files, references or [None] * len(files))


class _WordJoiningInstance(SpeechToTextInstance):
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
