"""Upgrades from a build of another release, which $DANAUS_RELEASE names. Run before releasing:

    DANAUS_RELEASE=../old/build /usr/bin/python3 -m pytest tests/e2e/from_release.py

With $DANAUS_STORE_AS too, it writes what that release stores there, for test_stored.py.
"""

import os
import shutil
from pathlib import Path

import pytest

from harness import Backend, Disk, Load, Pool, Site, archives
from harness.containers import Containers
from test_stored import POOL, SITE, pool_fill, pool_verify

RELEASE = Path(os.environ["DANAUS_RELEASE"]).resolve()


def released_pool(site: Site, backend: Backend) -> Pool:
    site.command = RELEASE / "bin/danaus"
    image = site.dir / "image.tar"
    image.write_bytes(archives.layer(archives.entry("motd", "hello\n")))
    pool = Pool(site, backend)
    pool_fill(pool, image)
    return pool


@pytest.mark.parametrize("way", ["restart", "stop"])
def test_an_upgrade_under_load_loses_nothing(site: Site, backend: Backend, way: str) -> None:
    ours, pool = site.command, released_pool(site, backend)
    box = Containers(pool, pool.import_image("busybox"))
    box.idle("running", before="echo run >>/count")
    # A restart reports the locks of a shared mount as lost.
    loads = [Load(pool, site.dir / name) for name in ("union", "plain")]
    loads.append(Load(pool, site.dir / "shared", ["locks"]))

    if way == "restart":
        site.command = ours
        site.danaus("pool", "restart", pool.name)
        before = pool.calls()
        print([load.advance() for load in loads], pool.calls(before))
        pool.kill_service()
    for load in loads:
        load.finish()
    if way == "stop":
        site.danaus("pool", "stop", pool.name)
        site.command = ours
        site.danaus("pool", "start", pool.name)
        box.await_ready("running", 2)

    assert Path(f"/proc/{pool.service_pid}/exe").resolve().is_relative_to(ours.parents[1])
    assert box.exec("running", "cat /count").stdout == "run\n" * (1 + (way == "stop"))
    box.danaus("rm", "--force", "running")
    for load in loads:
        load.verify(load.directory)
    pool_verify(pool)


def test_a_released_pool_is_resized_under_its_programs(site: Site, backend: Backend) -> None:
    ours, site.command = site.command, RELEASE / "bin/danaus"
    first, second = sorted(os.sched_getaffinity(0))[:2]
    pool = Pool(site, backend, "--cpus", first, "--memory=128M", "--cache=16M")
    point = pool.mount("--consistency", "exclusive")

    with Load(pool, point) as load:
        site.command = ours
        site.danaus("pool", "restart", pool.name)
        for cores, cache in (f"{first},{second}", 128), (second, 16), (first, 64):
            sizes = f"--memory={4 * cache + 64}M", f"--cache={cache}M"
            site.danaus("pool", "resize", pool.name, "--cpus", cores, *sizes)
            (point / "filler").write_bytes(bytes(24 << 20))
            load.advance()
            assert pool.status()["cache"]["budget_bytes"] == cache << 20


def test_what_the_release_stores_is_written_out(site: Site) -> None:
    disk, out = Disk(site.dir, "16M"), site.mkdir("out")
    site.own_mounts.append(disk.root)
    pool = released_pool(site, disk)
    site.danaus("pool", "stop", pool.name)
    (disk.root / "tools/sh").unlink()
    home = shutil.copytree(site.state / "pools" / pool.name, out / "state/pools" / POOL)
    (home / "log").unlink()
    for path in home.rglob("*.json"):
        path.write_text(path.read_text().replace(str(site.dir), SITE).replace(pool.name, POOL))
    site.run("umount", site.own_mounts.pop())
    site.run("e2image", "-ra", site.dir / "disk.img", out / "backend.img")

    archive = Path(os.environ.get("DANAUS_STORE_AS", site.dir / "stored.tar.xz")).resolve()
    site.run("tar", "-cSJf", archive, "backend.img", "state", cwd=out)

    assert archive.stat().st_size < 1 << 16
