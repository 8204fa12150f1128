"""The one description of a Transformer's layers, which `transformer` runs, and how each family is laid out in it.

It has fairseq's names. An encoder or a decoder has `layers`, and a last `layer_norm` or None. A layer has, in order:

- `self_attn` and, in a decoder, `encoder_attn`. Each has `num_heads`, `scaling` and `out_proj`. The first projects
  its input with `qkv_proj`, and the second with `q_proj` and `kv_proj`: one product is faster than several.
- `fc1`, `activation_fn` and `fc2`.
- A norm for each of those three parts, before the part if `normalize_before` and else after its residual:
  `self_attn_layer_norm`, `encoder_attn_layer_norm` and `final_layer_norm`.
- In fairseq's decoders, any of the NormFormer options: `c_attn`, `attn_ln`, `ffn_layernorm` and `w_resid`.

Marian, BART, mBART, M2M-100 (which NLLB is too) and Whisper have fairseq's layers. T5's differ in their normalisation,
in an optional gate, and in taking positions as a bias on attention.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_divslt.decoding import native
from fairseq_divslt.errors import UserError

T5_TYPES = ("t5", "mt5")
# By model type: whether a layer normalises before each of its parts, and the row of the first position's embedding.
_BART_TYPES = {"marian": (False, 0), "bart": (False, 2), "mbart": (True, 2), "m2m_100": (True, 2)}
MODEL_TYPES = (*T5_TYPES, *_BART_TYPES)  # those that read text
_LAYOUTS = _BART_TYPES | {"whisper": (True, 0)}


def freeze(model: Any, device: torch.device, precision: str) -> Any:
    """Return a copy of fairseq's `model` that decodes on `device` in `precision`. Its own `forward` no longer works."""
    frozen = copy.deepcopy(model).requires_grad_(False)
    for attention in [module for module in frozen.modules() if hasattr(module, "encoder_decoder_attention")]:
        parts = "qkv" if attention.self_attention else "kv"
        attention.add_module(f"{parts}_proj", joined([attention._modules.pop(f"{part}_proj") for part in parts]))
    return make_ready(frozen, device, precision)


class Stack(nn.Module):
    """An encoder or a decoder. `layers` and `layer_norm` mean what they mean in fairseq."""

    cross_self_attention = False
    output_scale: float  # a decoder's states are multiplied by it before the output layer

    def __init__(self, original: Any, model_type: str) -> None:
        super().__init__()
        self.embed_tokens: Any = getattr(original, "embed_tokens", None)
        if hasattr(original, "conv1"):  # Whisper's encoder reads sound
            self.convolutions = nn.Sequential(original.conv1, nn.GELU(), original.conv2, nn.GELU())
        self.embed_scale: float = original.embed_scale if model_type == "marian" else 1.0  # the others scale their own
        self.layernorm_embedding = getattr(original, "layernorm_embedding", None)
        self.positions: Tensor | None
        if model_type in T5_TYPES:
            self.layers = nn.ModuleList(map(_t5_layer, original.block))
            self.layer_norm = original.final_layer_norm
            self.relative_bias = _RelativeBias(original.block[0].layer[0].SelfAttention)
            self.register_buffer("positions", None)
        else:
            before, first = _LAYOUTS[model_type]
            self.layers = nn.ModuleList(_bart_layer(layer, before) for layer in original.layers)
            self.layer_norm = getattr(original, "layer_norm", None)
            table = original.embed_positions.weights if model_type == "m2m_100" else original.embed_positions.weight
            self.register_buffer("positions", table.detach()[first:])

    def embed(self, tokens: Tensor, steps: Tensor) -> Tensor:
        """Return the first layer's input for `tokens` at the positions `steps`. A negative token is padding."""
        x = self.embed_tokens(tokens.clamp(min=0)) * self.embed_scale
        x = x if self.positions is None else x + self.positions[steps]
        return x if self.layernorm_embedding is None else self.layernorm_embedding(x)


class EncoderDecoder(nn.Module):
    """The encoder, the decoder and the output layer of a transformers `model`, whose weights it takes over."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        config = model.config
        self.encoder = Stack(model.get_encoder(), config.model_type)
        self.decoder = Stack(model.get_decoder(), config.model_type)
        bias = model.final_logits_bias[0] if hasattr(model, "final_logits_bias") else None
        self.decoder.output_layer = linear_of(model.get_output_embeddings().weight, bias)
        scales = config.model_type == "t5" and getattr(config, "scale_decoder_outputs", config.tie_word_embeddings)
        self.decoder.output_scale = config.d_model**-0.5 if scales else 1.0


class _RelativeBias(nn.Module):
    """T5's learned bias on attention, which depends on the distance from a query to a key."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self._reach = reach = attention.relative_attention_max_distance  # all longer distances share one value
        buckets = attention._relative_position_bucket(
            torch.arange(-reach, reach + 1), not attention.is_decoder, attention.relative_attention_num_buckets, reach
        )
        self.table: Tensor
        self.register_buffer("table", attention.relative_attention_bias.weight.detach()[buckets].T.contiguous())

    def forward(self, queries: int, keys: int) -> Tensor:
        places = torch.arange(keys, device=self.table.device)
        distances = (places - places[keys - queries :, None]).clamp(-self._reach, self._reach)
        return self.table[None, :, distances + self._reach]


def _module(**parts: Any) -> nn.Module:
    """Return a module whose attributes are the `parts`."""
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def _attention(linears: list[nn.Linear], heads: int, scaling: float, cross: bool) -> nn.Module:
    """Lay out attention from its `linears`: those for queries, keys, values and output."""
    inputs = {"q_proj": linears[0], "kv_proj": joined(linears[1:3])} if cross else {"qkv_proj": joined(linears[:3])}
    return _module(num_heads=heads, scaling=scaling, out_proj=linears[3], **inputs)


def _bart_layer(original: Any, normalize_before: bool) -> nn.Module:
    parts = {name: getattr(original, name) for name in ("fc1", "activation_fn", "fc2", "final_layer_norm")}
    for name in ("self_attn", "encoder_attn"):
        if old := getattr(original, name, None):
            linears = [old.q_proj, old.k_proj, old.v_proj, old.out_proj]
            parts[name] = _attention(linears, old.num_heads, old.scaling, cross=name == "encoder_attn")
            parts[f"{name}_layer_norm"] = getattr(original, f"{name}_layer_norm")
    return _module(normalize_before=normalize_before, **parts)


def _t5_layer(block: Any) -> nn.Module:
    *attentions, last = block.layer
    dense = last.DenseReluDense
    dense.wo.overflows_float16 = True  # its output reaches 100,000 in trained models, so transformers spares it too
    parts = {"final_layer_norm": last.layer_norm, "fc2": dense.wo}
    if hasattr(dense, "wi"):
        parts |= {"fc1": dense.wi, "activation_fn": dense.act}
    else:
        parts |= {"fc1": joined([dense.wi_0, dense.wi_1]), "activation_fn": partial(_gated, dense.act)}
    for name, part in zip(("self_attn", "encoder_attn"), attentions, strict=False):
        old = part.SelfAttention if name == "self_attn" else part.EncDecAttention
        parts[name] = _attention([old.q, old.k, old.v, old.o], old.n_heads, 1.0, cross=name == "encoder_attn")
        parts[f"{name}_layer_norm"] = part.layer_norm
    return _module(normalize_before=True, **parts)


def _gated(activation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    gate, value = x.chunk(2, -1)
    return activation(gate) * value


def make_ready(model: nn.Module, device: torch.device, precision: str, pack: bool = True) -> nn.Module:
    """Change `model`, in place, so that it runs on `device` in `precision`, and can no longer be trained.

    On a CPU the C++ module takes over, and the precision is that of the linear layers alone. `pack` is False for a
    model that reads their weights itself. Elsewhere, a layer that is marked `overflows_float16` stays in float32, and
    so then do the states between the layers.
    """
    modules: list[Any] = list(model.requires_grad_(False).eval().modules())
    is_native = native.LIBRARY and pack and device.type == "cpu"
    if not is_native and precision == "int8":
        needs = "a CPU, and the C++ module that installing builds" if pack else "a model of another architecture"
        raise UserError(f"int8 needs {needs}. Choose bfloat16 or float16.")
    if not (is_native or (precision == "float16" and any(hasattr(one, "overflows_float16") for one in modules))):
        dtype = getattr(torch, precision)
        # A model that was read in this precision has kept in float32 what needs it, such as its rotary angles.
        return model.to(device) if next(model.parameters()).dtype == dtype else model.to(device, dtype)
    modules = [module for module in modules if type(module) is not nn.Linear]  # so each is freed once it is replaced
    for parent in (model.cpu(), *modules[1:]) if is_native else modules:
        for name, layer in parent._modules.items():
            if type(layer) is nn.Linear and (is_native or not hasattr(layer, "overflows_float16")):
                setattr(parent, name, native.NativeLinear(layer, precision) if is_native else _HalfLinear(layer))
    for module in modules if is_native else ():
        module.native_stack = native.stack_of(module)
    return model.to(device)


class _HalfLinear(nn.Module):
    """Does the work of a `linear` layer in float16, between layers that run in float32."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = copy.deepcopy(linear).half()  # an embedding may share the weight

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x.half()).float()


def joined(linears: Sequence[nn.Linear]) -> nn.Linear:
    """Return one layer whose output is that of all the `linears`, side by side, since one product is faster."""
    biases: list[Tensor] = [one.weight.new_zeros(len(one.weight)) if one.bias is None else one.bias for one in linears]
    has_bias = any(one.bias is not None for one in linears)  # Whisper's keys have none, and its values have one
    return linear_of(torch.cat([one.weight for one in linears]), torch.cat(biases) if has_bias else None)


def linear_of(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    """Return a linear layer that has this `weight` (outputs, inputs) and `bias`, without copying them."""
    linear = nn.Linear(weight.size(1), weight.size(0), bias=False, device="meta")
    linear.weight = nn.Parameter(weight.detach(), requires_grad=False)
    if bias is not None:
        linear.bias = nn.Parameter(bias.detach(), requires_grad=False)
    return linear
