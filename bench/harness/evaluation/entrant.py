"""One system in one trial: its tenants, and the taking of a sample.

A sample ends when its system has written back and all is at rest again. So its CPU time includes
the work that it left behind, and the next system meets none of that.
"""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from ..testbed import Failure, Testbed
from .meter import Group, Meter, Switches, quiet_await
from .results import Sample, Trial
from .stack import Share, Stack
from .systems import System
from .work import Context, Effort, Work, Worker, Workload

POOL_CORES = 2  # as in the paper


def cores_of(context: Context, trial: Trial, tenant: int) -> frozenset[int]:
    """Clones share all the cores. Pools take the next two, and start over when those run out."""
    options = context.options
    allowed = os.sched_getaffinity(0)
    cores = sorted(options.cpus or allowed - (options.cluster_cpus or set()) or allowed)
    if trial.clones > 1:
        return frozenset(cores)
    return frozenset(cores[(tenant * POOL_CORES + n) % len(cores)] for n in range(POOL_CORES))


class Entrant:
    def __init__(self, context: Context, trial: Trial, workload: Workload, system: System) -> None:
        self.context, self.trial, self.workload, self.system = context, trial, workload, system
        self.beds: list[Testbed] = []
        self.groups: list[Group] = []  # of the stacks, even of those that are half made
        self.stacks: list[Stack] = []
        self.workers: list[Worker] = []
        self.rate: float | None = None  # of one worker

    @property
    def placements(self) -> list[str]:
        choice = self.system.gains_by_pinning and len(cores_of(self.context, self.trial, 0)) > 1
        return ["free", "pinned"] if choice else ["free"]

    def open(self, placement: str = "free") -> None:
        context, trial, workload = self.context, self.trial, self.workload

        def tenant(number: int, bed: Testbed) -> tuple[Stack, list[Worker]]:
            share = Share(number, cores_of(context, trial, number), *workload.budget(context))
            stack = Stack(bed, context.store, self.system, share)
            self.groups.append(stack.group)
            stack.pin(placement == "pinned")
            stack.connect(workload.dataset(context))
            workers = workload.workers(context, stack, trial.clones, trial.pools * trial.clones)
            stack.flush()
            return stack, workers

        self.beds = [context.store.bed.branch() for _ in range(trial.pools)]
        with ThreadPoolExecutor(trial.pools) as threads:
            tenants = list(threads.map(tenant, range(trial.pools), self.beds))
        self.stacks = [stack for stack, _ in tenants]
        self.workers = [worker for _, workers in tenants for worker in workers]

    def finish(self) -> None:
        for stack in self.stacks:
            for check in stack.checks:
                check()

    def close(self) -> None:
        self.stacks, self.workers = [], []
        while self.beds:
            self.beds.pop().close()
        self.groups.clear()

    def sample(self, placement: str, seconds: float, probe: bool) -> Sample:
        if not self.workload.fresh:
            for stack in self.stacks:
                stack.pin(placement == "pinned")
            return self.measure(seconds, probe)
        try:
            self.open(placement)
            sample = self.measure(seconds, probe)
            self.finish()
            return sample
        finally:
            self.close()

    def work(self, seconds: float, probe: bool) -> list[Work]:
        gate = threading.Barrier(len(self.workers))
        failures: list[Exception] = []

        def one(worker: Worker) -> Work:
            try:
                return worker(Effort(seconds, probe, self.rate, gate.wait))
            except Exception as failure:
                failures.append(failure)
                gate.abort()
                raise

        with ThreadPoolExecutor(len(self.workers)) as threads:
            runs = [threads.submit(one, worker) for worker in self.workers]
        if failures:
            raise failures[0]
        return [run.result() for run in runs]

    def measure(self, seconds: float, probe: bool) -> Sample:
        groups, daemons = self.groups, self.context.store.daemons
        settle = partial(quiet_await, groups, daemons, self.context.plan.patience_s)
        calm = settle()
        switches, meter = Switches(groups), Meter(groups, daemons)
        works = self.work(seconds, probe)
        switched, worked = switches.count(), time.monotonic()
        with ThreadPoolExecutor(len(self.stacks)) as threads:
            list(threads.map(Stack.release if self.workload.durable else Stack.flush, self.stacks))
        flushing_s = time.monotonic() - worked
        calm &= settle()
        used, peaks = meter.usage(), [group.peak_bytes() for group in groups]
        for stack in self.stacks:
            stack.tidy()

        amount = sum(work.amount for work in works)
        if not all(work.amount for work in works):
            raise Failure("a sample did no work")
        took_s = span_s = max(work.ended for work in works) - min(work.began for work in works)
        if self.workload.timed or len(works) == 1:
            took_s = amount / sum(work.amount / work.seconds for work in works)
        if self.workload.timed:
            span_s = took_s
        self.rate = amount / took_s / len(works)
        p50s = [work.p50_us for work in works if work.p50_us is not None]
        return Sample(
            amount=amount,
            seconds=took_s,
            span_seconds=span_s,
            durable_seconds=span_s + flushing_s if self.workload.durable else None,
            p50_us=median(p50s) if p50s else None,
            p99_us=max((work.p99_us for work in works if work.p99_us is not None), default=None),
            own_cpu_s=used.own_s,
            kernel_cpu_s=used.kernel_s,
            cluster_cpu_s=used.cluster_s,
            switches=switched,
            peak_bytes=sum(filter(None, peaks)) or None,
            settled=calm,
        )
