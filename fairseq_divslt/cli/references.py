"""The commands for added references: a language model writes them in `paraphrase`, and people `review` them."""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_divslt.cli.common import Commands, add_actions, add_command, format_table, positive_int
from fairseq_divslt.errors import UserError, import_extra

if TYPE_CHECKING:
    from fairseq_divslt.references.paraphrase import Paraphraser


def temperature(text: str) -> float:
    """Parse a sampling temperature, from 0 to 2, for argparse."""
    if not 0 <= float(text) <= 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not from 0 to 2")
    return float(text)


def add_parser(commands: Commands) -> None:
    """Add `divslt paraphrase` and `divslt review` to `commands`."""
    summary = "write extra references with a language model, or mend and rewrite a system's output"
    parser = add_command(commands, "paraphrase", summary, _paraphrase)
    add, either = parser.add_argument, parser.add_mutually_exclusive_group(required=True).add_argument
    either("--data", type=Path, help="add references to this prepared corpus")
    either("--table", type=Path, nargs="+", metavar="FILE", help="or to tables with columns id and text")
    either("--generated", type=Path, metavar="FILE", help="mend and rewrite fairseq-generate's output")
    either("--hyp", type=Path, metavar="FILE", help="or any system's output, one sentence a line")
    add("--lang", help="language code (default: that of --data)")
    add("--server", required=True, metavar="URL", help="an OpenAI-compatible API, mostly ending in /v1")
    add("--model", required=True, metavar="NAME")
    out = "a .tsv, .csv or .xlsx table; for a system's output, a folder. Replies are kept in OUT.replies.sqlite"
    add("--out", type=Path, required=True, help=out)
    add("--json", action="store_true")

    add = parser.add_argument_group("sentences").add_argument
    add("--split", nargs="+", help="of --data (default: all)")
    add("--limit", type=positive_int, metavar="N", help="try the first N clips only")
    add("--language-name", metavar="NAME", help="in English, for a language other than de, en and zh")

    add = parser.add_argument_group("paraphrases").add_argument
    add("--count", type=positive_int, metavar="K", help="for each (default: 5; 3 for a system's output)")
    keywords = "whether the model first lists keywords, and must then use them (default: optional)"
    add("--keywords", choices=["none", "optional", "mandatory"], default="optional", help=keywords)

    add = parser.add_argument_group("requests").add_argument
    add("--key-variable", metavar="NAME", help="environment variable with the key (default: OPENAI_API_KEY, if set)")
    add("--temperature", type=temperature, metavar="T", help="(default: the server's)")
    add("--max-tokens", type=positive_int, default=1024, metavar="N", help="of a reply (default: 1024)")
    add("--concurrency", type=positive_int, default=4, metavar="N", help="requests at once (default: 4)")
    add("--requests-per-minute", type=positive_int, metavar="N", help="(default: no limit)")
    add("--timeout", type=positive_int, default=300, metavar="SECONDS", help="(default: 300)")
    _add_review(commands)


def _paraphrase(args: argparse.Namespace) -> None:
    if not (args.lang or args.data):
        raise UserError("give the sentences' language, such as --lang de.")
    if args.split and not args.data:
        raise UserError("--split goes with --data.")
    counts = _add_references(args) if args.data or args.table else _rewrite(args)
    print(json.dumps(counts, indent=2) if args.json else format_table(list(counts), [list(counts.values())]))


def _add_references(args: argparse.Namespace) -> dict[str, int]:
    from fairseq_divslt.corpora.sign.corpus import Corpus
    from fairseq_divslt.references.paraphrase import checked_clips, paraphrase_clips, table_clips, write_references
    from fairseq_divslt.storage.tables import check_table_name
    from fairseq_divslt.text.normalise import language_code

    check_table_name(args.out)
    if args.out.exists() and not _store(args.out).exists():
        raise UserError(f"{args.out} exists, and this command did not write it. Name a new file for --out.")
    if args.data:
        corpus = Corpus(args.data)
        clips = [clip for split in args.split or corpus.splits for clip in corpus.clips(split)]
    else:
        clips = [clip for path in args.table for clip in table_clips(path)]
    clips = checked_clips(clips)[: args.limit]
    lang, count = language_code(args.lang or corpus.spec.lang), args.count or 5
    with _paraphraser(args, lang, count) as paraphraser:
        references = paraphrase_clips(clips, paraphraser, lang, args.model)
        write_references(args.out, references)
    per_clip = Counter(reference.id for reference in references)
    return {
        "clips": len(clips),
        "references": len(references),
        "flagged": sum(bool(reference.flag) for reference in references),
        "short": sum(per_clip[clip.id] < count for clip in clips),
    }


def _rewrite(args: argparse.Namespace) -> dict[str, int]:
    from fairseq_divslt.references.paraphrase import read_outputs, rewrite
    from fairseq_divslt.storage.outputs import check_output_folder
    from fairseq_divslt.text.normalise import language_code

    check_output_folder(args.out)
    outputs = read_outputs(args.generated or args.hyp, bool(args.generated))
    lang = language_code(args.lang)
    with _paraphraser(args, lang, args.count or 3) as paraphraser:
        return rewrite(outputs[: args.limit], paraphraser, lang, args.out)


def _store(out: Path) -> Path:
    return Path(f"{out.resolve()}.replies.sqlite")


@contextmanager
def _paraphraser(args: argparse.Namespace, lang: str, count: int) -> Iterator["Paraphraser"]:
    from fairseq_divslt.references.chat import Chat, Server
    from fairseq_divslt.references.paraphrase import Paraphraser
    from fairseq_divslt.references.prompts import prompts_for

    import_extra("cn2an" if lang == "zh" else "text_to_num", "paraphrase")  # now, not after the last request
    prompts = prompts_for(lang, args.language_name)
    key = os.environ.get(args.key_variable or "OPENAI_API_KEY", "").strip()
    if args.key_variable and not key:  # its value is not repeated: it may be the key itself
        raise UserError("--key-variable takes the name of an environment variable, and none of that name is set.")
    pace = args.concurrency, args.requests_per_minute, args.timeout
    server = Server(args.server, args.model, key, args.temperature, args.max_tokens, *pace)
    with Chat(server, _store(args.out)) as chat:
        yield Paraphraser(chat, prompts, count, args.keywords)


def share(text: str) -> float:
    """Parse a share, above 0 and up to 1, for argparse."""
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share above 0 and up to 1, such as 0.25")
    return float(text)


def _add_review(commands: Commands) -> None:
    actions = add_actions(commands, "review", "have native speakers review the references that a language model wrote")
    summary = "write a sheet in which reviewers edit each reference, or mark it ok or drop"
    add = add_command(actions, "export", summary, _export).add_argument
    add("table", type=Path, metavar="TABLE", help="from divslt paraphrase, or an earlier import")
    add("--parts", type=positive_int, default=1, metavar="N", help="share it among N reviewers")
    add("--cross-check", type=share, metavar="SHARE", help="export a random share of those already reviewed instead")
    add("--out", type=Path, required=True, metavar="SHEET", help=".xlsx, .csv or .tsv")

    summary = "apply reviewers' sheets, and report the share that they changed"
    add = add_command(actions, "import", summary, _import).add_argument
    add("table", type=Path, metavar="TABLE", help="the one that the sheets were exported from")
    add("sheets", type=Path, nargs="+", metavar="SHEET")
    add("--out", type=Path, required=True, metavar="TABLE", help="for divslt prepare --references")
    add("--json", action="store_true")


def _export(args: argparse.Namespace) -> None:
    from fairseq_divslt.references.review import export_sheets

    written = export_sheets(args.table, args.out, args.parts, args.cross_check)
    print(format_table(["sheet", "references"], list(written.items())))


def _import(args: argparse.Namespace) -> None:
    from fairseq_divslt.references.review import import_sheets

    outcome = import_sheets(args.table, args.sheets, args.out)
    cells = {**outcome, "share_changed": f"{outcome['share_changed']:.1%}"}
    table = format_table([name.replace("_", " ") for name in cells], [list(cells.values())])
    print(json.dumps(outcome, indent=2) if args.json else table)
