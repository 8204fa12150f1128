"""Ranks the clips of a test set from worst to best, and marks where each translation departs from its reference.

The report is a table, or one HTML file that needs no other file, no script and no network.
"""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import Path
from statistics import fmean

from rapidfuzz.distance import Indel

from fairseq_divslt.metrics.bleu import Sentence
from fairseq_divslt.metrics.diverse import chrf_counts, corpus_chrf
from fairseq_divslt.metrics.edits import edit_distance
from fairseq_divslt.metrics.score_inputs import References, Texts
from fairseq_divslt.storage.outputs import atomic_file
from fairseq_divslt.storage.tables import write_table

_TAGS = {"same": "span", "missing": "del", "extra": "ins"}

Difference = tuple[str, str]  # "same", "missing" (from the translation) or "extra" (in it), and some text
VideoOf = Callable[[str], bytes | str]  # gives the MP4 file for a clip's id, or a remark (maybe empty) to show instead


@dataclass(frozen=True)
class Attempt:
    """One system's translations of a clip. The figures compare the first with the reference closest to it by chrF."""

    system: str
    translations: Sequence[str]
    reference: int  # which that is, counted from 0
    chrf: float
    errors: int
    differences: list[Difference]


@dataclass(frozen=True)
class ClipResult:
    """Holds a clip's references and every system's translations of it."""

    id: str
    signer: str
    gloss: str
    references: Sequence[str]
    attempts: list[Attempt]


def worst_first(
    systems: Mapping[str, Texts], references: References, split: Callable[[str], Sentence], space: str
) -> list[ClipResult]:
    """Order the clips by their mean chrF over the `systems`, which unlike BLEU tells near misses apart in a sentence.

    `split` gives a text's tokens, and `space` joins them.
    """
    results = []
    for number, texts in enumerate(references.texts):
        answers, attempts = [split(text) for text in texts], []
        for name, outputs in systems.items():
            tokens = split(outputs[number][0])
            scores = [corpus_chrf(chrf_counts(" ".join(tokens), " ".join(answer))) for answer in answers]
            closest = scores.index(max(scores))
            errors, marked = edit_distance(tokens, answers[closest]), _differences(answers[closest], tokens, space)
            attempts.append(Attempt(name, outputs[number], closest, scores[closest], errors, marked))
        clip = references.clips[number] if references.clips else None
        names = (clip.id, clip.signer, clip.gloss) if clip else (f"line {number + 1}", "", "")
        results.append(ClipResult(*names, texts, attempts))
    return sorted(results, key=lambda result: fmean(attempt.chrf for attempt in result.attempts))


def write_clip_table(path: Path, results: Sequence[ClipResult], space: str) -> None:
    """Write a row for each clip and system. Differences are marked as git does: `[-missing-]` and `{+extra+}`."""
    forms = {"same": "{}", "missing": "[-{}-]", "extra": "{{+{}+}}"}
    ranks, most = len(results[0].attempts[0].translations), max(len(result.references) for result in results)
    header = ["id", "signer", "gloss", "system", "chrf", "errors", "differences"]
    header += [f"translation_{rank + 1}" for rank in range(ranks)] + [f"reference_{n + 1}" for n in range(most)]

    def row(clip: ClipResult, one: Attempt) -> list[object]:
        marked = space.join(forms[kind].format(text) for kind, text in one.differences)
        texts = [*one.translations, *clip.references, *[None] * (most - len(clip.references))]
        return [clip.id, clip.signer, clip.gloss, one.system, round(one.chrf, 2), one.errors, marked, *texts]

    write_table(path, header, (row(result, attempt) for result in results for attempt in result.attempts))


def _differences(reference: Sentence, translation: Sentence, space: str) -> list[Difference]:
    """Divide the two into the stretches that they share, and those between."""
    stretches, wanted, written = [], 0, 0
    for start, other_start, size in Indel.opcodes(reference, translation).as_matching_blocks():  # the last is empty
        stretches += [("missing", reference[wanted:start]), ("extra", translation[written:other_start])]
        wanted, written = start + size, other_start + size
        stretches.append(("same", reference[start:wanted]))
    return [(kind, space.join(tokens)) for kind, tokens in stretches if tokens]


def write_clip_page(
    path: Path, results: Sequence[ClipResult], summary: str, lang: str, space: str, video_of: VideoOf
) -> None:
    """Write `results` in their order, under the plain text `summary`. `space` stands between tokens."""
    top = files(__package__).joinpath("clip_page.html").read_text(encoding="utf-8")
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8") as page:
        page.write(f"{top}<details><summary>Scores of the whole set</summary><pre>{escape(summary)}</pre></details>\n")
        for place, result in enumerate(results, 1):
            page.write(_article(place, result, lang, space, video_of(result.id)))


def _article(place: int, result: ClipResult, lang: str, space: str, video: bytes | str) -> str:
    def text(content: str) -> str:
        return f'<span lang="{escape(lang)}" dir="auto">{content or "<i>(empty)</i>"}</span>'

    def listed(texts: Sequence[str]) -> str:
        items = [text(escape(item)) for item in texts]
        return items[0] if len(items) == 1 else f"<ol>{''.join(f'<li>{item}</li>' for item in items)}</ol>"

    def judged(attempt: Attempt) -> str:
        marked = space.join(f"<{_TAGS[kind]}>{escape(words)}</{_TAGS[kind]}>" for kind, words in attempt.differences)
        against = f", against reference {attempt.reference + 1}" if len(result.references) > 1 else ""
        figures = f"chrF {attempt.chrf:.1f}, {attempt.errors} error{'s' * (attempt.errors != 1)}{against}"
        return f'<p class="differences">{text(marked)} <small>{figures}</small></p>{listed(attempt.translations)}'

    rows = [("Gloss", escape(result.gloss))] if result.gloss else []
    rows.append(("Reference" + "s" * (len(result.references) > 1), listed(result.references)))
    rows += [(escape(a.system) if len(result.attempts) > 1 else "Translation", judged(a)) for a in result.attempts]
    if isinstance(video, bytes):
        source = f"data:video/mp4;base64,{base64.b64encode(video).decode()}"
        side = f'<video controls loop muted preload="metadata" src="{source}"></video>'
    else:
        side = video and f"<aside>{escape(video)}</aside>"
    signer = result.signer and f" <small>signer {escape(result.signer)}</small>"
    cells = "".join(f"<dt>{name}</dt><dd>{content}</dd>" for name, content in rows)
    heading = f"<h2><small>{place}.</small> {escape(result.id)}{signer}</h2>"
    return f"<article><div>{heading}<dl>{cells}</dl></div>{side}</article>\n"
