"""One tenant of one system: a new client of the cluster, on given cores, and its clones' roots.

Every client gets the same cache, the same dirty limit of half that, and the settings with which
Danaus speeds its own libcephfs up.
"""

import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..testbed import (
    PATIENCE_S,
    Failure,
    Pool,
    Testbed,
    command,
    cpu_list,
    is_mounted,
    process_end,
    process_wait,
)
from .meter import Group
from .store import Dataset, Store
from .systems import Client, System, Union

# Nobody else changes a union's layers, so the kernel may keep its names for good.
UNIONFS_OPTIONS = (
    "cow,allow_other,use_ino,suid,dev,max_files=16384,big_writes,max_write=131072,splice_read,"
    "splice_write,splice_move,entry_timeout=86400,negative_timeout=86400,attr_timeout=86400"
)


@dataclass(frozen=True)
class Share:
    """What a tenant is given."""

    number: int
    cpus: frozenset[int]
    cache_bytes: int
    memory_bytes: int | None = None


@dataclass(frozen=True)
class Site:
    """Where one program works. In a union the two are one folder."""

    data: Path
    work: Path


def ceph_settings(cache_bytes: int) -> list[str]:
    return [
        f"--client_oc_size={cache_bytes}",
        f"--client_oc_max_dirty={cache_bytes // 2}",
        f"--client_oc_max_objects={max(cache_bytes >> 14, 1000)}",
        "--client_dirsize_rbytes=false",
        *(f"--debug_{part}=0/0" for part in ("client", "ms", "objecter", "objectcacher")),
    ]


class Stack:
    """All that it makes is undone by its testbed's close()."""

    def __init__(self, bed: Testbed, store: Store, system: System, share: Share) -> None:
        self.bed, self.store, self.system, self.share = bed, store, system, share
        self.cpus = set(share.cpus)
        self.group = Group(bed)
        if share.memory_bytes:
            self.group.limit_memory(share.memory_bytes)
        self.pool: Pool | None = None
        self.root = Path("/")  # of the client's view, where it has one
        self.variables: list[str] = []
        self.mounts: list[Path] = []
        self.releases: list[Callable[[], object]] = []
        self.checks: list[Callable[[], object]] = []  # for after the last sample
        self.tidyings: list[Callable[[], object]] = []  # for after this sample, and not charged
        self.affinities: dict[int, set[int]] = {}
        self.garbage_bytes = 0

    @property
    def enter(self) -> list[object]:
        """Runs a daemon or a command as part of the system."""
        return [*self.group.prefix, "taskset", "-c", cpu_list(self.cpus)]

    @property
    def launcher(self) -> list[object]:
        """Follows enter, for a program that uses the files."""
        if self.pool and self.system.preload:
            return self.pool.exec_prefix
        return ["env", *self.variables] if self.variables else []

    @property
    def prefix(self) -> list[object]:
        return [*self.enter, *self.launcher]

    def pin(self, pinned: bool) -> None:
        """Puts the daemons and programs on one core, or back where they were."""
        if pinned == (self.cpus != self.share.cpus):
            return
        cpus = sorted(self.share.cpus)
        self.cpus = {cpus[self.share.number % len(cpus)]} if pinned else set(cpus)
        daemons = set()
        if self.pool:  # Its new threads follow its cpuset, and not their creators.
            resize = "pool", "resize", self.pool.name, "--cpus", cpu_list(self.cpus)
            command(self.pool.danaus, *resize, "--share-cpus")
            status = self.pool.status()
            for pid in status["service"]["pid"], status["supervisor"]["pid"]:
                daemons |= set(map(int, os.listdir(f"/proc/{pid}/task")))
        before, self.affinities = self.affinities, {}
        for tid in set(self.group.threads()) - daemons:
            with suppress(ProcessLookupError):
                self.affinities[tid] = os.sched_getaffinity(tid)
                os.sched_setaffinity(tid, self.cpus if pinned else before.get(tid, self.cpus))

    def connect(self, dataset: Dataset) -> None:
        client = self.system.client
        if client is Client.LOCAL:
            self.data = self.store.on_disk(dataset, f"{self.system.name}-{self.share.number}")
            self.work = self.bed.folder(f"work-{next(self.bed.serials)}")
            self.bed.defer(lambda: command("sync", "-f", self.bed.scratch))
            self.bed.defer(lambda: command("rm", "-rf", "--one-file-system", self.work))
            self.mounts.append(self.work)
            self.releases.append(lambda: command(*self.enter, "sync", "-f", self.work))
            return
        data, work = self.store.in_cluster(dataset), self.store.work_make()
        self.bed.defer(lambda: self.store.retire(work, self.garbage_bytes))
        if client is Client.DANAUS:
            flags = ["--cpus", cpu_list(self.cpus), "--share-cpus"]
            flags += ["--cache", str(self.share.cache_bytes)]
            self.pool = self.bed.create_pool(*flags, prefix=self.enter)
        elif client is Client.KERNEL:
            self.kernel_mount()
        elif client is Client.LIBRARY:
            self.library_describe()
        else:
            self.fuse_mount()
        self.data, self.work = self.root / data, self.root / work

    def fuse_mount(self) -> None:
        flags = ceph_settings(self.share.cache_bytes)
        flags += [f"--fuse_disable_pagecache={self.system.client is Client.FUSE_DIRECT}".lower()]
        fuse = self.bed.mount_ceph_fuse(*flags, prefix=self.enter)
        self.root = fuse.root
        self.mounts.append(fuse.root)
        self.releases.append(partial(self.unmount, fuse.root, fuse.process))

    def kernel_mount(self) -> None:
        cluster = self.bed.cluster
        self.root = root = self.bed.folder(f"cephfs-{next(self.bed.serials)}")
        options = f"name={cluster.client},conf={cluster.conf},noshare,ms_mode=prefer-crc"
        options += f",mds_namespace={cluster.filesystem}" if cluster.filesystem else ""
        keyring = [f"CEPH_KEYRING={cluster.keyring}"] if cluster.keyring else []
        self.bed.defer(lambda: is_mounted(root) and command("umount", "--lazy", root))
        command("env", *keyring, "mount", "-t", "ceph", f":{cluster.path}", root, "-o", options)
        self.mounts.append(root)
        self.releases.append(partial(self.unmount, root))

    def library_describe(self) -> None:
        cluster = self.bed.cluster
        flags = [flag for flag in cluster.client_flags if "=" in flag]
        self.variables = [
            f"BENCH_CEPH_CONF={cluster.conf}",
            f"BENCH_CEPH_ID={cluster.client}",
            f"BENCH_CEPH_ROOT={cluster.path}",
            f"CEPH_ARGS={' '.join([*flags, *ceph_settings(self.share.cache_bytes)])}",
        ]

    def site_make(self) -> Site:
        name = f"site-{next(self.bed.serials)}"
        if self.system.union:
            root = self.union_mount(self.bed, name)
            self.mounts.append(root)
            return Site(root, root)
        if not self.pool:
            return Site(self.data, self.work)
        root = self.danaus_mount(name, "--consistency", "shared")
        self.mounts.append(root)
        return Site(root / self.data.relative_to("/"), root / self.work.relative_to("/"))

    def danaus_mount(self, name: str, *flags: object) -> Path:
        assert self.pool
        root = self.bed.mount_point(name)
        command(self.pool.danaus, "mount", self.pool.name, root, *flags)
        self.releases.append(partial(self.pool.umount, root))
        return root

    def union_mount(self, bed: Testbed, name: str) -> Path:
        """With a new upper layer. bed is the stack's own, or a branch of it."""
        union, upper, work = self.system.union, self.work / name, self.work / f"{name}-work"
        if union is Union.DANAUS:
            return self.danaus_mount(name, "--lower", self.data, "--upper", upper)
        root, daemon = bed.folder(name), None
        upper.mkdir()
        bed.defer(lambda: is_mounted(root) and command("umount", "--lazy", root))
        layers = f"lowerdir={self.data},upperdir={upper},workdir={work}"
        if union is Union.OVERLAYFS:
            work.mkdir()
            command(*self.enter, "mount", "-t", "overlay", "-o", layers, "overlay", root)
        elif union is Union.AUFS:
            branches = f"br={upper}=rw:{self.data}=ro,xino={root}.xino"
            command(*self.enter, "mount", "-t", "aufs", "-o", branches, "aufs", root)
        elif union is Union.FUSE_OVERLAYFS:  # Over ceph-fuse it is slower with ACLs.
            work.mkdir()
            daemon = self.serve(bed, root, "fuse-overlayfs", "-o", f"{layers},noacl")
        else:
            caching = "kernel_cache" if union is Union.UNIONFS else "direct_io"
            options, branches = f"{UNIONFS_OPTIONS},{caching}", f"{upper}=RW:{self.data}=RO"
            daemon = self.serve(bed, root, "unionfs", "-o", options, branches)
        self.releases.append(partial(self.unmount, root, daemon))
        return root

    def serve(self, bed: Testbed, root: Path, *words: str) -> "subprocess.Popen[bytes]":
        log = root.with_suffix(".log")
        with log.open("w") as output:
            argv = [*map(str, self.enter), words[0], "-f", *words[1:], str(root)]
            daemon = subprocess.Popen(argv, stdout=output, stderr=output, start_new_session=True)
        bed.defer(lambda: process_end(daemon))
        deadline = time.monotonic() + PATIENCE_S
        while not is_mounted(root):
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"{words[0]} did not mount:\n{log.read_text().rstrip()}")
            time.sleep(0.005)
        return daemon

    def unmount(self, root: Path, daemon: "subprocess.Popen[bytes] | None" = None) -> None:
        command(*self.enter, "umount", root)
        try:
            if daemon:
                process_wait(daemon, PATIENCE_S)
        except subprocess.TimeoutExpired:
            raise Failure(f"the server of {root} did not end") from None

    def flush(self) -> None:
        """Writes back as far as the mounts allow. ceph-fuse ignores it, but flushes on close."""
        if self.mounts:
            preload = self.pool.exec_prefix if self.pool else []
            command(*self.enter, *preload, "sync", "-f", *reversed(self.mounts))

    def tidy(self) -> None:
        tidyings, self.tidyings = self.tidyings, []
        with ThreadPoolExecutor(16) as threads:
            for done in [threads.submit(tidying) for tidying in tidyings]:
                done.result()

    def release(self) -> None:
        """Unmounts, which is the one way to make a whole tree durable on every system."""
        self.mounts.clear()
        while self.releases:
            self.releases.pop()()
