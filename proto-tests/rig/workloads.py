"""The workloads: a script for the mock, and the proof that each step was really carried out."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mock_model import Step
from sandbox import WORK

PROMPT = "Carry out the benchmark task."
FINAL = "RIGFINISHED"


@dataclass
class Workload:
    script: list[Step]
    timeout: int  # Seconds.
    proofs: list[str] = field(default_factory=list)  # proofs[i] must be in the request after step i.
    files: dict[str, str] = field(default_factory=dict)  # Put in a folder beside the workspace first.
    project: dict[str, str] = field(default_factory=dict)  # Committed in the workspace first.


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


def fix(work: Path = WORK) -> Workload:
    """Five bugs in 10,000 files. Each takes a failing test, a search, two reads, an edit and a test."""
    project = {f"app/p{i // 100}/m{i}.py": _module(i) for i in range(9992)}
    project |= {".gitignore": "__pycache__\n", "tests/__init__.py": ""}
    script: list[Step] = []
    proofs: list[str] = []
    for i in range(1000, 9992, 2000):
        module, test = f"app/p{i // 100}/m{i}.py", f"tests/test_{i}.py"
        right, wrong = f"    return total + {i}", f"    return total - {i}"
        project[module] = project[module].replace(right, wrong)
        project[test] = (
            f"import unittest\n\nfrom app.p{i // 100}.m{i} import price_{i}\n\n\n"
            f"class Price{i}(unittest.TestCase):\n"
            f'    """The fee is added in case {i}."""\n\n'
            f"    def test_fee(self):\n        self.assertEqual(price_{i}([1, 2]), {i + 3})\n"
        )
        run = f'python3 -m unittest {test} && echo passed-"{i}" || echo failed-"{i}"'
        steps = [
            ({"shell": run}, f"failed-{i}"),
            ({"search": f"def price_{i}\\("}, f"p{i // 100}/m{i}.py"),
            ({"read": str(work / module)}, f"Prices of kind {i}."),
            ({"read": str(work / test)}, f"from app.p{i // 100}.m{i} import"),
            ({"edit": str(work / module), "old": wrong, "new": right}, ""),
            ({"shell": run}, f"passed-{i}"),
        ]
        script += [{"calls": [action]} for action, _ in steps]
        proofs += [proof for _, proof in steps]
    return Workload([*script, {"text": FINAL}], 300, proofs, project=project)


def _module(i: int) -> str:
    helpers = "".join(f"\n\ndef scaled_{i}_{n}(amount):\n    return amount * {n}\n" for n in range(25))
    price = f"def price_{i}(amounts):\n    total = sum(amounts)\n    return total + {i}\n"
    return f'"""Prices of kind {i}."""\n\n\n{price}{helpers}'


def _two_kb(title: str) -> str:
    rng = random.Random(title)
    words = "error warning test passed module compile line value index result".split()
    lines = [title] + [" ".join(rng.choices(words, k=10)) for _ in range(50)]
    return "\n".join(lines)[:2047] + "\n"


WORKLOADS: dict[str, Callable[[], Workload]] = {
    f.__name__: f for f in (hello, steps50, steps500, stream, faults, fix)
}
