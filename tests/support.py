"""Runs the real commands in tests."""

import gc
import logging
import multiprocessing
import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import entry_points
from multiprocessing.connection import Listener
from pathlib import Path

import killing
import pytest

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
_FAIRSEQ = ("fairseq-train", "fairseq-generate", "fairseq-preprocess", "simuleval")
_PRELOADED = [
    *("fairseq", "torch._dynamo", "simuleval.evaluator", "matplotlib.figure", "sacremoses", "nltk.tree"),
    *("transformers.models.bert.modeling_bert", "transformers.models.auto.tokenization_auto"),
    "tests.quick_hydra",
]
_STAND_IN = """#!{} -IS
import os, sys
from multiprocessing.connection import Client
with Client({!r}) as connection:
    connection.send(([{!r}, *sys.argv[1:]], os.getcwd(), dict(os.environ)))
    status, out, err = connection.recv()
print(out, end="")
print(err, end="", file=sys.stderr)
sys.exit(status)
"""


def _child(argv, cwd, environment, folder):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder) / name, os.O_WRONLY | os.O_CREAT), number)
    gc.freeze()
    sys.argv = argv
    logging.root.handlers.clear()  # importing fairseq has set logging up, which the command means to do
    multiprocessing.set_start_method("fork", force=True)
    if "KILL_AT" in environment:
        killing.arm(int(environment["KILL_AT"]))
    try:
        if argv[0].endswith(".py"):
            runpy.run_path(argv[0], run_name="__main__")
            return
        sys.exit(entry_points(group="console_scripts")[argv[0]].load()())
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
    finally:
        gc.collect()  # a forked process ends without running the finalisers that are left


class Commands:
    """Each command gets a process of its own. To save seconds, it is forked from one that has imported fairseq.

    So are the commands of a recipe: stand-ins on its path hand them to us.
    """

    def __init__(self, folder):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(_PRELOADED)
        self._stand_ins, self._listener = folder, None

    def __call__(self, command, cwd=None, ok=True, fresh=False, env=None, stdin=None):
        """Give the finished process, having checked that it succeeded, or failed if not `ok`.

        `fresh` starts the program itself, as those that need no torch always are. A command `NAME.py` runs that script.
        """
        argv = shlex.split(command)
        environment = {**os.environ, "PATH": PATH, **(env or {})}
        if argv[0].endswith("/run.sh") and not fresh:
            environment["PATH"] = os.pathsep.join([self._serve(), PATH])
        with tempfile.TemporaryDirectory() as folder:
            cwd = cwd or folder
            if fresh or stdin is not None or not _is_slow_to_start(argv):
                result = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True, input=stdin)
            else:
                result = subprocess.CompletedProcess(argv, *self._fork(argv, cwd, environment))
        assert (result.returncode == 0) == ok, f"{command}\n{result.stdout[-1500:]}\n{result.stderr[-3000:]}"
        return result

    def error(self, command, **options):
        """The message of a command that must fail, and without a traceback."""
        message = self(command, ok=False, **options).stderr
        assert "Traceback" not in message, message
        return message

    def call(self, function, *args):
        """Return `function(*args)`, computed in a process of its own, which may start further ones."""
        with ProcessPoolExecutor(1, self._context) as pool:
            return pool.submit(function, *args).result()

    def killed(self, command, cwd, moment):
        """Kill the command as `killing.arm` does, or with 0 let it end. Give the number of its changes."""
        environment = {**os.environ, "PATH": PATH, "KILL_AT": str(moment)}
        status, _, message = self._fork(shlex.split(command), cwd, environment)
        assert status == (-9 if moment else 0), message
        return (cwd / "changes").stat().st_size

    def _fork(self, argv, cwd, environment):
        with tempfile.TemporaryDirectory() as folder:
            process = self._context.Process(target=_child, args=(argv, cwd, environment, folder))
            process.start()
            process.join()
            return process.exitcode, *((Path(folder) / name).read_text(encoding="utf-8") for name in ("out", "err"))

    def _serve(self):
        def answer():
            with self._listener.accept() as connection:
                threading.Thread(target=answer, daemon=True).start()
                connection.send(self._fork(*connection.recv()))

        if not self._listener:
            self._listener = Listener(family="AF_UNIX")
            for name in (*_FAIRSEQ, "divslt"):
                (self._stand_ins / name).write_text(_STAND_IN.format(sys.executable, self._listener.address, name))
                (self._stand_ins / name).chmod(0o755)
            threading.Thread(target=answer, daemon=True).start()
        return str(self._stand_ins)


def _is_slow_to_start(argv):
    if argv[:2] == ["divslt", "simul"]:
        return argv[2] not in ("agent", "gather") and (argv[2] != "segment" or "--segmenter-checkpoint" in argv)
    return argv[0] in _FAIRSEQ or argv[0].endswith(".py") or argv[:2] in (["divslt", "cache"], ["divslt", "export"])
