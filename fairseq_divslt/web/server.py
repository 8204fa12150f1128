"""The web server of the live page. It checks each request, and hands it to a feed."""

import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar

from flask import Flask, Response, abort, request
from werkzeug.exceptions import HTTPException

from fairseq_divslt.errors import UserError
from fairseq_divslt.media.subtitle_writing import format_cues, readable
from fairseq_divslt.media.subtitles import Cue
from fairseq_divslt.serving.hosting import COMMON_FILES, page_file, protected_app, run_app
from fairseq_divslt.web.feeds.base import Feed
from fairseq_divslt.web.feeds.signing import CameraFeed, FileFeed
from fairseq_divslt.web.feeds.typing import TypedFeed
from fairseq_divslt.web.limits import MOST_JSON_BYTES, MOST_PICTURES, Limits
from fairseq_divslt.web.models import Choice, ServedModel
from fairseq_divslt.web.origins import why_foreign
from fairseq_divslt.web.streams import OpenStreams

_Feed = TypeVar("_Feed", bound=Feed)

_PAGE = Path(__file__).with_name("page")
_FEEDS: dict[str, type[Feed]] = {"text": TypedFeed, "camera": CameraFeed, "file": FileFeed}
_SPARE_THREADS = 4  # for the page's files, while every stream is at work
_SWEEP_SECONDS = 1.0
_LATEST = 1e10  # milliseconds


def create_app(
    models: Sequence[ServedModel],
    limits: Limits,
    addresses: Collection[str] = (),
    clock: Callable[[], float] = time.monotonic,
) -> Flask:
    """Make the web application for `models`. `addresses` are its URLs, apart from those on localhost or a number.

    Its `extensions["streams"]` are the open streams, which grow idle by `clock`.
    """
    app = protected_app(__name__, MOST_JSON_BYTES)
    by_name = {model.name: model for model in models}
    streams = app.extensions["streams"] = OpenStreams(limits, clock)

    @contextmanager
    def using(name: str, kind: type[_Feed]) -> Iterator[_Feed]:
        with streams.use(name) as feed:
            yield feed if isinstance(feed, kind) else abort(400, "This stream has another kind of source.")

    @app.before_request
    def refuse_other_sites() -> None:
        if reason := why_foreign(request, addresses):
            abort(403, reason)

    @app.get("/", defaults={"name": "index.html"})
    @app.get("/page/<name>")
    def page(name: str) -> Response:
        return page_file(_PAGE, name)

    @app.get("/common/<name>")
    def common_file(name: str) -> Response:
        return page_file(COMMON_FILES, name)

    @app.get("/api/models")
    def offer() -> dict[str, Any]:
        stated = {"uploadBytes": limits.upload_bytes, "pictures": MOST_PICTURES, "idleMs": 1000 * limits.idle_seconds}
        return {"models": [model.describe() for model in models], "limits": stated}

    @app.post("/api/streams")
    def open_stream() -> dict[str, Any]:
        model = by_name.get(_field("model", str)) or abort(404, "The server has no such model. Reload the page.")
        kind = _FEEDS.get(_field("source", str))
        if not kind or (kind is TypedFeed) == model.backend.is_continuous:
            abort(400, f"{model.name} reads {model.kind.name}.")
        return {"id": streams.add(kind(model, _choice(model)))}

    @app.delete("/api/streams/<name>")
    def close_stream(name: str) -> dict[str, Any]:
        streams.close(name)
        return {}

    @app.post("/api/streams/<name>/keep")
    def keep_stream(name: str) -> dict[str, Any]:
        """The page calls this during a pause, and during an upload, which reaches us only once it is whole."""
        streams.keep(name)
        return {}

    @app.post("/api/streams/<name>/text")
    def text(name: str) -> dict[str, Any]:
        with using(name, TypedFeed) as feed:
            return feed.read(_field("text", str), _field("ends", bool), _choice(feed.model))

    @app.post("/api/streams/<name>/pictures")
    def pictures(name: str) -> dict[str, Any]:
        with using(name, CameraFeed) as feed:
            sent = [(_time("time", entry), _field("jpeg", str, entry)) for entry in _objects("pictures")]
            return feed.read(sent, _field("ends", bool), _choice(feed.model))

    @app.post("/api/streams/<name>/video")
    def video(name: str) -> dict[str, Any]:
        request.max_content_length = limits.upload_bytes
        with using(name, FileFeed) as feed:
            return feed.load(request.stream, _time("start", {"start": request.args.get("start", 0.0, float)}))

    @app.post("/api/streams/<name>/play")
    def play(name: str) -> dict[str, Any]:
        with using(name, FileFeed) as feed:
            until = None if _field("until", int | float | None) is None else _time("until")
            return feed.play(until, _field("picture", bool), _field("ends", bool), _choice(feed.model))

    @app.post("/api/subtitles")
    def subtitles() -> dict[str, Any]:
        if (form := _field("format", str)) not in ("srt", "vtt"):
            abort(400, "Subtitles are saved as srt or vtt.")
        return {"subtitles": format_cues(readable(list(map(_cue, _objects("sentences")))), form)}

    @app.errorhandler(UserError)
    def explain(error: UserError) -> tuple[dict[str, str], int]:
        message = str(error)
        return {"message": message[:1].upper() + message[1:]}, 400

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


def _objects(name: str) -> list[dict[str, Any]]:
    entries = _field(name, list)
    return entries if all(isinstance(entry, dict) for entry in entries) else abort(400, f"Invalid {name}.")


def _time(name: str, within: dict[str, Any] | None = None) -> float:
    milliseconds = _field(name, int | float, within)
    return milliseconds if 0 <= milliseconds < _LATEST else abort(400, f"The request has no valid {name}.")


def _cue(sentence: dict[str, Any]) -> Cue:
    return Cue(_time("start", sentence) / 1000, _time("end", sentence) / 1000, _field("text", str, sentence))


def _choice(model: ServedModel) -> Choice:
    return model.choose(_field("policy", str), _field("value", int | float | None))


def serve(models: Sequence[ServedModel], limits: Limits, listener: socket.socket, addresses: Collection[str]) -> None:
    """Answer on `listener` until interrupted. The other arguments are those of `create_app`."""
    app = create_app(models, limits, addresses)

    def sweep() -> None:
        while True:  # so that an abandoned upload goes even if no request ever comes again
            time.sleep(_SWEEP_SECONDS)
            app.extensions["streams"].close_idle()

    threading.Thread(target=sweep, daemon=True).start()
    run_app(app, listener, limits.request_bytes, limits.streams + _SPARE_THREADS)
