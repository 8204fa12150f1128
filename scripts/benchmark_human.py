"""Measures human evaluation on generated raters: calibration and intervals, the server under load, and scoring speed.

Run `python scripts/benchmark_human.py [calibration] [server] [paced] [scoring] [--quick] [--json]`.
"""

import argparse
import http.client
import json
import random
import resource
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from fairseq_divslt.human_eval.ratings import read_ratings
from fairseq_divslt.human_eval.scoring import score_ratings

DIVSLT = str(Path(sysconfig.get_path("scripts")) / "divslt")

# How likely each system is to write a sentence whose true score is 1 to 5.
SYSTEMS = {
    "weak": [0.25, 0.3, 0.25, 0.1, 0.1],
    "middling": [0.1, 0.2, 0.3, 0.25, 0.15],
    "strong": [0.05, 0.15, 0.2, 0.3, 0.3],
    "near-perfect": [0, 0.02, 0.05, 0.18, 0.75],
}
POOL = 12


def simulate_ratings(directions: int, items: int, calibration_items: int, seed: int) -> pd.DataFrame:
    """XSTS ratings. A score is the truth plus the pool's bias, the rater's own and noise, rounded onto the scale."""
    rng = np.random.default_rng(seed)
    systems = np.repeat([*SYSTEMS, ""], [*[items] * len(SYSTEMS), calibration_items])
    names = np.concatenate([*[np.arange(items)] * len(SYSTEMS), np.arange(calibration_items)])
    frames = []
    for direction in range(directions):
        tests = [rng.choice(5, items, p=chances) for chances in SYSTEMS.values()]
        truth = 1 + np.concatenate([*tests, np.arange(calibration_items) % 5])
        bias = rng.uniform(-0.8, 0.8) + rng.normal(0, 0.3, POOL)
        raters = rng.random((len(truth), POOL)).argsort(axis=1)[:, :5]
        scores = (truth[:, None] + bias[raters] + rng.normal(0, 0.6, raters.shape)).round().clip(1, 5).astype(int)
        row, turn = np.nonzero((np.arange(5) < 3) | (np.ptp(scores[:, :3], axis=1) >= 2)[:, None])
        columns = {"system": systems[row], "item": names[row], "rater": raters[row, turn], "score": scores[row, turn]}
        consensus = np.where(systems == "", truth, np.nan)[row]
        frames.append(pd.DataFrame({"direction": f"pool{direction}", **columns, "consensus": consensus}))
    return pd.concat(frames)


def measure_calibration(folder: Path, directions: int) -> dict[str, Any]:
    """By system and method: the root-mean-square error against the true mean, and how often the interval holds it."""
    simulate_ratings(directions, items=100, calibration_items=50, seed=1).to_csv(folder / "pools.csv", index=False)
    ratings = read_ratings(folder / "pools.csv", "xsts")
    figures: dict[str, Any] = {"pools": directions}
    for method in ("none", "shift", "moderated"):
        results = score_ratings(ratings, method, resamples=1000).results
        for system, chances in SYSTEMS.items():
            truth = np.dot(chances, np.arange(1, 6))
            ours = [result for result in results if result.system == system]
            figures.setdefault(system, {"truth": float(truth)})[method] = {
                "error": float(np.sqrt(np.mean([(result.score - truth) ** 2 for result in ours]))),
                "coverage": float(np.mean([result.ci_low <= truth <= result.ci_high for result in ours])),
            }
    return figures


def measure_scoring(folder: Path, size: int) -> dict[str, Any]:
    """The whole command, from its start to its last line of JSON."""
    table = simulate_ratings(size // 40_000 + 1, items=3300, calibration_items=300, seed=1)[:size]
    table.to_csv(folder / "many.csv", index=False)
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [DIVSLT, "human", "score", str(folder / "many.csv"), "--protocol", "xsts", "--json"]
    subprocess.run(command, capture_output=True, check=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"ratings": len(table), "seconds": seconds, "cpu_seconds": cpu_seconds}


class Server:
    """`divslt human serve` in a process of its own. Each start takes a free port, and `port` is None in between."""

    def __init__(self, campaign: Path, raters: int) -> None:
        self._command, self._raters = [DIVSLT, "human", "serve", str(campaign), "--port", "0"], raters
        self.start()

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        assert self._process.stdout
        lines = [self._process.stdout.readline().split() for _ in range(self._raters)]
        self.links = {line[0]: line[-1] for line in lines}
        self.port = urlsplit(lines[0][-1]).port

    def kill(self) -> None:
        self.port = None
        self._process.kill()
        self._process.communicate()


class Crowd:
    """Raters who think for about `pause` seconds, and send a request again until it is answered, as the page does."""

    def __init__(self, server: Server, halfway: int, pause: float) -> None:
        self.acknowledged: list[tuple[str, str, int]] = []  # rater, translation, score
        self.seconds: list[float] = []  # of each answered rating
        self.interrupted: list[str] = []  # the requests that the kill cut off
        self.halfway = threading.Event()
        self._server, self._halfway, self._pause = server, halfway, pause

    def rate_all(self, rater: str) -> None:
        draw, view = random.Random(rater), self._ask(rater, "next", {})
        while view["stage"] != "done":
            if view["stage"] == "waiting":
                time.sleep(0.5 + 5 * self._pause)
                view = self._ask(rater, "next", {})
                continue
            time.sleep(draw.uniform(0, 2 * self._pause))
            item, score = view["item"], draw.choice([2, 3, 3, 3, 4])
            view = self._ask(rater, "rate", {"ticket": item["ticket"], "scores": [score]})
            self.acknowledged.append((rater, item["panels"][-1]["text"], score))
            if len(self.acknowledged) >= self._halfway:
                self.halfway.set()

    def _ask(self, rater: str, action: str, body: dict[str, Any]) -> dict[str, Any]:
        path = urlsplit(self._server.links[rater]).path + action
        for _ in range(600):
            if port := self._server.port:
                connection, start = http.client.HTTPConnection("127.0.0.1", port, timeout=60), time.perf_counter()
                try:
                    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
                    view = json.load(connection.getresponse())
                    if action == "rate":
                        self.seconds.append(time.perf_counter() - start)
                    return view
                except (OSError, http.client.HTTPException):
                    self.interrupted.append(action)
                finally:
                    connection.close()
            time.sleep(0.1)
        raise TimeoutError("the server did not come back")


def measure_server(folder: Path, items: int, raters: int = 30, pause: float = 0) -> dict[str, Any]:
    """Rate a campaign to its end, with the server killed halfway, and hold its export against the acknowledgements."""
    campaign, export = folder / f"load-{pause}.db", folder / "load.csv"
    pairs = pd.DataFrame([("a", f"source {n}", f"translation {n}") for n in range(items)])
    pairs.to_csv(folder / "pairs.csv", header=["system", "source", "target"], index=False)
    create = ["create", "--protocol", "xsts", "--no-practice", "--raters", str(raters), "--out", str(campaign)]
    subprocess.run([DIVSLT, "human", *create, "--pairs", str(folder / "pairs.csv")], capture_output=True, check=True)
    server = Server(campaign, raters)
    crowd = Crowd(server, halfway=items * 2, pause=pause)
    try:
        with ThreadPoolExecutor(raters) as threads:
            sessions = threads.map(crowd.rate_all, server.links)
            crowd.halfway.wait(timeout=300)
            server.kill()
            server.start()
            list(sessions)
    finally:
        server.kill()
    subprocess.run([DIVSLT, "human", "export", str(campaign), "--out", str(export)], capture_output=True, check=True)
    table = pd.read_csv(export)
    stored, acknowledged = (
        Counter(zip(table.rater, table.target, table.score, strict=True)),
        Counter(crowd.acknowledged),
    )
    per_item = Counter(table.groupby("item").size())
    return {
        "raters": raters,
        "items": items,
        "acknowledged": acknowledged.total(),
        "requests_cut_off": len(crowd.interrupted),
        "lost": (acknowledged - stored).total(),
        "unacknowledged": (stored - acknowledged).total(),
        "rated_twice": int(table.duplicated(["item", "rater"]).sum()),
        "items_by_ratings": {int(size): count for size, count in sorted(per_item.items())},
        "milliseconds": {f"p{q}": float(np.percentile(crowd.seconds, q) * 1000) for q in (50, 95, 99, 100)},
    }


def main() -> None:
    measures: dict[str, tuple[Callable[[Path, int], dict[str, Any]], int, int]] = {  # with the full and the quick size
        "calibration": (measure_calibration, 1000, 100),
        "server": (measure_server, 1000, 100),
        "paced": (partial(measure_server, pause=3), 300, 30),
        "scoring": (measure_scoring, 1_000_000, 100_000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(measures)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the size")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(measures):
        parser.error(f"no part is named {min(unknown)}")
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for part in dict.fromkeys(args.parts or measures):
            print(f"measuring {part}", file=sys.stderr)
            measure, full, quick = measures[part]
            figures[part] = measure(Path(folder), quick if args.quick else full)
    if args.json:
        print(json.dumps(figures, indent=2))
        return
    for name, value in pd.json_normalize(figures).astype(object).iloc[0].items():
        print(f"{name}: {round(value, 3)}")


if __name__ == "__main__":
    main()
