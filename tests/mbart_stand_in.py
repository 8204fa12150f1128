"""A small random mBART, saved as the released ones are."""

import random

import sentencepiece
import torch
import transformers

from fairseq_divslt.text.vocabulary import SPECIALS

WORDS = "morgen regnet es im süden heute schnee norden weht der wind schwach quark jux typ 今天 下雨 天气".split()  # noqa: SIM905


def save_mbart(folder):
    draw = random.Random(0)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(draw.choices(WORDS, k=5)) for _ in range(200)),
        model_prefix=str(folder / "sentencepiece.bpe"),
        vocab_size=45,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    pieces = splitter(folder)
    codes = transformers.models.mbart.tokenization_mbart.FAIRSEQ_LANGUAGE_CODES
    scored = [(pieces.id_to_piece(n), pieces.get_score(n)) for n in range(3, len(pieces))]
    vocabulary = [*((s, 0.0) for s in SPECIALS), *scored, *((s, 0.0) for s in [*codes, "<mask>"])]
    transformers.MBartTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"layers": 3, "attention_heads": 4, "ffn_dim": 32}
    sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
    torch.manual_seed(0)
    model = transformers.MBartForConditionalGeneration(
        transformers.MBartConfig(
            vocab_size=len(vocabulary), d_model=16, max_position_embeddings=64, scale_embedding=True, **sizes
        )
    )
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def splitter(folder):
    return sentencepiece.SentencePieceProcessor(model_file=str(folder / "sentencepiece.bpe.model"))
