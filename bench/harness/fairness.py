"""How three clones in one pool share Ceph: under each scheduler, by weight, and under limits."""

import argparse
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from harness.figures import Figure, report
from harness.testbed import (
    PATIENCE_S,
    Failure,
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
# Random reads of a file so much larger than the cache nearly all reach Ceph.
FILE_MIB, CACHE_MIB = 256, 16
RAMP_MS = 500
POLICIES = ("drr", "strict", "fifo")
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
    parser.set_defaults(seconds=2.0, repeats=3)


@dataclass(frozen=True)
class Job:
    """Threads that each have one call outstanding."""

    file: Path
    threads: int
    pattern: str = "randread"
    block_bytes: int = 4096
    offset_mib: int = 0


@dataclass
class Clients:
    """Three views of the file, and how to run a program that uses them."""

    prefix: Sequence[object]
    files: list[Path]
    pool: Pool | None = None

    def rates(self, jobs: Sequence[Job], seconds: float) -> list[float]:
        """The calls a second that each job's program completed."""
        words = ["fio", "--output-format=json", "--thread", "--ioengine=psync", "--direct=1"]
        words += ["--time_based", f"--runtime={seconds * 1000:.0f}ms", f"--ramp_time={RAMP_MS}ms"]
        words += ["--randrepeat=0", "--norandommap", "--group_reporting"]
        words += [
            "--invalidate=0",
            "--fallocate=none",
            "--disk_util=0",
            "--clocksource=clock_gettime",
        ]
        for number, job in enumerate(jobs):
            words += [f"--name={number}", "--new_group", f"--filename={job.file}"]
            words += [f"--numjobs={job.threads}", f"--rw={job.pattern}", f"--bs={job.block_bytes}"]
            words += [f"--offset={job.offset_mib}M", f"--size={FILE_MIB - job.offset_mib}M"]
        output = command(*self.prefix, *words, timeout_s=seconds + PATIENCE_S)
        groups = json.loads(output[output.index("{") :])["jobs"]
        return [group["read"]["iops"] + group["write"]["iops"] for group in groups]


class Experiment:
    def __init__(self, bed: Testbed, options: argparse.Namespace) -> None:
        self.bed, self.options = bed, options
        self.cpu = min(os.sched_getaffinity(0))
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

    def read(self, clients: Clients, last_times: int = 1) -> list[float]:
        depths = self.options.depth, self.options.depth, self.options.depth * last_times
        jobs = [Job(file, depth) for file, depth in zip(clients.files, depths, strict=True)]
        return clients.rates(jobs, self.options.seconds)

    def window_note(self, name: str, clients: Clients) -> None:
        if clients.pool:
            self.note(name, clients.pool.status()["services"][0]["window"], "")

    def neighbour(self) -> None:
        systems = {
            policy: self.clones(self.pool("--scheduler", policy), (), (), ()) for policy in POLICIES
        }
        systems[PEER] = self.peer()
        for _ in range(self.options.repeats):
            totals = {}
            for name, clients in systems.items():
                calm, noisy = self.read(clients), self.read(clients, last_times=3)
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
                self.shares_note(policy, self.read(clients))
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
        block_bytes = MIB // 16
        for repeat in range(self.options.repeats):
            new = limited.files[2].with_name(f"new-{next(self.bed.serials)}")
            with new.open("wb") as file:
                file.truncate(FILE_MIB * MIB)
            jobs = [
                Job(limited.files[0], self.options.depth),
                Job(limited.files[1], 1, "read", block_bytes, repeat * 2 * CACHE_MIB % FILE_MIB),
                Job(new, 1, "write", block_bytes),
            ]
            calls, *blocks = limited.rates(jobs, self.options.seconds)
            self.limit_note(f"--iops {IOPS_LIMIT}", calls, IOPS_LIMIT, "op/s")
            for what, rate in zip(("reading", "writing"), blocks, strict=True):
                name = f"--bandwidth {BANDWIDTH_LIMIT_MIB}M, {what}"
                self.limit_note(name, rate * block_bytes / MIB, BANDWIDTH_LIMIT_MIB, "MiB/s")
            new.unlink()
            rates, name = self.read(divided), f"pool --iops {POOL_IOPS_LIMIT}"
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
    if not shutil.which("fio"):
        raise Failure("fio is missing; install the package of that name")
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
