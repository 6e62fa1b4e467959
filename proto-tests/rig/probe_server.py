"""Memory of a harness's server mode: idle, with 1 session, and with 20, each after one turn."""

import itertools
import json
import os
import subprocess
import time
import urllib.request
from collections.abc import Callable

import proctree
import sandbox
from coderd_rpc import Connection
from mock_model import MockModel
from mock_wire import Json
from workloads import FINAL, PROMPT

SESSIONS, SETTLE_S, IDLE_S, TIMEOUT_S = 20, 5, 5, 240


class CodexAppServer:
    """JSON-RPC, one message a line, on standard input and output."""

    def __init__(self, box: sandbox.Sandbox) -> None:
        self._ids = itertools.count()
        self._process = box.spawn(box.command(["app-server"]), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._call("initialize", {"clientInfo": {"name": "rig", "version": "1"}})
        self._send({"method": "initialized"})

    def new_session_turn(self) -> None:
        thread = self._call("thread/start", {})["thread"]["id"]
        self._call("turn/start", {"threadId": thread, "input": [{"type": "text", "text": PROMPT}]})
        self._read_until(lambda message: message.get("method") == "turn/completed")

    def _call(self, method: str, params: Json) -> Json:
        id_ = next(self._ids)
        self._send({"id": id_, "method": method, "params": params})
        return dict(self._read_until(lambda message: message.get("id") == id_)["result"])

    def _send(self, message: Json) -> None:
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def _read_until(self, wanted: Callable[[Json], bool]) -> Json:
        return next(filter(wanted, map(json.loads, self._process.stdout or ())))


class OpencodeServe:
    """HTTP on loopback."""

    PORT = 14096

    def __init__(self, box: sandbox.Sandbox) -> None:
        self._process = box.spawn(box.command(["serve", "--port", str(self.PORT)]), stdout=subprocess.PIPE)
        next(line for line in self._process.stdout or () if "listening" in line)

    def new_session_turn(self) -> None:
        session = self._post("/session", {})["id"]
        self._post(f"/session/{session}/message", {"parts": [{"type": "text", "text": PROMPT}]})

    def _post(self, path: str, payload: Json) -> Json:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.PORT}{path}",
            json.dumps(payload).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request) as response:
            return dict(json.load(response))


class Coderd:
    """JSON-RPC on a Unix socket. Every session stays attached, as Codex's threads do."""

    def __init__(self, box: sandbox.Sandbox) -> None:
        self._box = box
        box.spawn(box.command(["daemon", "start"])).wait()
        self._path = json.loads(box.output(box.command(["daemon", "status", "--json"])))["socket"]
        self._attached: list[Connection] = []

    def new_session_turn(self) -> None:
        os.seteuid(sandbox.UID)  # The daemon serves its own user only.
        rpc = Connection(self._path)
        os.seteuid(0)
        self._attached.append(rpc)
        model = {"provider": "openai-compatible", "name": "mock-model", "baseUrl": f"{self._box.url}/v1"}
        session = rpc.call(
            "session/create", cwd=str(sandbox.WORK), env=self._box.env, model=model, mode="full"
        )["sessionId"]
        rpc.call("session/attach", sessionId=session)
        rpc.call("turn/submit", sessionId=session, input=[{"type": "text", "text": PROMPT}])
        if (ended := rpc.until("turn.ended")[-1]["data"])["state"] != "completed":
            raise RuntimeError(f"the turn did not complete: {ended}")


DRIVERS: dict[str, type[CodexAppServer | OpencodeServe | Coderd]] = {
    "codex": CodexAppServer,
    "opencode": OpencodeServe,
    "coder": Coderd,
}


def run(box: sandbox.Sandbox) -> Json:
    sandbox.time_limit(TIMEOUT_S)
    result = {}
    with MockModel([{"text": FINAL}] * SESSIONS, sandbox.PORT) as mock:
        server = DRIVERS[box.peer.name](box)
        for label, more in (("idle", 0), ("one", 1), ("many", SESSIONS - 1)):
            for _ in range(more):
                server.new_session_turn()
            time.sleep(SETTLE_S)
            result[f"{label}_pss_mb"], result[f"{label}_rss_mb"] = proctree.memory_mb()
        result["idle_cpu_percent"] = proctree.cpu_percent(IDLE_S)
    turns = len(mock.main_requests())
    return {
        "ok": turns == SESSIONS,
        "problem": None if turns == SESSIONS else f"only {turns} turns ran",
        **result,
        "load": os.getloadavg()[0],
    }
