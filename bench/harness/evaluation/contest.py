"""One trial: which systems are sampled, in which placement, how often and in what order."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ..stats import number
from ..testbed import say
from .entrant import Entrant
from .meter import limited
from .results import Cell, Trial, cause
from .systems import Client, System
from .targets import yardsticks
from .work import Context, Workload

PROBE_SHARE = 0.3  # of --seconds
HOPELESS = 0.5  # of the best peer's rate
LEAD = 1.15  # by which a peer's probe must beat another's samples to take its place
OPENED_AT_ONCE = 4


class Contest:
    def __init__(
        self,
        context: Context,
        trial: Trial,
        workload: Workload,
        systems: list[System],
        save: Callable[[], object],
    ) -> None:
        self.context, self.trial, self.workload, self.save = context, trial, workload, save
        self.plan = context.plan
        self.entrants = {s.name: Entrant(context, trial, workload, s) for s in systems}
        trial.cells = {name: Cell() for name in self.entrants}
        # A selective plan takes each point of a series once, and so its probes are whole samples.
        self.once = self.plan.selective and not trial.single
        self.seconds = self.plan.seconds * (
            min(workload.weight, 2) if self.once else workload.weight
        )

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A system's failure is its cell's alone."""
        try:
            with limited(self.entrants[name].groups, self.plan.limit_s):
                yield
        except Exception as failure:
            self.trial.cells[name].failure = cause(failure)
            say(f"  {name} failed: {cause(failure)}")

    def open(self, name: str) -> None:
        began = time.monotonic()
        with self.attempt(name):
            self.entrants[name].open()
            say(f"  {name:<15}set up  ({time.monotonic() - began:.1f} s)")

    def take(self, name: str, placement: str | None = None) -> None:
        """A probe of that placement, or a sample."""
        cell, short = self.trial.cells[name], bool(placement) and not self.once
        seconds = self.seconds
        if short:
            seconds = self.plan.seconds * PROBE_SHARE * min(self.workload.weight, 2)
        if cell.failure:
            return
        began = time.monotonic()
        with self.attempt(name):
            sample = self.entrants[name].sample(placement or cell.placement, seconds, short)
            if placement:
                cell.probes[placement] = sample
                cell.placement = max(cell.probes, key=lambda each: cell.probes[each].rate)
            else:
                cell.samples.append(sample)
            step = f"probe, {placement}" if placement else f"sample {len(cell.samples)}"
            rate = f"{number(sample.rate):>10} {self.workload.unit}/s"
            say(f"  {name:<15}{step:<14}{rate}  ({time.monotonic() - began:.1f} s)")
        if cell.failure:
            self.entrants[name].close()
        self.context.store.sweep()

    def wanted(self, name: str) -> int:
        """How many samples, as things stand. A peer's number changes with its place."""
        system, cell = self.entrants[name].system, self.trial.cells[name]
        if cell.failure or (self.once and cell.probes):
            return 0
        if self.once:
            return 1
        if system.is_peer:
            scores = {
                peer: each.rate * (LEAD if each.samples else 1)
                for peer, each in self.trial.cells.items()
                if self.entrants[peer].system.is_peer
            }
            least = max(scores.values()) * (1 if self.plan.selective else HOPELESS)
            return self.plan.repeats if scores[name] >= least else 0
        compared = system.client is Client.DANAUS or name in yardsticks(self.workload.name)
        return self.plan.repeats if compared or not self.plan.selective else 1

    def turns(self) -> Iterator[str]:
        """In rounds, each of which begins with the next system."""
        order = list(self.entrants)

        def due(name: str) -> bool:
            return len(self.trial.cells[name].samples) < self.wanted(name)

        while any(map(due, order)):
            yield from filter(due, order)
            order.append(order.pop(0))

    def run(self) -> None:
        try:
            if not self.workload.fresh:
                with ThreadPoolExecutor(OPENED_AT_ONCE) as threads:
                    list(threads.map(self.open, self.entrants))
            for name, entrant in self.entrants.items():
                for placement in entrant.placements if entrant.system.gains_by_pinning else []:
                    self.take(name, placement)
            for name in self.turns():
                self.take(name)
                self.save()
            for name, entrant in self.entrants.items():
                with self.attempt(name):
                    entrant.finish()
        finally:
            for name, entrant in self.entrants.items():
                entrant.close()
                cell = self.trial.cells[name]
                if self.once and cell.probes:
                    cell.samples = [cell.probes[cell.placement]]
