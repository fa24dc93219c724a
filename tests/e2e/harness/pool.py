"""A pool of a site, driven through the danaus command as a user would."""

import contextlib
import dataclasses
import os
import secrets
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import images
from harness.backend import Backend
from harness.host import is_alive, is_stopped, wait_until
from harness.site import BASH, Program, Result, Site, Word


class Pool:
    def __init__(self, site: Site, backend: Backend, *flags: Word) -> None:
        self.site, self.backend = site, backend
        self.name = f"{site.name}-{secrets.token_hex(2)}"
        site.danaus("pool", "create", self.name, *backend.flags, *flags)

    @classmethod
    def existing(cls, site: Site, backend: Backend, name: str) -> "Pool":
        pool = cls.__new__(cls)
        pool.site, pool.backend, pool.name = site, backend, name
        return pool

    def destroy(self, *flags: Word) -> Result:
        return self.site.danaus("pool", "destroy", self.name, *flags)

    def mount(self, *flags: Word, at: Path | None = None) -> Path:
        point = at or self.site.mkdir()
        self.site.danaus("mount", self.name, point, *flags)
        return point

    def umount(self, point: Path, *flags: Word) -> None:
        self.site.danaus("umount", self.name, point, *flags)

    def mounts(self, with_usage: bool = False) -> dict[Path, Any]:
        mounts = self.site.report("mount", self.name)
        for mount in [] if with_usage else mounts:
            del mount["usage"]
        return {Path(mount["mount_point"]): mount for mount in mounts}

    def import_image(self, name: str, source: Path | None = None) -> str:
        """Without a source, the test image of that name. Returns the name."""
        self.site.danaus("image", "import", self.name, source or images.layout(name), name)
        return name

    def start(self, *words: Word, **options: Any) -> Program:
        """Under `danaus exec`, as are run() and sh()."""
        return self.site.start(self.site.command, "exec", self.name, "--", *words, **options)

    def start_on(self, path: str, *words: Word) -> Program:
        """On the "ring", or outside the pool and so on "fuse"."""
        return self.start(*words) if path == "ring" else self.site.start(*words)

    def run(self, *words: Word, check: bool = True, **options: Any) -> Result:
        return self.start(*words, **options).finish(check)

    def sh(self, script: str, cwd: Path | None = None) -> str:
        return self.run(*BASH, script, cwd=cwd).stdout

    def status(self) -> Any:
        return self.site.report("status", self.name)

    def calls(self, since: dict[str, int] | None = None) -> dict[str, int]:
        """How many calls the cache, the ring and FUSE have each served."""
        calls = self.status()["calls"]
        return {path: calls[path] - (since[path] if since else 0) for path in calls}

    @property
    def service_pid(self) -> int:
        return int(self.status()["service"]["pid"])

    @property
    def supervisor_pid(self) -> int:
        return int(self.status()["supervisor"]["pid"])

    @contextlib.contextmanager
    def service_stopped(self) -> Iterator[int]:
        """Yields its pid."""
        pid = self.service_pid
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: is_stopped(pid), "the service stops")
        try:
            yield pid
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def kill_service(self) -> None:
        """Returns once the next one is serving."""
        pid = self.service_pid
        os.kill(pid, signal.SIGKILL)

        def replaced() -> bool:
            status = self.status()
            return bool(status["service"]["pid"] != pid and status["state"] == "running")

        wait_until(replaced, "another service runs")

    def kill_daemons(self) -> None:
        pids = self.supervisor_pid, self.service_pid
        self.site.killed_a_pool = True
        os.kill(pids[0], signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, pids)), "the service dies with its supervisor")


@dataclasses.dataclass
class Union:
    """A mount of the backend's /upper over its /lower."""

    pool: Pool
    point: Path

    FLAGS = ("--lower", "/lower", "--upper", "/upper")

    @property
    def lower(self) -> Path:
        return self.pool.backend.root / "lower"

    @property
    def upper(self) -> Path:
        """Up to date only while it is unmounted."""
        return self.pool.backend.root / "upper"

    def sh(self, script: str) -> str:
        """In the mount, under `danaus exec`."""
        return self.pool.sh(script, cwd=self.point)

    def umount(self) -> None:
        self.pool.umount(self.point)

    def mount(self) -> None:
        self.pool.mount(*self.FLAGS, at=self.point)
