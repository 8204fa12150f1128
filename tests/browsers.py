"""What the tests of both pages need of a real browser."""

import atexit
import shutil
import threading
from contextlib import ExitStack, contextmanager
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import WSGIRequestHandler, make_server

LAPTOP = {"viewport": {"width": 1366, "height": 650}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
LONGEST_WAIT_MS = 180_000  # for a loaded machine

expect.set_options(timeout=LONGEST_WAIT_MS)


@cache
def _playwright():
    """A thread can run only one at a time."""
    started = sync_playwright().start()
    atexit.register(started.stop)
    return started


@contextmanager
def chromium(*flags):
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH: apt-get install chromium")
    with _playwright().chromium.launch(executable_path=program, args=["--mute-audio", *flags]) as browser:
        yield browser


@contextmanager
def page_opener(browser, addresses):
    """Opens pages, each with storage of its own. They may ask nothing of another host, and may raise no error.

    What they ask for is added to `addresses`.
    """
    errors = []

    def opened(**options):
        context = stack.enter_context(browser.new_context(**options))
        context.set_default_timeout(LONGEST_WAIT_MS)
        context.on("request", lambda request: addresses.append(request.url))
        context.on("weberror", lambda error: errors.append(error.error))
        return context.new_page()

    with ExitStack() as stack:
        yield opened
    assert not errors
    assert all(address.startswith("data:") or "://127.0.0.1:" in address for address in addresses)


def hurry(page, selector, text):
    """Run the page's clock, which the test must have installed, past its waits until `selector` shows `text`."""
    for _ in range(1000):
        if any(text in shown for shown in page.locator(selector).all_inner_texts()):
            return
        page.clock.fast_forward(1000)
        page.wait_for_timeout(100)
    raise AssertionError(f"{selector} never showed {text}")


class _Quiet(WSGIRequestHandler):
    def log_request(self, *_):
        pass


class ThreadedServer:
    """Serves a WSGI application from a thread until `stop`."""

    def __init__(self, application, port=0):
        self._server = make_server("127.0.0.1", port, application, threaded=True, request_handler=_Quiet)
        self.port = self._server.port
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.05])
        self._thread.start()

    def stop(self):
        self._server.shutdown()
        self._thread.join()
