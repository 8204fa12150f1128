"""The command `divslt paraphrase`, which has a language model add references or rewrite a system's output."""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fairseq_divslt.cli.common import Commands, add_command, format_table, positive_int
from fairseq_divslt.errors import UserError, import_extra

if TYPE_CHECKING:
    from fairseq_divslt.references.paraphrase import Paraphraser


def temperature(text: str) -> float:
    """Parse a sampling temperature, from 0 to 2, for argparse."""
    if not 0 <= float(text) <= 2:
        raise argparse.ArgumentTypeError(f"{text!r} is not from 0 to 2")
    return float(text)


def add_parser(commands: Commands) -> None:
    """Add `divslt paraphrase` to `commands`."""
    summary = "write extra references with a language model, or mend and rewrite a system's output"
    parser = add_command(commands, "paraphrase", summary, _run)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", type=Path, help="add references to this prepared corpus")
    source.add_argument("--table", type=Path, nargs="+", metavar="FILE", help="or to tables with columns id and text")
    source.add_argument("--generated", type=Path, metavar="FILE", help="mend and rewrite fairseq-generate's output")
    source.add_argument("--hyp", type=Path, metavar="FILE", help="or any system's output, one sentence a line")
    parser.add_argument("--lang", help="language code (default: that of --data)")
    parser.add_argument("--server", required=True, metavar="URL", help="an OpenAI-compatible API, mostly ending in /v1")
    parser.add_argument("--model", required=True, metavar="NAME")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        help="a .tsv, .csv or .xlsx table; for a system's output, a folder. Replies are kept in OUT.replies.sqlite",
    )
    parser.add_argument("--json", action="store_true")

    group = parser.add_argument_group("sentences")
    group.add_argument("--split", nargs="+", help="of --data (default: all)")
    group.add_argument("--limit", type=positive_int, metavar="N", help="try the first N clips only")
    group.add_argument("--language-name", metavar="NAME", help="in English, for a language other than de, en and zh")

    group = parser.add_argument_group("paraphrases")
    group.add_argument("--count", type=positive_int, metavar="K", help="for each (default: 5; 3 for a system's output)")
    group.add_argument(
        "--keywords",
        choices=["none", "optional", "mandatory"],
        default="optional",
        help="whether the model first lists keywords, and must then use them (default: optional)",
    )

    group = parser.add_argument_group("requests")
    group.add_argument(
        "--key-variable", metavar="NAME", help="environment variable with the key (default: OPENAI_API_KEY, if set)"
    )
    group.add_argument("--temperature", type=temperature, metavar="T", help="(default: the server's)")
    group.add_argument("--max-tokens", type=positive_int, default=1024, metavar="N", help="of a reply (default: 1024)")
    group.add_argument("--concurrency", type=positive_int, default=4, metavar="N", help="requests at once (default: 4)")
    group.add_argument("--requests-per-minute", type=positive_int, metavar="N", help="(default: no limit)")
    group.add_argument("--timeout", type=positive_int, default=300, metavar="SECONDS", help="(default: 300)")


def _run(args: argparse.Namespace) -> None:
    if not (args.lang or args.data):
        raise UserError("give the sentences' language, such as --lang de.")
    if args.split and not args.data:
        raise UserError("--split goes with --data.")
    counts = _add_references(args) if args.data or args.table else _rewrite(args)
    print(json.dumps(counts, indent=2) if args.json else format_table(list(counts), [list(counts.values())]))


def _add_references(args: argparse.Namespace) -> dict[str, int]:
    from fairseq_divslt.corpora.sign.corpus import Corpus
    from fairseq_divslt.references.added import checked_clips, paraphrase_clips, table_clips, write_references
    from fairseq_divslt.storage.table_writer import check_table_name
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
    from fairseq_divslt.references.rewriting import read_outputs, rewrite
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
