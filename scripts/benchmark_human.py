"""Measures human evaluation on generated raters: calibration, the checks of raters, the server, and scoring speed.

Run `python scripts/benchmark_human.py [calibration] [clicker] [server] [paced] [scoring] [--quick] [--json]`.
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
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd

from fairseq_divslt.human_eval.agreement import check_raters_of
from fairseq_divslt.human_eval.ratings import Ratings, read_ratings
from fairseq_divslt.human_eval.scoring import score_ratings

DIVSLT = str(Path(sysconfig.get_path("scripts")) / "divslt")

# The systems' true scores. Each item's is drawn so that this is their mean.
TRUE_SCORES = (1.3, 1.7, 2.3, 3.0, 3.7, 4.3, 4.7)
POOL = 12
METHODS = ("none", "shift", "moderated", "ordinal")

# Ways in which ratings come about.
SCENARIOS = {
    "plain": "a rating is the true score plus the pool's bias, the rater's and normal noise, rounded onto the scale",
    "continuous": "true scores are not whole numbers, and the consensus is off by noise",
    "uneven": "raters differ in how much of the scale they use and in their noise, which has heavy tails",
    "tastes": "each rater has a further bias for each system",
    "steady": "as plain, with a third of the noise",
    "steady_continuous": "as continuous, with a third of the noise",
    "careful": "nobody has a bias, and one rating in twenty is a point off",
    "unanimous": "every rating is the true score",
}


def draw_true_scores(rng: np.random.Generator, mean: float, items: int, whole: bool) -> np.ndarray:
    """Draw from the most even distribution on 1 to 5 that has this `mean`, or from a beta distribution."""
    if not whole:
        return 1 + 4 * rng.beta(1.5 * (mean - 1) / 4, 1.5 * (5 - mean) / 4, items)
    ratio = max(np.roots(np.arange(5, 0, -1) - mean), key=lambda root: root.real - 1e6 * abs(root.imag)).real
    chances = ratio ** np.arange(5)  # each score is `ratio` times as likely as the one below
    return 1.0 + rng.choice(5, items, p=chances / chances.sum())


def simulate_ratings(
    pools: int, items: int, calibration_items: int, seed: int, scenario: str = "plain", clicker: bool = False
) -> pd.DataFrame:
    """Give XSTS ratings of `items` a system, with a direction for each pool. With `clicker`, rater 0 is random."""
    rng, whole = np.random.default_rng(seed), not scenario.endswith("continuous")
    sizes = [*[items] * len(TRUE_SCORES), calibration_items]
    system, item = np.repeat(np.arange(len(sizes)), sizes), np.concatenate([np.arange(size) for size in sizes])
    names = np.array([*map(str, TRUE_SCORES), ""])[system]
    frames = []
    for pool in range(pools):
        known = 1 + np.arange(calibration_items) % 5 if whole else rng.uniform(1, 5, calibration_items)
        truth = np.concatenate([*(draw_true_scores(rng, mean, items, whole) for mean in TRUE_SCORES), known])
        raters = rng.random((len(truth), POOL)).argsort(axis=1)[:, :5]
        impressions = truth[:, None] + rng.uniform(-0.8, 0.8) + rng.normal(0, 0.3, POOL)[raters]
        if scenario == "uneven":
            impressions += (truth[:, None] - 3) * rng.uniform(-0.3, 0.2, POOL)[raters]
            impressions += rng.uniform(0.2, 0.7, POOL)[raters] * rng.standard_t(4, raters.shape)
        elif scenario in ("careful", "unanimous"):
            slip = 0.05 if scenario == "careful" else 0
            impressions = truth[:, None] + rng.choice([-1, 0, 1], raters.shape, p=[slip / 2, 1 - slip, slip / 2])
        else:
            impressions += rng.normal(0, 0.2 if scenario.startswith("steady") else 0.6, raters.shape)
        if scenario == "tastes":
            impressions += rng.normal(0, 0.3, (len(sizes), POOL))[system[:, None], raters]
        scores = impressions.round().clip(1, 5).astype(int)
        if clicker:
            scores = np.where(raters == 0, rng.integers(1, 6, raters.shape), scores)
        stated = truth if whole else (truth + rng.normal(0, 0.2, len(truth))).clip(1, 5).round(1)
        row, turn = np.nonzero((np.arange(5) < 3) | (np.ptp(scores[:, :3], axis=1) >= 2)[:, None])
        columns = {"system": names[row], "item": item[row], "rater": raters[row, turn], "score": scores[row, turn]}
        consensus = np.where(names == "", stated, np.nan)[row]
        frames.append(pd.DataFrame({"direction": f"pool{pool}", **columns, "consensus": consensus}))
    return pd.concat(frames)


def simulated(folder: Path, *arguments: Any, **options: Any) -> Ratings:
    """Read what `simulate_ratings` gives, as `divslt human score` would.

    No two systems share an item id, which spares the time that comparing them would take.
    """
    table = simulate_ratings(*arguments, **options)
    table.assign(item=table.system + "/" + table["item"].astype(str)).to_csv(folder / "pools.csv", index=False)
    return read_ratings(folder / "pools.csv", "xsts")


def measure_scenario(folder: Path, pools: int, scenario: str, methods: Sequence[str] = METHODS) -> dict[str, Any]:
    """Give by true score and method the root-mean-square error, and how often the interval holds the truth."""
    ratings = simulated(folder, pools, items=100, calibration_items=50, seed=1, scenario=scenario)
    figures: dict[str, Any] = {str(truth): {} for truth in TRUE_SCORES}
    for method in methods:
        results = score_ratings(ratings, method, resamples=1000).results
        for truth in TRUE_SCORES:
            ours = [result for result in results if result.system == str(truth)]
            figures[str(truth)][method] = {
                "error": float(np.sqrt(np.mean([(result.score - truth) ** 2 for result in ours]))),
                "coverage": float(np.mean([result.ci_low <= truth <= result.ci_high for result in ours])),
            }
    return figures


def measure_calibration(folder: Path, pools: int) -> dict[str, Any]:
    """Measure every method in every scenario."""
    return {"pools": pools} | {scenario: measure_scenario(folder, pools, scenario) for scenario in SCENARIOS}


def measure_clicker(folder: Path, pools: int) -> dict[str, Any]:
    """Tell how often a random clicker among twelve raters is ranked worst and flagged, and how often others are."""
    ratings = simulated(folder, pools, items=20, calibration_items=20, seed=1, clicker=True)
    checks = pd.DataFrame(check_raters_of(ratings.frame))
    flagged = checks.flag != ""
    return {
        "pools": pools,
        "ratings_a_rater": float(checks.ratings.mean()),
        "ranked_worst": float((checks.drop_duplicates("direction").rater == "0").mean()),
        "flagged": float(flagged[checks.rater == "0"].mean()),
        "others_flagged": float(flagged[checks.rater != "0"].mean()),
    }


def measure_scoring(folder: Path, size: int) -> dict[str, Any]:
    """Time the whole command on `size` ratings, from its start to its last line of JSON."""
    table = simulate_ratings(size // 40_000 + 1, items=1900, calibration_items=300, seed=1)[:size]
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
        "calibration": (measure_calibration, 100, 10),
        "clicker": (measure_clicker, 200, 20),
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
