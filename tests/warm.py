"""A server that runs commands in forks of itself, so that they need not spend seconds on importing torch and fairseq.

It listens on two sockets in the folder that it is given. Commands sent to `stock` start with only the libraries
imported, and those sent to `ours` with this package too. It ends when its standard input is closed.
"""

import atexit
import gc
import importlib
import json
import logging
import multiprocessing
import os
import pkgutil
import runpy
import socket
import sys
from contextlib import suppress
from importlib.metadata import entry_points
from multiprocessing.connection import wait
from pathlib import Path

import killing

LIBRARIES = (
    *("fairseq", "torch._dynamo", "simuleval.evaluator", "matplotlib.figure", "sacremoses", "nltk.tree", "av"),
    *("transformers.models.bert.modeling_bert", "transformers.models.auto.tokenization_auto", "quick_hydra"),
    *("fairseq.quantization_utils", "fairseq.data.data_utils_fast", "tornado.web"),
)
# Takes a command's place on the path. It hands over its arguments and its three streams, and ends as the command did.
STAND_IN = """#!{python} -IS
import json, os, socket, sys
argv = [{name!r}, *sys.argv[1:]] if {name!r} != "run-script" else sys.argv[1:]
is_ours = argv[0] in ("divslt", "simuleval") or "--user-dir" in argv
with socket.socket(socket.AF_UNIX) as server:
    server.connect(os.path.join({folder!r}, "ours" if is_ours else "stock"))
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(json.dumps([argv, os.getcwd(), dict(os.environ)]).encode() + b"\\n")
    status = int(server.recv(16))
if status < 0:
    os.kill(os.getpid(), -status)
sys.exit(status)
"""
_SCRIPTS = entry_points(group="console_scripts")


def main(folder):
    listeners = {name: socket.create_server(f"{folder}/{name}", family=socket.AF_UNIX) for name in ("stock", "ours")}
    print(flush=True)  # callers may connect from now on
    gc.disable()
    for name in LIBRARIES:
        with suppress(ImportError):
            importlib.import_module(name)
    if os.fork():
        listeners["ours"].close()
        serve(listeners["stock"])
    else:
        listeners["stock"].close()
        package = importlib.import_module("fairseq_divslt")
        for module in pkgutil.walk_packages(package.__path__, "fairseq_divslt.", onerror=lambda name: None):
            with suppress(Exception):  # the command that needs this module will report its fault
                importlib.import_module(module.name)
        sys.modules["simuleval.utils.agent"].EVALUATION_SYSTEM_LIST.clear()  # --agent will register it again
        serve(listeners["ours"])
    os._exit(0)


def serve(listener):
    gc.freeze()
    running = {}
    while sys.stdin not in (events := wait([sys.stdin, listener, *running])):
        for event in events:
            if event is listener:
                caller, _ = listener.accept()
                streams = socket.recv_fds(caller, 1, 3)[1]
                with caller.makefile("rb") as request:
                    arguments = (streams, *json.loads(request.readline()))
                process = multiprocessing.get_context("fork").Process(target=run, args=arguments)
                process.start()
                running[process.sentinel] = process, caller
                for stream in streams:
                    os.close(stream)
            else:
                process, caller = running.pop(event)
                process.join()
                with caller, suppress(OSError):
                    caller.sendall(str(process.exitcode).encode())
    for process, _ in running.values():
        process.kill()


def run(streams, argv, cwd, environment):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin, sys.argv = os.fdopen(0, encoding="utf-8", closefd=False), argv
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    atexit._clear()
    gc.set_threshold(20_000)
    gc.enable()
    logging.root.handlers.clear()  # the imports have set logging up, which the command means to do
    logging.root.setLevel(logging.WARNING)
    multiprocessing.set_start_method("fork", force=True)
    if "KILL_AT" in environment:
        killing.arm(int(environment["KILL_AT"]))
    if argv[0] == "simuleval":  # the package does this when the command is what imports it
        sys.modules["fairseq_divslt.compat.command_errors"]._install_handlers()
    try:
        if argv[0].endswith(".py"):
            sys.path.insert(0, str(Path(argv[0]).resolve().parent))
            runpy.run_path(argv[0], run_name="__main__")
        else:
            sys.exit(_SCRIPTS[argv[0]].load()())
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(1)
    finally:  # a forked process would end without these
        atexit._run_exitfuncs()
        gc.collect()


if __name__ == "__main__":
    main(sys.argv[1])
