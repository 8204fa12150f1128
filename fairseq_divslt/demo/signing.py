"""Draws a corpus of stick figures that sign weather forecasts in a made-up sign language."""

import csv
import itertools
import json
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from fairseq_divslt.media.transcode import encode_mp4
from fairseq_divslt.text.normalise import normalise

_SIDE, _RATE = 64, 12  # pixels, and frames a second
_TIMES = ("today", "tomorrow", "tonight", "on sunday")
_PLACES = ("north", "south", "east", "west")
_WEATHER = ("rain", "snow", "fog", "wind", "frost", "hail")
_AMOUNTS = {"heavy": "a lot of", "light": "a little"}
_PARAPHRASES = (
    "{time} there will be {amount} {weather} in the {place}.",
    "the {place} gets {quantity} {weather} {time}.",
    "expect {amount} {weather} across the {place} {time}.",
    "{quantity} {weather} is coming to the {place} {time}.",
)
_GLOSSES = (*_TIMES, *_PLACES, *_WEATHER, *_AMOUNTS)
_SPOTS = ((14, 18), (32, 28), (14, 46), (32, 50))  # where the right hand starts a sign; the left hand mirrors it
_JOINTS = ("nose", "right_shoulder", "left_shoulder", "right_wrist", "left_wrist")
_BONES = [["right_shoulder", "left_shoulder"], ["right_shoulder", "right_wrist"], ["left_shoulder", "left_wrist"]]
_LOWERED = ((16.0, 62.0), (48.0, 62.0))  # where the right and the left hand rest
_REST_FRAMES, _RECORDING_ZOOM = 24, 6

Point = tuple[float, float]


@dataclass(frozen=True)
class _Signer:
    name: str
    skin: str
    shirt: str
    wall: str
    size: float


_SIGNERS = (
    _Signer("signer-1", "#f1c9a5", "#24407a", "#5b6470", 1.0),
    _Signer("signer-2", "#d9a066", "#2c5e3f", "#4a4f63", 0.92),
    _Signer("signer-3", "#b9814f", "#5c2440", "#39424a", 1.05),
    _Signer("signer-4", "#ffdbb5", "#303030", "#566257", 0.96),
)


def write_signing_corpus(folder: Path, repeats: int = 3, with_poses: bool = False) -> dict[str, Path]:
    """Write the videos and a table for each split to `folder`, and return the tables' paths by split.

    Each training sentence is signed `repeats` times. No sentence of one split is in another. `with_poses` adds
    each clip's keypoints, their `skeleton.json`, and a table `SPLIT-poses.csv` for each split.
    """
    draw = random.Random(1)
    meanings = _shuffled_meanings(draw)
    splits = {"train": meanings[45:] * repeats, "valid": meanings[25:45], "test": meanings[:25] * 2}
    (folder / "clips").mkdir(parents=True)
    for split, members in splits.items():
        with (folder / f"{split}.csv").open("w", encoding="utf-8", newline="") as stream:
            table = csv.writer(stream)
            table.writerow(["id", "clip", "signer", "gloss", "text"])
            for number, meaning in enumerate(members):
                name, signer = f"{split}-{number:03}", draw.choice(_SIGNERS)
                frames, keypoints = _perform(meaning, signer, draw)
                write_video(folder / "clips" / f"{name}.mp4", frames)
                if with_poses:
                    np.save(folder / "clips" / f"{name}.npy", np.array(keypoints))
                gloss = " ".join(word.split()[-1].upper() for word in meaning)
                table.writerows([name, f"clips/{name}.mp4", signer.name, gloss, text] for text in _say(*meaning))
        if with_poses:
            rows = (folder / f"{split}.csv").read_text(encoding="utf-8")
            (folder / f"{split}-poses.csv").write_text(rows.replace(".mp4,", ".npy,"), encoding="utf-8")
    if with_poses:
        skeleton = {"parts": [{"name": "body", "points": _JOINTS, "edges": _BONES}]}
        (folder / "skeleton.json").write_text(json.dumps(skeleton), encoding="utf-8")
    return {split: folder / f"{split}.csv" for split in splits}


def write_recording(path: Path, sentences: int = 5) -> list[list[str]]:
    """Write a video of the first test `sentences`, with a rest after each, and return their normalised references."""
    draw, rest = random.Random(1), [_LOWERED] * _REST_FRAMES
    moves, meanings = list(rest), _shuffled_meanings(draw)[:sentences]
    for meaning in meanings:
        moves += [*_moves(meaning, 6, draw), *rest]
    frames = (av.VideoFrame.from_image(_figure(_SIGNERS[0], (0, 0), *hands, _RECORDING_ZOOM)) for hands in moves)
    path.write_bytes(encode_mp4(frames, _RATE))
    return [list(map(normalise, _say(*meaning))) for meaning in meanings]


def _shuffled_meanings(draw: random.Random) -> list[tuple[str, str, str, str]]:
    meanings = list(itertools.product(_TIMES, _PLACES, _WEATHER, _AMOUNTS))
    draw.shuffle(meanings)
    return meanings


def _say(time: str, place: str, weather: str, amount: str) -> list[str]:
    words = {"time": time, "place": place, "weather": weather, "amount": amount, "quantity": _AMOUNTS[amount]}
    return [template.format(**words).capitalize() for template in _PARAPHRASES]


def _perform(
    glosses: Sequence[str], signer: _Signer, draw: random.Random
) -> tuple[list[Image.Image], list[list[Point]]]:
    """Return the frames in which `signer` signs `glosses`, and the places of the joints in each."""
    pace = draw.uniform(4, 7)
    offset = draw.uniform(-2, 2), draw.uniform(-2, 2)
    moves = list(_moves(glosses, pace, draw))
    keypoints: list[list[Point]] = [[(32, 15), (22, 27), (42, 27), *hands] for hands in moves]
    return [_figure(signer, offset, *hands) for hands in moves], keypoints


def _moves(glosses: Sequence[str], pace: float, draw: random.Random) -> Iterator[tuple[Point, Point]]:
    """Yield the hands' places, about `pace` frames a sign. A sign is a place, a direction, and one hand or two."""
    for gloss in glosses:
        number = _GLOSSES.index(gloss)
        (x, y), sideways, both = _SPOTS[number % 4], number // 4 % 2, number // 8
        count = round(pace * draw.uniform(0.85, 1.15))
        for step in range(count):
            swing = 8 * math.cos(math.pi * step / (count - 1)) + draw.gauss(0, 0.5)
            right = (x - 4 + swing, y) if sideways else (x - 4, y + swing)
            yield right, (_SIDE - right[0], right[1]) if both else _LOWERED[1]


def _figure(signer: _Signer, offset: Point, right: Point, left: Point, zoom: int = 1) -> Image.Image:
    def place(x: float, y: float) -> Point:
        return zoom * ((x - 32) * signer.size + 32 + offset[0]), zoom * ((y - 32) * signer.size + 32 + offset[1])

    image = Image.new("RGB", (zoom * _SIDE, zoom * _SIDE), signer.wall)
    pen = ImageDraw.Draw(image)
    pen.rounded_rectangle([place(21, 24), place(43, 72)], 4 * zoom, signer.shirt)
    pen.ellipse([place(26, 8), place(38, 22)], signer.skin)
    for shoulder, (x, y) in (((22, 27), right), ((42, 27), left)):
        pen.line([place(*shoulder), place(x, y)], signer.shirt, 4 * zoom)
        pen.ellipse([place(x - 5, y - 5), place(x + 5, y + 5)], signer.skin)
    return image


def write_video(path: Path, frames: Sequence[Image.Image], rate: int = _RATE) -> None:
    """Encode `frames` as an MPEG-4 video of `rate` frames a second."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate, {"qmax": "3", "threads": "1"})
        stream.width, stream.height = frames[0].size
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
