"""`divslt score`."""

import argparse
import json
from dataclasses import asdict, astuple
from pathlib import Path

from fairseq_divslt.cli.common import Commands, format_table, positive_int
from fairseq_divslt.errors import UserError


def add_parser(commands: Commands) -> None:
    summary = "score ranked translations for accuracy and diversity"
    parser = commands.add_parser("score", help=summary, description=summary)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--generated", type=Path, metavar="FILE", help="output of fairseq-generate; needs --data")
    source.add_argument(
        "--hyp", type=Path, nargs="+", metavar="FILE", help="line-aligned files, one a rank; needs --ref and --lang"
    )
    parser.add_argument("--data", type=Path, help="the prepared corpus that holds the references")
    parser.add_argument("--split", help="the split that was translated (default: as the file is named, else test)")
    parser.add_argument("--ref", type=Path, nargs="+", metavar="FILE", help="line-aligned files, one a reference")
    parser.add_argument("--lang", help="language code; Chinese and Japanese are scored by characters")
    parser.add_argument("--top", type=positive_int, metavar="K", help="score the first K ranks (default: all)")
    parser.add_argument("--no-normalise", action="store_true", help="keep letter case and punctuation")
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.data import score_inputs
    from fairseq_divslt.data.corpus import Corpus
    from fairseq_divslt.metrics.diverse import score
    from fairseq_divslt.text.normalise import language_code

    if args.generated and args.data and not args.ref:
        corpus = Corpus(args.data)
        texts = score_inputs.from_generated(args.generated, corpus, args.split, args.top)
        lang = args.lang or corpus.spec.lang
    elif args.hyp and args.ref and args.lang and not args.data:
        if (args.top or 0) > len(args.hyp):
            raise UserError(f"--top {args.top} needs as many --hyp files, one a rank.")
        texts = score_inputs.from_aligned_files(args.hyp[: args.top], args.ref)
        lang = args.lang
    else:
        raise UserError("give either --generated with --data, or --hyp with --ref and --lang.")
    scores = score(*texts, language_code(lang), not args.no_normalise)
    if args.json:
        print(json.dumps(asdict(scores), indent=2))
        return
    print(format_table(["rank", "BLEU-BM", "BLEU-MR", "ROUGE-BM", "ROUGE-MR"], [astuple(r) for r in scores.ranks]))
    print()
    print(format_table(["top", "rfb-BM", "mrfb", "pwb"], [[len(scores.ranks), scores.rfb_bm, scores.mrfb, scores.pwb]]))
    print(f"\n{scores.clips} clips, {scores.signature}")
