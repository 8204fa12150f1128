"""What streams ask of every architecture's decoder, against the model's plain forward pass over one clip."""

import pytest
import torch
from gloss_systems import System, shaken
from joined_corpus import joined_corpus
from text_stand_ins import text_corpus, text_stand_in

from fairseq_divslt.decoding.search import FAIRSEQ_TOKENS, BeamSettings, beam_search, first_tokens, greedy_search
from fairseq_divslt.models.sign.base import FrozenDecoder
from fairseq_divslt.models.sign.sentences import start_sentence
from fairseq_divslt.text.vocabulary import EOS, PAD

CPU, PREFIXES = torch.device("cpu"), [(4, 5, 6), (), (6,)]
PLAIN = {"embed_dim": 8, "encoder_layers": 1, "decoder_layers": 2}
TRANSFORMER = PLAIN | {"ffn_embed_dim": 8, "attention_heads": 2}
OF_POSES = {
    "nslt": PLAIN,
    "sign_graph": TRANSFORMER,
    "tspnet": TRANSFORMER | {"windows": "2,4"},
    "gaslt": TRANSFORMER | {"similarity_weight": 0},
}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return joined_corpus(tmp_path_factory.mktemp("both"))


@pytest.fixture(scope="module", params=[*OF_POSES, "mmtlb_tiny", "two_stream_tiny", "t5", "mbart50", "mmtlb with bart"])
def case(request, both, tmp_path_factory):
    """A model, and its encodings of three clips of different lengths, each alone."""
    name = request.param
    if name in OF_POSES:
        system = System(both, name, inputs="pose", **OF_POSES[name])
        for parameter in system.model.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
    elif name.endswith("_tiny"):
        system = shaken(both, name, decoder_layers=2)
    else:
        folder = tmp_path_factory.mktemp("text")
        data = text_corpus(folder, text_stand_in(folder / "model", name.split()[-1]), "features")
        system = shaken(data, "mmtlb_tiny") if "mmtlb" in name else System(data, "divslt_pretrained", embed_dim=8)
    model = system.model.eval().requires_grad_(False)
    encodings = [model.encode(system.batch([clip])["net_input"]) for clip in range(3)]
    assert len({len(encoded["encoder_out"][0]) for encoded in encodings}) > 1
    return model, encodings


def forward(model, encoded, prefix):
    """The log-probabilities of the token after `prefix`."""
    return model.decoder(torch.tensor([[EOS, *prefix]]), encoded)[0][0, -1].log_softmax(0)


def first_pass(decoder):
    return decoder.advance(first_tokens([(EOS,)] * 3, PREFIXES, PAD, CPU), 1)[:, 0, 0]


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.25), ("int8", 0.5)])
def test_a_batch_of_prefixes_gets_the_probabilities_of_the_forward_pass(case, precision, tolerance):
    model, encodings = case
    found = first_pass(FrozenDecoder(model.decoder, CPU, precision).start(encodings))
    expected = torch.stack([forward(model, *pair) for pair in zip(encodings, PREFIXES, strict=True)])
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)
    assert precision == "float32" or not torch.allclose(found, expected, atol=1e-4, rtol=0)


def attention_by_forward(model, encoded, prefix):
    """The last layer's attention after `prefix`, as fairseq or transformers reports it, or as Luong defines it."""
    tokens, decoder = torch.tensor([[EOS, *prefix]]), model.decoder
    if hasattr(decoder, "query"):
        queries = []
        with decoder.query.register_forward_hook(lambda module, inputs, output: queries.append(output[0])):
            decoder(tokens, encoded)
        return (encoded["encoder_out"][0][:, 0] @ queries[-1] / 8**0.5).softmax(0)
    weights = []
    for member, source in decoder.with_sources(encoded) if hasattr(decoder, "members") else [(decoder, encoded)]:
        if not hasattr(member, "transformer"):
            weights.append(member(tokens, source)[1]["attn"][0][0, -1])
            continue
        member.transformer.config._attn_implementation = "eager"
        output = member.transformer(
            input_ids=torch.tensor([[*member._spec.start, *prefix]]),
            encoder_hidden_states=source["encoder_out"][0].transpose(0, 1),
            output_attentions=True,
            use_cache=False,
        )
        weights.append(output.cross_attentions[-1][0, :, -1].mean(0))
    return torch.stack(weights).mean(0)


def test_it_shows_the_attention_of_the_chosen_layer(case):
    model, encodings = case
    assert model.decoder.attention_layers == (1 if model.cfg._name == "nslt" else 2)
    first_pass(
        decoder := FrozenDecoder(model.decoder, CPU, "float32").start(encodings, model.decoder.attention_layers - 1)
    )
    for (found,), encoded, prefix in zip(decoder.attention, encodings, PREFIXES, strict=True):
        expected = attention_by_forward(model, encoded, prefix)
        torch.testing.assert_close(found[: len(expected)], expected, atol=1e-5, rtol=0)
        assert not found[len(expected) :].any()


@pytest.mark.parametrize("beam", [1, 3])
def test_a_search_of_a_batch_finds_what_it_finds_for_each_alone(case, beam):
    model, encodings = case
    frozen = FrozenDecoder(model.decoder, CPU, "float32")

    def search(clips, **guesses):
        decoder = frozen.start([encodings[clip] for clip in clips], 0)
        lengths = torch.tensor([len(encodings[clip]["encoder_out"][0]) for clip in clips])
        options = {"special": FAIRSEQ_TOKENS, "starts": [(EOS,)] * len(clips), **guesses}
        options["watched"] = torch.arange(int(lengths.max())) < lengths[:, None]
        arguments = decoder, BeamSettings(beam, min_length=5), [6] * len(clips), [PREFIXES[n] for n in clips], None
        found = (greedy_search if beam == 1 else beam_search)(*arguments, **options)
        return [(ranked[0].tokens, ranked[0].peaks) for ranked in found]

    alone = [search([clip])[0] for clip in range(3)]
    assert search(range(3)) == alone
    if beam == 1:
        guesses = [(*tokens[len(p) :][:n], 4) for n, ((tokens, _), p) in enumerate(zip(alone, PREFIXES, strict=True))]
        assert search(range(3), guesses=guesses) == alone


def test_a_text_models_states_stand_for_frames_or_glosses_and_its_tags_for_none(tmp_path):
    text = text_stand_in(tmp_path / "model", "mbart50")  # a language tag comes first, and </s> last
    system = System(text_corpus(tmp_path / "frames", text, "features"), "divslt_pretrained", embed_dim=8)
    encoded = system.model.eval().encode(system.batch([2])["net_input"])
    assert system.model.last_frames(encoded, 11) == [None, 3, 7, 10, None]

    glosses, data = ["WIND", "REGEN", "WIND"], text_corpus(tmp_path / "glosses", text)
    for gloss_input, expected in (("spellings", [1, 2, 3]), ("pieces", [1, 2, 2, 3])):  # ▁wind ▁reg en ▁wind
        sentence = start_sentence(System(data, "divslt_pretrained", embed_dim=8, gloss_input=gloss_input).model.eval())
        sentence.add(glosses)
        assert sentence.state_times() == [None, *expected, None]
