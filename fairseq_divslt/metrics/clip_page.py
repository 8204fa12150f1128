"""Writes the report on a test set's clips as one HTML file, which needs no other file, no script and no network."""

import base64
from collections.abc import Callable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from fairseq_divslt.metrics.clip_report import Attempt, ClipResult
from fairseq_divslt.storage.outputs import atomic_file

_TAGS = {"same": "span", "missing": "del", "extra": "ins"}

VideoOf = Callable[[ClipResult], bytes | str]  # gives a clip's MP4 file, or a remark (maybe empty) to show instead


def write_clip_page(
    path: Path, results: Sequence[ClipResult], summary: str, lang: str, space: str, video_of: VideoOf
) -> None:
    """Write `results` in their order, under the plain text `summary`. `space` stands between tokens."""
    top = files(__package__).joinpath("clip_page.html").read_text(encoding="utf-8")
    with atomic_file(path) as scratch, scratch.open("w", encoding="utf-8") as page:
        page.write(f"{top}<details><summary>Scores of the whole set</summary><pre>{escape(summary)}</pre></details>\n")
        for place, result in enumerate(results, 1):
            page.write(_article(place, result, lang, space, video_of(result)))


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
