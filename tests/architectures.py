"""Each architecture at a tiny size, and a quick way to train one on the demo corpus."""

import random

import torch
from tiny import Sign

from fairseq_divslt.corpora.sign.prepare import PrepareOptions, prepare_corpus
from fairseq_divslt.demo.signing import write_signing_corpus

_COMMON = "--embed-dim 16 --encoder-layers 2 --decoder-layers 2 --cnn small --frame-size 16 --dropout 0"
_TRANSFORMER = f"{_COMMON} --ffn-embed-dim 32 --attention-heads 2"
TINY = {
    "nslt": f"--arch nslt {_COMMON}",
    "sign_transformer": f"--arch sign_transformer {_TRANSFORMER}",
    "tspnet": f"--arch tspnet {_TRANSFORMER} --windows 2,4,6",
    "gaslt": f"--arch gaslt {_TRANSFORMER} --similarity-weight 0",
}


def build(data, name, flags=""):
    """With every weight moved off its start, where zero offsets or unit gains would hide a slip."""
    sign = Sign(data, f"--no-augment {flags}", TINY[name])
    for parameter in sign.model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return sign


def encode(sign, batch):
    source = batch["net_input"]
    return sign.model.encoder(source["src_tokens"], source["src_lengths"], batch["reference_counts"])


def log_of(process):
    return process.stdout + process.stderr


def demo_corpus(folder):
    prepare_corpus(write_signing_corpus(folder, repeats=1), PrepareOptions("table", "en", "video"), folder / "data")
    return folder / "data"


def train(sign, updates, rate, clips=8):
    """Adam with a falling rate. Unlike fairseq-train, it decodes each video once."""
    items, draw = [sign.dataset[index] for index in range(len(sign.dataset))], random.Random(0)
    parameters = [*sign.model.parameters(), *sign.criterion.parameters()]
    optimiser = torch.optim.Adam(parameters, rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.1, updates)
    sign.model.train()
    sign.criterion.train()
    for _ in range(updates):
        loss, size, _ = sign.criterion(sign.model, sign.dataset.collater(draw.sample(items, clips)))
        optimiser.zero_grad()
        (loss / size).backward()
        optimiser.step()
        schedule.step()


def held_out(sign):
    """The validation split as one batch, with the model and the criterion set to evaluate."""
    sign.model.eval()
    sign.criterion.eval()
    sign.task.load_dataset("valid")
    dataset = sign.task.dataset("valid")
    return dataset.collater([dataset[index] for index in range(len(dataset))])
