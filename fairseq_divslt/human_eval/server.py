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
from typing import Any, NoReturn

from flask import Flask, Response, abort, g, request, send_file

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval import assignment, views
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.protocols import Protocol
from fairseq_divslt.human_eval.words import page_words
from fairseq_divslt.serving.hosting import COMMON_FILES, page_file, protected_app, run_app

logger = logging.getLogger(__name__)

_PAGE = Path(__file__).with_name("page")
_MEDIA_TYPES = {"audio": "audio/wav", "video": "video/mp4"}
_MAX_REQUEST_BYTES = 4096


def create_app(campaign: Campaign, patience: float, clock: Callable[[], float] = time.time) -> Flask:
    """Make the web application for `campaign`.

    An unrated item may go to another rater after `patience` seconds without a word from its holder's page. They are
    counted from this call at the earliest, as nobody is absent from a server that is down.
    """
    app = protected_app(__name__, _MAX_REQUEST_BYTES)
    protocol, started = campaign.protocol, clock()

    @contextmanager
    def transaction(write: bool = False) -> Iterator[tuple[sqlite3.Connection, sqlite3.Row]]:
        """Yield the database and the rater whose link this is, read anew as they can be retired at any moment."""
        with campaign.transaction(write) as db:
            rater = db.execute("SELECT * FROM raters WHERE token = ?", [g.token]).fetchone() or abort(404)
            if rater["retired"]:
                _refuse(db, protocol, rater, "closed", 410)
            try:
                yield db, rater
            except assignment.Refused as refusal:
                _refuse(db, protocol, rater, refusal.args[0], 409)

    def next_view(db: sqlite3.Connection, rater: sqlite3.Row) -> dict[str, Any]:
        now = clock()
        return views.next_view(db, protocol, rater, now, now - patience if now - patience > started else 0)

    @app.url_value_preprocessor
    def check_link(_: str | None, values: dict[str, Any] | None) -> None:
        g.token = (values or {}).pop("token", "")
        with transaction():
            pass

    @app.get("/r/<token>", defaults={"name": None})
    @app.get("/r/<token>/", defaults={"name": "index.html"})
    @app.get("/r/<token>/page/<name>")
    def page(name: str | None) -> Response:
        if name is None:  # relative, so that it holds behind a proxy
            return Response(status=308, headers={"Location": f"{g.token}/"})
        return page_file(_PAGE, name)

    @app.get("/r/<token>/common/<name>")
    def common_file(name: str) -> Response:
        return page_file(COMMON_FILES, name)

    @app.get("/r/<token>/protocol")
    def protocol_view() -> dict[str, Any]:
        with transaction() as (db, rater):
            return views.protocol_view(db, protocol, rater)

    @app.post("/r/<token>/next")
    def next_item() -> dict[str, Any]:
        with transaction(write=True) as (db, rater):
            return next_view(db, rater)

    @app.post("/r/<token>/rate")
    def rate() -> dict[str, Any]:
        """The answer, which holds the next item, goes out only when the rating is on disk."""
        body = _read_body()
        scores, replaces = _read_scores(body, protocol)
        with transaction(write=True) as (db, rater):
            if body["ticket"].startswith(views.PRACTICE):
                _pass_practice(db, rater, body["ticket"])
            else:
                assignment.record_rating(db, protocol, rater, body["ticket"], scores, clock(), replaces)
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


def _refuse(db: sqlite3.Connection, protocol: Protocol, rater: sqlite3.Row, key: str, status: int) -> NoReturn:
    """Answer with the message `key`. The header tells the page that this is final, unlike a proxy's error."""
    message = page_words(db, protocol, rater["direction"])[key]
    abort(Response(message, status, {"X-Refusal": key}, mimetype="text/plain"))


def _read_body() -> dict[str, Any]:
    body = request.get_json(silent=True)
    if not isinstance(body, dict) or not isinstance(body.get("ticket"), str) or not body["ticket"].isascii():
        abort(400)
    return body


def _read_scores(body: dict[str, Any], protocol: Protocol) -> tuple[list[int], list[int] | None]:
    """Give the scores, and those that they replace if the page says so."""
    scores, replaces = body.get("scores"), body.get("replaces")
    on_scale = isinstance(scores, list) and all(type(score) is int and score in protocol.scale for score in scores)
    if not scores or not on_scale or len(scores) != len(protocol.questions) or not isinstance(replaces, list | None):
        message = f"Each question needs a score {protocol.span}."
        abort(Response(message, 400, {"X-Refusal": "off_scale"}, mimetype="text/plain"))
    return scores, replaces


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
