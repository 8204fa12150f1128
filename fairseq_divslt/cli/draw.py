"""`divslt draw`: a picture of a clip's poses, as they are given to a model."""

import argparse
from pathlib import Path

from fairseq_divslt.cli.common import SPLITS, Commands, add_command, plot_path, positive_int
from fairseq_divslt.errors import UserError

_MOST_FRAMES = 60


def add_parser(commands: Commands) -> None:
    """Add the command and its arguments."""
    parser = add_command(commands, "draw", "draw a clip's skeleton, to see what a model is given", _run)
    parser.add_argument("data", type=Path, metavar="DATA", help="a prepared corpus of poses")
    parser.add_argument("clip", nargs="?", metavar="ID", help="the clip's id (default: the first clip)")
    parser.add_argument("--split", choices=SPLITS, help="where to look for the clip (default: in all)")
    parser.add_argument("--clips", type=Path, metavar="ROOT", help="where the clips are now, if they have moved")
    parser.add_argument("--frames", type=positive_int, default=6, metavar="N", help="frames to show (%(default)s)")
    parser.add_argument(
        "--points", metavar="TERMS", help="only these, as for fairseq-train; sign_graph reads `signing`"
    )
    parser.add_argument("--out", type=plot_path, required=True, metavar="FILE", help="a .png, .pdf or .svg file")


def _run(args: argparse.Namespace) -> None:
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
    poses = face_camera(read_features(clip).reshape(clip.length, len(skeleton), -1), skeleton)
    if args.points:
        from fairseq_divslt.models.sign.points import choose_points

        left_out = sorted(set(range(len(skeleton))) - set(choose_points(skeleton, args.points)))
        poses[:, left_out] = 0  # as points that are never seen, which are not drawn
    save_plot(draw_poses(poses, skeleton, args.frames, f"{clip.id}: {clip.references[0]}"[:100]), args.out)
