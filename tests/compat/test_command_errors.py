"""Commands end without a traceback where the user can mend the cause. Other programs keep their tracebacks."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from compat.plain_translator import GENERATE, TRAIN
from support import PATH, ROOT, SIGN

RELEASED = ROOT / "tests/released/1"
ENVIRONMENT = {**{name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}, "PATH": PATH}
# A command is known by its file and function, so this one need not spend seconds on importing torch.
COMMAND = """
import logging, signal, sys
def cli_main():
    from fairseq_divslt.errors import UserError
    {}
if __name__ == "__main__":
    cli_main()
"""
RELAYED = "Process 1 failed:\\nTraceback (most recent call last):\\n  File x\\n    raise\\n"


def python(*arguments, cwd, stdout=subprocess.PIPE):
    options = {"cwd": cwd, "env": ENVIRONMENT, "stdout": stdout, "stderr": subprocess.PIPE, "text": True}
    return subprocess.run([sys.executable, *arguments], **options)


@pytest.fixture
def command(tmp_path):
    def run_command(body, *arguments, **options):
        (tmp_path / "fairseq_cli").mkdir(exist_ok=True)
        (tmp_path / "fairseq_cli/__init__.py").touch()
        (tmp_path / "fairseq_cli/train.py").write_text(COMMAND.format(body))
        return python(*arguments or ("-m", "fairseq_cli.train"), cwd=tmp_path, **options)

    return run_command


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    "start",
    [("-m", "fairseq_cli.train"), ("fairseq_cli/train.py",), ("-c", "from fairseq_cli.train import *; cli_main()")],
)
def test_a_command_is_known_however_it_starts(command, start):
    result = command("raise UserError('mend it')", *start)
    assert (result.returncode, result.stderr) == (1, "error: mend it\n")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("open('absent')", "error: [Errno 2] No such file or directory: 'absent'\n"),
        (f"raise Exception('{RELAYED}fairseq_divslt.errors.UserError: one\\ntwo\\n')", "error: one\ntwo\n"),
        (f"raise Exception('{RELAYED}FileNotFoundError: no split\\n')", "error: no split\n"),
    ],
)
def test_missing_files_and_the_errors_of_workers_show_plainly(command, body, message):
    assert command(body).stderr == message


@pytest.mark.parametrize(
    "body",
    [
        "try: raise UserError('handled')\n    except UserError: 1/0",
        f"raise Exception('{RELAYED}ZeroDivisionError: division by zero')",
    ],
)
def test_a_fault_in_the_code_keeps_its_traceback(command, body):
    shown = command(body).stderr
    assert shown.startswith("Traceback") and "ZeroDivisionError" in shown


def test_a_program_that_has_run_a_command_keeps_its_tracebacks(command):
    program = "from fairseq_cli.train import *\ncli_main()\nopen('absent')"
    assert command("pass", "-c", program).stderr.startswith("Traceback")


def test_ctrl_c_ends_a_command_quietly(command):
    result = command("signal.signal(2, signal.default_int_handler); signal.raise_signal(2)")
    assert (result.returncode, result.stderr) == (-signal.SIGINT, "")


@pytest.mark.parametrize(
    ("body", "status"),
    [("print('a' * 10**5)", 1), ("print('a')", 0), ("logging.basicConfig(stream=sys.stdout); logging.error('a')", 0)],
)
def test_a_closed_pipe_ends_a_command_quietly(command, closed_pipe, body, status):
    result = command(body, stdout=closed_pipe)
    assert (result.returncode, result.stderr) == (status, "")


@pytest.mark.parametrize(("arguments", "status"), [("score --hyp a --ref a --lang en", 1), ("--help", 0)])
def test_a_closed_pipe_ends_divslt_quietly(tmp_path, closed_pipe, arguments, status):
    (tmp_path / "a").write_text("a b c d e\n")
    result = python(shutil.which("divslt", path=PATH), *arguments.split(), cwd=tmp_path, stdout=closed_pipe)
    assert result.returncode == status
    assert "Broken" not in result.stderr


@pytest.mark.fairseq
def test_a_host_program_keeps_its_hook_and_its_crash(tmp_path, run):
    (tmp_path / "host.py").write_text(
        "import sys\n"
        "from fairseq_divslt.errors import UserError\n"
        "from fairseq_divslt.translation import SignTranslator\n"
        "try: SignTranslator('absent.pt')\n"
        "except UserError: print(sys.excepthook.__module__); 1/0\n"
    )
    result = run("host.py", tmp_path, ok=False)
    assert result.stdout.split(".")[0].strip() in ("sys", "exceptiongroup")  # the latter is a backport for Python 3.10
    assert result.stderr.endswith("ZeroDivisionError: division by zero\n")


@pytest.mark.fairseq
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fairseq-generate {RELEASED}/glosses {SIGN} --path cut.pt", "cut.pt: cannot be read as a fairseq checkpoint"),
        (f"{GENERATE} bin --path {RELEASED}/nslt.pt", "Give --task diverse_sign_translation"),
        (f"{GENERATE} {RELEASED}/glosses --path model.pt", "For data of another kind, give its --task"),
        (f"{GENERATE} bin --path absent.pt", "absent.pt"),
        (TRAIN, "bin has no valid split from a to b (it has: test, train)"),
        (f"{TRAIN} --valid-subset test --finetune-from-model model.pt --decoder-layers 1", "model.pt does not fit"),
    ],
    ids=["cut", "other task", "other data", "absent", "no split", "other sizes"],
)
def test_stock_commands_name_the_cause(folder, run, tmp_path, line, message):
    shutil.copytree(folder / "bin", tmp_path / "bin", ignore=shutil.ignore_patterns("valid.*"))
    shutil.copy(folder / "checkpoints/checkpoint1.pt", tmp_path / "model.pt")
    (tmp_path / "cut.pt").write_bytes((RELEASED / "nslt.pt").read_bytes()[:12000])
    assert message in run.error(line, cwd=tmp_path)
