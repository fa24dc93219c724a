"""Starting cloned lighttpd containers: from the mounting of each root to its first page."""

import json
import re
import shutil
import time
from functools import partial
from pathlib import Path

from ..startup import PAGE, WRITING, page_await, ports_find
from ..testbed import command
from .stack import Stack
from .store import Dataset
from .work import Context, Effort, Work, Worker, Workload

SERVER = ["/usr/sbin/lighttpd", "-D", "-f", "/etc/lighttpd.conf"]


def image_make(root: Path) -> None:
    """The host's lighttpd and its libraries, which is all that a start reads of a whole image."""
    program = shutil.which("lighttpd") or SERVER[0]
    files = {library: library for library in re.findall(r"/\S+", command("ldd", program))}
    for inside, source in {**files, SERVER[0]: program}.items():
        (root / inside[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / inside[1:])
    for folder in "dev", "etc", "proc", "run", "sys", "var/log/lighttpd", "var/tmp", "var/www/html":
        (root / folder).mkdir(parents=True)
    # It stays root, as the image has no users.
    settings = (line for line in WRITING.splitlines(keepends=True) if "name = " not in line)
    (root / SERVER[-1][1:]).write_text("".join(settings))
    (root / "var/www/html/page").write_bytes(PAGE)


def specification(name: str, root: Path, port: int) -> object:
    """Barer than that of danaus run: it has no seccomp filter."""
    mounts = ("/proc", "proc"), ("/dev", "tmpfs"), ("/sys", "sysfs")
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(root)},
        "process": {"args": SERVER, "cwd": "/", "env": [f"PORT={port}"]},
        "mounts": [{"destination": to, "type": kind, "source": kind} for to, kind in mounts],
        "linux": {
            "namespaces": [{"type": kind} for kind in ("pid", "ipc", "uts", "mount")],
            "cgroupsPath": name,
        },
    }


class Lighttpd(Workload):
    def dataset(self, context: Context) -> Dataset:
        return Dataset("lighttpd", image_make)

    def workers(self, context: Context, stack: Stack, clones: int, together: int) -> list[Worker]:
        ports: list[int] = []

        def sample(effort: Effort, clone: int = 0) -> Work:
            if not clone:
                ports[:] = ports_find(clones)
            effort.gate()
            began = time.monotonic()
            (danaus_start if stack.pool else peer_start)(stack, ports[clone])
            page_await(ports[clone], pause_s=0.002 * clones)
            took_s = time.monotonic() - began
            return Work(1, began, began + took_s, took_s * 1e6, took_s * 1e6)

        with context.store.lock:  # No two may look for a port at once.
            if pool := stack.pool:
                image = context.store.original(self.dataset(context))
                words = pool.danaus, "image", "import", pool.name, image, "lighttpd"
                context.store.once("the image", lambda: command(*words))
            sample(Effort(0, True, None, lambda: None))
            stack.tidy()
        return [partial(sample, clone=clone) for clone in range(clones)]


def danaus_start(stack: Stack, port: int) -> None:
    pool = stack.pool
    assert pool
    name = f"c{next(stack.bed.serials)}"
    flags = ["-d", "--name", name, "--network", "host", "-e", f"PORT={port}"]
    flags += [] if stack.system.preload else ["--no-preload"]
    command(*stack.enter, pool.danaus, "run", pool.name, "lighttpd", *flags, "--", *SERVER)
    stack.tidyings.append(partial(command, pool.danaus, "rm", "--force", pool.name, name))


def peer_start(stack: Stack, port: int) -> None:
    bed = stack.bed.branch()
    name = f"{bed.scratch.name}-{next(bed.serials)}"
    stack.tidyings.append(bed.undoings.close)
    root, bundle = stack.union_mount(bed, f"{name}-root"), bed.folder(name)
    (bundle / "config.json").write_text(json.dumps(specification(name, root, port)))
    runc = ["runc", "--root", bundle / "state"]
    bed.defer(lambda: command(*runc, "delete", "--force", name))
    command(*stack.enter, *runc, "run", "--detach", "--bundle", bundle, name)
