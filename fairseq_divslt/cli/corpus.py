"""The commands that take a prepared sign corpus: `divslt cache`, `join`, `stats` and `draw`."""

import argparse
import json
from pathlib import Path

from fairseq_divslt.cli.common import SPLITS, Commands, add_command, add_device, format_table, plot_path, positive_int
from fairseq_divslt.errors import UserError

_MOST_FRAMES = 60  # in a drawing


def add_parser(commands: Commands) -> None:
    """Add the commands and their arguments."""
    summary = "store a prepared corpus's video as decoded frames, a frozen encoder's features, or poses"
    parser = add_command(commands, "cache", summary, _cache, variant="kind")
    add = parser.add_argument
    add("kind", choices=["frames", "features", "poses"])
    add("data", type=Path, metavar="DATA", help="folder made by `divslt prepare --input video`")
    add("--out", type=Path, required=True, metavar="DIR", help="train on this in place of DATA")
    add("--clips", type=Path, metavar="ROOT", help="where the clips are now, if they have moved")
    add = parser.add_argument_group("frames and features").add_argument
    add("--frame-size", type=positive_int, default=224, metavar="N", help="the model's (%(default)s)")
    group = parser.add_argument_group("features")
    encoder = (
        "an image encoder by Hugging Face name or folder, such as facebook/dinov2-small, or a checkpoint of a video "
        "model (default: %(default)s)"
    )
    group.add_argument("--encoder", "--pretrained-cnn", metavar="NAME", default="microsoft/resnet-18", help=encoder)
    group.add_argument("--bf16", action="store_true", help="compute in bfloat16")
    add_device(group)
    add = parser.add_argument_group("poses").add_argument
    add("--workers", type=positive_int, metavar="N", help="clips at a time (default: one a core)")
    add("--skip-bad-clips", action="store_true", help="leave out clips that show no signer")

    summary = "join a prepared corpus of video or features with one of the same clips' poses, as two_stream needs"
    add = add_command(commands, "join", summary, _join).add_argument
    add("data", type=Path, metavar="DATA", help="a corpus of video or features; its texts are kept")
    add("poses", type=Path, metavar="POSES", help="from `divslt cache poses` or `prepare --input pose`")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--clips", type=Path, metavar="ROOT", help="where the clips of DATA are now, if they have moved")
    add("--skip-bad-clips", action="store_true", help="name and leave out clips that lack an input of the right length")

    summary = "count a prepared sign corpus's clips, references and words, and measure their diversity"
    add = add_command(commands, "stats", summary, _stats).add_argument
    add("data", type=Path, metavar="DATA", help="folder made by `divslt prepare`")
    add("--json", action="store_true", help="print JSON in place of a table")

    add = add_command(commands, "draw", "draw a clip's skeleton, to see what a model is given", _draw).add_argument
    add("data", type=Path, metavar="DATA", help="a prepared corpus of poses")
    add("clip", nargs="?", metavar="ID", help="the clip's id (default: the first clip)")
    add("--split", choices=SPLITS, help="where to look for the clip (default: in all)")
    add("--clips", type=Path, metavar="ROOT", help="where the clips are now, if they have moved")
    add("--frames", type=positive_int, default=6, metavar="N", help="frames to show (%(default)s)")
    add("--points", metavar="TERMS", help="only these, as for fairseq-train; sign_graph reads `signing`")
    add("--out", type=plot_path, required=True, metavar="FILE", help="a .png, .pdf or .svg file")


def _cache(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.caches import write_cache, write_pose_cache
    from fairseq_divslt.corpora.sign.corpus import Corpus

    corpus = Corpus(args.data, args.clips)
    if args.kind == "frames":
        write_cache(corpus, args.frame_size, args.out)
    elif args.kind == "poses":
        write_pose_cache(corpus, args.out, args.workers, args.skip_bad_clips)
    else:
        from fairseq_divslt.models.sign.frozen_cnn import FrozenCnn

        encoder = FrozenCnn(args.encoder, args.frame_size, args.device, args.bf16)
        write_cache(corpus, encoder.frame_size, args.out, encoder)


def _join(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.caches import join_corpora
    from fairseq_divslt.corpora.sign.corpus import Corpus

    join_corpora(Corpus(args.data, args.clips), Corpus(args.poses), args.out, args.skip_bad_clips)


def _stats(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.corpus import Corpus
    from fairseq_divslt.metrics.diverse import corpus_statistics

    rows = corpus_statistics(Corpus(args.data))
    if args.json:
        print(json.dumps(rows, indent=2))
    else:
        print(format_table(["split", *rows["train"]], [[split, *row.values()] for split, row in rows.items()]))


def _draw(args: argparse.Namespace) -> None:
    from fairseq_divslt.corpora.sign.clips import read_features
    from fairseq_divslt.corpora.sign.corpus import Corpus
    from fairseq_divslt.corpora.sign.pose_augmentation import face_camera
    from fairseq_divslt.media.poses.drawing import draw_poses
    from fairseq_divslt.storage.figures import save_plot

    corpus = Corpus(args.data, args.clips)
    if corpus.spec.input != "pose":
        raise UserError(f"{args.data} holds {corpus.spec.input}. `divslt cache poses` makes poses from video.")
    if not (skeleton := corpus.spec.skeleton):
        raise UserError(f"{args.data} was prepared without the names of its points. Prepare it again.")
    if args.frames > _MOST_FRAMES:
        raise UserError(f"a picture shows at most {_MOST_FRAMES} frames. Lower --frames.")
    clips = [clip for split in ([args.split] if args.split else corpus.splits) for clip in corpus.clips(split)]
    if not (clip := next((clip for clip in clips if args.clip in (None, clip.id)), None)):
        raise UserError(f"{args.data} has no clip {args.clip!r}. Its ids are like {clips[0].id!r}.")
    poses = face_camera(read_features(clip), skeleton)
    if args.points:
        from fairseq_divslt.models.sign.points import choose_points

        left_out = sorted(set(range(len(skeleton))) - set(choose_points(skeleton, args.points)))
        poses[:, left_out] = 0  # as points that are never seen, which are not drawn
    save_plot(draw_poses(poses, skeleton, args.frames, f"{clip.id}: {clip.references[0]}"[:100]), args.out)
