"""What a pool costs its host."""

import os
import time
from pathlib import Path

import pytest

from harness import PYTHON, Backend, Pool, Site, Union, wait_until
from harness.host import cgroups_named, process_field, threads_of, wake_ups

MIB = 1 << 20

# DANAUS_TEST_STREAM_MIB=2048 gives the full run.
STREAM_MIB = int(os.environ.get("DANAUS_TEST_STREAM_MIB", "512"))

# libcephfs keeps its session alive with timers of its own, which wake a few times a second. At some
# 50 us a wake-up, 100 a second would be half a percent of a core.
WAKE_UPS_PER_S_MAX = {"dir": 0, "ceph": 50}


def test_an_idle_pool_sleeps(union: Union) -> None:
    pool = union.pool
    client = pool.start(
        "sh", "-c", "cat etc/motd > f; sync f; echo >> f; echo; read _", cwd=union.point
    )
    client.hear()
    daemons = pool.service_pid, pool.supervisor_pid

    def sleeps() -> bool:
        before, started = wake_ups(*daemons), time.monotonic()
        time.sleep(2)
        count = wake_ups(*daemons) - before
        states = {process_field(thread, "State")[:1] for thread in threads_of(daemons[0])}
        most = WAKE_UPS_PER_S_MAX[pool.backend.kind] * (time.monotonic() - started)
        return 0 <= count <= most and "R" not in states

    wait_until(lambda: pool.status()["cache"]["dirty_bytes"] == 0, "it has written back unasked")
    wait_until(sleeps, "the daemons stop waking")


STREAM = """
import os, random, sys
path, count = sys.argv[1], int(sys.argv[2])
noise = random.Random(1).randbytes(2 << 20)
def block(number):
    return number.to_bytes(8, "little") + noise[number * 61 % (1 << 20):][:(1 << 20) - 8]
if sys.argv[3] == "write":
    with open(path, "wb", buffering=0) as file:
        for number in range(count):
            assert file.write(block(number)) == 1 << 20
with open(path, "rb", buffering=0) as file:
    for number in range(count):
        assert file.read(1 << 20) == block(number), number
    assert not file.read(1)
"""


def unreclaimable_bytes(cgroup: Path) -> int:
    """The pool's own memory. The kernel's page cache of a dir backend is not."""
    stats = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
    return sum(int(stats.get(name, 0)) for name in ("rss", "anon", "shmem"))


@pytest.mark.timeout_s(900)
def test_a_stream_far_larger_than_the_cache_fits_in_it_plus_200_mib(
    site: Site, backend: Backend
) -> None:
    pool = Pool(site, backend, "--cache", "128M", "--memory", "2G")
    backend.put("lower", {})
    union = Union(pool, pool.mount(*Union.FLAGS))
    (cgroup,) = cgroups_named(f"danaus-{pool.name}")
    program, peak = pool.start(*PYTHON, STREAM, union.point / "f", STREAM_MIB, "write"), 0

    while program.process.poll() is None:
        peak = max(peak, unreclaimable_bytes(cgroup))
        time.sleep(0.02)
    program.finish()

    print(f"peak: {peak // MIB} MiB")
    assert 64 * MIB < peak <= (128 + 200) * MIB
    assert pool.status()["cache"]["used_bytes"] <= 128 * MIB
    assert pool.status()["service"]["restarts"] == 0
    union.umount()
    site.run(*PYTHON, STREAM, union.upper / "f", STREAM_MIB, "read")
    (union.upper / "f").unlink()
