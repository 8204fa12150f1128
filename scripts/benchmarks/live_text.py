"""What `live`, `streams` and `precision` translate, and with what: T5, greedily, under local agreement."""

import argparse

from fairseq_divslt.backends.base import Backend, Unit
from fairseq_divslt.errors import UserError
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.policies.policy import Policy
from fairseq_divslt.simul.sources.units import word_units
from fairseq_divslt.storage.files import read_lines

_OPTIONS = {
    "mt_prompt": "translate English to German: {source}",
    "mt_beam": 1,
    "segmenter": "local-agreement",
    "chunk_size": 1,
}
# Written for this benchmark, so that it runs without a corpus. Published figures use --source.
_SENTENCES = """The committee will meet again next week to discuss the new budget.
Two children are playing with a red ball in the garden.
We have not yet received an answer from the city council.
Heavy rain is expected in the north of the country tomorrow morning.
A woman in a blue coat is waiting for the bus.
Our train was late because a tree had fallen on the line.
She teaches mathematics at a small school near the river.
Many people think that the rules should be much simpler.
This museum has the largest collection of old maps in Europe.
Prices rose more slowly last year than the bank had feared.
I would like to thank all of you for coming today.
Several workers are repairing the roof of an old church.
If you have any questions, please ask them after the talk.
He left his keys on the table and could not get in.
Doctors say that a short walk every day is good for the heart.
Three musicians are playing on a street corner while people watch.""".splitlines()


def open_model(args: argparse.Namespace, precision: str = "float32") -> tuple[Backend, Policy]:
    """Load the model on the device, and build the policy."""
    return ModelLoader(args.device).open({"mt_checkpoint": args.model, "mt_precision": precision, **_OPTIONS})


def sentences(args: argparse.Namespace, count: int, start_apart: bool = False) -> list[list[Unit]]:
    """Return the first `count` sentences. Those that `start_apart` have different first words, and share no request."""
    lines = [line.split() for line in (read_lines(args.source) if args.source else _SENTENCES) if line.strip()]
    if start_apart:
        firsts: dict[str, list[str]] = {}
        for words in lines:
            firsts.setdefault(words[0], words)
        lines = list(firsts.values())
    if len(lines) < count:
        raise UserError(f"{args.source} needs {count} sentences{' with different first words' * start_apart}.")
    return [word_units(words[: 3 if args.smoke else None]) for words in lines[:count]]
