"""Ceph snapshots as lower layers, and as immutable mounts."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Backend, Pool, Site


@pytest.fixture
def snapshots(ceph_backend: Backend) -> Iterator[Path]:
    """The .snap of /tree, which the test fills."""
    made = ceph_backend.put("tree", {}) / ".snap"
    yield made
    for snapshot in made.iterdir():
        snapshot.rmdir()


def snapshot_take(pool: Pool, live: Path, snapshot: Path, text: str) -> None:
    pool.sh(f"mkdir -p etc; echo {text} > etc/motd; sync etc/motd", cwd=live)
    snapshot.mkdir()


def test_a_snapshot_of_a_tree_in_use_serves_as_a_lower_layer(
    site: Site, ceph_backend: Backend, snapshots: Path
) -> None:
    pool = Pool(site, ceph_backend)
    live = pool.mount("--path=/tree", "--consistency=exclusive")
    snapshot_take(pool, live, snapshots / "then", "old")
    pool.sh("echo new > etc/motd; touch later; sync etc/motd", cwd=live)

    clone = pool.mount("--lower=/tree/.snap/then", "--upper=/upper")
    frozen = pool.mount("--path=/tree/.snap/then/etc", "--consistency=immutable")
    writable = pool.mount("--path=/tree/.snap/then")

    assert pool.sh("ls; echo more >> etc/motd; cat etc/motd", cwd=clone) == "etc\nold\nmore\n"
    assert pool.sh(f"cat {frozen}/motd {live}/etc/motd") == "old\nnew\n"
    before = pool.calls()
    pool.sh(f"for _ in $(seq 50); do read -r _ < {frozen}/motd; done")
    assert pool.calls(before)["cache"] >= 100
    for run in pool.run, site.run:
        for file in frozen / "motd", writable / "etc/motd":
            refusal = run("sh", "-c", f"echo x | dd of={file} conv=notrunc", check=False)
            assert "Read-only file system" in refusal.stderr
    missing = ("mount", pool.name, site.mkdir(), "--lower=/tree/.snap/never")
    site.refused(1, "/tree/.snap/never does not exist", *missing)
    assert pool.status()["service"]["restarts"] == 0


def test_a_mount_keeps_its_snapshot_whatever_becomes_of_the_name(
    site: Site, ceph_backend: Backend, snapshots: Path
) -> None:
    pool = Pool(site, ceph_backend)
    live = pool.mount("--path=/tree", "--consistency=exclusive")
    snapshot_take(pool, live, snapshots / "daily", "first")
    first = pool.mount("--lower=/tree/.snap/daily")
    (snapshots / "daily").rename(snapshots / "yesterday")
    snapshot_take(pool, live, snapshots / "daily", "second")

    second = pool.mount("--lower=/tree/.snap/daily")
    both = f"cat {first}/etc/motd {second}/etc/motd"

    assert pool.sh(both) == "first\nsecond\n"
    pool.kill_service()
    assert pool.sh(both) == "first\nsecond\n"
    site.danaus("pool", "stop", pool.name)
    site.danaus("pool", "start", pool.name)
    assert pool.sh(both) == "first\nsecond\n"

    pool.sh("touch later; sync .", cwd=live)
    (snapshots / "yesterday").rename(snapshots / "older")
    assert pool.sh("test ! -e later; ls . etc", cwd=first) == ".:\netc\n\netc:\nmotd\n"

    unread = pool.mount("--path=/tree/.snap/older", "--consistency=immutable")
    (snapshots / "older").rmdir()
    assert "Stale file handle" in pool.run("cat", unread / "later", check=False).stderr
    pool.kill_service()
    assert [pool.mounts()[point]["state"] for point in (first, second)] == ["failed", "mounted"]
    assert "has been deleted" in site.danaus("events", pool.name).stdout
