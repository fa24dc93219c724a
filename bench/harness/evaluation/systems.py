"""The configurations that are compared. The paper's keep the symbols of its Table 1."""

import shutil
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from ..testbed import filesystem_type


class Client(Enum):
    DANAUS = "Danaus"
    FUSE = "ceph-fuse"
    FUSE_DIRECT = "ceph-fuse without the page cache"
    KERNEL = "kernel CephFS"
    LIBRARY = "libcephfs linked directly"
    LOCAL = "ext4"


class Union(Enum):
    DANAUS = "Danaus"
    UNIONFS = "unionfs-fuse"
    UNIONFS_DIRECT = "unionfs-fuse without the page cache"
    FUSE_OVERLAYFS = "fuse-overlayfs"
    AUFS = "AUFS"
    OVERLAYFS = "overlayfs"


PROGRAMS = {
    Client.FUSE: "ceph-fuse",
    Client.FUSE_DIRECT: "ceph-fuse",
    Client.KERNEL: "mount.ceph",
    Union.UNIONFS: "unionfs",
    Union.UNIONFS_DIRECT: "unionfs",
    Union.FUSE_OVERLAYFS: "fuse-overlayfs",
}
KERNEL_FILESYSTEMS = {Client.KERNEL: "ceph", Union.AUFS: "aufs", Union.OVERLAYFS: "overlay"}


@dataclass(frozen=True)
class System:
    name: str
    client: Client
    union: Union | None = None
    preload: bool = False

    @property
    def title(self) -> str:
        if self.client is not Client.DANAUS:
            return " on ".join(part.value for part in (self.union, self.client) if part)
        mount = "a union" if self.union else "a plain mount"
        return f"Danaus, {mount}, {'with the preload library' if self.preload else 'by FUSE alone'}"

    @property
    def consistency(self) -> str:
        """In Danaus's terms. No union lets another client change its layers."""
        if self.client is Client.LOCAL:
            return "local"
        return "exclusive" if self.union else "shared"

    @property
    def is_peer(self) -> bool:
        """A FUSE configuration that is not Danaus."""
        kernel_fuse = self.client is Client.KERNEL and self.union is Union.UNIONFS_DIRECT
        return self.client in (Client.FUSE, Client.FUSE_DIRECT) or kernel_fuse

    @property
    def gains_by_pinning(self) -> bool:
        """Each call wakes a server, which is far cheaper on the caller's own core."""
        return self.is_peer or (self.client is Client.DANAUS and not self.preload)

    def obstacle(self, scratch: Path) -> str | None:
        """Why this host cannot run it."""
        known = Path("/proc/filesystems").read_text().split()
        for part in filter(None, (self.client, self.union)):
            filesystem, program = KERNEL_FILESYSTEMS.get(part), PROGRAMS.get(part)
            if filesystem and filesystem not in known:
                return f"the kernel has no {filesystem} filesystem, or its module is not loaded"
            if program and not shutil.which(program):
                return f"{program} is not installed"
        if self.client is Client.LOCAL and (kind := filesystem_type(scratch)) != "ext4":
            return f"{scratch} is on {kind}; name a folder on ext4 with --scratch"
        return None


SYSTEMS = {
    system.name: system
    for system in (
        System("danaus", Client.DANAUS, Union.DANAUS, preload=True),
        System("danaus-fuse", Client.DANAUS, Union.DANAUS),
        System("danaus-shared", Client.DANAUS, preload=True),
        System("K", Client.KERNEL),
        System("F", Client.FUSE_DIRECT),
        System("FP", Client.FUSE),
        System("K/K", Client.KERNEL, Union.AUFS),
        System("F/K", Client.KERNEL, Union.UNIONFS_DIRECT),
        System("F/F", Client.FUSE_DIRECT, Union.UNIONFS_DIRECT),
        System("FP/FP", Client.FUSE, Union.UNIONFS),
        System("fuse-overlayfs", Client.FUSE, Union.FUSE_OVERLAYFS),
        System("libcephfs", Client.LIBRARY),
        System("ext4", Client.LOCAL),
        System("overlayfs", Client.LOCAL, Union.OVERLAYFS),
    )
}
