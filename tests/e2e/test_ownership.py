"""An exclusive tree has one holder among all pools, and a take-over silences the old one."""

import contextlib
import os
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from harness import PYTHON, Backend, Cluster, Load, Pool, Site, Union, wait_until

LONG = bool(os.environ.get("DANAUS_LONG"))
RECORD = "user.danaus.owner."
UNHURRIED = ("--writeback-age=600", "--hang-timeout=0")

# It keeps a change unwritten, and says what becomes of it.
WRITER = """
import os, sys
fd = os.open(sys.argv[1], os.O_RDWR)
os.pwrite(fd, b"old", 0)
print("written")
input()
try:
    os.pwrite(fd, b"OLD", 0)
    os.fsync(fd)
    print("succeeded")
except OSError:
    print("failed")
"""


def exclusive(path: str) -> tuple[str, ...]:
    return ("--path", path, "--consistency", "exclusive")


def records(directory: Path) -> list[str]:
    return [name for name in os.listxattr(directory) if name.startswith(RECORD)]


def refused(pool: Pool, pattern: str, *flags: str) -> None:
    pool.site.refused(1, pattern, "mount", pool.name, pool.site.mkdir(), *flags)


def state_of(pool: Pool, point: Path) -> str:
    return str(pool.mounts()[point]["state"])


def test_a_second_pool_is_refused_and_told_who_holds_the_tree(site: Site, union: Union) -> None:
    first, second = union.pool, Pool(site, union.pool.backend)
    holder = f"held by pool '{first.name}' on host {os.uname().nodename}, for {union.point}, since"

    refused(second, f"/upper is {holder}.*--take-over", *Union.FLAGS)
    refused(second, f"/upper/new lies in /upper, which is {holder}", *exclusive("/upper/new"))
    refused(second, f"/ contains /upper, which is {holder}", *exclusive("/"))
    site.refused(1, holder, "check", second.name, *Union.FLAGS)
    site.refused(1, holder, "check", second.name, *Union.FLAGS, "--repair")
    site.refused(1, holder, "flatten", second.name, "out.tar", *Union.FLAGS)
    assert not (union.upper / "new").exists()
    second.mount(*exclusive("/upper-too"))

    union.sh("echo changed > etc/motd")
    union.umount()
    assert not records(union.upper)
    assert (second.mount(*Union.FLAGS) / "etc/motd").read_text() == "changed\n"


def test_a_holder_is_found_from_a_backend_with_another_root(site: Site, dir_pool: Pool) -> None:
    root = dir_pool.backend.put("a/b/c", {})
    inner = Pool(site, Backend("dir", [f"--backend=dir:{root.parent}"], root.parent))
    point = dir_pool.mount(*exclusive("/a/b/c/d/e"))

    refused(inner, "/c contains /c/d/e, which is held", *exclusive("/c"))

    dir_pool.umount(point)
    inner.mount(*exclusive("/c"))
    refused(dir_pool, "lies in /a/b/c, which is held", *exclusive("/a/b/c/d/e"))


def test_one_of_several_racing_mounts_wins(site: Site, backend: Backend) -> None:
    pools = [Pool(site, backend) for _ in range(3)]
    points = [site.mkdir() for _ in pools]
    for number in range(200 if LONG else 6):
        tails = ["", "", ""] if number % 2 else ["", "/x", "/x/y"]
        commands = [
            site.start(site.command, "mount", pool.name, point, *exclusive(f"/{number}{tail}"))
            for pool, point, tail in zip(pools, points, tails, strict=True)
        ]
        results = [command.finish(check=False) for command in commands]

        winners = [index for index, result in enumerate(results) if not result.returncode]
        assert len(winners) == 1, results
        assert sum("is held by pool" in result.stderr for result in results) == 2, results
        pools[winners[0]].umount(points[winners[0]])


def test_the_record_is_invisible_and_a_copy_of_it_is_nobodys(site: Site, dir_pool: Pool) -> None:
    root = dir_pool.backend.root
    dir_pool.backend.put("lower", {"etc/motd": "hello\n"})
    flags = ("--lower", "/lower", "--upper", "/clones/a")
    point, whole = dir_pool.mount(*flags), dir_pool.mount()
    (name,) = records(root / "clones/a")

    for directory in point, whole / "clones/a", whole / "clones":
        assert os.listxattr(directory) == []
        assert dir_pool.run("getfattr", "--dump", "--match=-", directory).stdout == ""
        with pytest.raises(OSError, match="No data"):
            os.getxattr(directory, name)
        with pytest.raises(PermissionError):
            os.removexattr(directory, name)
        assert dir_pool.run("setfattr", "-n", f"{RECORD}x", directory, check=False).returncode

    site.run("cp", "-a", root / "clones/a", root / "copy")
    assert records(root / "copy") == [name]
    second = Pool(site, dir_pool.backend)
    site.danaus("flatten", second.name, "out.tar", "--lower", "/lower", "--upper", "/copy")
    with tarfile.open(site.dir / "out.tar") as archive:
        assert not [key for each in archive for key in each.pax_headers if "danaus" in key]


def test_a_newer_record_is_respected_and_a_damaged_one_can_be_taken_over(dir_pool: Pool) -> None:
    tree = dir_pool.backend.put("tree", {})

    os.setxattr(tree, f"{RECORD}1", b'{"version": 2}')
    refused(dir_pool, "held by a newer version", *exclusive("/tree"))
    refused(dir_pool, "held by a newer version", *exclusive("/tree"), "--take-over")

    os.setxattr(tree, f"{RECORD}1", b"\xff")
    refused(dir_pool, "by a damaged record", *exclusive("/tree"))
    dir_pool.mount(*exclusive("/tree"), "--take-over")
    assert f"{RECORD}1" not in records(tree)


def test_a_pool_that_died_gets_its_tree_back_and_no_other_does(site: Site, union: Union) -> None:
    pool = union.pool
    union.sh("echo changed > etc/motd; sync etc/motd")
    pool.kill_service()
    assert state_of(pool, union.point) == "mounted"

    pool.kill_daemons()
    pool.destroy()
    site.danaus("pool", "create", pool.name, *pool.backend.flags)
    refused(Pool(site, pool.backend), f"held by pool '{pool.name}'", *Union.FLAGS)

    union.mount()
    assert (union.point / "etc/motd").read_text() == "changed\n"
    assert len(records(union.upper)) == 1


def test_a_tree_that_is_taken_again_has_a_new_record(site: Site, dir_pool: Pool) -> None:
    """A take-over that had fenced the dead holder may be about to remove the old one."""
    tree = dir_pool.backend.put("tree", {})
    point = dir_pool.mount(*exclusive("/tree"))
    (old,) = records(tree)

    dir_pool.kill_daemons()
    site.danaus("pool", "start", dir_pool.name)

    (new,) = records(tree)
    assert new != old
    dir_pool.kill_service()
    assert (state_of(dir_pool, point), records(tree)) == ("mounted", [new])


def test_a_mount_that_fails_at_a_restart_writes_back_before_it_lets_go(
    site: Site, dir_backend: Backend
) -> None:
    lower, upper = dir_backend.put("lower", {}), dir_backend.root / "upper"
    pool = Pool(site, dir_backend, *UNHURRIED)
    point = pool.mount(*Union.FLAGS)
    (point / "letter").write_text("unwritten")
    lower.rmdir()

    pool.kill_service()

    assert (state_of(pool, point), records(upper)) == ("failed", [])
    assert [path.read_text() for path in upper.rglob("letter")] == ["unwritten"]


def test_a_tree_that_was_moved_gets_its_unwritten_changes(site: Site, backend: Backend) -> None:
    pool = Pool(site, backend, *UNHURRIED)
    point = pool.mount(*exclusive("/tree"))
    (point / "letter").write_text("unwritten")
    (backend.root / "tree").rename(backend.root / "moved")
    backend.put("tree", {})

    pool.kill_service()

    assert (state_of(pool, point), records(backend.root / "moved")) == ("failed", [])
    wait_until(lambda: (backend.root / "moved/letter").read_text() == "unwritten", "it is there")


def test_a_key_that_cannot_read_the_record_costs_no_data(
    request: pytest.FixtureRequest, site: Site, ceph_backend: Backend, cluster: Cluster
) -> None:
    """The metadata server holds a key that names a user to the files' permissions."""
    user, keyring = f"client.{site.name}", site.dir / "keyring"
    auth = ["ceph", "--conf", str(cluster.conf), "auth"]
    caps = ["mon", "allow r", "osd", "allow rw tag cephfs data=cephfs"]
    caps += ["mds", f"allow rw path=/tenant/{site.name} uid=0 gids=0"]
    site.run(*auth, "get-or-create", user, *caps, "-o", keyring)
    request.addfinalizer(lambda: subprocess.run([*auth, "rm", user], capture_output=True))
    outer = ceph_backend.put("outer/tree", {}).parent
    flags = [*ceph_backend.flags[:2], f"--ceph-id={site.name}", f"--ceph-keyring={keyring}"]
    pool = Pool(site, Backend("ceph", flags, ceph_backend.root), *UNHURRIED)
    point = pool.mount(*exclusive("/outer/tree"))
    (point / "letter").write_text("unwritten")
    outer.chmod(0)
    site.run("sync", outer)

    os.kill(pool.service_pid, signal.SIGKILL)

    wait_until(
        lambda: "/outer/tree: Permission denied" in pool.status()["service"].get("waiting_for", ""),
        "it says what it waits for",
    )
    outer.chmod(0o755)
    site.run("sync", outer)
    assert (point / "letter").read_text() == "unwritten"
    pool.umount(point)


def test_a_take_over_that_could_not_mount_leaves_the_holder_alone(
    site: Site, dir_pool: Pool
) -> None:
    dir_pool.backend.put("lower", {})
    point, second = dir_pool.mount(*Union.FLAGS), Pool(site, dir_pool.backend)

    refused(second, "/absent does not exist", "--lower=/absent", "--upper=/upper", "--take-over")
    site.refused(2, "drop --take-over", "mount", second.name, site.mkdir(), "--take-over")

    assert state_of(dir_pool, point) == "mounted"
    assert dir_pool.status()["service"]["restarts"] == 0


def test_a_take_over_under_load_silences_the_holder_and_spares_its_other_mounts(
    site: Site, backend: Backend
) -> None:
    backend.put("lower", {**Load.IMAGE, "contested": "..."})
    old, new = Pool(site, backend, *UNHURRIED), Pool(site, backend)
    lost, spared = old.mount(*Union.FLAGS), old.mount(*exclusive("/other"))
    (lost / "before").mkdir()
    Load(old, lost / "before").finish()
    site.sh("find . -type f -exec sync {} +", cwd=lost / "before")
    writers = [old.start_on(path, *PYTHON, WRITER, lost / "contested") for path in ("ring", "fuse")]
    assert [writer.hear() for writer in writers] == ["written"] * 2

    with Load(old, spared) as others:
        doomed = Load(old, lost)
        # Ceph makes a take-over wait a minute for a holder that is silent.
        stopped = old.service_pid if backend.kind == "dir" or LONG else None
        if stopped:
            os.kill(stopped, signal.SIGSTOP)
        started = time.monotonic()
        point = new.mount(*Union.FLAGS, "--take-over")
        print(f"the take-over took {time.monotonic() - started:.2f} s")
        assert (point / "contested").read_text() == "..."
        (point / "contested").write_text("new")
        new.umount(point)
        if stopped:
            with contextlib.suppress(ProcessLookupError):
                os.kill(stopped, signal.SIGCONT)

        for writer in writers:
            writer.say()
            assert writer.hear() == "failed"
        assert all(worker.finish(check=False).returncode for worker in doomed.workers)
        wait_until(lambda: state_of(old, lost) == "fenced", "the old holder knows")
        others.advance()

    old.kill_service()
    assert state_of(old, lost) == "fenced"
    old.destroy()
    point = new.mount(*Union.FLAGS)
    assert (point / "contested").read_text() == "new"
    doomed.verify(point / "before")
    new.umount(point)
    site.danaus("check", new.name, *Union.FLAGS)
    assert [event["kind"] for event in site.report("events", new.name)].count("take-over") == 1
