"""Makes each call it is sent on a mount and on that mount's twin, and says if they differ.

    twin_worker.py MOUNT TWIN [UID]

A request is a line of JSON: an operation's name and its arguments. Descriptors and mappings stay
open in numbered slots from one request to the next.
"""

import ctypes
import errno
import json
import mmap
import os
import random
import stat
import struct
import sys
import zlib
from collections.abc import Callable
from typing import Any

MAP_BYTES = 1 << 19
AT_FDCWD = -100
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_void_p


def checked(result: int) -> int:
    if result in (-1, ctypes.c_void_p(-1).value):
        raise OSError(ctypes.get_errno(), "")
    return result


def data(seed: int, size: int) -> bytes:
    return random.Random(seed).randbytes(size)


def digest(found: bytes) -> tuple[int, int]:
    return len(found), zlib.crc32(found)


def summary(info: os.stat_result) -> tuple[object, ...]:
    size = None if stat.S_ISDIR(info.st_mode) else info.st_size
    return oct(info.st_mode), info.st_nlink, info.st_uid, info.st_gid, size


class Side:
    """Its public methods are the operations."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.fds: dict[int, int] = {}
        self.maps: dict[int, tuple[int, bool, int]] = {}  # address, writable, its own descriptor

    def _at(self, path: str) -> str:
        return f"{self.root}/{path}"

    def _fd(self, slot: int) -> int:
        if slot not in self.fds:
            raise OSError(errno.EBADF, "")
        return self.fds[slot]

    def _keep(self, slot: int, fd: int) -> None:
        self.close(slot)
        self.fds[slot] = fd

    def open(self, slot: int, path: str, flags: int, mode: int) -> None:
        self._keep(slot, os.open(self._at(path), flags, mode))

    def openat(self, slot: int, base: int, path: str, flags: int, mode: int) -> None:
        self._keep(slot, os.open(path, flags, mode, dir_fd=self._fd(base)))

    def dup(self, slot: int, other: int) -> None:
        self._keep(slot, os.dup(self._fd(other)))

    def close(self, slot: int) -> None:
        if slot in self.fds:
            os.close(self.fds.pop(slot))

    def close_all(self) -> None:
        for slot in [*self.fds, *self.maps]:
            self.close(slot)
            self.unmap(slot)

    def fork(self) -> None:
        if not (child := os.fork()):
            os._exit(0)
        os.waitpid(child, 0)

    def read(self, slot: int, size: int) -> object:
        return digest(os.read(self._fd(slot), size))

    def pread(self, slot: int, size: int, offset: int) -> object:
        return digest(os.pread(self._fd(slot), size, offset))

    def write(self, slot: int, size: int, seed: int) -> int:
        return os.write(self._fd(slot), data(seed, size))

    def pwrite(self, slot: int, size: int, offset: int, seed: int) -> int:
        return os.pwrite(self._fd(slot), data(seed, size), offset)

    def seek(self, slot: int, offset: int, whence: int) -> object:
        regular = stat.S_ISREG(os.fstat(self._fd(slot)).st_mode)
        return regular and os.lseek(self._fd(slot), offset, whence)

    def ftruncate(self, slot: int, size: int) -> None:
        os.ftruncate(self._fd(slot), size)

    def fallocate(self, slot: int, mode: int, offset: int, size: int) -> None:
        checked(libc.fallocate(self._fd(slot), mode, ctypes.c_long(offset), ctypes.c_long(size)))

    def fsync(self, slot: int) -> None:
        os.fsync(self._fd(slot))

    def fstat(self, slot: int) -> object:
        return summary(os.fstat(self._fd(slot)))

    def map(self, slot: int, other: int, writable: bool) -> None:
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        size, offset = ctypes.c_size_t(MAP_BYTES), ctypes.c_long(0)
        found = checked(libc.mmap(None, size, protection, mmap.MAP_SHARED, self._fd(other), offset))
        self.unmap(slot)
        self.maps[slot] = found, writable, os.dup(self._fd(other))

    def unmap(self, slot: int) -> None:
        if slot in self.maps:
            address, _, fd = self.maps.pop(slot)
            libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(MAP_BYTES))
            os.close(fd)

    def load(self, slot: int, size: int, offset: int) -> object:
        return digest(ctypes.string_at(self.maps[slot][0] + offset, size))

    def store(self, slot: int, size: int, offset: int) -> None:
        if self.maps[slot][1]:
            ctypes.memmove(self.maps[slot][0] + offset, data(offset, size), size)

    def stat(self, path: str, follow: bool) -> object:
        return summary(os.stat(self._at(path), follow_symlinks=follow))

    def contents(self, path: str) -> object:
        with open(self._at(path), "rb") as file:
            return digest(file.read())

    def listing(self, path: str) -> object:
        with os.scandir(self._at(path)) as entries:
            return sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries)

    def access(self, path: str, mode: int) -> None:
        checked(libc.access(self._at(path).encode(), mode))

    def mkdir(self, path: str, mode: int) -> None:
        os.mkdir(self._at(path), mode)

    def rmdir(self, path: str) -> None:
        os.rmdir(self._at(path))

    def unlink(self, path: str) -> None:
        os.unlink(self._at(path))

    def rename(self, old: str, new: str, flags: int) -> None:
        old_path, new_path = self._at(old).encode(), self._at(new).encode()
        checked(libc.renameat2(AT_FDCWD, old_path, AT_FDCWD, new_path, flags))

    def link(self, old: str, new: str) -> None:
        os.link(self._at(old), self._at(new), follow_symlinks=False)

    def symlink(self, target: str, path: str) -> None:
        os.symlink(target, self._at(path))

    def readlink(self, path: str) -> str:
        return os.readlink(self._at(path))

    def truncate(self, path: str, size: int) -> None:
        os.truncate(self._at(path), size)

    def chmod(self, path: str, mode: int) -> None:
        os.chmod(self._at(path), mode)

    def chown(self, path: str, uid: int, gid: int) -> None:
        os.chown(self._at(path), uid, gid, follow_symlinks=False)

    def utime(self, path: str, seconds: int) -> object:
        os.utime(self._at(path), (seconds, seconds) if seconds else None)
        return seconds and os.stat(self._at(path)).st_mtime

    def setxattr(self, path: str, name: str, size: int, flags: int) -> None:
        os.setxattr(self._at(path), name, data(size, size), flags)

    def setacl(self, path: str, kind: str, uid: int, rights: list[int]) -> None:
        tags = zip((1, 2, 4, 16, 32), rights, (-1, uid, -1, -1, -1), strict=True)
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in tags)
        os.setxattr(self._at(path), f"system.posix_acl_{kind}", acl)

    def removexattr(self, path: str, name: str) -> None:
        os.removexattr(self._at(path), name)

    def xattrs(self, path: str) -> object:
        names = sorted(os.listxattr(self._at(path)))
        return [(name, digest(os.getxattr(self._at(path), name))) for name in names]


def outcome(operation: Callable[..., object], arguments: list[Any]) -> object:
    try:
        return operation(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def within_mapped_file(twin: Side, slot: int, size: int, offset: int) -> list[int] | None:
    """The twin's size decides, so that a wrong one on the mount ends in SIGBUS."""
    end = min(os.fstat(twin.maps[slot][2]).st_size, MAP_BYTES) if slot in twin.maps else 0
    return [slot, min(size, end - offset % end), offset % end] if end else None


def main() -> None:
    mount, twin = Side(sys.argv[1]), Side(sys.argv[2])
    if len(sys.argv) > 3:
        os.setgroups([int(sys.argv[3]) + 1])
        os.setgid(int(sys.argv[3]))
        os.setuid(int(sys.argv[3]))
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        if name in ("load", "store"):
            inside = within_mapped_file(twin, *arguments)
            name, arguments = (name, inside) if inside else ("close", [-1])
        ours, theirs = (outcome(getattr(side, name), arguments) for side in (mount, twin))
        print("same" if ours == theirs else f"{ours!r}, where the twin has {theirs!r}", flush=True)


if __name__ == "__main__":
    main()
