"""The workloads: a script for the mock, and the proof that each step was really carried out."""

import random
from dataclasses import dataclass, field

from mock_model import Step

PROMPT = "Carry out the benchmark task."
FINAL = "RIGFINISHED"


@dataclass
class Workload:
    script: list[Step]
    timeout: int  # Seconds.
    proofs: list[str] = field(default_factory=list)  # proofs[i] must be in the request after step i.
    files: dict[str, str] = field(default_factory=dict)  # Put in a folder beside the workspace first.


def hello() -> Workload:
    return Workload([{"text": FINAL}], timeout=120)


def steps50() -> Workload:
    # Commands differ, so no loop detector fires; the quotes keep the proof out of the command.
    calls: list[Step] = [{"calls": [{"shell": f'echo proof-"{i:03}"'}]} for i in range(50)]
    return Workload([*calls, {"text": FINAL}], 180, [f"proof-{i:03}" for i in range(50)])


def steps500() -> Workload:
    files = {f"{i:03}.txt": _two_kb(f"proof-{i:03}") for i in range(500)}
    calls: list[Step] = [{"calls": [{"shell": f"cat ../data/{name}"}]} for name in files]
    return Workload([*calls, {"text": FINAL}], 1200, [f"proof-{i:03}" for i in range(500)], files)


def stream() -> Workload:
    return Workload([{"text": " " + FINAL, "deltas": 50_000}], timeout=240)


def faults() -> Workload:
    """One of each fault in a row: does the harness still finish?"""
    return Workload(
        [{"fault": 429, "retry_after": 1}, {"fault": 500}, {"fault": "cut", "deltas": 40}, {"text": FINAL}],
        timeout=90,
    )


def _two_kb(title: str) -> str:
    rng = random.Random(title)
    words = "error warning test passed module compile line value index result".split()
    lines = [title] + [" ".join(rng.choices(words, k=10)) for _ in range(50)]
    return "\n".join(lines)[:2047] + "\n"


WORKLOADS = {f.__name__: f for f in (hello, steps50, steps500, stream, faults)}
