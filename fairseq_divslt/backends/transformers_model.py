"""Opens a Hugging Face model's files. No code from its repository is run."""

import hashlib
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.decoding.constraints import SpecialTokens
from fairseq_divslt.decoding.linear import make_ready
from fairseq_divslt.decoding.pretrained import GAP
from fairseq_divslt.decoding.pretrained_layers import MODEL_TYPES, EncoderDecoder
from fairseq_divslt.decoding.screening import OutputScreen, screen_for
from fairseq_divslt.errors import UserError

logger = logging.getLogger(__name__)

# Chat models that only call their linear layers, so that packed ones can take their place.
_PACKED_TYPES = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3")
_MODEL_FILES = (".safetensors", ".bin", ".json", ".model", ".spm", ".txt", ".jinja")
# The generation settings that would change a greedy search and that we do not apply, with their neutral values.
_NOT_APPLIED = {
    "min_length": 0,
    "min_new_tokens": 0,
    "sequence_bias": None,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
}


class TransformersModel:
    """The configuration, the tokenizer and the generation settings of the model `name`. `load` reads its weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        with self._loading() as transformers:
            self.config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self.is_chat = not self.config.is_encoder_decoder
            if not (self.is_chat or self.config.model_type in MODEL_TYPES):
                raise UserError(
                    f"{name} is a {self.config.model_type} model. The encoder-decoders that can translate "
                    f"simultaneously are {', '.join(MODEL_TYPES)} (which includes NLLB)."
                )
            self.tokenizer = load_tokenizer(transformers, name)
            self.folder = Path(transformers.utils.cached_file(name, "config.json")).parent
            try:
                self.generation = transformers.GenerationConfig.from_pretrained(name)
            except OSError:  # older models keep these settings in config.json
                stored, _ = transformers.PretrainedConfig.get_config_dict(name)
                self.generation = transformers.GenerationConfig.from_dict(stored, _from_model_config=True)
        self.text_config = self.config.get_text_config() if self.is_chat else self.config

    def load(self, device: torch.device, precision: str, is_greedy: bool) -> tuple[Any, OutputScreen | None]:
        """Return the network, ready to decode on `device`, and a screen for its output if greedy search gains by one.

        The network is an `EncoderDecoder`, or a chat model as it is.
        """
        dtype = torch.float32 if device.type == "cpu" or precision == "int8" else getattr(torch, precision)
        with self._loading() as transformers:
            kind = transformers.AutoModelForCausalLM if self.is_chat else transformers.AutoModelForSeq2SeqLM
            model, report = kind.from_pretrained(
                self.name, dtype=dtype, trust_remote_code=False, output_loading_info=True
            )
            if report["missing_keys"]:  # transformers would fill them with random numbers
                raise ValueError(f"it lacks the weights of {min(report['missing_keys'])}")
        if self.is_chat:
            return make_ready(model, device, precision, pack=self.config.model_type in _PACKED_TYPES), None
        model = EncoderDecoder(model)  # this frees the layers that it has joined
        screen = screen_for(model.decoder.get_submodule("output_layer"), device, precision) if is_greedy else None
        return make_ready(model, device, precision), screen

    def special_tokens(self) -> SpecialTokens:
        """Return the tokens that end a sentence and those that are suppressed, as `generate` would find them."""
        settings = self.generation
        ends = self.tokenizer.eos_token_id if settings.eos_token_id is None else settings.eos_token_id
        if ends is None:
            raise UserError(f"{self.name} names no token that ends its output: set eos_token_id in its configuration.")
        ends = tuple(ends) if isinstance(ends, list) else (ends,)
        words = settings.bad_words_ids or []
        never = [*(settings.suppress_tokens or ()), *(word[0] for word in words if len(word) == 1)]
        neutral = _NOT_APPLIED | ({} if self.is_chat else {"repetition_penalty": 1})
        ignored = [name for name, value in neutral.items() if getattr(settings, name, None) not in (None, value)]
        if ignored := ignored + ["bad_words_ids of several tokens"] * any(len(word) > 1 for word in words):
            logger.warning("%s sets %s for generating, which is not applied here.", self.name, " and ".join(ignored))
        return SpecialTokens(ends, GAP, tuple(never), tuple(settings.begin_suppress_tokens or ()), unknown=None)

    def version(self) -> str:
        """Return what pins the weights: the hub's commit, or a checksum of the folder's files."""
        if not Path(self.name).is_dir() and re.fullmatch(r"[0-9a-f]{40}", self.folder.name):
            return f"commit {self.folder.name}"
        digest = hashlib.sha256()
        for path in sorted(self.folder.iterdir()):
            if path.is_file() and path.suffix in _MODEL_FILES:
                digest.update(path.name.encode())
                with path.open("rb") as file:
                    while block := file.read(1 << 20):
                        digest.update(block)
        return digest.hexdigest()

    @contextmanager
    def _loading(self) -> Iterator[Any]:
        what = "a translation model" if Path(self.name).is_dir() else "a translation model (it is no file or folder)"
        with loading_pretrained(what, self.name, "google-t5/t5-small") as transformers:
            yield transformers
