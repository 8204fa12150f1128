"""The commands `divslt simul gather`, `prepare`, `prepare-trees` and `prepare-sentences`, which make training data."""

import argparse
import re
from pathlib import Path
from typing import Any

from fairseq_divslt.cli.common import SPLITS, Commands, add_command, given_splits, positive_int
from fairseq_divslt.cli.prepare import add_recording_flags
from fairseq_divslt.errors import UserError
from fairseq_divslt.text.normalise import language_code
from fairseq_divslt.text.tokenisers import TOKENISERS, default_tokeniser

_SIDES = ("SOURCE", "TARGET")


def add_parsers(actions: Commands) -> None:
    """Add the four commands to the `actions` of `divslt simul`."""
    summary = "turn corpora as WMT and IWSLT release them into two line-aligned files"
    parser = add_command(actions, "gather", summary, _gather)
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("--out", type=Path, nargs=2, required=True, metavar=_SIDES)
    parser.add_argument("--sample", type=positive_int, metavar="N", help="keep N pairs, drawn with a fixed seed")
    add = parser.add_argument_group("corpora", "Each of these may be repeated.").add_argument
    add("--pair", type=Path, nargs=2, metavar=_SIDES, help="plain text, train.tags.*, .xml or .sgm", **repeated)
    add("--wmt", type=Path, metavar="XML", help="both sides in one file", **repeated)
    add("--columns", nargs=2, metavar=("FILE", "S,T"), help="two numbered columns of a file with tabs", **repeated)
    add = parser.add_argument_group("choices within a --wmt file").add_argument
    add("--langs", nargs=2, metavar=_SIDES, help="if it has several language pairs")
    add("--translator", metavar="NAME", help="if it has several references (default: the first)")

    parser = add_command(actions, "prepare", "turn parallel text into a fairseq data-bin", _prepare)
    add_pair_arguments(parser)
    parser.add_argument("--source-lang", required=True, metavar="LANG")
    parser.add_argument("--target-lang", required=True, metavar="LANG")
    parser.add_argument("--out", type=Path, required=True, metavar="DATA_BIN")
    add = parser.add_argument_group("text").add_argument
    for side in ("source", "target"):
        add(f"--{side}-tokenizer", choices=TOKENISERS, help="default: mecab for ja, unspaced for zh, else moses")
    add("--tokenized", action="store_true", help="both sides are split into words already")
    add("--lowercase", action="store_true", help="both sides; then score on lower-cased references")
    add("--drop-empty", action="store_true", help="leave out pairs that have one empty side")
    add = parser.add_argument_group("vocabulary").add_mutually_exclusive_group().add_argument
    add("--vocab-size", type=positive_int, default=16000, metavar="N", help="joint BPE pieces (16000)")
    add("--whole-words", action="store_const", const=0, dest="vocab_size", help="use no BPE")
    add("--vocab-from", type=Path, metavar="DATA_BIN", help="take its vocabulary, as fine-tuning needs")

    parser = add_command(actions, "prepare-trees", "turn a treebank into training data for a label model", _trees)
    add_splits(parser, nargs="+", metavar="PATH", help="files or folders")
    parser.add_argument("--hold-out", type=float, metavar="SHARE", help="validate on this share of --train, as 0.01")
    parser.add_argument("--out", type=Path, required=True, metavar="TREES")
    add = parser.add_argument_group("vocabulary").add_argument
    add("--vocab-size", type=positive_int, default=16000, metavar="N", help="BPE pieces (16000)")
    add("--keep-case", action="store_true", help="only if the text to segment will be cased too")

    summary = "turn punctuated text, or annotated recordings of poses, into training data for a sentence model"
    parser = add_command(actions, "prepare-sentences", summary, _sentences)
    add_splits(parser, nargs="+", metavar="PATH", help="files or folders")
    parser.add_argument("--input", choices=["text", "pose"], default="text", help="default: text")
    parser.add_argument("--lang", default="en", type=language_code, metavar="CODE", help="of text (en)")
    parser.add_argument("--out", type=Path, required=True, metavar="DATA")
    add_recording_flags(parser)


def add_splits(parser: argparse.ArgumentParser, **form: Any) -> None:
    """Add --train, --valid and --test, which take paths. `form` holds further arguments for `add_argument`."""
    for split in SPLITS:
        parser.add_argument(f"--{split}", type=Path, required=split == "train", **form)


def add_pair_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --train, --valid and --test, each of which takes a source file and a target file."""
    add_splits(parser, nargs=2, metavar=_SIDES, help="line-aligned files, plain or .gz")


def _gather(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.text.released_text import column_pairs, file_pairs, gather, wmt_pairs

    corpora = [(source, file_pairs(source, target, args.langs, args.translator)) for source, target in args.pair]
    corpora += [(path, wmt_pairs(path, path, args.langs, args.translator)) for path in args.wmt]
    for name, numbers in args.columns:
        if not re.fullmatch(r"[1-9]\d{0,2},[1-9]\d{0,2}", numbers):
            raise UserError(f"--columns {name} {numbers}: give two column numbers, counted from 1, as 3,4.")
        corpora.append((Path(name), column_pairs(Path(name), [int(number) for number in numbers.split(",")])))
    if not corpora:
        raise UserError("give at least one --pair, --wmt or --columns.")
    gather(corpora, args.sample, *args.out)


def _prepare(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.text.parallel import TextSettings, prepare_parallel

    source, target = language_code(args.source_lang), language_code(args.target_lang)
    settings = TextSettings(
        source,
        target,
        args.source_tokenizer or ("none" if args.tokenized else default_tokeniser(source)),
        args.target_tokenizer or ("none" if args.tokenized else default_tokeniser(target)),
        args.lowercase,
    )
    prepare_parallel(given_splits(args), settings, args.vocab_from or args.vocab_size, args.drop_empty, args.out)


def _trees(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.text.label_corpus import prepare_trees

    if args.hold_out is not None and (args.valid or not 0 < args.hold_out < 1):
        raise UserError("--hold-out takes a share between 0 and 1, and stands in place of --valid.")
    prepare_trees(given_splits(args), args.vocab_size, not args.keep_case, args.out, args.hold_out)


def _sentences(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.readers.split_files import PrepareOptions
    from fairseq_divslt.simul.derive.sentence_ends import prepare_sentences

    given = {name: value for name, value in vars(args).items() if name in PrepareOptions.__annotations__ and value}
    if args.input == "text" and given.keys() - {"input", "lang"}:
        raise UserError("some of these flags are for recordings. Leave them out, or give --input pose.")
    prepare_sentences(given_splits(args), PrepareOptions("recordings", **given | {"depth": args.depth}), args.out)
