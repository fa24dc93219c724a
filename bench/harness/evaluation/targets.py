"""What Danaus is meant to reach, as ratios within one trial."""

from dataclasses import dataclass

from ..stats import Estimate, ratio
from .results import Results

BEST_PEER = "the best peer"


@dataclass(frozen=True)
class Target:
    workload: str
    bound: float
    over: str
    system: str = "danaus"
    metric: str = "rate"

    @property
    def at_most(self) -> bool:
        return self.metric == "cpu_us"


TARGETS = (
    Target("fileserver", 5, BEST_PEER),
    Target("webserver", 20, BEST_PEER),
    Target("seqread", 0.9, "ext4"),
    Target("write-fsync", 0.9, "libcephfs"),
    Target("write-fsync", 1, BEST_PEER),
    Target("cold-read", 0.9, "libcephfs"),
    Target("cold-read", 1, BEST_PEER),
    Target("rocksdb-put", 2, BEST_PEER),
    Target("rocksdb-get", 1, "ext4"),
    Target("untar", 5, BEST_PEER),
    Target("untar", 5, BEST_PEER, metric="durable_rate"),
    Target("create", 5, BEST_PEER),
    Target("pread", 2, "ext4"),
    Target("stat", 3, "ext4"),
    Target("open", 2, "ext4"),
    Target("pwrite", 0.8, "ext4"),
    Target("fileserver", 1 / 3, BEST_PEER, metric="cpu_us"),
)


def fuse_target(workload: str) -> Target:
    return Target(workload, 0.9, BEST_PEER, "danaus-fuse")


def yardsticks(workload: str) -> set[str]:
    return {target.over for target in TARGETS if target.workload == workload}


@dataclass(frozen=True)
class Outcome:
    target: Target
    other: str | None = None
    ours: Estimate | None = None
    theirs: Estimate | None = None
    ratio: Estimate | None = None

    def meets(self, value: float) -> bool:
        return value <= self.target.bound if self.target.at_most else value >= self.target.bound

    @property
    def verdict(self) -> str:
        if not self.ratio:
            return "not measured"
        met, ends = self.meets(self.ratio.median), (self.ratio.low, self.ratio.high)
        word = "met" if met else "missed"
        if None in ends:
            return f"{word}, by one sample"
        sure = all(self.meets(end or 0) == met for end in ends)
        return word if sure else f"{word}, within noise"


def judge(results: Results, target: Target) -> Outcome:
    if not (trial := results.single(target.workload)):
        return Outcome(target)
    other = results.best_peer(trial) if target.over == BEST_PEER else target.over
    ours, theirs = trial.cells.get(target.system), trial.cells.get(other or "")
    metric = target.metric
    if not (ours and theirs and ours.values(metric) and theirs.values(metric)):
        return Outcome(target, other)
    found = ratio(ours.values(metric), theirs.values(metric))
    return Outcome(target, other, ours.estimate(metric), theirs.estimate(metric), found)
