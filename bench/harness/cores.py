"""What happens on some cores: who runs there, and what a tight loop loses."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from .testbed import Failure, command

PF_KTHREAD = 0x200000
# It samples all memory at a fixed rate, on hosts that enable DAMON, whatever is running.
MEMORY_MONITOR = "kdamond"
INTERRUPTS = "interrupts"


@dataclass
class Use:
    """Time on some cores, by the name of what used it."""

    seconds: float = 0  # that were watched, on all the cores together
    ours: Counter[str] = field(default_factory=Counter)  # in nanoseconds, as is the next
    others: Counter[str] = field(default_factory=Counter)

    def add(self, more: "Use") -> None:
        self.seconds += more.seconds
        self.ours += more.ours
        self.others += more.others

    def percent(self, nanoseconds: int) -> float:
        return nanoseconds / self.seconds / 1e7


def ticks(cpus: set[int]) -> list[int]:
    """The columns of /proc/stat: user, nice, system, idle, iowait, irq, softirq, steal."""
    names = {f"cpu{cpu}" for cpu in cpus}
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    return [sum(int(row[column]) for row in rows if row[0] in names) for column in range(1, 9)]


def busy_percent(before: list[int], after: list[int]) -> float:
    spent = [now - then for now, then in zip(after, before, strict=True)]
    return 100 * (1 - (spent[3] + spent[4]) / sum(spent)) if sum(spent) else 0


def identify(pid: int, mark: bytes) -> tuple[str, bool]:
    """A name, and whether it counts as ours: a kernel thread, or one with the mark."""
    with suppress(OSError):
        name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
        if int(rest.split()[6]) & PF_KTHREAD:
            return f"[{name.split('/')[0]}]", not name.startswith(MEMORY_MONITOR)
        return name, mark in Path(f"/proc/{pid}/environ").read_bytes()
    return "processes that have ended", False


def blindness(build: Path, cpu: int) -> str | None:
    """Why watched() cannot work here, if it cannot."""
    if identify(2, b"") != ("[kthreadd]", True):
        return "kernel threads are hidden from this PID namespace"
    argv = [str(build / "bench/bench-watch"), str(cpu)]
    tried = subprocess.run(argv, input="", capture_output=True, text=True, check=False)
    return tried.stderr.strip() if tried.returncode else None


@contextmanager
def watched(build: Path, cpus: set[int], mark: str) -> Iterator[Use]:
    """Fills in the Use at the end. Ours are the processes whose environment holds the mark, and all
    that the kernel does, since it does not say for whom."""
    use, pipe = Use(), subprocess.PIPE
    with ExitStack() as stack:
        watchers = []
        for cpu in cpus:
            argv = [str(build / "bench/bench-watch"), str(cpu)]
            watcher = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
            watchers.append(stack.enter_context(watcher))
            assert watcher.stdout
            watcher.stdout.readline()
        before = sum(ticks(cpus)[5:7])
        yield use
        use.ours[INTERRUPTS] = (sum(ticks(cpus)[5:7]) - before) * 10**9 // os.sysconf("SC_CLK_TCK")
        for watcher in watchers:
            output, errors = watcher.communicate()
            if watcher.returncode:
                raise Failure(errors.strip())
            for pid, ran_ns in (map(int, line.split()) for line in output.splitlines()):
                use.seconds += ran_ns / 1e9
                if pid:
                    name, ours = identify(pid, mark.encode())
                    (use.ours if ours else use.others)[name] += ran_ns


def detour(build: Path, cpu: int, seconds: float) -> dict[str, float]:
    """Gives lost_percent, gaps_per_s and longest_us."""
    output = command("taskset", "-c", cpu, build / "bench/bench-detour", seconds)
    return dict(json.loads(output))
