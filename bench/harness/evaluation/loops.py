"""Workloads that loop for a time. Their programs stay between samples, warm and idle."""

import os
import select
import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from .. import filebench
from ..latency import TALLY_BYTES, Histogram
from ..testbed import PATIENCE_S, Failure, command, process_end, process_wait
from .plan import MIB
from .stack import Site, Stack
from .store import EMPTY, Dataset
from .systems import Client
from .work import Context, Effort, Work, Worker, Workload, part

RESUMING_S = 0.02


def work_of(amount: float, began: float, seconds: float, latencies: Histogram) -> Work:
    p50, p99 = (latencies.percentile_us(at) if latencies.total else None for at in (50, 99))
    return Work(amount, began, began + seconds, p50, p99)


@dataclass(kw_only=True)
class Profile(Workload):
    """A Filebench profile. Its processes are stopped between samples."""

    timed: bool = True

    def profile(self, context: Context, together: int) -> filebench.Profile:
        options = context.options
        whole = filebench.Profile.load(self.name, options.scale).settings
        if whole["files"] == 1:
            size = max(whole["size"] // options.shrink, whole["transfer"])
            return filebench.Profile.load(self.name, options.scale, size=size)
        files = max(part(context, whole["files"] // options.shrink, together), 8 * whole["threads"])
        return filebench.Profile.load(self.name, options.scale, files=files)

    def worker(self, context: Context, stack: Stack, site: Site, together: int) -> Worker:
        profile, life = self.profile(context, together), ExitStack()
        settings = profile.settings
        stack.bed.defer(life.close)
        stack.garbage_bytes += profile.dataset_bytes
        runner = filebench.Runner.choose(context.options)
        job = life.enter_context(runner.endless(profile, site.work, stack.prefix))
        each, warm = 1.0, 3 * settings["files"]
        if self.unit == "MiB":
            each, warm = settings["transfer"] / MIB, settings["size"] // settings["transfer"]
            warm *= settings["threads"]
        if "transfers" in settings:  # A pass also opens, syncs and closes.
            each *= settings["transfers"] / (settings["transfers"] + 3)

        job.operations_await(warm)
        job.send(signal.SIGSTOP)

        def sample(effort: Effort) -> Work:
            before = job.moment()
            effort.gate()
            began = time.monotonic()
            job.send(signal.SIGCONT)
            time.sleep(RESUMING_S)
            resumed = job.moment()  # The calls that were stopped half-way have no true latency.
            time.sleep(max(began + effort.seconds - time.monotonic(), 0))
            job.operations_await(before.histogram.total + 1)
            job.send(signal.SIGSTOP)
            seconds, after = time.monotonic() - began, job.moment().histogram
            job.check_running()
            filebench.complaints_check(job)
            done = after.total - before.histogram.total
            return work_of(each * done, began, seconds, after.since(resumed.histogram))

        return sample


@dataclass(kw_only=True)
class Calls(Workload):
    """An operation of bench-micro, in one thread."""

    call: str
    reads: str | None = None  # which data set
    each: int = 1  # units in an operation
    timed: bool = True
    on_library: bool = True

    def dataset(self, context: Context) -> Dataset:
        programs, mib = context.options.build / "bench", context.plan.sizes.cold_mib
        if self.reads == "cold":
            return Dataset(
                "cold", lambda to: command(programs / "bench-job", "fill", to / "cold", mib)
            )
        if self.reads:
            return Dataset("warm", lambda to: command(programs / "bench-micro", "prepare", to))
        return EMPTY

    def budget(self, context: Context) -> tuple[int, int | None]:
        """A cold file is four times the cache, which is then reused, as it is in service."""
        if self.reads == "cold":
            return max(context.plan.sizes.cold_mib // 4, 32) * MIB, None
        return super().budget(context)

    def worker(self, context: Context, stack: Stack, site: Site, together: int) -> Worker:
        name = "bench-micro-cephfs" if stack.system.client is Client.LIBRARY else "bench-micro"
        program = context.options.build / "bench" / name
        server = Server(stack, program, self.call, site.data if self.reads else site.work)
        stack.garbage_bytes += 0 if self.reads else 32 * MIB
        server.hear(PATIENCE_S)

        def sample(effort: Effort) -> Work:
            before = server.latencies()
            effort.gate()
            began = time.monotonic()
            server.say(f"{max(effort.seconds, 0.001):.3f}")
            done, took_ns = map(int, server.hear(effort.seconds + PATIENCE_S).split())
            return work_of(self.each * done, began, took_ns / 1e9, server.latencies().since(before))

        return sample


class Server:
    """bench-micro serve."""

    def __init__(self, stack: Stack, program: Path, call: str, folder: Path) -> None:
        self.title = f"{program.name} {call}"
        self.tally = os.memfd_create("tally")
        stack.bed.defer(lambda: os.close(self.tally))
        os.ftruncate(self.tally, TALLY_BYTES)
        variable = f"BENCH_TALLY=/proc/{os.getpid()}/fd/{self.tally}"
        argv = [*map(str, ["env", variable, *stack.prefix, program, "serve", call, folder])]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe)
        stack.bed.defer(self.end)
        stack.checks.append(self.finish)

    def say(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{line}\n".encode())

    def hear(self, patience_s: float) -> bytes:
        assert self.process.stdout
        watch = select.poll()
        watch.register(self.process.stdout, select.POLLIN)
        if not watch.poll(1000 * patience_s):
            raise Failure(f"{self.title} did not answer in {patience_s:g} s")
        if not (line := self.process.stdout.readline()):
            self.finish()
            raise Failure(f"{self.title} ended early")
        return line

    def latencies(self) -> Histogram:
        return Histogram.of_tally(os.pread(self.tally, TALLY_BYTES, 0))

    def finish(self) -> None:
        """It checks what it wrote as it ends."""
        assert self.process.stdin and self.process.stderr
        self.process.stdin.close()
        try:
            status = process_wait(self.process, PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise Failure(f"{self.title} did not end") from None
        if status:
            said = self.process.stderr.read().decode(errors="replace").rstrip()
            raise Failure(f"{self.title} failed with status {status}:\n{said}")

    def end(self) -> None:
        with self.process:
            process_end(self.process)
