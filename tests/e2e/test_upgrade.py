"""`pool restart`, and what a pool does when another build is installed beneath it."""

import contextlib
import json
import os
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Backend, Disk, Load, Pool, Site, Union, wait_until
from harness.host import is_alive

EXCLUSIVE = ("--path", "/v", "--consistency", "exclusive")


def programs_of(pool: Pool) -> set[Path]:
    return {Path(f"/proc/{pid}/exe").resolve() for pid in (pool.service_pid, pool.supervisor_pid)}


def formats_file(pool: Pool) -> Path:
    return pool.site.state / "pools" / pool.name / "notes/formats.json"


def format_change(pool: Pool, name: str) -> None:
    """As if the running daemons were of a build that has another."""
    content = json.loads(formats_file(pool).read_text())
    content["formats"][name] = "0"
    formats_file(pool).write_text(json.dumps(content))


@contextlib.contextmanager
def format_changed(pool: Pool, name: str) -> Iterator[None]:
    before = formats_file(pool).read_text()
    format_change(pool, name)
    yield
    formats_file(pool).write_text(before)


def test_restart_replaces_both_daemons_under_load(site: Site, backend: Backend) -> None:
    pool = Pool(site, backend, "--memory", "512M")
    backend.put("lower", Load.IMAGE)
    union = Union(pool, pool.mount(*Union.FLAGS))
    old = pool.service_pid, pool.supervisor_pid
    site.install("new")

    with Load(pool, union.point) as load:
        site.danaus("pool", "restart", pool.name)
        load.advance()
        before = pool.calls()
        load.advance()
        assert pool.calls(before)["ring"] > 0
        assert pool.status()["hand_overs"]["no_service"] == 0
        # The new supervisor has all that the old one kept.
        pool.kill_service()

    assert {path.parent for path in programs_of(pool)} == {site.dir / "new/libexec"}
    assert not any(map(is_alive, old))
    before = pool.calls()
    union.sh("mkdir new")
    assert pool.calls(before)["ring"] > 0


def test_restart_writes_back_unless_it_is_forced(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk)
    point = pool.mount(*EXCLUSIVE)
    (point / "f").write_text("first")
    site.danaus("pool", "restart", pool.name)
    assert (disk.root / "v/f").read_text() == "first"

    site.run("sh", "-c", f"cat /dev/zero > {disk.root}/filler", check=False)
    (point / "f").write_text("second" * 100000)
    site.refused(1, "No space left.*--force", "pool", "restart", pool.name)
    supervisor = pool.supervisor_pid
    site.danaus("pool", "restart", pool.name, "--force")

    assert pool.supervisor_pid != supervisor
    (disk.root / "filler").unlink()
    pool.umount(point)
    assert (disk.root / "v/f").read_text() == "second" * 100000


@pytest.mark.parametrize("name", ["cache", "rings"])
def test_draining_does_away_with_what_the_new_build_cannot_read(
    site: Site, dir_pool: Pool, name: str
) -> None:
    before = formats_file(dir_pool).read_text()

    with Load(dir_pool, dir_pool.mount(*EXCLUSIVE)):
        format_change(dir_pool, name)
        site.refused(1, "another.*by force", "pool", "restart", dir_pool.name, "--force")
        site.danaus("pool", "restart", dir_pool.name)

    assert formats_file(dir_pool).read_text() == before


def test_a_build_that_cannot_take_over_is_refused(site: Site, dir_pool: Pool) -> None:
    point, words = dir_pool.mount(*EXCLUSIVE), ("pool", "restart", dir_pool.name)
    (point / "f").write_text("unflushed")

    for name, meaning in ("files", "record of open files"), ("future", "kept state"):
        with format_changed(dir_pool, name):
            site.refused(1, f"another {meaning}.*pool stop.*pool start", *words)
    site.install("broken")
    (site.dir / "broken/libexec/danaus-service").write_text("half a file")
    site.refused(1, "danaus-service does not run", *words)
    formats_file(dir_pool).unlink()
    site.refused(1, "cannot be restarted.*pool stop", *words)

    assert (point / "f").read_text() == "unflushed"


def test_a_service_leaves_alone_what_it_cannot_read(site: Site, dir_pool: Pool) -> None:
    point = dir_pool.mount(*EXCLUSIVE)
    (point / "f").write_text("unflushed")

    with format_changed(dir_pool, "cache"):
        os.kill(dir_pool.service_pid, signal.SIGKILL)
        wait_until(lambda: "this build has another cache" in site.logs(), "it says why")

    assert dir_pool.sh(f"cat {point}/f") == "unflushed"


@pytest.mark.parametrize("successor", [None, "#!/bin/sh\nexit 4\n"], ids=["none", "foreign"])
def test_a_crash_during_an_upgrade_brings_the_old_service_back(
    site: Site, dir_backend: Backend, successor: str | None
) -> None:
    site.install("prefix")
    pool = Pool(site, dir_backend)
    point, program = pool.mount(*EXCLUSIVE), site.dir / "prefix/libexec/danaus-service"
    (point / "f").write_text("unflushed")
    program.unlink()
    if successor:
        program.write_text(successor)
        program.chmod(0o755)

    pool.kill_service()

    assert pool.sh(f"cat {point}/f") == "unflushed"
