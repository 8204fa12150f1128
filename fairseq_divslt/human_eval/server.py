"""The web server that raters use. Everything that it serves lies under a rater's private link."""

import io
import json
import logging
import socket
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import waitress
from flask import Flask, Response, abort, g, request, send_file, send_from_directory

from fairseq_divslt.errors import UserError
from fairseq_divslt.human_eval import assignment, views
from fairseq_divslt.human_eval.campaign import Campaign
from fairseq_divslt.human_eval.protocols import Protocol

logger = logging.getLogger(__name__)

_PAGE = Path(__file__).with_name("page")
_PAGE_TYPES = {"index.html": "text/html", "rate.css": "text/css", "rate.js": "text/javascript"}
_MEDIA_TYPES = {"audio": "audio/wav", "video": "video/mp4"}
_MAX_REQUEST_BYTES = 4096
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
}


def create_app(campaign: Campaign, patience: float, clock: Callable[[], float] = time.time) -> Flask:
    """`patience` is the number of seconds after which an unrated item may go to another rater."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    protocol = campaign.protocol

    @app.url_value_preprocessor
    def identify(_: str | None, values: dict[str, Any] | None) -> None:
        with campaign.transaction() as db:
            g.rater = db.execute("SELECT * FROM raters WHERE token = ?", [(values or {}).pop("token", "")]).fetchone()
        if g.rater is None:
            abort(404)

    @app.get("/r/<token>", defaults={"name": None})
    @app.get("/r/<token>/", defaults={"name": "index.html"})
    @app.get("/r/<token>/page/<name>")
    def page(name: str | None) -> Response:
        if name is None:  # relative, so that it holds behind a proxy
            return Response(status=308, headers={"Location": f"{g.rater['token']}/"})
        return send_from_directory(_PAGE, name, mimetype=_PAGE_TYPES.get(name) or abort(404))

    @app.get("/r/<token>/protocol")
    def protocol_view() -> dict[str, Any]:
        return views.protocol_view(protocol)

    @app.post("/r/<token>/next")
    def next_item() -> dict[str, Any]:
        with campaign.transaction(write=True) as db:
            return views.next_view(db, g.rater, clock(), patience)

    @app.post("/r/<token>/rate")
    def rate() -> dict[str, Any]:
        """The answer, which holds the next item, goes out only when the rating is on disk."""
        ticket, scores = _read_rating(protocol)
        with campaign.transaction(write=True) as db:
            if ticket.startswith(views.PRACTICE):
                db.execute(
                    """UPDATE raters SET practised = practised + 1
                       WHERE id = ? AND ? || (practised + 1) = ? AND practised < (SELECT count(*) FROM practice)""",
                    [g.rater["id"], views.PRACTICE, ticket],
                )
            else:
                assignment.record_rating(db, protocol, g.rater, ticket, scores, clock())
            return views.next_view(db, g.rater, clock(), patience)

    @app.get("/r/<token>/media/<ticket>/<int:position>")
    def media(ticket: str, position: int) -> Response:
        with campaign.transaction() as db:
            panel = _find_panel(db, ticket, position)
            content = db.execute("SELECT content FROM media WHERE id = ?", [panel["media"]]).fetchone()[0]
        return send_file(io.BytesIO(content), _MEDIA_TYPES[panel["kind"]])

    @app.errorhandler(assignment.Refused)
    def refused(error: assignment.Refused) -> Response:
        return Response(str(error), 409, mimetype="text/plain")

    @app.errorhandler(UserError)
    def not_stored(error: UserError) -> Response:
        logger.error("%s", error)
        return Response("The server cannot reach its ratings.", 503, mimetype="text/plain")

    @app.errorhandler(404)
    def not_found(_: Exception) -> Response:
        return Response("Nothing is here. Check that you have your whole link.", 404, mimetype="text/plain")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _read_rating(protocol: Protocol) -> tuple[str, list[int]]:
    body = request.get_json(silent=True)
    ticket, scores = (body.get("ticket"), body.get("scores")) if isinstance(body, dict) else (None, None)
    if not isinstance(ticket, str) or not ticket.isascii():
        abort(400)
    on_scale = isinstance(scores, list) and all(type(score) is int and score in protocol.scale for score in scores)
    if not scores or not on_scale or len(scores) != len(protocol.questions):
        abort(Response(f"Each question needs a score {protocol.span}.", 400, mimetype="text/plain"))
    return ticket, scores


def _find_panel(db: sqlite3.Connection, ticket: str, position: int) -> dict[str, Any]:
    """A recording is found only by way of an item that this rater was given."""
    practice = db.execute("SELECT panels FROM practice WHERE ? || id = ?", [views.PRACTICE, ticket]).fetchone()
    item = practice or assignment.shown_item(db, g.rater, ticket)
    panels = json.loads(item["panels"]) if item else []
    return panels[position] if position < len(panels) and "media" in panels[position] else abort(404)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot listen on {host}, port {port} ({reason}). Give another --host or --port.") from None


def rater_links(campaign: Campaign, listener: socket.socket, url: str | None) -> list[tuple[str, str, str]]:
    """Each rater's name, direction and link. `url` is where raters reach the server, if not at its own address."""
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    base = (url or f"http://{host}:{port}").rstrip("/")
    with campaign.transaction() as db:
        raters = db.execute("SELECT name, direction, token FROM raters ORDER BY direction, id")
        return [(name, direction, f"{base}/r/{token}/") for name, direction, token in raters]


def serve(campaign: Campaign, listener: socket.socket, patience: float) -> None:
    """Runs until interrupted."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever two requests wait
    waitress.serve(
        create_app(campaign, patience),
        sockets=[listener],
        connection_limit=500,  # a browser keeps up to six open
        asyncore_use_poll=True,
        max_request_body_size=_MAX_REQUEST_BYTES,
    )
