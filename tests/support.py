"""Runs the real commands in tests."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import cached_property
from pathlib import Path

import pytest
import warm

ROOT = Path(__file__).parents[1]
QUIET = "--num-workers 0 --cpu --log-format json"
TORCHRUN = (
    f"env CUDA_VISIBLE_DEVICES= {sys.executable} -m torch.distributed.run --nproc-per-node 2 --no-python "
    "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)
NEEDS_GPU = pytest.mark.skipif("not __import__('torch').cuda.is_available()", reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[NEEDS_GPU, pytest.mark.gpu])]
SIGN = "--user-dir fairseq_divslt --task diverse_sign_translation"
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
_PROGRAMS = ("divslt", "fairseq-train", "fairseq-generate", "fairseq-preprocess", "fairseq-validate", "simuleval")
_WITHOUT_TORCH = ("prepare", "score", "human", "stats", "join", "draw", "review", "paraphrase", "demo", "--help")


def backups(folder):
    """The texts of the files that outputs have replaced in `folder`, sorted."""
    return sorted(path.read_text("utf-8-sig") for path in Path(folder).glob(".divslt-backups/*/*"))


class Commands:
    """Each command gets a process of its own. To save seconds, it is forked from the server in `warm.py`.

    So are the commands of a recipe, and torchrun's workers: they find that server's stand-ins on their path.
    """

    def __init__(self):
        self._server = self._folder = None
        self._environment = dict(os.environ)  # the server outlives what one test has set

    def __call__(self, command, cwd=None, ok=True, fresh=False, env=None, stdin=None):
        """Give the finished process, having checked that it succeeded, or failed if not `ok`.

        `fresh` starts the program itself, as those that need no torch always are. A command `NAME.py` runs that script.
        """
        argv = shlex.split(command)
        is_warm = not fresh and (_is_slow_to_start(argv) or command.startswith(TORCHRUN))
        result = self._start(argv, cwd, {"PATH": self.warm_path if is_warm else PATH, **(env or {})}, stdin)
        assert (result.returncode == 0) == ok, f"{command}\n{result.stdout[-1500:]}\n{result.stderr[-3000:]}"
        return result

    def error(self, command, **options):
        """The message of a command that must fail, and without a traceback."""
        message = self(command, ok=False, **options).stderr
        assert "Traceback" not in message, message
        return message

    def killed(self, command, cwd, moment):
        """Kill the command as `killing.arm` does, or with 0 let it end. Give the number of its changes."""
        result = self._start(shlex.split(command), cwd, {"PATH": self.warm_path, "KILL_AT": str(moment)})
        assert result.returncode == (-9 if moment else 0), result.stderr
        return (cwd / "changes").stat().st_size

    @cached_property
    def warm_path(self):
        """A PATH on which the commands start warm, for a test that talks to one through pipes. No signal reaches it."""
        self._folder = folder = tempfile.mkdtemp(prefix="divslt-warm-")  # a socket's path must be short
        for name in (*_PROGRAMS, "run-script"):
            Path(folder, name).write_text(warm.STAND_IN.format(python=sys.executable, name=name, folder=folder))
            Path(folder, name).chmod(0o755)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._server = subprocess.Popen(
            [sys.executable, warm.__file__, folder], cwd=folder, env=self._environment, **pipes
        )
        self._server.stdout.readline()
        return os.pathsep.join([folder, PATH])

    def close(self):
        if self._server:
            self._server.communicate()
            shutil.rmtree(self._folder)

    def _start(self, argv, cwd, env, stdin=None):
        argv = ["run-script", *argv] if argv[0].endswith(".py") else argv
        with tempfile.TemporaryDirectory() as folder:
            options = {"cwd": cwd or folder, "env": os.environ | env, "input": stdin or ""}
            return subprocess.run(argv, capture_output=True, encoding="utf-8", **options)


def _is_slow_to_start(argv):
    if argv[:2] == ["divslt", "simul"]:
        return argv[2] not in ("agent", "gather") and (argv[2] != "segment" or "--segmenter-checkpoint" in argv)
    if argv[0] == "divslt":
        return len(argv) > 1 and argv[1] not in _WITHOUT_TORCH
    return argv[0] in _PROGRAMS or argv[0].endswith((".py", ".sh"))
