"""Opens the back end that `--mt-checkpoint` names."""

import re
from pathlib import Path

from fairseq_divslt.backends.base import Backend, SignModelError, SpeechModelError
from fairseq_divslt.backends.options import TranslatorOptions, import_class
from fairseq_divslt.errors import UserError

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")


def load_backend(options: TranslatorOptions, transcribes: bool = False) -> Backend:
    """Load the model. Its `to` then makes it ready on a device. A recogniser always `transcribes`."""
    backend = _open(options, transcribes)
    offered = ["context"] if options.asr_checkpoint else ["context", "terms"]  # the terms may be for a recogniser
    options.refuse([name for name in offered if name not in backend.told_of], "no chat model")
    return backend


def _open(options: TranslatorOptions, transcribes: bool) -> Backend:
    """Only the library that the model needs is imported."""
    if re.search(r"\.py:\w+$", options.checkpoint):
        return import_class(options.checkpoint, Backend)(options)  # type: ignore[type-abstract]
    if is_pretrained(options.checkpoint):
        from fairseq_divslt.backends.transformers.backend import TransformersBackend
        from fairseq_divslt.backends.transformers.model import TransformersModel
        from fairseq_divslt.backends.transformers.whisper import WhisperBackend

        if (model := TransformersModel(options.checkpoint)).config.model_type == "whisper":
            return WhisperBackend(options, model, transcribes)
        backend: Backend = TransformersBackend(options, model)
    else:
        from fairseq_divslt.backends.fairseq.backend import FairseqBackend

        try:
            backend = FairseqBackend(options)
        except SpeechModelError:
            from fairseq_divslt.backends.fairseq.speech import SpeechToTextBackend

            backend = SpeechToTextBackend(options)
        except SignModelError:
            from fairseq_divslt.backends.sign import SignBackend

            sign = SignBackend(options)
            sign.check_translates()
            return sign
    options.refuse(["encoder"], f"a model of {backend.input}")
    return backend


def is_pretrained(name: str) -> bool:
    """Tell whether `name` is a Hugging Face model's folder or hub name, and not the path of a fairseq checkpoint."""
    path = Path(name)
    if path.is_dir():
        if not any((path / config).is_file() for config in ("config.json", "adapter_config.json")):
            example = min(path.glob("*.pt"), default=path / "checkpoint_best.pt")
            cure = f"For a fairseq model, name a checkpoint such as {example}."
            raise UserError(f"{name} is a folder, but has no config.json as a Hugging Face model does. {cure}")
        return True
    return not path.exists() and path.suffix not in _CHECKPOINT_SUFFIXES and bool(_HUB_NAME.fullmatch(name))
