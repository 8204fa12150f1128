"""A tiny BERT with random weights, saved as the real one is."""

import string

import torch
from transformers import BertConfig, BertModel, BertTokenizerFast

WORDS = ["the", "a", "that", "to", "in", "and", "but", "want", "see", "dog", "cat", "king"]


def save_bert(folder):
    letters = string.ascii_lowercase
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,'", *letters, *(f"##{c}" for c in letters), *WORDS]
    pieces = list(dict.fromkeys(pieces))
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(pieces), max_position_embeddings=40, initializer_range=0.2, **sizes)
    BertModel(config).save_pretrained(folder)
    return folder
