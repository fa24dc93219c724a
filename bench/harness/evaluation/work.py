"""What a workload is, and the running of its programs."""

import argparse
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..testbed import Failure, process_end, process_wait
from .plan import MIB, Plan
from .stack import Site, Stack
from .store import EMPTY, Dataset, Store
from .systems import Client, System

JOB_PATIENCE_S = 1800
PARTS_MOST = 16  # or a program's start would be most of its work


@dataclass(frozen=True)
class Effort:
    """One sample. A workload of a fixed size does a part of it for a probe."""

    seconds: float
    probe: bool
    rate: float | None  # of this worker's last sample
    gate: Callable[[], object]  # returns when all the workers are ready


@dataclass(frozen=True)
class Work:
    amount: float  # in the workload's unit
    began: float
    ended: float
    p50_us: float | None = None
    p99_us: float | None = None
    own_seconds: float | None = None  # by the program's own clock, and so without its start

    @property
    def seconds(self) -> float:
        return self.own_seconds or self.ended - self.began


Worker = Callable[[Effort], Work]


@dataclass(frozen=True)
class Context:
    options: argparse.Namespace
    plan: Plan
    store: Store


@dataclass(kw_only=True)
class Workload:
    name: str
    title: str
    unit: str = "op"
    weight: float = 1  # a sample's length, as a multiple of --seconds
    timed: bool = False  # runs for a time, not to the end of a job
    fresh: bool = False  # each sample has a new client
    durable: bool = False  # ... which is unmounted, and that is timed too
    unions_only: bool = False
    on_library: bool = False
    on_shared: bool = False
    scales_out: bool = False
    scales_up: bool = False
    needs: tuple[str, ...] = ()  # programs

    def suits(self, system: System, clones: int) -> bool:
        if not system.union and (self.unions_only or clones > 1):
            return False
        if system.client is Client.LIBRARY:
            return self.on_library
        return self.on_shared or system.client is not Client.DANAUS or bool(system.union)

    def dataset(self, context: Context) -> Dataset:
        return EMPTY

    def budget(self, context: Context) -> tuple[int, int | None]:
        """A tenant's cache, and the limit of all its memory."""
        return (5120 if context.options.scale == "paper" else 512) * MIB, None

    def workers(self, context: Context, stack: Stack, clones: int, together: int) -> list[Worker]:
        """together counts the workers of all the tenants."""
        return [self.worker(context, stack, stack.site_make(), together) for _ in range(clones)]

    def worker(self, context: Context, stack: Stack, site: Site, together: int) -> Worker:
        """Makes and warms what the samples need."""
        raise NotImplementedError


def part(context: Context, whole: int, together: int, probe: bool = False) -> int:
    """Workers divide a job among them, unless it has the paper's scale."""
    divisor = 1 if context.options.scale == "paper" else min(together, PARTS_MOST)
    return max(whole // divisor // (4 if probe else 1), 1)


def job_run(stack: Stack, effort: Effort, *words: object) -> tuple[str, float, float]:
    """Returns the output, and when it began and ended. Joining the cgroups is not timed."""
    pause = ["sh", "-c", 'echo; read -r go; exec "$@" >&2', "sh"]
    argv = [str(word) for word in (*stack.enter, *pause, *stack.launcher, *words)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output) as job,
    ):
        assert job.stdin and job.stdout
        try:
            job.stdout.readline()
            effort.gate()
            began = time.monotonic()
            job.stdin.close()
            status: object = process_wait(job, JOB_PATIENCE_S)
            ended = time.monotonic()
        except subprocess.TimeoutExpired:
            status = f"none after {JOB_PATIENCE_S} s"
        finally:
            process_end(job)
        output.seek(0)
        said = output.read()
    if status:
        line = shlex.join(map(str, words))
        raise Failure(f"{line} failed with status {status}:\n{said[-2000:].rstrip()}")
    return said, began, ended
