"""Translates growing source prefixes with a Hugging Face encoder-decoder or chat model, given its prompt or tags."""

import json
import re
import threading
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.backends.alignment import units_of_pieces
from fairseq_divslt.backends.base import Earlier, Request, TextPrefix, Tokens, too_long
from fairseq_divslt.backends.language_tags import code_of, declared_language, find_tag
from fairseq_divslt.backends.options import FAIRSEQ_ONLY, SOURCE_FIELD, TranslatorOptions
from fairseq_divslt.backends.spelling import REMEMBERED_TEXTS, Spelling, piece_bytes
from fairseq_divslt.backends.text_driver import TextDriver
from fairseq_divslt.backends.transformers.model import TransformersModel
from fairseq_divslt.decoding.decoders import GAP, CausalDecoder, Decoder, as_encoded, padded, unpadded
from fairseq_divslt.decoding.layers import T5_TYPES
from fairseq_divslt.decoding.transformer import PretrainedDecoder, encode_pretrained
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import is_unspaced

_MOST_CHARACTERS = 100  # that a token can stand for, on average
_PAIRED_TAG = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")  # mBART's and NLLB's, for either side
_PROMPT_TAG = re.compile(r">>\w+<<|<2[a-z]{2,3}([_-]\w+)*>")  # Marian's and MADLAD's, which stand before the source
_TRIAL = "Schöne Grüße à tous привет 猫"  # has characters of one, two and three bytes
_RARE = "\U00013000"  # a hieroglyph, which only a vocabulary with every byte can spell

_USUAL_POSITIONS = 512  # T5 has no limit of its own, and was trained on so many
_MOST_POSITIONS = 4096  # a sentence needs no more, and attention's memory grows with the square


class TransformersTokens:
    """The tokenizer of a `model`, checked against the `options`. `most_tokens` bounds an input, prompt and all.

    `start` holds the tokens that an encoder-decoder's output begins with, such as the target language's tag.
    """

    def __init__(self, options: TranslatorOptions, model: TransformersModel, most_tokens: int) -> None:
        tokenizer, generation = model.tokenizer, model.generation
        self._name, self._tokenizer, self._most_tokens = options.checkpoint, tokenizer, most_tokens
        self._is_chat, self._lowercase, self._vocabulary = model.is_chat, options.lowercase, tokenizer.get_vocab()
        self._prompt_tags = [] if model.is_chat else list(filter(_PROMPT_TAG.fullmatch, self._vocabulary))
        self._prompt_lang: str | None = None  # the source's language, if the model's own prompt names it
        self._before, self._after = self._prompt(options, model.config).split(SOURCE_FIELD)
        terms = [source if source == target else f"{source} = {target}" for source, target in options.read_terms()]
        self._terms = f"Use these names and terms: {'; '.join(terms)}\n\n" if terms else ""
        first = generation.decoder_start_token_id
        start = generation.bos_token_id if first is None else first, generation.forced_bos_token_id
        self.start: Tokens = tuple(token for token in start if token is not None)
        self.source_lang, self.target_lang = self._set_languages(options)
        # These stand for no text: ends, padding, language tags, a template's markers.
        self._special = {token for token, entry in tokenizer.added_tokens_decoder.items() if entry.special}
        self._special |= {*tokenizer.all_special_ids, *getattr(tokenizer, "lang_code_to_id", {}).values()}
        self._byte_level = _is_byte_level(tokenizer)
        markers = sorted(filter(None, tokenizer.convert_ids_to_tokens(sorted(self._special))), key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self._lock = threading.Lock()  # a tokenizer changes its own settings as it runs
        self.tokens = lru_cache(REMEMBERED_TEXTS)(self._tokens)
        self.count = lru_cache(REMEMBERED_TEXTS)(lambda text: len(self._encode(self._as_text(text), False)))
        self.units = lru_cache(REMEMBERED_TEXTS)(self._units)
        self.overhead = len(self.tokens("x")) - self.count("x")
        self._unknown = tokenizer.unk_token_id
        self._lacks = lru_cache(REMEMBERED_TEXTS)(lambda character: self._unknown in self._encode(character, False))

    def after(self, earlier: Earlier, text: str) -> Tokens:
        """Return a chat model's input for `text`, after as many of the `earlier` sentences as there is room for."""
        inputs = (self._chat(earlier[first:], text) for first in range(len(earlier)))
        return next((tokens for tokens in inputs if len(tokens) <= self._most_tokens), self.tokens(text))

    def unreadable(self, text: str) -> set[int]:
        """Return the places of the characters of `text` that the tokenizer turns into its unknown token."""
        has_some = self._unknown in self.tokens(text)
        return {place for place, character in enumerate(text if has_some else "") if self._lacks(character)}

    def spelling(self, size: int, ends: Collection[int]) -> Spelling:
        """Return how the first `size` tokens are spelled, if on a trial that agrees with the tokenizer's `decode`."""
        pieces = [b""] * size
        for piece, token in (getattr(self._tokenizer, "target_encoder", None) or self._vocabulary).items():
            if token < size and token not in self._special:
                pieces[token] = piece_bytes(piece, self._byte_level)
        spelling = Spelling(pieces, ends, self._unknown if self._lacks(_RARE) else None)
        trial = [token for token in self._encode(_TRIAL, False) if token < size and token not in self._special]
        decoded = self._tokenizer.decode(trial, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if spelling.text(trial).split() != decoded.split():
            raise UserError(
                f"{self._name} cannot translate simultaneously: its tokenizer, {type(self._tokenizer).__name__}, "
                "is neither SentencePiece nor a byte-level BPE."
            )
        return spelling

    def _prompt(self, options: TranslatorOptions, config: Any) -> str:
        """Return the prompt that is given, or else that which T5's configuration has for the two languages."""
        if options.prompt is None and (self._is_chat or config.model_type in T5_TYPES) and not self._prompt_tags:
            task = f"translation_{code_of(options.source_lang) or 'en'}_to_{code_of(options.target_lang)}"
            if prefix := (getattr(config, "task_specific_params", None) or {}).get(task, {}).get("prefix"):
                self._prompt_lang = code_of(options.source_lang) or "en"
                return f"{prefix}{SOURCE_FIELD}"
            example = "Translate into German: {source}" if self._is_chat else "translate English to German: {source}"
            raise UserError(
                f'{self._name} must be told what to do: give, for example, --mt-prompt "{example}". '
                'For a model that was trained without a prompt, give --mt-prompt "{source}".'
            )
        if self._is_chat and not self._tokenizer.chat_template:
            raise UserError(f"{self._name} is neither an encoder-decoder nor a chat model: it has no chat template.")
        return options.prompt or SOURCE_FIELD

    def _set_languages(self, options: TranslatorOptions) -> tuple[str | None, str | None]:
        """Put the language tags where the model expects them, and return the codes of the two languages."""
        tokenizer, name, source, target = self._tokenizer, self._name, options.source_lang, options.target_lang
        source = source or self._prompt_lang
        if hasattr(tokenizer, "set_src_lang_special_tokens"):  # mBART, M2M-100 and NLLB tag both sides
            tags = getattr(tokenizer, "lang_code_to_id", None)
            tags = tags or {tag: token for tag, token in self._vocabulary.items() if _PAIRED_TAG.fullmatch(tag)}
            usual = next((tag for tag, token in tags.items() if token in self.start), None)
            tokenizer.src_lang = source = find_tag(source, tags, "--mt-source-lang", name)
            target = find_tag(target or usual, tags, "--mt-target-lang", name)
            tag_alone = type(tokenizer).__name__ in ("MBartTokenizer", "MBartTokenizerFast")  # not so mBART-50
            self.start = (tags[target],) if tag_alone else (tokenizer.eos_token_id, tags[target])
            return code_of(source), code_of(target)
        source = declared_language(source, getattr(tokenizer, "source_lang", None), "--mt-source-lang", name)
        tags = self._prompt_tags
        if tags and not any(self._before.startswith(tag) for tag in tags):
            target = find_tag(target or (tags[0] if len(tags) == 1 else None), tags, "--mt-target-lang", name)
            self._before = f"{target} {self._before}"
            return source, code_of(target)
        known = None if tags else getattr(tokenizer, "target_lang", None)
        return source, declared_language(target, known, "--mt-target-lang", name)

    def _as_text(self, text: str) -> str:
        """Break up what looks like a special token in the source, so that `</s>` is translated and ends nothing."""
        text = text.lower() if self._lowercase else text
        return self._markers.sub(lambda marker: f"{marker[0][0]} {marker[0][1:]}", text)

    def _encode(self, text: str, with_special: bool) -> Tokens:
        with self._lock:
            return tuple(self._tokenizer(text, add_special_tokens=with_special, verbose=False)["input_ids"])

    def _tokens(self, text: str) -> Tokens:
        """Return the whole input for the source `text`."""
        if len(text) > _MOST_CHARACTERS * self._most_tokens:  # and slow to tokenise
            raise too_long(text, self._most_tokens, self._name)
        tokens = self._chat((), text) if self._is_chat else self._encode(self._prompted(text), True)
        if len(tokens) > self._most_tokens:
            raise too_long(text, self._most_tokens, self._name)
        return tokens

    def _prompted(self, text: str) -> str:
        return self._before + self._as_text(text) + self._after

    def _chat(self, earlier: Earlier, text: str) -> Tokens:
        """Lay out a conversation that starts with the terms, and in which the `earlier` sentences were translated."""
        said = [turn for source, target in earlier for turn in (self._prompted(source), self._as_text(target))]
        turns = [{"role": "assistant" if n % 2 else "user", "content": turn} for n, turn in enumerate(said)]
        turns.append({"role": "user", "content": self._prompted(text)})
        turns[0]["content"] = self._as_text(self._terms) + turns[0]["content"]
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return self._encode(self._tokenizer.apply_chat_template(turns, **options), False)

    def _units(self, source: TextPrefix) -> Sequence[int | None]:
        """Return the unit that each token of an encoder's input is part of, or None for the prompt's and the tags."""
        tokens, unknown = self.tokens(source.text), self._unknown
        names = self._tokenizer.convert_ids_to_tokens(list(tokens))
        if getattr(self._tokenizer, "separate_vocabs", False):  # Marian's tokenizer then names the target's tokens
            names = list(map({token: name for name, token in self._tokenizer.encoder.items()}.get, tokens))
        pieces = [
            "" if token in self._special else piece_bytes(name, self._byte_level).decode(errors="ignore")
            for token, name in zip(tokens, names, strict=True)
        ]
        units = units_of_pieces(pieces, source, self._before, self._after)
        return [None if t in self._special and t != unknown else unit for t, unit in zip(tokens, units, strict=True)]


def _is_byte_level(tokenizer: Any) -> bool:
    """Tell whether the `tokenizer` writes each byte as a printable character, as GPT-2's does."""
    decoder = getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)
    described = json.loads(decoder.__getstate__()) if decoder is not None else {}
    return any(step.get("type") == "ByteLevel" for step in described.get("decoders", [described]))


class TransformersBackend(TextDriver):
    """Searches with a model of transformers. Its options are checked at once, and `to` reads its weights."""

    def __init__(self, options: TranslatorOptions, model: TransformersModel) -> None:
        options.refuse(FAIRSEQ_ONLY, "a Hugging Face model, which brings its own tokenizer")
        self.options, self.model = options, model
        config, self.told_of = model.text_config, ("terms", "context") * model.is_chat
        self._positions = min(getattr(config, "max_position_embeddings", None) or _USUAL_POSITIONS, _MOST_POSITIONS)
        most = self._positions // 2 if model.is_chat else self._positions  # a chat model's output needs room too
        self._tokens = TransformersTokens(options, model, most)
        self.most_source_tokens = most - self._tokens.overhead
        self.source_lang, self.writes_spaces = self._tokens.source_lang, not is_unspaced(self._tokens.target_lang or "")
        self.special, self.no_repeat_ngram = model.special_tokens(), model.generation.no_repeat_ngram_size or 0
        separate = not getattr(config, "share_encoder_decoder_embeddings", True)
        size = config.decoder_vocab_size if separate else config.vocab_size
        self.spelling = self._tokens.spelling(size, self.special.ends)
        self.has_attention = not model.is_chat
        if self.has_attention:
            layers = getattr(config, "num_decoder_layers", None) or config.decoder_layers
            self._layer = options.attention_layer_of(layers)
        else:
            options.refuse(["attention_layer"], "a chat model, which has no cross-attention")
        self._ready_for: tuple[torch.device, str] | None = None

    def to(self, device: torch.device, precision: str | None = None) -> None:
        wanted = device, precision or self.options.precision
        if wanted != self._ready_for:
            self._network = self.model.load(*wanted)
            self._ready_for = wanted
            super().to(device)

    def source_tokens(self, text: str) -> Tokens:
        return self._tokens.tokens(text)

    def _input(self, request: Request) -> tuple[Tokens, int]:
        source, length = super()._input(request)
        earlier = request.source.earlier
        return self._tokens.after(earlier, request.source.text) if earlier else source, length

    def source_units(self, source: TextPrefix) -> Sequence[int | None]:
        return self._tokens.units(source)

    def count_tokens(self, text: str) -> int:
        return self._tokens.count(text)

    def unreadable(self, text: str) -> Collection[int]:
        return self._tokens.unreadable(text)

    def identity(self) -> dict[str, Any]:
        return self.options.as_values() | {"mt_checkpoint": self.model.version()}

    def files(self) -> list[Path]:
        return self.model.folders

    def _start(self, source: Tokens) -> Tokens:
        return source if self.model.is_chat else self._tokens.start

    def _most_output(self, source: Tokens) -> int:
        return self._positions - len(self._start(source))

    def _encode(self, sources: Sequence[Tokens]) -> Sequence[Any]:
        if self.model.is_chat:
            return sources
        return unpadded(encode_pretrained(self._network.encoder, padded(sources, GAP, self.device)), sources)

    def _decoder(self, requests: Sequence[Request], encodings: Sequence[Any], attention: bool) -> Decoder:
        if self.model.is_chat:
            penalty = self.model.generation.repetition_penalty or 1.0
            return CausalDecoder(self._network, len(requests), self.device, penalty)
        layer = self._layer if attention else None
        return PretrainedDecoder(self._network.decoder, as_encoded(encodings), attention_layer=layer)
