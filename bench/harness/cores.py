"""What happens on some cores: who runs there, and what a tight loop loses."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from .testbed import Failure, command

PF_KTHREAD = 0x200000
# Columns of ticks(). What is stolen is what a hypervisor withholds from a busy core.
BUSY, STOLEN = (0, 1, 2, 5, 6, 7), (7,)
TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
# It samples all memory at a fixed rate, on hosts that enable DAMON, whatever is running.
MEMORY_MONITOR = "kdamond"


@dataclass
class Use:
    """Nanoseconds on some cores, by the name of what used them."""

    whole_ns: int = 0  # that were watched, on all the cores together
    ours: Counter[str] = field(default_factory=Counter)
    kernel: Counter[str] = field(default_factory=Counter)  # it does not say for whom it works
    unrelated: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def merged(parts: Iterable["Use"]) -> "Use":
        whole = Use()
        for part in parts:
            whole.whole_ns += part.whole_ns
            whole.ours += part.ours
            whole.kernel += part.kernel
            whole.unrelated += part.unrelated
        return whole

    def percents(self, account: Counter[str]) -> dict[str, float]:
        return {name: 100 * time_ns / self.whole_ns for name, time_ns in account.most_common()}

    def charge(self, pid: int, ran_ns: int, mark: str) -> None:
        name, account = "processes that have ended", self.unrelated
        with suppress(OSError):
            text = Path(f"/proc/{pid}/stat").read_text(errors="replace")
            name, _, rest = text.partition("(")[2].rpartition(") ")
            if int(rest.split()[6]) & PF_KTHREAD:
                account = self.unrelated if name.startswith(MEMORY_MONITOR) else self.kernel
                name = f"[{name.split('/')[0]}]"
            elif pid == os.getpid() or mark.encode() in Path(f"/proc/{pid}/environ").read_bytes():
                account = self.ours
        account[name] += ran_ns


def ticks(cpus: set[int]) -> list[int]:
    """The columns of /proc/stat: user, nice, system, idle, iowait, irq, softirq, steal."""
    names = {f"cpu{cpu}" for cpu in cpus}
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    return [sum(int(row[column]) for row in rows if row[0] in names) for column in range(1, 9)]


def ticks_percent(cpus: set[int], before: list[int], columns: tuple[int, ...]) -> float:
    """The share of these columns since then."""
    spent = [now - then for now, then in zip(ticks(cpus), before, strict=True)]
    return 100 * sum(spent[column] for column in columns) / max(sum(spent), 1)


def blindness(build: Path, cpu: int) -> str | None:
    """Why watched() cannot work here, if it cannot."""
    if not (second := Path("/proc/2/comm")).exists() or second.read_text() != "kthreadd\n":
        return "kernel threads are hidden from this PID namespace"
    argv = [str(build / "bench/bench-watch"), str(cpu)]
    tried = subprocess.run(argv, input="", capture_output=True, text=True, check=False)
    return tried.stderr.strip() if tried.returncode else None


@contextmanager
def watched(build: Path, cpus: set[int], mark: str) -> Iterator[Use]:
    """Fills in the Use at the end. Ours are this process and those with the mark in a variable."""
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
        use.kernel["interrupts"] = (sum(ticks(cpus)[5:7]) - before) * TICK_NS
        for watcher in watchers:
            output, errors = watcher.communicate()
            if watcher.returncode:
                raise Failure(errors.strip())
            for pid, ran_ns in (map(int, line.split()) for line in output.splitlines()):
                use.whole_ns += ran_ns
                if pid:
                    use.charge(pid, ran_ns, mark)


def detour(build: Path, cpu: int, seconds: float) -> dict[str, float]:
    """Gives lost_percent, gaps_per_s and longest_us."""
    output = command("taskset", "-c", cpu, build / "bench/bench-detour", seconds)
    return dict(json.loads(output))
