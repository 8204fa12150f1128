"""The forms of corpus that `divslt prepare` takes."""

from collections.abc import Callable
from dataclasses import dataclass

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.corpora.sign.readers import releases
from fairseq_divslt.corpora.sign.readers.clip_tables import read_clip_table
from fairseq_divslt.corpora.sign.readers.recordings import read_recordings
from fairseq_divslt.corpora.sign.readers.split_files import SplitFile


@dataclass(frozen=True)
class Format:
    """How to read one split's file."""

    read: Callable[[SplitFile], list[Clip]]
    frame_rate: float | None = None  # of the release's frame folders


FORMATS = {
    "table": Format(read_clip_table),
    "recordings": Format(read_recordings),
    "gfslt": Format(releases.read_gfslt),
    "phoenix": Format(releases.read_phoenix, 25),
    "csl-daily": Format(releases.read_csl_daily, 30),
    "signjoey": Format(releases.read_signjoey),
    "how2sign": Format(releases.read_how2sign),
}
