"""Prompts, tags, words and messages of the transformers back end."""

import json
import random
import shutil
import subprocess
import sys

import pytest
import torch
from phrasebook import stream_on
from simul_runs import ready_backend
from translator_stand_ins import OPTIONS, SENTENCES

from fairseq_divslt.backends.base import Request, TextPrefix, check_lengths
from fairseq_divslt.backends.loading import load_backend
from fairseq_divslt.backends.options import TranslatorOptions
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.derive.units import prepare_units


def encode(backend, text):
    return tuple(backend.model.tokenizer(text, add_special_tokens=False)["input_ids"])


def word_ends(backend, text):
    tokens = encode(backend, text)
    return [backend.text(tokens[:end]) for end in range(1, len(tokens) + 1) if backend.is_word_end(tokens, end)]


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_closing_marks_follow_a_word_and_opening_ones_wait_for_it(opened, family):
    backend = opened(family)
    assert word_ends(backend, "Größe, 3,5 (or less)") == [
        "Größe",
        "Größe,",
        "Größe, 3,5",
        "Größe, 3,5 (or",
        "Größe, 3,5 (or less",
        "Größe, 3,5 (or less)",
    ]
    tokens = encode(backend, "Two dogs.")
    assert not backend.continues_word(tokens[-1])
    assert backend.text(backend.committable(tokens, 0, hold_stop=True)) == "Two dogs"
    assert backend.text(backend.committable(encode(backend, 'said: "'), 0, hold_stop=False)) == "said:"


@pytest.mark.parametrize("family", ["m2m-100", "llama"])
def test_japanese_is_committed_by_whole_characters(opened, family):
    backend, text = opened(family), "猫が好きです。"
    ends = word_ends(backend, text)
    assert len(ends) > 1 and ends[-1] == text and len(set(ends)) == len(ends) and all(map(text.startswith, ends))
    assert [backend.spelling.is_word_open(encode(backend, text)) for text in ("猫が", "Hi")] == [False, True]
    assert backend.writes_spaces and not opened(family, target_lang="ja").writes_spaces


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_more_tokens_never_change_the_text(opened, family):
    backend, draw = opened(family), random.Random(0)
    random_tokens = [tuple(draw.choices(range(len(backend.spelling)), k=8)) for _ in range(300)]
    for tokens in [*random_tokens, *(encode(backend, text) for text in SENTENCES)]:
        assert all(backend.text(tokens).startswith(backend.text(tokens[:end])) for end in range(len(tokens)))
        assert backend.text(tokens).count("\ufffd") == tokens.count(backend.spelling.unknown)


@pytest.mark.parametrize("family", ["t5", "llama"])
@pytest.mark.parametrize("beam", [1, 2])
def test_a_continuation_never_lengthens_the_committed_word(opened, family, beam):
    backend = opened(family, beam=beam)
    committed = encode(backend, "Two")
    requests = [Request(TextPrefix.of_words(text.split()), committed) for text in SENTENCES]
    firsts = [token for found in backend.extend(requests) for token in found.tokens[len(committed) :][:1]]
    assert firsts and not any(map(backend.continues_word, firsts))


@pytest.mark.parametrize("family", [family for family in OPTIONS if family not in ("llama", "gpt2")])
def test_each_source_token_is_traced_to_its_word(opened, family):
    backend, words = opened(family), ["Two", "Größe", "Ж", "3,5", "dogs."]
    units = backend.source_units(TextPrefix.of_words(words))
    spaced = [" " * (family == "bart" and n > 0) + word for n, word in enumerate(words)]
    expected = [n for n, word in enumerate(spaced) for _ in range(backend.count_tokens(word))]
    assert [unit for unit in units if unit is not None] == expected
    assert len(units) == len(backend.source_tokens(" ".join(words))) and units[-1] is None


@pytest.mark.parametrize(("family", "marker"), [("t5", "</s>"), ("llama", "<|end|>"), ("nllb", "deu_Latn")])
def test_a_special_token_in_the_source_stays_text(opened, family, marker):
    backend = opened(family)
    token = backend.model.tokenizer.convert_tokens_to_ids(marker)
    assert backend.source_tokens(f"a {marker} {{source}}").count(token) == backend.source_tokens("a").count(token)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("t5", {"prompt": None}, 'give, for example, --mt-prompt "translate English to German: {source}"'),
        ("t5", {"prompt": "translate: {text}"}, "must hold {source} once"),
        ("llama", {"prompt": None}, "must be told what to do"),
        ("llama", {"attention_layer": 1}, "no cross-attention"),
        ("t5", {"attention_layer": 4}, "has 3 decoder layers"),
        ("t5", {"source_tokenizer": "moses"}, "leave out --mt-source-tokenizer"),
        ("t5", {"target_lang": "German"}, "not a language code"),
        ("marian", {"target_lang": "fr"}, "trained for de"),
        ("marian-tags", {"target_lang": None}, "needs --mt-target-lang. It has >>deu<<, >>nld<<"),
        ("mbart", {"source_lang": None}, "needs --mt-source-lang"),
        ("mbart-50", {"target_lang": "deutsch"}, "no such language tag.*de_DE"),
        ("m2m-100", {"target_lang": "xx"}, "no such language tag"),
    ],
)
def test_mistakes_are_named_before_the_weights_are_read(stand_in, family, options, message):
    with pytest.raises(UserError, match=message):
        load_backend(TranslatorOptions(str(stand_in(family)), **OPTIONS[family] | options))


def test_a_long_line_is_refused(opened, tmp_path):
    for family in ("marian", "llama"):
        with pytest.raises(UserError, match=r"line 2: .* has over 128 tokens"):
            check_lengths(opened(family), ["Hi", "Two dogs run. " * 50], tmp_path)


def changed_copy(folder, to, **config):
    shutil.copytree(folder, to)
    (to / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return TranslatorOptions(str(to), prompt="{source}")


def test_a_repositorys_code_is_never_run(stand_in, tmp_path):
    options = changed_copy(stand_in("t5"), tmp_path / "model", model_type="new", auto_map={"AutoConfig": "new.Config"})
    (tmp_path / "model/new.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="cannot load a translation model"):
        load_backend(options)
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_made_up(stand_in, tmp_path):
    with pytest.raises(UserError, match="lacks the weights"):
        load_backend(changed_copy(stand_in("marian"), tmp_path / "deeper", decoder_layers=4)).to(torch.device("cpu"))


def test_a_tokenizer_that_we_would_misspell_is_refused(stand_in, tmp_path):
    import transformers

    options = changed_copy(stand_in("t5"), tmp_path / "bytes", vocab_size=384)
    (tmp_path / "bytes/tokenizer.json").unlink()
    transformers.ByT5Tokenizer().save_pretrained(tmp_path / "bytes")
    with pytest.raises(UserError, match="ByT5Tokenizer, is neither SentencePiece"):
        load_backend(options)


@pytest.mark.parametrize("kind", ["mamba", "rwkv"])
def test_a_chat_model_with_a_state_of_another_kind_is_refused(stand_in, tmp_path, kind):
    import transformers

    shutil.copytree(stand_in("gpt2"), tmp_path, dirs_exist_ok=True)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=350, hidden_size=16, num_hidden_layers=2)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data.normal_(0, 0.5)
    model.save_pretrained(tmp_path)
    with pytest.raises(UserError, match=f"is a {kind} model, which does not keep its state"):
        ready_backend(tmp_path, prompt="{source}")


def test_t5s_own_prompt_follows_from_the_languages(stand_in, tmp_path):
    tasks = {"translation_en_to_fr": {"prefix": "translate: "}}
    folder = changed_copy(stand_in("t5"), tmp_path / "model", task_specific_params=tasks).checkpoint
    prompted = load_backend(TranslatorOptions(folder, prompt="translate: {source}"))
    assert load_backend(TranslatorOptions(folder, target_lang="fra")).source_tokens("Hi") == prompted.source_tokens(
        "Hi"
    )
    with pytest.raises(UserError, match="must be told what to do"):
        load_backend(TranslatorOptions(folder, source_lang="de", target_lang="fr"))


def test_madlads_tag_stands_before_the_source(stand_in, tmp_path):
    import transformers

    folder = changed_copy(stand_in("t5"), tmp_path / "model").checkpoint
    pieces = ["<pad>", "</s>", "<unk>", "▁", "x", "<2de>", "<2zh>", "<2zh_Hant>", "<2translate>"]
    transformers.T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0).save_pretrained(folder)
    backend = load_backend(TranslatorOptions(folder, target_lang="zh-TW"))
    assert [pieces[token] for token in backend.source_tokens("x")] == ["▁", "<2zh_Hant>", "▁", "x", "</s>"]
    assert not backend.writes_spaces


@pytest.mark.parametrize(("family", "targets"), [("t5", ["q", "v", "wo"]), ("llama", ["q_proj", "v_proj"])])
def test_a_lora_folder_translates_as_peft_does(stand_in, opened, tmp_path, monkeypatch, family, targets):
    peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
    kind = transformers.AutoModelForCausalLM if family == "llama" else transformers.AutoModelForSeq2SeqLM
    torch.manual_seed(0)
    settings = peft.LoraConfig(target_modules=targets, init_lora_weights=False)
    adapted = peft.get_peft_model(kind.from_pretrained(stand_in(family)), settings).eval()
    adapted.save_pretrained(tmp_path)
    backend = ready_backend(tmp_path, beam=1, max_len_a=0, max_len_b=5, **OPTIONS[family])
    request, source = Request(TextPrefix.of_words(["Two", "dogs"])), torch.tensor([backend.source_tokens("Two dogs")])
    (found,) = backend.extend([request])
    assert found.tokens == tuple(adapted.generate(input_ids=source, max_new_tokens=5)[0, -5:].tolist())
    assert found.tokens != opened(family).extend([request])[0].tokens[:5]
    assert backend.identity()["mt_checkpoint"].startswith(opened(family).identity()["mt_checkpoint"] + " + ")
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(UserError, match=r"\[lora\]"):
        load_backend(backend.options)


def test_t5_runs_in_float16_although_its_states_pass_that_range(stand_in, tmp_path):
    import transformers

    shutil.copytree(stand_in("gated-t5"), tmp_path, dirs_exist_ok=True)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(stand_in("gated-t5"))
    model.encoder.block[-1].layer[-1].DenseReluDense.wo.weight.data *= 1e5
    model.save_pretrained(tmp_path)
    options, requests = (
        {"prompt": "{source}", "beam": 1, "max_len_a": 0, "max_len_b": 2},
        [Request(TextPrefix("Hi", (2,)))],
    )
    exact = ready_backend(tmp_path, **options).extend(requests)
    assert ready_backend(tmp_path, precision="float16", **options).extend(requests) == exact


def test_the_identity_follows_the_files_and_not_their_place(stand_in, tmp_path):
    one, other = (load_backend(changed_copy(stand_in("t5"), tmp_path / name)) for name in "ab")
    assert one.identity() == other.identity()
    weights = tmp_path / "b/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert one.identity() != other.identity()


def test_meaningful_units_come_from_any_back_end(opened, tmp_path):
    (tmp_path / "text").write_text("\n".join(SENTENCES[:2]))
    prepare_units(opened("marian"), {"train": tmp_path / "text"}, 2, None, tmp_path / "units")
    (written,) = (tmp_path / "units").glob("train*")
    assert "ladder." in written.read_text() and "run." in written.read_text()


@pytest.mark.slow
def test_a_name_that_the_hub_lacks_is_explained():
    pytest.importorskip("transformers")
    with pytest.raises(UserError, match=r"no file or folder.*google-t5/t5-smal\b"):
        load_backend(TranslatorOptions("google-t5/t5-smal", prompt="{source}"))


@pytest.mark.slow
def test_fairseq_is_not_imported(stand_in):
    program = (
        "import sys; from fairseq_divslt.simul import LiveTranslator;"
        f"assert LiveTranslator(mt_checkpoint={str(stand_in('marian'))!r}, chunk_size=1).finish('Two dogs');"
        "assert 'fairseq' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_chat_model_is_told_of_terms_and_of_as_many_earlier_sentences_as_are_asked_for(
    stand_in, tmp_path, monkeypatch
):
    (terms := tmp_path / "terms").write_text("dog = Hund\nAda\n")
    options = {"prompt": "Say: {source}", "terms": terms, "context": 1, "beam": 1, "max_len_a": 0, "max_len_b": 1}
    backend, prompts = ready_backend(stand_in("llama"), **options), []
    encode = backend._encode
    monkeypatch.setattr(backend, "_encode", lambda sources: prompts.extend(sources) or encode(sources))
    stream = stream_on(backend, segmenter="none", long_form=True)
    events = list(stream.push("Two dogs! A man! Big cats!", last=True))
    last = backend.model.tokenizer.decode(prompts[-1])
    places = [last.find(text) for text in ("dog = Hund; Ada", "Say: A man!", "Say: Big cats!")]
    assert 0 <= places[0] < places[1] < places[2] and "Two dogs" not in last
    assert events[1].text.strip() in last[places[1] : places[2]]
    with pytest.raises(UserError, match="leave out --terms"):
        ready_backend(stand_in("t5"), prompt="{source}", terms=terms)
