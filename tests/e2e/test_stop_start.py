"""`pool stop` and `pool start`: after an orderly stop, a crash and a reboot."""

import os
import shutil
import time
from pathlib import Path

import pytest

from harness import PYTHON, Backend, Disk, Load, Pool, Site, Union, mounts_under, wait_until
from harness.host import cgroups_named, cut_mounts_under, is_alive
from harness.site import REFUSAL_LIMIT_S

EXCLUSIVE = ("--path", "/v", "--consistency", "exclusive")
LIMITS = ("--memory", "512M")


def command(pool: Pool, word: str, *flags: str) -> str:
    return pool.site.danaus("pool", word, pool.name, *flags).stderr


def state_of(pool: Pool) -> str:
    return str(pool.site.report("pool", "list")[0]["state"])


def mount_every_kind(pool: Pool) -> Path:
    """Returns the union, which has another mount inside it."""
    pool.backend.put("lower", {"f": "image", "inner/.keep": ""})
    union = pool.mount(*Union.FLAGS)
    pool.mount(*EXCLUSIVE, at=union / "inner")
    pool.mount("--path", "/lower", "--consistency", "immutable")
    pool.mount("--path", "/shared", "--read-only")
    pool.mount("--path", "/linked", "--no-fuse")
    pool.umount(pool.mount("--path", "/gone"))
    return union


def test_stop_leaves_only_the_settings_and_start_restores_the_mounts(
    site: Site, backend: Backend
) -> None:
    pool = Pool(site, backend, *LIMITS)
    union = mount_every_kind(pool)
    pool.sh("echo changed > f; echo new > inner/g", cwd=union)
    mounts = pool.mounts()

    assert command(pool, "stop") == command(pool, "stop") == ""

    assert state_of(pool) == "stopped"
    assert site.traces() == {f"file {site.state}/pools/{pool.name}"}
    assert (backend.root / "v/g").read_text() == "new\n"
    site.refused(1, "not running.*pool start", "exec", pool.name, "true")
    site.refused(1, "not running.*pool start", "pool", "restart", pool.name)

    assert command(pool, "start") == command(pool, "start") == ""

    assert pool.mounts() == mounts
    assert pool.sh("cat f inner/g", cwd=union) == "changed\nnew\n"
    assert f"danaus-{pool.name}" in pool.sh("cat /proc/self/cgroup")


def test_a_busy_pool_is_stopped_only_by_force(site: Site, dir_pool: Pool) -> None:
    busy, idle = (
        dir_pool.mount(*EXCLUSIVE),
        dir_pool.mount("--path", "/idle", at=site.mkdir("i" * 20)),
    )
    (busy / "f").write_text("unflushed")
    site.start("cat", cwd=busy)
    mounts, service = dir_pool.mounts(), dir_pool.service_pid

    result = site.danaus("pool", "stop", dir_pool.name, check=False)

    assert result.returncode == 1 and f"{busy} is busy" in result.stderr
    assert (dir_pool.mounts(), dir_pool.service_pid) == (mounts, service)
    assert mounts_under(idle)

    command(dir_pool, "stop", "--force")
    command(dir_pool, "start")

    assert dir_pool.mounts() == mounts
    assert (busy / "f").read_text() == "unflushed"


def test_a_forced_stop_says_what_it_lost(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk)
    point = pool.mount(*EXCLUSIVE)
    site.run("sh", "-c", f"cat /dev/zero > {disk.root}/filler", check=False)
    (point / "f").write_text("x" * (1 << 20))

    assert "not written back: No space left" in command(pool, "stop", "--force")

    (disk.root / "filler").unlink()
    command(pool, "start")
    assert pool.mounts()[point]["state"] == "mounted"


def cgroups_removed(pool: Pool) -> bool:
    for cgroup in cgroups_named(f"danaus-{pool.name}"):
        pool.site.run("find", cgroup, "-type", "d", "-delete", check=False)
    return not cgroups_named(f"danaus-{pool.name}")


HOLDER = """
import os, sys, time
fds = [os.open(f"{point}/nameless", os.O_RDWR | os.O_CREAT) for point in sys.argv[1:]]
for point in sys.argv[1:]:
    os.unlink(f"{point}/nameless")
print(open(f"{sys.argv[1]}/f").read()); input()
for fd in fds:
    try:
        os.write(fd, b"x")
    except OSError:
        print("refused")
time.sleep(0.3)  # until the library has looked at the mounts again
print(open(f"{sys.argv[1]}/f").read())
"""


@pytest.mark.timeout_s(60)
@pytest.mark.parametrize("how", ["crash", "reboot"])
def test_start_restores_a_pool_that_died_whole(site: Site, backend: Backend, how: str) -> None:
    pool = Pool(site, backend, *LIMITS)
    union, shared = mount_every_kind(pool), pool.mount("--path", "/others")
    with Load(pool, union) as load:
        pass
    site.run("sync", "--file-system", union)
    pool.sh("sync -f .; echo synced > inner/f; sync inner/f; echo unsynced > inner/g", cwd=union)
    holder = pool.start(*PYTHON, HOLDER, union, shared)
    holder.hear()
    mounts = pool.mounts()

    pool.kill_daemons()
    shutil.rmtree(site.runtime)
    if how == "reboot":
        holder.process.kill()
        holder.process.wait()
        cut_mounts_under(site.dir)
        shared.rmdir()
        wait_until(lambda: cgroups_removed(pool), "the cgroups are empty")
    began = time.monotonic()
    command(pool, "start")

    assert time.monotonic() - began < REFUSAL_LIMIT_S
    assert pool.mounts() == mounts
    assert len(mounts_under(site.dir)) == sum(mount["fuse"] for mount in mounts.values())
    assert pool.sh("cat inner/f", cwd=union) == "synced\n"
    load.verify(union)
    assert not os.listdir(backend.root / "others")
    if site.cluster:
        assert len(site.cluster.sessions(site.name)) == 1
    if how == "crash":
        (union / "f").write_text("anew")
        holder.say()
        assert holder.finish().stdout.split() == ["refused", "refused", "anew"]


def test_start_mends_the_sockets_of_a_living_pool(site: Site, dir_pool: Pool) -> None:
    point, supervisor = dir_pool.mount(*EXCLUSIVE), dir_pool.supervisor_pid
    (point / "f").write_text("unflushed")
    shutil.rmtree(site.runtime)

    command(dir_pool, "start")

    assert not is_alive(supervisor)
    assert dir_pool.sh(f"cat {point}/f") == "unflushed"


def test_a_mount_that_cannot_be_restored_waits_and_spares_the_rest(
    site: Site, dir_pool: Pool
) -> None:
    root, name = dir_pool.backend.root, dir_pool.name
    late, lost, sound = (dir_pool.mount("--path", f"/{path}") for path in ("late", "lost", "sound"))
    command(dir_pool, "stop")
    (root / "late").rename(root / "away")
    (root / "lost").rmdir()

    result = site.danaus("pool", "start", name, check=False)

    assert result.returncode == 1 and "does not exist" in result.stderr
    assert list(dir_pool.mounts()) == [sound]
    assert sorted(os.listdir(root)) == ["away", "sound"]

    (root / "away").rename(root / "late")
    dir_pool.umount(lost)
    command(dir_pool, "start")

    assert set(dir_pool.mounts()) == {late, sound}


def test_a_start_that_fails_leaves_the_pool_stopped(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, *LIMITS)
    point = pool.mount(*EXCLUSIVE)
    command(pool, "stop")
    away = dir_backend.root.rename(site.dir / "away")

    site.refused(1, str(dir_backend.root), "pool", "start", pool.name)

    away.rename(dir_backend.root)
    command(pool, "start")
    assert list(pool.mounts()) == [point]
