"""`divslt cache`."""

import argparse
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command, add_device, positive_int


def add_parser(commands: Commands) -> None:
    summary = "store a prepared corpus's video as decoded frames, or as a frozen CNN's features"
    parser = add_command(commands, "cache", summary, _run)
    parser.add_argument("kind", choices=["frames", "features"])
    parser.add_argument("data", type=Path, metavar="DATA", help="folder made by `divslt prepare --input video`")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="train on this in place of DATA")
    parser.add_argument("--clips", type=Path, metavar="ROOT", help="where the clips are now, if they have moved")
    parser.add_argument("--frame-size", type=positive_int, default=224, metavar="N", help="the model's (%(default)s)")
    parser.add_argument(
        "--pretrained-cnn",
        metavar="NAME",
        default="microsoft/resnet-18",
        help="features: a ResNet-18 by Hugging Face name or folder (%(default)s), or a checkpoint of a video model",
    )
    parser.add_argument("--bf16", action="store_true", help="features: compute in bfloat16")
    add_device(parser)


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.caches import write_cache
    from fairseq_divslt.corpora.sign.corpus import Corpus

    corpus = Corpus(args.data, args.clips)
    if args.kind == "frames":
        write_cache(corpus, args.frame_size, args.out)
        return
    from fairseq_divslt.models.sign.frozen_cnn import FrozenCnn

    cnn = FrozenCnn(args.pretrained_cnn, args.frame_size, args.device, args.bf16)
    write_cache(corpus, cnn.frame_size, args.out, (cnn, cnn.width))
