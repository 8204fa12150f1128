"""The live page's application, and a tab that speaks to it as the page does."""

import secrets
from contextlib import suppress
from pathlib import Path

from web.signs import RATE, jpeg, pictures

from fairseq_divslt.web.limits import Limits
from fairseq_divslt.web.server import create_app

POLICIES = {"text": ("fixed", 2), "device": ("local-agreement", 300), "file": ("local-agreement", 300)}


def opening(**body):
    return {"name": secrets.token_hex(8), "closes": [], **body}


def part(start, content, end=None):
    return {"start": start, "end": start if end is None else end, "content": content}


class Site:
    """Its clock stands at `now`."""

    def __init__(self, models, backends, scratch):
        self.models, self.backends, self.scratch, self.now = models, backends, scratch, 0.0
        self.restart()

    def restart(self, addresses=(), secret=None, **limits):
        self.app = create_app(self.models, Limits(**limits), addresses, secret, lambda: self.now)
        self.client, self.streams = self.app.test_client(), self.app.extensions["streams"]

    def open(self, source, **changes):
        policy, value = POLICIES[source]
        model = "shouter" if source == "text" else "colours"
        body = opening(model=model, source=source, policy=policy, value=value)
        return self.client.post("/api/streams", json=body | changes)

    def tab(self, source, **changes):
        name = secrets.token_hex(8)
        assert self.open(source, name=name, **changes).status_code == 200
        return Tab(self.client, name, *POLICIES[source])

    def listen(self, source, model="listener"):
        """Open a tab under the policy with which the page starts."""
        policy = next(one for one in self.models if one.name == model).describe()["policies"][0]
        tab = self.tab(source, model=model, policy=policy["name"], value=policy["value"])
        tab.value = policy["value"]
        return tab

    def open_uploads(self):
        """The temporary files that this process holds open, deleted or not. Only Linux tells."""
        targets = []
        for descriptor in Path("/proc/self/fd").glob("*"):
            with suppress(OSError):
                targets.append(str(descriptor.readlink()))
        return [target for target in targets if target.startswith(f"{self.scratch}/")]


class Tab:
    def __init__(self, client, name, policy, value):
        self.client, self.path, self.policy, self.value = client, f"/api/streams/{name}", policy, value
        self.name, self.number, self.query = name, 0, ""

    def post(self, action, content=None, **body):
        self.number += 1
        sent = {"json": {"policy": self.policy, "value": self.value, **body}} if content is None else {"data": content}
        return self.client.post(f"{self.path}/{action}?number={self.number}{self.query}", **sent)

    def type(self, text, ends=False):
        """Give the last update, with the sentences of all, and the `rest` of the text."""
        finished = []
        while True:
            update = self.post("text", text=text, ends=ends).json
            finished += [sentence | {"source": update["used"]} for sentence in update["finished"]]
            text = text.removeprefix(update["used"] or "")
            if not (update["more"] if update["used"] is None else text):
                return update | {"finished": finished, "rest": text}

    def sign(self, script, start=0, ends=False):
        """Send the pictures of `script`, the first as taken after `start` seconds."""
        sent = [part(1000 * (start + n / RATE), jpeg(p)) for n, p in enumerate(pictures(script))]
        return self.post("parts", parts=sent, ends=ends).json

    def upload(self, content, start=0):
        for piece in content[:100], content[100:]:
            if (response := self.post("piece", piece)).status_code != 200:
                return response
        return self.post("load", start=start)

    def play(self, until=None, picture=False):
        """Give the last update, with the sentences of all."""
        finished = []
        while True:
            update = self.post("play", until=until, picture=picture, ends=False).json
            finished += update["finished"]
            if update["ended"] or (until is not None and update["time"] > until):
                return update | {"finished": finished}


def texts(update):
    return [sentence["text"] for sentence in update["finished"]]
