"""The supervisor: what happens when the service is killed."""

import collections
import contextlib
import os
import random
import re
import signal
import threading
import time

import pytest

from harness import PYTHON, Backend, Disk, Pool, Site, Union, mounts_under, wait_until
from harness.host import process_field, threads_of

WRITER = """
import os, sys
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
written = b""
for line in sys.stdin:
    assert os.pread(fd, len(written) + 1, 0) == written
    block = line.encode() * 30011
    assert os.write(fd, block) == len(block)
    written += block
    print("written")
os.close(fd)
"""


@pytest.mark.parametrize("path", ["ring", "fuse"])
def test_a_program_goes_on_with_its_unflushed_file(site: Site, union: Union, path: str) -> None:
    pool, lines = union.pool, ["first", "second", "third", "last"]
    writer = pool.start_on(path, *PYTHON, WRITER, union.point / "f")

    for line in lines:
        before = pool.calls()
        writer.say(line)
        writer.hear()
        assert pool.calls(before)[path] > 0
        if line != "last":
            pool.kill_service()
    writer.finish()

    assert pool.status()["service"]["restarts"] == 3
    union.umount()
    assert (union.upper / "f").read_text() == "".join(f"{line}\n" * 30011 for line in lines)


def test_every_kind_of_mount_is_resumed(site: Site, pool: Pool) -> None:
    pool.backend.put("lower", {"f": "text"})
    points = [
        pool.mount("--path", "/lower"),
        pool.mount("--path", "/lower", "--consistency", "immutable"),
        pool.mount("--lower", "/lower"),
        pool.mount(*Union.FLAGS),
    ]
    pool.mount("--path", "/linked", "--no-fuse")
    pool.umount(pool.mount("--path", "/gone"))
    before = pool.mounts()

    pool.kill_service()

    assert pool.mounts() == before
    for point in points:
        assert (point / "f").read_text() == pool.sh(f"cat {point}/f") == "text"


def test_a_mount_whose_layer_has_gone_fails_alone(site: Site, dir_pool: Pool) -> None:
    lower = dir_pool.backend.put("lower", {"f": "text"})
    broken, sound = dir_pool.mount("--lower", "/lower"), dir_pool.mount("--path", "/v")
    assert (broken / "f").read_text() == "text"
    lower.rename(lower.with_name("moved"))

    dir_pool.kill_service()

    assert dir_pool.mounts()[broken]["state"] == "failed"
    assert "/lower does not exist" in site.logs()
    assert site.run("ls", broken, check=False).returncode != 0
    assert dir_pool.run("ls", broken, check=False).returncode != 0
    dir_pool.sh(f"touch {sound}/f")
    dir_pool.umount(broken)
    assert not mounts_under(broken)


def test_a_new_service_waits_for_its_backend_and_says_so(site: Site, dir_pool: Pool) -> None:
    root = dir_pool.backend.put(".", {"f": "text"})
    point, service = dir_pool.mount(), dir_pool.service_pid
    away = root.rename(site.dir / "away")

    os.kill(service, signal.SIGKILL)
    wait_until(lambda: str(root) in str(dir_pool.status()["service"]), "it names the backend")
    reader = site.start("cat", point / "f")
    assert "Waiting for:" in site.danaus("status", dir_pool.name).stdout
    assert dir_pool.mounts()[point]["state"] == "recovering"
    away.rename(root)

    assert reader.finish().stdout == "text"


def test_a_pool_created_again_reclaims_the_dead_ones_session(
    site: Site, ceph_backend: Backend
) -> None:
    pool, flags = Pool(site, ceph_backend), ("--path", "/v", "--consistency", "exclusive")
    site.sh("echo synced > f; sync f; exec 3>>f", cwd=pool.mount(*flags))
    pool.kill_daemons()
    pool.destroy()

    site.danaus("pool", "create", pool.name, *ceph_backend.flags)

    assert site.cluster and len(site.cluster.sessions(site.name)) == 1
    assert (pool.mount(*flags) / "f").read_text() == "synced\n"


def test_mount_and_umount_survive_kills_at_any_step(site: Site, dir_pool: Pool) -> None:
    dir_pool.backend.put("lower", {})
    point, done, rounds = site.mkdir(), threading.Event(), 0
    kills: collections.Counter[int] = collections.Counter()

    def kill_often() -> None:
        """Ever less often within a round, as a command gives up after 20 deaths."""
        while not done.wait(random.uniform(0.1, 0.2) * 1.3 ** max(0, kills[rounds] - 5)):
            kills[rounds] += 1
            for pid, line in site.processes().items():
                if line.startswith("danaus-service"):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)

    killer = threading.Thread(target=kill_often)
    killer.start()
    try:
        while dir_pool.status()["service"]["restarts"] < 30:
            dir_pool.mount(*Union.FLAGS, at=point)
            assert (
                list(dir_pool.mounts()) == [mount.point for mount in mounts_under(point)] == [point]
            )
            dir_pool.umount(point)
            assert not dir_pool.mounts() and not mounts_under(point)
            rounds += 1
    finally:
        done.set()
        killer.join()

    assert rounds > 0


def test_a_service_that_keeps_dying_is_tried_less_often(site: Site) -> None:
    site.install("prefix")
    site.danaus("pool", "create", "p")
    program = site.dir / "prefix/libexec/danaus-service"
    sound = program.rename(site.dir / "sound")
    program.symlink_to("/bin/false")

    os.kill(site.report("status", "p")["service"]["pid"], signal.SIGKILL)
    wait_until(lambda: "starts in 200 ms" in site.logs(), "the pauses have grown")
    sound.replace(program)

    wait_until(lambda: site.report("status", "p")["state"] == "running", "it recovers")
    assert re.findall(r"starts in (\d+) ms", site.logs())[:4] == ["25", "50", "100", "200"]


def is_stuck(pid: int) -> bool:
    """One look would not tell: a thread that waits a moment for a lock or a page is in D too."""

    def naps() -> set[tuple[str, str]]:
        threads = [each for each in threads_of(pid) if process_field(each, "State")[:1] == "D"]
        return {(each, process_field(each, "voluntary_ctxt_switches")) for each in threads}

    before = naps()
    time.sleep(0.5)
    return bool(before & naps())


def test_a_service_stuck_in_the_kernel_is_replaced(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk)
    point, stuck = pool.mount("--path", "/v"), pool.service_pid

    with disk.frozen():
        writer = site.start("mkdir", "-p", point / "made")
        wait_until(lambda: is_stuck(stuck), "the service is stuck")
        os.kill(stuck, signal.SIGKILL)
        wait_until(lambda: "is stuck in the kernel" in site.logs(), "the supervisor gives it up")
        assert pool.service_pid != stuck
        assert os.path.exists(f"/proc/{stuck}")

    writer.finish()
    assert (disk.root / "v/made").is_dir()
    wait_until(lambda: not os.path.exists(f"/proc/{stuck}"), "the supervisor reaps it")


def test_copying_directories_up_moves_no_mtime(pool: Pool) -> None:
    lower = pool.backend.put("lower", {"a/b/c/file": "old"})
    for name in "a/b", "a", ".":
        os.utime(lower / name, (7, 7))
    root = pool.mount(*Union.FLAGS)

    (root / "a/b/c/new").touch()
    pool.kill_service()
    pool.umount(root)

    root = pool.mount(*Union.FLAGS)
    assert [(root / name).stat().st_mtime for name in (".", "a", "a/b")] == [7, 7, 7]
