import pytest
import torch
from tiny import source_batch, stock_transformer

from fairseq_divslt.decoding.layers import freeze
from fairseq_divslt.decoding.transformer import TransformerDecoder, encode
from fairseq_divslt.text.vocabulary import EOS, PAD

pytestmark = pytest.mark.fairseq


ARCHITECTURES = pytest.mark.parametrize(
    "flags",
    [
        "",
        "--decoder-normalize-before --decoder-learned-pos --layernorm-embedding --activation-fn gelu",
        "--share-all-embeddings --no-scale-embedding --no-token-positional-embeddings",
        "--decoder-embed-dim 24 --decoder-output-dim 12 --decoder-attention-heads 3",
        "--cross-self-attention --no-cross-attention",
        "--adaptive-softmax-cutoff 8",
    ],
)


@ARCHITECTURES
@torch.no_grad()
def test_the_cached_decoder_gives_fairseqs_probabilities(flags):
    model, _ = stock_transformer(flags)
    source = source_batch([3, 6, 4])
    targets = torch.randint(4, 12, (3, 2, 5))  # two beams, which share their first three tokens
    targets[:, :, 0], targets[:, 1, :3] = EOS, targets[:, 0, :3].clone()
    targets[:, 1, 0] = EOS
    expected = torch.stack(
        [model.get_normalized_probs(model(**source, prev_output_tokens=targets[:, b]), True) for b in range(2)], 1
    )

    decoder = TransformerDecoder(model.decoder, model.encoder(**source))
    torch.testing.assert_close(decoder.advance(targets[:, :1, :3]), expected[:, :1, :3], atol=1e-4, rtol=0)
    decoder.select(torch.arange(3), torch.zeros(3, 2, dtype=torch.long))
    torch.testing.assert_close(decoder.advance(targets[:, :, 3:4]), expected[:, :, 3:4], atol=1e-4, rtol=0)
    kept = torch.tensor([0, 2])
    decoder.select(kept, torch.tensor([[1, 0], [1, 0]]))
    last = decoder.advance(targets[kept].flip(1)[:, :, 4:])
    torch.testing.assert_close(last, expected[kept].flip(1)[:, :, 4:], atol=1e-4, rtol=0)


@ARCHITECTURES
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-4), ("bfloat16", 0.15), ("int8", 0.3)])
@torch.no_grad()
def test_a_frozen_model_gives_each_sentence_of_a_padded_batch_what_fairseq_gives_it_alone(flags, precision, error):
    model, _ = stock_transformer(flags + " --encoder-normalize-before" * bool(flags))
    sources, targets = [[5, 6, EOS], [7, 4, 9, 8, EOS]], [[EOS, 4, 5, 6, 7], [EOS, 9, 8]]
    frozen = freeze(model, torch.device("cpu"), precision)
    encoded = encode(frozen.encoder, torch.tensor([[*sources[0], PAD, PAD], sources[1]]))
    decoder, padded = TransformerDecoder(frozen.decoder, encoded), torch.tensor([targets[0], [PAD, PAD, *targets[1]]])
    found = torch.cat([decoder.advance(padded[:, None, :4]), decoder.advance(padded[:, None, 4:])], 2)
    for source, target, own in zip(sources, targets, found[:, 0], strict=True):
        output = model(torch.tensor([source]), torch.tensor([len(source)]), torch.tensor([target]))
        expected = model.get_normalized_probs(output, True)[0]
        torch.testing.assert_close(own[-len(target) :], expected, atol=error, rtol=0)
