"""Looking at the host, in ways that never wait for a mount."""

import contextlib
import ctypes
import os
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("DANAUS_BUILD", SOURCE / "build")).resolve()

MNT_FORCE = 1
MNT_DETACH = 2


class Mount(NamedTuple):
    source: str
    point: Path
    type: str
    options: list[str]


def wait_until(condition: Callable[[], object], what: str, timeout_s: float = 60) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)


def mounts_under(top: Path) -> list[Mount]:
    found = []
    for line in os.fsdecode(Path("/proc/self/mounts").read_bytes()).split("\n")[:-1]:
        source, point, kind, options = line.split(" ")[:4]
        path = Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point))
        if path.is_relative_to(top):
            found.append(Mount(source, path, kind, options.split(",")))
    return found


def cut_mounts_under(top: Path) -> None:
    """Aborts their FUSE connections too, which frees whoever is waiting on them."""
    for mount in reversed(mounts_under(top)):
        ctypes.CDLL(None).umount2(os.fsencode(mount.point), MNT_FORCE | MNT_DETACH)


def processes_with(variable: str) -> dict[int, str]:
    """The command line of each living process whose environment has this NAME=VALUE."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(variable) in (entry / "environ").read_bytes().split(b"\0"):
                words = (entry / "cmdline").read_bytes().split(b"\0")
                found[int(entry.name)] = os.fsdecode(b" ".join(words)).strip()
    return found


def process_field(pid: int | str, name: str) -> str:
    """A line of /proc/PID/status, or "" if there is no such process."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith(f"{name}:"):
                return line.split(":", 1)[1].strip()
    return ""


def is_alive(pid: int) -> bool:
    """Until its last thread has ended, and so let go of its files and locks."""
    state, threads = process_field(pid, "State")[:1], process_field(pid, "Threads")
    return state not in ("", "Z", "X") or int(threads or 0) > 1


def is_doomed(pid: int) -> bool:
    return bool(int(process_field(pid, "ShdPnd") or "0", 16) >> (signal.SIGKILL - 1) & 1)


def threads_of(pid: int) -> list[str]:
    """Names that process_field() takes."""
    return [f"{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]


def open_files(pid: int) -> list[str]:
    """Without those that it closes meanwhile, such as the last command's connection."""
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(os.readlink(link))
    return found


def wake_ups(*pids: int) -> int:
    """Of their living threads, so it falls when one ends."""
    return sum(
        int(process_field(thread, f"{kind}voluntary_ctxt_switches") or 0)
        for pid in pids
        for thread in threads_of(pid)
        for kind in ("", "non")
    )


def is_stopped(pid: int) -> bool:
    return all(process_field(thread, "State")[:1] in ("T", "") for thread in threads_of(pid))


def cgroups_named(prefix: str) -> list[Path]:
    return [
        Path(parent, name)
        for parent, names, _ in os.walk("/sys/fs/cgroup")
        for name in names
        if name.startswith(prefix)
    ]


def segments_made_by(pids: set[int]) -> list[int]:
    """System V segments, in our own IPC namespace."""
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return [int(row[1]) for row in rows if int(row[4]) in pids]
