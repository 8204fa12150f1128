"""Install this project, with the extras named, into an environment that has its fairseq already.

conda-forge's fairseq declares an omegaconf that it does not come with and that pip refuses, so pip must not resolve it.
"""

import re
import subprocess
import sys
from importlib.metadata import metadata
from pathlib import Path


def install(*arguments: str) -> None:
    if status := subprocess.call(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts", *arguments]
    ):
        sys.exit(status)


def main(extras: set[str]) -> None:
    install("--no-deps", str(Path(__file__).resolve().parents[1]))
    project = metadata("fairseq-divslt")
    known = project.get_all("Provides-Extra", [])
    if unknown := extras - set(known):
        sys.exit(f"there is no extra named {min(unknown)}. Choose among {', '.join(known)}.")
    wanted = []
    for line in project.get_all("Requires-Dist", []):
        requirement, _, marker = line.partition(";")
        extra = re.search(r'extra == "(.+)"', marker)
        if not requirement.startswith("fairseq") and (not extra or extra[1] in extras or "test" in extras):
            wanted.append(requirement if extra else line)
    install(*wanted)


if __name__ == "__main__":
    main(set(sys.argv[1:]))
