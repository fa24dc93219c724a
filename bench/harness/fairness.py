"""How three clones in one pool share Ceph: under each scheduler, by weight, and under limits."""

import argparse
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from harness.figures import Figure, report
from harness.testbed import (
    PATIENCE_S,
    Pool,
    Testbed,
    add_comparison_options,
    build,
    command,
    count,
    say,
    scratch_check,
    testbed,
)

MIB = 1 << 20
# The first two sizes are bench-clones's too.
FILE_MIB, RUN_MIB, CACHE_MIB = 256, 1 / 16, 16
SETTLE_S = 0.15
POLICIES = ("strict", "drr", "fifo")
PEER = "ceph-fuse"
WEIGHTS = (1, 2, 4)
IOPS_LIMIT, POOL_IOPS_LIMIT, BANDWIDTH_LIMIT_MIB = 300, 700, 4


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)
    parser.add_argument(
        "--depth", type=count, default=8, help="each clone's outstanding reads (default: 8)"
    )
    parser.add_argument("--window", type=count, help="for pool create (default: measured)")
    parser.add_argument(
        "--only",
        action="append",
        choices=("neighbour", "weights", "limits"),
        help="run this part alone; may be repeated",
    )
    parser.set_defaults(seconds=0.4, repeats=12)


@dataclass(frozen=True)
class Job:
    """Threads that each have one call outstanding."""

    kind: str
    threads: int
    file: Path


@dataclass
class Clients:
    """Three views of the file, and how to run a program that uses them."""

    prefix: Sequence[object]
    files: list[Path]
    pool: Pool | None = None


class Experiment:
    def __init__(self, bed: Testbed, options: argparse.Namespace) -> None:
        self.bed, self.options = bed, options
        self.cpu = min(os.sched_getaffinity(0))
        self.scattered = 0
        self.samples: dict[Figure, list[float]] = defaultdict(list)

    def note(
        self,
        name: str,
        value: float,
        unit: str,
        least: float | None = None,
        most: float | None = None,
    ) -> None:
        self.samples[Figure(name, 0, unit, least, most)].append(value)

    def figures(self) -> list[Figure]:
        return [replace(figure, value=median(each)) for figure, each in self.samples.items()]

    def pool(self, *flags: object) -> Pool:
        window = ["--window", self.options.window] if self.options.window else []
        place = ["--cpus", self.cpu, "--share-cpus", "--cache", f"{CACHE_MIB}M"]
        return self.bed.create_pool(*place, *window, *flags)

    def clones(self, pool: Pool, *flags: Sequence[object]) -> Clients:
        files = []
        for own in flags:
            root = self.bed.mount_point(f"clone-{next(self.bed.serials)}")
            layers = ["--lower", "/image", "--upper", root.name]
            command(pool.danaus, "mount", pool.name, root, *layers, *own)
            files.append(root / "file")
        return Clients(pool.exec_prefix, files, pool)

    def peer(self) -> Clients:
        """One ceph-fuse for all three, as the pool is one client."""
        prefix = ["taskset", "-c", self.cpu]
        fuse = self.bed.mount_ceph_fuse(f"--client_oc_size={CACHE_MIB * MIB}", prefix=prefix)
        return Clients(prefix, [fuse.root / "image/file"] * 3)

    def rates(self, clients: Clients, jobs: Sequence[Job], length: int) -> list[float]:
        """The calls a second that each job completed, in so many times --seconds."""
        seconds = length * self.options.seconds
        words = [self.options.build / "bench/bench-clones", SETTLE_S, seconds, self.scattered]
        words += [word for job in jobs for word in (job.kind, job.threads, job.file)]
        *rates, scattered = command(*clients.prefix, *words, timeout_s=seconds + PATIENCE_S).split()
        self.scattered = int(scattered)
        return [float(rate) for rate in rates]

    def read(self, clients: Clients, last_times: int = 1, length: int = 1) -> list[float]:
        depths = self.options.depth, self.options.depth, self.options.depth * last_times
        jobs = [Job("scatter", *each) for each in zip(depths, clients.files, strict=True)]
        return self.rates(clients, jobs, length)

    def window_note(self, name: str, clients: Clients) -> None:
        if clients.pool:
            self.note(name, clients.pool.status()["services"][0]["window"], "")

    def neighbour(self) -> None:
        systems = {
            policy: self.clones(self.pool("--scheduler", policy), (), (), ()) for policy in POLICIES
        }
        systems[PEER] = self.peer()
        for repeat in range(self.options.repeats):
            totals = {}
            # Short samples side by side, in alternating order, so that noise falls on all.
            order = -1 if repeat % 2 else 1
            for name, clients in list(systems.items())[::order]:
                calm, noisy = [self.read(clients, times) for times in (1, 3)[::order]][::order]
                totals[name] = sum(noisy)
                kept = sum(noisy[:2]) / sum(calm[:2])
                self.window_note(f"{name}: window", clients)
                self.note(f"{name}: total, equal depths", sum(calm), "op/s")
                self.note(f"{name}: total, one tripled", sum(noisy), "op/s")
                self.note(
                    f"{name}: the other two's share then", 100 * sum(noisy[:2]) / sum(noisy), "%"
                )
                self.note(
                    f"{name}: the other two keep", 100 * kept, "%", 95 if name == "drr" else None
                )
            self.note(
                "drr: total over fifo's, one tripled", 100 * totals["drr"] / totals["fifo"], "%", 95
            )

    def shares_note(self, name: str, rates: Sequence[float]) -> None:
        errors = []
        for rate, weight in zip(rates, WEIGHTS, strict=True):
            self.note(f"{name}: weight {weight}", rate, "op/s")
            errors.append(abs(rate / sum(rates) / (weight / sum(WEIGHTS)) - 1))
        self.note(f"{name}: worst error of a share", 100 * max(errors), "%", most=10)

    def weights(self) -> None:
        for policy in "drr", "strict":
            clients = self.clones(
                self.pool("--scheduler", policy), *(("--weight", weight) for weight in WEIGHTS)
            )
            for _ in range(self.options.repeats):
                self.shares_note(policy, self.read(clients, length=2))
                self.window_note(f"{policy}: window, by weight", clients)

    def limit_note(self, name: str, rate: float, limit: float, unit: str) -> None:
        self.note(name, rate, unit)
        self.note(f"{name}: error", 100 * abs(rate / limit - 1), "%", most=5)

    def limits(self) -> None:
        iops, bandwidth = ("--iops", IOPS_LIMIT), ("--bandwidth", f"{BANDWIDTH_LIMIT_MIB}M")
        limited = self.clones(self.pool(), iops, bandwidth, bandwidth)
        divided = self.clones(
            self.pool("--iops", POOL_IOPS_LIMIT), *(("--weight", weight) for weight in WEIGHTS)
        )
        for repeat in range(1 + self.options.repeats // 5):
            new = limited.files[2].with_name(f"new-{repeat}")
            jobs = [
                Job("scatter", self.options.depth, limited.files[0]),
                Job("read", 1, limited.files[1]),
                Job("write", 1, new),
            ]
            calls, *blocks = self.rates(limited, jobs, length=5)
            self.limit_note(f"--iops {IOPS_LIMIT}", calls, IOPS_LIMIT, "op/s")
            for what, rate in zip(("reading", "writing"), blocks, strict=True):
                name = f"--bandwidth {BANDWIDTH_LIMIT_MIB}M, {what}"
                self.limit_note(name, rate * RUN_MIB, BANDWIDTH_LIMIT_MIB, "MiB/s")
            command("sync", new)
            rates, name = self.read(divided, length=5), f"pool --iops {POOL_IOPS_LIMIT}"
            self.limit_note(name, sum(rates), POOL_IOPS_LIMIT, "op/s")
            self.shares_note(name, rates)


def file_write(bed: Testbed) -> None:
    with bed.scope():
        image = bed.mount_ceph_fuse().root / "image"
        image.mkdir()
        block = os.urandom(MIB)
        with (image / "file").open("wb") as file:
            for _ in range(FILE_MIB):
                file.write(block)
            file.flush()
            os.fsync(file.fileno())


def run(options: argparse.Namespace) -> None:
    scratch_check(options.scratch, ext4=False)
    build(options.build, [])
    with testbed(options) as bed:
        bed.start_cluster()
        say("writing the file")
        file_write(bed)
        experiment = Experiment(bed, options)
        if not bed.cluster.pin(options.cluster_cpus or {experiment.cpu}):
            say("the cluster is not ours, so its daemons are not pinned")
        for part in experiment.neighbour, experiment.weights, experiment.limits:
            if not options.only or part.__name__ in options.only:
                say(part.__name__)
                with bed.scope():
                    part()
        figures = experiment.figures()
    if options.json:
        pairs = zip(figures, experiment.samples.values(), strict=True)
        print(json.dumps([{**vars(figure), "samples": each} for figure, each in pairs], indent=2))
    else:
        report(figures, as_json=False)
