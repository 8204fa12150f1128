"""Lets Transformers of different sizes share a process, and load under either build of fairseq."""

from collections.abc import Callable
from typing import Any

from fairseq.models.transformer.transformer_config import TransformerConfig
from fairseq.modules import SinusoidalPositionalEmbedding

from fairseq_divslt.compat.patching import replaces


@replaces(TransformerConfig, "__init__")
def _unshare_nested_configs(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    """Every TransformerConfig shares its default `encoder`, `decoder` and `quant_noise`, and so their sizes.

    The default is the class itself in fairseq-fixed, and one instance in 0.12.3.
    """
    original(self, *args, **kwargs)
    for name in ("encoder", "decoder", "quant_noise"):
        default = TransformerConfig.__dataclass_fields__[name].default
        if getattr(self, name) is default:
            setattr(self, name, default() if isinstance(default, type) else type(default)())


@replaces(SinusoidalPositionalEmbedding, "__init__")
def _save_no_placeholder_buffer(original: Callable[..., None], self: Any, *args: Any, **kwargs: Any) -> None:
    """0.12.3 saves and demands an uninitialised buffer that fairseq-fixed lacks, and so refuses its checkpoints."""
    original(self, *args, **kwargs)
    if hasattr(self, "_float_tensor"):
        self.register_buffer("_float_tensor", self._float_tensor, persistent=False)


@replaces(SinusoidalPositionalEmbedding, "_load_from_state_dict")
def _ignore_a_saved_placeholder_buffer(
    original: Callable[..., None], self: Any, state: Any, prefix: str, *args: Any, **kwargs: Any
) -> None:
    state.pop(f"{prefix}_float_tensor", None)
    original(self, state, prefix, *args, **kwargs)
