"""On Ceph: times resizes under the verified load, the memory they return, and loans."""

import argparse
import itertools
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from harness.figures import Figure, report
from harness.restart import Load
from harness.testbed import (
    Failure,
    Pool,
    Testbed,
    add_comparison_options,
    build,
    command,
    count,
    cpu_list,
    process_end,
    scratch_check,
    testbed,
    two_cores,
)

MIB = 1 << 20
SPIN = ("sh", "-c", "while :; do :; done")
# Says when it is ready, and runs its arguments at the first line of its input.
SLEEPER = ("sh", "-c", 'echo; read -r line; exec "$@"', "sh")
REREAD = """if 1:
    import sys
    while True:
        with open(sys.argv[1], "rb", buffering=0) as file:
            while file.read(1 << 20): pass
        print(flush=True)
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)
    parser.add_argument("--resizes", type=count, default=100, help="how many (default: 100)")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")


def start(bed: Testbed, *words: object) -> "subprocess.Popen[bytes]":
    argv = [str(word) for word in words]
    process = subprocess.Popen(
        argv, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    bed.defer(lambda: process_end(process))
    return process


def hear(process: "subprocess.Popen[bytes]") -> None:
    if not process.stdout or not process.stdout.readline():
        raise Failure(f"{process.args!r} ended early")


def time_until(condition: Callable[[], bool], what: str) -> float:
    """In ms."""
    began = time.monotonic()
    while not condition():
        if time.monotonic() - began > 30:
            raise Failure(f"gave up waiting until {what}")
        time.sleep(0.005)
    return 1000 * (time.monotonic() - began)


def resize(pool: Pool, *flags: object) -> float:
    """Returns how long the command took, in ms."""
    began = time.monotonic()
    command(pool.danaus, "pool", "resize", pool.name, *flags)
    return 1000 * (time.monotonic() - began)


def memory_used(pool: Pool) -> int:
    names = "memory.usage_in_bytes", "memory.current"
    for folder, _, files in os.walk("/sys/fs/cgroup"):
        if Path(folder).name.rpartition("-")[0] == f"danaus-{pool.name}":
            for name in set(names) & set(files):
                return int(Path(folder, name).read_text())
    raise Failure(f"pool {pool.name} has no memory cgroup")


def mount_data(bed: Testbed, pool: Pool, mib: int) -> Path:
    """Returns a file of that size, of which nothing is cached."""
    root = bed.mount_point(f"data-{next(bed.serials)}")
    flags = "--path", f"/{root.name}", "--consistency"
    command(pool.danaus, "mount", pool.name, root, *flags, "exclusive")
    command(*pool.exec_prefix, "dd", "if=/dev/zero", f"of={root}/f", "bs=1M", f"count={mib}")
    pool.umount(root)
    command(pool.danaus, "mount", pool.name, root, *flags, "immutable")
    return root / "f"


def reader(file: Path) -> list[object]:
    return [sys.executable, "-c", REREAD, file]


def resizes_measure(bed: Testbed, cores: list[int]) -> list[Figure]:
    """Each changes the cores, the memory and the cache. A reader keeps the cache full."""
    pool = bed.create_pool("--cpus", cores[0], "--memory=256M")
    rereader = start(bed, *pool.exec_prefix, *reader(mount_data(bed, pool, 96)))
    root = bed.mount_point(f"load-{next(bed.serials)}")
    command(pool.danaus, "mount", pool.name, root, "--path=/load", "--consistency=exclusive")
    load = Load(bed, bed.options.build / "tests/verified-load", pool, root)
    cpus = itertools.cycle([cpu_list(set(cores)), cores[1], cores[0]])
    sizes = itertools.cycle([(1024, 512), (128, 16), (512, 64), (192, 32)])
    times, steps = [], []
    for _ in range(bed.options.resizes):
        memory, cache = next(sizes)
        times.append(resize(pool, "--cpus", next(cpus), f"--memory={memory}M", f"--cache={cache}M"))
        steps.append(load.advance())
    load.finish()
    if rereader.poll() is not None:
        raise Failure("a call of the reader failed")
    return [
        Figure(f"a resize under load, median of {len(times)}", median(times), "ms"),
        Figure("  the slowest, with its write-back", max(times), "ms", at_most=1000),
        Figure("  the load's longest step; no call failed", max(steps), "ms"),
        Figure("  restarts of the service", pool.status()["service"]["restarts"], "", at_most=0),
    ]


def host_shared_bytes() -> int:
    return 1024 * int(Path("/proc/meminfo").read_text().partition("\nShmem:")[2].split()[0])


def memory_measure(bed: Testbed, _: list[int]) -> list[Figure]:
    pool = bed.create_pool("--memory=1G", "--cache=32M")
    file = mount_data(bed, pool, 512)
    resize(pool, "--cache=512M")
    hear(start(bed, *pool.exec_prefix, *reader(file)))
    full, shared = memory_used(pool), host_shared_bytes()
    took = resize(pool, "--cache=32M")
    returned, freed = (full - memory_used(pool)) / MIB, (shared - host_shared_bytes()) / MIB
    return [
        Figure("a full cache from 512M to 32M, under a reader", took, "ms", at_most=1000),
        Figure("  the pool's cgroup has less by then, of 480", returned, "MiB", at_least=456),
        Figure("  and the host's shared memory", freed, "MiB"),
    ]


def cores_used(processes: Sequence["subprocess.Popen[bytes]"], seconds: float) -> float:
    def run_s() -> float:
        files = (Path(f"/proc/{process.pid}/schedstat") for process in processes)
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9

    began, before = time.monotonic(), run_s()
    time.sleep(seconds)
    return (run_s() - before) / (time.monotonic() - began)


def loans_time(
    bed: Testbed, what: str, idle: Pool, waking: Sequence[object], has: Callable[[], bool]
) -> list[Figure]:
    """The daemon is new each time, since an owner that keeps waking must rest ever longer."""
    lent, recalled = [], []
    for _ in range(bed.options.repeats):
        with bed.scope():
            owner = start(bed, *idle.exec_prefix, *SLEEPER, *waking)
            hear(owner)
            start(bed, idle.danaus, "balance")
            lent.append(time_until(has, "there is a loan"))
            time.sleep(random.uniform(0.5, 0.6))
            assert owner.stdin
            owner.stdin.write(b"\n")
            recalled.append(time_until(lambda: not has(), "the loan has ended"))
    return [
        Figure(f"{what} is lent, after balance starts", median(lent), "ms"),
        Figure("  taken back after the owner wakes, median", median(recalled), "ms"),
        Figure("  at worst", max(recalled), "ms", at_most=1000),
    ]


def lapse_time(daemon: "subprocess.Popen[bytes]", has: Callable[[], bool]) -> Figure:
    daemon.kill()
    return Figure("  after balance is killed", time_until(lambda: not has(), "it lapses"), "ms")


def core_loans_measure(bed: Testbed, cores: list[int]) -> list[Figure]:
    busy = bed.create_pool("--cpus", cores[0], "--max-cpus=2")
    idle = bed.create_pool("--cpus", cores[1])
    spinners = [start(bed, *busy.exec_prefix, *SPIN) for _ in range(4)]

    def has_core() -> bool:
        return cores[1] in os.sched_getaffinity(spinners[0].pid)

    time_until(lambda: not has_core(), "the program is in its pool")
    alone = cores_used(spinners, bed.options.seconds)
    figures = loans_time(bed, "a core", idle, SPIN, has_core)
    daemon = start(bed, bed.danaus, "balance")
    time_until(has_core, "there is a loan")
    gain = cores_used(spinners, bed.options.seconds) / alone
    lapse = lapse_time(daemon, has_core)
    return [*figures, lapse, Figure("  the borrower's CPU time, against no loan", gain, "x")]


def cache_loans_measure(bed: Testbed, cores: list[int]) -> list[Figure]:
    """A loan has ended when the borrower's budget and content are both back within its own."""
    busy = bed.create_pool("--cpus", cores[0], "--memory=512M", "--cache=32M", "--max-cache=128M")
    idle = bed.create_pool("--cpus", cores[1], "--cache=128M")
    waking = reader(mount_data(bed, idle, 64))
    start(bed, *busy.exec_prefix, *reader(mount_data(bed, busy, 96)))

    def has_cache() -> bool:
        cache = busy.status()["cache"]
        return bool(max(cache["budget_bytes"], cache["used_bytes"]) > 32 * MIB)

    figures = loans_time(bed, "cache", idle, waking, has_cache)
    daemon = start(bed, bed.danaus, "balance")
    time_until(
        lambda: int(busy.status()["cache"]["used_bytes"]) >= 96 * MIB, "the whole file is cached"
    )
    return [*figures, lapse_time(daemon, has_cache)]


PARTS = {
    "resizes": resizes_measure,
    "memory": memory_measure,
    "core-loans": core_loans_measure,
    "cache-loans": cache_loans_measure,
}


def run(options: argparse.Namespace) -> None:
    cores = two_cores()
    scratch_check(options.scratch, ext4=False)
    build(options.build, [])
    figures = []
    with testbed(options) as bed:
        bed.start_cluster()
        for part in dict.fromkeys(options.parts):
            with bed.scope():
                figures += PARTS[part](bed, cores)
        report(figures, options.json)
