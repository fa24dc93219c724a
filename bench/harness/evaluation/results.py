"""What a run has measured so far, and its JSON form. Everything printed is made from this alone."""

import json
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from ..stats import Estimate, estimate
from ..testbed import Failure

FORMAT = 1


def cause(failure: Exception) -> str:
    """Even a fault of the harness costs only a cell. Its traceback is all that explains it."""
    if isinstance(failure, Failure | OSError):
        return str(failure)
    return "".join(traceback.format_exception(failure)).rstrip()


@dataclass(frozen=True)
class Sample:
    amount: float  # in the workload's unit
    seconds: float
    span_seconds: float  # with the programs' start and end
    durable_seconds: float | None
    p50_us: float | None
    p99_us: float | None
    own_cpu_s: float  # programs and daemons, in user and kernel mode, until all is written back
    kernel_cpu_s: float  # the kernel's threads, meanwhile
    cluster_cpu_s: float | None
    switches: int
    peak_bytes: int | None
    settled: bool

    @property
    def rate(self) -> float:
        return self.amount / self.seconds


METRICS: dict[str, Callable[[Sample], float | None]] = {
    "rate": lambda s: s.rate,
    "span_rate": lambda s: s.amount / s.span_seconds,
    "durable_rate": lambda s: s.durable_seconds and s.amount / s.durable_seconds,
    "p50_us": lambda s: s.p50_us,
    "p99_us": lambda s: s.p99_us,
    "cpu_us": lambda s: 1e6 * (s.own_cpu_s + s.kernel_cpu_s) / s.amount,
    "cluster_cpu_us": lambda s: s.cluster_cpu_s and 1e6 * s.cluster_cpu_s / s.amount,
    "switches": lambda s: s.switches / s.amount,
    "peak_mib": lambda s: s.peak_bytes and s.peak_bytes / 2**20,
}


@dataclass
class Cell:
    """One system in one trial."""

    placement: str = "free"
    probes: dict[str, Sample] = field(default_factory=dict)  # by placement
    samples: list[Sample] = field(default_factory=list)
    failure: str | None = None

    @property
    def shown(self) -> list[Sample]:
        """One that went no further than its probes is known by the better of them."""
        if self.failure:
            return []
        return self.samples or ([self.probes[self.placement]] if self.probes else [])

    @property
    def rate(self) -> float:
        return median(self.values("rate") or [0])

    def values(self, metric: str) -> list[float]:
        return [value for value in map(METRICS[metric], self.shown) if value is not None]

    def estimate(self, metric: str) -> Estimate | None:
        return estimate(values) if (values := self.values(metric)) else None


@dataclass
class Trial:
    """One workload at one scale."""

    workload: str
    pools: int = 1
    clones: int = 1
    cells: dict[str, Cell] = field(default_factory=dict)
    failure: str | None = None
    took_s: float = 0

    @property
    def single(self) -> bool:
        return self.pools == self.clones == 1


@dataclass
class Results:
    run: dict[str, Any]  # the command, the host and the settings
    systems: dict[str, dict[str, Any]]  # title, consistency, peer, obstacle
    workloads: dict[str, dict[str, Any]]  # title, unit
    trials: list[Trial] = field(default_factory=list)
    costs: dict[str, dict[str, Any]] = field(default_factory=dict)

    def single(self, workload: str) -> Trial | None:
        return next((t for t in self.trials if t.workload == workload and t.single), None)

    def series(self, workload: str, axis: str) -> dict[int, Trial]:
        """By the number of pools, or of clones. Empty unless there is more than the single one."""
        other = "clones" if axis == "pools" else "pools"
        trials = [t for t in self.trials if t.workload == workload and getattr(t, other) == 1]
        found = {getattr(trial, axis): trial for trial in trials}
        return dict(sorted(found.items())) if set(found) - {1} else {}

    def best_peer(self, trial: Trial) -> str | None:
        """The fastest of those that were sampled most, since one short probe proves little."""
        peers = {n: c for n, c in trial.cells.items() if self.systems[n]["peer"] and c.shown}
        ranks = [(len(cell.samples), cell.rate, name) for name, cell in peers.items()]
        return max(ranks)[2] if ranks else None

    @property
    def failed(self) -> bool:
        cells = [cell for trial in self.trials for cell in trial.cells.values()]
        costs = any(cost.get("failure") for cost in self.costs.values())
        return costs or any(cell.failure for cell in cells) or any(t.failure for t in self.trials)

    def to_json(self) -> str:
        whole: Any = {"format": FORMAT, **asdict(self)}
        for trial, written in zip(self.trials, whole["trials"], strict=True):
            for name, cell in trial.cells.items():
                found = {metric: cell.estimate(metric) for metric in METRICS}
                written["cells"][name]["estimates"] = {m: asdict(e) for m, e in found.items() if e}
        return json.dumps(whole, separators=(",", ":")) + "\n"

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        partial.write_text(self.to_json())
        partial.replace(path)

    @staticmethod
    def load(path: Path) -> "Results":
        def cell(read: Any) -> Cell:
            probes = {placement: Sample(**probe) for placement, probe in read["probes"].items()}
            samples = [Sample(**sample) for sample in read["samples"]]
            return Cell(read["placement"], probes, samples, read["failure"])

        try:
            read = json.loads(path.read_text())
            if read["format"] != FORMAT:
                raise Failure(f"{path} has format {read['format']}, and this reads {FORMAT}")
            for trial in read["trials"]:
                trial["cells"] = {name: cell(each) for name, each in trial["cells"].items()}
            trials = [Trial(**trial) for trial in read["trials"]]
            return Results(read["run"], read["systems"], read["workloads"], trials, read["costs"])
        except (ValueError, KeyError, TypeError, AttributeError) as failure:
            raise Failure(f"{path} is not the results of bench/run: {failure!r}") from None
