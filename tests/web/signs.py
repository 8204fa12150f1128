"""A sign language whose translation is known by hand: a sign is a coloured bar that sweeps over the picture."""

import base64
import io
from itertools import groupby
from types import SimpleNamespace

import av
import numpy as np
from phrasebook import Phrasebook, tokens
from PIL import Image

from fairseq_divslt.backends.base import Continuation

RATE = 10
COLOURS = {"R": "Red", "G": "Green", "B": "Blue"}
MARKUP = "<img src=x onerror=alert(1)> & {\\an8} -->"


def pictures(script):
    """A second of pictures for each letter of `script`: R, G or B for a sign, and a dot for rest."""
    for letter in script:
        for number in range(RATE):
            picture = np.zeros((48, 64, 3), np.uint8)
            if letter in COLOURS:
                picture[:, 8 + 12 * (number % 3) :][:, :24, "RGB".index(letter)] = 255
            yield Image.fromarray(picture)


def write_video(path, script, codec="libx264"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, RATE)
        stream.width, stream.height, stream.pix_fmt = 64, 48, "yuv420p"
        for picture in pictures(script):
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def jpeg(picture, form="JPEG"):
    picture.save(saved := io.BytesIO(), form)
    return base64.b64encode(saved.getvalue()).decode()


class Spelling(Phrasebook):
    """A token is a character, and a space starts a word."""

    has_attention = False

    def __init__(self):
        self.requests = []
        self.before_answering = lambda: None

    def extend(self, requests):
        self.requests += requests
        self.before_answering()
        return [Continuation(tokens(self.translate(request))) for request in requests]

    def continues_word(self, token):
        return chr(token) != " "


class Shouter(Spelling):
    """Translates text into capitals."""

    def translate(self, request):
        return request.source.text.upper()

    def alternatives(self, source, count):
        return [source.text.upper(), source.text.title(), f"{source.text}!"][:count]

    def is_unsure(self, source, tokens):
        return "PERHAPS" in self.text(tokens)


class ColourReader(Spelling):
    """Names the colours that it has seen. Before the end it adds a guess, which is never the same twice running.

    The frames come through the real `checkpoint` of a video model, and its finder of sentences.
    """

    input, is_continuous, unit_text = "video", True, None

    def __init__(self, checkpoint):
        super().__init__()
        self.checkpoint = checkpoint

    def __getattr__(self, name):
        return getattr(self.checkpoint, name)

    def open_source(self):
        return SimpleNamespace(prefix=lambda units, final: tuple(unit.value for unit in units))

    def translate(self, request):
        return self.colours(request.source) + ("" if request.final else f" guess{len(request.source)}")

    def alternatives(self, source, count):
        return [self.colours(source), self.colours(source).lower(), MARKUP][:count]

    def colours(self, source):
        means = [frame.values.mean(axis=(0, 1)) for frame in source]
        return " ".join(COLOURS["RGB"[channel]] for channel, _ in groupby(m.argmax() for m in means if m.max() > 30))
