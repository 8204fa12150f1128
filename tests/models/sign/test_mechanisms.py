"""What defines each architecture, against the same thing written out slowly."""

import itertools
import math

import pytest
import torch
from architectures import build, encode
from tiny import sign_corpus
from torch import nn

from fairseq_divslt.errors import UserError
from fairseq_divslt.models.sign import gaslt
from fairseq_divslt.text.vocabulary import EOS


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return sign_corpus(tmp_path_factory.mktemp("mechanisms"))


def evaluating(data, name, flags=""):
    model = build(data, name, flags).model
    model.eval()
    return model


def states(encoder, steps):
    """(states, width) of one clip, from its (steps, width) after the front end."""
    return encoder.encode(steps[None], torch.ones(1, len(steps), dtype=torch.bool))["encoder_out"][0][:, 0]


def steps_seen(encoder, count, state):
    steps = torch.randn(count, 16, requires_grad=True)
    (gradient,) = torch.autograd.grad(states(encoder, steps)[state] @ torch.randn(16), steps)
    return gradient.any(1).nonzero()[:, 0].tolist()


def gru(weights, suffix, x, state):
    w_in, w_state, b_in, b_state = (
        getattr(weights, name + suffix) for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    (r1, z1, n1), (r2, z2, n2) = (w_in @ x + b_in).chunk(3), (w_state @ state + b_state).chunk(3)
    return torch.lerp((n1 + (r1 + r2).sigmoid() * n2).tanh(), state, (z1 + z2).sigmoid())


def gru_stack(layers, suffix, x, hidden):
    for depth, layer in enumerate(layers):
        hidden[depth] = gru(layer, suffix, x, hidden[depth])
        x = hidden[depth] + (x if depth > 0 else 0)
    return x


@pytest.mark.parametrize(("flags", "scale"), [("", 16**-0.5), ("--unscaled-attention", 1)])
def test_nslt_reads_backwards_through_residual_grus_and_writes_with_luong_attention(data, flags, scale):
    model = evaluating(data, "nslt", f"--encoder-layers 3 --decoder-layers 3 {flags}")
    steps, previous, decoder = torch.randn(6, 16), [EOS, 5, 4, 6], model.decoder
    hidden = [torch.zeros(16)] * 3
    source = torch.stack([gru_stack(model.encoder.layers, "_l0", step, hidden) for step in steps.flip(0)])
    attentional, expected = torch.zeros(16), []
    for token in previous:
        top = gru_stack(decoder.layers, "", torch.cat([decoder.embed_tokens.weight[token], attentional]), hidden)
        context = (source @ decoder.query.weight @ top * scale).softmax(0) @ source
        attentional = (decoder.combine.weight @ torch.cat([context, top])).tanh()
        expected.append(decoder.output_projection.weight @ attentional)

    encoded = model.encoder.encode(steps[None], torch.ones(1, 6, dtype=torch.bool))
    torch.testing.assert_close(decoder(torch.tensor([previous]), encoded)[0][0], torch.stack(expected))
    assert steps_seen(model.encoder, 6, 2) == [2, 3, 4, 5]


def test_a_released_nslt_stays_unscaled_when_it_is_resumed_and_saved_again(data):
    old = evaluating(data, "nslt", "--unscaled-attention")
    released = {key: value for key, value in old.state_dict().items() if key != "decoder.scaled_attention"}
    resumed, reloaded, new = (evaluating(data, "nslt") for _ in range(3))
    resumed.load_state_dict(released)
    reloaded.load_state_dict(resumed.state_dict())
    inputs = torch.randn(1, 6, 3), torch.tensor([6]), torch.tensor([[EOS, 5, 4]])
    assert torch.equal(reloaded(*inputs)[0], old(*inputs)[0])
    assert not torch.allclose(new(*inputs)[0], old(*inputs)[0], atol=1e-3)  # the same weights, scaled


@pytest.mark.parametrize("name", ["sign_transformer", "gaslt"])
def test_each_frame_is_embedded_alone_by_linear_batch_norm_and_softsign(data, name, monkeypatch):
    encoder, frames = build(data, name).model.encoder, torch.randn(9, 3)
    monkeypatch.setattr(encoder, "encode", lambda x, real: x[0])
    linear, norm, _ = encoder.temporal.output
    x = encoder.front_end(frames) @ linear.weight.T
    x = (x - x.mean(0)) / (x.var(0, correction=0) + norm.eps).sqrt() * norm.weight + norm.bias
    torch.testing.assert_close(encoder(frames[None], torch.tensor([9])), x / (1 + x.abs()))


@pytest.mark.parametrize("frames", [3, 8, 9, 23])
def test_tspnet_links_windows_within_a_scale_and_to_those_that_they_cover(data, frames):
    encoder, steps = evaluating(data, "tspnet", "--windows 8,12,16").encoder, torch.randn(frames, 16)
    starts = range(0, max(frames - 6, 1), 2)
    windows = [range(start, start + size) for size in (8, 12, 16) for start in starts]
    positions = encoder.embed_positions.weight[2:]

    def embed(window):
        scale = encoder.scales[len(window) // 4 - 2]
        inside = torch.stack([steps[min(step, frames - 1)] for step in window], 1)
        return (inside * scale.weight[:, 0]).sum(1) + scale.bias + positions[window.start // 2]

    def linked(a, b):
        return len(a) == len(b) or set(a) <= set(b) or set(b) <= set(a)

    x = torch.stack([embed(window) for window in windows])
    for layer in encoder.layers:  # each window, among those alone that it is linked to
        groups = [[n for n, other in enumerate(windows) if linked(window, other)] for window in windows]
        x = torch.stack([layer(x[group, None], None)[group.index(n), 0] for n, group in enumerate(groups)])
    torch.testing.assert_close(states(encoder, steps), encoder.layer_norm(x[: len(starts)]), atol=1e-4, rtol=1e-4)


def test_gloss_attention_reads_seven_shifted_places_with_keys_and_values_interpolated(data):
    attention = evaluating(data, "gaslt").encoder.layers[0].self_attn
    attention.offsets.weight.data *= 3
    x, lengths = torch.randn(11, 3, 16), [11, 4, 1]
    found, _ = attention(x, x, x, key_padding_mask=torch.arange(11) >= torch.tensor(lengths)[:, None])

    def at(rows, place):
        below = math.floor(place.item())
        return (1 - (place - below)) * rows[below % len(rows)] + (place - below) * rows[(below + 1) % len(rows)]

    for clip, length in enumerate(lengths):
        q, k, v = (part(x[:length, clip]) for part in (attention.q_proj, attention.k_proj, attention.v_proj))
        for step in range(length):
            heads = []
            for offsets, own in zip(attention.offsets(q[step]).view(2, 7), (slice(8), slice(8, 16)), strict=True):
                places = torch.arange(step - 3, step + 4) + offsets
                keys, values = (torch.stack([at(rows[:, own], place) for place in places]) for rows in (k, v))
                heads.append((keys @ q[step, own] / math.sqrt(8)).softmax(0) @ values)
            torch.testing.assert_close(found[step, clip], attention.out_proj(torch.cat(heads)), atol=1e-4, rtol=1e-4)


def test_gaslts_encoder_sees_only_where_its_offsets_point_and_they_learn_from_zero(data):
    encoder = evaluating(data, "gaslt", "--encoder-layers 1").encoder
    offsets = encoder.layers[0].self_attn.offsets
    nn.init.zeros_(offsets.weight)
    nn.init.constant_(offsets.bias, 10.5)
    assert steps_seen(encoder, 40, 5) == [5, *range(12, 20)]
    nn.init.zeros_(offsets.bias)
    assert steps_seen(encoder, 40, 1) == [0, 1, 2, 3, 4, 38, 39]
    states(encoder, torch.randn(40, 16))[:, 0].sum().backward()
    assert offsets.bias.grad.all()


def made_up_vectors(texts, model=None, device=None):
    return nn.functional.normalize(torch.tensor([[text.count(c) - 0.3 for c in "abcdef"] for text in texts]))


@pytest.mark.parametrize("strategy", ["first", "pairs", "grouped"])
def test_gaslt_adds_the_error_between_clips_and_sentences_similarities(data, monkeypatch, strategy):
    monkeypatch.setattr(gaslt, "embed_sentences", made_up_vectors)
    losses = []
    for weight in (0, 10):
        sign = build(data, "gaslt", f"--similarity-weight {weight} --reference-strategy {strategy}")
        batch = sign.batch()
        losses.append(sign.criterion(sign.model, batch)[0])
    encoded = encode(sign, batch)
    pairs = [
        (encoded["encoder_out"][0][~encoded["encoder_padding_mask"][0][clip], clip].mean(0), vector)
        for clip, vector in enumerate(made_up_vectors([texts[0] for texts in batch["reference_texts"]], None))
        for _ in range(batch["reference_counts"][clip])
    ]
    errors = [(torch.cosine_similarity(a, b, 0) - x @ y) ** 2 for (a, x), (b, y) in itertools.combinations(pairs, 2)]
    expected = 10 * len(pairs) * torch.stack(errors).mean()
    torch.testing.assert_close(losses[1] - losses[0], expected, atol=1e-3, rtol=1e-3)


def test_only_supervised_training_needs_the_sentence_encoder(data, tmp_path):
    flags = f"--similarity-weight 10 --sentence-encoder {tmp_path}"
    with pytest.raises(UserError, match="cannot load the sentence encoder"):
        build(data, "gaslt", flags)
    sign = build(data, "gaslt", f"{flags} --criterion max_reward_rl")
    assert "reward" in sign.criterion(sign.model, sign.batch())[2]


@pytest.mark.parametrize(("flags", "expected"), [("", "cuda"), ("--cpu", "cpu")])
def test_gaslts_sentence_encoder_runs_on_the_trainers_device(data, monkeypatch, flags, expected):
    devices = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        gaslt, "embed_sentences", lambda texts, name, device: devices.append(device) or torch.ones(len(texts), 2)
    )
    build(data, "gaslt", f"--similarity-weight 1 {flags}")
    assert devices == [expected]


def test_embedding_layer_norms_stand_before_the_first_layer_of_both_sides(data):
    model, steps = evaluating(data, "sign_transformer", "--layernorm-embedding"), torch.randn(5, 16)
    positions = model.encoder.positions(torch.ones(1, 5, dtype=torch.bool))[0]
    torch.testing.assert_close(*(states(model.encoder, n * steps - positions) for n in (1, 7)), atol=1e-3, rtol=0)
    assert isinstance(model.decoder.layernorm_embedding, nn.LayerNorm)
