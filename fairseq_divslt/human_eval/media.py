"""Converts the recordings that a campaign's inputs name, and says in the user's terms what is wrong with one.

All are converted, whatever their form, so that neither a format nor a tag inside a file tells of its system.
"""

import os

import av

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.items import Media
from fairseq_divslt.media.transcode import NoSoundError, Playable, transcode


def convert(media: Media, may_be_empty: bool = False) -> Playable | None:
    """Convert `media` for browsers. With `may_be_empty`, a sound file without samples gives None and not an error."""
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
