"""What one mount's scan or writing leaves of the cache for another, by counts."""

import os
from pathlib import Path
from typing import Any

import pytest

from harness import PYTHON, Backend, Disk, Pool, Site, wait_until

MIB = 1 << 20
CACHE_MIB = 16
SET = {f"set/{number}": bytes([number]) * (MIB // 8) for number in range(40)}
SET_BYTES = sum(map(len, SET.values()))

WALK = """
import os, sys
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        open(f"{folder}/{name}").read()
        os.path.exists(f"{folder}/{name}.absent")
"""


def usage(pool: Pool, point: Path) -> Any:
    return next(m["cache"] for m in pool.status()["mounts"] if m["mount_point"] == str(point))


def clone(pool: Pool, image: str, name: str) -> Path:
    return pool.mount("--lower", image, "--upper", f"/{name}")


def hole_put(folder: Path, mode: int) -> None:
    (folder / "large").touch(mode)
    os.truncate(folder / "large", 10 * CACHE_MIB * MIB)


def set_fetched(pool: Pool, point: Path) -> int:
    before = pool.status()["cache"]["fetched_bytes"]
    assert pool.sh("cat set/* | wc -c", cwd=point).split() == [str(SET_BYTES)]
    return int(pool.status()["cache"]["fetched_bytes"] - before)


def test_a_scan_of_the_same_image_leaves_a_working_set(site: Site, backend: Backend) -> None:
    hole_put(backend.put("image", SET), 0o644)
    pool = Pool(site, backend, "--cache", f"{CACHE_MIB}M")
    reader, scanner = clone(pool, "/image", "reader"), clone(pool, "/image", "scanner")
    assert set_fetched(pool, reader) == SET_BYTES

    pool.sh("cat set/* large | wc -c", cwd=scanner)

    assert set_fetched(pool, reader) == 0
    assert usage(pool, reader) == {
        "cached_bytes": SET_BYTES,
        "dirty_bytes": 0,
        "fetched_bytes": SET_BYTES,
    }
    assert usage(pool, scanner)["cached_bytes"] >= CACHE_MIB * MIB // 3

    pool.umount(reader)
    pool.sh("cat large | wc -c", cwd=scanner)
    assert usage(pool, scanner)["cached_bytes"] >= CACHE_MIB * MIB * 3 // 4


@pytest.mark.parametrize("path", ["ring", "fuse"])
def test_another_users_scan_leaves_a_working_set(
    site: Site, dir_backend: Backend, path: str
) -> None:
    dir_backend.put("image", SET)
    hole_put(dir_backend.put("volume", {}), 0o600)
    os.chown(dir_backend.root / "volume/large", 1234, 1234)
    pool = Pool(site, dir_backend, "--cache", f"{CACHE_MIB}M")
    reader = clone(pool, "/image", "reader")
    scanner = pool.mount("--path", "/volume", "--consistency", "exclusive")
    set_fetched(pool, reader)

    user = "setpriv", "--reuid=1234", "--regid=1234", "--clear-groups"
    pool.start_on(path, *user, "dd", f"if={scanner}/large", "of=/dev/null", "bs=1M").finish()

    assert usage(pool, scanner)["fetched_bytes"] >= 10 * CACHE_MIB * MIB
    assert set_fetched(pool, reader) == 0


def test_a_walk_over_many_files_leaves_a_working_set(site: Site, dir_backend: Backend) -> None:
    many = {f"many/{number // 100}/{number}": "x" for number in range(3000)}
    dir_backend.put("image", {**SET, **many})
    pool = Pool(site, dir_backend, "--memory", "64M", "--cache", "32M")
    reader, scanner = clone(pool, "/image", "reader"), clone(pool, "/image", "scanner")
    set_fetched(pool, reader)

    pool.run(*PYTHON, WALK, scanner / "many")

    assert usage(pool, scanner)["cached_bytes"] < len(many) * 4096 // 2, "no file was forgotten"
    assert set_fetched(pool, reader) == 0


def test_a_writer_does_not_wait_behind_another(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk, "--cache", "32M", "--dirty", "8M", "--writeback-age", "3600")
    first, second = (pool.mount("--path", path, "--consistency", "exclusive") for path in "ab")
    for point in first, second:
        pool.sh("touch file && sync -f .", cwd=point)
    write = "dd", "if=/dev/zero", "of=file", "conv=notrunc", "bs=64K"

    with disk.frozen():
        flood = pool.start(*write, "count=256", cwd=first)
        wait_until(lambda: usage(pool, first)["dirty_bytes"] >= 6 * MIB, "the first has its part")
        pool.run(*write, "count=16", cwd=second)
        assert usage(pool, first)["dirty_bytes"] == 6 * MIB
        assert usage(pool, second)["dirty_bytes"] == MIB

    flood.finish()
    assert [(point / "file").stat().st_size for point in (first, second)] == [16 * MIB, MIB]
