"""Tiny generated corpora in the layouts of the real releases.

Each builder fills a folder and returns a `Miniature`. Its `arguments()` complete `divslt prepare`.
"""

import gzip
import pickle
import shlex
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import openpyxl
from PIL import Image, ImageDraw

SPLITS = {"train": range(4), "valid": range(4, 6), "test": range(6, 8)}  # the clips of each, by number
FEATURE_SIZE = 1024

GERMAN = [
    (f"{day.upper()} {gloss}", f"am {day} gibt es {word}")
    for day in ("montag", "freitag")
    for gloss, word in (("REGEN", "regen"), ("SCHNEE", "schnee"), ("BOEE", "böen"), ("NEBEL", "nebel"))
]
CHINESE = [
    (f"{who} 喜欢 {what}", f"{who}很喜欢{what}。") for who in "我他" for what in ("苹果", "音乐", "下雨", "学校")
]
ENGLISH = [
    '"Hold it like this, she said.',
    "Then we're going to turn it over.",
    'That is all there is to it."',
    'Cut a piece 6" long.',
    '"Turn it like this."',
    "Then we cut it over there.",
    "Hold it, and cut it.",
    "That is a long piece.",
]


@dataclass(frozen=True)
class Miniature:
    format: str
    lang: str
    root: Path  # the release's top folder
    files: dict[str, Path]  # by split
    clips: dict[str, Path]  # by kind of input: the --clips that it needs, if any
    sheet: Path | None = None

    def arguments(self, input_kind):
        """All that `divslt prepare` needs but --out."""
        options = {**self.files, "lang": self.lang, "input": input_kind}
        options |= {"clips": self.clips.get(input_kind), "references": self.sheet}
        return " ".join([self.format, *(f"--{k} {shlex.quote(str(v))}" for k, v in options.items() if v)])


def clip_length(number):
    return 8 + number


def draw_frames(number, size=(42, 52)):
    """A dot that moves in a direction of this clip's own."""
    frames = []
    for step in range(clip_length(number)):
        frame = Image.new("RGB", size, (60, 60, 70))
        x, y = np.array(size) / 2 + step * np.array([np.cos(number), np.sin(number)])
        ImageDraw.Draw(frame).ellipse([x - 5, y - 5, x + 5, y + 5], fill=(240, 30 * number, 90))
        frames.append(frame)
    return frames


def clip_features(number):
    return np.random.default_rng(number).random((clip_length(number), FEATURE_SIZE), np.float32)


def write_video(path, frames, rate=25, codec="mpeg4", pixels="yuv420p", options=None, times=None, setup=None, **muxing):
    """`times` are the frames' own, in milliseconds. `setup` is called with the stream. `muxing` is for the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=muxing) as container:
        stream = container.add_stream(codec, rate, {"qmax": "3", "threads": "1"} if options is None else options)
        stream.width, stream.height = frames[0].size
        stream.pix_fmt = pixels
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if setup:
            setup(stream)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_image(image)
            if times:
                frame.pts, frame.time_base = times[index], Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_sheet(path, rows, separator=" "):
    """A DivSLT sheet, from rows of a sentence, its added references and its clips' ids."""
    book = openpyxl.Workbook()
    book.active.append([None, "Unique_Sentence", "Multi_Reference", "Data_ID"])
    for index, (sentence, references, ids) in enumerate(rows):
        numbered = "\n".join(f"{number}.{separator}{text}" for number, text in enumerate(references, 1))
        book.active.append([index, sentence, numbered, " | ".join(ids)])
    book.save(path)
    return path


def _write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def _write_frames(folder, number, name, first):
    folder.mkdir(parents=True)
    for index, frame in enumerate(draw_frames(number), first):
        frame.save(folder / name.format(index))


def _phoenix_id(split, number):
    return f"{'dev' if split == 'valid' else split}/0{number + 1}April_2010_Thursday_heute-{6690 + number}"


def _german_sheet(folder):
    rows = []
    for split, numbers in SPLITS.items():
        for number in numbers:
            _, day, _, _, word = GERMAN[number][1].title().split()
            forms = ("Am {0} gibt es wieder {1}.", "{1} gibt es am {0}.", "Der {0} bringt {1}.", "Es gibt am {0} {1}.")
            references = [form.format(day, word) for form in (*forms, "Für {0} wird {1} erwartet.")]
            rows.append((f"{GERMAN[number][1]} .", references, [_phoenix_id(split, number)]))
    return write_sheet(folder / "DivSLT-DE.xlsx", rows)


def phoenix(folder):
    """PHOENIX-2014T with a DivSLT sheet. Inputs: video, gloss."""
    root = folder / "PHOENIX-2014-T-release-v3" / "PHOENIX-2014-T"
    files = {}
    for split, numbers in SPLITS.items():
        lines = ["name|video|start|end|speaker|orth|translation"]
        for number in numbers:
            part, name = _phoenix_id(split, number).split("/")
            lines.append(f"{name}|{name}/1/*.png|-1|-1|Signer0{number % 2 + 1}|{'|'.join(GERMAN[number])}")
            _write_frames(root / "features/fullFrame-210x260px" / part / name, number, "images{:04}.png", 1)
        files[split] = _write_lines(root / f"annotations/manual/PHOENIX-2014-T.{part}.corpus.csv", lines)
    return Miniature("phoenix", "de", root, files, {}, _german_sheet(folder))


def csl_daily(folder):
    """CSL-Daily with a DivSLT sheet. Inputs: video, gloss. As in the release, one listed clip has no labels."""
    root = folder / "CSL-Daily"
    lines, info, rows = ["name|split"], [], []
    for split, numbers in SPLITS.items():
        for number in numbers:
            name = f"S{number:06}_P{number % 2:04}_T00"
            gloss, text = CHINESE[number]
            who, _, what = gloss.split()
            lines.append(f"{name}|{'dev' if split == 'valid' else split}")
            labels = {
                "label_gloss": gloss.split(),
                "label_char": list(text),
                "label_word": [who, "很", "喜欢", what, "。"],
            }
            info.append({"name": name, "length": clip_length(number), **labels, "signer": number % 2, "time": 0})
            forms = ("{0}非常喜欢{1}。", "{1}是{0}喜欢的。", "{0}对{1}很有好感。", "{0}喜爱{1}。", "{1}，{0}很喜欢。")
            rows.append((text, [form.format(who, what) for form in forms], [name]))
            _write_frames(root / "sentence/frames_512x512" / name, number, "{:06}.jpg", 0)
    listing = _write_lines(root / "sentence_label/split_1.txt", [*lines, "S000005_P0004_T00|train"])
    listing.with_name("csl2020ct_v2.pkl").write_bytes(pickle.dumps({"info": info}, 3))
    sheet = write_sheet(folder / "DivSLT-ZH.xlsx", rows, separator="")
    return Miniature("csl-daily", "zh", root, dict.fromkeys(SPLITS, listing), {}, sheet)


def how2sign(folder):
    """How2Sign: one video a split, with a pause before each sentence, and I3D features. Inputs: video, features."""
    root, rate, files = folder / "How2Sign", 24, {}
    for split, numbers in SPLITS.items():
        part = "val" if split == "valid" else split
        video = f"-{part}.7E2sU6"
        lines = ["VIDEO_ID\tVIDEO_NAME\tSENTENCE_ID\tSENTENCE_NAME\tSTART_REALIGNED\tEND_REALIGNED\tSENTENCE"]
        frames = []
        (root / "i3d_features" / part).mkdir(parents=True)
        for number in numbers:
            frames += [Image.new("RGB", (64, 36))] * 3
            start = len(frames)
            frames += draw_frames(number, (64, 36))
            name = f"{video}_{number}-5-rgb_front"
            times = f"{(start - 0.5) / rate:.2f}\t{(len(frames) - 0.5) / rate:.2f}"
            lines.append(f"{video}\t{video}-5-rgb_front\t{video}_{number}\t{name}\t{times}\t{ENGLISH[number]}")
            np.save(root / "i3d_features" / part / f"{name}.npy", clip_features(number))
        write_video(root / f"video_level/{part}/rgb_front/raw_videos/{video}-5-rgb_front.mp4", frames, rate)
        files[split] = _write_lines(root / f"how2sign_realigned_{part}.csv", lines)
    return Miniature("how2sign", "en", root, files, {"video": root / "video_level", "features": root / "i3d_features"})


def signjoey(folder):
    """PHOENIX-2014T as SignJoey's pickles, with a DivSLT sheet. Inputs: features, gloss."""
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for split, numbers in SPLITS.items():
        entries = [
            {
                "name": _phoenix_id(split, number),
                "signer": f"Signer0{number % 2 + 1}",
                "gloss": GERMAN[number][0],
                "text": f"{GERMAN[number][1]} .",
                "sign": torch.from_numpy(clip_features(number)),
            }
            for number in numbers
        ]
        files[split] = folder / f"phoenix14t.pami0.{'dev' if split == 'valid' else split}"
        files[split].write_bytes(gzip.compress(pickle.dumps(entries, 3)))
    return Miniature("signjoey", "de", folder, files, {}, _german_sheet(folder))
