"""A campaign served to a real browser, and what tests do on its page. They wait for conditions, never for times."""

from browsers import ThreadedServer, expect
from proxy import Proxy


class LiveSite:
    """Serves a `Site` from a thread, so that the test still sets its clock, and behind a `proxy` that can fail.

    `interfere`, if set, stands before the server: it gets each request's WSGI environment, and may give a response.
    """

    def __init__(self, site, new_page):
        self.site, self.new_page, self.interfere, self.port = site, new_page, None, 0
        self.start()
        self.proxy = Proxy(self.port)
        self.links = [f"http://127.0.0.1:{self.proxy.port}{rater.link}" for rater in site.raters]

    def _application(self, environ, start_response):
        response = self.interfere and self.interfere(environ)
        return (response or self.site.app)(environ, start_response)

    def start(self):
        self.site.restart()
        self._server = ThreadedServer(self._application, self.port)
        self.port = self._server.port

    def stop(self):
        self._server.stop()

    def open(self, rater, progress="0 saved", **device):
        page = self.new_page(**device)
        page.goto(self.links[rater])
        shows(page, progress)
        return page


def second_tab(page, progress="0 saved"):
    tab = page.context.new_page()
    tab.goto(page.url)
    shows(tab, progress)
    return tab


def notice(page, text):
    expect(page.locator("#notice")).to_contain_text(text)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def shows(page, progress):
    expect(page.locator("#progress")).to_have_text(progress)


def play_all(page):
    for count in range(page.locator("audio, video").count()):
        press(page, "p")
        expect(page.locator(".played")).to_have_count(count + 1)
