"""Our searches against transformers' own `generate` and forward pass, on a stand-in of each family."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
from translator_stand_ins import CHAT, OPTIONS, SENTENCES

from fairseq_divslt.backends import batching, driver
from fairseq_divslt.backends.base import Request, TextPrefix
from fairseq_divslt.backends.loading import load_backend
from fairseq_divslt.backends.options import TranslatorOptions

SOURCES = [TextPrefix.of_words(sentence.split()) for sentence in SENTENCES]
TAGS = {"mbart": ("en_XX", "de_DE"), "mbart-50": ("en_XX", "de_DE"), "m2m-100": ("fr", "__de__")}
TAGS["nllb"] = ("fra_Latn", "deu_Latn")


class Stock:
    """A model used as its model card says to."""

    def __init__(self, name, family, prompt):
        import transformers

        self.chat, self.prompt = family in CHAT, (">>deu<< " if family == "marian-tags" else "") + prompt
        kind = transformers.AutoModelForCausalLM if self.chat else transformers.AutoModelForSeq2SeqLM
        self.model = kind.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.settings, self.lead = {}, 2 if family in ("bart", "mbart-50", "m2m-100", "nllb") else 1
        if family in TAGS:
            self.tokenizer.src_lang = TAGS[family][0]
            setting = "decoder_start_token_id" if family == "mbart" else "forced_bos_token_id"
            self.settings[setting] = self.tokenizer.convert_tokens_to_ids(TAGS[family][1])

    def input(self, text):
        text = self.prompt.format(source=text)
        if not self.chat:
            return self.tokenizer(text, return_tensors="pt")["input_ids"]
        chat = [{"role": "user", "content": text}]
        return self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]

    def generate(self, text, most):
        """Returns the tokens before the output, and the output without its end."""
        source = self.input(text)
        found = self.model.generate(
            source, attention_mask=torch.ones_like(source), max_new_tokens=most + self.lead - 1, **self.settings
        )[0].tolist()
        lead = source.size(1) if self.chat else self.lead
        ends = torch.tensor(self.model.generation_config.eos_token_id).flatten().tolist()
        return found[:lead], tuple(found[lead : len(found) - (found[-1] in ends)])

    @torch.no_grad()
    def forward(self, text, tokens):
        """Returns the log-probabilities before each of `tokens` and after the last, and each layer's attention."""
        start, _ = self.generate(text, 1)
        read = torch.tensor([[*start, *tokens]])
        if self.chat:
            return self.model(read).logits[0, len(start) - 1 :].log_softmax(1), None
        output = self.model(self.input(text), decoder_input_ids=read, output_attentions=True)
        attention = [layer[0, :, len(start) - 1 :].mean(0) for layer in output.cross_attentions]
        return output.logits[0, len(start) - 1 :].log_softmax(1), attention


@pytest.fixture(scope="module")
def stock(stand_in):
    return cache(lambda family: Stock(stand_in(family), family, OPTIONS[family].get("prompt", "{source}")))


def assert_greedy_is_generate(backend, theirs, sources, most):
    found = [continuation.tokens for continuation in backend.extend([Request(source) for source in sources])]
    assert found == [theirs.generate(source.text, most)[1] for source in sources]
    assert len(set(found)) > len(sources) // 2
    return found


def assert_scores_are_the_forward_pass(backend, theirs, requests, monkeypatch):
    """The batch's prefixes differ in length, so most are padded."""
    searched, search = [], driver.beam_search

    def watch(decoder, settings, limits, prefixes, *arguments, **keywords):
        found = search(decoder, settings, limits, prefixes, *arguments, **keywords)
        searched.extend(zip(prefixes, found, strict=True))
        return found

    monkeypatch.setattr(driver, "beam_search", watch)
    continuations = backend.extend(requests)
    for request, continuation in zip(requests, continuations, strict=True):
        hypotheses = dict(searched)[request.committed]
        assert continuation.tokens == tuple(hypotheses[0].tokens[:-1])
        for hypothesis in hypotheses:
            tokens = hypothesis.tokens[:-1]
            assert tuple(tokens[: len(request.committed)]) == request.committed
            lprobs, _ = theirs.forward(request.source.text, tokens)
            expected = [*lprobs[range(len(tokens)), tokens].tolist(), lprobs[-1, backend.special.ends].max().item()]
            assert hypothesis.token_scores == pytest.approx(expected, abs=2e-3)


def assert_peaks_are_the_models(backend, theirs, requests, layer):
    for request, found in zip(requests, backend.extend(requests), strict=True):
        units = backend.source_units(request.source)
        places = [place for place, unit in enumerate(units) if unit is not None]
        weights = theirs.forward(request.source.text, found.tokens)[1][layer][len(request.committed) : -1, places]
        assert found.peaks == tuple(units[places[peak]] for peak in weights.argmax(1))


def forced(sources, **fields):
    return [Request(source, tuple(range(90, 90 + 2 * n)), **fields) for n, source in enumerate(sources)]


@pytest.mark.parametrize("family", OPTIONS)
def test_greedy_output_is_that_of_generate(opened, stock, family):
    backend, theirs = opened(family), stock(family)
    assert [backend.source_tokens(text) for text in SENTENCES] == [
        tuple(theirs.input(t)[0].tolist()) for t in SENTENCES
    ]
    for tokens in assert_greedy_is_generate(backend, theirs, SOURCES, 12):
        known = [token for token in tokens if token < len(theirs.tokenizer) and backend.text((token,)) != "\ufffd"]
        text = theirs.tokenizer.decode(known, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        assert backend.text(tokens) == " ".join(text.replace("\ufffd", "").split())


@pytest.mark.parametrize("family", OPTIONS)
def test_forced_scores_are_those_of_the_forward_pass(opened, stock, family, monkeypatch):
    backend = opened(family, beam=2)
    monkeypatch.setattr(backend.model.generation, "repetition_penalty", None)
    assert_scores_are_the_forward_pass(backend, stock(family), forced(SOURCES[:3]), monkeypatch)


@pytest.mark.parametrize("family", [family for family in OPTIONS if family not in CHAT])
@pytest.mark.parametrize(("options", "layer"), [({}, 1), ({"beam": 3, "attention_layer": 3}, 2)])
def test_peaks_are_those_of_the_models_cross_attention(opened, stock, family, options, layer):
    assert_peaks_are_the_models(opened(family, **options), stock(family), forced(SOURCES[:3], attention=True), layer)


@pytest.mark.parametrize("family", ["t5", "marian", "llama"])
@pytest.mark.parametrize("beam", [1, 2])
def test_batches_and_threads_change_no_answer(opened, family, beam, monkeypatch):
    backend = opened(family, beam=beam)
    requests = [*forced(SOURCES, attention=backend.has_attention), *forced(SOURCES[::-1])]
    alone = [backend.extend([request])[0] for request in requests]
    assert backend.extend(requests) == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda request: backend.extend([request])[0], requests)) == alone
    for name in ("DECODER_TOKENS", "ENCODER_TOKENS", "HELD_TOKENS"):
        monkeypatch.setattr(batching, name, 40)
    assert backend.extend(requests) == alone


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family", "prompt"),
    [
        ("google-t5/t5-small", "t5", "translate English to German: {source}"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", "Translate into French: {source}"),
    ],
)
def test_real_weights(name, family, prompt, monkeypatch):
    pytest.importorskip("transformers")
    theirs, sources = Stock(name, family, prompt), SOURCES[:3]
    backend = load_backend(TranslatorOptions(name, prompt=prompt, beam=1, max_len_a=0, max_len_b=16))
    backend.to(torch.device("cpu"))
    found = assert_greedy_is_generate(backend, theirs, sources, 16)
    assert list(map(backend.text, found)) == [" ".join(theirs.tokenizer.decode(tokens).split()) for tokens in found]
    assert backend.identity()["mt_checkpoint"].startswith("commit ")
    requests = [Request(sources[n], found[n][: 1 + 2 * n], attention=backend.has_attention) for n in range(2)]
    if backend.has_attention:
        assert backend.text(found[1]) == "Zwei Hunde laufen."
        assert_peaks_are_the_models(backend, theirs, requests, 3)
    monkeypatch.setattr(backend, "options", TranslatorOptions(name, beam=2, max_len_a=0, max_len_b=8))
    assert_scores_are_the_forward_pass(backend, theirs, requests, monkeypatch)
