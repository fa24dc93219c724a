"""--quota, on a real CephFS."""

import dataclasses
import errno
import os
import subprocess
from pathlib import Path

import pytest

from harness import PYTHON, Backend, Cluster, Pool, Site, Union, wait_until
from harness.containers import Containers

MIB = 1 << 20
QUOTA = "ceph.quota.max_bytes"
FILL = """
import sys
with open(sys.argv[1], "wb", 0) as file:
    try:
        while file.tell() < 64 << 20:
            file.write(bytes(1 << 16))
    except OSError as error:
        print(error.errno, file.tell())
"""
KINDS = {
    "union": Union.FLAGS,
    "exclusive": ("--path", "/upper", "--consistency", "exclusive"),
    "shared": ("--path", "/upper"),
}


def fill(pool: Pool, file: Path, path: str = "ring") -> int:
    """Returns how much fitted."""
    error, size = map(int, pool.start_on(path, *PYTHON, FILL, file).finish().stdout.split())
    assert error == errno.EDQUOT
    return size


def df(pool: Pool, point: Path) -> list[int]:
    words = pool.sh("df -B1 --output=size,used,avail .", point).split()
    return [int(word) for word in words[3:]]


@pytest.mark.parametrize("kind", ["union", "shared"])
def test_a_write_past_the_quota_fails_at_once_and_deleting_makes_room(
    site: Site, ceph_backend: Backend, kind: str
) -> None:
    ceph_backend.put("lower", {"dir/old": bytes(8 * MIB)})
    pool = Pool(site, ceph_backend)
    point = pool.mount(*KINDS[kind], "--quota", "4M")
    size, _, available = df(pool, point)
    assert pool.mounts()[point]["quota_bytes"] == size == 4 * MIB
    assert available > 3 * MIB
    wait_until(
        lambda: os.getxattr(ceph_backend.root / "upper", QUOTA) == b"%d" % (4 * MIB), "Ceph has it"
    )

    fitted = fill(pool, point / "first")
    assert 4 * MIB - (1 << 16) <= fitted <= 4 * MIB
    # Whatever was accepted can be written back, and is still counted by the next service.
    pool.kill_service()
    pool.run("sync", point / "first")
    assert fill(pool, point / "second", "fuse") == 0
    assert df(pool, point)[2] < 1 << 16

    pool.sh("rm -r *", point)
    assert os.listdir(point) == []
    assert df(pool, point)[1] < 1 << 16
    # CephFS itself may hear of a deletion late.
    wait_until(
        lambda: not pool.run(
            "dd", "if=/dev/zero", f"of={point}/f", "bs=1M", "count=1", "conv=fsync", check=False
        ).returncode,
        "there is room",
    )


def test_a_quota_stays_until_it_is_changed_or_lifted(site: Site, ceph_backend: Backend) -> None:
    pool = Pool(site, ceph_backend)
    point = pool.mount(*KINDS["exclusive"], "--quota", "1M")
    assert fill(pool, point / "file") == MIB
    site.danaus("pool", "stop", pool.name)
    site.danaus("pool", "start", pool.name)
    assert fill(pool, point / "more") == 0
    pool.umount(point)
    pool.mount(*KINDS["exclusive"], "--quota", "2M", at=point)
    assert fill(pool, point / "more") == MIB
    pool.umount(point)
    pool.mount(*KINDS["exclusive"], "--quota", "0", at=point)
    pool.sh("dd if=/dev/zero of=more bs=1M count=3 conv=fsync", point)


def test_a_containers_quota_is_its_roots(site: Site, ceph_backend: Backend) -> None:
    pool = Pool(site, ceph_backend)
    box = Containers(pool, pool.import_image("busybox"))
    script = """df -k / | awk 'END { print $(NF - 4) }'
        dd if=/dev/zero of=/volume/f bs=1M count=3 2>/dev/null
        dd if=/dev/zero of=/f bs=1M count=3 2>&1 | grep -io 'quota exceeded'
        rm /bin/vi"""
    assert (
        box.sh(script, "--quota", "2M", "-v", "/volume:/volume").lower() == "2048\nquota exceeded\n"
    )
    assert box.ps() == {}


def test_a_key_without_the_p_flag_is_told_so(
    site: Site, cluster: Cluster, ceph_backend: Backend
) -> None:
    def ceph(*words: str) -> bytes:
        command = ["ceph", "--conf", str(cluster.conf), *words]
        return subprocess.run(command, check=True, timeout=120, capture_output=True).stdout

    client, keyring = f"client.{site.name}", site.dir / "keyring"
    caps = (
        "mon",
        "allow r",
        "osd",
        "allow rw tag cephfs data=cephfs",
        "mds",
        "allow rw path=/tenant",
    )
    keyring.write_bytes(ceph("auth", "get-or-create", client, *caps))
    try:
        flags = [*ceph_backend.flags[:2], f"--ceph-id={site.name}", f"--ceph-keyring={keyring}"]
        pool = Pool(site, dataclasses.replace(ceph_backend, flags=flags))
        site.refused(
            1,
            "its key needs the 'p' flag",
            "mount",
            pool.name,
            site.mkdir(),
            "--path",
            "/new",
            "--quota",
            "1M",
        )
        assert not (ceph_backend.root / "new").exists()
        # One that the administrator has set needs no right.
        os.setxattr(ceph_backend.put("given", {}), QUOTA, b"%d" % MIB)
        assert df(pool, pool.mount("--path", "/given", "--quota", "1M"))[0] == MIB
        pool.destroy()
    finally:
        ceph("auth", "rm", client)


def test_quotas_that_cannot_be_are_refused(dir_pool: Pool) -> None:
    site, mount = dir_pool.site, ("mount", dir_pool.name, dir_pool.site.mkdir())
    site.refused(1, "--quota needs CephFS", *mount, "--path", "/new", "--quota", "1M")
    assert not (dir_pool.backend.root / "new").exists()
    site.refused(2, "a read-only mount stores nothing", *mount, "--read-only", "--quota", "1M")
    site.refused(2, "--quota 100 is too small", *mount, "--quota", "100")
    site.refused(2, "bad size 'all' for --quota", *mount, "--quota", "all")
    box = Containers(dir_pool, dir_pool.import_image("busybox"))
    box.refused(1, "--quota needs CephFS", "run", box.image, "--quota", "1M", "true")
