"""Cache and ring serve at least 90% of real programs' read, write and stat calls on a mount.

The measure does not rely on Danaus's own counters, which cannot see a call that the kernel answers
from its cache. The same work is traced twice. Without the preload library every call reaches the
kernel, which gives their number. With it, each one that still does counts against the share, and so
does each that the library makes for itself. One of those, which checks that the mount is still in
its place, is repeated by the clock; it counts once per thread, or this would be a timing.
The tracer's own seccomp filter makes the library rehearse calls, and those are left out.
"""

import collections
import re
from collections.abc import Iterable
from pathlib import Path

import pytest

from harness import PYTHON, Backend, Pool, Site
from harness.workload import SCALE, Work

READS = ["read", "pread64", "readv", "preadv", "preadv2"]
WRITES = ["write", "pwrite64", "writev", "pwritev", "pwritev2"]
COPIES = ["copy_file_range", "sendfile", "splice"]
STATS = ["stat", "lstat", "fstat", "newfstatat", "statx"]
TRACED = ",".join(f"?{name}" for name in READS + WRITES + COPIES + STATS)

# strace -y follows a descriptor with its path in angle brackets. With -s0, only paths are quoted.
CALL = re.compile(r"(\d+) +(\w+)\((.*)")
DESCRIPTOR = re.compile(r"(?:\d|AT_FDCWD)<([^>]*)>")
PATH = re.compile(r'"([^"]*)"')
REHEARSAL = ", 0xffffffffffffffff,"  # in place of the path or the buffer


def tracer(log: Path) -> tuple[str, ...]:
    return ("strace", "-fyqq", "-s0", "--seccomp-bpf", f"--trace={TRACED}", f"--output={log}")


def calls_on(point: Path, trace: Iterable[str]) -> collections.Counter[str]:
    """A relative path without a descriptor is taken to be on the mount."""
    counts: collections.Counter[str] = collections.Counter()
    checks = set()
    for call in filter(None, map(CALL.match, trace)):
        thread, name, arguments = call.groups()
        if REHEARSAL in arguments:
            continue
        path = PATH.search(arguments) if name in STATS else None
        starts = DESCRIPTOR.findall(arguments) or [point] * bool(path)
        if path and path[1] == str(point) and "AT_STATX_DONT_SYNC" in arguments:
            checks.add(thread)
        elif any(Path(start, path[1] if path else "").is_relative_to(point) for start in starts):
            counts[name] += 1
    return counts + collections.Counter(statx=len(checks))


def test_the_measure_counts_calls_on_the_mount_and_no_others(site: Site) -> None:
    point, log = site.mkdir("point"), site.dir / "trace"
    program = """
import os
here, there = os.open("file", os.O_RDWR | os.O_CREAT), os.open("../point2", os.O_RDWR | os.O_CREAT)
for fd in here, there:
    os.write(fd, b"/point/file"), os.pread(fd, 5, 0), os.fstat(fd)
os.sendfile(there, here, 0, 5)
os.stat("file"), os.stat(os.getcwd()), os.stat("/usr"), os.stat("/usr", dir_fd=here)
"""
    site.run(*tracer(log), *PYTHON, program, cwd=point)

    counts = calls_on(point, log.read_text().splitlines())

    assert sum(counts.pop(name, 0) for name in STATS) == 3
    assert counts == {"write": 1, "pread64": 1, "sendfile": 1}


def traced(work: Work, upper: str, *flags: str) -> tuple[str, collections.Counter[str]]:
    """What the work prints, and which of its calls reach the kernel."""
    union, log = work.mount(upper), work.site.dir / "trace"
    printed = work.run(*tracer(log), *work.in_pool(*flags))
    union.umount()
    with log.open() as trace:
        return printed, calls_on(union.point, trace)


@pytest.mark.timeout_s(300 * SCALE)
@pytest.mark.parametrize(
    ("name", "user"),
    [
        ("git", "root"),
        ("make", "nobody"),
        ("sqlite_rollback", "nobody"),
        ("db_bench", "nobody"),
        ("postgres", "nobody"),
    ],
)
def test_nine_calls_in_ten_stay_out_of_the_kernel(
    site: Site, dir_backend: Backend, name: str, user: str
) -> None:
    site.install("danaus")
    work = Work(Pool(site, dir_backend), name, user)

    expected, made = traced(work, "/plain", "--no-preload")
    printed, missed = traced(work, "/preloaded")

    share = 1 - missed.total() / made.total()
    print(f"{name}: {share:.1%} of {made.total()}\nmade: {dict(made)}\nmissed: {dict(missed)}")
    assert printed == expected
    assert made.total() > 1000
    assert share >= 0.9
