"""A scripted model server on loopback.

A script is a list of steps; each request that offers a usable tool consumes one:

    {"text": "hi"}                                  a text reply
    {"text": "END", "deltas": 50000}                that many deltas, the last being the text
    {"calls": [{"shell": "ls"}, {"read": "a.txt"}]} tool calls (see mock_tools); may add "text"
    {"fault": 429, "retry_after": 1}                an HTTP error, any status
    {"fault": "cut", "deltas": 10}                  half a reply, then the connection closes

Other requests (titles, summaries) are side requests: they get a short text and consume nothing.
"""

import gzip
import json
import random
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self, TypedDict

import mock_tools
import mock_wire
from mock_wire import Json

EVENTS_PER_WRITE = 256
WORDS = " the| quick| brown| fox| jumps| over| a| lazy| dog| and| runs| home.\n".split("|")


class Step(TypedDict, total=False):
    text: str
    deltas: int
    calls: list[Json]
    fault: int | str
    retry_after: int


@dataclass
class Request:
    """One logged request. Times are time.monotonic()."""

    path: str
    body: bytes
    arrived: float  # The whole body has been read.
    kind: str = "other"  # "main" (consumed a step), "side", "extra" (script used up), "other".
    api: str = ""
    step: int | None = None
    # Both are stamped just BEFORE the write: after it, the woken client may hold the CPU.
    started: float = 0  # First write of the response.
    finished: float = 0  # Last write of the response.

    def summary(self) -> Json:
        return {**{k: v for k, v in vars(self).items() if k != "body"}, "bytes": len(self.body)}


class MockModel:
    """Serves from a background thread inside a `with` block."""

    def __init__(
        self,
        script: Sequence[Step] = (),
        port: int = 0,
        before_reply: Callable[[Request], None] = lambda _: None,
    ) -> None:
        self.before_reply = before_reply
        self.requests: list[Request] = []
        self._lock = threading.Lock()
        self._replies = 0
        self.load(script)
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.mock = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def load(self, script: Sequence[Step]) -> None:
        """Start on a new script. The request log is kept."""
        with self._lock:
            self._script, self._next = list(script), 0

    def main_requests(self) -> list[Request]:
        return [r for r in self.requests if r.kind == "main"]

    def answer(self, request: Request, payload: Json) -> tuple[Step, mock_wire.Reply]:
        """Classify the request; return the step that answers it and that step's reply."""
        tools = mock_tools.offered_tools(payload)
        agentic = any(mock_tools.resolve({kind: "x"}, tools) for kind in ("shell", "read"))
        step: Step
        with self._lock:
            self._replies += 1
            number = self._replies
            if not agentic or payload.get("tool_choice") in ("none", {"type": "none"}):
                request.kind, step = "side", {"text": "Benchmark session"}
            elif self._next >= len(self._script):
                request.kind, step = "extra", {"text": "The script has ended."}
            else:
                request.kind, request.step, step = "main", self._next, self._script[self._next]
                self._next += 1
        # Shuffled, with a fixed seed: some harnesses cut off text that repeats itself.
        deltas = random.Random(0).choices(WORDS, k=step.get("deltas", 1) - 1)
        deltas += [step["text"]] if "text" in step else []
        actions = step.get("calls", [])
        calls = [call for action in actions if (call := mock_tools.resolve(action, tools))]
        if len(calls) < len(actions):
            deltas, calls = ["mock: no offered tool fits this step"], []
        return step, mock_wire.Reply(number, payload.get("model", "mock"), deltas, calls)


class _Server(ThreadingHTTPServer):
    mock: MockModel


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # TCP_NODELAY

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # Clients exit or are killed mid-reply.
            pass

    def do_GET(self) -> None:
        request = self._log(b"")
        if request.path.endswith("/models"):
            self._send_json(request, 200, {"object": "list", "data": [{"id": "mock-model"}]})
        else:
            self._send_json(request, 404, _error("not_found_error"))

    def do_HEAD(self) -> None:
        self._write(self._log(b""), [_head(200, {"Content-Length": 0})])

    def do_POST(self) -> None:
        mock, request = self.server.mock, self._log(self._read_body())
        api = mock_wire.api_for(request.path)
        if request.path.endswith("/count_tokens"):
            return self._send_json(request, 200, {"input_tokens": mock_wire.TOKENS_IN})
        if api is None:
            return self._send_json(request, 404, _error("not_found_error"))
        try:
            if self.headers.get("Content-Encoding") == "gzip":
                request.body = gzip.decompress(request.body)
            payload = json.loads(request.body)
        except (ValueError, OSError):
            return self._send_json(request, 400, _error("invalid_request_error"))
        request.api = api.name
        step, reply = mock.answer(request, payload)
        mock.before_reply(request)
        fault = step.get("fault")
        if fault == 429:
            retry = {"Retry-After": step.get("retry_after", 1)}
            self._send_json(request, 429, _error("rate_limit_error"), retry)
        elif isinstance(fault, int):
            self._send_json(request, fault, _error("api_error"))
        elif payload.get("stream"):
            self._send_stream(request, api.events(reply), cut=fault == "cut")
        else:
            self._send_json(request, 200, api.whole(reply), cut=fault == "cut")

    def _log(self, body: bytes) -> Request:
        request = Request(self.path.partition("?")[0], body, time.monotonic())
        self.server.mock.requests.append(request)
        return request

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = []
        while size := int(self.rfile.readline().partition(b";")[0].strip() or b"0", 16):
            parts.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(parts)

    def _send_json(
        self, request: Request, status: int, payload: Json, headers: Json | None = None, cut: bool = False
    ) -> None:
        body = json.dumps(payload).encode()
        head = _head(
            status, {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})}
        )
        self._write(request, [head + (body[: len(body) // 2] if cut else body)], close=cut)

    def _send_stream(self, request: Request, events: list[str], cut: bool) -> None:
        if cut:
            events = events[: max(1, len(events) // 2)]
        batches = (
            "".join(events[i : i + EVENTS_PER_WRITE]).encode()
            for i in range(0, len(events), EVENTS_PER_WRITE)
        )
        writes = [b"%x\r\n%s\r\n" % (len(batch), batch) for batch in batches]
        writes[0] = (
            _head(
                200,
                {
                    "Content-Type": "text/event-stream",
                    "Cache-Control": "no-cache",
                    "Transfer-Encoding": "chunked",
                },
            )
            + writes[0]
        )
        if not cut:
            writes[-1] += b"0\r\n\r\n"
        self._write(request, writes, close=cut)

    def _write(self, request: Request, writes: list[bytes], close: bool = False) -> None:
        request.started = time.monotonic()
        for data in writes:
            request.finished = time.monotonic()
            self.wfile.write(data)
        self.close_connection |= close


def _head(status: int, headers: Json) -> bytes:
    reason = BaseHTTPRequestHandler.responses.get(status, ("Error",))[0]
    lines = [f"HTTP/1.1 {status} {reason}", *(f"{k}: {v}" for k, v in headers.items())]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def _error(kind: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": f"mock: {kind}"}}
