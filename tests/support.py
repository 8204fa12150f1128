"""Runs the real commands in tests."""

import logging
import multiprocessing
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

ROOT = Path(__file__).parents[1]
QUIET = "--num-workers 0 --cpu --log-format json"
TORCHRUN = (
    f"env CUDA_VISIBLE_DEVICES= {sys.executable} -m torch.distributed.run --nproc-per-node 2 --no-python "
    "--rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
)
SIGN = "--user-dir fairseq_divslt --task diverse_sign_translation"


def _child(argv, cwd, environment, folder):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder) / name, os.O_WRONLY | os.O_CREAT), number)
    sys.argv = argv
    logging.root.handlers.clear()  # importing fairseq has set logging up, which the command means to do
    multiprocessing.set_start_method("fork", force=True)
    try:
        sys.exit(entry_points(group="console_scripts")[argv[0]].load()())
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


class Commands:
    """Each command gets a process of its own. To save seconds, it is forked from one that has imported fairseq."""

    def __init__(self):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["fairseq", "torch._dynamo"])

    def __call__(self, command, cwd=None, ok=True, fresh=False, env=None):
        """Give the finished process, having checked that it succeeded, or failed if not `ok`.

        `fresh` starts the program itself, as `divslt` and scripts always are.
        """
        argv = shlex.split(command)
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, **(env or {})}
        with tempfile.TemporaryDirectory() as folder:
            cwd = cwd or folder
            if fresh or argv[0] not in ("fairseq-train", "fairseq-generate", "fairseq-preprocess", "simuleval"):
                result = subprocess.run(argv, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
            else:
                process = self._context.Process(target=_child, args=(argv, cwd, environment, folder))
                process.start()
                process.join()
                streams = [(Path(folder) / name).read_text(encoding="utf-8") for name in ("out", "err")]
                result = subprocess.CompletedProcess(argv, process.exitcode, *streams)
        assert (result.returncode == 0) == ok, f"{command}\n{result.stdout[-1500:]}\n{result.stderr[-3000:]}"
        return result

    def error(self, command, **options):
        """The message of a command that must fail, and without a traceback."""
        message = self(command, ok=False, **options).stderr
        assert "Traceback" not in message, message
        return message
