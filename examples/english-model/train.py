"""Trains the English model that comes with the package: run.sh says on what.

    python train.py TREES OUT.npz TEXT...

One network learns two things, in turns. It tags bare words with their marks and capitals, as `sentence_ends_text`
does, from the TEXT files. With causal attention, it predicts the constituent labels of TREES.
"""

import json
import random
import sys
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from fairseq_divslt.compat.fairseq_patches import prefer_plain_attention
from fairseq_divslt.corpora.sentence_corpus import text_windows
from fairseq_divslt.corpora.text.label_corpus import LabelSpec, read_split, read_stored_spec
from fairseq_divslt.models.sentence_ends import TextEnds, TextEndsConfig
from fairseq_divslt.models.text.classifiers import load_bert
from fairseq_divslt.simul.derive.sentence_ends import tagged_words
from fairseq_divslt.text.punctuation import TAGS
from fairseq_divslt.text.vocabulary import PAD, SPECIALS

UPDATES, END_OF_DECAY = 3000, 4001  # training stops while the rate is still falling
BATCH_PIECES, RATE, POSITIONS = 700, 3e-4, 256
UNKNOWN, HIDDEN_SHARE = 100, 0.04  # BERT's [UNK] replaces a few pieces, which costs less time than dropout
FIRST_LABEL = len(SPECIALS) + len(TAGS)
STEPS_A_DEVIATION = {"pieces.weight": 1.0, "classifier.weight": 20}  # and 3.7 in every other matrix: 8 MB in all

# Speakers start many sentences with such words, and writers few. So some of the sentences are given one.
OPENERS = ["and", "and", "and", "so", "so", "so", "so,", "but", "now,", "and then", "and so", "well,", "okay, so"]


def as_spoken(lines, common, rng):
    for line in lines:
        first = line.split()[0]
        if (
            rng.random() < 0.2
            and first.istitle()
            and first.lower().strip(",") not in {"and", "but", "so", "now", "yet"}
        ):
            is_name = first.lower().strip(",") not in common
            line = f"{rng.choice(OPENERS).capitalize()} {line if is_name else line[0].lower() + line[1:]}"
        yield line


def batches(make_examples, rng):
    """Yield batches of examples of like length for ever. `make_examples` gives each epoch's."""
    while True:
        groups = [[]]
        for example in sorted(make_examples(), key=lambda example: (len(example[0]), rng.random())):
            if (len(groups[-1]) + 1) * len(example[0]) > BATCH_PIECES:
                groups.append([])
            groups[-1].append(example)
        rng.shuffle(groups)
        for group in groups:
            yield [pad_sequence(list(column), True, PAD) for column in zip(*group, strict=True)]


def labelled(sentence, inputs, labels):
    """Return a tree's pieces, with each token's label at its last piece, counted from after the special symbols."""
    spelled = [inputs.pieces([token]) for token, _ in sentence]
    pieces = inputs.build(tuple(chain(*spelled)))[:-1]
    target = torch.full((len(pieces),), PAD)
    target[list(accumulate(map(len, spelled)))[1:]] = torch.tensor(
        labels.encode(" ".join(label for _, label in sentence[1:]))
    )
    return torch.tensor(pieces), target


def rounded(name, matrix):
    """Return `matrix` as small integers, which compress well, and the step of each row."""
    steps = (matrix.std(1, keepdim=True) / STEPS_A_DEVIATION.get(name, 3.7)).clamp(min=1e-8)
    return (matrix / steps).round().clamp(-127, 127).to(torch.int8), steps


def save(model, stored, out):
    arrays = {"description": np.frombuffer(json.dumps(stored).encode(), np.uint8)}
    for name, values in model.state_dict().items():
        if name == "pieces.weight":
            arrays[name], arrays[f"{name}.steps"] = model.rounded_pieces
        elif values.dim() == 2:
            arrays[name], arrays[f"{name}.steps"] = rounded(name, values)
        else:
            arrays[name] = values
    np.savez_compressed(out, **{name: np.asarray(values) for name, values in arrays.items()})


def main(trees, out, *texts):
    rng = random.Random(0)
    torch.manual_seed(0)
    prefer_plain_attention(True)
    labels = LabelSpec.restore(read_stored_spec(trees)).labels
    bert, stored = load_bert(TextEndsConfig.pretrained_bert, {"num_hidden_layers": TextEndsConfig.layers})
    stored["config"]["max_position_embeddings"], stored["labels"] = POSITIONS, labels.stored["symbols"]
    model = TextEnds(stored, FIRST_LABEL + len(stored["labels"])).start_from(bert)

    # The embeddings are rounded before training, which then makes up for it. Pieces that are not English are zeroed.
    mean = model.pieces.weight.data.mean(0)
    model.places.weight.data += mean
    integers, steps = model.rounded_pieces = rounded("pieces.weight", model.pieces.weight.data - mean)
    for piece, number in json.loads(stored["tokenizer"])["model"]["vocab"].items():
        if piece.startswith("[unused") or not (piece.isascii() or piece in "—–£€"):
            integers[number] = 0
    model.pieces.weight.data = integers * steps

    documents = [text.read_text().splitlines() for text in texts]
    common = {word for lines in documents for line in lines for word in line.split() if word.islower()}

    def windows():
        words = (tagged_words(as_spoken(lines, common, rng), "en") for lines in documents)
        return [window for text in words for window in text_windows(text, model.inputs, rng)]

    sentences = [labelled(tree, model.inputs, labels) for tree in read_split(trees, "train")]
    of_tags, of_labels = batches(windows, rng), batches(lambda: sentences, rng)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE, (0.9, 0.98), fused=True)
    losses = {False: [], True: []}
    for update in range(1, UPDATES + 1):
        optimizer.param_groups[0]["lr"] = RATE * min(update / 80, 1, 1.5 * (1 - update / END_OF_DECAY))
        is_of_labels = update % 4 == 0
        pieces, target = next(of_labels if is_of_labels else of_tags)
        pieces = pieces.masked_fill((torch.rand(pieces.shape) < HIDDEN_SHARE) & (pieces != PAD), UNKNOWN)
        with torch.autocast("cpu", torch.bfloat16):
            logits = model(pieces, causal=is_of_labels)[0].float()
        scored = target != PAD
        logits = logits[scored][:, FIRST_LABEL:] if is_of_labels else logits[scored][:, len(SPECIALS) : FIRST_LABEL]
        loss = cross_entropy(logits, target[scored] - len(SPECIALS), label_smoothing=0.1 * is_of_labels)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        losses[is_of_labels].append(loss.item())
        if update % 200 == 0:
            print(
                f"{update}: tags {np.mean(losses[False][-150:]):.3f}, labels {np.mean(losses[True][-50:]):.3f}",
                flush=True,
            )
    save(model, stored, out)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
