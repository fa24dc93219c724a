"""A pool's cores and memory: that it keeps to them, and lives within them."""

import contextlib
import os
import re
import time
from pathlib import Path

import pytest

from harness import AS_NOBODY, Backend, Pool, Program, Site, Union
from harness.host import cgroups_named, process_field, threads_of

MIB = 1 << 20
CORE = min(os.sched_getaffinity(0))

# DANAUS_TEST_MEMORY_MIB="64 128 256" gives the full run: ten times each size on each path. Without
# it the two paths write five times the least size each.
FULL = os.environ.get("DANAUS_TEST_MEMORY_MIB")
MEMORY_MIB = [int(size) for size in (FULL or "64").split()]


def test_a_core_is_given_twice_only_on_request(site: Site, dir_backend: Backend) -> None:
    first = Pool(site, dir_backend, "--cpus", CORE)
    again = ("pool", "create", site.name, "--cpus", CORE)

    site.refused(1, f"pool '{first.name}' has core {CORE};.*--share-cpus", *again)
    site.refused(2, "--share-cpus needs --cpus", "pool", "create", site.name, "--share-cpus")
    second = Pool(site, dir_backend, "--cpus", CORE, "--share-cpus")
    site.danaus("pool", "stop", first.name)
    site.danaus("pool", "start", first.name)
    first.destroy()

    site.refused(1, f"pool '{second.name}' has core", *again)
    second.destroy()
    site.danaus(*again)


def test_of_pools_that_race_for_a_core_one_wins(site: Site) -> None:
    create = (site.command, "pool", "create", "--cpus", CORE)
    racers = [site.start(*create, f"{site.name}-{number}") for number in range(4)]

    assert sorted(racer.finish(check=False).returncode for racer in racers) == [0, 1, 1, 1]


def test_memory_is_bound_to_the_node_of_the_cores(site: Site, dir_backend: Backend) -> None:
    (link,) = Path(f"/sys/devices/system/cpu/cpu{CORE}").glob("node*")
    node = link.name.removeprefix("node")
    pool = Pool(site, dir_backend, "--cpus", CORE)
    point = pool.mount("--consistency", "exclusive")

    program = pool.sh(f"echo text > {point}/f; cat /proc/self/numa_maps")
    service = Path(f"/proc/{pool.service_pid}/numa_maps").read_text()

    for maps in program, service:
        heaps_and_segments = re.findall(r"^\S+ (\S+) (?:heap|file=\S*danaus-cache)", maps, re.M)
        assert set(heaps_and_segments) == {f"bind:{node}"}
    assert "danaus-cache" in service
    assert process_field(pool.service_pid, "Mems_allowed_list") == node


def test_an_ordinary_user_is_told_what_is_closed_to_them(site: Site) -> None:
    home = site.mkdir("home")
    os.chown(home, 65534, 65534)
    site.install("prefix")
    site.move(home / "state", home / "run")
    # A device that only root may open, whatever this host's own allows.
    closed = 'mknod -m 600 fuse c 10 229; mount --bind fuse /dev/fuse; exec "$@"'
    without_fuse = ("unshare", "--mount", "sh", "-ec", closed, "sh", *AS_NOBODY)
    create = ("pool", "create", site.name)

    site.refused(1, "cgroup.*run as root", *create, "--cpus", CORE, through=AS_NOBODY)
    site.run(*AS_NOBODY, site.command, *create)
    site.run(*AS_NOBODY, "mkdir", home / "point")

    pattern = "/dev/fuse.*Permission denied.*--no-fuse"
    site.refused(1, pattern, "mount", site.name, home / "point", through=without_fuse)
    site.run(*AS_NOBODY, site.command, "pool", "destroy", site.name)


def oom_kills(cgroup: Path) -> int:
    (file,) = (*cgroup.glob("memory.oom_control"), *cgroup.glob("memory.events"))
    return int(dict(line.split() for line in file.read_text().splitlines())["oom_kill"])


def cores_watch(pool: Pool, program: Program) -> dict[str, set[str]]:
    """Until the program ends: the cores that each kind of thread was seen on, or may use."""
    pids = pool.service_pid, pool.supervisor_pid
    seen: dict[str, set[str]] = {}
    while program.process.poll() is None:
        for thread in [each for pid in pids for each in threads_of(pid)]:
            with contextlib.suppress(OSError):
                name, fields = Path(f"/proc/{thread}/stat").read_text().rsplit(")", 1)
                cores = {fields.split()[36], process_field(thread, "Cpus_allowed_list")} - {""}
                seen.setdefault(re.sub(r".*\(|-?\d+$", "", name), set()).update(cores)
        time.sleep(0.25)
    program.finish()
    return seen


@pytest.mark.timeout_s(900)
@pytest.mark.parametrize("memory_mib", MEMORY_MIB)
def test_writing_ten_times_the_memory_kills_nothing_and_stays_on_its_core(
    site: Site, backend: Backend, memory_mib: int
) -> None:
    pool = Pool(site, backend, "--cpus", CORE, "--memory", f"{memory_mib}M")
    backend.put("lower", {})
    union = Union(pool, pool.mount(*Union.FLAGS))
    cgroups = cgroups_named(f"danaus-{pool.name}")
    (memory,) = (each for each in cgroups if (each / "memory.stat").exists())
    mib = memory_mib * (10 if FULL else 5)
    seen: dict[str, set[str]] = {}

    for path, flags in ("ring", []), ("fuse", ["--no-preload"]):
        before = pool.calls()
        write = f"dd if=/dev/zero of={union.point}/{path} bs=1M count={mib} conv=fsync"
        writer = site.start(site.command, "exec", pool.name, *flags, "--", *write.split())
        for name, cores in cores_watch(pool, writer).items():
            seen.setdefault(name, set()).update(cores)

        assert pool.calls(before)[path] >= mib
        assert pool.status()["cache"]["flushed_bytes"] >= mib * MIB
        assert (union.point / path).stat().st_size == mib * MIB
        (union.point / path).unlink()

    print(seen)
    assert (pool.status()["service"]["restarts"], oom_kills(memory)) == (0, 0)
    assert set().union(*seen.values()) == {str(CORE)}
    assert {"dn-write-back", "msgr-worker" if site.cluster else "iou-wrk"} <= set(seen)


def test_memory_that_cannot_work_is_refused(site: Site, ceph_backend: Backend) -> None:
    site.refused(2, "--memory 63M is too small.*64M", "pool", "create", site.name, "--memory=63M")
    pool = Pool(site, ceph_backend, "--memory=80M", "--cache=40M")
    add = ("service", "add", pool.name)

    site.refused(1, "whole pool has 80M", *add, "large", "--memory=1G", "--cache=16M")
    site.danaus(*add, "first")
    site.refused(1, "no room for another Ceph client", *add, "second")
