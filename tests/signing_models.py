"""Untrained sign models of every input, whose output follows that input closely, and random sources for them."""

import csv
from functools import cache

import numpy as np
import torch
from fairseq import tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from miniatures import write_video
from omegaconf import OmegaConf
from PIL import Image
from pose_corpus import POINTS, pose_corpus
from recording_files import divslt
from tiny import SMALL, parse, sign_corpus
from untrained_sign import save_untrained

from fairseq_divslt.corpora.text.unit_corpus import write_units
from fairseq_divslt.simul.loader import ModelLoader
from fairseq_divslt.simul.sources.kinds import source_kind

FRAMES, GLOSSES = 24, 6
SUFFIXES = {"video": ".mp4", "pose": ".npy", "features": ".npy", "gloss": ".ctm"}


class SigningModels:
    """Makes each checkpoint when it is first asked for, and keeps it loaded."""

    def __init__(self, folder):
        self.folder, self._loader = folder, ModelLoader("cpu")
        self.checkpoint, self.backend, self.data = map(cache, (self._checkpoint, self._backend, self._data))

    def _data(self, kind):
        if kind != "pose":
            return sign_corpus(self.folder / kind, kind)
        folder = pose_corpus(self.folder / kind).parent
        with (folder / "train.csv").open("w", newline="") as table:
            rows = [(n, f"train{n}.npy", "A B C D E", "a b c d e f") for n in range(6)]
            csv.writer(table).writerows([("id", "clip", "gloss", "text"), *rows])
        divslt(
            f"prepare table --lang en --input pose --skeleton {folder}/skeleton.json --train {folder}/train.csv "
            f"--out {folder}/glossed"
        )
        return folder / "glossed"

    def _checkpoint(self, kind, flags="", arch=SMALL):
        ctc = "" if kind == "gloss" else "--ctc-weight 1 --temporal-blocks 1"
        path = self.folder / f"{len(list(self.folder.glob('*.pt')))}.pt"
        save_untrained(self.data(kind), path, f"--max-target-positions 8 --frame-size 8 {ctc} {flags}", arch)
        state = torch.load(path, weights_only=True)
        for name, weight in state["model"].items():
            if "encoder_attn." in name or name.startswith(("encoder.temporal.output.0", "ctc.output")):
                weight *= 3  # or the decoder would only repeat its last token
            if name == "ctc.output.bias":
                weight[1:4] = -100  # no sign is a special symbol
            if name in ("decoder.embed_tokens.weight", "decoder.output_projection.weight"):
                weight[:4] = 0  # nor is a word likely to be
        torch.save(state, path)
        return path

    def _backend(self, *model):
        return self._loader.backend({"mt_checkpoint": self.checkpoint(*model), "mt_beam": 2})

    def policy(self, backend, **options):
        return self._loader.policy(options, backend)

    def boundaries(self, look_ahead):
        """An untrained boundary model of the glosses."""
        if not (path := self.folder / f"boundaries-{look_ahead}.ckpt").exists():
            write_units({"train": [[list("ABCDE")] * 2]}, units := self.folder / "units")
            flags = f"{units} --task boundary_prediction --arch boundary_lstm --look-ahead {look_ahead}"
            cfg = convert_namespace_to_omegaconf(parse(flags))
            task = tasks.setup_task(cfg.task)
            torch.manual_seed(0)
            state = torch.load(self.checkpoint("gloss"), weights_only=True)
            state |= {"model": task.build_model(cfg.model).state_dict(), "task_state": task.state_dict()}
            torch.save(state | {"cfg": OmegaConf.to_container(cfg, enum_to_str=True)}, path)
        return path


def write_source(path, kind, seed=0, other_from=None):
    """Write a random source of 960 ms. Its frames or glosses from the millisecond `other_from` on are other ones."""
    path, count = path.with_suffix(SUFFIXES[kind]), GLOSSES if kind == "gloss" else FRAMES
    shape = {"video": (2, 2, 3), "pose": (POINTS, 2), "features": (3,), "gloss": ()}[kind]
    values, others = np.random.default_rng(seed).random((2, count, *shape))
    if other_from is not None:
        values[other_from * count // 960 :] = others[other_from * count // 960 :]
    if kind == "gloss":
        path.write_text("".join(f"x 1 {0.16 * n:.2f} 0.16 {'ABCDE'[int(5 * v)]}\n" for n, v in enumerate(values)))
    elif kind == "video":  # a folder, since a video's frames are compressed with those that follow
        (path := path.with_suffix("")).mkdir()
        for number, picture in enumerate(pictures(values)):
            picture.save(path / f"{number}.png")
    else:
        np.save(path, 4 * values - 2 if kind == "features" else 50 + 100 * values)
    return path


def pictures(values):
    return [Image.fromarray((255 * frame).astype("u1")).resize((16, 16)) for frame in values]


def write_mp4(path, seed=0, rate=25):
    write_video(path, pictures(np.random.default_rng(seed).random((FRAMES, 2, 2, 3))), rate=rate)
    return path


def units_of(path, backend):
    (units,) = source_kind(backend).read_file(path)
    return units
