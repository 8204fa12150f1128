"""wait-k (Ma et al. 2019): fairseq's Transformer with a one-way encoder, where step t sees k + t - 1 source tokens.

The weights have the plain Transformer's names, so `--finetune-from-model` can start from a full-sentence model.
"""

import argparse
import math
from typing import Any

import torch
from fairseq.models import register_model, register_model_architecture, transformer
from torch import Tensor

from fairseq_divslt.errors import UserError
from fairseq_divslt.storage.manifests import check_version

_VERSION = 1  # of the checkpoints, among whose options it is stored
_Call = tuple[tuple[Any, ...], dict[str, Any]]


def _with_diagonal_mask(module: Any, args: Any, kwargs: dict[str, Any], seen_first: int = 1) -> _Call:
    """Add to an attention module's `kwargs` a mask under which query i sees the first `seen_first` + i keys."""
    query, key = kwargs["query"], kwargs["key"]
    return (), {**kwargs, "attn_mask": query.new_full((len(query), len(key)), -math.inf).triu(seen_first)}


class OneWayEncoder(transformer.TransformerEncoderBase):
    """An encoder in which a token sees only those up to itself, so that later words change no earlier state.

    The masks go in through hooks, as fairseq's encoder and decoder pass none to these attention modules.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        for layer in self.layers:
            layer.can_use_fastpath = False  # in fairseq 0.12.2, a fused path would go round the hook
            layer.self_attn.register_forward_pre_hook(_with_diagonal_mask, with_kwargs=True)

    def forward(self, src_tokens: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Encode `src_tokens`. The masks count from a sentence's start, so its padding is first moved to its end."""
        order = (src_tokens == self.padding_idx).byte().argsort(dim=1, stable=True)
        return super().forward(src_tokens.gather(1, order), *args, **kwargs)


class WaitKDecoder(transformer.TransformerDecoderBase):
    """A decoder whose first step sees `k` source tokens, and each later step one more.

    With `multi_path`, training draws k anew for each batch, so that one model serves every k.
    """

    def __init__(self, k: int, multi_path: bool, *args: Any) -> None:
        super().__init__(*args)
        self.k, self._multi_path, self._seen_first = k, multi_path, k
        for layer in self.layers:
            layer.encoder_attn.register_forward_pre_hook(self._mask, with_kwargs=True)

    def _mask(self, module: Any, args: Any, kwargs: dict[str, Any]) -> _Call:
        return _with_diagonal_mask(module, args, kwargs, self._seen_first)

    def extract_features(
        self, prev_output_tokens: Tensor, encoder_out: Any, incremental_state: Any = None, **kwargs: Any
    ) -> Any:
        """Compute the decoder's states as fairseq does, but hide from each step the source that it has not read."""
        k = self.k
        if self._multi_path and self.training:  # Elbayad et al. 2020: uniform, up to the whole source
            k = int(torch.randint(len(encoder_out["encoder_out"][0]), ())) + 1
        self._seen_first = k if incremental_state is None else k + prev_output_tokens.size(1) - 1
        return super().extract_features(prev_output_tokens, encoder_out, incremental_state, **kwargs)


@register_model("wait_k_transformer")
class WaitKTransformer(transformer.TransformerModel):
    """The model behind `--arch wait_k_transformer`. It takes all of the plain Transformer's flags."""

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        """Add --wait-k and --multi-path to the Transformer's flags."""
        super().add_args(parser)
        parser.add_argument("--wait-k", type=int, metavar="K", help="source tokens before the first target token")
        parser.add_argument(
            "--multi-path",
            action="store_true",
            help="draw k anew for each training batch, so that one model serves every k; validation uses --wait-k",
        )

    @classmethod
    def build_encoder(cls, args: Any, dictionary: Any, embed_tokens: Any) -> OneWayEncoder:
        """Build the one-way encoder."""
        return OneWayEncoder(transformer.TransformerConfig.from_namespace(args), dictionary, embed_tokens)

    @classmethod
    def build_decoder(cls, args: Any, dictionary: Any, embed_tokens: Any) -> WaitKDecoder:
        """Check the options of wait-k, and build its decoder."""
        check_version(args.divslt_version, _VERSION, "the checkpoint")
        if args.wait_k < 1:
            raise UserError("--arch wait_k_transformer needs a --wait-k of at least 1.")
        if args.cross_self_attention or args.no_cross_attention:
            raise UserError("wait-k masks cross-attention. Leave out --cross-self-attention and --no-cross-attention.")
        cfg = transformer.TransformerConfig.from_namespace(args)
        return WaitKDecoder(args.wait_k, args.multi_path, cfg, dictionary, embed_tokens)


@register_model_architecture("wait_k_transformer", "wait_k_transformer")
def _base(args: argparse.Namespace) -> None:
    transformer.base_architecture(args)
    args.divslt_version = getattr(args, "divslt_version", _VERSION)
    args.wait_k, args.multi_path = getattr(args, "wait_k", 0), getattr(args, "multi_path", False)
