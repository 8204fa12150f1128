"""Converts the recordings that a campaign's inputs name, and says in the user's terms what is wrong with one.

Even a recording that browsers could play is converted, as its format or its tags could show which system made it.
"""

import os

import av

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.items import Media
from fairseq_divslt.media.transcode import NoSoundError, Playable, transcode


def convert(media: Media, may_be_empty: bool = False) -> Playable | None:
    """Convert `media` to WAV or MP4, or raise a `UserError` that names the row which listed it and the cure.

    With `may_be_empty`, which is for a system that said nothing, a sound file without samples gives None.
    """
    # A sentence that ends like a file's name, such as "Open intro.mp3", is taken for a path.
    if_text = " If this is text, end it in a full stop." if media.may_be_text else ""
    if not os.path.exists(media.path):  # noqa: PTH110 (Path.exists fails on a name that is too long)
        cure = "Correct the path." if media.may_be_text else "Put it there, or list the sources in --source."
        raise UserError(f"{media.origin}: {media.path} does not exist. {cure}{if_text}")
    try:
        return transcode(media.path, media.start, media.end, media.rate)
    except (OSError, ValueError, EOFError, av.FFmpegError) as error:
        if may_be_empty and isinstance(error, NoSoundError):
            return None
        undecodable = isinstance(error, av.InvalidDataError | EOFError)
        reason = "it is cut short, or damaged" if undecodable else getattr(error, "strerror", None) or error
        raise UserError(f"{media.origin}: {media.path} cannot be played ({reason}). Replace it.{if_text}") from None
