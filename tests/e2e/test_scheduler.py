"""Weights and limits. Load can only make a program slower, so these assert how long something must
at least take, what was counted, and that what would take hours under a limit ends at all."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from harness import PYTHON, Backend, Disk, Pool, Site, Union, wait_until
from harness.containers import Containers

MIB = 1 << 20
EXCLUSIVE = ("--consistency", "exclusive")
# What a limit lets through at once after a pause, and a reader's last window of read-ahead.
SLACK_S = 0.2
# At 4 KiB a second, its first call takes four minutes.
WRITE_FOR_EVER = "import sys; f = open(sys.argv[1], 'wb', 0)\nwhile f.write(bytes(1 << 20)): pass"
# Every read of a shared mount of a directory reaches the backend.
READ_FOR_EVER = """
import os, sys, threading
def read():
    fd = os.open(sys.argv[1], os.O_RDONLY)
    while os.pread(fd, 4096, 0): pass
for _ in range(int(sys.argv[2])): threading.Thread(target=read).start()
"""


def usage(pool: Pool, point: Path) -> Any:
    return pool.mounts(with_usage=True)[point]["usage"]


def seconds_of(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


@pytest.mark.parametrize("path", ["ring", "fuse"])
def test_bandwidth_bounds_reads_read_ahead_and_write_back(dir_pool: Pool, path: str) -> None:
    dir_pool.backend.put("lower", {"cold": bytes(4 * MIB)})
    point = dir_pool.mount(*Union.FLAGS, "--bandwidth", "8M")

    def copy(source: object, target: object) -> None:
        words = f"if={source}", f"of={target}", "bs=64k", "count=64"
        dir_pool.start_on(path, "dd", *words).finish()

    assert seconds_of(lambda: copy(point / "cold", "/dev/null")) > 0.5 - SLACK_S
    assert seconds_of(lambda: copy("/dev/zero", point / "new")) > 0.5 - SLACK_S
    dir_pool.run("sync", point / "new")
    before = usage(dir_pool, point)
    assert 8 * MIB <= before["bytes"] < 9 * MIB
    assert before["cost"] >= 8 * MIB // 4096
    assert before["throttled_ms"] == before["throttled_ms_by"]["bandwidth"]

    for cached in "cold", "new":
        copy(point / cached, "/dev/null")
    after = usage(dir_pool, point)
    assert (after["bytes"], after["throttled_ms"]) == (before["bytes"], before["throttled_ms"])


def test_iops_bounds_metadata_and_small_writes(dir_pool: Pool) -> None:
    pool = dir_pool
    shared = pool.mount("--path", "/shared", "--iops", "100")
    cached = pool.mount("--path", "/cached", *EXCLUSIVE, "--iops", "100")
    scattered = "import os; f = os.open('f', os.O_CREAT | os.O_RDWR)\n"
    scattered += "for i in range(50): os.pwrite(f, b'x', i << 20)"

    assert seconds_of(lambda: pool.sh("mkdir {1..50}", shared)) > 0.5 - SLACK_S
    assert seconds_of(lambda: pool.run(*PYTHON, scattered, cwd=cached)) > 0.5 - SLACK_S
    pool.run("sync", cached / "f")
    assert usage(pool, shared)["calls"] >= 50
    assert usage(pool, cached)["calls"] >= 50


@pytest.mark.parametrize("limit", [("--iops", "500"), ("--bandwidth", "2000K")])
def test_a_pools_limit_is_divided_by_weight(
    site: Site, dir_backend: Backend, limit: tuple[str, str]
) -> None:
    dir_backend.put("data", {"file": bytes(4096)})
    pool = Pool(site, dir_backend, *limit)
    began = time.monotonic()
    points = [pool.mount("--path", "/data", "--weight", weight) for weight in ("1", "4")]
    # The lighter has more calls outstanding. Neither runs out of them while a thread is held up.
    readers = [
        pool.start(*PYTHON, READ_FOR_EVER, point / "file", threads)
        for point, threads in zip(points, ("24", "16"), strict=True)
    ]

    def reads() -> list[int]:
        mounts = pool.mounts(with_usage=True)
        return [mounts[point]["usage"]["bytes"] // 4096 for point in points]

    cause = "pool_" + limit[0][2:]
    wait_until(
        lambda: all(usage(pool, point)["throttled_by"] == cause for point in points), "both wait"
    )
    wait_until(lambda: min(reads()) > 24, "both have opened the file")
    before = reads()

    def divided() -> bool:
        """While a reader has no core the other gets all, and that takes more reads to outweigh."""
        light, heavy = (now - then for now, then in zip(reads(), before, strict=True))
        return light + heavy > 300 and heavy > 2 * light > 0

    wait_until(divided, "the heavier has read more than twice as much")
    assert sum(reads()) < 500 * (time.monotonic() - began + SLACK_S) + 40
    for reader in readers:
        reader.process.kill()


def test_fifo_ignores_weights(site: Site, dir_backend: Backend) -> None:
    dir_backend.put("data", {"file": bytes(4096)})
    pool = Pool(site, dir_backend, "--scheduler", "fifo", "--bandwidth", "1M")
    points = [pool.mount("--path", "/data", "--weight", weight) for weight in ("1", "1000")]
    readers = [
        pool.start(*PYTHON, READ_FOR_EVER, point / "file", threads)
        for point, threads in zip(points, ("24", "2"), strict=True)
    ]
    wait_until(lambda: usage(pool, points[0])["throttled_calls"] > 12, "the first is queueing")
    before = [usage(pool, point)["bytes"] for point in points]

    def first_leads() -> bool:
        mounts = pool.mounts(with_usage=True)
        first, second = (mounts[point]["usage"]["bytes"] for point in points)
        return bool(first - before[0] > max(second - before[1], MIB // 2))

    wait_until(first_leads, "the one with more calls has read more")
    for reader in readers:
        reader.process.kill()


@pytest.mark.parametrize("policy", ["drr", "strict"])
def test_only_strict_keeps_an_idle_mounts_share(
    site: Site, dir_backend: Backend, policy: str
) -> None:
    pool = Pool(site, dir_backend, "--scheduler", policy, "--bandwidth", "1G")
    busy = pool.mount("--path", "/busy", *EXCLUSIVE)
    pool.mount("--path", "/idle", "--weight", "255")
    took_s = seconds_of(lambda: pool.sh("dd if=/dev/zero of=f bs=1M count=2", busy))
    share_ms = usage(pool, busy)["throttled_ms_by"]["share"]
    assert (took_s > 0.5 - SLACK_S and share_ms > 0) if policy == "strict" else share_ms == 0


def test_the_window_holds_calls_back_from_a_backend_that_is_stuck(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk, "--scheduler", "strict", "--window", "1")
    disk.put("data", {"a": "", "b": "", "c": "", "other": "readable"})
    point = pool.mount("--path", "/data")
    # A call gives up its place after 250 ms, so a writer that comes late does not queue.
    writers = [
        pool.start(
            *PYTHON,
            "import sys; f = open(sys.argv[1], 'wb', 0); print(flush=True); input(); f.write(b'x')",
            point / name,
        )
        for name in "abc"
    ]
    for writer in writers:
        writer.hear()
    with disk.frozen():
        for writer in writers:
            writer.say()
        wait_until(lambda: (pool.status()["stuck"] or {}).get("calls") == 3, "all are stuck")
        assert pool.sh("cat other", point) == "readable"
    for writer in writers:
        writer.finish()
    assert usage(pool, point)["queued_ms"] > 0
    assert pool.status()["services"][0]["window"] == 1


def test_a_throttled_mount_holds_nothing_up(site: Site, dir_backend: Backend) -> None:
    dir_backend.put("lower", {"common": bytes(MIB)})
    pool = Pool(site, dir_backend, "--hang-timeout", "1")
    slow = pool.mount("--lower", "/lower", "--upper", "/slow", "--bandwidth", "4K")
    free = pool.mount("--lower", "/lower", "--upper", "/free")
    programs = [
        pool.start_on(path, *PYTHON, WRITE_FOR_EVER, slow / path) for path in ("ring", "fuse")
    ]
    programs.append(pool.start("dd", f"if={slow}/common", "of=/dev/null", "bs=1M"))
    wait_until(lambda: usage(pool, slow)["throttled_calls"] == 3, "all are throttled")
    assert usage(pool, slow)["throttled_by"] == "bandwidth"

    pool.sh("cp common copy; sync copy; cmp common copy", free)
    time.sleep(2.5)
    status = pool.status()
    assert (status["service"]["restarts"], status["stuck"]) == (0, None)
    assert usage(pool, free)["throttled_ms"] == 0

    for program in programs:
        program.process.kill()
        program.finish(check=False)
    pool.umount(slow)
    pool.mount("--lower", "/lower", "--upper", "/slow", at=slow)
    assert (slow / "ring").stat().st_size == MIB


def test_terms_outlast_restarts_which_wait_for_no_limit(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--scheduler", "fifo", "--iops", "9000", "--window", "5")
    point = pool.mount(*EXCLUSIVE, "--weight", "7", "--iops", "800", "--bandwidth", "4K")

    def terms_hold() -> None:
        status, mount = pool.status(), pool.mounts(with_usage=True)[point]
        assert [status[key] for key in ("scheduler", "iops", "bandwidth_bytes", "window")] == [
            "fifo",
            9000,
            None,
            5,
        ]
        assert [mount[key] for key in ("weight", "iops", "bandwidth_bytes")] == [7, 800, 4096]
        wait_until(lambda: usage(pool, point)["throttled_by"] == "bandwidth", "it is throttled")

    writer = pool.start(*PYTHON, WRITE_FOR_EVER, point / "file")
    terms_hold()
    pool.kill_service()
    terms_hold()
    site.danaus("pool", "restart", pool.name)
    terms_hold()
    writer.process.kill()
    writer.finish(check=False)
    site.danaus("pool", "stop", pool.name)
    site.danaus("pool", "start", pool.name)
    pool.start(*PYTHON, WRITE_FOR_EVER, point / "file")
    terms_hold()
    pool.destroy("--force")


def test_without_terms_nothing_new_is_stored(dir_pool: Pool) -> None:
    """So the records of earlier versions are just such ones."""
    point = dir_pool.mount()
    home = dir_pool.site.state / "pools" / dir_pool.name
    for file in home / "pool.json", home / "mounts/0.json":
        stored = json.loads(file.read_text())
        assert not {"scheduler", "window", "weight", "iops", "bandwidth_bytes", "quota_bytes"} & {
            *stored
        }
    assert (dir_pool.status()["scheduler"], dir_pool.mounts()[point]["weight"]) == ("drr", 1)


def test_a_containers_root_and_volumes_share_its_limits(dir_pool: Pool) -> None:
    box = Containers(dir_pool, dir_pool.import_image("busybox"))
    flags = "--weight", "3", "--iops", "5000", "--bandwidth", "8M", "-v", "/volume:/volume"
    script = "for to in /f /volume/f; do dd if=/dev/zero of=$to bs=64k count=64 2>&- & done; wait"
    assert seconds_of(lambda: box.idle("limited", *flags, before=script)) > 1 - SLACK_S
    box.idle("other")
    box.danaus("stop", "limited")
    box.danaus("start", "limited")
    mounts = dir_pool.mounts(with_usage=True)
    ours = [mount for mount in mounts.values() if mount["weight"] == 3]
    assert [(mount["iops"], mount["bandwidth_bytes"]) for mount in ours] == [(5000, 8 * MIB)] * 2
    assert len({mount["usage"]["account"] for mount in ours}) == 1
    assert len({mount["usage"]["account"] for mount in mounts.values()}) == 2
    box.danaus("rm", "--force", "limited", "other")


def test_a_containers_iops_and_weight_take_effect(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--scheduler", "strict", "--bandwidth", "1G")
    box = Containers(pool, pool.import_image("busybox"))
    flags = "--weight", "255", "--iops", "200", "-v", "/volume:/volume:shared"
    script = "cd /volume; mkdir $(seq 100)"
    assert seconds_of(lambda: box.idle("heavy", *flags, before=script)) > 0.5 - SLACK_S
    assert all(
        mount["usage"]["throttled_ms_by"]["iops"] for mount in pool.mounts(with_usage=True).values()
    )

    light = pool.mount("--path", "/light", *EXCLUSIVE)
    assert seconds_of(lambda: pool.sh("dd if=/dev/zero of=f bs=1M count=2", light)) > 0.5 - SLACK_S
    assert usage(pool, light)["throttled_ms_by"]["share"] > 0
    box.danaus("rm", "--force", "heavy")


def test_bad_terms_are_refused(dir_pool: Pool) -> None:
    site, point = dir_pool.site, dir_pool.site.mkdir()
    for flag, value in ("--weight", "0"), ("--weight", "1001"), ("--iops", "-1"), ("--iops", "1k"):
        site.refused(
            2,
            f"bad {flag} '{value}'; give a whole number",
            "mount",
            dir_pool.name,
            point,
            flag,
            value,
        )
    site.refused(
        2, "--bandwidth 100 is too small", "run", dir_pool.name, "image", "--bandwidth", "100"
    )
    site.refused(2, "bad size 'fast' for --bandwidth", "pool", "create", "p", "--bandwidth", "fast")
    site.refused(2, "give drr, strict or fifo", "pool", "create", "p", "--scheduler", "cfq")
    site.refused(2, "bad --window '0'", "pool", "create", "p", "--window", "0")
    site.refused(2, "--weight needs a MOUNTPOINT", "mount", dir_pool.name, "--weight", "2")
