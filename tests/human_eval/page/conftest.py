import shutil
from contextlib import ExitStack

import pytest
from human_eval.page.driving import LONGEST_WAIT_MS, LiveSite
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="package")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--mute-audio"])


@pytest.fixture
def new_page(browser):
    """Opens pages, each with storage of its own. They may ask nothing of another host, and may raise no error."""
    addresses, errors = [], []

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
    assert "secret" not in "".join(addresses)


@pytest.fixture
def serve(human, new_page):
    """Turns a `Site` into a `LiveSite`."""
    served = []

    def started(site):
        served.append(LiveSite(site, new_page))
        return served[-1]

    yield started
    for live in served:
        live.stop()
