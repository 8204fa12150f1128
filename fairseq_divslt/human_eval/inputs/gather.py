"""Brings the inputs of `divslt human create` together as one list of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval.inputs import corpora, outputs, tables
from fairseq_divslt.human_eval.inputs.sentence_ids import with_ids
from fairseq_divslt.human_eval.items import REFERENCE, Media, Pair
from fairseq_divslt.human_eval.protocols import Protocol


@dataclass(frozen=True)
class Inputs:
    """The files to make a campaign from, under the names of the command's options.

    Systems' outputs are given as (name, path).
    """

    pairs: Sequence[Path] = ()
    hyp: Sequence[tuple[str, Path]] = ()
    generated: Sequence[tuple[str, Path]] = ()
    simuleval: Sequence[tuple[str, Path]] = ()
    source: Path | None = None
    reference: Path | None = None
    fleurs: Sequence[Path] = ()  # the source language's folder and the target's
    data: Path | None = None
    split: str = "test"
    direction: str = ""
    rate_reference: bool = False
    calibration: Path | None = None


def gather_pairs(inputs: Inputs, protocol: Protocol) -> list[Pair]:
    """Read the test items and the calibration items. One of the latter that has no direction goes into each."""
    pairs = [pair for path in inputs.pairs for pair in tables.read_pairs(path, protocol)]
    pairs += _aligned_pairs(inputs, protocol)
    if inputs.calibration:
        pairs += tables.read_calibration(inputs.calibration, protocol)
    direction = inputs.direction or "-".join(folder.resolve().name for folder in inputs.fleurs)
    tests = with_ids([replace(p, direction=p.direction or direction) for p in pairs if p.consensus is None])
    if not tests:
        raise UserError("Nothing to rate. Give systems' outputs as --hyp, --generated, --simuleval or --pairs.")
    if inputs.rate_reference and inputs.pairs:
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


def _aligned_pairs(inputs: Inputs, protocol: Protocol) -> list[Pair]:
    corpus = Corpus(inputs.data) if inputs.data else None
    systems = _read_systems(inputs, corpus, protocol.translations)
    given = [
        outputs.read_test_side(path, role)
        for role, path in (("source", inputs.source), ("reference", inputs.reference))
        if path
    ]
    if corpus:
        given.append(corpora.read_sign_corpus(corpus, inputs.split))
    if inputs.fleurs:
        spoken = all(any(isinstance(ranks[0], Media) for ranks in each.translations) for each in systems.values())
        given.append(corpora.read_fleurs(inputs.fleurs[0], inputs.fleurs[1], inputs.split, spoken))
    if inputs.rate_reference and not inputs.pairs:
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


def _read_systems(inputs: Inputs, corpus: Corpus | None, ranks: int) -> dict[str, outputs.AlignedInput]:
    hyp_files: dict[str, list[Path]] = {}
    for name, path in inputs.hyp:
        hyp_files.setdefault(name, []).append(path)
    names = [*hyp_files, *(name for name, _ in (*inputs.generated, *inputs.simuleval))]
    for name in names:
        if names.count(name) > 1 or len(hyp_files.get(name, ())) > ranks:
            raise UserError(f"The system {name} is given more often than the protocol needs. Give each its own name.")
    systems = {name: outputs.read_aligned(paths) for name, paths in hyp_files.items()}
    for name, path in inputs.generated:
        systems[name] = corpora.read_sign_output(path, corpus, inputs.split) if corpus else outputs.read_fairseq(path)
    return systems | {name: outputs.read_simuleval(path) for name, path in inputs.simuleval}
