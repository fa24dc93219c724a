"""The service's guards hold against clients that speak the protocol by hand, or die."""

import os
import shutil
from pathlib import Path

import pytest

from harness import AS_NOBODY, BUILD, Pool, Site, wait_until

UNPRELOADED = ("env", "-u", "LD_PRELOAD")
SECRET = "ROOT-ONLY " * 1000
MOUNTS = {
    "exclusive": ["--path", "/tree", "--consistency", "exclusive"],
    "union": ["--lower", "/tree", "--upper", "/upper"],
}


@pytest.fixture
def intruder(site: Site) -> Path:
    """Where every user can run it."""
    return Path(shutil.copy(BUILD / "tests/linked-intruder", site.dir))


def mount_tree(pool: Pool, kind: str) -> Path:
    secrets = dict.fromkeys(["secret", "closed/inner", "closed/ROOT-ONLY"], SECRET)
    tree = pool.backend.put("tree", {"public": "FOR-ANYBODY " * 1000, **secrets})
    (tree / "closed/link").symlink_to("ROOT-ONLY")
    (tree / "drop").mkdir()
    os.setxattr(tree / "secret", "user.note", b"ROOT-ONLY")
    for name, mode in {
        "secret": 0o600,
        "closed": 0o700,
        "closed/inner": 0o666,
        "drop": 0o777,
    }.items():
        (tree / name).chmod(mode)
    return pool.mount(*MOUNTS[kind])


def describe(point: Path) -> list[object]:
    found: list[object] = [os.getxattr(point / "secret", "user.note"), sorted(os.listdir(point))]
    for path in [point / "secret", point / "closed", *sorted((point / "closed").iterdir())]:
        status = path.lstat()
        found += [path, status.st_mode, status.st_uid, status.st_nlink, status.st_mtime_ns]
        found.append(path.is_file() and path.read_text())
    return found


@pytest.mark.parametrize("kind", MOUNTS)
def test_an_ordinary_user_can_neither_read_nor_change_a_root_only_file(
    pool: Pool, intruder: Path, kind: str
) -> None:
    point = mount_tree(pool, kind)
    holder = pool.start(*UNPRELOADED, intruder, "hold")
    ids = holder.hear().split()
    before = describe(point)
    pool.run(*UNPRELOADED, *AS_NOBODY, intruder, "census")
    pool.run(*UNPRELOADED, *AS_NOBODY, "stat", "-f", point)

    with open(point / "closed/ROOT-ONLY", "r+") as file:  # so that the kernel has a handle too
        pool.run(*UNPRELOADED, *AS_NOBODY, intruder, "attack", *ids)
        os.fsync(file.fileno())

    assert describe(point) == before
    holder.say()
    holder.finish()


def test_root_without_capabilities_cannot_write_to_the_cache(pool: Pool, intruder: Path) -> None:
    point = mount_tree(pool, "exclusive")
    powerless = (*UNPRELOADED, "setpriv", "--bounding-set=-all", "--inh-caps=-all")
    pool.run(*powerless, intruder, "census")
    pool.run(*powerless, "stat", "-f", point)

    pool.run(*powerless, intruder, "scribble")

    assert pool.sh("cat secret", cwd=point) == SECRET


@pytest.mark.parametrize("restart", [False, True], ids=["", "after-a-restart"])
def test_all_that_a_killed_client_held_is_freed(pool: Pool, intruder: Path, restart: bool) -> None:
    point = pool.mount("--path", "/tree", "--consistency", "exclusive", "--no-fuse")
    program = (*UNPRELOADED, BUILD / "tests/linked-scenarios", point)
    # It keeps the segment alive, which would otherwise be freed whole by a restart.
    bystander = pool.start(*UNPRELOADED, intruder, "idle")
    bystander.hear()

    def held() -> list[int]:
        buffers, chunks, pages = map(int, pool.run(*UNPRELOADED, intruder, "census").stdout.split())
        unlinked = list((pool.backend.root / "tree").glob(".danaus~*/*"))
        return [buffers - 1, chunks, pages, pool.status()["files"]["handles"], len(unlinked)]

    client = pool.start(*program, "hoard")
    assert client.hear() == "holding"
    if restart:
        pool.kill_service()
    assert all(held()) and held()[-1] == 2

    client.process.kill()

    wait_until(lambda: not any(held()), "all is freed")
