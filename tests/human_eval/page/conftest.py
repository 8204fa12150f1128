import pytest
from browsers import chromium, page_opener
from human_eval.page.driving import LiveSite


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def new_page(browser):
    addresses = []
    with page_opener(browser, addresses) as opened:
        yield opened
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
        live.proxy.stop()
        live.stop()
