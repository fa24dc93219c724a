"""The storage under a pool: a local directory, or a directory of a real Ceph cluster."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.host import SOURCE, cut_mounts_under, is_stopped, mounts_under, wait_until


@dataclasses.dataclass
class Backend:
    kind: str
    # What `pool create` needs. On Ceph, the key is one that may use /tenant alone.
    flags: list[str]
    # The same directory without Danaus. On Ceph, it is seen through ceph-fuse.
    root: Path

    def put(self, directory: str, files: Mapping[str, str | bytes]) -> Path:
        """Makes a directory with these files in it, and returns where it is under root."""
        top = self.root / directory
        top.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return top


class Disk(Backend):
    """A dir backend on a small ext4 filesystem of its own, which can fill up or freeze."""

    def __init__(self, scratch: Path, size: str) -> None:
        image, root = scratch / "disk.img", scratch / "disk"
        root.mkdir()
        subprocess.run(["mkfs.ext4", "-q", "-m0", image, size], check=True, capture_output=True)
        subprocess.run(["mount", "-o", "loop", image, root], check=True)
        super().__init__("dir", [f"--backend=dir:{root}"], root)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Whoever writes to it meanwhile is stuck in the kernel, and cannot be killed."""

        def thaw() -> None:
            subprocess.run(["fsfreeze", "--unfreeze", self.root], capture_output=True)

        timer = threading.Timer(120, thaw)
        subprocess.run(["fsfreeze", "--freeze", self.root], check=True)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            thaw()


@dataclasses.dataclass
class Cluster:
    home: Path  # as scripts/dev-ceph lays it out
    view: Path  # the whole filesystem, through ceph-fuse

    @property
    def conf(self) -> Path:
        return self.home / "ceph.conf"

    @property
    def keyring(self) -> Path:
        return self.home / "tenant.keyring"

    def backend(self, name: str) -> Backend:
        root = self.view / "tenant" / name
        root.mkdir()
        flags = [f"--backend=ceph:/tenant/{name}", f"--ceph-conf={self.conf}"]
        return Backend("ceph", [*flags, "--ceph-id=tenant", f"--ceph-keyring={self.keyring}"], root)

    @contextlib.contextmanager
    def paused(self, daemon: str) -> Iterator[None]:
        """Stops the "mon", "osd" or "mds" of a private cluster for a while."""
        pid = int((self.home / f"{daemon}.pid").read_text())
        os.kill(pid, signal.SIGSTOP)
        try:
            wait_until(lambda: is_stopped(pid), f"the {daemon} stops")
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def fault(self, *words: str) -> None:
        """A verb of scripts/dev-ceph, for a private cluster."""
        subprocess.run([SOURCE / "scripts/dev-ceph", *words, self.home], check=True, timeout=150)

    def _mds_ask(self, *words: str) -> bytes:
        command = ["ceph", "--admin-daemon", f"{self.home}/mds.asok", *words]
        return subprocess.run(command, check=True, timeout=120, capture_output=True).stdout

    def sessions(self, name: str) -> list[int]:
        """The ids of those that use the backend with this name."""
        return [
            session["id"]
            for session in json.loads(self._mds_ask("session", "ls"))
            if session["client_metadata"].get("root") == f"/tenant/{name}"
        ]

    def restart_without(self, session: int) -> None:
        """Starts the dead daemons. The metadata server would wait 45 s for that client."""
        command = [SOURCE / "scripts/dev-ceph", "start", "all", self.home]

        def is_reconnecting() -> bool:
            with contextlib.suppress(subprocess.CalledProcessError, ValueError):
                return json.loads(self._mds_ask("status"))["state"] in ("up:reconnect", "up:active")
            return False

        with subprocess.Popen(command) as starting:
            wait_until(is_reconnecting, "the metadata server has replayed its journal")
            self._mds_ask("session", "evict", f"id={session}")
        assert not starting.returncode

    def evict(self, name: str) -> None:
        """Ends a killed pool's session, for which other clients would wait a minute."""
        for session in self.sessions(name):
            self._mds_ask("session", "evict", f"id={session}")


@contextlib.contextmanager
def _cluster_home(scratch: Path, private: bool) -> Iterator[Path]:
    if not private and (given := os.environ.get("DANAUS_DEV_CEPH")):
        yield Path(given)
        return
    script, home = SOURCE / "scripts/dev-ceph", scratch / "ceph"
    subprocess.run([script, "up", home], check=True, timeout=600)
    try:
        yield home
    finally:
        subprocess.run([script, "down", home], check=True, timeout=600)


@contextlib.contextmanager
def _ceph_fuse(home: Path, view: Path) -> Iterator[None]:
    view.mkdir()
    command = ["ceph-fuse", "-f", "--conf", f"{home}/ceph.conf", "--id", "admin", str(view)]
    command += ["--log-file=/dev/null", "--admin-socket=", "--client-acl-type=posix_acl"]
    # After a fault, it would take 15 s to ask for a new map of the OSDs.
    command += ["--objecter-tick-interval=0.5", "--objecter-timeout=0.5"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as daemon:
        try:
            wait_until(lambda: mounts_under(view) or daemon.poll() is not None, "ceph-fuse mounts")
            assert daemon.poll() is None, f"ceph-fuse cannot mount the cluster in {home}"
            yield
        finally:
            cut_mounts_under(view)
            with contextlib.suppress(subprocess.TimeoutExpired):
                daemon.wait(30)
            daemon.kill()


@contextlib.contextmanager
def cluster_open(private: bool = False) -> Iterator[Cluster]:
    """The cluster that $DANAUS_DEV_CEPH names, unless it is to be private; or else a new one."""
    with tempfile.TemporaryDirectory(prefix="danaus-e2e-") as name:
        scratch = Path(name).resolve()
        with _cluster_home(scratch, private) as home, _ceph_fuse(home, scratch / "view"):
            yield Cluster(home, scratch / "view")
