"""The hit rate of a slow reader, while another container of its image scans ten times the cache.

The peers' two programs share a memory cgroup, and so a page cache, of about the same size.
"""

import argparse
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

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
    process_end,
    say,
    scratch_check,
    testbed,
)

SYSTEMS = ("danaus", "ext4", "ceph-fuse")
CACHE_LEAST_MIB = 48
# What a peer's cgroup spends on its programs and on an idle pool.
PEER_OVERHEAD_MIB = 16
LEAST_PERCENT = 90


@dataclass(frozen=True)
class Setting:
    pool: Pool
    reader: Path
    scanner: Path
    is_peer: bool

    @property
    def prefix(self) -> list[object]:
        flags = ["--no-preload"] if self.is_peer else []
        return [self.pool.danaus, "exec", self.pool.name, *flags, "--"]

    def reader_fetched(self) -> int:
        mounts = self.pool.status()["mounts"]
        return sum(
            mount["cache"]["fetched_bytes"]
            for mount in mounts
            if mount["mount_point"] == str(self.reader)
        )


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)
    parser.epilog = "The hit rates are counts, from one run: --seconds and --repeats do not apply."
    parser.add_argument(
        "--cache", type=count, default=CACHE_LEAST_MIB, metavar="MIB", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--files", type=count, default=4000, help="small files to scan (default: %(default)s)"
    )
    parser.add_argument(
        "--system", action="append", choices=SYSTEMS, help="only this; may be repeated"
    )


def page_cache_drop(folder: Path) -> None:
    """So that the pages are charged to the cgroup that reads them next."""
    command("sync", "-f", folder)
    for path in folder.glob("*/*"):
        with path.open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def setting_make(bed: Testbed, system: str, ext4: Path, cache_mib: int) -> Setting:
    if system == "danaus":
        pool = bed.create_pool("--memory", f"{2 * cache_mib}M", "--cache", f"{cache_mib}M")
        return Setting(pool, bed.mount_union(pool, "image"), bed.mount_union(pool, "image"), False)
    memory = f"{cache_mib + PEER_OVERHEAD_MIB}M"
    pool = bed.create_pool("--memory", memory, directory=bed.folder(f"idle-{next(bed.serials)}"))
    if system == "ext4":
        page_cache_drop(ext4)
        return Setting(pool, ext4, ext4, True)
    # Its own cache would be a second one, outside the cgroup.
    image = bed.mount_ceph_fuse("--client_oc=false").root / "image"
    return Setting(pool, image, image, True)


def measure(setting: Setting, program: Path, cache_mib: int, scan: list[object]) -> list[float]:
    """Returns the neighbour's hit rate in percent, and the seconds that the scan took."""
    words = [*setting.prefix, program, "neighbour", setting.reader, cache_mib]
    argv = [*map(str, words), *(["mincore"] if setting.is_peer else [])]
    neighbour = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        if not neighbour.stdout or neighbour.stdout.readline() != b"ready\n":
            raise Failure("the neighbour could not read its working set")
        before, began = setting.reader_fetched(), time.monotonic()
        command(*setting.prefix, program, scan[0], setting.scanner, scan[1])
        seconds = time.monotonic() - began
        output = neighbour.communicate(timeout=PATIENCE_S)[0]
    except subprocess.TimeoutExpired:
        raise Failure(f"the neighbour did not end in {PATIENCE_S} s") from None
    finally:
        process_end(neighbour)
    if neighbour.returncode:
        raise Failure(f"the neighbour failed with status {neighbour.returncode}")
    read, missed = map(int, output.split())
    missed += setting.reader_fetched() - before
    return [100 * (1 - missed / read), seconds]


def images_write(bed: Testbed, program: Path, options: argparse.Namespace) -> Path:
    """One in the cluster, and one on ext4, which it returns."""
    say("writing the files")
    ext4 = bed.folder("ext4")
    command(program, "prepare", ext4, options.cache, options.files)
    with bed.scope():
        pool, root = bed.create_pool(), bed.mount_point("writer")
        command(pool.danaus, "mount", pool.name, root, "--path=image", "--consistency=exclusive")
        words = program, "prepare", root, options.cache, options.files
        command(*pool.exec_prefix, *words, timeout_s=None)
        pool.umount(root)
    return ext4


def run(options: argparse.Namespace) -> None:
    program = options.build / "bench/bench-scan"
    scans: dict[str, list[object]] = {
        "data": ["data", options.cache],
        "small files": ["files", options.files],
    }
    if options.cache < CACHE_LEAST_MIB:
        raise Failure(f"--cache must be at least {CACHE_LEAST_MIB}, for the peers' cgroup")
    scratch_check(options.scratch, ext4=True)
    build(options.build, [])
    figures = []
    with testbed(options) as bed:
        bed.start_cluster()
        ext4 = images_write(bed, program, options)
        for system in options.system or SYSTEMS:
            for kind, scan in scans.items():
                say(name := f"{system}, scan of {kind}")
                with bed.scope():
                    setting = setting_make(bed, system, ext4, options.cache)
                    percent, seconds = measure(setting, program, options.cache, scan)
                least = None if setting.is_peer else LEAST_PERCENT
                figures += [
                    Figure(f"{name}, neighbour's hits", percent, "%", at_least=least),
                    Figure(f"{name}, its time", seconds, "s"),
                ]
    report(figures, options.json)
