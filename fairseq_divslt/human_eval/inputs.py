"""Reads what a campaign is made from, as pairs: tables of items, or one test set with the systems' outputs on it.

Outputs are line-aligned files, `fairseq-generate` output or SimulEval logs. FLEURS and a prepared sign corpus are test
sets that bring their own recordings.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import chain
from pathlib import Path

from fairseq_divslt.corpora.sign.clips import is_cached
from fairseq_divslt.corpora.sign.corpus import Corpus
from fairseq_divslt.corpora.text.generated import read_whole_run
from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.human_eval.items import Media, Pair, Side, read_column
from fairseq_divslt.human_eval.protocols import Protocol, parse_score
from fairseq_divslt.metrics.score_inputs import corpus_references, generated_hypotheses
from fairseq_divslt.storage.files import iter_lines, read_lines
from fairseq_divslt.storage.tables import Table, read_table

_ONE_TEST_SET = "Give files of one test set, in one order."
_FLEURS_COLUMNS = 7
_READINGS = 2  # kept of one sentence


def read_pairs(path: Path, protocol: Protocol) -> list[Pair]:
    """Read the table of `--pairs`. A row with a consensus is a calibration item."""
    pairs = []
    for pair, cells in _rows(path, protocol, ["system"], ["consensus"]):
        if cells.get("consensus", "") not in ("", "NA"):  # as R writes an empty number
            pairs.append(_calibration_item(pair, cells, protocol))
        elif cells["system"]:
            pairs.append(replace(pair, system=cells["system"]))
        else:
            raise UserError(f"{pair.origin}: no system. Fill it in.")
    return pairs


def read_calibration(path: Path, protocol: Protocol) -> list[Pair]:
    """Read the table of `--calibration-items`, in which every row has a consensus."""
    return [_calibration_item(pair, cells, protocol) for pair, cells in _rows(path, protocol, ["consensus"])]


def read_practice(path: Path, protocol: Protocol) -> list[Pair]:
    """Read the table of `--practice`. The right answers stand in `score`, or in a column named after each question."""
    columns = [question.name for question in protocol.questions] if len(protocol.questions) > 1 else ["score"]
    pairs = []
    for pair, cells in _rows(path, protocol, [*columns, "reason"]):
        answers = tuple(int(_score(pair, cells, column, protocol, whole=True)) for column in columns)
        pairs.append(replace(pair, answers=answers, reason=cells["reason"]))
    return pairs


def builtin_practice(protocol: Protocol) -> list[Pair]:
    """Give the English practice items that come with the package."""
    content = json.loads(files(__package__).joinpath("practice.json").read_text(encoding="utf-8"))
    pairs = []
    for number, item in enumerate(content[protocol.name], 1):
        sides = item.get("source", ""), item.get("reference", ""), tuple(item["translations"])
        pair = Pair(f"practice item {number}", str(number), *sides, answers=tuple(item["answers"]), lang="en")
        pairs.append(replace(pair, reason=f"{item['reason']} ({content['notice']})"))
    return pairs


def _rows(
    path: Path, protocol: Protocol, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[Pair, dict[str, str]]]:
    targets = protocol.target_columns
    table = read_table(path, [*required, *targets], ["id", "item", "direction", "source", "reference", *optional])
    sides = [_read_sides(table, name) for name in ("source", "reference", *targets)]
    ids = table.columns.get("id") or table.columns.get("item")
    for index, (origin, cells) in enumerate(table.rows()):
        if "direction" in cells and not cells["direction"] and cells.get("system") and any(table.columns["direction"]):
            raise UserError(f"{origin}: no direction, though other rows have one. Fill it in.")
        if ids and not ids[index] and cells.get("system"):
            raise UserError(f"{origin}: no id. Fill it in.")
        source, reference, *translations = (column.get(index, "") for column in sides)
        name = ids[index] if ids else ""
        yield Pair(origin, name, source, reference, tuple(translations), direction=cells.get("direction", "")), cells


def _read_sides(table: Table, name: str) -> dict[int, Side]:
    """Read a column's sides by row. Each system's part is a column of its own, as one may write and another speak."""
    parts: dict[tuple[str, ...], dict[int, tuple[str, str]]] = {}
    for row, cell in enumerate(table.columns.get(name, ())):
        part = tuple(table.columns[key][row] for key in ("direction", "system") if key in table.columns)
        parts.setdefault(part, {})[row] = table.where(row), cell
    sides = (zip(cells, read_column(list(cells.values()), table.path.parent), strict=True) for cells in parts.values())
    return dict(chain.from_iterable(sides))


def _calibration_item(pair: Pair, cells: dict[str, str], protocol: Protocol) -> Pair:
    if not protocol.calibrates:
        raise UserError(f"{pair.origin}: {protocol.name} ratings are never calibrated. Leave out calibration items.")
    if "" in pair.translations:
        raise UserError(f"{pair.origin}: a calibration item with no target. Fill it in.")
    return replace(pair, consensus=_score(pair, cells, "consensus", protocol, whole=False))


def _score(pair: Pair, cells: dict[str, str], column: str, protocol: Protocol, whole: bool) -> float:
    if (score := parse_score(cells[column], protocol, whole)) is None:
        number = "whole number" if whole else "number"
        raise UserError(f"{pair.origin}: the {column} {cells[column]!r} is not a {number} {protocol.span}. Correct it.")
    return score


@dataclass
class AlignedInput:
    """What one input tells of a test set, by position. A list is empty where it tells nothing."""

    path: Path
    size: int
    sources: Sequence[Side] = ()
    references: Sequence[Side] = ()
    translations: Sequence[Sequence[Side]] = ()  # best first
    ids: Mapping[int, str] = field(default_factory=dict)  # of the sentences to keep; all, if empty


def read_side(path: Path) -> list[Side]:
    """Read a file in which each line is a sentence or the path of a recording."""
    if not (lines := read_lines(path)):
        raise UserError(f"{path} is empty.")
    return read_column([(f"{path}, line {number}", line) for number, line in enumerate(lines, 1)], path.parent)


def read_test_side(path: Path, role: str) -> AlignedInput:
    """Read the test set's sources or references, as `role` says. Empty lines at the end stand for no sentence."""
    sides = read_side(path)
    if not (size := _filled(sides)):
        raise UserError(f"{path} is empty.")
    return AlignedInput(path, size, sources=sides) if role == "source" else AlignedInput(path, size, references=sides)


def read_aligned(paths: Sequence[Path]) -> AlignedInput:
    """Read one system's line-aligned output. `paths` has a file for each rank of translation, best first."""
    ranks = [read_side(path) for path in paths]
    size = min(map(len, ranks))
    for path, sides in zip(paths, ranks, strict=True):
        if any(sides[size:]):
            raise UserError(f"{path} has {len(sides)} lines and another rank's file has {size}. Align them by line.")
    return AlignedInput(paths[0], size, translations=list(zip(*ranks, strict=False)))


def read_fairseq(path: Path) -> AlignedInput:
    """Read the sources, references and translations in the output of `fairseq-generate`."""
    generated = read_whole_run(path)
    sources, references = [one.source or "" for one in generated], [one.target or "" for one in generated]
    return AlignedInput(path, len(generated), sources, references, [one.hypotheses for one in generated])


def read_simuleval(path: Path) -> AlignedInput:
    """Read a SimulEval run. `path` is an `instances.log`, or its folder. A sweep of speech logs its sentences."""
    if path.is_dir():
        path /= "sentences.log" if (path / "sentences.log").exists() else "instances.log"
    found: dict[int, tuple[Side, Side, Side]] = {}
    for number, line in enumerate(iter_lines(path), 1):
        origin = f"{path}, line {number}"
        if not line.strip():
            continue
        try:
            instance = json.loads(line)
            index, sides = int(instance["index"]), _simuleval_sides(instance, path.parent, origin)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise UserError(f"{origin}: not a line of SimulEval's instances.log. Give its --output folder.") from None
        if index in found:
            raise UserError(f"{origin}: sentence {index} comes a second time. Give the log of one run.")
        found[index] = sides
    if (missing := next((index for index in range(len(found) or 1) if index not in found), None)) is not None:
        raise UserError(f"{path} has no output for sentence {missing}. Run SimulEval on the whole test set.")
    sources, references, predictions = zip(*(found[index] for index in range(len(found))), strict=True)
    return AlignedInput(path, len(found), sources, references, [[prediction] for prediction in predictions])


def _simuleval_sides(instance: dict, folder: Path, origin: str) -> tuple[Side, Side, Side]:
    source, prediction = instance["source"], instance["prediction"].strip()
    if "durations" in instance:  # speech output, of which SimulEval writes no file if it is empty
        prediction = Media(folder / "wavs" / Path(prediction).name, origin) if instance["durations"] else ""
        source = source if isinstance(source, list) else [source]
    if isinstance(source, list):  # speech input: the file's name, then its properties
        start, end = map(float, instance["stretch"]) if instance.get("stretch") else (None, None)
        source = Media(Path(source[0]), origin, start, end)
    else:
        source = source.strip()
    return source, (instance.get("reference") or "").strip(), prediction


def align(given: Sequence[AlignedInput], systems: Mapping[str, AlignedInput], ranks: int) -> list[Pair]:
    """Give a pair for each system and sentence, with its best `ranks` translations.

    Sources and references come from the first of `given` that has them, and else from the systems' own files.
    """
    inputs = [*given, *systems.values()]
    test_set = _test_set(inputs)
    for each in inputs:
        if each.size < test_set.size or _runs_past(each, test_set.size):
            raise UserError(
                f"{each.path} has {each.size} sentences and {test_set.path} has {test_set.size}, so number "
                f"{min(each.size, test_set.size) + 1} has no partner. {_ONE_TEST_SET}"
            )
    nothing = [""] * test_set.size
    with_sources = next((each for each in inputs if any(each.sources)), AlignedInput(test_set.path, 0, nothing))
    references = next((each.references for each in inputs if any(each.references)), nothing)
    pairs = []
    for system, outputs in systems.items():
        _check_same_sources(outputs, with_sources)
        for index, name in (test_set.ids or {index: str(index + 1) for index in range(test_set.size)}).items():
            origin, translations = f"{outputs.path}, sentence {index + 1}", tuple(outputs.translations[index][:ranks])
            if len(translations) < ranks:
                raise UserError(
                    f"{origin}: {len(translations)} of the {ranks} translations that the protocol shows. "
                    f"Generate with --nbest {ranks}, or give --hyp {system}=FILE once for each rank."
                )
            pairs.append(Pair(origin, name, with_sources.sources[index], references[index], translations, system))
    return pairs


def _test_set(inputs: Sequence[AlignedInput]) -> AlignedInput:
    """Pick the input that best knows the number of sentences: an empty last line may or may not be a translation."""
    corpora = (each for each in inputs if each.ids)
    if known := next(corpora, None) or next((each for each in inputs if each.sources or each.references), None):
        return known
    trimmed = (replace(each, size=_filled([any(ranks) for ranks in each.translations])) for each in inputs)
    return max(trimmed, key=lambda each: each.size)


def _filled(lines: Sequence[object]) -> int:
    return max((number for number, line in enumerate(lines, 1) if line), default=0)


def _runs_past(sentences: AlignedInput, size: int) -> bool:
    return any([*sentences.sources[size:], *sentences.references[size:], *map(any, sentences.translations[size:])])


def _check_same_sources(outputs: AlignedInput, wanted: AlignedInput) -> None:
    """Tokenisers and vocabularies change some sentences. If most differ, this is another test set or another order."""
    texts = [
        (_letters(ours), _letters(theirs))
        for ours, theirs in zip(outputs.sources, wanted.sources, strict=False)
        if ours and isinstance(ours, str) and isinstance(theirs, str) and "<unk>" not in ours + theirs
    ]
    if 2 * sum(ours != theirs for ours, theirs in texts) > len(texts):
        raise UserError(f"{outputs.path} translates other sentences than those in {wanted.path}. {_ONE_TEST_SET}")


def _letters(text: str) -> str:
    return re.sub(r"&\w+;|\W", "", text.casefold())


@dataclass(frozen=True)
class _Reading:
    position: int
    sentence: str
    audio: Media
    text: str
    gender: str


def read_fleurs(source_folder: Path, target_folder: Path, split: str, spoken_references: bool) -> AlignedInput:
    """Read a FLEURS test set, with a position for each row of the source language's table.

    Only sentences that both languages recorded are kept. With `spoken_references`, the references are recordings.
    """
    readings = _read_readings(source_folder, split)
    sources, targets = _by_sentence(readings), _by_sentence(_read_readings(target_folder, split))
    references: list[Side] = [""] * len(readings)
    ids = {}
    if not (shared := [sentence for sentence in sources if sentence in targets]):
        raise UserError(f"{source_folder} and {target_folder} share no sentence in {split}.tsv. Check both folders.")
    for sentence in shared:
        for source, target in _match(sources[sentence], targets[sentence]):
            references[source.position] = target.audio if spoken_references else target.text
            ids[source.position] = f"{sentence}/{source.audio.path.stem}"
    recorded = f"{len(shared)} of {len(sources)} sentences are recorded in both languages"
    logger.info("FLEURS: %s. Kept %d of %d readings.", recorded, len(ids), len(readings))
    audio = [reading.audio for reading in readings]
    return AlignedInput(source_folder / f"{split}.tsv", len(readings), audio, references, ids=dict(sorted(ids.items())))


def _read_readings(folder: Path, split: str) -> list[_Reading]:
    """The table has no header and no quoting."""
    table = folder / f"{split}.tsv"
    audio = folder / "audio" / split if (folder / "audio" / split).is_dir() else folder / split
    readings: list[_Reading] = []
    for number, line in enumerate(iter_lines(table), 1):
        if not line.strip():
            continue
        origin, cells = f"{table}, row {number}", [cell.strip() for cell in line.split("\t")]
        if len(cells) != _FLEURS_COLUMNS or not cells[0].isdecimal():
            raise UserError(
                f"{origin}: not {_FLEURS_COLUMNS} tab-separated cells that start with a sentence id. "
                "Give the table as FLEURS publishes it."
            )
        readings.append(_Reading(len(readings), cells[0], Media(audio / cells[1], origin), cells[2], cells[6].upper()))
    return readings


def _by_sentence(readings: list[_Reading]) -> dict[str, list[_Reading]]:
    grouped = defaultdict(list)
    for reading in readings:
        grouped[reading.sentence].append(reading)
    return grouped


def _match(sources: list[_Reading], targets: list[_Reading]) -> list[tuple[_Reading, _Reading]]:
    """Pair up readings of one sentence, by speakers of the same gender where possible. None is used twice."""
    matches: list[tuple[_Reading, _Reading]] = []
    for source, target in sorted(((s, t) for s in sources for t in targets), key=lambda p: p[0].gender != p[1].gender):
        if len(matches) < _READINGS and all(source is not s and target is not t for s, t in matches):
            matches.append((source, target))
    return matches


def read_sign_corpus(corpus: Corpus, split: str) -> AlignedInput:
    """Read the clips and references of `split`. A corpus of other input than video gives no sources to show."""
    clips = corpus.clips(split)
    if corpus.spec.input == "video" and any(map(is_cached, clips)):
        raise UserError(f"{corpus.folder} holds cached frames, which cannot be played. Give the original corpus.")
    shown = clips if corpus.spec.input == "video" else []
    videos = [Media(Path(c.path), c.origin, c.start, c.end, c.rate, crop=c.crop) for c in shown]
    references, ids = [clip.references[0] for clip in clips], {index: clip.id for index, clip in enumerate(clips)}
    return AlignedInput(corpus.folder / f"{split}.jsonl", len(clips), videos, references, ids=ids)


def read_sign_output(path: Path, corpus: Corpus, split: str) -> AlignedInput:
    """Read the output of `fairseq-generate`, and check it against the corpus's references."""
    generated_hypotheses(path, corpus_references(corpus, split), top=1)
    return replace(read_fairseq(path), sources=(), references=())
