"""danaus warm, and how little a cold pool fetches without it."""

import os
import shutil
from pathlib import Path

import pytest

from harness import AS_NOBODY, Backend, Pool, Site, images

MIB = 1 << 20
FILES = {"a/b/large": os.urandom(3 * MIB), "a/small": b"small", "other/file": os.urandom(MIB)}
BYTES = sum(map(len, FILES.values()))


def fetched(pool: Pool) -> int:
    return int(pool.status()["cache"]["fetched_bytes"])


def assert_holds_files(root: Path) -> None:
    assert {name: (root / name).read_bytes() for name in FILES} == FILES


def test_a_warmed_tree_is_mounted_and_read_without_a_fetch(site: Site, pool: Pool) -> None:
    lower = pool.backend.put("lower", FILES)
    os.link(lower / "a/b/large", lower / "twin")
    (lower / "link").symlink_to("/etc")

    report = site.report("warm", pool.name, "/lower")

    assert report == {"directories": 4, "files": 3, "bytes": BYTES, "left_out_bytes": 0}
    assert fetched(pool) == BYTES
    root = pool.mount("--lower", "/lower", "--upper", "/upper")
    assert_holds_files(root)
    assert fetched(pool) == BYTES
    site.install("prefix")
    before = pool.calls()
    pool.run(*AS_NOBODY, "dd", f"if={root}/a/b/large", "of=/dev/null", "bs=4K")
    assert pool.calls(before)["cache"] > 700


def test_a_part_of_a_mount_is_warmed(site: Site, dir_pool: Pool) -> None:
    dir_pool.backend.put("lower", FILES)
    root = dir_pool.mount("--lower", "/lower", "--upper", "/upper")

    said = site.danaus("warm", dir_pool.name, "./b", cwd=root / "a").stdout
    assert said == "Cached 3M; the tree has 1 files in 1 directories.\n"
    assert fetched(dir_pool) == 3 * MIB
    site.danaus("warm", dir_pool.name, root / "other/file")
    assert fetched(dir_pool) == 4 * MIB


def test_only_what_shows_of_several_layers_is_warmed(site: Site, dir_pool: Pool) -> None:
    dir_pool.backend.put("lower", FILES)
    dir_pool.backend.put("top", {".wh.a": "", "new": "new"})

    assert site.report("warm", dir_pool.name, "/top:/lower")["bytes"] == MIB + 3


def test_another_services_tree_is_warmed(site: Site, dir_pool: Pool) -> None:
    (site.mkdir("second/lower") / "file").write_bytes(bytes(MIB))
    site.danaus("service", "add", dir_pool.name, "second", f"--backend=dir:{site.dir}/second")

    assert site.report("warm", dir_pool.name, "/lower", "--service=second")["bytes"] == MIB

    site.danaus("service", "remove", dir_pool.name, "second")


@pytest.mark.parametrize("consistency", ["exclusive", "shared", "immutable"])
def test_a_warmed_tree_may_be_changed_again(site: Site, dir_pool: Pool, consistency: str) -> None:
    lower = dir_pool.backend.put("lower", FILES)
    site.danaus("warm", dir_pool.name, "/lower")

    root = dir_pool.mount("--path", "/lower", "--consistency", consistency)
    if consistency != "immutable":
        (root / "a/small").write_text("changed")
    dir_pool.umount(root)
    if consistency == "immutable":
        (lower / "a/small").write_text("changed")

    assert (dir_pool.mount("--lower", "/lower") / "a/small").read_text() == "changed"


def test_warming_stops_at_the_size_of_the_cache(site: Site, dir_backend: Backend) -> None:
    dir_backend.put("lower", {str(i): bytes(MIB) for i in range(20)})
    pool = Pool(site, dir_backend, "--cache=16M")

    result = site.danaus("warm", pool.name, "/lower")

    assert "left out 6M, for which the cache has no room" in result.stderr
    assert pool.status()["cache"]["used_bytes"] == fetched(pool) == 14 * MIB


def test_what_cannot_be_warmed_is_refused(site: Site, dir_pool: Pool) -> None:
    name, lower = dir_pool.name, dir_pool.backend.put("lower", FILES)
    shared, union = dir_pool.mount("--path", "/plain"), dir_pool.mount("--lower", "/lower")

    site.refused(1, "/absent does not exist in the backend", "warm", name, "/absent")
    site.refused(1, "cannot find /absent in that tree", "warm", name, union / "absent")
    site.refused(1, "is a shared mount", "warm", name, shared)
    site.refused(1, "is not in a mount of pool", "warm", name, f"./{lower.name}")
    site.refused(1, "no image 'absent'", "warm", name, "absent")
    site.refused(2, "--service is for a path", "warm", name, "image", "--service=x")


def test_an_image_is_fetched_on_demand_and_stays_warm(site: Site, ceph_backend: Backend) -> None:
    root = site.dir / "root"
    shutil.copytree(images.root("musl"), root, symlinks=True)
    for applet in (root / "bin").iterdir():
        if applet.is_symlink() and applet.name != "sh":
            applet.unlink()
    for number in range(8):
        (root / f"lib/libunused{number}.so").write_bytes(os.urandom(7 * MIB))
    size = sum(path.lstat().st_size for path in root.rglob("*"))
    pool = Pool(site, ceph_backend)
    site.danaus("image", "import", pool.name, root, "large")
    pool.kill_service()

    def container(script: str) -> str:
        return site.danaus("run", pool.name, "large", "--rm", "--", "sh", "-c", script).stdout

    assert container("echo ran") == "ran\n"
    first = fetched(pool)
    assert MIB < first < size / 20
    container("true")
    assert fetched(pool) - first < 64 << 10

    site.danaus("warm", pool.name, "large")
    warm = fetched(pool)
    assert warm > size * 0.99
    container("busybox cat /lib/libunused*.so >/dev/null")
    assert fetched(pool) - warm < 64 << 10

    site.danaus("image", "remove", pool.name, "large")
    cache = pool.status()["cache"]["used_bytes"]
    assert cache == pool.status()["fuse"]["passthrough"]["bytes"]
