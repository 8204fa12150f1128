"""Tiny random text models of each family, saved as the released ones are."""

import json
import math
import string
import sys

import numpy as np
import tokenizers
import torch
import transformers

from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
from fairseq_divslt.text.vocabulary import SPECIALS

FAMILIES = ("t5", "mt5", "byt5", "bart", "mbart", "mbart50")
WORDS = "morgen regnet es im süden heute schnee norden weht der wind schwach regen".split()  # noqa: SIM905
ROWS = (
    ("MORGEN SÜD REGEN", "morgen regnet es im süden", "im süden regen"),
    ("WIND", "der wind weht"),
    ("HEUTE NORD SCHNEE neg-WIND", "heute schnee im norden", "schnee"),
)
_LETTERS = string.ascii_lowercase + "äöü-"
_PIECES = ["▁", *_LETTERS, *(f"▁{start}" for start in ("a", "b", "c", "mor", "reg", "sch", "der", "wind")), "en", "et"]
_SCORED = [(piece, -3 - math.log(2 + rank)) for rank, piece in enumerate(_PIECES)]


def text_stand_in(folder, family="t5", width=16, seed=0):
    """Save a model of `family` with two layers a side, which knows lower-case letters, and return `folder`."""
    tokenizer = _tokenizer(family)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(seed)
    model = transformers.AutoModelForSeq2SeqLM.from_config(_config(family, len(tokenizer), width))
    if family in ("mt5", "byt5"):  # their output layers are their own
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 4)
    for weight in [*model.parameters(), getattr(model, "final_logits_bias", torch.zeros(1))]:
        weight.data += 0.1 * torch.randn_like(weight)  # off 0 and 1, where a slip would not show
    model.save_pretrained(folder)
    if family == "byt5":  # as released. transformers 5 writes True, and then scales the output.
        config = json.loads((folder / "config.json").read_text())
        config.pop("scale_decoder_outputs", None)
        (folder / "config.json").write_text(json.dumps({**config, "tie_word_embeddings": False}))
    return folder


def _tokenizer(family):
    if family == "byt5":
        return transformers.ByT5Tokenizer(extra_ids=0)
    if family in ("t5", "mt5"):
        return transformers.T5Tokenizer(vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *_SCORED], extra_ids=0)
    if family == "bart":
        learned = tokenizers.ByteLevelBPETokenizer()
        learned.train_from_iterator([" ".join(WORDS)] * 2, 300, show_progress=False, special_tokens=list(SPECIALS))
        model = json.loads(learned.to_str())["model"]
        return transformers.BartTokenizer(vocab=model["vocab"], merges=[tuple(pair) for pair in model["merges"]])
    mbart = transformers.MBartTokenizer if family == "mbart" else transformers.MBart50Tokenizer
    codes = sys.modules[mbart.__module__].FAIRSEQ_LANGUAGE_CODES
    return mbart(vocab=[*((s, 0.0) for s in SPECIALS), *_SCORED, *((s, 0.0) for s in [*codes, "<mask>"])])


def _config(family, vocabulary, width):
    if family.endswith("t5"):
        sizes = {"d_model": width, "d_kv": 4, "d_ff": 2 * width, "num_layers": 2, "num_heads": 2}
        kind = transformers.MT5Config if family == "mt5" else transformers.T5Config
        activation = "relu" if family == "t5" else "gated-gelu"
        return kind(vocab_size=vocabulary, feed_forward_proj=activation, decoder_start_token_id=0, **sizes)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 2 * width}
    sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
    kind = transformers.BartConfig if family == "bart" else transformers.MBartConfig
    return kind(
        vocab_size=vocabulary, d_model=width, max_position_embeddings=64, scale_embedding=family != "bart", **sizes
    )


def text_corpus(folder, model, kind="gloss", rows=ROWS, **options):
    """Prepare `rows` of glosses and references, as every split, with the vocabulary of `model`."""
    folder.mkdir(parents=True, exist_ok=True)
    files, noise = {}, np.random.default_rng(0)
    for split in ("train", "valid", "test"):
        lines = ["id,clip,gloss,text"]
        for number, (gloss, *texts) in enumerate(rows):
            np.save(folder / f"{split}{number}.npy", noise.normal(size=(3 + 4 * number, 3)))
            lines += [f"{split}{number},{split}{number}.npy,{gloss},{text}" for text in texts]
        files[split] = folder / f"{split}.csv"
        files[split].write_text("\n".join(lines), encoding="utf-8")
    options = PrepareOptions("table", "de", kind, vocabulary="pretrained", pretrained_text=str(model), **options)
    prepare_corpus(files, options, folder / "data")
    return folder / "data"
