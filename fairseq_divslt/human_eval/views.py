"""All that a rater's browser is told. No system, item id, file name, consensus or other rater's score is in it."""

import json
import sqlite3
import unicodedata
from collections import Counter
from dataclasses import asdict
from typing import Any

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval import assignment
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.text.normalise import language_code

PRACTICE = "practice-"  # with its number, a practice item's ticket


def protocol_view(protocol: Protocol) -> dict[str, Any]:
    return {
        "title": protocol.title,
        "instructions": protocol.instructions,
        "questions": [asdict(question) for question in protocol.questions],
        "scale": list(protocol.scale),
    }


def next_view(db: sqlite3.Connection, rater: sqlite3.Row, now: float, patience: float) -> dict[str, Any]:
    """`stage` is practice, rating, waiting (for items that may yet come) or done."""
    practice = db.execute(
        """SELECT practice.*, (SELECT count(*) FROM practice) AS total
           FROM practice JOIN raters ON practice.id = practised + 1 WHERE raters.id = ?""",
        [rater["id"]],
    ).fetchone()
    if practice:
        item = {
            "ticket": f"{PRACTICE}{practice['id']}",
            "panels": _panels(practice["panels"], direction=""),
            "answers": json.loads(practice["answers"]),
            "reason": practice["reason"],
        }
        return {"stage": "practice", "number": practice["id"], "total": practice["total"], "item": item}
    current = assignment.current_item(db, rater, now, patience)
    return {
        "stage": "rating" if current else "waiting" if assignment.may_be_needed(db, rater) else "done",
        "rated": assignment.count_rated(db, rater),
        "item": _item(current, rater["direction"]),
        "last": _item(assignment.last_rated(db, rater), rater["direction"]),
    }


def _item(row: sqlite3.Row | None, direction: str) -> dict[str, Any] | None:
    if row is None:
        return None
    scores = json.loads(row["scores"]) if row["scores"] else None
    return {"ticket": row["ticket"], "panels": _panels(row["panels"], direction), "scores": scores}


def _panels(stored: str, direction: str) -> list[dict[str, str]]:
    source_lang, target_lang = _languages(direction)
    panels = []
    for panel in json.loads(stored):
        view = {"role": panel["role"], "kind": panel["kind"]}
        if panel["kind"] == "text":
            lang = source_lang if panel["role"] == "source" else target_lang
            view |= {"text": panel["text"], "lang": lang, "dir": _writing_direction(panel["text"])}
        panels.append(view)
    return panels


def _languages(direction: str) -> list[str]:
    """Those of a direction such as `ja-en`. A browser needs them to choose between Chinese and Japanese glyphs."""
    try:
        codes = [language_code(part) for part in direction.split("-")]
    except UserError:
        codes = []
    return codes if len(codes) == 2 else ["", ""]


def _writing_direction(text: str) -> str:
    """By most letters. A browser goes by the first, and so misplaces Arabic that starts with a Latin name."""
    classes = Counter(map(unicodedata.bidirectional, text))
    return "rtl" if classes["R"] + classes["AL"] > classes["L"] else "ltr"
