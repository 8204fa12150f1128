"""Drives a stock Firefox by Marionette, its own protocol. Playwright needs a newer Firefox, and Selenium a driver."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

from browsers import LONGEST_WAIT_MS

ENTER = "\ue007"

_PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "media.volume_scale": "0.0"}


def wait_until(condition):
    """Give the first true value of `condition()`."""
    deadline = time.monotonic() + LONGEST_WAIT_MS / 1000
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


@contextmanager
def launch(program, profile):
    profile.mkdir()
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, env={"HOME": str(profile), "PATH": "/usr/bin:/bin"}) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = int(wait_until(lambda: port_file.exists() and port_file.read_text()))
            with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()


class Firefox:
    """One window. A message is its length, a colon and JSON."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()  # a greeting
        self.call("NewSession")

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)).isdigit():
            length += byte
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters])
        self._stream.write(f"{len(message)}:{message}".encode())
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result.get("value")

    def read(self, selector, attribute="innerText"):
        script = "return document.querySelector(arguments[0])?.[arguments[1]]"
        return self.call("ExecuteScript", script=script, args=[selector, attribute])

    def expect(self, selector, text):
        wait_until(lambda: text in (self.read(selector) or ""))

    def click(self, selector):
        (reference,) = self.call("FindElement", using="css selector", value=selector).values()
        self.call("ElementClick", id=reference)

    def press(self, *keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])
