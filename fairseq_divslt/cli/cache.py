"""`divslt cache`."""

import argparse
from pathlib import Path

from fairseq_divslt.cli.common import Commands, add_command, add_device, positive_int


def add_parser(commands: Commands) -> None:
    """Add the command and its arguments."""
    summary = "store a prepared corpus's video as decoded frames, a frozen encoder's features, or poses"
    parser = add_command(commands, "cache", summary, _run, variant="kind")
    parser.add_argument("kind", choices=["frames", "features", "poses"])
    parser.add_argument("data", type=Path, metavar="DATA", help="folder made by `divslt prepare --input video`")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="train on this in place of DATA")
    parser.add_argument("--clips", type=Path, metavar="ROOT", help="where the clips are now, if they have moved")
    parser.add_argument("--frame-size", type=positive_int, default=224, metavar="N", help="the model's (%(default)s)")
    parser.add_argument(
        "--pretrained-cnn",
        "--encoder",
        metavar="NAME",
        default="microsoft/resnet-18",
        help="features: an image encoder by Hugging Face name or folder, such as facebook/dinov2-small, or a "
        "checkpoint of a video model (default: %(default)s)",
    )
    parser.add_argument("--bf16", action="store_true", help="features: compute in bfloat16")
    add_device(parser)
    parser.add_argument("--workers", type=positive_int, metavar="N", help="poses: clips at a time (one a core)")
    parser.add_argument("--skip-bad-clips", action="store_true", help="poses: leave out clips that show no signer")


def _run(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.caches import write_cache
    from fairseq_divslt.corpora.sign.corpus import Corpus

    corpus = Corpus(args.data, args.clips)
    if args.kind == "frames":
        write_cache(corpus, args.frame_size, args.out)
    elif args.kind == "poses":
        from fairseq_divslt.corpora.sign.pose_cache import write_pose_cache

        write_pose_cache(corpus, args.out, args.workers, args.skip_bad_clips)
    else:
        from fairseq_divslt.models.sign.frozen_cnn import FrozenCnn

        encoder = FrozenCnn(args.pretrained_cnn, args.frame_size, args.device, args.bf16)
        write_cache(corpus, encoder.frame_size, args.out, encoder)
