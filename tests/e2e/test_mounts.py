"""mount and umount."""

import errno
import os
import signal
from pathlib import Path

import pytest

from harness import AS_NOBODY, Backend, Disk, Pool, Site, Union, mounts_under, wait_until

EXCLUSIVE = ("--consistency", "exclusive")


def assert_read_only(pool: Pool, point: Path) -> None:
    with pytest.raises(OSError) as refusal:
        (point / "new").touch()
    assert refusal.value.errno == errno.EROFS
    assert "Read-only file system" in pool.run("mkdir", point / "new", check=False).stderr
    assert pool.mounts()[point]["read_only"]


def test_a_plain_mount_shares_the_backends_root_with_other_clients(pool: Pool) -> None:
    point, root = pool.mount(), pool.backend.root

    for word in "one", "three":
        (root / "theirs").write_text(word)
        assert (point / "theirs").read_text() == word
        assert pool.sh(f"cat {point}/theirs; printf {word} > {point}/ours") == word
        assert (root / "ours").read_text() == word
    assert pool.mounts()[point] == {
        "mount_point": str(point),
        "type": "plain",
        "path": "/",
        "lower": [],
        "upper": None,
        "consistency": "shared",
        "read_only": False,
        "service": "default",
        "lower_service": None,
        "image": None,
        "fuse": True,
        "state": "mounted",
        "weight": 1,
        **dict.fromkeys(["iops", "bandwidth_bytes", "quota_bytes"]),
    }


def test_an_exclusive_mount_is_durable_once_unmounted(pool: Pool) -> None:
    point = pool.mount("--path", "new//deep/", *EXCLUSIVE)
    data = os.urandom(3 << 20)
    (point / "f").write_bytes(data)

    pool.umount(point)

    assert (pool.backend.root / "new/deep/f").read_bytes() == data
    assert pool.status()["cache"]["dirty_bytes"] == 0
    assert pool.mounts() == {}
    assert not mounts_under(point)


@pytest.mark.parametrize(
    "flags",
    [
        "--path /lower --read-only",
        "--path /lower --consistency immutable",
        "--lower /lower",
        "--lower /lower --upper /upper --read-only",
    ],
)
def test_a_read_only_mount_refuses_changes_on_both_paths(pool: Pool, flags: str) -> None:
    pool.backend.put("lower", {"f": "text"})

    point = pool.mount(*flags.split())

    assert pool.sh(f"cat {point}/f") == "text"
    assert_read_only(pool, point)


def test_the_first_lower_layer_is_the_top_one(site: Site, pool: Pool) -> None:
    pool.backend.put("top", {"both": "top", "a": ""})
    pool.backend.put("bottom", {"both": "bottom", "b": ""})

    point = pool.mount("--lower", "top:bottom", "--upper", "clones/1")

    assert (point / "both").read_text() == "top"
    assert sorted(os.listdir(point)) == ["a", "b", "both"]
    assert pool.mounts()[point]["lower"] == ["/top", "/bottom"]
    row = site.danaus("mount", pool.name).stdout.splitlines()[1].split()
    assert row == f"{point} mounted rw exclusive --lower /top:/bottom --upper /clones/1".split()


def test_clones_keep_their_changes_apart_and_share_the_cache(pool: Pool) -> None:
    lower = pool.backend.put("lower", {"big": os.urandom(4 << 20), "f": "image\n"})
    a, b = (pool.mount("--lower", "/lower", "--upper", name) for name in "ab")

    pool.sh(f"echo a >> {a}/f; rm {b}/f; cmp {a}/big {lower}/big")
    fetched = pool.status()["cache"]["fetched_bytes"]
    pool.sh(f"cmp {b}/big {lower}/big")

    assert pool.status()["cache"]["fetched_bytes"] == fetched >= 4 << 20
    assert (a / "f").read_text() == "image\na\n"
    assert os.listdir(b) == ["big"]
    assert (lower / "f").read_text() == "image\n"


def test_roots_mount_can_be_a_containers_root(site: Site, dir_pool: Pool) -> None:
    point = dir_pool.mount(*EXCLUSIVE, at=site.mkdir("a b\\c\n"))
    site.sh("cp /usr/bin/id .; chmod 4755 id; mknod null c 1 3; echo > null", cwd=point)

    (mount,) = mounts_under(point)
    assert (mount.type, mount.source) == ("fuse.danaus", f"danaus:{dir_pool.name}")
    assert site.run(*AS_NOBODY, point / "id", "-u").stdout == "0\n"
    assert site.run(*AS_NOBODY, "touch", point / "f", check=False).returncode == 1


def test_no_fuse_makes_no_kernel_mount(site: Site, dir_pool: Pool) -> None:
    point = dir_pool.mount("--path", "/v", "--no-fuse", at=site.dir / "nowhere")

    assert not mounts_under(site.dir)
    assert dir_pool.mounts()[point]["fuse"] is False
    site.refused(1, "is busy.*danaus umount", "mount", dir_pool.name, point, "--no-fuse")
    dir_pool.umount(point)
    assert dir_pool.mounts() == {}


def test_a_mount_point_may_be_relative_or_a_symbolic_link(site: Site, dir_pool: Pool) -> None:
    point = site.mkdir("real")
    (site.dir / "link").symlink_to("real")

    site.danaus("mount", dir_pool.name, "link/")
    assert list(dir_pool.mounts()) == [point]
    site.danaus("umount", dir_pool.name, "./real/../link")

    assert not mounts_under(point)


def test_many_commands_may_mount_and_unmount_at_once(site: Site, dir_pool: Pool) -> None:
    dir_pool.backend.put("lower", {"f": "x"})
    points = [site.mkdir(f"m{number}") for number in range(16)]
    mount = (site.command, "mount", dir_pool.name, "--lower=/lower")

    for command in [site.start(*mount, at, f"--upper=/c/{at.name}") for at in points]:
        command.finish()
    assert set(dir_pool.mounts()) == set(points)
    assert [(point / "f").read_text() for point in points] == ["x"] * 16
    for command in [site.start(site.command, "umount", dir_pool.name, at) for at in points]:
        command.finish()

    assert dir_pool.mounts() == {}


def test_bad_layers_are_refused_and_no_upper_is_created(site: Site, union: Union) -> None:
    root, point = union.pool.backend.root, site.mkdir()
    (root / "link").symlink_to("lower")
    before = sorted(os.listdir(root))

    for flags, pattern in {
        "--lower /lower:/gone --upper /new/u": "lower layer /gone does not exist.*create it",
        "--lower /lower/etc/motd --upper /new/u": "/lower/etc/motd is not a directory",
        "--lower /link --upper /new/u": "without symbolic links",
        "--path /lower/etc/motd/x": "not a directory",
        "--lower /lower --upper /upper": f"upper layer /upper is in use: {union.point} has",
        "--lower /lower --upper /upper/in": "is in use",
        "--lower /upper": "lower layer /upper is in use",
        "--path /upper": "path /upper is in use",
        "--path / --consistency exclusive": "is in use",
        "--path /lower/new --consistency exclusive": "in use.*immutable lower layer",
        "--lower /new --upper /new/u": "upper layer /new/u overlaps the lower layer /new",
    }.items():
        site.refused(1, pattern, "mount", union.pool.name, point, *flags.split())

    assert sorted(os.listdir(root)) == before
    assert list(union.pool.mounts()) == [union.point]


def test_bad_mount_points_are_refused(site: Site, dir_pool: Pool) -> None:
    taken, root = dir_pool.mount("--path", "/first"), dir_pool.backend.root
    (site.dir / "file").touch()

    for point, pattern in {
        site.dir / "missing": "No such file.*create it",
        site.dir / "file": "not a directory",
        taken: f"is busy: danaus:{dir_pool.name}.*choose another",
        root: "overlaps the pool's backend",
        root / "first": "overlaps the pool's backend",
        site.state: "overlaps the pool's state directory",
        site.runtime: "overlaps the pool's runtime directory",
    }.items():
        site.refused(1, pattern, "mount", dir_pool.name, point, "--path", "/second")

    assert not (root / "second").exists()


def test_umount_leaves_what_is_not_the_pools_alone(site: Site, dir_pool: Pool) -> None:
    other = Pool(site, dir_pool.backend).mount()

    for point in other, site.mkdir():
        site.refused(1, "has no mount at.*lists its mounts", "umount", dir_pool.name, point)


def test_an_interrupted_mount_leaves_nothing(site: Site, dir_pool: Pool) -> None:
    point = site.mkdir()

    with dir_pool.service_stopped():
        mount = site.start(site.command, "mount", dir_pool.name, point, "--path", "/new")
        wait_until(lambda: mounts_under(point), "the kernel has mounted")
        mount.process.terminate()
        assert "interrupted" in mount.finish(check=False).stderr

    assert not mounts_under(point)
    dir_pool.mount(at=point)
    dir_pool.destroy()
    assert not (dir_pool.backend.root / "new").exists()


def test_a_killed_mount_command_leaves_what_umount_can_clear(site: Site, dir_pool: Pool) -> None:
    point = site.mkdir()
    with dir_pool.service_stopped():
        mount = site.start(site.command, "mount", dir_pool.name, point)
        wait_until(lambda: mounts_under(point), "the kernel has mounted")
        mount.process.send_signal(signal.SIGKILL)
        mount.finish(check=False)
    site.run("stat", point, check=False)  # returns once it is served, or known to be dead

    dir_pool.umount(point)

    assert not mounts_under(point)


@pytest.mark.parametrize("path", ["ring", "fuse"])
def test_a_busy_mount_stays_usable_until_forced(site: Site, union: Union, path: str) -> None:
    script = f"exec 3>{union.point}/f; while echo $$ && read line; do echo $line >&3; done"
    holder = union.pool.start_on(path, "sh", "-c", script)
    holder.hear()

    site.refused(1, f"{union.point} is busy.*--force", "umount", union.pool.name, union.point)
    holder.say("still open")
    holder.hear()
    assert union.sh("cat f") == "still open\n"
    union.pool.umount(union.point, "--force")

    holder.say("too late")
    assert holder.finish(check=False).stderr
    union.mount()
    assert union.sh("cat f") == "still open\n"


def test_a_mount_that_another_covers_is_busy(site: Site, dir_pool: Pool) -> None:
    point = dir_pool.mount()
    site.run("mount", "-t", "tmpfs", "cover", point)

    site.refused(1, "cover .tmpfs. is mounted over it", "umount", dir_pool.name, point)

    site.run("umount", point)


def test_a_mount_removed_by_hand_is_finished_by_umount_or_mount(site: Site, pool: Pool) -> None:
    point, flags = site.dir / "point", ("--path", "/v", *EXCLUSIVE)

    for word in "one", "two":
        point.mkdir()
        pool.mount(*flags, at=point)
        (point / word).write_text(word)
        site.run("umount", point)
        point.rmdir()  # which ends its copies in the namespaces that other tests have made
        wait_until(lambda: pool.mounts()[point]["state"] == "detached", "the service notices")
    pool.umount(point)

    assert site.sh("cat one two", cwd=pool.backend.root / "v") == "onetwo"


def test_a_copy_in_another_namespace_holds_a_mount_only_while_in_use(
    site: Site, dir_pool: Pool
) -> None:
    point = dir_pool.mount("--path", "/v", *EXCLUSIVE)
    script = f"exec 3>{point}/f; echo; read _; echo late >&3; exec 3>&-; echo; read _"
    other = site.start("unshare", "--mount", "--propagation=private", "sh", "-c", script)
    other.hear()

    refusal = site.danaus("umount", dir_pool.name, point, check=False)
    assert refusal.returncode == 1
    assert "another mount namespace" in refusal.stderr
    other.say()
    other.hear()
    dir_pool.umount(point)

    assert (dir_pool.backend.root / "v/f").read_text() == "late\n"


def test_umount_reports_data_that_cannot_be_written_back(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk)
    point = pool.mount("--path", "/v", *EXCLUSIVE)
    site.sh(f"fallocate -l $(( $(df -B1 --output=avail . | tail -1) - {1 << 20} )) fill", disk.root)

    with open(point / "f", "wb", buffering=0) as file, disk.frozen():
        file.write(bytes(range(256)) * 16384)
    refusal = site.danaus("umount", pool.name, point, check=False)

    assert refusal.returncode == 1
    assert "No space left on device" in refusal.stderr
    assert pool.mounts()[point]["state"] == "detached"
    site.danaus("umount", pool.name, point, "--force", check=False)
    assert pool.mounts() == {}


def test_two_pools_see_nothing_of_each_other(site: Site, dir_pool: Pool) -> None:
    root = site.mkdir()
    other = Pool(site, Backend("dir", [f"--backend=dir:{root}"], root))
    ours, theirs = dir_pool.mount(*EXCLUSIVE), other.mount(*EXCLUSIVE)

    dir_pool.sh(f"echo ours > {ours}/f; echo theirs > {theirs}/f")
    dir_pool.destroy()

    assert other.calls()["ring"] == 0
    assert (theirs / "f").read_text() == "theirs\n"
