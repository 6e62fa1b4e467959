"""The interactive client in tmux: time to first paint, time until typing shows, idle cost."""

import os
import shlex
import subprocess
import time
from pathlib import Path

import proctree
import sandbox
from mock_model import MockModel
from mock_wire import Json

TYPED = "zqzq"
SETTLE_S, IDLE_S, TIMEOUT_S = 8, 5, 60
TMUX = ["tmux", "-S", "/tmp/tmux.sock", "-f", "/dev/null"]
READY = Path("/tmp/pane-ready")


class Terminal:
    """A tmux pane, watched by one client in control mode: a look at the screen starts no process."""

    def __init__(self, box: sandbox.Sandbox, command: str) -> None:
        server = box.output([*TMUX, "new-session", "-dP", "-F", "#{pid}", "-x", "120", "-y", "40", command])
        self._client = box.spawn([*TMUX, "-C", "attach"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.pids = [int(server), self._client.pid]
        self._changed = False
        self._reply()  # To `attach`.

    def call(self, command: str) -> str:
        print(command, file=self._client.stdin, flush=True)
        return self._reply()

    def screen(self) -> str:
        return self.call("capture-pane -p")

    def wait_for_text(self) -> str:
        """Look at the screen each time the program has written, until there is visible text on it."""
        while True:
            while not self._changed:
                self._line()
            self._changed = False
            if (screen := self.screen()).strip():
                return screen

    def _line(self) -> str:
        if not (line := self._client.stdout and self._client.stdout.readline()):
            raise EOFError("the interactive client exited")
        self._changed |= line.startswith("%output ")
        return line

    def _reply(self) -> str:
        while not (begin := self._line()).startswith("%begin "):
            pass
        lines: list[str] = []
        while (line := self._line()) != begin.replace("%begin", "%end"):
            if line == begin.replace("%begin", "%error"):
                raise RuntimeError(f"tmux: {lines}")
            lines.append(line)
        return "".join(lines)


def run(box: sandbox.Sandbox) -> Json:
    def typing_shows() -> bool:
        """Keep typing, since keys sent too early may be dropped."""
        terminal.call(f"send-keys -l {TYPED}")
        return TYPED in terminal.screen()

    sandbox.time_limit(3 * TIMEOUT_S)
    with MockModel([], sandbox.PORT):
        # The pane waits for a key, so that tmux's own start is not timed. Echo is off, so typed
        # text appears only if the harness draws it; a plain line prompt needs the terminal's echo.
        echo = "echo" if box.peer.line_prompt else "-echo"
        program = shlex.join(box.command(box.peer.tui))
        terminal = Terminal(box, f"stty {echo}; : > {READY}; read _; exec {program}")
        if not sandbox.wait_for(READY.exists, TIMEOUT_S):
            return {"ok": False, "problem": "the pane's shell never started"}
        start = time.monotonic()
        terminal.call("send-keys Enter")
        painted = terminal.wait_for_text()
        result: Json = {"first_paint_s": time.monotonic() - start}
        # Output that we don't read would stall the pane. A pause drops what is queued; `-f no-output` leaves
        # it in front of the reply, which then never comes.
        terminal.call("refresh-client -A '%0:pause'")
        typed = sandbox.wait_for(typing_shows, TIMEOUT_S, interval=0.02)
        result["typing_s"] = time.monotonic() - start if typed else None
        time.sleep(SETTLE_S)
        result["idle_cpu_percent"] = proctree.cpu_percent(IDLE_S, ignore=terminal.pids)
        result["pss_mb"], result["rss_mb"] = proctree.memory_mb(ignore=terminal.pids)
        commands = list(proctree.commands(ignore=terminal.pids).values())
        (sandbox.EVIDENCE / "screens.txt").write_text(f"{painted}\n===== later =====\n{terminal.screen()}")
    return {
        "ok": typed,
        "problem": None if typed else "typed text never appeared",
        **result,
        "processes": len(commands),
        "commands": commands,
        "load": os.getloadavg()[0],
    }
