"""The web server that raters use. Everything that it serves lies under a rater's private link."""

import io
import json
import logging
import socket
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flask import Flask, Response, abort, g, request, send_file

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval import assignment, views
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.human_eval.words import page_words
from fairseq_divslt.serving.hosting import add_page, protected_app, run_app

logger = logging.getLogger(__name__)

_PAGE = Path(__file__).with_name("page")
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
    def transaction(write: bool = False, if_retired: bool = False) -> Iterator[tuple[sqlite3.Connection, sqlite3.Row]]:
        """Yield the database and the rater whose link this is, read anew as they can be retired at any moment."""
        with campaign.transaction(write) as db:
            rater = db.execute("SELECT * FROM raters WHERE token = ?", [g.token]).fetchone() or abort(404)
            try:
                if rater["retired"] and not if_retired:
                    raise assignment.Refused("closed")
                yield db, rater
            except assignment.Refused as refusal:
                key = refusal.args[0]
                abort(
                    _refusal(key, page_words(db, protocol, rater["direction"])[key], 410 if rater["retired"] else 409)
                )

    def next_view(db: sqlite3.Connection, rater: sqlite3.Row) -> dict[str, Any]:
        now = clock()
        return views.next_view(db, protocol, rater, now, now - patience if now - patience > started else 0)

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
            return views.protocol_view(db, protocol, rater)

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
                raise assignment.Refused(
                    "closed" if item and item["scores"] == json.dumps(scores) else "closed_unsaved"
                )
            if body["ticket"].startswith(views.PRACTICE):
                _pass_practice(db, rater, body["ticket"])
            else:
                assignment.record_rating(db, protocol, rater, body["ticket"], scores, clock(), chosen_at)
            return next_view(db, rater)

    @app.post("/r/<token>/report")
    def report() -> dict[str, Any]:
        body = _read_body()
        problem = _read_problem(body)
        with transaction(write=True) as (db, rater):
            if not body["ticket"].startswith(views.PRACTICE):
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


def _pass_practice(db: sqlite3.Connection, rater: sqlite3.Row, ticket: str) -> bool:
    """Move the rater past the practice item `ticket`, and tell whether that was the one they were at."""
    return bool(
        db.execute(
            """UPDATE raters SET practised = practised + 1
               WHERE id = ? AND ? || (practised + 1) = ? AND practised < (SELECT count(*) FROM practice)""",
            [rater["id"], views.PRACTICE, ticket],
        ).rowcount
    )


def _find_panel(db: sqlite3.Connection, rater: sqlite3.Row, ticket: str, position: int) -> dict[str, Any]:
    """A recording is found only by way of an item that this rater was given."""
    practice = db.execute("SELECT panels FROM practice WHERE ? || id = ?", [views.PRACTICE, ticket]).fetchone()
    item = practice or assignment.shown_item(db, rater, ticket)
    panels = json.loads(item["panels"]) if item else []
    return panels[position] if position < len(panels) and "media" in panels[position] else abort(404)


def serve(campaign: Campaign, listener: socket.socket, patience: float) -> None:
    """Answer raters on `listener` until interrupted. `patience` is as for `create_app`."""
    run_app(create_app(campaign, patience), listener, _MAX_REQUEST_BYTES)
