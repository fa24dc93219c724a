"""Reads of a file that nobody is writing, on a shared mount of Ceph and on ext4."""

import argparse
from functools import partial
from pathlib import Path

from harness.figures import Figure, medians, report
from harness.testbed import (
    PATIENCE_S,
    add_comparison_options,
    build,
    command,
    say,
    scratch_check,
    testbed,
)

# The call as bench-micro knows it, its threads, and the least rate over ext4's.
READS = {
    "pread 4 KiB": ("pread-4k", 1, 1.5),
    "pread 4 KiB, two threads": ("pread-4k", 2, 1.5),
    "pread 1 MiB": ("pread-1m", 1, None),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)


def sample_us(
    program: list[object], call: str, folder: Path, threads: int, seconds: float
) -> float:
    output = command(*program, call, folder, threads, seconds, timeout_s=seconds + PATIENCE_S)
    return float(output) / 1000


def run(options: argparse.Namespace) -> None:
    program = options.build / "bench/bench-micro"
    scratch_check(options.scratch, ext4=True)
    build(options.build, [])
    with testbed(options) as bed:
        bed.start_cluster()
        ext4, fuse = bed.folder("ext4"), bed.mount_ceph_fuse()
        say("writing the files")
        for folder in ext4, fuse.root:
            command(program, "prepare", folder)
        pool, shared = bed.create_pool(), bed.mount_point("shared")
        command(pool.danaus, "mount", pool.name, shared, "--consistency", "shared")
        figures = []
        for name, (call, threads, least) in READS.items():
            say(name)
            ours, theirs = medians(
                options.repeats,
                partial(
                    sample_us, [*pool.exec_prefix, program], call, shared, threads, options.seconds
                ),
                partial(sample_us, [program], call, ext4, threads, options.seconds),
            )
            figures += [
                Figure(f"{name}, shared mount", ours, "us"),
                Figure(f"{name}, ext4", theirs, "us"),
                Figure(f"{name}, rate over ext4's", theirs / ours, "x", at_least=least),
            ]
        report(figures, options.json)
