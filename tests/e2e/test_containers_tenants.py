"""What a container cannot reach: another pool's things, and its own pool's other mounts."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import BUILD, Backend, Cluster, Pool, Site, images
from harness.containers import Containers


@contextlib.contextmanager
def tenant(site: Site, shared: Backend, cluster: Cluster, name: str) -> Iterator[Backend]:
    """A directory of the backend, with a key that may use that and read store/."""
    top, keyring, user = f"/tenant/{site.name}", site.dir / f"{name}.key", f"{site.name}-{name}"
    auth = ["ceph", "--conf", str(cluster.conf), "auth"]
    caps = ["mon", "allow r", "osd", "allow rw tag cephfs data=cephfs"]
    caps += ["mds", f"allow rw path={top}/{name}, allow r path={top}/store"]
    site.run(*auth, "get-or-create", f"client.{user}", *caps, "-o", keyring)
    flags = [f"--backend=ceph:{top}/{name}", f"--images=ceph:{top}/store"]
    flags += [f"--ceph-conf={cluster.conf}", f"--ceph-id={user}", f"--ceph-keyring={keyring}"]
    try:
        yield Backend("ceph", flags, shared.put(name, {}))
    finally:
        subprocess.run(
            [*auth, "rm", f"client.{user}"], check=True, timeout=120, capture_output=True
        )


def sizes(top: Path) -> dict[Path, int]:
    return {path: path.lstat().st_size for path in top.rglob("*") if not path.is_dir()}


def test_two_tenants_run_one_image_and_reach_nothing_of_each_other(
    site: Site, ceph_backend: Backend, cluster: Cluster
) -> None:
    store = ceph_backend.put("store", {})
    ceph_backend.put("admin", {})
    flags = [f"{ceph_backend.flags[0]}/admin", *ceph_backend.flags[1:]]
    admin = Pool(site, Backend("ceph", flags, store), f"--images=ceph:/tenant/{site.name}/store")
    admin.import_image("musl")
    admin.destroy()
    stored = sizes(store)
    with (
        tenant(site, ceph_backend, cluster, "a") as of_a,
        tenant(site, ceph_backend, cluster, "b") as of_b,
    ):
        a, b = Containers(Pool(site, of_a), "musl"), Containers(Pool(site, of_b), "musl")
        # Each starts a dynamic program, so that its pool has rings.
        for box, word in (a, "alpha"), (b, "bravo"):
            script = f"echo {word}-secret | tee /etc/group >/data/f; files 2>/dev/null || true"
            box.idle("c", "-v/data:/data", before=script)

        # A tenant cannot change the image.
        assert b.sh("head -1 /etc/group") == "root:x:0:\n"
        view = a.pool.mount("--service=images")
        assert a.pool.run(
            "sh", "-c", f"chmod 777 {view}/* || touch {view}/x", check=False
        ).returncode
        for words in (
            ("remove", a.pool.name, "musl"),
            ("import", a.pool.name, images.busybox(), "x"),
        ):
            assert site.danaus("image", *words, check=False).returncode == 1

        # Files and keys: everything that root can read in a's container.
        keys = [re.findall(r"key = (\S+)", (site.dir / f"{n}.key").read_text())[0] for n in "ab"]
        everything = "find / /dev /data -xdev -type f | xargs cat /proc/1/environ /proc/1/cmdline"
        seen = a.exec("c", f"{everything} /proc/1/mountinfo").stdout
        assert "alpha-secret" in seen
        assert [word for word in ("bravo-secret", b.pool.name, *keys) if word in seen] == []

        # Mounts, sockets and descriptors.
        mounts = a.exec("c", "grep ' - fuse' /proc/1/mountinfo").stdout.splitlines()
        assert [line.split()[4] for line in mounts] == ["/", "/data"]
        sockets = a.exec(
            "c", "find / /dev /data -xdev -type s | sort -u | xargs stat -c '%n %i'"
        ).stdout
        assert (
            sockets
            == f"/dev/danaus/attach {(site.runtime / a.pool.name / 'attach').stat().st_ino}\n"
        )
        assert a.exec("c", "ls /proc/1/fd").stdout.split() == ["0", "1", "2"]

        # Memory: no process of the other, and no ring.
        for kind in ("ipc", "mnt", "net", "pid"):
            links = {
                os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (a.pid("c"), b.pid("c"), "self")
            }
            assert len(links) == 3
        for box in a, b:
            creators = {
                row.split()[4] for row in box.pool.sh("sed 1d /proc/sysvipc/shm").splitlines()
            }
            assert creators == {str(box.pool.service_pid)}
            box.danaus("stop", "c")
            box.pool.destroy()

        # Neither has a copy of the image, and the store is as it was.
        assert all(sum(sizes(own.root).values()) < 100_000 for own in (of_a, of_b))
        assert sizes(store) == stored


@pytest.mark.parametrize("user", ["root", "app"])
def test_the_rings_serve_a_container_only_its_own_mounts(dir_pool: Pool, user: str) -> None:
    site, root = dir_pool.site, dir_pool.site.dir / "root"
    site.run("cp", "-a", images.root("busybox"), root)
    shutil.copy(BUILD / "tests/linked-neighbour", root / "bin/neighbour")
    box = Containers(dir_pool, dir_pool.import_image("probe", root))
    dir_pool.mount("--path=/host")
    dir_pool.mount("--path=/linked", "--no-fuse")
    flags = ("--rm", "-u", user, "--no-preload")
    other = box.start(
        *flags, "-i", "-v/other:/data", "sh", "-c", "neighbour list; read; neighbour list"
    )
    theirs = other.hear().split()
    hosts = dir_pool.run("env", "-u", "LD_PRELOAD", root / "bin/neighbour", "list").stdout.split()
    assert (len(theirs), len(hosts)) == (2, 4)

    prober = box.start(*flags, "-i", "neighbour", "probe", *hosts)

    assert prober.hear() == "1 listed, 1 served, 0 of 4 others"
    dir_pool.kill_service()
    prober.say()
    assert prober.hear() == "1 listed, 1 served, 0 of 4 others"
    prober.finish()
    assert other.finish().stdout.split() == theirs


def test_a_pid_namespace_alone_does_not_hide_mounts(dir_pool: Pool) -> None:
    dir_pool.mount("--path=/linked", "--no-fuse")
    lister = ("env", "-u", "LD_PRELOAD", BUILD / "tests/linked-neighbour", "list")
    roots = dir_pool.run(*lister).stdout.split()
    assert len(roots) == 1

    for flags in ((), ("--mount-proc",)):
        assert dir_pool.run("unshare", "--pid", "--fork", *flags, *lister).stdout.split() == roots


def test_a_pool_without_an_ipc_namespace_warns_of_it(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--ipc=host")

    result = Containers(pool, pool.import_image("busybox")).run(
        "--rm", "readlink", "/proc/1/ns/ipc"
    )

    assert result.stdout.strip() == os.readlink("/proc/self/ns/ipc")
    assert "warning" in result.stderr and "--ipc host" in result.stderr
