"""The supervisor: a service that hangs is replaced, and one that only waits is not."""

import contextlib
import json
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from harness import PYTHON, Backend, Disk, Load, Pool, Site, wait_until
from harness.host import is_stopped

EXCLUSIVE = ("--path", "/v", "--consistency", "exclusive")
# Long enough that a busy machine does not look like a hang.
IMPATIENT = ("--hang-timeout", "3")


@contextlib.contextmanager
def wedged(pool: Pool, point: Path) -> Iterator[None]:
    """As by an umount command that stops halfway: ring calls on the mount wait in the service."""
    text = json.dumps({"request": "umount-begin", "mount_point": str(point), "force": True})
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
        control.connect(str(pool.site.runtime / pool.name / "control"))
        control.send(struct.pack("II", 1, len(text)))
        control.send(text.encode())
        control.recv(8)
        assert "result" in json.loads(control.recv(4096))
        yield


def test_a_stopped_service_is_replaced(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, *IMPATIENT)

    with Load(pool, pool.mount(*EXCLUSIVE)) as load, pool.service_stopped() as stopped:
        load.advance()
        assert pool.service_pid != stopped

    assert f"service {stopped} has been stopped for 3 s" in site.logs()


def test_a_stuck_call_is_noticed_beside_others_that_work(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, *IMPATIENT)
    stuck, busy = pool.mount(*EXCLUSIVE), pool.mount("--path", "/busy")
    (stuck / "f").write_text("unflushed")
    site.start(*PYTHON, f"import os, time\nwhile os.stat('{busy}'): time.sleep(0.05)")

    with wedged(pool, stuck):
        assert pool.sh(f"cat {stuck}/f") == "unflushed"

    assert "has left a call unanswered" in site.logs()
    assert pool.status()["service"]["restarts"] == 1


def test_calls_that_wait_for_the_backend_are_no_hang(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk, *IMPATIENT)
    point = pool.mount(*EXCLUSIVE)

    with disk.frozen():
        # One waits for the disk, and the other for the first.
        programs = [pool.start("mkdir", point / name) for name in "ab"]
        time.sleep(6)
        assert all(program.process.poll() is None for program in programs)

    for program in programs:
        program.finish()
    assert pool.status()["service"]["restarts"] == 0


def test_one_pools_troubles_change_nothing_in_another(site: Site, dir_backend: Backend) -> None:
    troubled = Pool(site, dir_backend, "--hang-timeout", "0")
    point = troubled.mount("--path", "/troubled")
    sound = Pool(site, dir_backend)
    daemons = sound.service_pid, sound.supervisor_pid

    with Load(sound, sound.mount(*EXCLUSIVE)) as load:
        troubled.kill_service()
        load.advance()
        with wedged(troubled, point):
            waiters = [troubled.start("mkdir", point / "by-ring")]
            load.advance()
            with troubled.service_stopped() as stopped:
                waiters.append(site.start("mkdir", point / "by-fuse"))
                load.advance()
                time.sleep(1.5)
                assert is_stopped(stopped), "a timeout of 0 means never"
        wait_until(lambda: all(one.process.poll() == 0 for one in waiters), "they go on")
        troubled.kill_daemons()
        load.advance()

    assert (sound.service_pid, sound.supervisor_pid) == daemons
