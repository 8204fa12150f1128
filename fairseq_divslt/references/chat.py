"""Sends prompts to a language model behind an OpenAI-compatible server, retrying on failure and storing the replies."""

import hashlib
import json
import re
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

from tqdm import tqdm

from fairseq_divslt.errors import UserError, import_extra, logger
from fairseq_divslt.storage.manifests import check_version

_VERSION = 1

Ending = Literal["complete", "cut off", "refused"]
_Answer = TypeVar("_Answer")

# Seconds before each further try, where the server names none. Limits are mostly by the minute.
_WAITS = {"limit": (1, 2, 4, 8, 16, 32, 60, 60), "fault": (1, 2, 4, 8)}
_LONGEST_WAIT = 600
# How servers say that one prompt got no whole reply, in a finish reason or in an error. It must not end the run.
_FILTERED = re.compile(
    r"content[_ ]?(filter|policy_violation|exists risk)|data_inspection_failed|prohibited_content|block_?reason"
    r"|(input|prompt) was flagged|^(safety|recitation|blocklist|spii|sensitive|refusal|guardrail_intervened)$",
    re.IGNORECASE,
)
_CUT_OFF = re.compile(r"max_tokens or model output limit was reached|^(length|model_length|max_tokens)$", re.IGNORECASE)
_RESUME = "The same command goes on from the replies so far."


@dataclass(frozen=True)
class Reply:
    """A language model's answer to one prompt. `ending` says whether it is complete, cut off or refused."""

    text: str
    ending: Ending
    max_tokens: int  # the limit that it was written under


class ReplyStore:
    """Keeps each reply in an SQLite file as it arrives, so that a run that was killed does not pay for it again.

    The file is locked while open: a second run beside the first would pay twice.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._execute("PRAGMA locking_mode = EXCLUSIVE")
            check_version(self._execute("PRAGMA user_version")[0], _VERSION, str(path))
            self._execute("CREATE TABLE IF NOT EXISTS replies (request TEXT PRIMARY KEY, text, ending, max_tokens)")
            self._execute(f"PRAGMA user_version = {_VERSION}")
        except UserError:
            self.close()
            raise

    def get(self, request: str) -> Reply | None:
        """Return the reply stored for `request`, a hash of what was asked, or None."""
        row = self._execute("SELECT text, ending, max_tokens FROM replies WHERE request = ?", request)
        return Reply(*row) if row else None

    def put(self, request: str, reply: Reply) -> None:
        """Store `reply` for `request` at once, in place of any earlier one."""
        self._execute("REPLACE INTO replies VALUES (?, ?, ?, ?)", request, reply.text, reply.ending, reply.max_tokens)

    def close(self) -> None:
        """Close the file, which releases its lock."""
        self._connection.close()

    def _execute(self, statement: str, *values: object) -> Any:
        with self._lock:
            try:
                return self._connection.execute(statement, values).fetchone()
            except sqlite3.Error as error:
                if "locked" in str(error):
                    raise UserError(f"{self._path} is in use by another run. Wait for it, or end it.") from None
                raise UserError(f"{self._path}: replies cannot be kept here ({error}).") from None


@dataclass(frozen=True)
class Server:
    """Says which server and model to ask, with what settings, and how fast."""

    url: str
    model: str
    key: str = field(default="", repr=False)
    temperature: float | None = None  # None leaves it to the server
    max_tokens: int = 1024
    concurrency: int = 4
    requests_per_minute: int | None = None
    timeout: float = 300

    def __post_init__(self) -> None:
        """Refuse a malformed URL or key. The messages do not quote them, as either may be a secret."""
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or re.search(r"[@?#\s]", self.url):
            raise UserError("give --server as http://HOST:PORT/v1 or https://HOST/v1, with no key or password in it.")
        if not re.fullmatch(r"[!-~]*", self.key):
            raise UserError("the API key holds a space or a character outside ASCII. Copy it again.")


class StoppedError(Exception):
    """The run is ending, so this request was not sent."""


class Pacer:
    """Lets threads send requests in turn, at most `requests_per_minute` of them between all the threads."""

    def __init__(self, requests_per_minute: int | None = None) -> None:
        self._gap = 60 / requests_per_minute if requests_per_minute else 0.0
        self._next = 0.0
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def wait(self) -> None:
        """Block until a request may be sent. Raise StoppedError once `stop` has been called."""
        delay = 0.0
        while not self._stopped.wait(delay):
            with self._lock:
                now = time.monotonic()
                if (delay := self._next - now) <= 0:
                    self._next = now + self._gap
                    return
        raise StoppedError

    def pause(self, seconds: float) -> None:
        """Hold back every thread for `seconds`, since a server's rate limit counts all of them together."""
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)

    def stop(self) -> None:
        """Make every call of `wait`, now and later, raise StoppedError."""
        self._stopped.set()


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response's `headers` ask us to wait, or None if they do not say."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, unit * float(headers[name]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


class _RetryError(Exception):
    """A request failed, and may succeed later. `kind` is a key of `_WAITS`; `wait` is the seconds that it asks for."""

    def __init__(self, reason: str, kind: str = "fault", wait: float | None = None) -> None:
        super().__init__(reason)
        self.kind, self.wait = kind, wait


def _ending(said: str) -> Ending | None:
    """Tell whether a finish reason or an error says that the reply was refused or cut off."""
    return "refused" if _FILTERED.search(said) else "cut off" if _CUT_OFF.search(said) else None


class Chat:
    """Asks `server` for replies, from any number of threads. Use it in a `with` block.

    Replies are kept in the file `store`, and a request that is answered there is not sent again.
    """

    def __init__(self, server: Server, store: Path) -> None:
        self._openai = import_extra("openai", "paraphrase")
        self._server = server
        self._client = self._openai.OpenAI(
            base_url=server.url.rstrip("/").removesuffix("/chat/completions"),
            api_key=server.key or "none",  # left empty, the client would look for a key of its own
            timeout=server.timeout,
            max_retries=0,  # its own tries would pass the pacer by
            http_client=self._openai.DefaultHttpxClient(follow_redirects=False),
        )
        self._store, self._pacer = ReplyStore(store), Pacer(server.requests_per_minute)
        self._limit_name = "max_tokens"
        self._tally: Counter[str] = Counter()
        self._tally_lock = threading.Lock()

    def __enter__(self) -> "Chat":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()
        self._store.close()
        if self._tally:
            counts = (self._tally[name] for name in ("new", "prompt_tokens", "completion_tokens", "kept"))
            logger.info("%d new replies (%d tokens in, %d out), %d from earlier runs", *counts)

    def map(self, job: Callable[[str], _Answer], sentences: Sequence[str], title: str) -> dict[str, _Answer]:
        """Run `job`, which may call `ask`, on each different sentence in parallel, and return the results by sentence.

        `title` labels the progress bar. On an error or Ctrl-C, the replies to requests already sent are still stored.
        """

        def guarded(sentence: str) -> _Answer:
            try:
                return job(sentence)
            except Exception:
                self._pacer.stop()
                raise

        with ThreadPoolExecutor(self._server.concurrency) as pool:
            try:
                futures = {sentence: pool.submit(guarded, sentence) for sentence in dict.fromkeys(sentences)}
                for future in tqdm(as_completed(futures.values()), title, len(futures), leave=False, disable=None):
                    if not isinstance(future.exception(), StoppedError):
                        future.result()
            except BaseException as error:
                self._pacer.stop()
                if isinstance(error, KeyboardInterrupt):
                    logger.info("waiting for the replies on their way. %s", _RESUME)
                pool.shutdown(cancel_futures=True)
                raise
        return {sentence: future.result() for sentence, future in futures.items()}

    def ask(self, prompt: str, attempt: int = 0) -> Reply:
        """Return the reply to `prompt`, from the store if it is there. Another `attempt` number gets a new reply."""
        server = self._server
        request = hashlib.sha256(json.dumps([server.model, server.temperature, prompt, attempt]).encode()).hexdigest()
        reply = self._store.get(request)
        if reply and (reply.ending != "cut off" or reply.max_tokens >= server.max_tokens):
            self._count(kept=1)
            return reply
        reply = self._send_until_answered(prompt)
        self._store.put(request, reply)
        self._count(new=1)
        return reply

    def _send_until_answered(self, prompt: str) -> Reply:
        waits, answered = {kind: iter(seconds) for kind, seconds in _WAITS.items()}, self._tally["new"]
        while True:
            self._pacer.wait()
            try:
                return self._send(prompt)
            except _RetryError as error:
                if self._tally["new"] > answered:  # other threads get through, so the limit is no dead end
                    waits["limit"], answered = iter(_WAITS["limit"]), self._tally["new"]
                usual = next(waits[error.kind], None)
                if usual is None:
                    raise UserError(f"{self._server.url} {error}, try after try. {_RESUME}") from None
                wait = usual if error.wait is None else error.wait
                if wait > _LONGEST_WAIT:
                    raise UserError(f"{self._server.url} {error}, and asks for {wait:.0f} s. {_RESUME}") from None
                logger.info("%s %s: waiting %.0f s", self._server.url, error, wait)
                self._pacer.pause(wait)

    def _send(self, prompt: str) -> Reply:
        server = self._server
        options: dict[str, Any] = {self._limit_name: server.max_tokens}
        if server.temperature is not None:
            options["temperature"] = server.temperature
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=server.model, messages=[{"role": "user", "content": prompt}], **options
            )
        except self._openai.APITimeoutError:
            raise _RetryError(f"did not answer within --timeout ({server.timeout:g} s)") from None
        except self._openai.APIConnectionError:
            raise _RetryError("cannot be reached, or broke off") from None
        except self._openai.APIStatusError as error:
            if error.status_code < 500 and (ending := _ending(str(error.body))):
                return Reply("", ending, server.max_tokens)
            if error.param == "max_tokens" and error.code == "unsupported_parameter" and "max_tokens" in options:
                self._limit_name = "max_completion_tokens"  # OpenAI's newer models know only this; Ollama, the other
                raise _RetryError("takes max_completion_tokens", wait=0) from None
            raise self._failure(error) from None
        return self._read(response.content)

    def _failure(self, error: Any) -> Exception:
        status, url = error.status_code, self._server.url
        if status in (401, 403):  # the body is left out, as servers quote part of the key in it
            problem = "does not accept the key" if self._server.key else "needs a key"
            return UserError(f"{url} {problem} (HTTP {status}). Set OPENAI_API_KEY, or see --key-variable.")
        said = str(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body or "")
        said = said.replace(self._server.key, "[key]") if self._server.key else said
        reason = f"answers HTTP {status}" + (f" ({said[:300]!r})" if said else "")
        if error.code == "insufficient_quota":  # a 429 that no wait mends
            return UserError(f"{url} {reason}. Add credit. {_RESUME}")
        if status in (408, 409, 429) or status >= 500:
            return _RetryError(reason, "limit" if status == 429 else "fault", retry_after(error.response.headers))
        return UserError(f"{url} {reason}. Check --server, which mostly ends in /v1, and --model. {_RESUME}")

    def _read(self, body: bytes) -> Reply:
        """Parse the body of a response. Its shape is checked here, because the client library does not check it."""
        try:
            completion = json.loads(body)
            if not completion.get("choices") and (ending := _ending(str(completion))):
                return Reply("", ending, self._server.max_tokens)
            choice = completion["choices"][0]
            finish = choice.get("finish_reason") or ""
            message = choice.get("message") or ({} if finish else choice["message"])  # a filter may leave it out
            ending = "refused" if message.get("refusal") else _ending(finish) or "complete"
            content = message.get("content") or ""
            if isinstance(content, list):  # of parts, among them a model's reasoning
                content = "".join(part["text"] for part in content if part["type"] == "text")
            text = content.encode(errors="replace").decode()
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _RetryError("answers with something other than a chat completion") from None
        if isinstance(usage := completion.get("usage"), dict):
            names = ("prompt_tokens", "completion_tokens")
            self._count(**{name: usage[name] for name in names if isinstance(usage.get(name), int)})
        if finish in ("error", "abort", "aborted", "insufficient_system_resource"):  # the text may stop anywhere
            raise _RetryError("gives up in the middle of its reply")
        return Reply("" if ending == "refused" else text, ending, self._server.max_tokens)

    def _count(self, **amounts: int) -> None:
        with self._tally_lock:
            self._tally.update(amounts)
