"""The SimulEval agent."""

import argparse
from pathlib import Path
from typing import Any

from simuleval.agents import TextToTextAgent
from simuleval.agents.actions import Action, ReadAction, WriteAction

import fairseq_divslt
from fairseq_divslt.simul.arguments import add_segmenter_arguments, build_segmenter
from fairseq_divslt.simul.evaluation_checks import check_evaluation
from fairseq_divslt.simul.stream import ChunkStream
from fairseq_divslt.simul.translator import Translator, TranslatorOptions
from fairseq_divslt.text.tokenisers import TOKENISERS


class ChunkAgent(TextToTextAgent):
    """Takes raw text, and writes each chunk's detokenised translation as soon as the chunk ends."""

    def __init__(self, args: argparse.Namespace) -> None:
        fairseq_divslt.register()
        self._translator = Translator(
            TranslatorOptions(
                checkpoint=args.mt_checkpoint,
                data=args.mt_data,
                source_tokeniser=args.mt_source_tokenizer,
                target_tokeniser=args.mt_target_tokenizer,
                sentencepiece=args.mt_sentencepiece,
                bpe_codes=args.mt_bpe_codes,
                lowercase=args.mt_lowercase,
                beam=args.mt_beam,
                length_penalty=args.mt_lenpen,
                max_length_a=args.mt_max_len_a,
                max_length_b=args.mt_max_len_b,
            )
        )
        check_evaluation(args, self._translator.settings)
        self._stream = ChunkStream(self._translator, build_segmenter(args, self._translator.source))
        super().__init__(args)  # last, because it calls `reset`

    @staticmethod
    def add_args(parser: argparse.ArgumentParser) -> None:
        """Every name differs from SimulEval's own, which it would replace in silence."""
        defaults = TranslatorOptions
        add = parser.add_argument_group("translation model").add_argument
        add("--mt-checkpoint", type=Path, required=True, metavar="CKPT", help="any fairseq Transformer")
        add("--mt-data", type=Path, metavar="DATA_BIN", help="its data-bin (default: the one it was trained on)")
        add("--mt-source-tokenizer", choices=TOKENISERS, help="default: as the data-bin says, else none")
        add("--mt-target-tokenizer", choices=TOKENISERS, help="default: as the data-bin says, else none")
        add("--mt-sentencepiece", type=Path, metavar="MODEL", help="its SentencePiece model (default: the data-bin's)")
        add("--mt-bpe-codes", type=Path, metavar="CODES", help="its subword-nmt codes")
        add("--mt-lowercase", action="store_true", help="lower-case the source")
        add("--mt-beam", type=int, default=defaults.beam, help="beam size (%(default)s)")
        add("--mt-lenpen", type=float, default=defaults.length_penalty, help="length penalty (%(default)s)")
        add("--mt-max-len-a", type=float, default=defaults.max_length_a, metavar="A", help="see B (%(default)s)")
        add(
            "--mt-max-len-b",
            type=int,
            default=defaults.max_length_b,
            metavar="B",
            help="chunks of n source tokens in all yield at most A * n + B tokens (%(default)s)",
        )
        add_segmenter_arguments(parser)
        parser.set_defaults(latency_metrics=["AL", "LAAL", "AP", "DAL"])  # without ATD: see check_evaluation

    def to(self, device: str, *args: Any, fp16: bool = False, **kwargs: Any) -> None:
        self.device = device
        self._translator.model.to(device)
        if fp16:
            self._translator.model.half()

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
            written.append(self._stream.finish())
        text = " ".join(filter(None, written))
        return WriteAction(text, finished) if text or finished else ReadAction()
