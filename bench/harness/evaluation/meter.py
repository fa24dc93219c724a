"""What a system uses. Its daemons and programs all live in one cgroup, which forgets nothing.

The kernel's own threads, which write ext4 back, belong to no cgroup. All their time is charged to
whichever system is running, as is right on a host that is otherwise idle.
"""

import errno
import os
import re
import resource
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..testbed import Failure, Testbed

KERNEL_THREAD = 0x00200000  # PF_KTHREAD
QUIET_WINDOW_S = 0.04
QUIET_CORES = 0.12
KILLING_PAUSE_S = 1


@cache
def hierarchy(controller: str, parent: str | None) -> Path | None:
    """The directory of our own cgroup, or of the named one. "" stands for version 2."""
    own = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    names = [name for _, controllers, name in own if controller in controllers.split(",")]
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        (_, _, _, root, point, *_), (kind, _, flags) = (part.split() for part in line.split(" - "))
        version_1 = kind == "cgroup" and controller in flags.split(",")
        if names and (version_1 or (kind == "cgroup2" and not controller)):
            return Path(point, os.path.relpath(parent or names[0], root))
    return None


def homes(parent: str | None) -> tuple[Path, Path | None]:
    """Where to make the cgroups that count CPU time, and those that count memory."""
    unified = hierarchy("", parent)
    cpu, memory = hierarchy("cpuacct", parent) or unified, hierarchy("memory", parent)
    for home in cpu, memory or cpu:
        if not home or not os.access(home, os.W_OK):
            remedy = "run as root, or name another with --cgroup-parent"
            raise Failure(f"cannot make a cgroup in {home or 'any hierarchy'}; {remedy}")
    assert cpu
    if not memory and unified and "memory" in (unified / "cgroup.subtree_control").read_text():
        memory = unified
    return cpu, memory


def processes_kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Group:
    def __init__(self, bed: Testbed) -> None:
        name = f"{bed.scratch.name}-{next(bed.serials)}"
        cpu, memory = homes(bed.options.cgroup_parent)
        self.cpu, self.memory = cpu / name, memory and memory / name
        self.folders = {self.cpu, self.memory or self.cpu}
        bed.defer(self.remove)
        for folder in self.folders:
            folder.mkdir()

    @property
    def prefix(self) -> list[object]:
        joins = "".join(f'echo $$ >"{folder}/cgroup.procs" && ' for folder in self.folders)
        return ["sh", "-c", f'{joins}exec "$@"', "sh"]

    def memory_file(self, version_1: str, version_2: str) -> Path | None:
        files = [self.memory / name for name in (version_1, version_2)] if self.memory else []
        return next((file for file in files if file.exists()), None)

    def limit_memory(self, most_bytes: int) -> None:
        if not (file := self.memory_file("memory.limit_in_bytes", "memory.max")):
            raise Failure("memory cannot be limited here; name a cgroup with --cgroup-parent")
        file.write_text(str(most_bytes))

    def peak_bytes(self) -> int | None:
        file = self.memory_file("memory.max_usage_in_bytes", "memory.peak")
        return int(file.read_text()) if file else None

    def used_bytes(self) -> int | None:
        file = self.memory_file("memory.usage_in_bytes", "memory.current")
        return int(file.read_text()) if file else None

    def cpu_s(self) -> float:
        if (self.cpu / "cpuacct.usage").exists():
            return int((self.cpu / "cpuacct.usage").read_text()) / 1e9
        return int((self.cpu / "cpu.stat").read_text().split()[1]) / 1e6

    def processes(self) -> list[int]:
        pids: list[int] = []
        for file in self.cpu.rglob("cgroup.procs"):
            with suppress(FileNotFoundError):
                pids += map(int, file.read_text().split())
        return pids

    def threads(self) -> list[int]:
        tids: list[int] = []
        for pid in self.processes():
            with suppress(FileNotFoundError, ProcessLookupError):
                tids += map(int, os.listdir(f"/proc/{pid}/task"))
        return tids

    def remove(self) -> None:
        deadline = time.monotonic() + 30
        for top in self.folders:
            for folder, _, _ in os.walk(top, topdown=False):
                while not self.try_removing(folder, time.monotonic() < deadline):
                    time.sleep(0.01)

    def try_removing(self, folder: str, patient: bool) -> bool:
        try:
            os.rmdir(folder)
        except OSError as failure:
            if failure.errno != errno.EBUSY or not patient:
                raise
            processes_kill(map(int, Path(folder, "cgroup.procs").read_text().split()))
            return False
        return True


@contextmanager
def limited(groups: list[Group], limit_s: float) -> Iterator[None]:
    """Kills whatever is in the groups from then on, which frees whoever waits for their mounts."""
    over, expired = threading.Event(), threading.Event()

    def watch() -> None:
        while not over.wait(KILLING_PAUSE_S if expired.is_set() else limit_s):
            expired.set()
            for group in groups.copy():
                with suppress(OSError):  # It may be being removed.
                    processes_kill(group.processes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    except Exception:
        if not expired.is_set():
            raise
    finally:
        over.set()
        watcher.join()
    if expired.is_set():
        raise Failure(f"killed after {limit_s:g} s; --limit gives it longer")


def cpu_times(pids: Iterable[int]) -> dict[int, float]:
    times = {}
    for pid in pids:
        with suppress(OSError):
            times[pid] = time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid() gives
    return times


def kernel_threads() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as status:
            if int(status.read().rpartition(b")")[2].split()[6]) & KERNEL_THREAD:
                found.append(int(name))
    return found


def growth(before: dict[int, float], after: dict[int, float]) -> float:
    return sum(max(value - before.get(key, 0), 0) for key, value in after.items())


@dataclass(frozen=True)
class Usage:
    own_s: float
    kernel_s: float
    cluster_s: float | None


class Meter:
    """Counts from when it is made."""

    def __init__(self, groups: Sequence[Group], daemons: Sequence[int]) -> None:
        self.groups, self.daemons = groups, daemons
        self.kernel, self.cluster = cpu_times(kernel_threads()), cpu_times(daemons)
        self.own = sum(group.cpu_s() for group in groups)

    def usage(self) -> Usage:
        return Usage(
            sum(group.cpu_s() for group in self.groups) - self.own,
            growth(self.kernel, cpu_times(kernel_threads())),
            growth(self.cluster, cpu_times(self.daemons)) if self.daemons else None,
        )


class Switches:
    """Of the threads that live, and of the programs that have been waited for since."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups
        self.before = self.read()

    def read(self) -> dict[int, float]:
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        counts: dict[int, float] = {0: ended.ru_nvcsw + ended.ru_nivcsw}
        for tid in (tid for group in self.groups for tid in group.threads()):
            with suppress(OSError):
                status = Path(f"/proc/{tid}/status").read_bytes()
                counts[tid] = sum(map(int, re.findall(rb"ctxt_switches:\s+(\d+)", status)))
        return counts

    def count(self) -> int:
        return round(growth(self.before, self.read()))


def quiet_await(groups: Sequence[Group], daemons: Sequence[int], patience_s: float) -> bool:
    """Waits until the groups, the kernel and the cluster have come to rest. False if they don't."""
    deadline = time.monotonic() + patience_s
    while time.monotonic() < deadline:
        meter = Meter(groups, daemons)
        time.sleep(QUIET_WINDOW_S)
        used = meter.usage()
        if used.own_s + used.kernel_s + (used.cluster_s or 0) < QUIET_CORES * QUIET_WINDOW_S:
            return True
    return False
