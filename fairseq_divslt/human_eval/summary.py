"""Tells the organiser what a new campaign holds, and what about it would spoil the study."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_divslt.human_eval.items import Pair
from fairseq_divslt.human_eval.panels import Panel
from fairseq_divslt.human_eval.protocols import MOS, Protocol

logger = logging.getLogger(__name__)

_SUBWORD_MARKS = re.compile(r"@@( |$)|▁| @-@ ")  # of BPE, SentencePiece and Moses


class Item(NamedTuple):
    """What one page shows, and the pairs that its ratings count for: several, if systems wrote the same."""

    panels: list[Panel]
    pairs: list[Pair]


def log_summary(items: Sequence[Item], empty: Sequence[Pair], protocol: Protocol) -> None:
    """Log the counts of `items`, and any warnings. `empty` holds a pair for each empty translation."""
    for direction in sorted({item.pairs[0].direction for item in items}):
        _log_direction(direction, [item for item in items if item.pairs[0].direction == direction], protocol)
    _warn_of_model_tokens(items)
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


def _warn_of_model_tokens(items: Sequence[Item]) -> None:
    """Warn once for the sources and references, and once for each system. A system's <unk> is its real output."""
    in_given: list[str] = []
    by_system: dict[str, list[str]] = {}
    for panels, pairs in items:
        given, outputs = (
            [panel.get("text", "") for panel in panels if (panel["role"] == "target") == is_output]
            for is_output in (False, True)
        )
        if any("<unk>" in text or _SUBWORD_MARKS.search(text) for text in given):
            in_given.append(pairs[0].origin)
        if any(map(_SUBWORD_MARKS.search, outputs)):
            for pair in pairs:
                by_system.setdefault(pair.system or "the calibration items", []).append(pair.origin)
    if in_given:
        logger.warning(
            "%s: raters will see <unk> or subword marks. Give the raw text as --source or --ref.", in_given[0]
        )
    for system, origins in sorted(by_system.items()):
        logger.warning(
            "%s: raters will see subword marks in %d translations of %s, and can tell it by them. "
            "Join the pieces first, as fairseq-generate does with --post-process.",
            *(origins[0], len(origins), system),
        )
