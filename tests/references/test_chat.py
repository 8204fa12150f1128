import logging
import shlex
import signal
import subprocess
import sys
import threading
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest

from fairseq_divslt.references import chat
from fairseq_divslt.references.chat import ReplyStore

KEY = "made-up-key-123"
ONE = "--keywords none --concurrency 1"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The pacer's time, which passes only when it waits, and then at once."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=lambda: 1000)

    class Event(threading.Event):
        def wait(self, timeout):
            clock.now += timeout
            return self.is_set()

    monkeypatch.setattr(chat, "time", clock)
    monkeypatch.setattr(chat, "threading", SimpleNamespace(Lock=threading.Lock, Event=Event))
    return clock


def test_requests_run_side_by_side_up_to_the_limit(paraphrase, server):
    barrier, arrived = threading.Barrier(3, lambda: arrived.append(len(server.requests)), timeout=30), []

    def answer(request):
        barrier.wait()

    server.answer = answer
    paraphrase("abcdef", "--keywords none --concurrency 3")
    assert arrived == [3, 6]


def test_requests_per_minute(paraphrase, server, clock):
    times = []
    server.answer = lambda request: times.append(clock.now)
    paraphrase("abcd", f"{ONE} --requests-per-minute 20")
    assert times == [0, 3, 6, 9]


@pytest.mark.parametrize(("headers", "expected"), [({"Retry-After": 30}, [0, 30, 60, 90]), ({}, [0, 1, 3, 7])])
def test_a_429_is_waited_out(paraphrase, server, clock, headers, expected):
    times = []

    def answer(request):
        times.append(clock.now)
        return server.error(429, headers) if request.number < 3 else None

    server.answer = answer
    assert paraphrase("a", ONE)["references"] == 2
    assert times == expected


def test_a_pause_holds_back_other_threads(clock):
    pacer = chat.Pacer()
    pacer.pause(20)
    pacer.pause(0)
    thread = threading.Thread(target=pacer.wait)
    thread.start()
    thread.join()
    assert clock.now == 20


def test_each_form_of_retry_after():
    assert chat.retry_after({"retry-after-ms": "1500", "retry-after": "2"}) == 1.5
    assert chat.retry_after({"retry-after": formatdate(1030, usegmt=True)}) == 30
    assert chat.retry_after({"retry-after": "soon"}) is None


@pytest.mark.parametrize(
    "fault",
    [
        (200, b"<html>Welcome</html>", {"Content-Type": "text/html"}),
        (200, b'{"choices": [{"mess', {}),
        (200, b'{"choices": [', {"Content-Length": 500}),
        (200, {"choices": []}, {}),
        (200, [1], {}),
        (200, {"choices": [{"message": None}]}, {}),
        (200, {"choices": [{"message": {"content": 5}}]}, {}),
        (200, {"choices": [{"message": {"content": "1. Half a"}, "finish_reason": "error"}]}, {}),
        (503, b"loading", {}),
    ],
)
def test_a_malformed_reply_is_tried_again_and_never_kept(paraphrase, server, fault):
    server.answer = lambda request: fault if request.number < 6 else None
    assert "try after try" in paraphrase("ab", ONE, 1)
    assert len(server.requests) == 5
    assert not Path("out.tsv").exists()
    assert paraphrase("ab", ONE)["references"] == 4


@pytest.mark.parametrize(
    ("status", "fields", "requests", "message"),
    [
        (429, {}, 9, "HTTP 429 ('no'), try after try"),
        (429, {"code": "insufficient_quota"}, 1, "Add credit"),
        (429, {"headers": {"Retry-After": 86400}}, 1, "asks for 86400 s"),
        (404, {"message": "no model m"}, 1, "('no model m'). Check --server"),
        (307, {"headers": {"Location": "/elsewhere"}}, 1, "HTTP 307"),
        (401, {}, 1, "needs a key"),
    ],
)
def test_errors_that_end_the_run(paraphrase, server, status, fields, requests, message):
    server.answer = lambda request: server.error(status, **fields)
    assert message in paraphrase("abc", ONE, 1)
    assert len(server.requests) == requests


def test_a_limit_that_others_get_through_is_waited_out(paraphrase, server):
    refused, other_answered = threading.Semaphore(0), threading.Semaphore(0)

    def answer(request):
        if request.sentence != "a":
            other_answered.release()
            refused.acquire(timeout=30)
        elif sum(earlier.sentence == "a" for earlier in server.requests) <= 12:
            refused.release()
            other_answered.acquire(timeout=30)
            return server.error(429)
        return None

    server.answer = answer
    assert paraphrase("abcdefghijklm", "--keywords none --concurrency 2")["short"] == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"code": "data_inspection_failed"},
        {"message": "Content Exists Risk"},
        {"message": "Could not finish the message because max_tokens or model output limit was reached."},
    ],
)
def test_an_error_about_one_sentence_spares_the_rest(paraphrase, server, fields):
    server.answer = lambda request: server.error(400, **fields) if request.sentence == "a" else None
    assert paraphrase("ab", ONE)["short"] == 1


@pytest.mark.parametrize(
    ("status", "body", "trouble"),
    [
        (200, {"choices": [{"finish_reason": "content_filter: OTHER", "message": None}]}, "refused"),
        (200, {"choices": [{"finish_reason": "SAFETY", "message": {"content": "1. Half a"}}]}, "refused"),
        (200, {"choices": None, "promptFeedback": {"blockReason": "OTHER"}}, "refused"),
        (200, {"error": {"code": "content_filter"}}, "refused"),
        (403, {"error": {"message": "Your input was flagged for violence"}}, "refused"),
        (200, {"choices": [{"finish_reason": "length"}]}, "cut off"),
        (200, {"choices": [{"finish_reason": "some new reason"}]}, "no numbered list in the reply"),
    ],
)
def test_a_filtered_reply_is_reported_and_spares_the_rest(paraphrase, server, caplog, status, body, trouble):
    server.answer = lambda request: (status, body, {}) if request.sentence == "a" else None
    assert paraphrase("ab", "--concurrency 1") == {"clips": 2, "references": 2, "flagged": 0, "short": 1}
    assert f"({trouble}), such as 'a'" in caplog.text


def test_a_reply_in_parts(paraphrase, server):
    parts = [{"type": "thinking", "thinking": "1. A draft"}, {"type": "text", "text": "1. One\n2. Two"}]
    server.answer = lambda request: server.completion(parts)
    assert paraphrase("a", ONE)["references"] == 2
    assert "draft" not in Path("out.tsv").read_text()


def test_a_server_that_does_not_answer_in_time(server, tmp_path):
    release = threading.Event()
    server.answer = lambda request: release.wait(30) and None
    with (
        chat.Chat(chat.Server(server.url, "m", timeout=0.05), tmp_path / "store") as model,
        pytest.raises(chat.UserError, match="did not answer within --timeout"),
    ):
        model.ask("Sentence: a")
    release.set()


def test_a_model_that_takes_only_max_completion_tokens(paraphrase, server):
    refusal = server.error(400, param="max_tokens", code="unsupported_parameter")
    server.answer = lambda request: refusal if "max_tokens" in request.body else None
    paraphrase("ab", f"{ONE} --max-tokens 50 --temperature 0")
    assert [request.body.get("max_completion_tokens") for request in server.requests] == [None, 50, 50]
    assert server.requests[-1].body["temperature"] == 0


@pytest.mark.parametrize("status", [400, 401, 429, 500])
def test_the_key_reaches_the_server_and_nothing_else(paraphrase, server, monkeypatch, caplog, status):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    flags = f"{ONE} --key-variable MY_KEY"
    paraphrase("a", flags)
    server.answer = lambda request: server.error(status, message=f"you sent {request.authorization}")
    message = paraphrase("ab", flags, 1)
    assert {request.authorization for request in server.requests} == {f"Bearer {KEY}"}
    assert f"HTTP {status}" in message
    assert KEY not in message + caplog.text
    assert not any(KEY.encode() in path.read_bytes() for path in Path().iterdir())


def test_a_key_in_the_wrong_place_is_not_repeated(paraphrase, server, monkeypatch):
    urls = [server.url.replace("//", f"//me:{KEY}@"), f"{server.url}?key={KEY}", server.url.removeprefix("http://")]
    messages = [paraphrase("a", flags, 1) for flags in (f"--key-variable {KEY}", *(f"--server {url}" for url in urls))]
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    messages.append(paraphrase("a", status=1))
    assert KEY not in "".join(messages)
    assert not server.requests


def test_the_server_must_be_named(divslt, server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(SystemExit):
        divslt("paraphrase --table in.tsv --lang en --model m --out out.tsv")
    assert "required: --server" in capsys.readouterr().err


@pytest.mark.parametrize(("stop", "lost"), [(signal.SIGKILL, 2), (signal.SIGINT, 0)])
def test_a_stopped_run_goes_on_without_paying_twice(paraphrase, server, stop, lost):
    sentences = [f"s{n}" for n in range(10)]
    paraphrase(sentences, "--out whole.tsv")
    server.requests.clear()
    in_flight, release = threading.Barrier(3, timeout=60), threading.Event()

    def answer(request):
        if request.number in (7, 8):
            in_flight.wait()
            release.wait(60)

    server.answer = answer
    # A shell's background jobs start with Ctrl-C ignored.
    code = (
        "import signal, sys; from fairseq_divslt.cli import main; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )
    flags = f"--table in.tsv --lang en --count 2 --server {server.url} --model m --out out.tsv --concurrency 2"
    command = [sys.executable, "-c", code, "paraphrase", *shlex.split(flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        in_flight.wait()
        assert "another run is writing to" in paraphrase(sentences, status=1)
        process.send_signal(stop)
        said = process.stderr.readline()
        release.set()
        process.communicate()
    assert ("waiting for the replies" in said) == (stop == signal.SIGINT)
    assert process.returncode == {signal.SIGKILL: -9, signal.SIGINT: 130}[stop]
    assert not Path("out.tsv").exists()
    paraphrase(sentences)
    assert len(server.requests) == 20 + lost
    assert Path("out.tsv").read_bytes() == Path("whole.tsv").read_bytes()


def test_a_store_that_is_in_use_newer_or_damaged(paraphrase):
    store = ReplyStore(Path("out.tsv.replies.sqlite"))
    assert "in use by another run" in paraphrase("a", status=1)
    store._execute("PRAGMA user_version = 99")
    store.close()
    assert "format version 99" in paraphrase("a", status=1)
    Path("out.tsv.replies.sqlite").write_text("not a database")
    assert "out.tsv.replies.sqlite: replies cannot be kept here" in paraphrase("a", status=1)
