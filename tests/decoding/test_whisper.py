import copy

import pytest
import torch

from fairseq_divslt.decoding.decoders import as_encoded
from fairseq_divslt.decoding.layers import EncoderDecoder, make_ready
from fairseq_divslt.decoding.transformer import PretrainedDecoder, encode_sound

transformers = pytest.importorskip("transformers")


@torch.no_grad()
def test_whispers_layers_give_transformers_scores_and_the_attention_of_chosen_heads():
    torch.manual_seed(0)
    sizes = {"layers": 2, "attention_heads": 3, "ffn_dim": 40}
    sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
    config = transformers.WhisperConfig(
        vocab_size=50, d_model=24, num_mel_bins=8, max_source_positions=70, attn_implementation="eager", **sizes, **ids
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    features, tokens, heads = torch.randn(2, 8, 140), torch.randint(50, (2, 6)), [(0, 2), (1, 0), (1, 1)]
    expected = model(features, decoder_input_ids=tokens, output_attentions=True)

    network = make_ready(EncoderDecoder(copy.deepcopy(model)), torch.device("cpu"), "float32")
    encoded = as_encoded(list(encode_sound(network.encoder, features)))
    decoder = PretrainedDecoder(network.decoder, encoded, attention_heads=heads)
    found = torch.cat([decoder.advance(tokens[:, None, :4]), decoder.advance(tokens[:, None, 4:], 2)], 2)[:, 0]
    torch.testing.assert_close(found, expected.logits.log_softmax(2), atol=1e-4, rtol=0)
    attention = torch.stack([expected.cross_attentions[layer][:, head, 4:] for layer, head in heads]).mean(0)
    torch.testing.assert_close(decoder.attention, attention, atol=1e-5, rtol=0)
