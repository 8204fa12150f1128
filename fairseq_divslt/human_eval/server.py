"""The web server that raters use. Everything that it serves lies under a rater's private link.

The *views* are all that a rater's browser is told, as JSON. No system, item id, file name, consensus or other rater's
score is in them.
"""

import io
import json
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any

from flask import Flask, Response, abort, g, request, send_file

from fairseq_divslt.errors import UserError, logger
from fairseq_divslt.human_eval import assignment
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.languages import languages_of, text_direction
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.human_eval.words import page_words
from fairseq_divslt.serving.hosting import add_page, protected_app, run_app

_PAGE = Path(__file__).with_name("page")
_PRACTICE = "practice-"  # with its number, a practice item's ticket
_MEDIA_TYPES = {"audio": "audio/wav", "video": "video/mp4"}
_MAX_REQUEST_BYTES = 4096
_LATEST_TIME = 1e12  # Unix time, beyond any clock


def create_app(campaign: Campaign, patience: float, clock: Callable[[], float] = time.time) -> Flask:
    """Make the web application for `campaign`.

    An unrated item may go to another rater after `patience` seconds without a word from its holder's page. They are
    counted from this call at the earliest, as nobody is absent from a server that is down.
    """
    app = protected_app(__name__, _MAX_REQUEST_BYTES)
    protocol, started = campaign.protocol, clock()

    @contextmanager
    def transaction(write: bool = False, if_retired: bool = False) -> Iterator[tuple[Connection, Row]]:
        """Yield the database and the rater whose link this is, read anew as they can be retired at any moment."""
        with campaign.transaction(write) as db:
            rater = db.execute("SELECT * FROM raters WHERE token = ?", [g.token]).fetchone() or abort(404)
            try:
                if rater["retired"] and not if_retired:
                    raise assignment.Refused("closed")
                yield db, rater
            except assignment.Refused as refusal:
                key, words = refusal.args[0], page_words(db, protocol, rater["direction"])
                abort(_refusal(key, words[key], 410 if rater["retired"] else 409))

    def next_view(db: Connection, rater: Row) -> dict[str, Any]:
        now = clock()
        return _next_view(db, protocol, rater, now, now - patience if now - patience > started else 0)

    @app.url_value_preprocessor
    def check_link(endpoint: str | None, values: dict[str, Any] | None) -> None:
        g.token = (values or {}).pop("token", "")
        with transaction(if_retired=True) as (_, rater):
            g.retired = rater["retired"]

    add_page(app, "/r/<token>/", _PAGE)

    @app.after_request
    def mark_closed_link(response: Response) -> Response:
        """A retired rater still gets the page, which tells them if their browser holds a rating that was not saved."""
        if request.endpoint == "index" and g.get("retired"):
            response.status_code = 410
        return response

    @app.get("/r/<token>")
    def add_slash() -> Response:
        return Response(status=308, headers={"Location": f"{g.token}/"})  # relative, so that it holds behind a proxy

    @app.get("/r/<token>/protocol")
    def protocol_view() -> dict[str, Any]:
        with transaction(if_retired=True) as (db, rater):
            return _protocol_view(db, protocol, rater)

    @app.post("/r/<token>/next")
    def next_item() -> dict[str, Any]:
        with transaction(write=True) as (db, rater):
            return next_view(db, rater)

    @app.post("/r/<token>/rate")
    def rate() -> dict[str, Any]:
        """The answer, which holds the next item, goes out only when the rating is on disk."""
        body = _read_body()
        scores, chosen_at = _read_scores(body, protocol), body.get("chosen_at", clock())
        if not (isinstance(chosen_at, int | float) and 0 < chosen_at < _LATEST_TIME):
            abort(400)
        with transaction(write=True, if_retired=True) as (db, rater):
            if rater["retired"]:  # this rating may have been stored just before, with only its answer lost
                item = assignment.shown_item(db, rater, body["ticket"])
                is_saved = item and item["scores"] == json.dumps(scores)
                raise assignment.Refused("closed" if is_saved else "closed_unsaved")
            if body["ticket"].startswith(_PRACTICE):
                _pass_practice(db, rater, body["ticket"])
            else:
                assignment.record_rating(db, protocol, rater, body["ticket"], scores, clock(), chosen_at)
            return next_view(db, rater)

    @app.post("/r/<token>/report")
    def report() -> dict[str, Any]:
        body = _read_body()
        problem = _read_problem(body)
        with transaction(write=True) as (db, rater):
            if not body["ticket"].startswith(_PRACTICE):
                assignment.record_report(db, protocol, rater, body["ticket"], problem)
            elif _pass_practice(db, rater, body["ticket"]):
                logger.warning("%s reports %s as broken, and skips it: %s", rater["name"], body["ticket"], problem)
            return next_view(db, rater)

    @app.get("/r/<token>/media/<ticket>/<int:position>")
    def media(ticket: str, position: int) -> Response:
        with transaction() as (db, rater):
            panel = _find_panel(db, rater, ticket, position)
            content = db.execute("SELECT content FROM media WHERE id = ?", [panel["media"]]).fetchone()[0]
        return send_file(io.BytesIO(content), _MEDIA_TYPES[panel["kind"]])

    @app.errorhandler(UserError)
    def not_stored(error: UserError) -> Response:
        logger.error("%s", error)
        return Response("The server cannot reach its ratings.", 503, mimetype="text/plain")

    @app.errorhandler(404)
    def not_found(_: Exception) -> Response:
        return Response("Nothing is here. Check that you have your whole link.", 404, mimetype="text/plain")

    return app


def _refusal(key: str, message: str, status: int) -> Response:
    """Make an answer whose header tells the page that it is final, unlike a proxy's error."""
    return Response(message, status, {"X-Refusal": key}, mimetype="text/plain")


def _read_body() -> dict[str, Any]:
    body = request.get_json(silent=True)
    if not isinstance(body, dict) or not isinstance(body.get("ticket"), str) or not body["ticket"].isascii():
        abort(400)
    return body


def _read_scores(body: dict[str, Any], protocol: Protocol) -> list[int]:
    scores = body.get("scores")
    on_scale = isinstance(scores, list) and all(type(score) is int and score in protocol.scale for score in scores)
    if not scores or not on_scale or len(scores) != len(protocol.questions):
        abort(_refusal("off_scale", f"Each question needs a score {protocol.span}.", 400))
    return scores


def _read_problem(body: dict[str, Any]) -> str:
    """Give a report's text on one line and without control characters, as the organiser reads it in a terminal."""
    if not isinstance(problem := body.get("problem", ""), str):
        abort(400)
    return " ".join("".join(letter if letter.isprintable() else " " for letter in problem).split())


def _pass_practice(db: Connection, rater: Row, ticket: str) -> bool:
    """Move the rater past the practice item `ticket`, and tell whether that was the one they were at."""
    update = """UPDATE raters SET practised = practised + 1
                WHERE id = ? AND ? || (practised + 1) = ? AND practised < (SELECT count(*) FROM practice)"""
    return db.execute(update, [rater["id"], _PRACTICE, ticket]).rowcount > 0


def _find_panel(db: Connection, rater: Row, ticket: str, position: int) -> dict[str, Any]:
    """A recording is found only by way of an item that this rater was given."""
    practice = db.execute("SELECT panels FROM practice WHERE ? || id = ?", [_PRACTICE, ticket]).fetchone()
    item = practice or assignment.shown_item(db, rater, ticket)
    panels = json.loads(item["panels"]) if item else []
    return panels[position] if position < len(panels) and "media" in panels[position] else abort(404)


def serve(campaign: Campaign, listener: socket.socket, patience: float) -> None:
    """Answer raters on `listener` until interrupted. `patience` is as for `create_app`."""
    run_app(create_app(campaign, patience), listener, _MAX_REQUEST_BYTES)


def _protocol_view(db: Connection, protocol: Protocol, rater: Row) -> dict[str, Any]:
    """Give what stays the same from item to item: the instructions, questions and words, in the rater's language."""
    words = page_words(db, protocol, rater["direction"])
    questions = [
        {"name": name, "prompt": words[f"{name}_prompt"], "labels": [words[f"{name}_{n}"] for n in protocol.scale]}
        for name in (question.name for question in protocol.questions)
    ]
    return {
        "title": words["title"],
        "instructions": [words[f"instruction_{number}"] for number in range(1, len(protocol.instructions) + 1)],
        "questions": questions,
        "scale": list(protocol.scale),
        "words": words,
        "dir": text_direction(" ".join(words.values()), words["language"]),
    }


def _next_view(db: Connection, protocol: Protocol, rater: Row, now: float, absent_since: float) -> dict[str, Any]:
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
        item = {"ticket": f"{_PRACTICE}{practice['id']}", "panels": _panels(practice["panels"], direction)}
        item |= {"answers": json.loads(practice["answers"]), "reason": practice["reason"]}
        return {"stage": "practice", "number": practice["id"], "total": practice["total"], "item": item}
    current = assignment.current_item(db, protocol, rater, now, absent_since)
    return {
        "stage": "rating" if current else "waiting" if assignment.may_be_needed(db, rater) else "done",
        "rated": assignment.count_rated(db, rater),
        "left": assignment.count_open(db, rater) + bool(current),
        "item": _item(current, direction),
        "last": _item(assignment.last_rated(db, rater), direction),
    }


def _item(row: Row | None, direction: str) -> dict[str, Any] | None:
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
