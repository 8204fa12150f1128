"""Builds the front end that a model's options choose for a corpus's input, and fetches its pretrained weights."""

from typing import Any

from fairseq_divslt.corpora.sign.corpus import CorpusSpec
from fairseq_divslt.errors import UserError
from fairseq_divslt.media.poses.skeleton import Skeleton
from fairseq_divslt.models.sign import front_ends
from fairseq_divslt.models.sign.points import choose_points
from fairseq_divslt.models.sign.s3d import VideoS3d
from fairseq_divslt.models.sign.s3d_weights import load_s3d


def skeleton_for(flag: str, spec: CorpusSpec) -> Skeleton:
    """Return the corpus's skeleton or, if it has none, tell the user why `flag` cannot be used."""
    if spec.skeleton is not None:
        return spec.skeleton
    if spec.input == "pose":
        raise UserError(f"{flag} needs the names of the points, which this corpus lacks. Prepare the data again.")
    cure = "Run `divslt cache poses` on it." if spec.input == "video" else "Prepare keypoints with --input pose."
    raise UserError(
        f"{flag} is for poses, and this corpus holds {spec.input}. {cure} If it is a joined one, give --inputs pose."
    )


def build_front_end(cfg: Any, spec: CorpusSpec, points: str) -> front_ends.FrontEnd:
    """Build what reads the frames, or glosses, of the input `spec`. `points` is a choice as --points takes it."""
    if points != "all":
        skeleton = skeleton_for("--points", spec)
        values = skeleton.values_per_point
        columns = [values * point + value for point in choose_points(skeleton, points) for value in range(values)]
        return front_ends.Features(values * len(skeleton), columns)
    if spec.glosses:
        return front_ends.Glosses(len(spec.glosses), cfg.embed_dim)
    if spec.feature_size:
        return front_ends.Features(spec.feature_size)
    if cfg.cnn == "s3d":
        if cfg.streaming:
            raise UserError("S3D looks at later frames, which --streaming forbids. Give another --cnn.")
        return VideoS3d()
    cnn = front_ends.ResNet18() if cfg.cnn == "resnet18" else front_ends.SmallCnn(cfg.embed_dim)
    cnn.slice_frames = cfg.cnn_slice
    return cnn


def load_front_end(front_end: Any, cfg: Any) -> None:
    """Fetch the weights that `front_end` starts from, if it is a pretrained network."""
    if isinstance(front_end, VideoS3d):
        load_s3d(front_end, cfg.pretrained_s3d)
        return
    if cfg.pretrained_s3d.lower() not in ("", "none") and "s3d" not in (cfg.cnn, getattr(cfg, "pose_network", "")):
        raise UserError("--pretrained-s3d has no effect without --cnn s3d. Give that too, or leave it out.")
    if isinstance(front_end, front_ends.ResNet18) and cfg.pretrained_cnn.lower() != "none":
        front_end.load_pretrained(cfg.pretrained_cnn, hint="Or train it from scratch with --pretrained-cnn none.")
