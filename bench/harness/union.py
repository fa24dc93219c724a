"""What a union costs: appending to a large lower file, many clones reading one, huge folders."""

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.figures import Figure, medians, report
from harness.testbed import (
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
PARTS = ("append", "read", "folder")
LONG_S = 1800
TRIM_S = 11


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)
    parser.add_argument("--mib", type=count, default=2048, help="the file's size (default: 2048)")
    parser.add_argument("--clones", type=count, default=32, help="its readers (default: 32)")
    parser.add_argument(
        "--entries", type=count, default=100_000, help="of the large folder (default: 100000)"
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="only these")


class Run:
    def __init__(self, bed: Testbed, options: argparse.Namespace) -> None:
        self.bed, self.options = bed, options
        self.program = options.build / "bench/bench-job"
        self.local = bed.folder("local")
        bed.start_cluster()
        self.ceph = bed.mount_ceph_fuse().root
        for backend in self.local, self.ceph:
            (backend / "image").mkdir()
            if {"append", "read"} & set(options.parts):
                say(f"writing the file in {backend}")
                self.job([], "fill", backend / "image/file", options.mib)

    def job(self, prefix: list[object], *words: object) -> float:
        return float(command(*prefix, self.program, *words, timeout_s=LONG_S))

    def pools(self) -> dict[str, tuple[Pool, Path]]:
        return {
            "dir": (self.bed.create_pool(directory=self.local), self.local),
            "ceph": (self.bed.create_pool(), self.ceph),
        }

    def append(self) -> list[Figure]:
        stored: list[float] = []

        def on_overlayfs() -> float:
            root = self.bed.mount_overlay(self.local / "image")
            took_ns = self.job([], "append", root / "file")
            (root / "file").unlink()
            command("umount", root)
            return took_ns

        def on(pool: Pool, backend: Path) -> Callable[[], float]:
            def sample() -> float:
                before = pool.status()["cache"]["flushed_bytes"]
                root = self.bed.mount_union(pool, "/image")
                took_ns = self.job(pool.exec_prefix, "append", root / "file")
                pool.umount(root)
                stored.append(pool.status()["cache"]["flushed_bytes"] - before)
                # CephFS derives a file's blocks from its size, holes and all.
                if backend == self.local:
                    stored.append(int(command("du", "-sB1", backend / root.name).split()[0]))
                return took_ns

            return sample

        pools = self.pools()
        peer, *ours = medians(self.options.repeats, on_overlayfs, *(on(*p) for p in pools.values()))
        figures = [Figure("append 1 MiB: overlayfs on ext4", peer / 1e6, "ms")]
        for name, took_ns in zip(pools, ours, strict=True):
            figures += [
                Figure(f"append 1 MiB: Danaus on {name}", took_ns / 1e6, "ms"),
                Figure("  faster than overlayfs by", peer / took_ns, "x", at_least=20),
            ]
        return [
            *figures,
            Figure("  stored in the upper layer", max(stored) / MIB, "MiB", at_most=8),
        ]

    def read(self) -> list[Figure]:
        mib, clones = self.options.mib, self.options.clones
        pool = self.bed.create_pool("--memory", f"{4 * mib + 512}M", "--cache", f"{2 * mib + 16}M")
        roots = [self.bed.mount_union(pool, "/image") for _ in range(clones)]
        with ThreadPoolExecutor(clones) as readers:
            took = readers.map(lambda r: self.job(pool.exec_prefix, "read", r / "file", mib), roots)
            slowest_ns = max(took)
        status = pool.status()
        fetched = status["cache"]["fetched_bytes"] / MIB
        held = peak_memory_bytes(status["service"]["pid"]) / MIB
        pool.destroy()
        return [
            Figure(f"{clones} clones read {mib} MiB, cold", slowest_ns / 1e9, "s"),
            Figure("  fetched from Ceph, over the file's size", fetched / mib, "x", at_most=1.001),
            Figure("  the pool's peak memory, over the same", held / mib, "x", at_most=1.1),
        ]

    def folder(self) -> list[Figure]:
        figures: list[Figure] = []
        large = self.options.entries
        small = max(large // 10, 1)
        for name, (pool, _) in self.pools().items():
            root = self.bed.mount_union(pool, "/image")
            pid = pool.status()["service"]["pid"]
            say(f"folders on {name}")
            small_ns = self.job(pool.exec_prefix, "folder", root / "small", small)
            descriptors, memory = footprint(pid)
            large_ns = self.job(pool.exec_prefix, "folder", root / "large", large)
            descriptors_after, memory_after = footprint(pid)
            pool.destroy()
            figures += [
                Figure(f"list and remove, per entry of {small}, on {name}", small_ns / 1e3, "us"),
                Figure(f"  per entry of {large}, over that", large_ns / small_ns, "x", at_most=1.5),
                Figure("  the service's descriptors before", descriptors, ""),
                Figure("  and after", descriptors_after, ""),
                Figure("  its memory before", memory / MIB, "MiB"),
                Figure("  and after", memory_after / MIB, "MiB"),
            ]
        return figures


def footprint(pid: int) -> tuple[int, int]:
    """The service's open descriptors and resident bytes, once it has trimmed its heap."""
    time.sleep(TRIM_S)
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return len(os.listdir(f"/proc/{pid}/fd")), pages * os.sysconf("SC_PAGE_SIZE")


def peak_memory_bytes(pid: int) -> int:
    """Of the process's cgroup: so with its programs, their page tables and the kernel's caches."""
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    groups = {controllers: path for _, controllers, path in lines}
    if "memory" in groups:
        peak = f"/sys/fs/cgroup/memory{groups['memory']}/memory.max_usage_in_bytes"
    else:
        peak = f"/sys/fs/cgroup{groups['']}/memory.peak"
    return int(Path(peak).read_text())


def run(options: argparse.Namespace) -> None:
    scratch_check(options.scratch, ext4=True)
    build(options.build, [])
    with testbed(options) as bed:
        benchmark = Run(bed, options)
        parts = {"append": benchmark.append, "read": benchmark.read, "folder": benchmark.folder}
        report([figure for part in options.parts for figure in parts[part]()], options.json)
