"""States the largest input that is read. Each limit is checked before the memory is spent."""

MAX_FRAMES = 20_000  # in a clip: 11 minutes at 30 frames a second
MAX_SIDE = 8192  # pixels: 8K video fits
MAX_CLIP_VALUES = 2**27  # numbers in one clip's features or poses: 512 MiB in float32
MAX_LINE = 2**24  # characters
MAX_JSON = 2**25  # bytes: a day of speech, as Whisper saves its timed words
MAX_NESTING = 100  # levels of lists and objects in JSON
MAX_SCORED = 100_000  # characters in a sentence to score: ROUGE and word errors take time quadratic in its length
MAX_ROWS = 10_000_000  # of a table
MAX_UNPACKED = 2**28  # bytes, of a table or a gzipped file
MAX_PACKING = 20  # a pickle or a text may still unpack to this many times its size; real ones reach about 4


def check_length(frames: float, width: int = 0) -> None:
    """Raise ValueError for too long a clip. `width` is the count of numbers in a frame of features or poses."""
    if frames > MAX_FRAMES:
        raise ValueError(f"it is over the limit of {MAX_FRAMES:,} frames a clip: cut it into sentences")
    if frames * width > MAX_CLIP_VALUES:
        raise ValueError(f"it is over the limit of {MAX_CLIP_VALUES:,} numbers a clip")


def check_frame_size(width: int, height: int) -> None:
    """Raise ValueError for too large a frame of video."""
    if max(width, height) > MAX_SIDE:
        raise ValueError(f"a frame of {width} x {height} is over the limit of {MAX_SIDE} pixels a side: scale it down")


def unpacked_limit(packed_size: int) -> int:
    """Return the most bytes that a gzipped file of `packed_size` bytes may unpack to."""
    return max(MAX_UNPACKED, MAX_PACKING * packed_size)
