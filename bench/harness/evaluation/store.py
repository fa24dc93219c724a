"""The data sets, each made once and shared by every system, and the folders that systems fill."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ..testbed import Testbed, command
from .meter import quiet_await

GARBAGE_BYTES_MOST = 8 << 30
PURGE_DELAY_S = 3
PURGE_PATIENCE_S = 60


@dataclass(frozen=True)
class Dataset:
    name: str
    make: Callable[[Path], object]  # fills an empty folder


EMPTY = Dataset("empty", lambda _: None)


def evict(tree: Path) -> None:
    """From the page cache, so that it is cold and its next reader is charged for it."""
    for file in filter(Path.is_file, tree.rglob("*")):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def tree_copy(source: Path, target: Path) -> None:
    """Several files at once, as each waits for the metadata server."""
    target.mkdir(parents=True)
    files: list[Path] = []
    for path in sorted(source.rglob("*")):
        if path.is_dir():
            (target / path.relative_to(source)).mkdir()
        else:
            files.append(path.relative_to(source))

    def copy(share: list[Path]) -> None:
        command("env", "-C", source, "cp", "-d", "--parents", "-t", target, *share, timeout_s=None)

    with ThreadPoolExecutor(4) as copiers:
        list(copiers.map(copy, filter(None, (files[first::4] for first in range(4)))))


class Store:
    """Paths in the cluster are relative to the run's folder. Any thread may ask for one."""

    def __init__(self, bed: Testbed, with_cluster: bool) -> None:
        self.bed, self.lock = bed, threading.RLock()
        self.local = bed.folder("data")
        self.made: set[object] = set()
        self.garbage: list[tuple[str, int]] = []
        self.view: Path | None = None  # of the cluster, by a client that is never timed
        if with_cluster:
            bed.start_cluster()
            self.view = bed.mount_ceph_fuse().root
            (self.view / "work").mkdir()

    @property
    def daemons(self) -> list[int]:
        return self.bed.cluster.daemons() if self.view else []

    def once(self, key: object, make: Callable[[], object]) -> None:
        with self.lock:
            if key not in self.made:
                make()
                self.made.add(key)

    def original(self, dataset: Dataset) -> Path:
        folder = self.local / dataset.name

        def make() -> None:
            command("rm", "-rf", folder)
            folder.mkdir()
            dataset.make(folder)
            command("sync", "-f", folder)

        self.once(folder, make)
        return folder

    def on_disk(self, dataset: Dataset, owner: str) -> Path:
        """A cold copy, since two owners of one would share its pages."""
        folder = self.local / f"{dataset.name}-{owner}"

        def make() -> None:
            command("cp", "-aT", self.original(dataset), folder, timeout_s=None)
            command("sync", "-f", folder)

        self.once(folder, make)
        evict(folder)
        return folder

    def in_cluster(self, dataset: Dataset) -> str:
        """Its writer has left, so that no reader has to recall anything from it."""
        path = f"data/{dataset.name}"

        def make() -> None:
            bed = self.bed.branch()
            try:
                writer = bed.mount_ceph_fuse()
                tree_copy(self.original(dataset), writer.root / path)
                # A new ceph-fuse tries a remount, during which the mount is busy.
                command("umount", "--lazy", writer.root)
                writer.process.wait()
            finally:
                bed.undoings.close()

        self.once(path, make)
        return path

    def ready(self, dataset: Dataset) -> None:
        self.original(dataset)
        if self.view:
            self.in_cluster(dataset)

    def work_make(self) -> str:
        assert self.view
        path = f"work/{next(self.bed.serials)}"
        (self.view / path).mkdir()
        return path

    def retire(self, path: str, size_bytes: int) -> None:
        self.garbage.append((path, size_bytes))

    def sweep(self) -> None:
        """As seldom as the throwaway cluster's size allows: purging would disturb a sample."""
        if not self.view or sum(size for _, size in self.garbage) < GARBAGE_BYTES_MOST:
            return
        folders = [self.view / path for path, size in self.garbage if size]
        command("find", *folders, "-type", "f", "-size", "+64k", "-delete", timeout_s=None)
        self.garbage.clear()
        time.sleep(PURGE_DELAY_S)
        quiet_await([], self.daemons, PURGE_PATIENCE_S)
