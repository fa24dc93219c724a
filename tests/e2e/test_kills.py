"""The service is killed at random moments, under a verified load.

$DANAUS_KILLS sets how often in each test; 200 is the long form.
"""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from harness import Load, Pool, Union, wait_until

KILLS = int(os.environ.get("DANAUS_KILLS", "6"))
PAUSE_US = 100 if KILLS > 100 else 3000

pytestmark = pytest.mark.timeout_s(180 + 5 * KILLS)


def successor_of(supervisor: int, killed: set[int]) -> int:
    """As soon as it exists, which is before it answers. One that is slow to die stays a child."""

    def others() -> set[int]:
        children = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text()
        return set(map(int, children.split())) - killed

    wait_until(others, "another service starts")
    return others().pop()


def kill_often(pool: Pool, load: Load) -> None:
    """Every third does not wait for the load to go on, and so hits the recovery."""
    before, supervisor, service = pool.calls(), pool.supervisor_pid, pool.service_pid
    killed = set()
    for number in range(KILLS):
        time.sleep(random.uniform(0, 0.05))
        os.kill(service, signal.SIGKILL)
        killed.add(service)
        service = successor_of(supervisor, killed)
        if number % 3:
            load.advance()
    load.finish()

    assert pool.status()["service"]["restarts"] == KILLS
    assert min(pool.calls(before)[path] for path in ("ring", "fuse")) > KILLS


def test_kills_lose_nothing_in_a_union(pool: Pool) -> None:
    pool.backend.put("lower", Load.IMAGE)
    union = Union(pool, pool.mount(*Union.FLAGS))
    load = Load(pool, union.point, pause_us=PAUSE_US)

    kill_often(pool, load)

    union.umount()
    pool.site.danaus("check", pool.name, *Union.FLAGS)
    union.mount()
    load.verify(union.point)


def test_kills_lose_nothing_on_a_shared_mount(pool: Pool) -> None:
    point = pool.mount("--path", "/v")
    # Locks that hold across hosts end with a Ceph session, and then give EIO.
    load = Load(pool, point, ["locks"] if pool.backend.kind == "ceph" else [], PAUSE_US)

    kill_often(pool, load)

    pool.umount(point)
    load.verify(pool.backend.root / "v")
