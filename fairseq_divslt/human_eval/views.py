"""Builds the *views*: all that a rater's browser is told, as JSON.

No system, item id, file name, consensus or other rater's score is in them.
"""

import json
import sqlite3
from typing import Any

from fairseq_divslt.human_eval import assignment
from fairseq_divslt.human_eval.languages import languages_of, text_direction
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.human_eval.words import page_words

PRACTICE = "practice-"  # with its number, a practice item's ticket


def protocol_view(db: sqlite3.Connection, protocol: Protocol, rater: sqlite3.Row) -> dict[str, Any]:
    """Give what stays the same from item to item: the instructions, questions and words, in the rater's language."""
    words = page_words(db, protocol, rater["direction"])
    return {
        "title": words["title"],
        "instructions": [words[f"instruction_{number}"] for number in range(1, len(protocol.instructions) + 1)],
        "questions": [
            {
                "name": question.name,
                "prompt": words[f"{question.name}_prompt"],
                "labels": [words[f"{question.name}_{score}"] for score in protocol.scale],
            }
            for question in protocol.questions
        ],
        "scale": list(protocol.scale),
        "words": words,
        "dir": text_direction(" ".join(words.values()), words["language"]),
    }


def next_view(
    db: sqlite3.Connection, protocol: Protocol, rater: sqlite3.Row, now: float, absent_since: float
) -> dict[str, Any]:
    """Give what the rater should do now, handing them an item if need be (see `assignment.current_item`).

    `stage` is practice, rating, waiting (for items that may yet come) or done. `left` counts the items that the
    rater could still rate, of which other raters will take some.
    """
    direction = rater["direction"]
    practice = db.execute(
        """SELECT practice.*, (SELECT count(*) FROM practice) AS total
           FROM practice JOIN raters ON practice.id = practised + 1 WHERE raters.id = ?""",
        [rater["id"]],
    ).fetchone()
    if practice:
        item = {
            "ticket": f"{PRACTICE}{practice['id']}",
            "panels": _panels(practice["panels"], direction),
            "answers": json.loads(practice["answers"]),
            "reason": practice["reason"],
        }
        return {"stage": "practice", "number": practice["id"], "total": practice["total"], "item": item}
    current = assignment.current_item(db, protocol, rater, now, absent_since)
    return {
        "stage": "rating" if current else "waiting" if assignment.may_be_needed(db, rater) else "done",
        "rated": assignment.count_rated(db, rater),
        "left": assignment.count_open(db, rater) + bool(current),
        "item": _item(current, direction),
        "last": _item(assignment.last_rated(db, rater), direction),
    }


def _item(row: sqlite3.Row | None, direction: str) -> dict[str, Any] | None:
    if row is None:
        return None
    scores = json.loads(row["scores"]) if row["scores"] else None
    panels = _panels(row["panels"], direction)
    return {"ticket": row["ticket"], "panels": panels, "scores": scores, "chosen_at": row["chosen"]}


def _panels(stored: str, direction: str) -> list[dict[str, str]]:
    """A browser needs `lang` to choose between Chinese and Japanese glyphs."""
    source_lang, target_lang = languages_of(direction)
    panels = []
    for panel in json.loads(stored):
        view = {"role": panel["role"], "kind": panel["kind"]}
        if panel["kind"] == "text":
            lang = panel.get("lang") or (source_lang if panel["role"] == "source" else target_lang)
            view |= {"text": panel["text"], "lang": lang, "dir": text_direction(panel["text"], lang)}
        panels.append(view)
    return panels
