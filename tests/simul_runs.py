"""Commands and policies for the models of tests/simul/conftest.py."""

import json

import torch

from fairseq_divslt.backends.loading import load_backend
from fairseq_divslt.backends.options import TranslatorOptions

MODEL = "--mt-checkpoint mt/checkpoint_last.pt"
AGENT = f"simuleval --agent-class fairseq_divslt.simul.ChunkAgent --no-progress-bar {MODEL}"
POLICIES = {
    "fixed": "--chunk-size 3",
    "subwords": "--chunk-size 7 --chunk-unit subwords --mt-hold-stop",
    "lstm": "--segmenter iclp --segmenter-checkpoint iclp1/checkpoint_last.pt --min-chunk 2",
    "lstm-0": "--segmenter-checkpoint iclp0/checkpoint_last.pt",
    "bert": "--segmenter-checkpoint bert1/checkpoint_last.pt",
    "units": "--segmenter meaningful-unit --segmenter-checkpoint boundaries/checkpoint_last.pt --threshold 0.15",
    "agreement": "--segmenter local-agreement --chunk-size 2",
    "attention": "--segmenter align-att --lag 2",
    "wait": "--mt-checkpoint wait/checkpoint_last.pt --wait-k 2",
}


def instances(folder):
    return [json.loads(line) for line in (folder / "instances.log").read_text().splitlines()]


def ready_backend(checkpoint, **options):
    backend = load_backend(TranslatorOptions(str(checkpoint), **options))
    backend.to(torch.device("cpu"))
    return backend
