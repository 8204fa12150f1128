from contextlib import AbstractContextManager

import pytest
from browsers import LAPTOP, ThreadedServer, chromium, expect, page_opener
from proxy import Proxy
from web.signs import write_video

# The page's waits and timeouts pass five times as fast. Its clocks, by which pictures and keys are timed, do not.
HASTE = """{
  const [once, repeatedly] = [setTimeout, setInterval];
  window.setTimeout = (act, ms) => once(act, ms / 5);
  window.setInterval = (act, ms) => repeatedly(act, ms > 1000 ? ms / 5 : ms);
}"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its camera shows red and green signs for three minutes, and then a blue one. A page must be granted it."""
    video = write_video(tmp_path_factory.mktemp("camera") / "camera.y4m", "RG" * 90 + "B", "wrapped_avframe")
    camera = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={video}"]
    with chromium(*camera, "--deny-permission-prompts") as launched:
        yield launched


@pytest.fixture
def new_page(browser):
    with page_opener(browser, []) as opened:
        yield opened


class LiveSite(AbstractContextManager):
    """Serves a `Site` from a thread, behind a `proxy`."""

    def __init__(self, site, new_page):
        self.site, self._new_page, self.port = site, new_page, 0
        self.proxy = Proxy(0)
        self.start()

    def __exit__(self, *_):
        self.proxy.stop()
        self.stop()

    def start(self, **limits):
        self.site.restart(**limits)
        self._server = ThreadedServer(lambda *request: self.site.app(*request), self.port)
        self.port, self.stop = self._server.port, self._server.stop
        self.proxy.upstream_port = self.port

    def open(self, model="colours", allows="camera", device=LAPTOP, hasty=False, query=""):
        page = self._new_page(permissions=[allows] if allows else [], **device)
        if hasty:
            page.add_init_script(HASTE)
        page.goto(f"http://127.0.0.1:{self.proxy.port}/{query}")
        expect(page.locator("#main")).to_be_visible()
        page.get_by_label("Model", exact=True).select_option(model)
        return page


@pytest.fixture
def live(site, new_page):
    with LiveSite(site, new_page) as served:
        yield served
