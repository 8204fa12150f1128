"""Writes the files that `divslt score --report` asks for, and finds the videos to put in the page."""

import argparse
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Clip
from fairseq_divslt.errors import UserError
from fairseq_divslt.metrics.clip_page import write_clip_page
from fairseq_divslt.metrics.clip_report import ClipResult, worst_first, write_clip_table
from fairseq_divslt.metrics.score_inputs import References, Texts
from fairseq_divslt.text.normalise import is_unspaced, scoring_tokens

logger = logging.getLogger(__name__)


def write_reports(
    args: argparse.Namespace, systems: Mapping[str, Texts], references: References, lang: str, summary: str
) -> None:
    """Write each of `args.report` as a page or a table, by its suffix. `summary` is the text of the scores."""
    unspaced = is_unspaced(lang, (texts[0] for texts in references.texts))
    split = partial(scoring_tokens, lang=lang, normalised=not args.no_normalise, unspaced=unspaced)
    space = "" if unspaced else " "
    results = worst_first(systems, references, split, space)
    for path in args.report:
        if path.suffix.lower() == ".html":
            shown = _videos_shown(results, references.videos, args.report_videos)
            write_clip_page(path, results, summary, lang, space, partial(_video, shown))
        else:
            write_clip_table(path, results, space)
        logger.info("wrote %s", path)


def _videos_shown(results: Sequence[ClipResult], videos: Mapping[str, Clip], most: int) -> dict[str, Clip]:
    names = [result.id for result in results if result.id in videos]
    if len(names) > most > 0:
        logger.info("the page holds the videos of the worst %d clips. --report-videos sets that number", most)
    return {name: videos[name] for name in names[:most]}


def _video(shown: Mapping[str, Clip], result: ClipResult) -> bytes | str:
    """Convert the clip to what browsers play. One that cannot be read costs the report only its video."""
    if not (clip := shown.get(result.id)):
        return ""
    from fairseq_divslt.human_eval.items import Media, convert

    try:
        if not Path(clip.path).exists():
            raise UserError(f"{clip.path} does not exist. If the clips have moved, give their folder as --clips.")
        playable = convert(Media(Path(clip.path), clip.origin, clip.start, clip.end, clip.rate))
        return playable.content if playable else ""
    except UserError as error:
        logger.warning("%s", error)
        return "The video could not be read."
