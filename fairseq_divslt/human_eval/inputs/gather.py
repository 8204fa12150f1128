"""Brings the inputs of `divslt human create` together as one list of pairs, in which each sentence has an id."""

import argparse
import logging
import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.inputs import outputs, tables
from fairseq_divslt.human_eval.items import REFERENCE, Media, Pair
from fairseq_divslt.human_eval.protocols import Protocol

logger = logging.getLogger(__name__)


def gather_pairs(args: argparse.Namespace, protocol: Protocol) -> list[Pair]:
    """Read the test and calibration items that `args` name. A calibration item with no direction goes into each."""
    pairs = [pair for path in args.pairs for pair in tables.read_pairs(path, protocol)]
    pairs += _aligned_pairs(args, protocol)
    if args.calibration:
        pairs += tables.read_calibration(args.calibration, protocol)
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
    given = [
        outputs.read_test_side(path, role)
        for role, path in (("source", args.source), ("reference", args.reference))
        if path
    ]
    if corpus:
        given.append(outputs.read_sign_corpus(corpus, args.split))
    if args.fleurs:
        spoken = all(any(isinstance(ranks[0], Media) for ranks in each.translations) for each in systems.values())
        given.append(outputs.read_fleurs(args.fleurs[0], args.fleurs[1], args.split, spoken))
    if args.rate_reference and not args.pairs:
        known = next((each for each in (*given, *systems.values()) if any(each.references)), None)
        if known is None or protocol.translations > 1 or REFERENCE in systems:
            raise UserError(
                "--rate-reference needs references, a protocol that shows one translation, "
                f"and no other system named {REFERENCE}."
            )
        systems[REFERENCE] = outputs.AlignedInput(known.path, known.size, translations=[[r] for r in known.references])
    if given and not systems:
        raise UserError(
            f"{given[0].path} belongs to no system. Add --hyp, --generated, --simuleval or --rate-reference."
        )
    return outputs.align(given, systems, protocol.translations) if systems else []


def _read_systems(args: argparse.Namespace, corpus: Corpus | None, ranks: int) -> dict[str, outputs.AlignedInput]:
    hyp_files: dict[str, list[Path]] = {}
    for name, path in args.hyp:
        hyp_files.setdefault(name, []).append(path)
    names = [*hyp_files, *(name for name, _ in (*args.generated, *args.simuleval))]
    for name in names:
        if names.count(name) > 1 or len(hyp_files.get(name, ())) > ranks:
            raise UserError(f"The system {name} is given more often than the protocol needs. Give each its own name.")
    systems = {name: outputs.read_aligned(paths) for name, paths in hyp_files.items()}
    for name, path in args.generated:
        systems[name] = outputs.read_sign_output(path, corpus, args.split) if corpus else outputs.read_fairseq(path)
    return systems | {name: outputs.read_simuleval(path) for name, path in args.simuleval}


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
