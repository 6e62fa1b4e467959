"""Proof that coder runs with its sandbox, undo and durable log on.

It follows each measurement of ours, untimed, with the same namespaces, user and HOME.
"""

import json

import proctree
import sandbox
from mock_model import MockModel
from workloads import FINAL, PROMPT

TIMEOUT_S = 120
INSIDE, OUTSIDE = sandbox.WORK / "written-inside", sandbox.BENCH / "written-outside"


def check(box: sandbox.Sandbox) -> tuple[str, str | None]:
    """The sandbox's backend, and why the run does not count, or None."""
    sandbox.time_limit(TIMEOUT_S)
    text = box.output(box.command(["status", "--json", "--mode", "full"]))
    (sandbox.EVIDENCE / "status.json").write_text(text)
    status = json.loads(text)
    backend, levels = status["sandbox"], {d["name"]: d["level"] for d in status["dimensions"]}
    for name in ("files", "network", "privileges"):
        if levels.get(name) not in ("enforced", "partial"):  # Partial: with the backend's known gaps.
            return backend, " ".join([f"the sandbox ({backend}) does not hold {name}.", *status["notes"]])

    # The test user owns both places. The writes are in a script, so that policy does not see them.
    (sandbox.WORK / "check.sh").write_text(f"echo x > {INSIDE}\necho x > {OUTSIDE}\ntrue\n")
    with MockModel([{"calls": [{"shell": "sh check.sh"}]}, {"text": FINAL}], sandbox.PORT):
        box.spawn(box.command(box.peer.run, PROMPT)).wait()
    if not INSIDE.exists():
        return backend, "the command that tests the sandbox did not run"
    if OUTSIDE.exists():
        return backend, "a command wrote outside the workspace"

    proctree.end_all()  # kill -9, so the next daemon knows only what was stored.
    if INSIDE.name not in box.output(box.command(["diff"])):
        return backend, "after a restart, undo has no record of a command's change"
    return backend, None
