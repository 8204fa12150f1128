"""Runs the demo's commands as a user would, printing each, with fairseq's long logs boiled down to progress."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fairseq_divslt.errors import UserError

_SCRIPTS = sysconfig.get_path("scripts")  # has our commands, also where the environment is not activated
_PROGRESS = ("loss", "bleu_mr", "f1_S", "f1_VP")


class Shell:
    """Runs commands in `folder`, and keeps all of their output in the file `log` there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "commands.log"
        self._start = time.monotonic()
        # The bare name serves where the package lies beside fairseq, as it does unless it was installed with -e.
        package = Path(__file__).parents[1]
        beside_fairseq = (Path(sysconfig.get_path("purelib")) / package.name).exists()
        self.user_dir = package.name if beside_fairseq else shlex.quote(str(package))

    def say(self, text: str) -> None:
        """Print `text` to standard error, after the time since the demo began."""
        minutes, seconds = divmod(round(time.monotonic() - self._start), 60)
        print(f"\n[{minutes}:{seconds:02}] {text}", file=sys.stderr, flush=True)

    def run(self, command: str) -> str:
        """Run `command`, and return its standard output. If it fails, raise UserError with the end of the log."""
        self._show(command)
        return self._execute(command, {})

    def run_together(self, commands: list[str]) -> None:
        """Run `commands` side by side, on one core each. This suits those that spend most of their time starting."""
        for command in commands:
            self._show(command)
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            list(pool.map(lambda command: self._execute(command, {"OMP_NUM_THREADS": "1"}), commands))

    def _show(self, command: str) -> None:
        print(f"$ {shlex.join(shlex.split(command))}", file=sys.stderr, flush=True)

    def _execute(self, command: str, settings: dict[str, str]) -> str:
        # The models are tiny, and would only be slowed by starting on every GPU or every core of a large machine.
        limits = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": str(min(4, os.cpu_count() or 1))}
        path = os.pathsep.join([_SCRIPTS, os.environ.get("PATH", "")])
        environment = {**limits, **os.environ, "PATH": path, **settings}
        lines = []
        with (
            self.log.open("a", encoding="utf-8", buffering=1) as log,
            subprocess.Popen(
                shlex.split(command), cwd=self.folder, env=environment, stdout=subprocess.PIPE, stderr=log, text=True
            ) as process,
        ):
            log.write(f"$ {command}\n")
            for line in process.stdout or ():
                lines.append(line)
                log.write(line)
                _show_progress(line)
        if process.returncode:
            tail = "\n".join(self.log.read_text(encoding="utf-8").splitlines()[-10:])
            raise UserError(f"{command.split()[0]} failed. The end of {self.log}:\n{tail}")
        return "".join(lines)


def _show_progress(line: str) -> None:
    if report := line.partition(" | valid | ")[2]:
        figures = json.loads(report)
        shown = ", ".join(f"{name} {figures[f'valid_{name}']}" for name in _PROGRESS if f"valid_{name}" in figures)
        print(f"    epoch {figures['epoch']}: validation {shown}", file=sys.stderr, flush=True)
