"""Opens a Hugging Face model's files. No code from its repository is run."""

import hashlib
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from fairseq_divslt.compat.pretrained import load_tokenizer, loading_pretrained
from fairseq_divslt.decoding.decoders import GAP, decodes_in_steps
from fairseq_divslt.decoding.layers import MODEL_TYPES, EncoderDecoder, make_ready
from fairseq_divslt.decoding.search import SpecialTokens
from fairseq_divslt.errors import UserError, import_extra, logger

# Chat models that only call their linear layers, so that packed ones can take their place.
_PACKED_TYPES = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3")
_MODEL_FILES = (".safetensors", ".bin", ".json", ".model", ".spm", ".txt", ".jinja")
# The generation settings that would change a greedy search and that we do not apply, with their neutral values.
_NOT_APPLIED = {"sequence_bias": None, "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0}


class TransformersModel:
    """The configuration, the tokenizer and the generation settings of the model `name`. `load` reads its weights.

    If `name` is an adapter, such as LoRA's, then all but its own weights and any tokenizer come from its base model.
    """

    def __init__(self, name: str) -> None:
        self.name = self._base = tokenizer = name
        with self._loading() as transformers:
            self._adapter = transformers.utils.find_adapter_config_file(name)
            if self._adapter:
                self._base = import_extra("peft", "lora").PeftConfig.from_pretrained(name).base_model_name_or_path
                if not self._base:
                    raise ValueError("its adapter_config.json names no base_model_name_or_path")
                tokenizer = name if Path(self._adapter).with_name("tokenizer_config.json").exists() else self._base
        with self._loading(self._base) as transformers:
            self.config = transformers.AutoConfig.from_pretrained(self._base, trust_remote_code=False)
            self.is_chat = not self.config.is_encoder_decoder
            if not (self.is_chat or self.config.model_type in (*MODEL_TYPES, "whisper")):
                raise UserError(
                    f"{name} is a {self.config.model_type} model. The encoder-decoders that can translate "
                    f"simultaneously are {', '.join(MODEL_TYPES)} (which includes NLLB), and Whisper."
                )
            self.tokenizer = load_tokenizer(transformers, tokenizer)
            configs = transformers.utils.cached_file(self._base, "config.json"), self._adapter
            self.folders = [Path(config).parent for config in configs if config]
            try:
                self.generation = transformers.GenerationConfig.from_pretrained(self._base)
            except OSError:  # older models keep these settings in config.json
                stored, _ = transformers.PretrainedConfig.get_config_dict(self._base)
                self.generation = transformers.GenerationConfig.from_dict(stored, _from_model_config=True)
        self.text_config = self.config.get_text_config() if self.is_chat else self.config

    def load(self, device: torch.device, precision: str) -> Any:
        """Return the network, ready to decode on `device`: an `EncoderDecoder`, or a chat model as it is."""
        # A chat model is large enough to be read in its precision. `make_ready` converts the others layer by layer.
        is_large = self.is_chat and device.type != "cpu" and precision != "int8"
        dtype = getattr(torch, precision) if is_large else torch.float32
        with self._loading(self._base) as transformers:
            kind = transformers.AutoModelForCausalLM if self.is_chat else transformers.AutoModelForSeq2SeqLM
            kind = transformers.AutoModelForSpeechSeq2Seq if self.config.model_type == "whisper" else kind
            model, report = kind.from_pretrained(
                self._base, dtype=dtype, trust_remote_code=False, output_loading_info=True
            )
            if report["missing_keys"]:  # transformers would fill them with random numbers
                raise ValueError(f"it lacks the weights of {min(report['missing_keys'])}")
        if self._adapter:
            model = self._with_adapter(model)
        if self.is_chat:
            if not decodes_in_steps(model.to(device).eval()):
                raise UserError(
                    f"{self.name} is a {self.config.model_type} model, which does not keep its state as a Transformer "
                    "does. Its translations would be wrong here, so choose a model of another architecture."
                )
            return make_ready(model, device, precision, pack=self.config.model_type in _PACKED_TYPES)
        model = EncoderDecoder(model)  # this frees the layers that it has joined
        return make_ready(model, device, precision)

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
        return " + ".join(map(_version, self.folders))

    def _with_adapter(self, model: Any) -> Any:
        """Return the base `model` with the adapter's weights added to its own."""
        with self._loading(), warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")  # peft would go on without them
            adapted = import_extra("peft", "lora").PeftModel.from_pretrained(model, self.name, torch_device="cpu")
            if not hasattr(adapted.base_model, "merge_and_unload"):
                raise ValueError("only an adapter that can be merged into the weights will do, as LoRA's can")
            return adapted.merge_and_unload()

    @contextmanager
    def _loading(self, name: str | None = None) -> Iterator[Any]:
        name = name or self.name
        what = "a translation model" if name == self.name else f"the base model of {self.name}"
        what += "" if Path(name).is_dir() else " (it is no file or folder)"
        with loading_pretrained(what, name, "google-t5/t5-small") as transformers:
            yield transformers


def _version(folder: Path) -> str:
    if folder.parent.name == "snapshots" and re.fullmatch(r"[0-9a-f]{40}", folder.name):
        return f"commit {folder.name}"
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.suffix in _MODEL_FILES:
            digest.update(path.name.encode())
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
    return digest.hexdigest()
