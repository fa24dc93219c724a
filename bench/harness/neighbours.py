"""The noisy neighbours of the paper's section 6.2. Each is started once, and is stopped except
during its turns, so that it is at full strength for all of a short one."""

import os
import signal
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import filebench
from .job import Job, started
from .testbed import PATIENCE_S, Testbed, cpu_list

NAMES = ("random-io", "webserver", "sysbench")
RANDOM_IO_BYTES = 1 << 30
WRITE_BACK_EVERY_S = 0.5


@dataclass
class Neighbour:
    job: Job
    folder: Path
    cpus: set[int]

    def __post_init__(self) -> None:
        self.pids = self.job.pids()

    def write_back(self) -> None:
        """Syncs the files that it has open, even those without a name, and no others."""
        for pid in self.pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                for link in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(FileNotFoundError):
                        writable = link.lstat().st_mode & stat.S_IWUSR
                        if writable and link.readlink().is_relative_to(self.folder):
                            with link.open("rb") as file:
                                os.fdatasync(file)

    def has_stopped(self) -> bool:
        states = set()
        for pid in self.pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    fields = Path(f"/proc/{pid}/task/{thread}/stat").read_text()
                    states.add(fields.rpartition(") ")[2][0])
        return states <= set("TZX")

    def stop(self) -> None:
        """Each thread needs its core once more to stop, and that must not fall in the next turn."""
        self.job.send(signal.SIGSTOP)
        deadline = time.monotonic() + PATIENCE_S
        while not self.has_stopped():
            if time.monotonic() > deadline:
                raise self.job.failure("did not stop")
            time.sleep(0.002)
        self.write_back()

    def write_back_until(self, over: threading.Event) -> None:
        home = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self.cpus)
        while not over.wait(WRITE_BACK_EVERY_S):
            self.write_back()
        os.sched_setaffinity(0, home)  # A thread runs on for a moment after it has been joined.

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Left to the kernel, its writes would reach the disk 30 s later, in another's turn."""
        over = threading.Event()
        writer = threading.Thread(target=self.write_back_until, args=[over])
        self.job.send(signal.SIGCONT)
        writer.start()
        try:
            yield
        finally:
            over.set()
            self.job.send(signal.SIGSTOP)
            writer.join()
        self.stop()
        self.job.check_running()


def written_bytes(job: Job) -> int:
    total = 0
    for pid in job.pids():
        with suppress(FileNotFoundError, ProcessLookupError):
            total += int(Path(f"/proc/{pid}/io").read_text().split("wchar:")[1].split()[0])
    return total


@contextmanager
def random_io(folder: Path, prefix: list[object]) -> Iterator[Job]:
    """The paper's stressor, with read-ahead, only reads at random once it has written its files.
    So two more workers write 512 bytes at a time, at random, and wait for the disk."""
    argv = ["stress-ng", "--temp-path", folder, "--timeout", 0]
    argv += ["--readahead", 2, "--readahead-bytes", RANDOM_IO_BYTES]
    argv += ["--hdd", 2, "--hdd-bytes", RANDOM_IO_BYTES, "--hdd-write-size", 512]
    argv += ["--hdd-opts", "wr-rnd,rd-rnd,fdatasync"]
    with started("stress-ng", prefix, argv) as job:
        deadline = time.monotonic() + PATIENCE_S
        while written_bytes(job) < RANDOM_IO_BYTES:
            job.check_running()
            if time.monotonic() > deadline:
                raise job.failure("did not write its files")
            time.sleep(0.1)
        yield job


@contextmanager
def sysbench(prefix: list[object]) -> Iterator[Job]:
    argv = ["sysbench", "cpu", "--threads=2", "--time=0", "run"]
    with started("sysbench", prefix, argv) as job:
        job.expect("Threads started", PATIENCE_S)
        yield job


@contextmanager
def prepared(
    name: str, bed: Testbed, runner: filebench.Runner, cpus: set[int]
) -> Iterator[Neighbour]:
    """Gives it stopped, with nothing left to write."""
    folder = bed.folder(name)
    prefix: list[object] = ["taskset", "-c", cpu_list(cpus)]
    if name == "webserver":
        starting = runner.endless(filebench.Profile.load(name, bed.options.scale), folder, prefix)
    else:
        starting = random_io(folder, prefix) if name == "random-io" else sysbench(prefix)
    with starting as job:
        neighbour = Neighbour(job, folder, cpus)
        neighbour.stop()
        yield neighbour
