"""A client that scribbles, stops or dies does not crash or stall the service, or leak there."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import AS_NOBODY, BUILD, Pool, wait_until
from harness.host import is_stopped, open_files

LONG = bool(os.environ.get("DANAUS_LONG"))
UNPRELOADED = ("env", "-u", "LD_PRELOAD")


class Scene:
    """The only mount has no FUSE, so that a program cannot get by without the ring."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.tree = pool.backend.put("tree", {"junk": b"j" * (1 << 18)})
        self.tree.chmod(0o1777)
        (self.tree / "junk").chmod(0o666)
        pool.mount("--path", "/tree", "--consistency", "exclusive", "--no-fuse")
        self.unruly, self.intruder = (
            shutil.copy(BUILD / "tests" / name, pool.site.dir)
            for name in ("unruly-client", "linked-intruder")
        )
        self.pid = pool.service_pid

    def census(self, *user: str) -> list[int]:
        """A new client is served, and counts the buffers, chunks and pages that others hold."""
        out = self.pool.run(*UNPRELOADED, *user, self.intruder, "census").stdout
        return [int(word) for word in out.split()]

    def held(self, *user: str) -> list[int]:
        status = self.pool.status()
        counts = [status["service"]["clients"], status["files"]["handles"]]
        return [*counts, len(list(self.tree.glob(".danaus~*/*"))), *self.census(*user)]

    def await_all_freed(self, *user: str) -> None:
        wait_until(lambda: not any(self.held(*user)), "all is freed")
        assert self.pool.service_pid == self.pid

    def heap_kib(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0])

    def sockets_and_watches(self) -> int:
        return sum(kind in name for name in open_files(self.pid) for kind in ("socket:", "pidfd"))


@pytest.fixture
def scene(dir_pool: Pool) -> Scene:
    return Scene(dir_pool)


def test_a_client_that_scribbles_harms_nobody_after_it_or_beside_it(scene: Scene) -> None:
    for seed in range(100 if LONG else 3):
        scribbler = scene.pool.start(*UNPRELOADED, *AS_NOBODY, scene.unruly, "scribble", seed)
        scene.pool.run(*UNPRELOADED, scene.unruly, "die", 5)
        scribbler.finish()

        scene.await_all_freed(*AS_NOBODY)


def test_a_client_that_is_stopped_halfway_holds_nobody_up(scene: Scene) -> None:
    halted = scene.pool.start(*UNPRELOADED, scene.unruly, "halt")
    assert halted.hear() == "stopping"
    wait_until(lambda: is_stopped(halted.process.pid), "it stops")

    scene.pool.run(*UNPRELOADED, scene.unruly, "die", 20)
    wait_until(lambda: scene.census() == [7, 0, 0], "only its own buffers are taken")

    halted.process.send_signal(signal.SIGCONT)
    halted.finish()
    scene.await_all_freed()


def test_a_client_that_is_killed_again_and_again_leaves_nothing(scene: Scene) -> None:
    scene.pool.run(*UNPRELOADED, scene.unruly, "die", 100)
    scene.await_all_freed()
    heap_kib, descriptors = scene.heap_kib(), scene.sockets_and_watches()

    scene.pool.run(*UNPRELOADED, scene.unruly, "die", 10000 if LONG else 1000)

    scene.await_all_freed()
    wait_until(lambda: scene.sockets_and_watches() <= descriptors, "its descriptors are closed")
    wait_until(lambda: scene.heap_kib() < heap_kib + 2048, "its memory is given back")
    assert scene.pool.status()["files"]["nodes"] < 10
    print(f"heap: {heap_kib} KiB, then {scene.heap_kib()}")
