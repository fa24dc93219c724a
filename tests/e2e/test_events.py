"""danaus events."""

import json
import re
from pathlib import Path

from harness import Pool, Site

MIB = 1 << 20


def kinds(pool: Pool) -> list[str]:
    return [event["kind"] for event in pool.site.report("events", pool.name)]


def log_of(pool: Pool) -> Path:
    return pool.site.state / "pools" / pool.name / "notes/events"


def test_a_pools_life_is_logged_and_outlasts_its_daemons(site: Site, dir_pool: Pool) -> None:
    name = dir_pool.name
    point = dir_pool.mount(at=site.mkdir("odd\n\x1bname"))
    site.danaus("service", "add", name, "db")
    site.danaus("service", "remove", name, "db")
    dir_pool.kill_service()
    dir_pool.umount(point)
    site.danaus("pool", "stop", name)
    before = log_of(dir_pool).read_bytes()

    assert kinds(dir_pool) == [
        *("pool-create", "mount", "service-add", "service-remove"),
        *("restart", "umount", "pool-stop"),
    ]
    site.danaus("pool", "start", name)

    assert kinds(dir_pool)[7:] == ["pool-start"]
    assert log_of(dir_pool).read_bytes().startswith(before)
    assert site.report("events", name)[1]["text"] == f"mounted {point}"
    line = site.danaus("events", name).stdout.splitlines()[1]
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z +mount +mounted /.*/odd\?\?name", line)
    site.refused(1, "no pool 'other'", "events", "other")


def test_follow_sees_each_event_once_across_a_rotation(site: Site, dir_pool: Pool) -> None:
    follower = site.start(site.command, "events", dir_pool.name, "--follow", "--json")
    log = log_of(dir_pool)
    assert json.loads(follower.hear())["kind"] == "pool-create"

    # What a full disk leaves, and enough of it to fill the log.
    with log.open("a") as file:
        file.write('{"version":1,"ti' + " " * MIB)
    point = dir_pool.mount()
    dir_pool.umount(point)

    assert [json.loads(follower.hear())["kind"] for _ in range(2)] == ["mount", "umount"]
    assert kinds(dir_pool) == ["pool-create", "mount", "umount"]
    assert log.stat().st_size < 1000
    with log.open("a") as file:
        file.write(" " * MIB)
    dir_pool.mount()
    assert kinds(dir_pool) == ["umount", "mount"]
    assert json.loads(follower.hear())["kind"] == "mount"
    dir_pool.destroy()
    follower.finish()


def test_a_newer_event_is_not_guessed_at(site: Site, dir_pool: Pool) -> None:
    log_of(dir_pool).write_text('{"version": 99}\n')

    site.refused(1, "newer Danaus", "events", dir_pool.name)
