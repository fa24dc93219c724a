"""What benchmarks run on: a build, a scratch folder, a cluster, mounts and pools.

Each undoing is registered before the thing is made, so a half-made one is removed too.
"""

import argparse
import copy
import itertools
import json
import os
import secrets
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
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


def cpu_set(text: str) -> set[int]:
    """Parses a list such as 0-3,8."""
    cpus: set[int] = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        if not first.isdigit() or (dash and not (last.isdigit() and int(first) <= int(last))):
            raise argparse.ArgumentTypeError(f"must be a list such as 0-3,8, not '{text}'")
        cpus.update(range(int(first), min(int(last or first), int(first) + 8192) + 1))
    if not cpus <= (allowed := os.sched_getaffinity(0)):
        raise argparse.ArgumentTypeError(f"must be among {cpu_list(allowed)}, not {text}")
    return cpus


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).absolute()


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the cluster (default: a throwaway one, on this host)")
    group.add_argument(
        "--ceph-conf", type=existing_file, metavar="FILE", help="use this running cluster instead"
    )
    group.add_argument("--ceph-id", metavar="ID", help="as this client (default: admin)")
    group.add_argument(
        "--ceph-keyring",
        type=existing_file,
        metavar="FILE",
        help="with this key (default: as the configuration says)",
    )
    group.add_argument("--ceph-fs", metavar="NAME", help="this filesystem (default: Ceph's choice)")
    group.add_argument(
        "--ceph-path",
        metavar="PATH",
        help="in a new folder beneath this one, which is removed afterwards (default: /)",
    )
    group.add_argument(
        "--cluster-cpus",
        type=cpu_set,
        metavar="LIST",
        help="keep the throwaway cluster's daemons on these cores",
    )


def cluster_options_check(options: argparse.Namespace) -> None:
    if options.ceph_conf and options.cluster_cpus:
        raise Failure("--cluster-cpus is for the throwaway cluster; that of --ceph-conf is left be")
    for name in "id", "keyring", "fs", "path":
        if not options.ceph_conf and getattr(options, f"ceph_{name}"):
            raise Failure(f"--ceph-{name} needs --ceph-conf")
    if options.ceph_path and not options.ceph_path.startswith("/"):
        raise Failure(f"--ceph-path must begin with /, as {options.ceph_path} does not")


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
    add_cluster_options(parser)


def command(*words: object, timeout_s: float | None = PATIENCE_S) -> str:
    """Runs a command to its end, and returns its output."""
    argv = [str(word) for word in words]
    # Files, since a daemon that the command starts could hold a pipe open.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(argv, stdout=output, stderr=errors)
        try:
            status = process_wait(process, timeout_s)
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


def process_wait(process: "subprocess.Popen[bytes]", timeout_s: float | None) -> int:
    """Popen.wait() with a timeout polls, and so returns up to 50 ms late."""
    if process.poll() is None:
        with open(os.pidfd_open(process.pid), "rb", buffering=0) as ended:
            watch = select.poll()
            watch.register(ended, select.POLLIN)
            if timeout_s is not None and not watch.poll(1000 * timeout_s):
                raise subprocess.TimeoutExpired(process.args, timeout_s)
    return process.wait()


def process_end(process: "subprocess.Popen[bytes]") -> None:
    """Gives a process the chance to clean up after itself, and then kills it."""
    process.terminate()
    try:
        process_wait(process, 10)
    except subprocess.TimeoutExpired:
        process.kill()


@contextmanager
def signals_postponed() -> Iterator[None]:
    caught: list[int] = []
    before = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in ENDING_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt


def packages_install(*groups: str) -> None:
    script = '. "$0" && packages_install "$@"'
    command("bash", "-c", script, ROOT / "scripts/lib/packages.sh", *groups, timeout_s=None)


def build(folder: Path, targets: list[str]) -> None:
    """Builds the targets, or everything if none is named, unless $DANAUS_BENCH_BUILT is set."""
    if os.environ.get("DANAUS_BENCH_BUILT"):
        return
    say("building")
    packages_install("build")
    command("cmake", "-S", ROOT, "-B", folder)
    if "\nDANAUS_SANITIZE:STRING=\n" not in (folder / "CMakeCache.txt").read_text():
        raise Failure(f"{folder} is built with sanitizers; name another folder with --build")
    jobs = len(os.sched_getaffinity(0))
    command("cmake", "--build", folder, "-j", jobs, "--target", *targets or ["all"], timeout_s=None)


def two_cores() -> list[int]:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        raise Failure("this benchmark needs two cores")
    return cores


def cpu_list(cpus: set[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def filesystem_type(path: Path) -> str:
    return command("findmnt", "-no", "FSTYPE", "--target", path).split()[-1]


def scratch_check(scratch: Path, ext4: bool) -> None:
    if not scratch.is_dir():
        raise Failure(f"{scratch} is not a folder; name one with --scratch")
    if ext4 and (kind := filesystem_type(scratch)) != "ext4":
        raise Failure(f"{scratch} is on {kind}; name a folder on ext4 with --scratch")


def tree_remove(tree: Path) -> None:
    """Several parts at once, as each name waits for the metadata server."""
    remove = ["rm", "-rf", "--one-file-system"]
    with ThreadPoolExecutor(8) as removers:
        list(removers.map(lambda part: command(*remove, part, timeout_s=None), tree.glob("*/*")))
    command(*remove, tree, timeout_s=None)


def is_mounted(path: Path) -> bool:
    """Asks the mount table, since a FUSE mount whose server has died refuses stat."""
    return f" {path} " in Path("/proc/self/mountinfo").read_text()


def process_confine(pid: int, cpus: set[int]) -> None:
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(task.name), cpus)


@dataclass(frozen=True)
class Cluster:
    """A folder of CephFS that is this run's alone, and how to reach it."""

    conf: Path
    client: str
    keyring: Path | None
    filesystem: str | None
    path: PurePosixPath
    home: Path | None = None  # of a cluster that this run started

    def daemons(self) -> list[int]:
        """Process ids, and none for a cluster that is not ours."""
        return [int(file.read_text()) for file in self.home.glob("*.pid")] if self.home else []

    def pin(self, cpus: set[int]) -> bool:
        """Keeps the daemons on these cores. Returns False, and does nothing, if it is not ours."""
        for pid in self.daemons():
            process_confine(pid, cpus)
        return self.home is not None

    @property
    def backend_flags(self) -> list[object]:
        """For danaus pool create and service add."""
        flags: list[object] = ["--backend", f"ceph:{self.path}"]
        flags += ["--ceph-conf", self.conf, "--ceph-id", self.client]
        flags += ["--ceph-keyring", self.keyring] if self.keyring else []
        return flags + (["--ceph-fs", self.filesystem] if self.filesystem else [])

    @property
    def client_flags(self) -> list[str]:
        """For Ceph's own clients."""
        flags = ["--conf", str(self.conf), "--id", self.client, "--log-file=", "--admin-socket="]
        flags += [f"--keyring={self.keyring}"] if self.keyring else []
        return flags + ([f"--client_fs={self.filesystem}"] if self.filesystem else [])


@dataclass
class CephFuse:
    root: Path
    process: "subprocess.Popen[bytes]"

    @property
    def pid(self) -> int:
        return self.process.pid

    def confine(self, cpus: set[int]) -> None:
        process_confine(self.pid, cpus)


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
    """Everything lies in one scratch folder; every client sees one new folder of the cluster."""

    cluster: Cluster  # from start_cluster() on

    def __init__(self, scratch: Path, options: argparse.Namespace) -> None:
        self.scratch, self.options = scratch, options
        self.danaus: Path = options.build / "bin/danaus"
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

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Undoes at its end what was made within it."""
        outer, self.undoings = self.undoings, ExitStack()
        try:
            yield
        finally:
            with signals_postponed():
                inner, self.undoings = self.undoings, outer
                inner.close()

    def branch(self) -> "Testbed":
        """The same testbed, for things that its close() undoes early and in any order."""
        branch = copy.copy(self)
        branch.undoings, branch.tidy = ExitStack(), True

        def close() -> None:
            branch.undoings.close()
            self.tidy &= branch.tidy

        self.defer(close)
        return branch

    def close(self) -> None:
        with signals_postponed():
            self.undoings.close()

    def folder(self, name: str) -> Path:
        (self.scratch / name).mkdir()
        return self.scratch / name

    def mount_point(self, name: str) -> Path:
        path = self.folder(name)
        self.defer(lambda: is_mounted(path) and command("fusermount3", "-uz", path))
        return path

    def start_cluster(self, parent: Path | None = None) -> None:
        """A throwaway one keeps its data in the scratch folder, or else beneath the parent."""
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            raise Failure("/dev/fuse cannot be opened; run as root, on a host that has FUSE")
        if self.options.ceph_conf:
            self.cluster = self.cluster_borrow()
            return
        say("starting Ceph")
        home = parent / f"{self.scratch.name}-ceph" if parent else self.scratch / "ceph"
        self.defer(lambda: command(ROOT / "scripts/dev-ceph", "down", home))
        command(ROOT / "scripts/dev-ceph", "up", home, timeout_s=None)
        keyring, path = home / "tenant.keyring", PurePosixPath("/tenant")
        self.cluster = Cluster(home / "ceph.conf", "tenant", keyring, None, path, home)
        if self.options.cluster_cpus:
            self.cluster.pin(self.options.cluster_cpus)

    def cluster_borrow(self) -> Cluster:
        given = self.options
        parent = PurePosixPath(given.ceph_path or "/")
        whole = Cluster(
            given.ceph_conf, given.ceph_id or "admin", given.ceph_keyring, given.ceph_fs, parent
        )
        folder = self.mount_ceph_fuse(cluster=whole).root / f"danaus-bench-{secrets.token_hex(8)}"
        say(f"working in {parent / folder.name} of the cluster")
        self.defer(lambda: tree_remove(folder))
        folder.mkdir()
        return replace(whole, path=parent / folder.name)

    def mount_ceph_fuse(
        self, *flags: str, cluster: Cluster | None = None, prefix: Sequence[object] = ()
    ) -> CephFuse:
        """A new client at each call. The prefix must exec it."""
        cluster = cluster or self.cluster
        root = self.mount_point(f"ceph-fuse-{next(self.serials)}")
        log = root.with_suffix(".log")
        argv = [*map(str, prefix), "ceph-fuse", "-f", *cluster.client_flags, *flags]
        argv += ["-r", str(cluster.path), str(root)]
        with log.open("w") as output:
            daemon = subprocess.Popen(argv, stdout=output, stderr=output, start_new_session=True)
        self.defer(lambda: process_end(daemon))
        deadline = time.monotonic() + 60
        while not is_mounted(root):
            if daemon.poll() is not None or time.monotonic() > deadline:
                what = f"{cluster.path} of {cluster.conf} as client.{cluster.client}"
                raise Failure(f"ceph-fuse did not mount {what}:\n{log.read_text().rstrip()}")
            time.sleep(0.01)
        return CephFuse(root, daemon)

    def create_pool(
        self, *flags: object, directory: Path | None = None, prefix: Sequence[object] = ()
    ) -> Pool:
        """Its backend is the cluster, or else the directory."""
        pool = Pool(self.danaus, f"bench-{os.getpid()}-{next(self.serials)}")
        self.defer(pool.destroy)
        local: list[object] = ["--backend", f"dir:{directory}"]
        backend = local if directory else self.cluster.backend_flags
        command(*prefix, self.danaus, "pool", "create", pool.name, *flags, *backend)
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
def testbed(options: argparse.Namespace) -> Iterator[Testbed]:
    """Takes those of add_options() and add_comparison_options()."""
    scratch = Path(tempfile.mkdtemp(prefix="danaus-bench-", dir=options.scratch)).resolve()
    bed = Testbed(scratch, options)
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
