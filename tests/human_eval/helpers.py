"""Generated inputs, and raters who use the server without a browser."""

import csv
import io
import math
import struct
import wave

from PIL import Image

from fairseq_divslt.demo.signing import write_video
from fairseq_divslt.human_eval.server import create_app

PATIENCE = 600


def write_table(path, header, rows):
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header.split(), *rows])
    return path


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_tone(path, hertz=440, seconds=0.3, rate=8000):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = [round(8000 * math.sin(2 * math.pi * hertz * n / rate)) for n in range(round(seconds * rate))]
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(struct.pack(f"<{len(samples)}h", *samples))
    return path


def write_clip(path, frames=4, size=(48, 32), rate=12):
    """MPEG-4 Part 2, which browsers do not play. Frame n has the grey level 20n."""
    write_video(path, [Image.new("RGB", size, (20 * n,) * 3) for n in range(frames)], rate)
    return path


def exported(human, *columns):
    """The rows of study.db's export or, if `columns` are named, those cells of each row, sorted."""
    rows = list(csv.DictReader(io.StringIO(human("export study.db"))))
    return sorted(tuple(row[name] for name in columns) for row in rows) if columns else rows


def progress(human):
    return human.json("status study.db")["directions"][0]


class Site:
    """A campaign's server, with a clock that the test sets."""

    def __init__(self, campaign):
        self.campaign, self.now = campaign, 1_700_000_000.0
        self.restart()

    def restart(self):
        self.app = create_app(self.campaign, PATIENCE, lambda: self.now)
        self.client = self.app.test_client()

    @property
    def raters(self):
        with self.campaign.transaction() as db:
            return [Rater(self, f"/r/{row['token']}/") for row in db.execute("SELECT token FROM raters ORDER BY id")]

    def items(self):
        """The texts of each item's panels, or the kind of a recording, as the first rater is shown them."""
        seen = self.raters[0].rate_all(lambda _: [3] * len(self.campaign.protocol.questions))
        return sorted(tuple(panel.get("text", f"<{panel['kind']}>") for panel in item["panels"]) for item in seen)


class Rater:
    """Uses one rater's link, as the page does."""

    def __init__(self, site, link):
        self.site, self.link = site, link

    @property
    def client(self):
        return self.site.client

    def next(self):
        return self.client.post(self.link + "next").json

    def send(self, ticket, scores, **more):
        return self.client.post(self.link + "rate", json={"ticket": ticket, "scores": scores, **more})

    def report(self, problem=""):
        """Report the current item as broken, and give it."""
        item = self.next()["item"]
        response = self.client.post(self.link + "report", json={"ticket": item["ticket"], "problem": problem})
        assert response.status_code == 200
        return item

    def rate(self, *scores):
        """Rate the current item, and give it."""
        item = self.next()["item"]
        assert self.send(item["ticket"], scores).status_code == 200
        return item

    def rate_all(self, judge):
        seen, view = [], self.next()
        while item := view["item"]:
            seen.append(item)
            view = self.send(item["ticket"], judge(item)).json
        return seen
