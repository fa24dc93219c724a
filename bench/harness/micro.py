"""Single calls, warm, on Danaus (a union over Ceph), ext4 and ceph-fuse, in one interleaved run."""

import argparse
import json
import os
import platform
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from harness.testbed import (
    PATIENCE_S,
    CephFuse,
    Testbed,
    add_comparison_options,
    build,
    command,
    cpu_list,
    say,
    scratch_check,
    testbed,
)

SYSTEMS = ("danaus", "ext4", "ceph-fuse")


@dataclass(frozen=True)
class Operation:
    name: str
    call: str  # as bench-micro knows it
    targets: dict[str, float]  # Danaus's rate, as a multiple of each peer's
    threads: int = 1
    one_core: bool = False


OPERATIONS = (
    Operation("pread-4k", "pread-4k", {"ext4": 1.5}),
    Operation("pread-4k-2-threads", "pread-4k", {"ext4": 1.5}, threads=2),
    Operation("pread-1m", "pread-1m", {"ext4": 0.9}),
    Operation("stat", "stat", {"ext4": 2}),
    Operation("stat-absent", "stat-absent", {"ext4": 2}),
    Operation("open-read-close", "open", {"ext4": 1.5}),
    Operation("pwrite-4k", "pwrite-4k", {"ext4": 0.5, "ceph-fuse": 20}),
    Operation("pwrite-4k-one-core", "pwrite-4k", {"ext4": 0.15}, one_core=True),
    Operation("create-write-unlink", "create", {"ceph-fuse": 4}),
)


@dataclass
class Setting:
    """One way to run a system: on all cores, or with its server and the program on one."""

    system: str
    folder: Path
    cpus: set[int]
    prefix: list[object] = field(default_factory=list)
    daemon: CephFuse | None = None

    @property
    def placement(self) -> str:
        return "pinned" if len(self.cpus) == 1 else "free"

    def suits(self, operation: Operation, cores: int) -> bool:
        if len(self.cpus) == 1 and (operation.one_core or cores == 1):
            return True
        if len(self.cpus) == 1:
            # Only ceph-fuse gains by pinning, and it is given the better of the two.
            return self.system == "ceph-fuse" and operation.threads == 1
        return not operation.one_core

    def sample_us(self, program: Path, operation: Operation, seconds: float) -> float:
        if self.daemon:
            self.daemon.confine(self.cpus)
        output = command(
            *("taskset", "-c", cpu_list(self.cpus), *self.prefix),
            *(program, operation.call, self.folder, operation.threads, seconds),
            timeout_s=seconds + PATIENCE_S,
        )
        return float(output) / 1000


# By system, and then by placement.
Samples = dict[str, dict[str, list[float]]]


def add_options(parser: argparse.ArgumentParser) -> None:
    names = [operation.name for operation in OPERATIONS]
    add_comparison_options(parser)
    parser.add_argument(
        "--operations",
        nargs="+",
        choices=names,
        default=names,
        metavar="NAME",
        help=f"only these, of: {', '.join(names)}",
    )
    parser.add_argument(
        "--systems",
        nargs="+",
        choices=SYSTEMS,
        default=SYSTEMS,
        metavar="NAME",
        help=f"only these, of: {', '.join(SYSTEMS)}",
    )


def settings_make(bed: Testbed, systems: list[str], program: Path) -> list[Setting]:
    cpus = os.sched_getaffinity(0)
    placements = [cpus, {min(cpus)}] if len(cpus) > 1 else [cpus]
    settings: list[Setting] = []

    def prepared(folder: Path) -> Path:
        say(f"writing the files in {folder}")
        folder.mkdir()
        command(program, "prepare", folder)
        return folder

    if "ext4" in systems:
        folder = prepared(bed.scratch / "ext4")
        settings += [Setting("ext4", folder, place) for place in placements]
    if systems == ["ext4"]:
        return settings
    bed.start_cluster()
    fuse = bed.mount_ceph_fuse()
    if "ceph-fuse" in systems:
        folder = prepared(fuse.root / "plain")
        settings += [Setting("ceph-fuse", folder, place, daemon=fuse) for place in placements]
    if "danaus" in systems:
        prepared(fuse.root / "lower")
        say("starting Danaus")
        for place in placements:
            pool = bed.create_pool("--cpus", cpu_list(place), "--share-cpus")
            root = bed.mount_union(pool, "/lower")
            settings.append(Setting("danaus", root, place, pool.exec_prefix))
    return settings


def measure(
    settings: list[Setting], operation: Operation, program: Path, seconds: float, repeats: int
) -> Samples:
    """The systems take turns, in a rotating order, so that noise and leftovers fall on all."""
    cores = len(os.sched_getaffinity(0))
    turns = [setting for setting in settings if setting.suits(operation, cores)]
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for repeat in range(repeats):
        say(f"{operation.name}, {repeat + 1} of {repeats}")
        for setting in turns:
            sample = setting.sample_us(program, operation, seconds)
            samples[setting.system][setting.placement].append(round(sample, 4))
        turns.append(turns.pop(0))
    return samples


def summarise(operation: Operation, samples: Samples) -> dict[str, Any]:
    us: dict[str, float] = {
        system: min(median(taken) for taken in placed.values())
        for system, placed in samples.items()
    }
    ratios = {
        peer: us[peer] / us["danaus"] for peer in SYSTEMS[1:] if peer in us and "danaus" in us
    }
    targets = [
        {"peer": peer, "at_least": least, "met": ratios[peer] >= least if peer in ratios else None}
        for peer, least in operation.targets.items()
    ]
    return {
        "operation": operation.name,
        "median_us": us,
        "ratios": ratios,
        "targets": targets,
        "samples_us": samples,
    }


def table_print(report: dict[str, Any]) -> None:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:,.{2 if value < 100 else 0}f}"

    def line(name: str, cells: list[str], targets: str) -> None:
        print(f"{name:<20}{''.join(f'{text:>12}' for text in cells)}  {targets}")

    verdicts = {True: "met", False: "short", None: "not measured"}
    print(
        f"Microseconds per call in each thread: the median of {report['repeats']} samples of "
        f"{report['seconds']:g} s, on {report['cores']} cores.\n"
        "ceph-fuse has the better of free and pinned to the program's core. "
        "x is Danaus's rate over the peer's.\n"
    )
    line("", [*SYSTEMS, *(f"x {peer}" for peer in SYSTEMS[1:])], "target")
    for row in report["results"]:
        cells = [cell(row["median_us"].get(system)) for system in SYSTEMS]
        cells += [cell(row["ratios"].get(peer)) for peer in SYSTEMS[1:]]
        targets = (f"{t['at_least']:g}x {t['peer']}: {verdicts[t['met']]}" for t in row["targets"])
        line(row["operation"], cells, "; ".join(targets))


def run(options: argparse.Namespace) -> None:
    systems = sorted(set(options.systems))
    program = options.build / "bench/bench-micro"
    scratch_check(options.scratch, ext4="ext4" in systems)
    build(options.build, [] if "danaus" in systems else [program.name])
    with testbed(options) as bed:
        settings = settings_make(bed, systems, program)
        results = [
            summarise(each, measure(settings, each, program, options.seconds, options.repeats))
            for each in OPERATIONS
            if each.name in options.operations
        ]
        report = {
            "kernel": platform.release(),
            "cores": len(os.sched_getaffinity(0)),
            "seconds": options.seconds,
            "repeats": options.repeats,
            "results": results,
        }
        if options.json:
            print(json.dumps(report, indent=2))
        else:
            table_print(report)
