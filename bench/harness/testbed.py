"""What benchmarks run on: a build, a scratch folder, a throwaway cluster, mounts and pools.

Each undoing is registered before the thing is made, so a half-made one is removed too.
"""

import argparse
import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PATIENCE_S = 300


class Failure(Exception):
    """Names a cause and, where there is one, a remedy."""


def say(message: str) -> None:
    with suppress(OSError):  # A closed terminal must not stop the cleaning up.
        print(message, file=sys.stderr, flush=True)


def duration(text: str) -> float:
    if not 0.001 <= float(text) <= 3600:
        raise argparse.ArgumentTypeError(f"must be from 0.001 to 3600, not {text}")
    return float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seconds", type=duration, default=1.0, help="the length of one sample (default: 1)"
    )
    parser.add_argument(
        "--build",
        type=lambda text: Path(text).resolve(),
        default=ROOT / "build",
        metavar="DIR",
        help="the build folder (default: build)",
    )


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def add_comparison_options(parser: argparse.ArgumentParser) -> None:
    """For the benchmarks that compare Danaus with its peers."""
    parser.add_argument(
        "--repeats", type=count, default=5, help="samples of each figure (default: 5)"
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        default=Path(os.environ.get("TMPDIR") or "/var/tmp"),
        metavar="DIR",
        help="a folder on ext4, for its files and the cluster's (default: $TMPDIR, or /var/tmp)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample")


def command(*words: object, timeout_s: float | None = PATIENCE_S) -> str:
    """Runs a command to its end, and returns its output."""
    argv = [str(word) for word in words]
    # Files, since a daemon that the command starts could hold a pipe open.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(argv, stdout=output, stderr=errors)
        try:
            status = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise Failure(f"{shlex.join(argv)} did not end in {timeout_s} s") from None
        finally:
            process_end(process)
        output.seek(0)
        errors.seek(0)
        if status:
            said = (output.read() + errors.read())[-4000:].rstrip()
            raise Failure(f"{shlex.join(argv)} failed with status {status}:\n{said}")
        return output.read()


def process_end(process: "subprocess.Popen[bytes]") -> None:
    """Gives a process the chance to clean up after itself, and then kills it."""
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()


def build(folder: Path, targets: list[str]) -> None:
    """Builds the targets, or everything if none is named."""
    say("building")
    packages = ROOT / "scripts/lib/packages.sh"
    command("bash", "-c", '. "$0" && packages_install build', packages, timeout_s=None)
    command("cmake", "-S", ROOT, "-B", folder)
    if "\nDANAUS_SANITIZE:STRING=\n" not in (folder / "CMakeCache.txt").read_text():
        raise Failure(f"{folder} is built with sanitizers; name another folder with --build")
    jobs = len(os.sched_getaffinity(0))
    command("cmake", "--build", folder, "-j", jobs, "--target", *targets or ["all"], timeout_s=None)


def cpu_list(cpus: set[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def filesystem_type(path: Path) -> str:
    return command("findmnt", "-no", "FSTYPE", "--target", path).split()[-1]


def scratch_check(scratch: Path, ext4: bool) -> None:
    if not scratch.is_dir():
        raise Failure(f"{scratch} is not a folder; name one with --scratch")
    if ext4 and (kind := filesystem_type(scratch)) != "ext4":
        raise Failure(f"{scratch} is on {kind}; name a folder on ext4 with --scratch")


def is_mounted(path: Path) -> bool:
    """Asks the mount table, since a FUSE mount whose server has died refuses stat."""
    return f" {path} " in Path("/proc/self/mountinfo").read_text()


@dataclass
class CephFuse:
    root: Path
    pid: int

    def confine(self, cpus: set[int]) -> None:
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(task.name), cpus)


@dataclass
class Pool:
    danaus: Path
    name: str

    @property
    def exec_prefix(self) -> list[object]:
        return [self.danaus, "exec", self.name, "--"]

    def status(self) -> Any:
        return json.loads(command(self.danaus, "status", self.name, "--json"))

    def umount(self, root: Path) -> None:
        command(self.danaus, "umount", self.name, root)

    def destroy(self) -> None:
        if self.name in command(self.danaus, "pool", "list").split():
            command(self.danaus, "pool", "destroy", self.name, "--force")


class Testbed:
    """Everything lies in one scratch folder; every client sees the cluster's /tenant."""

    def __init__(self, scratch: Path, build_folder: Path) -> None:
        self.scratch = scratch
        self.cluster = scratch / "ceph"
        self.danaus = build_folder / "bin/danaus"
        self.undoings = ExitStack()
        self.tidy = True
        self.serials = itertools.count(1)

    def defer(self, undo: Callable[[], object]) -> None:
        def attempt() -> None:
            try:
                undo()
            except (Failure, OSError) as failure:
                say(f"while cleaning up: {failure}")
                self.tidy = False

        self.undoings.callback(attempt)

    def folder(self, name: str) -> Path:
        (self.scratch / name).mkdir()
        return self.scratch / name

    def mount_point(self, name: str) -> Path:
        path = self.folder(name)
        self.defer(lambda: is_mounted(path) and command("fusermount3", "-uz", path))
        return path

    def start_cluster(self) -> None:
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            raise Failure("/dev/fuse cannot be opened; run as root, on a host that has FUSE")
        say("starting Ceph")
        self.defer(lambda: command(ROOT / "scripts/dev-ceph", "down", self.cluster))
        command(ROOT / "scripts/dev-ceph", "up", self.cluster, timeout_s=None)

    def mount_ceph_fuse(self) -> CephFuse:
        root = self.mount_point("ceph-fuse")
        log = self.scratch / "ceph-fuse.log"
        argv = ["ceph-fuse", "-f", "--conf", f"{self.cluster}/ceph.conf", "--id", "tenant"]
        argv += ["--log-file=", "--admin-socket=", "-r", "/tenant", str(root)]
        with log.open("w") as output:
            daemon = subprocess.Popen(argv, stdout=output, stderr=output, start_new_session=True)
        self.defer(lambda: process_end(daemon))
        deadline = time.monotonic() + 60
        while not is_mounted(root):
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"ceph-fuse did not mount:\n{log.read_text().rstrip()}")
            time.sleep(0.05)
        return CephFuse(root, daemon.pid)

    def create_pool(self, *flags: object, directory: Path | None = None) -> Pool:
        """Its backend is the cluster, or else the directory."""
        pool = Pool(self.danaus, f"bench-{os.getpid()}-{next(self.serials)}")
        ceph: list[object] = [
            *("ceph:/tenant", "--ceph-conf", self.cluster / "ceph.conf"),
            *("--ceph-id", "tenant", "--ceph-keyring", self.cluster / "tenant.keyring"),
        ]
        self.defer(pool.destroy)
        backend: list[object] = [f"dir:{directory}"] if directory else ceph
        command(self.danaus, "pool", "create", pool.name, *flags, "--backend", *backend)
        return pool

    def mount_union(self, pool: Pool, lower: str) -> Path:
        """The upper layer is new, and has the mount point's name."""
        root = self.mount_point(f"union-{next(self.serials)}")
        command(self.danaus, "mount", pool.name, root, "--lower", lower, "--upper", root.name)
        return root

    def mount_overlay(self, lower: Path) -> Path:
        root = self.folder(f"overlay-{next(self.serials)}")
        upper, work = self.folder(f"{root.name}-upper"), self.folder(f"{root.name}-work")
        self.defer(lambda: is_mounted(root) and command("umount", root))
        options = f"lowerdir={lower},upperdir={upper},workdir={work}"
        command("mount", "-t", "overlay", "-o", options, "overlay", root)
        return root


@contextmanager
def testbed(parent: Path, build_folder: Path) -> Iterator[Testbed]:
    scratch = Path(tempfile.mkdtemp(prefix="danaus-bench-", dir=parent)).resolve()
    bed = Testbed(scratch, build_folder)
    try:
        bed.defer(lambda: command("rm", "-rf", "--one-file-system", scratch))
        # Nothing of the host's own pools or cluster may be reached.
        os.environ["DANAUS_RUNTIME_DIR"] = str(scratch / "run")
        os.environ["DANAUS_STATE_DIR"] = str(scratch / "state")
        for variable in ("CEPH_ARGS", "CEPH_CONF", "CEPH_KEYRING", "DANAUS_SOCKET"):
            os.environ.pop(variable, None)
        yield bed
    finally:
        for number in ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        say("cleaning up")
        bed.undoings.close()
    if not bed.tidy:
        raise Failure(f"something may be left in {scratch}; see the messages above")
