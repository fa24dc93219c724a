"""On Ceph, an exclusive tree keeps creations and removals of files back until write-back."""

import os

import pytest

from harness import Backend, Pool, Site, Union, wait_until

VOLUME = ("--path", "/upper", "--consistency", "exclusive")
# The first creation and the first removal go to the backend at once.
PRIME = "mkdir d; echo old > d/old; touch d/first; sync -f .; rm d/first"
NUMBERS = "cd d; stat -c '%n %i %t' *; ls -i | awk '{print $2, $1, 0}'"


def slow_pool(site: Site, backend: Backend) -> Pool:
    return Pool(site, backend, "--writeback-age", "3600")


@pytest.mark.parametrize("flags", [Union.FLAGS, VOLUME], ids=["union", "volume"])
def test_pending_names_and_their_numbers_outlive_the_service_and_the_mount(
    site: Site, ceph_backend: Backend, flags: tuple[str, ...]
) -> None:
    ceph_backend.put("lower", {})
    pool, upper = slow_pool(site, ceph_backend), ceph_backend.root / "upper"
    point = pool.mount(*flags)
    pool.sh(PRIME, point)

    pool.sh("cd d; rm old; for f in brief draft synced; do echo $f > $f; done; rm brief", point)
    site.sh("echo fuse > d/fuse", cwd=point)
    assert os.listdir(upper / "d") == ["old"]
    # The renamed file is in Ceph, which has not been sent all of its number.
    pool.sh("cd d; sync synced; mv draft moved; echo ring > ring", point)
    numbers = pool.sh(NUMBERS, point).splitlines()
    assert numbers[:4] == numbers[4:] and len({line.split()[1] for line in numbers}) == 4

    for _ in range(2):
        pool.kill_service()
        assert pool.sh(NUMBERS, point).splitlines() == numbers
    pool.umount(point)

    held = {path.name: path.read_text() for path in (upper / "d").iterdir()}
    assert held == {"fuse": "fuse\n", "moved": "draft\n", "ring": "ring\n", "synced": "synced\n"}
    assert not list(upper.glob(".danaus~*"))
    other = Pool(site, ceph_backend)
    assert other.sh(NUMBERS, other.mount(*flags)).splitlines() == numbers


def test_the_name_that_ceph_keeps_for_snapshots_is_refused_at_once(
    site: Site, ceph_backend: Backend
) -> None:
    pool = slow_pool(site, ceph_backend)
    point = pool.mount(*VOLUME)
    pool.sh(PRIME + "; mkdir new", point)

    assert pool.run("sh", "-c", f"echo data > {point}/new/.snap", check=False).returncode
    pool.umount(point)


def test_a_file_that_the_quota_refuses_late_is_reported_and_can_be_removed(
    site: Site, ceph_backend: Backend
) -> None:
    pool = slow_pool(site, ceph_backend)
    point = pool.mount(*VOLUME)
    pool.sh(PRIME + "; echo late > d/late", point)
    os.setxattr(ceph_backend.root, "ceph.quota.max_files", b"1")
    wait_until(
        lambda: "quota" in pool.run("mktemp", "-d", point / "XXX", check=False).stderr,
        "the quota holds",
    )

    assert "quota" in pool.run("sync", point / "d/late", check=False).stderr
    assert "quota" in pool.run("touch", point / "d/next", check=False).stderr
    assert pool.sh("cat d/late; rm -r *", point) == "late\n"

    pool.umount(point)
    assert not os.listdir(ceph_backend.root / "upper")
