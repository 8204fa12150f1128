"""States what the server of the live page takes at most. The command's help reads this, so it imports nothing heavy."""

from dataclasses import dataclass

MOST_REQUEST_BYTES = 16_000_000  # a file comes in pieces
MOST_PARTS = 64  # a camera's pictures, or pieces of a microphone's sound, in one request
SAMPLE_RATES = 8000, 192_000  # the least and the most of a microphone
MOST_PICTURE_SIDE = 1280  # pixels, of a camera's picture; the page sends at most 640
MOST_PICTURE_RATE = 30  # a camera's pictures a second
MOST_TYPED = 5000  # characters in one request; the page sends the rest as sentences end
MOST_LATENCY = 60_000  # the value of a policy's latency option
WORK_SECONDS = 0.25  # after which a request for a file or a typed line is answered with what there is so far


@dataclass(frozen=True)
class Limits:
    """The limits that a user can set: the size of an upload, the open streams, and how long one may lie idle."""

    upload_bytes: int = 500_000_000
    streams: int = 8
    idle_seconds: int = 60
