"""How long programs pause when the service is killed or replaced, and how fast a pool starts."""

import argparse
import os
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness.figures import Figure, report
from harness.testbed import (
    Failure,
    Pool,
    Testbed,
    add_comparison_options,
    build,
    command,
    count,
    process_end,
    scratch_check,
    testbed,
)

PAUSE_US = 1000


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)
    parser.add_argument("--kills", type=count, default=200, help="on each backend (default: 200)")


class Load:
    """The end-to-end tests' verified load, with one worker on the ring and one on FUSE."""

    def __init__(self, bed: Testbed, program: Path, pool: Pool, root: Path) -> None:
        self.program, self.root = program, root
        self.workers: list[subprocess.Popen[bytes]] = []
        prefixes: list[list[object]] = [pool.exec_prefix, []]
        for number, prefix in enumerate(prefixes):
            (root / f"image-{number}-0").write_bytes(b"i" * (1 << 18))
            argv = [str(word) for word in (*prefix, program, "run", root, number, PAUSE_US)]
            self.workers.append(
                subprocess.Popen(argv, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
        bed.defer(lambda: list(map(process_end, self.workers)))

    def advance(self) -> float:
        """Waits for a step of every activity. Returns the longest since the last call, in ms."""
        answers = []
        for worker in self.workers:
            assert worker.stdin and worker.stdout
            worker.stdin.write(b"\n")
            answers.append(worker.stdout.readline())
        if not all(answers):
            raise Failure("a call of the load failed")
        return 1000 * max(map(float, answers))

    def longest_step(self, event: Callable[[], object]) -> float:
        time.sleep(random.uniform(0, 0.1))
        self.advance()
        event()
        return self.advance()

    def finish(self) -> None:
        for worker in self.workers:
            worker.communicate()
            if worker.returncode:
                raise Failure("a call of the load failed")
        command(self.program, "check", self.root)


def start_time(bed: Testbed, pool: Pool) -> float:
    os.kill(pool.status()["supervisor"]["pid"], signal.SIGKILL)
    shutil.rmtree(bed.scratch / "run" / pool.name)
    while "running" in command(pool.danaus, "pool", "list"):
        time.sleep(0.01)
    began = time.monotonic()
    command(pool.danaus, "pool", "start", pool.name)
    return time.monotonic() - began


def measure(bed: Testbed, pool: Pool, backend: str, options: argparse.Namespace) -> list[Figure]:
    lower = bed.mount_point(f"lower-{backend}")
    command(pool.danaus, "mount", pool.name, lower, "--path", "/lower")
    pool.umount(lower)
    load = Load(bed, options.build / "tests/verified-load", pool, bed.mount_union(pool, "/lower"))

    def kill() -> None:
        os.kill(pool.status()["service"]["pid"], signal.SIGKILL)

    def restart() -> None:
        command(pool.danaus, "pool", "restart", pool.name)

    calm = [load.longest_step(lambda: None) for _ in range(options.kills)]
    kills = [load.longest_step(kill) for _ in range(options.kills)]
    restarts = [load.longest_step(restart) for _ in range(options.repeats)]
    load.finish()
    target = 500 if backend == "Ceph" else None
    figures = [
        Figure(f"{backend}: longest step, undisturbed", median(calm), "ms"),
        Figure("  the worst of those", max(calm), "ms"),
        Figure(f"  across a kill, median of {len(kills)}", median(kills), "ms", at_most=target),
        Figure("  across the worst of them", max(kills), "ms"),
        Figure("  across pool restart", median(restarts), "ms"),
        Figure("  pool start, after all has died", start_time(bed, pool), "s", at_most=15),
    ]
    pool.destroy()
    return figures


def run(options: argparse.Namespace) -> None:
    scratch_check(options.scratch, ext4=False)
    build(options.build, [])
    with testbed(options) as bed:
        figures = measure(bed, bed.create_pool(directory=bed.folder("backend")), "dir", options)
        bed.start_cluster()
        report(figures + measure(bed, bed.create_pool(), "Ceph", options), options.json)
