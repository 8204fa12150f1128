"""The C++ module against torch's own layers, on seeded random shapes, under each instruction set of this CPU."""

import copy
import random

import numpy as np
import pytest
import torch
from tiny import stock_transformer

from fairseq_divslt.decoding import native
from fairseq_divslt.decoding.decoders import GAP, as_encoded, padded, unpadded
from fairseq_divslt.decoding.layers import EncoderDecoder, freeze, linear_of, make_ready
from fairseq_divslt.decoding.transformer import (
    PretrainedDecoder,
    TransformerDecoder,
    encode,
    encode_pretrained,
    encode_sound,
)
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.vocabulary import PAD

CPU, WORDS = torch.device("cpu"), range(4, 12)
FAMILIES = ["fairseq", "t5", "mt5", "marian", "bart", "mbart", "m2m_100", "whisper"]


@pytest.fixture(params=["DEFAULT", "AVX2", "AVX512"])
def instructions(request, monkeypatch):
    assert native.LIBRARY, "the C++ module has not been built: run scripts/setup.sh"
    if not hasattr(native.MODULE, request.param):
        pytest.skip(f"this CPU lacks {request.param}")
    monkeypatch.setattr(native, "LIBRARY", getattr(native.MODULE, request.param))


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def random_model(family, draw):
    heads, hidden, layers = draw.randint(1, 3), draw.randint(1, 150), draw.randint(1, 3)
    width = heads * draw.choice([6, 10, 16, 22, 64, 70])
    if family == "fairseq":
        sizes = f"embed-dim {width}", f"ffn-embed-dim {hidden}", f"attention-heads {heads}", f"layers {layers}"
        flags = [f"--{side}-{size}" for side in ("encoder", "decoder") for size in sizes]
        flags += draw.sample(["--encoder-normalize-before", "--decoder-normalize-before", "--activation-fn gelu"], 2)
        return stock_transformer(" ".join(flags))[0]
    transformers = pytest.importorskip("transformers")
    if "t5" in family:
        sizes = {"d_kv": draw.randint(3, 40), "d_ff": hidden, "num_heads": heads, "num_layers": layers}
        sizes |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 9}
    else:
        sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": hidden}
        sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
        sizes["activation_function"] = {"marian": "swish", "m2m_100": "relu"}.get(family, "gelu")
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1)
    config = transformers.AutoConfig.for_model(family, vocab_size=77, d_model=width, **sizes, **ids)
    kind = transformers.AutoModelForSpeechSeq2Seq if family == "whisper" else transformers.AutoModelForSeq2SeqLM
    torch.manual_seed(0)
    model = kind.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter) / parameter.size(-1) ** 0.5
    return EncoderDecoder(model)


def ready(model, precision="float32"):
    if isinstance(model, EncoderDecoder):
        return make_ready(copy.deepcopy(model), CPU, precision)
    return freeze(model, CPU, precision)


def start(model, sources, wait=0):
    heads = {
        "attention_heads": [(0, 0), (len(model.decoder.layers) - 1, model.decoder.layers[0].self_attn.num_heads - 1)]
    }
    if not isinstance(model, EncoderDecoder):
        waits = torch.tensor([wait + len(source) % 3 for source in sources]) if wait else None
        return TransformerDecoder(
            model.decoder, encode(model.encoder, padded(sources, PAD, CPU), wait > 0), 1, waits, **heads
        )
    if hasattr(model.encoder, "convolutions"):
        sounds = [torch.tensor(source).repeat(2).mul(torch.arange(80)[:, None]).sin() for source in sources]
        states = [encode_sound(model.encoder, sound[None])[0] for sound in sounds]
    else:
        states = unpadded(encode_pretrained(model.encoder, padded(sources, GAP, CPU)), sources)
    return PretrainedDecoder(model.decoder, as_encoded(states), **heads)


@torch.no_grad()
def walk(model, seed, sentences, wait=0):
    """What a decoder gives for padded prefixes, after some are taken back, and while beams are reordered."""
    draw, seen = random.Random(seed), []
    decoder = start(model, [draw.choices(WORDS, k=draw.choice([1, 5, 17, 70])) for _ in range(sentences)], wait)

    def advance(tokens, scored):
        seen.extend([decoder.advance(tokens, scored), decoder.attention])

    prefixes = [draw.choices(WORDS, k=draw.randint(3, 20)) for _ in range(sentences)]
    advance(padded(prefixes, decoder.gap, CPU).flip(1)[:, None], 3)
    decoder.retract([draw.randint(0, 2) for _ in prefixes])
    beams = 1
    for new_beams, columns, scored in [(3, 1, None), (7, 4, 2), (2, 2, None)]:
        kept = sorted(draw.sample(range(decoder.sentences), max(1, decoder.sentences - 1)))
        decoder.select(torch.tensor(kept), torch.tensor([draw.choices(range(beams), k=new_beams) for _ in kept]))
        beams = new_beams
        advance(torch.tensor(draw.choices(WORDS, k=len(kept) * beams * columns)).view(-1, beams, columns), scored)
    return seen


@pytest.mark.parametrize("family", [pytest.param("fairseq", marks=pytest.mark.fairseq), *FAMILIES[1:]])
def test_a_pass_gives_torchs_scores_and_attention(family, instructions, monkeypatch):
    for seed in range(3):
        model = random_model(family, random.Random(f"{family}{seed}"))
        fast = ready(model)
        assert fast.encoder.native_stack and fast.decoder.native_stack
        with monkeypatch.context() as without:
            without.setattr(native, "LIBRARY", None)
            expected = walk(ready(model), seed, 1 + 2 * seed, wait=seed)
        torch.testing.assert_close(walk(fast, seed, 1 + 2 * seed, wait=seed), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@torch.no_grad()
def test_a_sentence_gets_the_same_bits_in_any_batch_and_on_any_number_of_threads(precision, instructions, threads):
    draw = random.Random(1)
    model = ready(random_model("t5", draw), precision)
    sources = [draw.choices(WORDS, k=draw.randint(1, 40)) for _ in range(40)]
    prefixes = torch.tensor([draw.choices(WORDS, k=13) for _ in sources])[:, None]
    threads(1)
    alone = []
    for source, prefix in zip(sources[:4], prefixes, strict=False):
        decoder = start(model, [source])
        alone.append(torch.cat([decoder.advance(token[None]) for token in prefix.split(1, 1)], 2))
    for count, size in [(1, 40), (2, 40), (2, 5)]:
        threads(count)
        assert torch.equal(start(model, sources[:size]).advance(prefixes[:size])[:4], torch.cat(alone))


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16", "int8"])
def test_a_product_is_that_of_the_rounded_numbers(precision, instructions):
    def rounded(x):
        blocks = x.split(64, 1)
        scales = [block.abs().amax(1, keepdim=True) / 127 for block in blocks]
        return torch.cat([(block * (1 / s)).round() * s for block, s in zip(blocks, scales, strict=True)], 1)

    torch.manual_seed(0)
    for rows, inputs, outputs in [(1, 1, 1), (0, 5, 3), (5, 63, 65), (7, 130, 17), (53, 200, 131)]:
        x, weight, bias = torch.randn(rows, inputs), torch.randn(outputs, inputs) / 9, torch.randn(outputs)
        found = native.NativeLinear(linear_of(weight, bias), precision)(x)
        x, weight = (rounded(x), rounded(weight)) if precision == "int8" else (x, weight.to(getattr(torch, precision)))
        torch.testing.assert_close(found, x @ weight.float().T + bias, atol=1e-5, rtol=1e-5)


def test_float32_weights_are_held_in_16_bits_only_if_that_loses_nothing():
    weight = torch.randn(9, 9)
    kinds = weight, weight.bfloat16().float(), weight.bfloat16().float() * 2**20
    found = [native.NativeLinear(linear_of(kind, None), "float32").storage for kind in kinds]
    assert found == ["float32", "float16", "float32"]


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_a_diverged_weight_shows_in_the_scores(precision, instructions):
    model = random_model("m2m_100", random.Random(0))
    model.encoder.layers[0].fc1.weight.data[0, 0] = torch.nan
    assert walk(ready(model, precision), 0, 1)[0].isnan().all()


def test_the_best_places_are_those_of_a_stable_sort(instructions):
    torch.manual_seed(0)
    for width, count in [(1, 1), (9, 9), (64, 2), (1000, 1), (777, 70)]:
        scores = torch.randn(4, width).round(decimals=1).masked_fill(torch.rand(4, width) < 0.3, -torch.inf)
        expected = scores.sort(dim=1, descending=True, stable=True)
        values, places = native.best(
            scores.masked_fill(scores.isinf() & (torch.rand(4, width) < 0.5), torch.nan), count
        )
        assert values == expected.values[:, :count].tolist()
        assert places == expected.indices.masked_fill(expected.values.isinf(), 0)[:, :count].tolist()


def test_wrong_shapes_types_and_indices_are_refused():
    model = ready(random_model("bart", random.Random(0)))
    width, stack = model.decoder.output_layer.in_features, model.decoder.native_stack
    x, padding, none = torch.zeros(2, 3, width), torch.zeros(2, 3, dtype=torch.bool), torch.zeros(1, 1).long()
    cache = native.NativeCache(stack, x, padding, [])
    for call in [
        lambda: native.NativeCache(stack, x[..., 1:], padding, []),
        lambda: native.NativeCache(stack, x.double(), padding, []),
        lambda: native.NativeCache(model.decoder.output_layer.matrix, x, padding, []),
        lambda: native.encode(model.encoder.native_stack, x, padding[:1], False),
        lambda: native.encode(stack, x, padding, False),
        lambda: cache.run(x[:1], None, None, 1, 1),
        lambda: cache.run(x, None, None, 4, 1),
        lambda: cache.run(x, torch.tensor([0, -1]), None, 1, 1),
        lambda: cache.select(torch.tensor([2]), none),
        lambda: cache.select(torch.tensor([0]), none + 1),
        lambda: cache.retract([1, 0]),
        lambda: native.best(torch.zeros(1, 2), 3),
        lambda: native.LIBRARY.multiply(model.decoder.output_layer.matrix, x[0].numpy(), np.zeros((3, 5), "f"), 1),
    ]:
        with pytest.raises(ValueError):
            call()


@pytest.mark.fairseq
@pytest.mark.parametrize("flags", ["--activation-fn tanh", "--cross-self-attention"])
def test_layers_that_the_module_lacks_run_in_torch(flags):
    model, _ = stock_transformer(flags)
    assert ready(model).decoder.native_stack is None
    torch.testing.assert_close(walk(ready(model), 0, 2), walk(model, 0, 2), atol=1e-4, rtol=0)


def test_int8_is_refused_without_the_module(monkeypatch):
    monkeypatch.setattr(native, "LIBRARY", None)
    with pytest.raises(UserError, match="int8 needs"):
        make_ready(torch.nn.Sequential(torch.nn.Linear(2, 2)), CPU, "int8")
