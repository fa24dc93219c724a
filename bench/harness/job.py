"""A program that runs in the background, and may count its operations in a tally."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .latency import TALLY_BYTES, Histogram
from .testbed import PATIENCE_S, Failure

DYING_PATIENCE_S = 30


@dataclass(frozen=True)
class Moment:
    time: float
    histogram: Histogram


@dataclass
class Job:
    """Its processes are a process group."""

    title: str
    process: "subprocess.Popen[bytes]"
    folder: Path

    @property
    def output(self) -> str:
        return (self.folder / "output").read_text(errors="replace")

    def failure(self, what: str) -> Failure:
        return Failure(f"{self.title} {what}:\n{self.output[-2000:].rstrip()}")

    def expect(self, words: str, patience_s: float) -> None:
        deadline = time.monotonic() + patience_s
        while True:
            ended = self.process.poll() is not None
            if words in self.output:
                return
            if ended or time.monotonic() > deadline:
                raise self.failure("failed" if ended else f"was stuck for {patience_s} s")
            time.sleep(0.01)

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise self.failure("ended early")

    def moment(self) -> Moment:
        tally = (self.folder / "tally").read_bytes()
        return Moment(time.monotonic(), Histogram.of_tally(tally))

    def operations_await(self, total: int) -> None:
        done, deadline = -1, 0.0
        while True:
            ended = self.process.poll() is not None
            if (now := self.moment()).histogram.total >= total:
                return
            if ended:
                raise self.failure("ended early")
            if now.histogram.total > done:
                done, deadline = now.histogram.total, now.time + PATIENCE_S
            elif now.time > deadline:
                raise self.failure(f"completed nothing in {PATIENCE_S} s")
            time.sleep(0.05)

    def pids(self) -> list[int]:
        """Of the processes that still have a thread."""
        found = []
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(FileNotFoundError, ProcessLookupError):
                if os.getpgid(int(name)) == self.process.pid:
                    fields = Path(f"/proc/{name}/stat").read_text().rpartition(") ")[2].split()
                    found += [int(name)] if fields[0] != "Z" or int(fields[17]) > 1 else []
        return found

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def close_input(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def end(self) -> None:
        """Waits for them all, so that none has a mount in use."""
        self.send(signal.SIGKILL)
        self.close_input()
        deadline = time.monotonic() + DYING_PATIENCE_S
        while self.pids() and time.monotonic() < deadline:
            time.sleep(0.01)
        self.process.poll()


@contextmanager
def started(
    title: str, prefix: Sequence[object], argv: Sequence[object], script: str | None = None
) -> Iterator[Job]:
    """A script is put in a file, whose name is the last argument. Leaving ends the job."""
    # In memory; and short, since the stopwatch puts $BENCH_STATE in place of 25 characters.
    with tempfile.TemporaryDirectory(prefix="fb-", dir="/dev/shm") as name:
        folder = Path(name)
        (folder / "tally").write_bytes(bytes(TALLY_BYTES))
        variables = ["env", f"BENCH_TALLY={folder}/tally", f"BENCH_STATE={folder}/shm"]
        words = [*map(str, prefix), *variables, *map(str, argv)]
        if script is not None:
            (folder / "script").write_text(script)
            words.append(f"{folder}/script")
        with (folder / "output").open("ab") as output:
            process = subprocess.Popen(
                words, stdin=subprocess.PIPE, stdout=output, stderr=output, process_group=0
            )
        job = Job(title, process, folder)
        try:
            yield job
        finally:
            job.end()
