"""What libdanaus's shared buffers and batches gain."""

import argparse
from functools import partial
from pathlib import Path

from harness.figures import Figure, medians, report
from harness.testbed import Pool, add_comparison_options, build, command, scratch_check, testbed


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)


def run(options: argparse.Namespace) -> None:
    def job(pool: Pool, *words: object) -> float:
        program = options.build / "bench/bench-linked"
        return float(command(*pool.exec_prefix, "env", "-u", "LD_PRELOAD", program, *words))

    def mount(pool: Pool, consistency: str) -> Path:
        point = bed.scratch / f"{pool.name}-{consistency}"
        flags = ["--no-fuse", "--path", consistency, "--consistency", consistency]
        command(pool.danaus, "mount", pool.name, point, *flags)
        return point / "file"

    def compare(name: str, gain: str, pool: Pool, words: list[object], *ways: list[object]) -> None:
        before, after = medians(options.repeats, *(partial(job, pool, *words, *w) for w in ways))
        figures.extend([Figure(name, before, "MB/s"), Figure(f"  {gain}", after / before, "x")])

    figures: list[Figure] = []
    scratch_check(options.scratch, ext4=False)
    build(options.build, [])
    with testbed(options) as bed:
        local = bed.create_pool("--cache", "512M", directory=bed.folder("backend"))
        cached = mount(local, "exclusive")
        job(local, "write", cached, 128, 1024, 0, "plain")
        for kib in 4, 64, 1024:
            name, words = f"overwrite cached data, {kib} KiB a call", ["write", cached, 128, kib, 0]
            compare(name, "from a shared buffer", local, words, ["plain"], ["shared"])

        bed.start_cluster()
        ceph = bed.create_pool()
        remote = mount(ceph, "shared")
        job(ceph, "write", remote, 16, 1024, 0, "plain")
        # While another client may write the file, the pool caches none of it.
        with (bed.mount_ceph_fuse().root / "shared/file").open("r+b"):
            for action in "read", "write":
                name = f"{action} on Ceph, shared mount, 64 KiB a call"
                words = [action, remote, 16, 64]
                compare(name, "in a batch of 16", ceph, words, [0, "plain"], [16, "plain"])
        report(figures, options.json)
