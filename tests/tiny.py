"""Tiny corpora and models, built as fairseq's commands build them."""

import csv
import math
import random
import shlex

import numpy as np
import torch
from fairseq import options, tasks
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.data import Dictionary
from fairseq.dataclass import FairseqDataclass
from fairseq.models import MODEL_DATACLASS_REGISTRY
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import OmegaConf
from PIL import Image

import fairseq_divslt
from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
from fairseq_divslt.text.vocabulary import EOS, PAD

fairseq_divslt.register()

SMALL = "--arch divslt_tiny --embed-dim 16 --ffn-embed-dim 32 --encoder-layers 1 --decoder-layers 1"
TRANSFORMER = (
    "--arch transformer --encoder-layers 2 --decoder-layers 2 --encoder-embed-dim 16 --encoder-ffn-embed-dim 32 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2"
)


def sign_corpus(folder, kind="features", clips=(6, 5, 5), references=None, lang="en"):
    """Random clips of several lengths, with one to three random references each, unless those are given.

    A clip's longest random reference has five words, so validation stops its search at twelve tokens.
    """
    draw, noise = random.Random(0), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)

    def words(letters, fewest):
        return " ".join(draw.choices(letters, k=draw.randint(fewest, 5)))

    files = {}
    for split, count in zip(("train", "valid", "test"), clips, strict=True):
        rows = [("id", "clip", "gloss", "text")]
        for number in range(count):
            name, frames = f"{split}{number}" + ".npy" * (kind == "features"), draw.randint(1, 14)
            if kind == "features":
                np.save(folder / name, noise.normal(size=(frames, 3)))
            elif kind == "video":
                (folder / name).mkdir()
                for frame in range(frames):
                    Image.fromarray(noise.integers(256, size=(9, 8, 3), dtype="u1")).save(
                        folder / name / f"{frame}.png"
                    )
            gloss = words("ABCDE", 2)
            texts = references or [words("abcdef", fewest) for fewest in (5, 2, 2)[: number % 3 + 1]]
            rows += [(name, name, gloss, text) for text in texts]
        files[split] = folder / f"{split}.csv"
        with files[split].open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows(rows)
    prepare_corpus(files, PrepareOptions("table", lang, kind), folder / "data")
    return folder / "data"


def parse(flags):
    return options.parse_args_and_arch(options.get_training_parser(), shlex.split(flags))


def section(args, name, dataclasses):
    """The options of the task, model or criterion `name`, without Hydra, which takes longer than a tiny model does."""
    declared = dataclasses.get(name, FairseqDataclass).__dataclass_fields__
    return OmegaConf.create({key: value for key, value in vars(args).items() if key in declared} | {"_name": name})


class Sign:
    """The task, model and criterion that `fairseq-train DATA FLAGS` would build."""

    def __init__(self, data, flags="", arch=SMALL):
        args = parse(f"{data} --task diverse_sign_translation {arch} --optimizer adam {flags}")
        torch.manual_seed(0)
        self.task = tasks.setup_task(section(args, args.task, tasks.TASK_DATACLASS_REGISTRY))
        self.model = self.task.build_model(section(args, args.arch, MODEL_DATACLASS_REGISTRY))
        self.criterion = self.task.build_criterion(section(args, args.criterion, CRITERION_DATACLASS_REGISTRY))
        self.task.load_dataset("train")
        self.dataset = self.task.dataset("train")

    def batch(self, indices=None):
        return self.dataset.collater([self.dataset[i] for i in indices or range(len(self.dataset))])

    def gradient(self, loss):
        parameters = list(self.model.parameters())
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters, materialize_grads=True)])


def stock_transformer(flags="", seed=0, words=8):
    """fairseq's own Transformer, with random weights."""
    dictionary = Dictionary()
    for word in range(words):
        dictionary.add_symbol(f"w{word}")
    args = parse(f"unused {TRANSFORMER} {flags}")
    torch.manual_seed(seed)
    model = TranslationTask(TranslationConfig(), dictionary, dictionary).build_model(args)
    for parameter in model.parameters():  # fairseq starts several at 0 or 1, where a slip would not show
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.eval()
    return model, dictionary


def source_batch(lengths, seed=0, words=8):
    draw = random.Random(seed)
    rows = [[PAD] * (max(lengths) - n) + [draw.randrange(4, 4 + words) for _ in range(n - 1)] + [EOS] for n in lengths]
    return {"src_tokens": torch.tensor(rows), "src_lengths": torch.tensor(lengths)}


def table_lprobs(seed, history, size):
    """A made-up model: random log-probabilities that depend on the whole history."""
    draw = random.Random(repr((seed, tuple(history))))
    weights = [1e-30 if token == PAD else math.exp(draw.gauss(0, 1.5)) for token in range(size)]
    return [math.log(weight / sum(weights)) for weight in weights]


class TableDecoder:
    """`table_lprobs` as a decoder, with a sentence for each seed."""

    device, attention = torch.device("cpu"), None

    def __init__(self, seeds, size):
        self._seeds, self._size, self._beams = list(seeds), size, [[()] for _ in seeds]
        self.sentences = len(self._seeds)

    def advance(self, tokens, scored=None):
        new = tokens.size(2)
        self._beams = [
            [(*past, *more) for past, more in zip(beams, added, strict=True)]
            for beams, added in zip(self._beams, tokens.tolist(), strict=True)
        ]
        return torch.tensor(
            [
                [
                    [table_lprobs(seed, b[1 + b.count(PAD) : len(b) - n], self._size) for n in reversed(range(new))]
                    for b in beams
                ]
                for seed, beams in zip(self._seeds, self._beams, strict=True)
            ]
        )

    def select(self, sentences, beams):
        kept = list(zip(sentences.tolist(), beams.tolist(), strict=True))
        self._seeds = [self._seeds[sentence] for sentence, _ in kept]
        self._beams = [[self._beams[sentence][beam] for beam in chosen] for sentence, chosen in kept]
        self.sentences = len(kept)
