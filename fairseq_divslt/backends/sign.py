"""A sign model as a back end. It reads the frames or the glosses of a growing sentence."""

import copy
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from fairseq.dataclass.configs import GenerationConfig

from fairseq_divslt.backends.base import OpenSource, Request, Tokens, Unit
from fairseq_divslt.backends.driver import Driver
from fairseq_divslt.backends.options import FAIRSEQ_ONLY, TranslatorOptions, check_top
from fairseq_divslt.backends.spelling import Spacing, Spelling, piece_bytes
from fairseq_divslt.compat.checkpoints import Checkpoint
from fairseq_divslt.corpora.sign.corpus import Extractor
from fairseq_divslt.corpora.sign.new_clips import ClipOpener
from fairseq_divslt.decoding.decoders import Decoder, Encoded
from fairseq_divslt.decoding.generator import Generator
from fairseq_divslt.decoding.search import is_looping
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.media.frames import USUAL_RATE
from fairseq_divslt.media.pauses import MotionMeter
from fairseq_divslt.models.sentence_ends import PoseEnds
from fairseq_divslt.models.sign.base import FrozenDecoder
from fairseq_divslt.models.sign.ctc import best_path
from fairseq_divslt.models.sign.front_ends import Features
from fairseq_divslt.models.sign.frozen_cnn import FrozenCnn
from fairseq_divslt.models.sign.points import reads_face
from fairseq_divslt.models.sign.sentences import start_sentence
from fairseq_divslt.tasks.confidence import confidence, signals
from fairseq_divslt.tasks.sign_search import NOT_GIVEN, SearchConfig, build_search
from fairseq_divslt.text.normalise import is_unspaced
from fairseq_divslt.text.subwords import JOINER
from fairseq_divslt.text.vocabulary import EOS, SPECIALS, UNK, Vocabulary

_PAPER_BEAM, _PAPER_STRENGTH = 5, 0.5


@dataclass(frozen=True)
class Translation:
    """One translation of a clip. It has a `confidence`, from 0 to 1, if the model was validated in training."""

    text: str
    score: float  # the model's mean log-probability a token, in nats
    confidence: float | None = None
    unsure: bool = False


@dataclass(frozen=True, eq=False)
class Encoding:
    """The encoder's output for one prefix, or None while it has no state or has seen no signer.

    `units` holds, for each state, the last unit that it has read, or None for a text model's tag.
    """

    encoded: Encoded | None
    units: Sequence[int | None]

    def __len__(self) -> int:
        return len(self.units)


class SignBackend(Driver):
    """Holds a sign `model`, the `spec` of its corpus, and the `opener` of its pose estimator or frozen encoder."""

    def __init__(self, options: TranslatorOptions) -> None:
        options.refuse(["source_lang", "target_lang", "prompt", *FAIRSEQ_ONLY], "a sign model")
        if options.lowercase:
            raise UserError(f"leave out --mt-lowercase: {options.checkpoint} is a sign model.")
        if ":" in options.checkpoint and not Path(options.checkpoint).exists():
            raise UserError("sign models cannot be joined by ':'. Average them with `divslt export`, or give one.")
        stored = Checkpoint(Path(options.checkpoint))
        if stored.task_config._name != "diverse_sign_translation":
            raise UserError(f"{stored.path} was not trained with --task diverse_sign_translation.")
        model, task = stored.build()
        self.options, self.model, self.spec = options, model, (spec := task.spec)
        self.input, self.lowercases, self.is_continuous = spec.input, spec.normalised, not spec.glosses
        self.unit_text = "signs" if spec.glosses or model.ctc is not None else None
        self.rate: float = spec.frame_rate or USUAL_RATE
        state = task.state.state_dict  # older checkpoints lack some of its entries
        self.longest_clip: int | None = state.get("longest_clip")  # in frames or glosses
        self.clips_start_at_rest = bool(state.get("clips_start_at_rest"))
        self.trims_clips = bool(state.get("trims_clips"))
        self._calibration = state.get("confidence")
        self.sentence_model: Any = None  # finds the ends of sentences, if `divslt export` has put one into the file
        if weights := state.get("sentence_model"):
            self.sentence_model = PoseEnds().eval()
            self.sentence_model.load_state_dict(weights)
        self.most_source_tokens, self.sentence_limit = model.cfg.max_frames - 1, spec.vocabulary.sentence_limit
        self.spelling = _spelling(spec.vocabulary)
        letters = self.spelling.text(range(len(SPECIALS), len(self.spelling))).replace(" ", "")
        is_spaced = spec.vocabulary.stored.get("spaced", True) and not is_unspaced(spec.lang, [letters])
        self.writes_spaces = self.spelling.spacing is Spacing.AFTER or is_spaced
        self.has_attention = model.translates
        self._layer = options.attention_layer_of(model.decoder.attention_layers) if model.translates else None
        self.encodings: dict[Any, Encoding] | None = None  # by input; only the copy from `for_batch` keeps them
        self.to(torch.device("cpu"))

    def to(self, device: torch.device, precision: str | None = None) -> None:
        """Make the model ready on `device`. The precision is that of the decoder."""
        super().to(device)
        self.model.to(device)
        self.opener = ClipOpener(self.spec, self._load_encoder, reads_face(self.spec, self.model.cfg.points))
        self._precision = precision or self.options.precision
        vars(self).pop("_frozen", None)

    def check_translates(self) -> None:
        """Refuse a model that only recognises glosses."""
        if not self.model.translates:
            raise UserError(f"{self.options.checkpoint} only recognises glosses. Give a model that translates them.")

    def open_source(self) -> OpenSource:
        return _SignedSentence(self)

    def for_batch(self) -> "SignBackend":
        """Return a back end that encodes each prefix once, however many streams ask for it."""
        remembering = copy.copy(self)
        remembering.encodings, remembering._frozen = {}, self._frozen
        return remembering

    def alternatives(self, source: Encoding, count: int) -> list[str]:
        """Return the whole sentence's diverse top `count`, as `divslt translate` finds them."""
        return [one.text for one in self.ranked(source.encoded, count)]

    def is_unsure(self, source: Encoding, tokens: Tokens) -> bool:
        return bool(tokens and source.encoded and self._judge(source.encoded, [*tokens, EOS])[1])

    @torch.no_grad()
    def ranked(self, encoded: Encoded | None, top: int, consensus: float | None = None) -> list[Translation]:
        """Return an `encoded` sentence's `top` different translations, best first."""
        search = self.diverse_search(top, consensus)
        found = search.search([self.model], [encoded], [search.max_length_b])[0][:top] if encoded else []
        return [Translation(search.to_text(h.tokens), h.score, *self._judge(encoded, h.tokens)) for h in found]

    def _judge(self, encoded: Any, tokens: list[int]) -> tuple[float | None, bool]:
        if not (curve := self._calibration) or is_looping(tokens[:-1]):  # a model is very sure of its own repeats
            return (0.0, True) if curve else (None, False)
        return confidence(curve, *signals(self.model, encoded, [tokens]))

    def diverse_search(self, top: int, consensus: float | None = None) -> Generator:
        """Return the paper's diverse beam search or, given its diversity as `consensus`, diverse consensus search."""
        check_top(top)
        beam = max(top, _PAPER_BEAM)
        options = GenerationConfig(beam=beam, nbest=top, diverse_beam_strength=_PAPER_STRENGTH)
        options.max_len_b = NOT_GIVEN
        if consensus is None:
            options.diverse_beam_groups = beam
        search = build_search(SearchConfig(consensus=consensus, seed=1), options, self.spec)
        assert search
        return search

    def meter(self, sensitivity: float = 1.0) -> MotionMeter:
        """Return what tells signing from rest. Features are judged by their standard deviations in training."""
        modules = (module for module in self.model.modules() if isinstance(module, Features))
        norm = next((module.norm for module in modules if module.width == self.spec.feature_size), None)
        deviations = None if norm is None else (norm.running_var + norm.eps).sqrt().cpu().numpy()
        return MotionMeter(sensitivity, deviations)

    def known_gloss(self, text: str) -> str | None:
        """Return the model's spelling of the gloss `text`, which may be in another letter case, if it knows it."""
        return self._glosses.get(text) or self._glosses.get(text.casefold())

    def text(self, tokens: Tokens) -> str:
        return self.spec.vocabulary.decode(tokens)

    def identity(self) -> dict[str, Any]:
        """Return the options and the checkpoint, which holds all else."""
        return self.options.as_values() | {"mt_checkpoint": Path(self.options.checkpoint)}

    def files(self) -> list[Path]:
        return [Path(self.options.checkpoint)]

    def source_units(self, source: Encoding) -> Sequence[int | None]:
        return source.units

    @cached_property
    def _frozen(self) -> Any:
        """The decoder as streams use it. Offline translation has a search of its own, and never needs this copy."""
        return FrozenDecoder(self.model.decoder, self.device, self._precision)

    @cached_property
    def _glosses(self) -> dict[str, str]:
        symbols = self.spec.glosses.stored["symbols"]
        return {gloss.casefold(): gloss for gloss in reversed(symbols)} | {gloss: gloss for gloss in symbols}

    def _input(self, request: Request) -> tuple[Encoding, int]:
        return request.source, len(request.source)

    def _most_output(self, source: Encoding) -> int:
        return self.model.max_decoder_positions() - 1 if source.encoded else 0

    def _encode(self, sources: Sequence[Encoding]) -> Sequence[Any]:
        return [source.encoded for source in sources]

    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> Decoder:
        decoder: Decoder = self._frozen.start(encodings, self._layer if attention else None)
        return decoder

    def _load_encoder(self, extractor: Extractor) -> FrozenCnn:
        assert extractor.frame_size
        try:
            return FrozenCnn(self.options.encoder or extractor.source, extractor.frame_size, str(self.device), False)
        except UserError as error:
            raise UserError(
                f"the model's features came from {extractor.describe()}: {error} If it has moved, give --encoder."
            ) from None


class _SignedSentence(OpenSource):
    """Encodes ever longer prefixes of one sentence, and holds the model's cache, if it has one."""

    def __init__(self, backend: SignBackend) -> None:
        self._backend, self._sentence = backend, start_sentence(backend.model)
        self._signs = 0  # that have been recognised

    def prefix(self, units: Sequence[Unit], final: bool) -> Encoding:
        backend = self._backend
        inputs = tuple(unit.value or backend.known_gloss(unit.text) or unit.text for unit in units)
        known = {} if backend.encodings is None else backend.encodings
        if (inputs, final) not in known:
            known[inputs, final] = self._encode(inputs, final)
        return known[inputs, final]

    @torch.no_grad()
    def recognise(self, units: Sequence[Unit]) -> str:
        """Recognise once for each state of the encoder. A sign counts when its spike is over, and then stays."""
        model = self._backend.model
        if not self._backend.is_continuous:
            return super().recognise(units)
        if len(units) % model.encoder.frames_per_step or not (encoded := self.prefix(units, False).encoded):
            return ""
        lprobs = model.gloss_log_probs(encoded)[0]
        new = [spike.symbol for spike in best_path(lprobs) if spike.end_step < len(lprobs)][self._signs :]
        self._signs += len(new)
        return " ".join(model.ctc.glosses.symbols[symbol] for symbol in new)

    def _encode(self, inputs: tuple[Any, ...], final: bool) -> Encoding:
        backend, sentence = self._backend, self._sentence
        if not backend.is_continuous:
            backend.check_length(" ".join(inputs))
        if len(inputs) < len(sentence) or (sentence.ended and not final):  # a segmenter has looked further ahead
            sentence = start_sentence(backend.model)
        if len(inputs) > len(sentence):
            sentence.add(inputs[len(sentence) :])
        if final:
            sentence.finish()
        if final and not sentence.encoded():
            logger.warning("warning: a clip shows no signer, and gets no translation.")
        ends = [frame.end for frame in inputs] if backend.is_continuous else range(1, len(inputs) + 1)
        last = len(inputs) - 1
        units = [None if time is None else min(bisect_left(ends, time), last) for time in sentence.state_times()]
        return Encoding(sentence.encoded(), units)


def _spelling(vocabulary: Vocabulary) -> Spelling:
    """Return how a sign model's tokens spell words, whichever kind of `vocabulary` it has."""
    symbols, silent = vocabulary.symbols[len(SPECIALS) :], [b""] * len(SPECIALS)
    if vocabulary.stored["kind"] == "words":  # a mark counts as a word, and is put in its place afterwards
        pieces = [*silent, *(f"{word.removeprefix(JOINER)} ".encode() for word in symbols)]
        return Spelling(pieces, [EOS], UNK, Spacing.AFTER, lambda text: vocabulary.subwords.join(text.split()))
    byte_level = vocabulary.subwords.join(["a", "Ġ", "b"]) == "a b"  # Ġ is the space of byte-level BPE
    return Spelling([*silent, *(piece_bytes(symbol, byte_level) for symbol in symbols)], [EOS], UNK)
