#!/usr/bin/env python3
"""Put both programs through everyday work, so that an instrumented build records which code it runs.

    train.py FOLDER_WITH_BOTH_PROGRAMS FOLDER_FOR_PROFILES

It needs git, tmux and bubblewrap, and stops at the first thing that goes wrong.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import sandbox
import workloads
from mock_model import MockModel, Step
from workloads import FINAL, PROMPT

# One provider for each API that the mock speaks.
PROVIDERS = ["openai-compatible", "anthropic", "openai"]
TIMEOUT_S = 300
MARKDOWN = f"## Done\n\n- Each `price` adds its **fee**.\n\n```python\nreturn total + 1\n```\n\n{FINAL}"


class Desk:
    """A home and a project of their own."""

    def __init__(self, root: Path, programs: Path, profiles: Path) -> None:
        self.work = root / "work"
        self.profiles = profiles
        self.tmux = ["tmux", "-S", str(root / "tmux.sock"), "-f", "/dev/null"]
        self.env = {
            "HOME": str(root / "home"),
            "PATH": f"{programs}:{sandbox.SYSTEM_PATH}",
            "LANG": "C.UTF-8",
            "ANTHROPIC_API_KEY": "training",
            "OPENAI_API_KEY": "training",
        }
        (root / "home").mkdir()
        self.work.mkdir()

    def run(self, *argv: str) -> str:
        done = subprocess.run(
            argv,
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
        )
        if done.returncode:
            sys.exit(f"`{shlex.join(argv)}` exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def commit(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_text(text)
        self.run("git", "init", "-b", "main")
        self.run("git", "config", "user.name", "Training")
        self.run("git", "config", "user.email", "training@example.invalid")
        self.run("git", "config", "gc.auto", "0")
        self.run("git", "add", ".")
        self.run("git", "commit", "-m", "Start")

    def flags(self, provider: str, mock: MockModel) -> list[str]:
        model = ["--provider", provider, "--base-url", f"{mock.url}/v1", "--model", "mock-model"]
        # The supervisor writes its profile from inside the sandbox.
        return [*model, "--mode", "full", "--add-dir", str(self.profiles)]

    def turn(self, provider: str, script: list[Step], *flags: str) -> None:
        with MockModel(script) as mock:
            if FINAL not in self.run("coder", "run", *self.flags(provider, mock), *flags, PROMPT):
                sys.exit(f"A turn with {provider} did not reach its last reply.")

    def turn_in_terminal(self, provider: str, script: list[Step]) -> None:
        def shows(text: str) -> bool:
            return text in self.run(*self.tmux, "capture-pane", "-p")

        def has_left() -> bool:
            return subprocess.run([*self.tmux, "has-session"], capture_output=True).returncode != 0

        with MockModel(script) as mock:
            command = shlex.join(["coder", *self.flags(provider, mock), PROMPT])
            self.run(*self.tmux, "new-session", "-d", "-x", "120", "-y", "40", command)
            if not sandbox.wait_for(lambda: shows(FINAL), TIMEOUT_S, interval=0.2):
                sys.exit("The terminal UI did not show the last reply.")
            self.run(*self.tmux, "send-keys", "PageUp", "PageDown", *"/quit", "Enter")
            if not sandbox.wait_for(has_left, TIMEOUT_S, interval=0.2):
                sys.exit("The terminal UI did not leave.")
            self.run("coder", "wait")

    def close(self) -> None:
        for argv in ([*self.tmux, "kill-server"], ["coder", "daemon", "stop"]):
            subprocess.run(argv, env=self.env, capture_output=True)


def train(desk: Desk) -> None:
    fix = workloads.fix(desk.work)
    desk.commit(fix.project)
    for provider in PROVIDERS:
        desk.turn(provider, fix.script)
        desk.run("coder", "diff")
        desk.run("coder", "undo")
        desk.turn(provider, workloads.steps50().script)
        desk.turn(provider, workloads.stream().script)
        desk.run("coder", "daemon", "stop")
    desk.turn_in_terminal(PROVIDERS[0], [*fix.script[:-1], {"text": MARKDOWN}])

    # Code that never runs here is compiled for size, not speed. So run the loops over large files too.
    (desk.work / "large.txt").write_text("".join(list(fix.project.values())[:500]))
    (desk.work / "large.bin").write_bytes(os.urandom(4 << 20))
    command = "echo more | tee -a large.*; rm -r app/p1"
    desk.turn(PROVIDERS[0], [{"calls": [{"shell": command}]}, {"text": FINAL}], "--no-verify")
    desk.run("coder", "undo")
    desk.run("coder", "index")
    desk.run("coder", "search", "prices of a kind")
    desk.run("coder", "sessions", "list")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    programs, profiles = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        desk = Desk(Path(root), programs, profiles)
        try:
            train(desk)
        finally:
            desk.close()


if __name__ == "__main__":
    main()
