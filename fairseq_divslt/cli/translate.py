"""`divslt translate`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command, add_device, positive_int


def add_parser(commands: Commands) -> None:
    """Add the command and its arguments."""
    summary = "translate your own clips with a trained sign model"
    parser = add_command(commands, "translate", summary, _run)
    parser.add_argument("checkpoint", type=Path, metavar="CKPT")
    parser.add_argument(
        "clips", nargs="+", metavar="CLIP", help="a video, a frame folder, features, poses, or glosses in quotes"
    )
    parser.add_argument("--top", type=positive_int, default=3, metavar="K", help="translations a clip (3)")
    parser.add_argument(
        "--consensus",
        type=float,
        metavar="DIVERSITY",
        help="use diverse consensus search in place of diverse beam search (0 to about 0.5)",
    )
    parser.add_argument(
        "--encoder", metavar="NAME", help="where the frozen encoder of the model's features is now, if it has moved"
    )
    add_device(parser)
    parser.add_argument("--json", action="store_true")


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.translation import SignTranslator

    found = SignTranslator(args.checkpoint, args.device, args.encoder).translate(args.clips, args.top, args.consensus)
    results = list(zip(args.clips, found, strict=True))
    if args.json:
        rows = [{"clip": clip, "translations": list(map(asdict, ranked))} for clip, ranked in results]
        print(json.dumps(rows, indent=2, ensure_ascii=False))
        return
    for clip, ranked in results:
        for rank, translation in enumerate(ranked, 1):
            print(clip, rank, f"{translation.score:.3f}", translation.text, sep="\t")
