"""The web server of the live page. It checks each request, and hands it to a feed."""

import base64
import hmac
import ipaddress
import math
import re
import socket
import threading
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar
from urllib.parse import urlsplit

from flask import Flask, Request, abort, request
from werkzeug.exceptions import HTTPException

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitles import Cue, format_cues, readable
from fairseq_divslt.serving.hosting import add_page, protected_app, run_app
from fairseq_divslt.web.feeds import DeviceFeed, Feed, FileFeed, TypedFeed
from fairseq_divslt.web.limits import MOST_PARTS, MOST_REQUEST_BYTES, MOST_TYPED, Limits
from fairseq_divslt.web.models import Choice, ServedModel
from fairseq_divslt.web.streams import OpenStreams

_Feed = TypeVar("_Feed", bound=Feed)

_PAGE = Path(__file__).with_name("page")
_FEEDS: dict[str, type[Feed]] = {"text": TypedFeed, "device": DeviceFeed, "file": FileFeed}
_SPARE_THREADS = 4  # for the page's files, while every stream is at work
_SWEEP_SECONDS = 1.0
_LATEST = 1e10  # milliseconds

_USUAL_PORTS = {"http": 80, "https": 443}


def create_app(
    models: Sequence[ServedModel],
    limits: Limits,
    addresses: Collection[str] = (),
    secret: str | None = None,
    clock: Callable[[], float] = time.monotonic,
) -> Flask:
    """Make the web application for `models`. `addresses` are its URLs, apart from those on localhost or a number.

    Given a `secret`, it answers only requests whose query has that as `token`, but for its scripts and styles.
    Its `extensions["streams"]` are the open streams, which grow idle by `clock`.
    """
    app = protected_app(__name__, MOST_REQUEST_BYTES)
    by_name = {model.name: model for model in models}
    streams = app.extensions["streams"] = OpenStreams(limits, clock)
    add_page(app, "/", _PAGE)

    def answer(name: str, kind: type[_Feed], work: Callable[[_Feed], dict[str, Any]]) -> Any:
        if (number := request.args.get("number", 0, int)) < 1:
            abort(400, "The request has no valid number. Reload the page.")

        def checked(feed: Feed) -> dict[str, Any]:
            feed.speaks = request.args.get("speaks") == "true"
            if request.is_json:
                feed.choose(_choice(feed.model))
            return work(feed) if isinstance(feed, kind) else abort(400, "This stream has another kind of source.")

        return streams.answer(name, number, checked)

    @app.before_request
    def refuse_strangers() -> None:
        if reason := why_foreign(request, addresses):
            abort(403, reason)
        token = request.args.get("token", "")
        if secret and request.endpoint != "file" and not hmac.compare_digest(token.encode(), secret.encode()):
            abort(403, "This page needs its secret link. Open the one that divslt serve printed when it last started.")

    @app.get("/api/models")
    def offer() -> dict[str, Any]:
        stated = {"uploadBytes": limits.upload_bytes, "parts": MOST_PARTS, "typed": MOST_TYPED}
        return {"models": [model.describe() for model in models], "limits": stated}

    @app.post("/api/streams")
    def open_stream() -> dict[str, Any]:
        model = by_name.get(_field("model", str)) or abort(404, "The server has no such model. Reload the page.")
        kind = _FEEDS.get(_field("source", str))
        if not kind or (kind is TypedFeed) == model.kind.is_continuous:
            abort(400, f"{model.name} reads {model.kind.name}.")
        for name in _field("closes", list):  # the page's earlier streams, whose closing may not have got through
            streams.close(_stream_name(name))
        streams.add(_stream_name(_field("name", str)), kind(model, _choice(model)))
        return {}

    @app.delete("/api/streams/<name>")
    def close_stream(name: str) -> dict[str, Any]:
        streams.close(_stream_name(name))
        return {}

    @app.get("/api/streams/<name>")
    def stream_status(name: str) -> dict[str, Any]:
        """A page that waits for an answer tells by this whether the machine is slow, or the network has failed."""
        return {"busy": streams.is_busy(name)}

    @app.post("/api/streams/<name>/text")
    def text(name: str) -> Any:
        return answer(name, TypedFeed, lambda feed: feed.read(_field("text", str), _field("ends", bool)))

    @app.post("/api/streams/<name>/parts")
    def parts(name: str) -> Any:
        sent = [(_time("start", part), _time("end", part), _content(part)) for part in _field("parts", list)]
        return answer(name, DeviceFeed, lambda feed: feed.read(sent, _field("ends", bool)))

    @app.post("/api/streams/<name>/piece")
    def piece(name: str) -> Any:
        return answer(name, FileFeed, lambda feed: feed.receive(request.get_data(), limits.upload_bytes))

    @app.post("/api/streams/<name>/load")
    def load(name: str) -> Any:
        return answer(name, FileFeed, lambda feed: feed.load(_time("start")))

    @app.post("/api/streams/<name>/play")
    def play(name: str) -> Any:
        until = None if _field("until", int | float | None) is None else _time("until")
        return answer(name, FileFeed, lambda feed: feed.play(until, _field("picture", bool), _field("ends", bool)))

    @app.post("/api/subtitles")
    def subtitles() -> dict[str, Any]:
        if (form := _field("format", str)) not in ("srt", "vtt"):
            abort(400, "Subtitles are saved as srt or vtt.")
        most_delay = math.inf if _field("typed", bool | None) else 0  # pasted sentences all come at once
        sent = _field("sentences", list)
        cues = [Cue(_time("start", one) / 1000, _time("end", one) / 1000, _field("text", str, one)) for one in sent]
        return {"subtitles": format_cues(readable(cues, most_delay), form)}

    @app.errorhandler(UserError)
    def explain(error: UserError) -> tuple[dict[str, str], int]:
        return {"message": str(error)[:1].upper() + str(error)[1:]}, 400

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[dict[str, str | None], int]:
        messages = {
            413: f"This is over the limit of {(request.max_content_length or 0) / 1e6:g} MB.",
            500: "The server has failed on this. Its terminal shows why.",
        }
        return {"message": messages.get(error.code or 500, error.description)}, error.code or 500

    return app


def _field(name: str, kind: type | UnionType, within: dict[str, Any] | None = None) -> Any:
    """Return a value of the request's JSON, or of an object `within` it, if it is of the right `kind`."""
    values = request.get_json() if within is None else within
    if not isinstance(values, dict) or not isinstance(values.get(name), kind):
        abort(400, f"The request has no valid {name}.")
    return values.get(name)


def _time(name: str, within: dict[str, Any] | None = None) -> float:
    milliseconds = _field(name, int | float, within)
    return milliseconds if 0 <= milliseconds < _LATEST else abort(400, f"The request has no valid {name}.")


def _content(part: dict[str, Any]) -> bytes:
    try:
        return base64.b64decode(_field("content", str, part), validate=True)
    except ValueError:
        abort(400, "The request has no valid content.")


def _stream_name(name: Any) -> str:
    return name if isinstance(name, str) and re.fullmatch(r"\w{16,64}", name) else abort(400, "Invalid stream name.")


def _choice(model: ServedModel) -> Choice:
    return model.choose(_field("policy", str), _field("value", int | float | None))


def serve(
    models: Sequence[ServedModel], limits: Limits, listener: socket.socket, addresses: list[str], secret: str | None
) -> None:
    """Answer on `listener` until interrupted. The other arguments are those of `create_app`."""
    app = create_app(models, limits, addresses, secret)

    def sweep() -> None:
        while True:  # so that an abandoned upload goes even if no request ever comes again
            time.sleep(_SWEEP_SECONDS)
            app.extensions["streams"].close_idle()

    threading.Thread(target=sweep, daemon=True).start()
    run_app(app, listener, MOST_REQUEST_BYTES, limits.streams + _SPARE_THREADS, limits.idle_seconds)


def why_foreign(request: Request, addresses: Collection[str]) -> str | None:
    """Say why `request` is refused, or return None. `addresses` are the URLs under which the page is offered.

    Another site can point a name of its own at this machine, so the Host must be one of our names. It cannot do so
    with localhost or with a number, and those pass on any port, as through a tunnel.
    """
    host = request.headers.get("Host", "")
    _, name, _ = _origin(f"http://{host}")
    try:
        if name not in ["localhost", *filter(None, (_origin(url)[1] for url in addresses))]:
            ipaddress.ip_address(name or "")
    except ValueError:
        return "This server does not answer under that name. Start it with --url and the address that you use."
    own = [_origin(url) for url in (f"http://{host}", f"https://{host}", *addresses)]
    follows_link = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    is_foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not follows_link
    if is_foreign or (request.origin is not None and _origin(request.origin) not in own):
        return "Requests from other sites' pages are refused. Behind a proxy, start the server with --url."
    return None


def _origin(url: str) -> tuple[str, str | None, int | None]:
    """Return the scheme, the host's name and the port. A malformed address has no name."""
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or _USUAL_PORTS.get(parts.scheme)
    except ValueError:
        return "", None, None
