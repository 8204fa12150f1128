"""A chat server on loopback whose answers each test chooses."""

import json
import re
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from fairseq_divslt.cli import main


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body["messages"][0]["content"]
        request = SimpleNamespace(
            body=body,
            prompt=prompt,
            sentence=re.split(": |：", prompt.splitlines()[-1], maxsplit=1)[1],
            kind={"List": "keywords", "Nenn": "keywords", "列出下面": "keywords", "Deci": "mend"}.get(prompt[:4]),
            path=self.path,
            authorization=self.headers["Authorization"],
        )
        with self.server.lock:
            request.number = len(self.server.requests)
            self.server.requests.append(request)
        answer = self.server.answer(request)
        if answer is None:
            answer = self.server.usual(request)
        status, content, headers = self.server.completion(answer) if isinstance(answer, str) else answer
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class ChatServer(ThreadingHTTPServer):
    """`answer(request)` gives a reply's text, a (status, body, headers), or None for the usual reply."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.lock = [], threading.Lock()
        self.answer = lambda request: None

    def handle_error(self, *_):
        """Some tests end the client before it has its reply."""

    @staticmethod
    def usual(request):
        if request.kind == "keywords":
            return "1. KEY\n2. WORD"
        return "\n".join(f"{n}. {request.sentence} {word}" for n, word in enumerate(("too", "now", "again"), 1))

    @staticmethod
    def completion(text, finish="stop", **message):
        choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}, {}

    @staticmethod
    def error(status, headers=None, **fields):
        return status, {"error": {"message": "no", **fields}}, headers or {}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def divslt(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in a scratch folder. Gives its output, or its message if `status` is 1."""
    monkeypatch.chdir(tmp_path)

    def call(command, status=0):
        capsys.readouterr()
        assert main(shlex.split(command)) == status
        return capsys.readouterr()[status]

    return call


@pytest.fixture
def paraphrase(divslt, server):
    """Runs `divslt paraphrase` on sentences, into out.tsv. Gives the counts, or the message."""

    def call(sentences, flags="", status=0):
        rows = "".join(f"c{number}\t{text}\n" for number, text in enumerate(sentences))
        Path("in.tsv").write_text(f"id\ttext\n{rows}", encoding="utf-8")
        command = f"paraphrase --table in.tsv --lang en --count 2 --server {server.url} --model m --out out.tsv --json"
        output = divslt(f"{command} {flags}", status)
        return output if status else json.loads(output)

    return call
