"""Turns source text into the input of a transformers model, with its prompt, chat template or language tags."""

import re
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fairseq_divslt.backends.alignment import units_of_pieces
from fairseq_divslt.backends.base import REMEMBERED_TEXTS, TextPrefix, Tokens, too_long
from fairseq_divslt.backends.language_tags import code_of, declared_language, find_tag
from fairseq_divslt.backends.options import SOURCE_FIELD, TranslatorOptions
from fairseq_divslt.backends.token_spelling import is_byte_level, piece_bytes, special_ids
from fairseq_divslt.decoding.pretrained_layers import T5_TYPES
from fairseq_divslt.errors import UserError

_MOST_CHARACTERS = 100  # that a token can stand for, on average
_TAG = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}")  # mBART's and NLLB's


class TransformersInput:
    """The input side of a model, checked against the `options`. `most_tokens` bounds an input, prompt and all.

    `start` holds the tokens that an encoder-decoder's output begins with, such as the target language's tag.
    """

    def __init__(self, options: TranslatorOptions, tokenizer: Any, config: Any, generation: Any, most_tokens: int):
        self._name, self._tokenizer, self._most_tokens = options.checkpoint, tokenizer, most_tokens
        self._is_chat, self._lowercase = not config.is_encoder_decoder, options.lowercase
        self._before, self._after = self._prompt(options, config).split(SOURCE_FIELD)
        first = generation.decoder_start_token_id
        start = generation.bos_token_id if first is None else first, generation.forced_bos_token_id
        self.start: Tokens = tuple(token for token in start if token is not None)
        self.source_lang, self.target_lang = self._set_languages(options)
        self._special, self._byte_level = special_ids(tokenizer), is_byte_level(tokenizer)
        markers = sorted(filter(None, tokenizer.convert_ids_to_tokens(sorted(self._special))), key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self._lock = threading.Lock()  # a tokenizer changes its own settings as it runs
        self.tokens = lru_cache(REMEMBERED_TEXTS)(self._tokens)
        self.count = lru_cache(REMEMBERED_TEXTS)(lambda text: len(self._encode(self._as_text(text), False)))
        self.units = lru_cache(REMEMBERED_TEXTS)(self._units)
        self.overhead = len(self.tokens("x")) - self.count("x")

    def _prompt(self, options: TranslatorOptions, config: Any) -> str:
        if options.prompt is None and (self._is_chat or config.model_type in T5_TYPES):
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
        if hasattr(tokenizer, "set_src_lang_special_tokens"):  # mBART, M2M-100 and NLLB tag both sides
            tags = getattr(tokenizer, "lang_code_to_id", None)
            tags = tags or {tag: token for tag, token in tokenizer.get_added_vocab().items() if _TAG.fullmatch(tag)}
            usual = next((tag for tag, token in tags.items() if token in self.start), None)
            tokenizer.src_lang = source = find_tag(source, tags, "--mt-source-lang", name)
            target = find_tag(target or usual, tags, "--mt-target-lang", name)
            tag_alone = type(tokenizer).__name__ in ("MBartTokenizer", "MBartTokenizerFast")  # not so mBART-50
            self.start = (tags[target],) if tag_alone else (tokenizer.eos_token_id, tags[target])
            return code_of(source), code_of(target)
        source = declared_language(source, getattr(tokenizer, "source_lang", None), "--mt-source-lang", name)
        tags = getattr(tokenizer, "supported_language_codes", ())  # Marian may take the target's tag as a prompt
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
        prompted = self._before + self._as_text(text) + self._after
        if self._is_chat:
            prompted = self._tokenizer.apply_chat_template(
                [{"role": "user", "content": prompted}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        tokens = self._encode(prompted, not self._is_chat)
        if len(tokens) > self._most_tokens:
            raise too_long(text, self._most_tokens, self._name)
        return tokens

    def _units(self, source: TextPrefix) -> Sequence[int | None]:
        """Return the unit that each token of an encoder's input is part of, or None for the prompt's and the tags."""
        tokens, unknown = self.tokens(source.text), self._tokenizer.unk_token_id
        names = self._tokenizer.convert_ids_to_tokens(list(tokens))
        if getattr(self._tokenizer, "separate_vocabs", False):  # Marian's tokenizer then names the target's tokens
            names = list(map({token: name for name, token in self._tokenizer.encoder.items()}.get, tokens))
        pieces = [
            "" if token in self._special else piece_bytes(name, self._byte_level).decode(errors="ignore")
            for token, name in zip(tokens, names, strict=True)
        ]
        units = units_of_pieces(pieces, source, self._before, self._after)
        return [None if t in self._special and t != unknown else unit for t, unit in zip(tokens, units, strict=True)]
