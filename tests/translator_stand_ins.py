"""Tiny random models of each Hugging Face family, built and saved by transformers itself."""

import io
import json

import sentencepiece
import torch

SENTENCES = [
    "A man in a blue shirt is standing on a ladder.",
    "Two dogs run.",
    'She said: "It costs 3,5 euros (or less)!"',
    "Größe zählt, aber nicht immer",
    "Hi",
    "猫が好きです。",
]
TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message['role'] }}\n{{ message['content'] }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
# For each family, the options with which it is used.
OPTIONS = {
    "t5": {"prompt": "translate: {source}"},
    "gated-t5": {"prompt": "{source} In German?"},
    "mt5": {"prompt": "{source}"},
    "marian": {},
    "marian-tags": {"target_lang": "deu"},
    "marian-two-vocabularies": {},
    "bart": {},
    "mbart": {"source_lang": "en_XX", "target_lang": "de"},
    "mbart-50": {"source_lang": "en", "target_lang": "de_DE"},
    "m2m-100": {"source_lang": "fr", "target_lang": "de"},
    "nllb": {"source_lang": "fra_Latn", "target_lang": "deu_Latn"},
    "llama": {"prompt": "Translate: {source}"},
    "gpt2": {"prompt": "Translate: {source}"},
}
CHAT = ("llama", "gpt2")
_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_BART = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 3, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48}
_BART |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4, "max_position_embeddings": 128}


def save(family, folder):
    """Save a model of the `family`, with its tokenizer, in `folder`."""
    import transformers

    torch.manual_seed(0)
    tokenizer = _tokenizer(transformers, family, folder)
    kind = transformers.AutoModelForCausalLM if family in CHAT else transformers.AutoModelForSeq2SeqLM
    model = kind.from_config(_config(transformers, family, tokenizer))
    with torch.no_grad():  # as initialised, a model ignores its source and repeats one token
        for name, weight in model.named_parameters():
            if weight.dim() == 1:
                weight.normal_(float("weight" in name), 0.1 if "weight" in name else 0.02)
            elif "embed_positions" not in name or family in ("bart", "mbart", "mbart-50"):
                weight.normal_(0, 0.45 if "q_proj" in name or "k_proj" in name else 0.3)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_(0, 0.2)
    settings = model.generation_config
    settings.forced_eos_token_id = None
    if not family.startswith(("t5", "gated", "mt5", *CHAT)):  # as OPUS-MT does; transformers gives padding no position
        settings.bad_words_ids = [[tokenizer.pad_token_id]]
    if family == "bart":
        settings.forced_bos_token_id, settings.no_repeat_ngram_size = tokenizer.bos_token_id, 2
    if family == "gated-t5":
        settings.suppress_tokens, settings.begin_suppress_tokens = list(range(10, 50)), list(range(50, 80))
    if family == "llama":
        settings.eos_token_id, settings.repetition_penalty = [tokenizer.eos_token_id, *range(100, 120)], 1.3
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _config(transformers, family, tokenizer):
    size = max([len(tokenizer) - 1, *getattr(tokenizer, "lang_code_to_id", {}).values()]) + 3  # some ids spell nothing
    ids = {"vocab_size": size, "pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    if family.endswith("t5"):
        shape = {"d_model": 32, "d_kv": 6, "d_ff": 48, "num_layers": 3, "num_heads": 4}
        shape |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
        gated = {} if family == "t5" else {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
        kind = transformers.MT5Config if family == "mt5" else transformers.T5Config
        return kind(**shape, **gated, **ids, decoder_start_token_id=0)
    if family.startswith("marian"):
        two = {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": size - 2} if "two" in family else {}
        return transformers.MarianConfig(
            **_BART, **ids, **two, scale_embedding=True, activation_function="swish", decoder_start_token_id=1
        )
    if family == "llama":
        shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
        return transformers.LlamaConfig(**shape, **ids, num_key_value_heads=2, max_position_embeddings=256)
    if family == "gpt2":
        return transformers.GPT2Config(n_embd=32, n_layer=2, n_head=4, n_positions=256, bos_token_id=0, **ids)
    kind = {"ba": transformers.BartConfig, "mb": transformers.MBartConfig}.get(family[:2], transformers.M2M100Config)
    return kind(**_BART, **ids, scale_embedding=family != "bart", decoder_start_token_id=2)


def _tokenizer(transformers, family, folder):
    if family in ("bart", *CHAT):
        return byte_tokenizer(transformers, chat=family in CHAT)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*SENTENCES, "translate: In German?"] * 2),
        model_writer=model,
        model_type="bpe",
        vocab_size=130,
        character_coverage=1.0,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [processor.id_to_piece(token) for token in range(3, len(processor))]
    tags = [">>deu<<", ">>nld<<"] if family == "marian-tags" else []
    vocabulary = {piece: token for token, piece in enumerate([*_SPECIALS, *pieces, *tags])}
    spm, listed, other = (folder / name for name in ("pieces.spm", "listed.json", "other.json"))
    spm.write_bytes(model.getvalue())
    listed.write_text(json.dumps(vocabulary))
    if family.endswith("t5"):
        return transformers.T5Tokenizer([(p, -1.0) for p in ["<pad>", "</s>", "<unk>", *pieces]], extra_ids=2)
    if family.startswith("marian"):
        other.write_text(json.dumps({piece: token for token, piece in enumerate([*_SPECIALS, *pieces[::-1]])}))
        two = {"target_vocab_file": str(other), "separate_vocabs": True} if "two" in family else {}
        target = "gmw" if tags else "de"
        return transformers.MarianTokenizer(
            str(spm), str(spm), str(listed), source_lang="en", target_lang=target, **two
        )
    if family == "m2m-100":
        return transformers.M2M100Tokenizer(str(listed), str(spm))
    if family == "nllb":
        merges = [(p[:n], p[n:]) for p in pieces for n in range(1, len(p)) if {p[:n], p[n:]} <= vocabulary.keys()]
        return transformers.NllbTokenizer(vocabulary, merges)
    kind = transformers.MBartTokenizer if family == "mbart" else transformers.MBart50Tokenizer
    return kind([(piece, -1.0) for piece in [*_SPECIALS, *pieces]])


def byte_tokenizer(transformers, chat=True):
    """A byte-level BPE so small that it splits most characters beyond ASCII."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    specials, alphabet = [*_SPECIALS, "<|start|>", "<|end|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=340, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(SENTENCES[:3], trainer)
    if not chat:
        backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        pad_token="<pad>",
        eos_token="<|end|>" if chat else "</s>",
        chat_template=TEMPLATE if chat else None,
    )
