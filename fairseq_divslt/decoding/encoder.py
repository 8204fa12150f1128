"""Runs the weights of a Transformer encoder that is laid out as fairseq's is, frozen or not, never with dropout."""

from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.decoding.attention import Memory, attend, optional, project
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.decoding.packing import UNPACKED, Packing
from fairseq_divslt.text.vocabulary import PAD


def encode(module: Any, tokens: Tensor, one_way: bool = False) -> Encoded:
    """Encode `tokens` (sentences, length), which are padded at the end. With `one_way`, none sees a later one."""
    padding, length = tokens == PAD, tokens.size(1)
    mask = ~padding[:, None, None, :] if padding.any() else None
    if one_way:
        mask = torch.ones(length, length, dtype=torch.bool, device=tokens.device).tril()
    x = run_encoder_layers(module, module.forward_embedding(tokens)[0], mask, Packing(~padding))
    return {"encoder_out": [x.transpose(0, 1)], "encoder_padding_mask": [padding]}


def run_encoder_layers(module: Any, x: Tensor, mask: Tensor | None, packing: Packing = UNPACKED) -> Tensor:
    """Run the layers and the last normalisation on the embeddings `x` (sentences, length, width)."""
    x = packing.pack(x)
    for layer in module.layers:
        before, attention = layer.normalize_before, layer.self_attn
        queries, keys, values = project(attention, layer.self_attn_layer_norm(x) if before else x, "qkv", packing)
        x = x + attend(attention, queries, Memory(keys, values), mask, packing)
        x = x if before else layer.self_attn_layer_norm(x)
        x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x) if before else x)))
        x = x if before else layer.final_layer_norm(x)
    return packing.unpack(optional(module.layer_norm, x))
