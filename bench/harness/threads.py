"""Total throughput of 2, 16 and 64 threads or processes on two cores, with ext4 and ceph-fuse."""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.figures import Figure, medians, report
from harness.testbed import (
    PATIENCE_S,
    Failure,
    Testbed,
    add_comparison_options,
    build,
    command,
    cpu_list,
    say,
    scratch_check,
    testbed,
    two_cores,
)

OPERATIONS = ("pread", "stat", "open", "pwrite", "pwrite-one-file", "create", "mix")
SYSTEMS = ("danaus", "ext4", "ceph-fuse")
KINDS = ("threads", "processes")
COUNTS = (2, 16, 64)
LEAST = 0.8  # of the rate with two


@dataclass(frozen=True)
class Setting:
    prefix: list[object]
    folder: Path


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)
    parser.set_defaults(seconds=0.25, repeats=3)
    parser.epilog = (
        "Here a sample lasts 0.25 s by default, and there are three. "
        "The peers run the mix alone, unless --operation is given."
    )
    for flag, choices in ("--operation", OPERATIONS), ("--system", SYSTEMS), ("--kind", KINDS):
        parser.add_argument(
            flag, action="append", choices=choices, help="only this; may be repeated"
        )


def settings_make(bed: Testbed, program: Path, cpus: set[int]) -> dict[str, Setting]:
    pinned: list[object] = ["taskset", "-c", cpu_list(cpus)]
    bed.start_cluster()
    ext4, fuse = bed.folder("ext4"), bed.mount_ceph_fuse(prefix=pinned)
    say("writing the files")
    for folder in ext4, fuse.root / "lower", fuse.root / "peer":
        folder.mkdir(exist_ok=True)
        command(program, "prepare", folder)
    command("sync", "-f", fuse.root)
    pool = bed.create_pool("--cpus", cpu_list(cpus))
    return {
        "danaus": Setting([*pinned, *pool.exec_prefix], bed.mount_union(pool, "lower")),
        "ext4": Setting(pinned, ext4),
        "ceph-fuse": Setting(pinned, fuse.root / "peer"),
    }


def rate(words: list[object], count: int, seconds: float) -> float:
    return float(command(*words, count, seconds, timeout_s=seconds + PATIENCE_S))


def figures_of(name: str, rates: list[float], least: float | None) -> list[Figure]:
    if not rates[0]:
        raise Failure(f"{name}: no operation ended within a sample; raise --seconds")
    return [Figure(f"{name}, {COUNTS[0]}", rates[0] / 1000, "k/s")] + [
        Figure(f"{name}, {count} over {COUNTS[0]}", many / rates[0], "x", at_least=least)
        for count, many in zip(COUNTS[1:], rates[1:], strict=True)
    ]


def run(options: argparse.Namespace) -> None:
    program = options.build / "bench/bench-threads"
    cpus = set(two_cores())
    scratch_check(options.scratch, ext4=True)
    build(options.build, [])
    figures = []
    with testbed(options) as bed:
        settings = settings_make(bed, program, cpus)
        for system in options.system or SYSTEMS:
            setting, ours = settings[system], system == "danaus"
            for operation in options.operation or (OPERATIONS if ours else ["mix"]):
                for kind in options.kind or KINDS:
                    say(name := f"{system}, {operation}, {kind}")
                    words = [*setting.prefix, program, operation, setting.folder, kind]
                    samplers = [partial(rate, words, count, options.seconds) for count in COUNTS]
                    rates = medians(options.repeats, *samplers)
                    figures += figures_of(name, rates, LEAST if ours else None)
    report(figures, options.json)
