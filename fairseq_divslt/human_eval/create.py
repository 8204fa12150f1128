"""Makes a campaign from the inputs of `divslt human create`.

They are brought together as one list of pairs, in which each sentence has an id. The pairs are sampled and checked,
those that look alike are merged, and all are stored shuffled.
"""

import argparse
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError, logger, raise_problems
from fairseq_divslt.human_eval import inputs
from fairseq_divslt.human_eval.campaign import new_campaign
from fairseq_divslt.human_eval.items import (
    MAX_CHARACTERS,
    REFERENCE,
    Media,
    Pair,
    Panel,
    PanelStore,
    appearance,
    lookalikes,
    with_languages,
)
from fairseq_divslt.human_eval.languages import Languages, language_tag, languages_of
from fairseq_divslt.human_eval.protocols import MOS, PROTOCOLS, Protocol
from fairseq_divslt.human_eval.raters import add_raters, check_raters

MAX_PAIRS = 200_000


class _Page(NamedTuple):
    """What one page shows, and the pairs that its ratings count for: several, if systems wrote the same."""

    panels: list[Panel]
    pairs: list[Pair]


def create_campaign(args: argparse.Namespace) -> None:
    """Write the campaign that the options `args` of `divslt human create` describe, unless any input is bad."""
    protocol, draw = PROTOCOLS[args.protocol], random.Random(args.seed)
    pairs = _gather_pairs(args, protocol)
    practice = inputs.read_practice(args.practice, protocol) if args.practice else inputs.builtin_practice(protocol)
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
    problems = [*lookalikes("system", ((pair.origin, pair.system) for pair in pairs))]
    problems += lookalikes("direction", ((pair.origin, pair.direction) for pair in pairs))
    problems += [*_repeated_ids(pairs), *_missing_sides(pairs, protocol, args.no_source)]
    raise_problems([*problems, *_unfit_texts([*pairs, *practice])])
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
            example = json.dumps(with_languages(store.panels(pair), languages)), json.dumps(pair.answers), pair.reason
            db.execute("INSERT INTO practice (panels, answers, reason) VALUES (?, ?, ?)", example)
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


def _insert_items(db: Connection, items: Sequence[_Page], protocol: Protocol, given: Languages) -> None:
    """An item that stands in several directions is stored alike in each, so that `add_raters` can recognise it."""
    directions_of = Counter(appearance(item.panels) for item in items)
    for number, (panels, pairs) in enumerate(items, 1):
        direction = pairs[0].direction
        languages = given.otherwise(languages_of(direction if directions_of[appearance(panels)] == 1 else ""))
        item = number, direction, json.dumps(with_languages(panels, languages)), protocol.raters or 0
        db.execute("INSERT INTO items (id, direction, panels, wanted) VALUES (?, ?, ?, ?)", item)
        entries = [(number, pair.system, pair.id, pair.consensus) for pair in pairs]
        db.executemany("INSERT INTO entries (item, system, name, consensus) VALUES (?, ?, ?, ?)", entries)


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
            lack = "no source to compare with. Give one, or give references and --no-source."
            if no_source:
                lack = "no reference to show in place of the source. Give one, or leave out --no-source."
            yield f"{pair.origin}: {lack}"


def _unfit_texts(pairs: Sequence[Pair]) -> Iterator[str]:
    """A system's own <unk> is its real output. Elsewhere it hides a word that raters need, as in fairseq's logs."""
    for pair in pairs:
        if any(isinstance(side, str) and len(side) > MAX_CHARACTERS for _, side in pair.sides()):
            yield f"{pair.origin}: a text of over {MAX_CHARACTERS} characters. Split it into sentences."
        given = [side for role, side in pair.sides() if role != "target" or pair.system == REFERENCE]
        if any(isinstance(side, str) and "<unk>" in side for side in given):
            yield f"{pair.origin}: raters would see <unk> for a word. Give the raw text as --source or --references."


def _log_direction(direction: str, items: Sequence[_Page], protocol: Protocol) -> None:
    tests = Counter(_form(panels) for panels, pairs in items for pair in pairs if pair.consensus is None)
    calibration = Counter(_form(panels) for panels, pairs in items for pair in pairs if pair.consensus is not None)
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


def _gather_pairs(args: argparse.Namespace, protocol: Protocol) -> list[Pair]:
    """Read the test and calibration items that `args` name. A calibration item with no direction goes into each."""
    pairs = [pair for path in args.pairs for pair in inputs.read_pairs(path, protocol)]
    pairs += _aligned_pairs(args, protocol)
    if args.calibration:
        pairs += inputs.read_calibration(args.calibration, protocol)
    direction = args.direction or "-".join(folder.resolve().name for folder in args.fleurs)
    tests = with_ids([replace(p, direction=p.direction or direction) for p in pairs if p.consensus is None])
    if not tests:
        raise UserError("Nothing to rate. Give systems' outputs as --hyp, --generated, --simuleval or --pairs.")
    if args.rate_reference and args.pairs:
        raise UserError("--rate-reference does not go with --pairs. Add the references as rows of their own.")
    directions = sorted({pair.direction for pair in tests})
    if len(directions) > 1 and "" in directions:
        raise UserError("Some inputs name their direction and others do not. Give --direction for those.")
    calibration = []
    for number, pair in enumerate((pair for pair in pairs if pair.consensus is not None), 1):
        if pair.direction not in ("", *directions):
            raise UserError(
                f"{pair.origin}: no system has the direction {pair.direction}. Correct it, or give it as --direction."
            )
        named = replace(pair, id=pair.id or f"calibration-{number}")
        calibration += [replace(named, direction=name) for name in directions if pair.direction in ("", name)]
    return tests + calibration


def _aligned_pairs(args: argparse.Namespace, protocol: Protocol) -> list[Pair]:
    corpus = Corpus(args.data) if args.data else None
    systems = _read_systems(args, corpus, protocol.translations)
    sides = {"source": args.source, "reference": args.reference}
    given = [inputs.read_test_side(path, role) for role, path in sides.items() if path]
    if corpus:
        given.append(inputs.read_sign_corpus(corpus, args.split))
    if args.fleurs:
        spoken = all(any(isinstance(ranks[0], Media) for ranks in each.translations) for each in systems.values())
        given.append(inputs.read_fleurs(args.fleurs[0], args.fleurs[1], args.split, spoken))
    if args.rate_reference and not args.pairs:
        known = next((each for each in (*given, *systems.values()) if any(each.references)), None)
        if known is None or protocol.translations > 1 or REFERENCE in systems:
            raise UserError(
                "--rate-reference needs references, a protocol that shows one translation, "
                f"and no other system named {REFERENCE}."
            )
        systems[REFERENCE] = inputs.AlignedInput(known.path, known.size, translations=[[r] for r in known.references])
    if given and not systems:
        raise UserError(
            f"{given[0].path} belongs to no system. Add --hyp, --generated, --simuleval or --rate-reference."
        )
    return inputs.align(given, systems, protocol.translations) if systems else []


def _read_systems(args: argparse.Namespace, corpus: Corpus | None, ranks: int) -> dict[str, inputs.AlignedInput]:
    hyp_files: dict[str, list[Path]] = {}
    for name, path in args.hyp:
        hyp_files.setdefault(name, []).append(path)
    names = [*hyp_files, *(name for name, _ in (*args.generated, *args.simuleval))]
    for name in names:
        if names.count(name) > 1 or len(hyp_files.get(name, ())) > ranks:
            raise UserError(f"The system {name} is given more often than the protocol needs. Give each its own name.")
    systems = {name: inputs.read_aligned(paths) for name, paths in hyp_files.items()}
    for name, path in args.generated:
        systems[name] = inputs.read_sign_output(path, corpus, args.split) if corpus else inputs.read_fairseq(path)
    return systems | {name: inputs.read_simuleval(path) for name, path in args.simuleval}


def with_ids(pairs: Sequence[Pair]) -> list[Pair]:
    """Give an id to each test item that has none. Rows are one sentence if their source and reference agree."""
    bare: dict[str, dict[str, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        if not (pair.id or pair.source or pair.reference):
            bare[pair.direction][pair.system].append(pair)
    matched = {origin: key for systems in bare.values() for origin, key in _match_outputs(systems).items()}
    numbers: dict[Hashable, int] = {}
    seen: Counter[Hashable] = Counter()  # a test set may hold a sentence twice
    named = []
    for pair in pairs:
        sentence = (pair.source, pair.reference) if pair.source or pair.reference else matched.get(pair.origin)
        seen[row := (pair.direction, pair.system, sentence)] += 1
        name = pair.id or f"pair-{numbers.setdefault((sentence, seen[row]), len(numbers) + 1)}"
        named.append(replace(pair, id=name))
    return named


def _match_outputs(systems: dict[str, list[Pair]]) -> dict[str, Hashable]:
    """Give a key for the sentence of each row that holds only an output, as for MOS, by the row's origin.

    Rows are matched by their files' names, or else by the numbers in those, or else by their order. If the systems
    have unequal numbers of rows too, no two rows are one sentence.
    """
    pairs = [pair for rows in systems.values() for pair in rows]
    if len(systems) > 1:
        for name_of in (_file_name, _file_numbers):
            names = [{name_of(pair) or pair.origin for pair in rows} for rows in systems.values()]
            if sum(map(len, names)) == len(pairs) and 2 * len(set.intersection(*names)) > min(map(len, names)):
                logger.info("There are no ids, so the systems' sentences are matched by their files' names.")
                return {pair.origin: name_of(pair) or pair.origin for pair in pairs}
        if len(set(map(len, systems.values()))) == 1:
            logger.warning(
                "There are no ids, so each system's rows are taken to be the same sentences in the same order. "
                "If they are not, add an id column."
            )
            return {pair.origin: number for rows in systems.values() for number, pair in enumerate(rows)}
    return {pair.origin: pair.origin for pair in pairs}


def _file_name(pair: Pair) -> str:
    """Give the name of the output's file, without its suffix and without the system's name at its start or end."""
    if not isinstance(output := pair.translations[0], Media):
        return ""
    system = re.escape(pair.system.casefold())
    return re.sub(rf"^{system}[-_. ]|[-_. ]{system}$", "", output.path.stem.casefold())


def _file_numbers(pair: Pair) -> str:
    return " ".join(number.lstrip("0") or "0" for number in re.findall(r"\d+", _file_name(pair)))


def sample_sentences(pairs: Sequence[Pair], size: int, draw: random.Random) -> list[Pair]:
    """Keep all calibration items and, in each direction, `size` of the sentences that every system has."""
    ids: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for pair in pairs:
        if pair.consensus is None:
            ids[pair.direction][pair.system].add(pair.id)
    kept = {}
    for direction, systems in sorted(ids.items()):
        shared, where = sorted(set.intersection(*systems.values())), direction and f" of {direction}"
        if not shared:
            raise UserError(
                f"--sample draws the same sentences for every system, but the systems{where} have none in common. "
                "Add an id column that is the same for one sentence in all of them, or leave out --sample."
            )
        if lacking := len(set.union(*systems.values())) - len(shared):
            logger.warning("--sample passes over %d sentences%s that some system lacks.", lacking, where)
        kept[direction] = set(draw.sample(shared, min(size, len(shared))))
    return [pair for pair in pairs if pair.consensus is not None or pair.id in kept[pair.direction]]
