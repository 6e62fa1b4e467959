"""Process 1 of a trial. Started by sandbox.launch; runs one workload or probe and prints JSON."""

import json
import subprocess
import sys

import enforcement
import peers
import probe_resume
import probe_server
import probe_tui
import proctree
import sandbox
import trial
from mock_wire import Json
from workloads import WORKLOADS

PROBES = {"tui": probe_tui.run, "server": probe_server.run, "resume": probe_resume.run}


def run(spec: sandbox.Spec) -> Json:
    box, name = sandbox.Sandbox(spec), spec["workload"]
    result = PROBES[name](box) if name in PROBES else trial.run(box, WORKLOADS[name]())
    sandbox.time_limit(0)
    proctree.end_all()
    if spec["save"]:  # Before the check, so that it warms nothing for later runs.
        subprocess.run(["cp", "-a", "/tmp/home", sandbox.SAVED_HOME], check=True)
    if box.peer is peers.CODER and result["ok"]:
        backend, problem = enforcement.check(box)
        result |= {"sandbox": backend, "ok": problem is None, "problem": problem}
    return result


if __name__ == "__main__":
    print(json.dumps(run(json.loads(sys.argv[1]))))
