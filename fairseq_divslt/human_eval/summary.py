"""Tells the organiser what a new campaign holds, and what about it would spoil the study."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_divslt.human_eval.items import Pair
from fairseq_divslt.human_eval.panels import Panel
from fairseq_divslt.human_eval.protocols import MOS, Protocol

logger = logging.getLogger(__name__)


class Item(NamedTuple):
    """What one page shows, and the pairs that its ratings count for: several, if systems wrote the same."""

    panels: list[Panel]
    pairs: list[Pair]


def log_summary(items: Sequence[Item], empty: Sequence[Pair], protocol: Protocol) -> None:
    """Log the counts of `items`, and any warnings. `empty` holds a pair for each empty translation."""
    for direction in sorted({item.pairs[0].direction for item in items}):
        _log_direction(direction, [item for item in items if item.pairs[0].direction == direction], protocol)
    if empty:
        logger.warning(
            "%d translations are empty, and will be rated as %s. One is at %s.",
            *(len(empty), "a second of silence" if protocol is MOS else "such", empty[0].origin),
        )


def _log_direction(direction: str, items: Sequence[Item], protocol: Protocol) -> None:
    tests, calibration = (
        Counter(_form(panels) for panels, pairs in items for pair in pairs if (pair.consensus is None) == is_test)
        for is_test in (True, False)
    )
    prefix = direction and f"{direction}: "
    for kind, forms in (("test", tests), ("calibration", calibration)):
        for form, count in sorted(forms.items()):
            logger.info("%s%d %s items (%s)", prefix, count, kind, form)
    sizes = Counter(pair.system for item in items for pair in item.pairs if pair.consensus is None)
    logger.info("%sitems by system: %s", prefix, ", ".join(f"{name!r} {n}" for name, n in sorted(sizes.items())))
    if len(set(sizes.values())) > 1:
        logger.warning("%sThe systems have unequal numbers of items. Check their names and rows.", prefix)
    if merged := tests.total() + calibration.total() - len(items):
        logger.info("%s%d of them equal another item, and share its ratings", prefix, merged)
    if protocol.calibrates and not calibration:
        logger.warning("%sWithout --calibration-items, scores will be uncalibrated.", prefix)
    for form in sorted(set(calibration) - set(tests)):
        logger.warning("%sNo test item is %s, so raters can tell these calibration items apart.", prefix, form)


def _form(panels: list[Panel]) -> str:
    """Name the kinds of an item's first and last side, as in "audio to text"."""
    return " to ".join(panel["kind"] for panel in (panels[0], panels[-1])[: len(panels)])
