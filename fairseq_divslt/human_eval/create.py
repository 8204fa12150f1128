"""Makes a campaign out of pairs: samples and checks them, merges those that look alike, and stores them shuffled."""

import argparse
import json
import logging
import random
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError, raise_problems
from fairseq_divslt.human_eval.campaign import new_campaign
from fairseq_divslt.human_eval.inputs.gather import gather_pairs, sample_sentences
from fairseq_divslt.human_eval.inputs.tables import builtin_practice, read_practice
from fairseq_divslt.human_eval.items import MAX_CHARACTERS, REFERENCE, Media, Pair, lookalikes
from fairseq_divslt.human_eval.languages import Languages, language_tag, languages_of
from fairseq_divslt.human_eval.panels import Panel, PanelStore, appearance, with_languages
from fairseq_divslt.human_eval.protocols import MOS, PROTOCOLS, Protocol
from fairseq_divslt.human_eval.raters import add_raters, check_raters

logger = logging.getLogger(__name__)

MAX_PAIRS = 200_000


class _Page(NamedTuple):
    """What one page shows, and the pairs that its ratings count for: several, if systems wrote the same."""

    panels: list[Panel]
    pairs: list[Pair]


def create_campaign(args: argparse.Namespace) -> None:
    """Write the campaign that the options `args` of `divslt human create` describe, unless any input is bad."""
    protocol, draw = PROTOCOLS[args.protocol], random.Random(args.seed)
    pairs = gather_pairs(args, protocol)
    practice = read_practice(args.practice, protocol) if args.practice else builtin_practice(protocol)
    practice = [] if args.no_practice else practice
    for code in filter(None, (args.source_lang, args.target_lang)):
        if not language_tag(code):
            raise UserError(f"{code!r} is not a language code. Give one such as ar, zh-Hant or pa_Arab.")
    given = Languages(language_tag(args.source_lang), language_tag(args.target_lang))  # these count before a direction
    if args.data and not languages_of(args.direction).target:
        given = given.otherwise(Languages(target=Corpus(args.data).spec.lang))
    if args.sample is not None:
        pairs = sample_sentences(pairs, args.sample, draw)
    pairs = [_as_shown(pair, protocol, args.no_source) for pair in pairs]
    if len(pairs) > MAX_PAIRS:
        raise UserError(f"{len(pairs)} items are more than the {MAX_PAIRS} that a campaign holds. Use --sample.")
    raise_problems(
        [
            *lookalikes("system", ((pair.origin, pair.system) for pair in pairs)),
            *lookalikes("direction", ((pair.origin, pair.direction) for pair in pairs)),
            *_repeated_ids(pairs),
            *_missing_sides(pairs, protocol, args.no_source),
            *_unfit_texts([*pairs, *practice]),
        ]
    )
    directions = sorted({pair.direction for pair in pairs})
    check_raters(protocol, directions, args.raters)
    with new_campaign(args.out, protocol) as db:
        store = PanelStore(db, spoken=protocol is MOS)
        merged: dict[tuple[str, str], _Page] = {}
        for pair in pairs:
            panels = store.panels(pair)
            merged.setdefault((pair.direction, appearance(panels)), _Page(panels, [])).pairs.append(pair)
        for pair in practice:
            direction = pair.direction or (directions[0] if len(directions) == 1 else "")
            languages = Languages(pair.lang, pair.lang).otherwise(given).otherwise(languages_of(direction))
            db.execute(
                "INSERT INTO practice (panels, answers, reason) VALUES (?, ?, ?)",
                [json.dumps(with_languages(store.panels(pair), languages)), json.dumps(pair.answers), pair.reason],
            )
        store.finish()
        items = draw.sample(list(merged.values()), len(merged))
        _insert_items(db, items, protocol, given)
        add_raters(db, protocol, args.raters)
    for direction in directions:
        _log_direction(direction, [item for item in items if item.pairs[0].direction == direction], protocol)
    if store.empty:
        message = "%d translations are empty, and will be rated as %s. One is at %s."
        rated_as = "a second of silence" if protocol is MOS else "such"
        logger.warning(message, len(store.empty), rated_as, store.empty[0].origin)
    logger.info("wrote %s. Start it with `divslt human serve`.", args.out)


def _insert_items(db: sqlite3.Connection, items: Sequence[_Page], protocol: Protocol, given: Languages) -> None:
    """An item that stands in several directions is stored alike in each, so that `add_raters` can recognise it."""
    directions_of = Counter(appearance(item.panels) for item in items)
    for number, (panels, pairs) in enumerate(items, 1):
        direction = pairs[0].direction
        languages = given.otherwise(languages_of(direction if directions_of[appearance(panels)] == 1 else ""))
        db.execute(
            "INSERT INTO items (id, direction, panels, wanted) VALUES (?, ?, ?, ?)",
            [number, direction, json.dumps(with_languages(panels, languages)), protocol.raters or 0],
        )
        db.executemany(
            "INSERT INTO entries (item, system, name, consensus) VALUES (?, ?, ?, ?)",
            [(number, pair.system, pair.id, pair.consensus) for pair in pairs],
        )


def _as_shown(pair: Pair, protocol: Protocol, no_source: bool) -> Pair:
    """Drop the sides that raters do not see. With the source hidden, a reference takes its place."""
    shows = protocol.shows
    if not (no_source and shows):
        source, reference = pair.source if "source" in shows else "", pair.reference if "reference" in shows else ""
        return replace(pair, source=source, reference=reference)
    # A calibration item has but one sentence to compare with, and must look like the rest.
    return replace(pair, source="", reference=pair.reference or (pair.source if pair.consensus is not None else ""))


def _repeated_ids(pairs: Sequence[Pair]) -> Iterator[str]:
    origins: dict[tuple[str, str, str], str] = {}
    for pair in pairs:
        if (key := (pair.direction, pair.system, pair.id)) in origins:
            yield f"{pair.origin}: the id {pair.id} is taken by {origins[key]}. Give each sentence its own."
        origins.setdefault(key, pair.origin)


def _missing_sides(pairs: Sequence[Pair], protocol: Protocol, no_source: bool) -> Iterator[str]:
    """A system may have said nothing for a sentence, but MOS needs it to have some recordings."""
    speaking = {pair.system for pair in pairs if isinstance(pair.translations[0], Media)}
    for pair in pairs:
        output = pair.translations[0]
        if protocol is MOS and isinstance(output, str) and (output or pair.system not in speaking):
            found = "this is text" if output else f"{pair.system} has none"
            yield f"{pair.origin}: MOS rates recordings, and {found}. Give the path of an audio or video file."
        if protocol.shows and not pair.source and not pair.reference:
            yield f"{pair.origin}: " + (
                "no source to compare with. Give one, or give references and --no-source."
                if not no_source
                else "no reference to show in place of the source. Give one, or leave out --no-source."
            )


def _unfit_texts(pairs: Sequence[Pair]) -> Iterator[str]:
    """A system's own <unk> is its real output. Elsewhere it hides a word that raters need, as in fairseq's logs."""
    for pair in pairs:
        if any(isinstance(side, str) and len(side) > MAX_CHARACTERS for _, side in pair.sides()):
            yield f"{pair.origin}: a text of over {MAX_CHARACTERS} characters. Split it into sentences."
        given = [side for role, side in pair.sides() if role != "target" or pair.system == REFERENCE]
        if any(isinstance(side, str) and "<unk>" in side for side in given):
            yield f"{pair.origin}: raters would see <unk> for a word. Give the raw text as --source or --references."


def _log_direction(direction: str, items: Sequence[_Page], protocol: Protocol) -> None:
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
