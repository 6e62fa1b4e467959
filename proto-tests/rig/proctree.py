"""CPU and memory of the harness: every process in the trial's PID namespace but the rig's own."""

import multiprocessing
import os
import resource
import signal
import time
from collections.abc import Container
from pathlib import Path

PF_FORKNOEXEC = 0x40  # In the flags of /proc/PID/stat.


def pids(ignore: Container[int | None] = ()) -> list[int]:
    return [p for p in (int(n) for n in os.listdir("/proc") if n.isdigit()) if p != 1 and p not in ignore]


def _proc(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:  # It has just exited.
        return ""


def _stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from `state` on."""
    return _proc(pid, "stat").rpartition(")")[2].split()


def commands(ignore: Container[int | None] = ()) -> dict[int, str]:
    """{pid: command line} of the live processes."""
    lines = {pid: _proc(pid, "cmdline").replace("\0", " ").strip() for pid in pids(ignore)}
    return {pid: line for pid, line in lines.items() if line}


def memory_mb(ignore: Container[int | None] = ()) -> tuple[float, float]:
    """(PSS, RSS) summed over the tree, in MiB."""
    total = {"Pss:": 0, "Rss:": 0}
    for pid in pids(ignore):
        if _about_to_exec(pid):  # Asked first: once it has exec'd, its memory is its own.
            continue
        for words in map(str.split, _proc(pid, "smaps_rollup").splitlines()):
            if words[0] in total:
                total[words[0]] += int(words[1])
    return total["Pss:"] / 1024, total["Rss:"] / 1024


def _about_to_exec(pid: int) -> bool:
    """True between fork and exec, when a vfork child would count its parent's memory again.

    A child that never execs is counted once it is a second old, or at once if it has detached.
    """
    stat = _stat(pid)
    if not stat:
        return True
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(stat[19]) / os.sysconf("SC_CLK_TCK")
    return bool(int(stat[6]) & PF_FORKNOEXEC) and stat[1] != "1" and age < 1


def cpu_percent(seconds: float, ignore: Container[int | None] = ()) -> float:
    """CPU use over the next `seconds`, as a percentage of one core (counted in 10 ms ticks)."""

    def ticks() -> int:
        return sum(sum(map(int, _stat(pid)[11:15])) for pid in pids(ignore))

    before = ticks()
    time.sleep(seconds)
    return 100 * (ticks() - before) / os.sysconf("SC_CLK_TCK") / seconds


def reaped_cpu_s() -> float:
    """User + system CPU of all finished descendants."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def end_all(ignore: Container[int | None] = ()) -> None:
    """Kill and reap, by id, what the harness left running, so that its CPU is counted."""
    if os.getpid() != 1:
        raise RuntimeError("only inside the trial's own PID namespace")
    while left := pids(ignore):
        for pid in left:
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
            except (ProcessLookupError, ChildProcessError):  # Gone, or not yet orphaned to us.
                pass
        time.sleep(0.005)


class PeakSampler:
    """Tracks peak memory from a process of its own, so that it never delays the mock."""

    def __init__(self) -> None:
        self._peak = multiprocessing.RawArray("d", 2)
        self._process = multiprocessing.get_context("fork").Process(target=self._loop, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def sample(self) -> None:
        for i, value in enumerate(memory_mb(ignore=[self._process.pid])):
            self._peak[i] = max(self._peak[i], value)

    def stop(self) -> tuple[float, float]:
        """Return peak (PSS, RSS) in MiB."""
        self._process.kill()
        self._process.join()
        return self._peak[0], self._peak[1]

    def _loop(self) -> None:
        while True:
            before = time.process_time()
            self.sample()
            # At most every 10 ms, and at most a twentieth of one core.
            time.sleep(max(0.01, 20 * (time.process_time() - before)))
