"""Tells the page's own requests from those that another site's page makes a browser send."""

import ipaddress
from collections.abc import Collection
from urllib.parse import urlsplit

from flask import Request

_USUAL_PORTS = {"http": 80, "https": 443}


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
