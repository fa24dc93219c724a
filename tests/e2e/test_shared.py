"""Shared mounts on Ceph beside other clients: cached reads, and locks that hold across hosts.

The other host is ceph-fuse, or a second pool.
"""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from harness import AS_NOBODY, PYTHON, Backend, Cluster, Pool, Program, Site, wait_until
from test_footprint import WAKE_UPS_PER_S_MAX, wake_ups
from test_locks import KINDS, Locker, Way

ROUNDS = int(os.environ.get("DANAUS_STALE_ROUNDS", "50"))
LOCK_STEPS = int(os.environ.get("DANAUS_LOCK_STEPS", "300"))


@pytest.fixture
def ceph_pool(site: Site, ceph_backend: Backend) -> Pool:
    ceph_backend.put("tree", {"f": "0123456789"})
    # A service stays stopped while Ceph evicts it, however long that takes.
    return Pool(site, ceph_backend, "--hang-timeout=0")


def tree_mount(pool: Pool, *flags: str) -> Path:
    return pool.mount("--path", "/tree", *flags)


# Each round changes the file by another path, checks it at once, and lets it be cached again.
STALENESS = """
import os, random, sys, time
ours, theirs, rounds = sys.argv[1], sys.argv[2], int(sys.argv[3])
dice, model, writer = random.Random(rounds), bytearray(b"0123456789"), None
readers = [os.open(ours, int(flags)) for flags in sys.argv[4:]]

def check(number):
    for fd in readers:
        assert os.pread(fd, 1 << 16, 0) == model, f"stale data in round {number}"
        assert os.fstat(fd).st_size == len(model), f"stale size in round {number}"

for number in range(rounds):
    writer = writer or os.open(theirs, os.O_WRONLY)
    if dice.random() < 0.1:
        del model[dice.randrange(len(model) + 1) :]
        os.ftruncate(writer, len(model))
    else:
        at, data = dice.randint(0, min(len(model), 20000)), dice.randbytes(dice.randint(1, 6000))
        model[at : at + len(data)] = data
        os.pwrite(writer, data, at)
    if dice.random() < 0.5:
        check(number)
    if dice.random() < 0.8:
        writer = os.close(writer)
    check(number)
    time.sleep(0.011)
    check(number)
    check(number)
"""


@pytest.mark.timeout_s(180 + ROUNDS // 10)
@pytest.mark.parametrize(
    "path, writer", [("ring", "ceph-fuse"), ("fuse", "ceph-fuse"), ("ring", "another mount")]
)
def test_no_read_is_stale_once_a_write_has_returned(
    ceph_pool: Pool, path: str, writer: str
) -> None:
    ours = tree_mount(ceph_pool)
    theirs = ceph_pool.backend.root / "tree" if writer == "ceph-fuse" else tree_mount(ceph_pool)
    opens = os.O_RDONLY, os.O_RDWR

    ceph_pool.start_on(path, *PYTHON, STALENESS, ours / "f", theirs / "f", ROUNDS, *opens).finish()

    status = ceph_pool.status()
    print(status["calls"], status["cache"])
    assert status["cache"]["fetched_bytes"] > 0
    assert (status["calls"]["cache"] > 0) == (path == "ring")


# Each fstat makes Ceph lend us the file, and it takes it back at once: often during our read.
BESIDE_A_WRITER = """
import os, sys, time
writer = os.open(sys.argv[2], os.O_WRONLY)
os.ftruncate(writer, 1 << 30)
os.write(writer, b"x")
reader = os.open(sys.argv[1], os.O_RDONLY)
for number in range(int(sys.argv[3])):
    time.sleep(0.011)
    os.fstat(reader)
    assert os.pread(reader, 4, 4096 + (number << 16)) == bytes(4)
"""


@pytest.mark.timeout_s(180 + ROUNDS // 10)
def test_a_read_that_meets_a_recall_returns_though_the_writer_keeps_the_file(
    ceph_pool: Pool,
) -> None:
    ours, theirs = tree_mount(ceph_pool), ceph_pool.backend.root / "tree"

    ceph_pool.run(*PYTHON, BESIDE_A_WRITER, ours / "f", theirs / "f", ROUNDS)


READER = """
import os, sys
fd = os.open(sys.argv[1], os.O_RDONLY)
for line in sys.stdin:
    print(*{os.pread(fd, 10, 0).decode() for _ in range(int(line))}, os.fstat(fd).st_mode)
"""


def read(reader: Program, times: int = 1) -> str:
    reader.say(str(times))
    return reader.hear().split()[0]


def await_hits(pool: Pool, reader: Program) -> None:
    def hits() -> bool:
        before = pool.calls()
        read(reader, 1000)
        return pool.calls(before)["cache"] >= 990

    wait_until(hits, "reads are served inside the process")


def test_a_file_that_nobody_writes_is_read_inside_the_process(ceph_pool: Pool) -> None:
    ceph_pool.site.install("for-all")
    theirs = ceph_pool.backend.root / "tree/f"
    ceph_pool.site.install("prefix")
    reader = ceph_pool.start(*AS_NOBODY, *PYTHON, READER, tree_mount(ceph_pool) / "f")
    await_hits(ceph_pool, reader)

    theirs.chmod(0o604)
    reader.say("1")
    assert reader.hear() == f"0123456789 {0o100604}"
    await_hits(ceph_pool, reader)
    theirs.write_text("rewritten")
    assert read(reader) == "rewritten"
    await_hits(ceph_pool, reader)
    theirs.unlink()
    assert read(reader) == "rewritten"


def test_a_lease_runs_out_while_the_service_is_stopped_and_costs_an_idle_pool_nothing(
    ceph_pool: Pool,
) -> None:
    reader = ceph_pool.start(*PYTHON, READER, tree_mount(ceph_pool) / "f")
    await_hits(ceph_pool, reader)
    fetched = ceph_pool.status()["cache"]["fetched_bytes"]

    with ceph_pool.service_stopped() as service:
        wait_until(lambda: reader.is_stuck_at("1"), "a read waits for the service")
    assert reader.hear().startswith("0123456789")
    await_hits(ceph_pool, reader)
    assert ceph_pool.status()["cache"]["fetched_bytes"] == fetched

    def sleeps() -> bool:
        before, started = wake_ups(service), time.monotonic()
        time.sleep(2)
        count = wake_ups(service) - before
        return 0 <= count <= WAKE_UPS_PER_S_MAX["ceph"] * (time.monotonic() - started)

    wait_until(sleeps, "the service stops waking")


def test_a_cached_file_can_be_renamed_linked_and_deleted_while_it_is_read(ceph_pool: Pool) -> None:
    point = tree_mount(ceph_pool)
    readers = [ceph_pool.start_on(path, *PYTHON, READER, point / "f") for path in ("ring", "fuse")]
    await_hits(ceph_pool, readers[0])
    read(readers[1])

    for reader in readers:
        reader.say("3000")
    ceph_pool.sh("for i in $(seq 15); do ln f g; rm f; sleep 0.012; mv g f; done; rm f", point)

    assert [reader.hear().split()[0] for reader in readers] == ["0123456789"] * 2
    for reader in readers:
        reader.finish()
    wait_until(lambda: not os.listdir(ceph_pool.backend.root / "tree"), "the file is deleted")


def way_in(pool: Pool, layout: str) -> Way:
    if layout == "ceph-fuse":
        return Way(pool, pool.backend.root / "tree/f", "plain")
    if layout == "no-fuse":
        return Way(pool, tree_mount(pool, "--no-fuse") / "f", "linked", False)
    return Way(pool, tree_mount(pool) / "f", layout)


@pytest.mark.parametrize("ours, theirs", [("plain", "ceph-fuse"), ("no-fuse", "preloaded")])
def test_each_kind_of_lock_holds_across_hosts(ceph_pool: Pool, ours: str, theirs: str) -> None:
    other = ceph_pool if theirs == "ceph-fuse" else Pool(ceph_pool.site, ceph_pool.backend)
    a, b = Locker(way_in(ceph_pool, ours)), Locker(way_in(other, theirs))

    for kind in KINDS:
        a.take(kind, "read")
        b.take(kind, "read")
        assert a.is_refused(kind, "write")
        a.take(kind, "unlock")
        b.take(kind, "write")
        for each in KINDS:
            assert a.is_refused(each, "read") == ((kind == "flock") == (each == "flock"))
            a.take(each, "unlock")
        a.wait_for(kind)
        while not a.has_spoken(0.05):
            a.signal(signal.SIGUSR1)
        assert a.outcome() == "EINTR"
        a.wait_for(kind)
        assert not a.has_spoken(0.05)
        b.take(kind, "unlock")
        assert a.outcome() == "0"
        assert b.is_refused(kind, "read")
        b.wait_for(kind)
        assert a.ask("close", a.fd) == "0"
        assert b.outcome() == "0"
        b.take(kind, "unlock")
        a.fd = a.open()
    b.take("posix", "write", 5, 10)
    assert a.test("posix", "read", 0, 6) == "write 5 10 0"
    assert a.test("posix", "write", 0, 5) == "free"
    a.take("flock")
    b.wait_for("flock")
    a.kill()
    assert b.outcome() == "0"


@pytest.mark.timeout_s(180 + LOCK_STEPS // 10)
def test_byte_ranges_across_hosts_behave_as_on_one(ceph_pool: Pool) -> None:
    """Two owners in each of two pools, against four on a local file."""
    other, local = Pool(ceph_pool.site, ceph_pool.backend), ceph_pool.site.dir / "f"
    local.touch()
    ways = way_in(ceph_pool, "plain"), way_in(other, "no-fuse")
    pairs = [(Locker(way), Locker(Way(other, local, "plain"))) for way in ways * 2]
    dice = random.Random(1)

    for step in range(LOCK_STEPS):
        mode = dice.choice(["read", "read", "write", "unlock", "unlock"])
        wish = dice.choice(["posix"] * 4 + ["flock"]), mode, dice.randrange(12), dice.randrange(5)
        ours, linux = dice.choice(pairs)
        expected = linux.attempt(*wish)
        if expected == "0":
            # A release reaches Ceph a moment late if that is slow, or if a refusal caused it.
            wait_until(lambda: ours.attempt(*wish) == "0", f"step {step} has {wish}", 20)  # noqa: B023
        else:
            assert ours.attempt(*wish) == expected, (step, wish)


def test_flock_follows_a_file_that_another_host_renames(ceph_pool: Pool) -> None:
    tree = ceph_pool.backend.put("tree", {"dir/f": ""})
    ours = Locker(Way(ceph_pool, tree_mount(ceph_pool) / "dir/f", "plain"))
    theirs = Locker(Way(ceph_pool, tree / "dir/f", "plain"))
    (tree / "dir/f").rename(tree / "dir/f.old")
    (tree / "dir/f").touch()
    (tree / "dir").rename(tree / "moved")

    ours.take("flock")

    assert theirs.is_refused("flock")
    Locker(Way(ceph_pool, tree / "moved/f", "plain")).take("flock")


@pytest.mark.parametrize("layout", ["plain", "preloaded", "no-fuse"])
def test_a_lock_that_went_with_the_service_gives_eio(
    ceph_pool: Pool, cluster: Cluster, layout: str
) -> None:
    way, theirs = way_in(ceph_pool, layout), Locker(way_in(ceph_pool, "ceph-fuse"))
    writer, syncer, closer, robbed, bystander = (Locker(way) for _ in range(5))
    writer.take("posix", "write", 0, 1)
    syncer.take("ofd", "write", 1, 1)
    closer.take("flock")
    robbed.take("posix", "write", 2, 1)

    with ceph_pool.service_stopped() as service:
        cluster.evict(ceph_pool.site.name)
        assert theirs.ask("wait", "posix", "write", theirs.fd, 2, 1) == "asking"
        assert theirs.outcome() == "0"
        os.kill(service, signal.SIGKILL)

    assert [writer.ask("write", writer.fd) for _ in range(2)] == ["EIO", "EIO"]
    assert syncer.ask("fsync", syncer.fd) == "EIO"
    assert robbed.ask("ftruncate", robbed.fd, 0) == "EIO"
    assert robbed.ask("write", robbed.fd) == "EIO"
    assert bystander.ask("write", bystander.fd) == "1"
    assert theirs.is_refused("flock") and theirs.is_refused("posix", "read", 0, 1)
    assert robbed.is_refused("posix", "write", 2, 1)
    assert closer.ask("close", closer.fd) == "EIO"
    writer.take("posix", "write", 0, 1)
    assert writer.ask("write", writer.fd) == "1"
    assert syncer.ask("close", syncer.fd) == "0"


@pytest.mark.parametrize("layout", ["plain", "preloaded", "no-fuse"])
def test_a_lost_posix_lock_is_reported_through_each_of_its_owners_descriptors(
    ceph_pool: Pool, layout: str
) -> None:
    way = way_in(ceph_pool, layout)
    writer, syncer, closer, bystander = (Locker(way) for _ in range(4))
    others = {locker: locker.open() for locker in (writer, syncer, closer)}
    for start, locker in enumerate(others):
        locker.take("posix", "write", start, 1)

    ceph_pool.kill_service()

    assert writer.ask("write", others[writer]) == writer.ask("write", writer.open()) == "EIO"
    assert syncer.ask("fsync", others[syncer]) == "EIO"
    assert closer.ask("close", others[closer]) == "EIO"
    assert closer.ask("write", closer.open()) == bystander.ask("write", bystander.fd) == "1"
    assert syncer.ask("close", others[syncer]) == syncer.ask("close", syncer.fd) == "0"
    assert writer.ask("try", "posix", "write", others[writer], 0, 1) == "0"
    assert writer.ask("write", others[writer]) == writer.ask("write", writer.fd) == "1"
