"""`divslt simul prepare-prefixes`, `prepare-monotonic` and `prepare-units`: data made with a translation model."""

import argparse
from pathlib import Path
from typing import Any

from fairseq_divslt.backends.loading import is_pretrained, load_backend
from fairseq_divslt.backends.options import TranslatorOptions, add_translator_arguments
from fairseq_divslt.cli.common import Commands, add_command, add_device, given_splits, positive_int
from fairseq_divslt.cli.simul.prepare import add_pair_arguments, add_splits
from fairseq_divslt.errors import UserError


def add_parsers(actions: Commands) -> None:
    """Add the three actions to `divslt simul`."""
    summary = "add aligned prefixes to parallel text, to fine-tune a translator that stops where its source does"
    prefixes = add_command(actions, "prepare-prefixes", summary, _prefixes)
    add_pair_arguments(prefixes)
    add = prefixes.add_argument_group("prefixes").add_argument
    add("--per-sentence", type=positive_int, default=4, metavar="N", help="prefixes to keep (4)")
    mark = "tell the model when its source is unfinished (default: if most sources end without a stop)"
    add("--mark-prefixes", action=argparse.BooleanOptionalAction, help=mark)

    summary = "add monotonic translations to parallel text, to fine-tune a translator for refined Meaningful Units"
    monotonic = add_command(actions, "prepare-monotonic", summary, _monotonic)
    add_pair_arguments(monotonic)

    units = add_command(actions, "prepare-units", "find Meaningful Units, to train a boundary model on", _units)
    add_splits(units, metavar="SOURCE", help="text, or a list of clips")
    units.add_argument("--nbest", type=positive_int, default=10, metavar="N", help="full translations to match (10)")

    for parser in (prefixes, units):
        parser.add_argument("--mt-hold-stop", action="store_true", help="leave out the stop that ends a prefix's text")
    for parser in (prefixes, monotonic, units):
        parser.add_argument("--sample", type=positive_int, metavar="N", help="translate only N sentences of a split")
        parser.add_argument("--out", type=Path, required=True, metavar="DIR")
        add_translator_arguments(parser)
        add_device(parser)


def _translator(args: argparse.Namespace, to_fine_tune: bool = True) -> Any:
    from fairseq_divslt.compat.devices import find_device

    options = TranslatorOptions.from_values(vars(args))
    translator = load_backend(options)
    if translator.unit_text == "beats":
        raise UserError(f"{options.checkpoint} reads {translator.input}. Give the model of text that stands behind it.")
    if to_fine_tune and translator.input != "text":
        raise UserError(f"{options.checkpoint} reads no text. For a sign model, train with --prefix-share 0.5.")
    translator.to(find_device(args.device))
    return translator


def _prefixes(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.derive.folders import prepare_prefixes

    splits = given_splits(args)
    prepare_prefixes(
        _translator(args), splits, args.per_sentence, args.sample, args.out, args.mark_prefixes, args.mt_hold_stop
    )


def _monotonic(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.derive.folders import prepare_monotonic

    if is_pretrained(args.mt_checkpoint or ""):
        raise UserError(f"this writes a data-bin for fairseq-train, and {args.mt_checkpoint} is no fairseq checkpoint.")
    if searching := TranslatorOptions.from_values(vars(args)).search_flags():
        raise UserError(f"monotonic translations are greedy, under rules of their own. Leave out {searching[0]}.")
    prepare_monotonic(_translator(args), given_splits(args), args.sample, args.out)


def _units(args: argparse.Namespace) -> None:
    from fairseq_divslt.simul.derive.units import prepare_units

    prepare_units(
        _translator(args, to_fine_tune=False), given_splits(args), args.nbest, args.sample, args.out, args.mt_hold_stop
    )
