"""kill -9 the harness in the middle of a tool call, resume, and see what the model is then told."""

import os
import signal
import time

import proctree
import sandbox
from mock_model import MockModel, Step
from mock_wire import Json
from workloads import FINAL, PROMPT

STARTS = sandbox.WORK / "slow-tool-starts"  # The slow tool adds a line each time it starts.
SLOW_TOOL = f'echo partial-"output"; echo x >> {STARTS}; sleep 77'
SCRIPT: list[Step] = [
    {"calls": [{"shell": c}]} for c in (*(f'echo proof-"{i}"' for i in range(3)), SLOW_TOOL)
]


def run(box: sandbox.Sandbox) -> Json:
    with MockModel(SCRIPT, sandbox.PORT) as mock:
        client = box.spawn(box.command(box.peer.run, PROMPT))
        if not sandbox.wait_for(STARTS.exists, 90):
            return {"ok": False, "problem": "the slow tool never started"}
        time.sleep(1)
        for pid, command in proctree.commands().items():  # Client and daemon, but not the tool.
            if "sleep 77" not in command:
                _kill(pid)
        client.wait()
        time.sleep(1)
        tool_survived = "sleep 77" in proctree.commands().values()
        proctree.end_all()

        seen = len(mock.main_requests())
        mock.load([{"text": FINAL}])
        resumed = box.spawn(box.command(box.peer.resume, "Continue."))
        sandbox.wait_for(lambda: resumed.poll() is not None, 120)
        after = mock.main_requests()[seen:]
    if not after:
        return {
            "ok": False,
            "problem": f"resume sent no request (exit {resumed.poll()})",
            "tool_survived": tool_survived,
        }
    body = after[0].body.decode()
    (sandbox.EVIDENCE / "resumed.json").write_text(body)
    return {
        "ok": True,
        "tool_survived": tool_survived,
        "prompt_kept": PROMPT in body,
        "steps_kept": sum(f"proof-{i}" in body for i in range(3)),
        "call_kept": "sleep 77" in body,
        "partial_output_kept": "partial-output" in body,
        "rerun": len(STARTS.read_text().split()) > 1,
    }


def _kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass
