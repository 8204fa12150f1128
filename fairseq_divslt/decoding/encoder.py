"""Runs the weights of a fairseq Transformer encoder, frozen or not, never with dropout."""

from typing import Any

import torch
from torch import Tensor

from fairseq_divslt.decoding.attention import Memory, attend, optional, project
from fairseq_divslt.decoding.decoders import Encoded
from fairseq_divslt.text.vocabulary import PAD


def encode(module: Any, tokens: Tensor, one_way: bool = False) -> Encoded:
    """`tokens` (sentences, length) are padded at the end. With `one_way`, no token sees a later one."""
    padding, length = tokens == PAD, tokens.size(1)
    mask = ~padding[:, None, None, :] if padding.any() else None
    if one_way:
        mask = torch.ones(length, length, dtype=torch.bool, device=tokens.device).tril()
    x = module.forward_embedding(tokens)[0]
    for layer in module.layers:
        before, attention = layer.normalize_before, layer.self_attn
        queries, keys, values = project(attention, layer.self_attn_layer_norm(x) if before else x, "qkv")
        x = x + attend(attention, queries, Memory(keys, values), mask)
        x = x if before else layer.self_attn_layer_norm(x)
        x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x) if before else x)))
        x = x if before else layer.final_layer_norm(x)
    return {"encoder_out": [optional(module.layer_norm, x).transpose(0, 1)], "encoder_padding_mask": [padding]}
