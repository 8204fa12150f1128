"""Opens a socket, runs a web application on it, and sends a page's files."""

import base64
import hashlib
import logging
import re
import socket
from pathlib import Path

import waitress
from flask import Flask, Response, abort, send_from_directory

from fairseq_divslt.errors import UserError

_COMMON_FILES = Path(__file__).with_name("common")  # every page finds these under common/
_FILE_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_START_SCRIPT = (_COMMON_FILES / "start.js").read_text(encoding="utf-8")
_START_HASH = base64.b64encode(hashlib.sha256(_START_SCRIPT.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'self'; script-src 'self' 'sha256-{_START_HASH}'; "
        "img-src data:; media-src 'self' blob:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
}


def protected_app(name: str, most_bytes: int) -> Flask:
    """Make an application whose pages may load nothing from other hosts, and are neither framed nor cached.

    It refuses a request of more than `most_bytes`.
    """
    app = Flask(name, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = most_bytes

    app.register_error_handler(RecursionError, lambda _: ("This JSON is nested too deeply.", 400))

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def add_page(app: Flask, root: str, folder: Path) -> None:
    """Serve `folder`'s index.html at `root`, which ends in a slash, with start.js written into it.

    Below `root`, the folder's other files lie in `page/` and the shared ones in `common/`. For the further attempts of
    start.js, both lie in `again/N/` too.
    """

    @app.get(root)
    def index() -> str:
        html = (folder / "index.html").read_text(encoding="utf-8")
        return re.sub("<script data-start[^>]*>", lambda tag: tag[0] + _START_SCRIPT, html)

    @app.get(root + "<any(page, common):part>/<name>")
    @app.get(root + "again/<int:attempt>/<any(page, common):part>/<name>")
    def file(part: str, name: str, attempt: int = 0) -> Response:
        file_type = _FILE_TYPES.get(Path(name).suffix) or abort(404)
        return send_from_directory(folder if part == "page" else _COMMON_FILES, name, mimetype=file_type)


def listen(host: str, port: int) -> socket.socket:
    """Open the socket that `run_app` answers on."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot listen on {host}, port {port} ({reason}). Give another --host or --port.") from None


def own_address(listener: socket.socket) -> str:
    """Give the address at which browsers reach `listener` if no proxy stands between."""
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


def run_app(app: Flask, listener: socket.socket, most_bytes: int, threads: int = 4, idle_seconds: int = 120) -> None:
    """Answer on `listener` until interrupted. A request of more than `most_bytes` is refused before it is read.

    A connection on which nothing has moved for `idle_seconds` is closed, with any request that it has half sent.
    """
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever two requests wait
    waitress.serve(
        app,
        sockets=[listener],
        threads=threads,
        connection_limit=500,  # a browser keeps up to six open
        channel_timeout=idle_seconds,
        cleanup_interval=1,
        asyncore_use_poll=True,
        max_request_body_size=most_bytes + 1,  # waitress refuses this size itself
    )
