"""What programs see when Ceph restarts, stops, fills up or evicts the pool.

These share a cluster of their own, and each leaves it working.
"""

import contextlib
import errno
import os
import re
import signal
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import PYTHON, Backend, Cluster, Load, Pool, Program, Site, Union, wait_until
from harness.backend import cluster_open
from harness.host import is_alive, mounts_under
from harness.watching import cause_await
from test_locks import Locker, Way
from test_shared import READER, await_hits, read

pytestmark = pytest.mark.xdist_group("ceph-faults")

# The promise to users, and so not a measure of this machine's speed.
DESTROY_LIMIT_S = 10


@pytest.fixture(scope="module")
def cluster() -> Iterator[Cluster]:
    with cluster_open(private=True) as opened:
        yield opened


@pytest.fixture
def ceph_pool(site: Site, ceph_backend: Backend) -> Pool:
    ceph_backend.put("lower", {"f": "0123456789", "cold/f": "cold", **Load.IMAGE})
    ceph_backend.put("tree", {"f": "0123456789"})
    return Pool(site, ceph_backend)


@contextlib.contextmanager
def during(cluster: Cluster, fault: str, remedy: str, *what: str) -> Iterator[None]:
    cluster.fault(fault, *what)
    try:
        yield
    finally:
        cluster.fault(remedy, *what)


def gentle(pool: Pool, point: Path, *omit: str) -> Load:
    return Load(pool, point, omit, pause_us=20000)


def test_a_restarted_daemon_only_delays_calls(ceph_pool: Pool, cluster: Cluster) -> None:
    union, shared = ceph_pool.mount(*Union.FLAGS), ceph_pool.mount("--path", "/tree")
    holder = Locker(Way(ceph_pool, shared / "f", "plain"))
    theirs = Locker(Way(ceph_pool, ceph_pool.backend.root / "tree/f", "plain"))
    holder.take("flock")
    holder.take("posix")

    with gentle(ceph_pool, union) as on_union, gentle(ceph_pool, shared) as on_shared:
        for daemon in "mds", "osd":
            cluster.fault("restart", daemon)
            print(daemon, on_union.advance(), on_shared.advance())

    assert theirs.is_refused("flock") and theirs.is_refused("posix")
    assert holder.ask("write", holder.fd) == "1"
    assert ceph_pool.status()["service"]["restarts"] == 0


def test_after_an_eviction_only_locks_are_lost_and_that_is_reported(
    ceph_pool: Pool, cluster: Cluster
) -> None:
    site, theirs = ceph_pool.site, ceph_pool.backend.put("tree", {"read": "old"})
    union, shared = ceph_pool.mount(*Union.FLAGS), ceph_pool.mount("--path", "/tree")
    holder = Locker(Way(ceph_pool, shared / "f", "preloaded"))
    holder.take("posix")
    reader = ceph_pool.start(*PYTHON, READER, shared / "read")
    await_hits(ceph_pool, reader)

    def evict() -> None:
        before = ceph_pool.status()["service"]["restarts"]
        cluster.fault("evict", f"/tenant/{site.name}")
        wait_until(
            lambda: read(reader) and ceph_pool.status()["service"]["restarts"] > before,
            "it notices, at the latest when the lease runs out",
        )

    evict()
    (theirs / "read").write_text("new")
    assert read(reader) == "new"
    assert holder.ask("write", holder.fd) == "EIO"
    with gentle(ceph_pool, union) as on_union, gentle(ceph_pool, shared, "locks") as on_shared:
        evict()
        print(on_union.advance(), on_shared.advance())

    kinds = [event["kind"] for event in site.report("events", ceph_pool.name)]
    assert [kind for kind in kinds if kind in ("eviction", "reconnection")] == [
        *("eviction", "reconnection") * 2
    ]
    ceph_pool.umount(union)
    on_union.verify(ceph_pool.mount(*Union.FLAGS))


def test_top_names_a_stopped_osd(ceph_pool: Pool, cluster: Cluster) -> None:
    point = ceph_pool.mount(*Union.FLAGS)
    (point / "cold/f").stat()

    with cluster.paused("osd"):
        reader = ceph_pool.start("cat", point / "cold/f")
        cause = cause_await(ceph_pool, "backend")

    assert re.match(rf"read of {point}/cold/f has waited .*an OSD is down", cause)
    assert reader.finish().stdout == "cold"


# It survives SIGUSR1, which makes the kernel send its only INTERRUPT.
WAITER = """
import os, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: None)
path = sys.argv[2]
fd = os.open(path, os.O_RDWR | (os.O_DIRECT if sys.argv[1] == "direct" else 0))
if sys.argv[1] == "lock":
    os.lockf(fd, os.F_LOCK, 0)
print("ready")
input()
if sys.argv[1] == "mkdir":
    os.mkdir(path + "-dir")
elif sys.argv[1] == "direct":
    os.pread(fd, 4096, 0)
else:
    os.write(fd, b"x")
print("done")
"""


def waiters_start(pool: Pool, union: Path, shared: Path) -> list[Program]:
    """Each is about to make a call that needs the cluster, on a file and a directory of its own."""
    waiters = []
    for path, call, point in [
        ("ring", "write", shared),
        ("ring", "mkdir", union),
        ("fuse", "write", shared),
        ("fuse", "mkdir", union),
        ("fuse", "lock", shared),
        ("fuse", "direct", union),
    ]:
        file = point / f"{path}-{call}/f"
        if call == "direct":
            file = union / "cold/f"
        else:
            file.parent.mkdir()
            file.touch()
        waiters.append(pool.start_on(path, *PYTHON, WAITER, call, file))
    assert [waiter.hear() for waiter in waiters] == ["ready"] * len(waiters)
    return waiters


def stuck_calls(pool: Pool) -> int:
    return int((pool.status()["stuck"] or {"calls": 0})["calls"])


def test_while_the_cluster_is_stopped_images_are_read_and_waiters_can_be_killed(
    ceph_pool: Pool, cluster: Cluster
) -> None:
    site = ceph_pool.site
    union, shared = ceph_pool.mount(*Union.FLAGS), ceph_pool.mount("--path", "/tree")
    busy = ceph_pool.mount("--path", "/busy", "--consistency", "exclusive")
    first, *waiters = waiters_start(ceph_pool, union, shared)
    leased = ceph_pool.start(*PYTHON, READER, shared / "f")
    await_hits(ceph_pool, leased)
    assert ceph_pool.sh("cat f", union) == site.sh("cat f", union) == "0123456789"
    # Or write-back could be the oldest call.
    for point in union, busy:
        ceph_pool.run("sync", "--file-system", point)

    with during(cluster, "pause", "resume", "all"):
        first.say()
        wait_until(lambda: stuck_calls(ceph_pool), "status shows a stuck call")
        stuck = ceph_pool.status()["stuck"]
        assert (stuck["operation"], stuck["path"]) == ("write", f"{shared}/ring-write/f")
        assert re.search(
            f"Stuck: +write of {shared}/ring-write/f has waited",
            site.danaus("status", ceph_pool.name).stdout,
        )
        for waiter in waiters:
            waiter.say()
        wait_until(lambda: stuck_calls(ceph_pool) > len(waiters), "all are stuck")
        wait_until(lambda: leased.is_stuck_at("1"), "the lease runs out")
        for number, waiter in enumerate([first, *waiters]):
            waiter.process.send_signal(signal.SIGUSR1 if number % 2 else signal.SIGTERM)
        assert not any(waiter.has_spoken(0.05) for waiter in waiters[::2])
        for waiter in waiters[::2]:
            waiter.process.kill()
        for waiter in first, *waiters:
            assert waiter.process.wait(60) < 0
        assert ceph_pool.sh("cat f", union) == site.sh("cat f", union) == "0123456789"

    assert leased.hear().startswith("0123456789")
    with gentle(ceph_pool, busy) as load, during(cluster, "stop", "start", "all"):
        wait_until(lambda: stuck_calls(ceph_pool), "the load is stuck")
        assert ceph_pool.sh("cat f", union) == site.sh("cat f", union) == "0123456789"
    wait_until(lambda: not stuck_calls(ceph_pool), "nothing is stuck")
    assert ceph_pool.status()["service"]["restarts"] == 0
    ceph_pool.umount(busy)
    load.verify(ceph_pool.backend.root / "busy")


def test_destroy_by_force_ends_in_time_and_says_what_it_discarded(
    ceph_pool: Pool, cluster: Cluster
) -> None:
    union, shared = ceph_pool.mount(*Union.FLAGS), ceph_pool.mount("--path", "/tree")
    waiters = waiters_start(ceph_pool, union, shared)
    ceph_pool.site.killed_a_pool = True

    with (
        open(union / "dirty", "wb", buffering=0) as file,
        during(cluster, "pause", "resume", "all"),
    ):
        file.write(bytes(1 << 20))
        for waiter in waiters:
            waiter.say()
        started = time.monotonic()
        result = ceph_pool.destroy("--force")
        assert time.monotonic() - started < DESTROY_LIMIT_S
        assert "discarded 1M of unwritten data" in result.stderr
        assert all(waiter.process.wait(60) for waiter in waiters)
        with contextlib.suppress(OSError):
            file.close()


FILLER = """
import os, sys
fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
try:
    for _ in range(100):
        os.write(fd, b"x" * (1 << 20))
        os.fsync(fd)
except OSError as error:
    print(error.errno)
"""


@pytest.mark.parametrize("limit", ["bytes", "files", "cluster", "disk"])
def test_a_full_backend_refuses_writes_and_still_deletes(
    request: pytest.FixtureRequest, site: Site, cluster: Cluster, limit: str
) -> None:
    backend: Backend = request.getfixturevalue("disk" if limit == "disk" else "ceph_backend")
    image = {name: "image" for name in ("changed", "gone", "dir/sub/gone", "untouched/gone")}
    backend.put("lower", image)
    if limit == "bytes":
        os.setxattr(backend.root, "ceph.quota.max_bytes", b"%d" % (4 << 20))
    pool = Pool(site, backend)
    points = [
        pool.mount(*Union.FLAGS),
        pool.mount("--path", "/exclusive", "--consistency", "exclusive"),
        pool.mount("--path", "/shared"),
    ]
    for point in points:
        pool.sh("mkdir -p dir; echo x | tee -a changed dir/new > held; sync -f .", point)
    if limit == "files":
        os.setxattr(backend.root, "ceph.quota.max_files", b"1")
    wanted = errno.EDQUOT if limit in ("bytes", "files") else errno.ENOSPC

    with during(cluster, "fill", "unfill") if limit == "cluster" else contextlib.nullcontext():
        for point in points:
            if limit == "files":
                probe = "mktemp", "-d", point / "XXX"
                wait_until(
                    lambda: "quota" in pool.run(*probe, check=False).stderr,  # noqa: B023
                    "the quota holds",
                )
            else:
                for path in "ring", "fuse":
                    said = pool.start_on(path, *PYTHON, FILLER, point / path).finish().stdout
                    assert said == f"{wanted}\n"
        for point in points:
            said = pool.run("sh", "-c", "exec 3< held; rm -r *", cwd=point, check=False).stderr
            # Only a changed attribute lets a union take the whiteouts out of a directory.
            stays = ["dir"] if limit == "cluster" and point == points[0] else []
            assert [path.name for path in point.rglob("*")] == stays
            assert said.count(os.strerror(wanted)) == len(stays)
        if limit == "cluster":
            (points[2] / "f").touch()
            for command in "mv f g", "ln f g", "ln -s f g", "setfattr -n user.a f":
                said = pool.run(*command.split(), cwd=points[2], check=False).stderr
                assert os.strerror(errno.ENOSPC) in said
    if limit == "files":
        os.setxattr(backend.root, "ceph.quota.max_files", b"0")

    # Write-back may have failed meanwhile, which the next sync of the mount reports, or umount.
    script = "echo x > f; sync f; sync -f ."
    for point in points:
        wait_until(
            lambda: not pool.run("sh", "-c", script, cwd=point, check=False).stderr,  # noqa: B023
            "there is room again",
        )
    pool.umount(points[0])
    site.danaus("check", pool.name, *Union.FLAGS)
    site.danaus("flatten", pool.name, "out.tar", *Union.FLAGS)
    with tarfile.open(site.dir / "out.tar") as archive:
        assert ".wh.untouched" in {Path(name).name for name in archive.getnames()}
    assert [path.name for path in pool.mount(*Union.FLAGS).rglob("*") if path.is_file()] == ["f"]


def test_a_mount_that_the_cluster_does_not_answer_is_undone(
    site: Site, cluster: Cluster, ceph_backend: Backend
) -> None:
    ceph_backend.put("lower", {})
    pool, point = Pool(site, ceph_backend), site.mkdir()

    with cluster.paused("mds"):
        result = site.danaus("mount", pool.name, point, *Union.FLAGS, check=False)

    assert result.returncode == 1
    assert "does not answer; check that its backend is reachable" in result.stderr
    assert not mounts_under(point)
    wait_until(lambda: not pool.mounts(), "the service undoes its part")
    assert os.listdir(ceph_backend.root) == ["lower"]


def test_a_new_service_waits_for_the_cluster(
    site: Site, cluster: Cluster, ceph_backend: Backend
) -> None:
    pool = Pool(site, ceph_backend)
    point = pool.mount("--path", "/v", "--consistency", "exclusive")
    (point / "f").write_text("unflushed")

    with cluster.paused("mds"):
        os.kill(pool.service_pid, signal.SIGKILL)
        wait_until(lambda: pool.status()["state"] == "starting", "another service starts")
        site.refused(1, "waiting for its backend.*--force", "umount", pool.name, point)

    assert (point / "f").read_text() == "unflushed"
    assert pool.status()["service"]["restarts"] == 1


def test_a_record_that_died_with_the_metadata_server_is_no_take_over(
    site: Site, cluster: Cluster, ceph_backend: Backend
) -> None:
    tree = ceph_backend.put("tree", {"f": ""})
    pool, flags = Pool(site, ceph_backend), ("--path", "/tree", "--consistency", "exclusive")
    pool.umount(pool.mount(*flags))
    site.run("sync", tree)
    (session,) = cluster.sessions(site.name)
    doomed = pool.service_pid, int((cluster.home / "mds.pid").read_text())

    with cluster.paused("osd"):
        point = pool.mount(*flags)
        with open(point / "f", "a") as file:
            file.write("unwritten")
        for pid in doomed:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, doomed)), "both are dead")
        # Or it would store what they had sent.
        cluster.fault("stop", "osd")
    cluster.restart_without(session)

    assert (point / "f").read_text() == "unwritten"
    assert "had lost the owner's record" in site.logs()
    site.refused(1, "is held by", "mount", Pool(site, ceph_backend).name, site.mkdir(), *flags)


# Its lock stands for another file.
LOCKED_WRITER = """
import fcntl, os, sys
lock, data = (os.open(f"{sys.argv[1]}/{name}", os.O_RDWR) for name in ("f", "data"))
getattr(fcntl, sys.argv[2])(lock, fcntl.LOCK_EX)
os.pwrite(data, b"a", 0)
print("ready")
input()
os.pwrite(data, b"b", 0)
"""


@pytest.mark.parametrize(("path", "kind"), [("fuse", "posix"), ("ring", "flock")])
def test_a_killed_programs_lock_moves_only_after_its_stuck_write(
    ceph_pool: Pool, cluster: Cluster, path: str, kind: str
) -> None:
    tree = ceph_pool.backend.put("tree", {"data": ""})
    shared, call = ceph_pool.mount("--path", "/tree"), "flock" if kind == "flock" else "lockf"
    theirs = Locker(Way(ceph_pool, tree / "f", "plain"))
    writer = ceph_pool.start_on(path, *PYTHON, LOCKED_WRITER, shared, call)
    assert writer.hear() == "ready"
    ours = Locker(Way(ceph_pool, shared / "f", "plain"))

    with cluster.paused("osd"):
        writer.say()
        wait_until(lambda: stuck_calls(ceph_pool), "the write is stuck")
        writer.process.kill()
        writer.process.wait()
        ours.program.say(f"try {kind} read {ours.fd}")
        assert not ours.has_spoken(0.5)
        assert theirs.is_refused(kind, "read")

    assert ours.outcome() == "0"
    assert (tree / "data").read_text() == "b"
    wait_until(lambda: not theirs.is_refused(kind, "read"), "the lock moves")


def test_a_service_that_is_stuck_being_removed_keeps_its_record(
    site: Site, cluster: Cluster, ceph_backend: Backend
) -> None:
    pool = Pool(site, ceph_backend)
    site.danaus("service", "add", pool.name, "twin")
    records = site.state / "pools" / pool.name / "services"

    with cluster.paused("mds"):
        first = site.start(site.command, "service", "remove", pool.name, "twin")
        wait_until(
            lambda: site.report("service", "list", pool.name)[-1]["state"] == "removing",
            "the removal has begun",
        )
        first.process.kill()
        first.process.wait()
        site.refused(1, "still being removed", "service", "remove", pool.name, "twin")
        assert list(records.iterdir())

    wait_until(lambda: len(pool.status()["services"]) == 1, "its session has ended")
    site.danaus("service", "remove", pool.name, "twin")
    assert not list(records.iterdir())
