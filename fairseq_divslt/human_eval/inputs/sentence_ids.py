"""Finds out which rows of a table without ids are the same sentence, and draws a sample of sentences."""

import logging
import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.items import Media, Pair

logger = logging.getLogger(__name__)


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
