"""flock, POSIX and OFD locks, between programs that reach one file in different ways.

On a union the locks are the kernel's own, so those cases also show that the tests expect of the
service what Linux does.
"""

import dataclasses
import os
import select
import signal
from pathlib import Path

import pytest

from harness import BUILD, PYTHON, Backend, Pool, Site, Union, wait_until
from harness.host import process_field, threads_of

KINDS = ("flock", "posix", "ofd")
LOCKER = Path(__file__).with_name("locker.py").read_text()
LIBRARY = BUILD / "lib/libdanaus.so"
FUTEX_WAITV = "449"
FCNTL_AND_FLOCK = {"x86_64": ("72", "73"), "aarch64": ("25", "32")}[os.uname().machine]


@dataclasses.dataclass
class Way:
    """How a program reaches the file."""

    pool: Pool
    path: Path
    program: str  # "plain", "preloaded" or "linked"
    fuse: bool = True


class Locker:
    def __init__(self, way: Way, flags: int = os.O_RDWR) -> None:
        self.way = way
        if way.program == "linked":
            self.program = way.pool.start("env", "-u", "LD_PRELOAD", *PYTHON, LOCKER, LIBRARY)
        elif way.program == "preloaded":
            self.program = way.pool.start(*PYTHON, LOCKER)
        else:
            self.program = way.pool.site.start(*PYTHON, LOCKER)
        self.fd = self.open(flags)
        self.pid = self.program.process.pid

    def ask(self, *words: object) -> str:
        self.program.say(" ".join(map(str, words)))
        return self.program.hear()

    def open(self, flags: int = os.O_RDWR) -> int:
        return int(self.ask("open", self.way.path, flags))

    def attempt(self, kind: str, mode: str, *span: int) -> str:
        return self.ask("try", kind, mode, self.fd, *span)

    def take(self, kind: str, mode: str = "write", *span: int) -> None:
        assert self.attempt(kind, mode, *span) == "0"

    def is_refused(self, kind: str, mode: str = "write", *span: int) -> bool:
        return self.attempt(kind, mode, *span) == "EAGAIN"

    def test(self, kind: str, mode: str, *span: int) -> str:
        return self.ask("test", kind, mode, self.fd, *span)

    def is_asleep(self, thread: int | str) -> bool:
        """In the lock's own call: before that, the library may sleep to reopen the file."""
        calls = FCNTL_AND_FLOCK if self.way.fuse else (FUTEX_WAITV,)
        call = Path(f"/proc/{thread}/syscall").read_text().split()[0]
        return call in calls and process_field(thread, "State")[:1] == "S"

    def wait_for(self, kind: str, mode: str = "write", *span: int) -> None:
        """Returns once it is waiting."""
        assert self.ask("wait", kind, mode, self.fd, *span) == "asking"
        self.settle()

    def settle(self) -> None:
        wait_until(lambda: self.is_asleep(self.pid), "it waits for the lock")

    def signal(self, number: int) -> None:
        """Returns once it has been delivered."""
        os.kill(self.pid, number)
        wait_until(lambda: not int(process_field(self.pid, "ShdPnd"), 16), "it takes the signal")

    def has_spoken(self, timeout_s: float = 0) -> bool:
        return bool(select.select([self.program.process.stdout], [], [], timeout_s)[0])

    def outcome(self) -> str:
        return self.program.hear()

    def kill(self) -> None:
        self.program.process.kill()
        self.program.process.wait()


def ways_between(pool: Pool, layout: str) -> tuple[Way, Way]:
    pool.backend.put("lower", {"f": "0123456789"})
    pool.backend.put("tree", {"sub/f": "0123456789"})
    if layout == "no-fuse":
        path = pool.mount(*Union.FLAGS, "--no-fuse") / "f"
        return Way(pool, path, "linked", False), Way(pool, path, "linked", False)
    if layout.startswith("union"):
        path = pool.mount(*Union.FLAGS) / "f"
        _, first, second = layout.split("-")
        return Way(pool, path, first), Way(pool, path, second)
    outer = Way(pool, pool.mount("--path", "/tree") / "sub/f", "plain")
    if layout == "two-shared":
        return outer, Way(pool, pool.mount("--path", "/tree/sub") / "f", "preloaded")
    inner = Way(pool, pool.mount("--path", "/tree/sub", "--no-fuse") / "f", "linked", False)
    return (outer, inner) if layout == "fuse-then-ring" else (inner, outer)


# In these, each way into the service plays each part.
MIXED = ["fuse-then-ring", "ring-then-fuse", "union-linked-preloaded"]
LAYOUTS = [*MIXED, "two-shared", "no-fuse", "union-preloaded-plain", "union-plain-linked"]


@pytest.fixture(params=LAYOUTS)
def ways(request: pytest.FixtureRequest, pool: Pool) -> tuple[Way, Way]:
    return ways_between(pool, request.param)


@pytest.fixture(params=MIXED)
def dir_ways(request: pytest.FixtureRequest, dir_pool: Pool) -> tuple[Way, Way]:
    return ways_between(dir_pool, request.param)


def test_each_kind_of_lock_excludes_and_is_waited_for(ways: tuple[Way, Way]) -> None:
    a, b = map(Locker, ways)
    for kind in KINDS:
        a.take(kind, "read")
        b.take(kind, "read")
        assert b.is_refused(kind, "write")
        b.take(kind, "unlock")
        a.take(kind, "write")
        for other in KINDS:
            assert b.is_refused(other, "read") == ((kind == "flock") == (other == "flock"))
            b.take(other, "unlock")
        b.wait_for(kind)
        a.take(kind, "unlock")
        assert b.outcome() == "0"
        assert a.is_refused(kind, "read")
        b.take(kind, "unlock")


def test_locks_and_waiters_outlive_the_service(ways: tuple[Way, Way]) -> None:
    holder, other = Locker(ways[0]), Locker(ways[1])
    waiters = {"flock": Locker(ways[1]), "posix": Locker(ways[1]), "ofd": Locker(ways[0])}
    holder.take("flock")
    holder.take("posix", "write", 0, 1)
    holder.take("ofd", "write", 1, 1)
    for start, kind in enumerate(KINDS, -1):
        waiters[kind].wait_for(kind, "write", start, 1)
    other.wait_for("flock")

    holder.way.pool.kill_service()
    holder.way.pool.kill_service()

    # A signal that comes while it is asking the new service is as one before the call.
    while not other.has_spoken(0.05):
        other.signal(signal.SIGUSR1)
    assert other.outcome() == "EINTR"
    assert other.is_refused("flock", "read")
    assert other.test("posix", "read", 0, 1) == f"write 0 1 {holder.pid}"
    assert other.is_refused("posix", "read", 1, 1)
    assert not any(waiter.has_spoken() for waiter in waiters.values())
    holder.take("posix", "unlock", 0, 1)
    assert waiters["posix"].outcome() == "0"
    holder.kill()
    assert [waiters[kind].outcome() for kind in ("flock", "ofd")] == ["0", "0"]


def test_a_lock_is_free_as_soon_as_its_holder_has_closed_or_died(dir_ways: tuple[Way, Way]) -> None:
    a, b = map(Locker, dir_ways)
    for kind in KINDS * 30:
        a.take(kind)
        assert a.ask("close", a.fd) == "0"
        b.take(kind)
        b.take(kind, "unlock")
        a.fd = a.open()
    for start, kind in enumerate(KINDS):
        a.take(kind, "write", start, 1)
    a.kill()
    b.take("flock")
    b.take("posix")


def test_a_holder_that_dies_with_the_service_loses_its_locks(dir_ways: tuple[Way, Way]) -> None:
    a, b = map(Locker, dir_ways)
    a.take("flock")
    a.take("posix")
    b.wait_for("flock")
    with a.way.pool.service_stopped() as service:
        os.kill(a.pid, signal.SIGKILL)
        os.kill(service, signal.SIGKILL)
    a.kill()
    assert b.outcome() == "0"
    b.take("posix")


def test_a_waiter_that_is_interrupted_or_killed_gets_nothing(dir_ways: tuple[Way, Way]) -> None:
    a, b = map(Locker, dir_ways)
    for kind in KINDS:
        killed = Locker(dir_ways[1])
        a.take(kind)
        killed.wait_for(kind)
        b.wait_for(kind)
        b.signal(signal.SIGUSR1)
        assert b.outcome() == "EINTR"
        killed.kill()
        a.take(kind, "unlock")
        a.take(kind)

        b.wait_for(kind)
        b.signal(signal.SIGUSR2)  # which has SA_RESTART
        b.settle()
        a.take(kind, "unlock")
        assert b.outcome() == "0"
        b.take(kind, "unlock")


def test_ranges_split_and_are_reported_with_their_holder(dir_ways: tuple[Way, Way]) -> None:
    a, b = map(Locker, dir_ways)
    assert a.ask("lseek", a.fd, 4, os.SEEK_SET) == "4"
    a.take("posix", "write", -2, 0, os.SEEK_CUR)
    a.take("posix", "read", 0, -3, os.SEEK_END)
    a.take("posix", "unlock", 20, 5)

    assert b.test("posix", "write", 0, 2) == "free"
    assert b.test("posix", "read", 0, 7) == f"write 2 5 {a.pid}"
    assert b.test("posix", "read", 7, 3) == "free"
    assert b.test("posix", "write", 7, 3) == f"read 7 3 {a.pid}"
    assert b.test("posix", "read", 20, 0) == f"write 25 0 {a.pid}"
    assert a.test("posix", "write") == "free"
    assert b.test("ofd", "write", 7, 3).startswith("read 7 3 ")
    b.take("ofd", "write", 20, 5)
    if not b.way.fuse:
        assert b.test("posix", "read", 20, 5) == "write 20 5 -1"


def test_bad_requests_are_refused(dir_ways: tuple[Way, Way]) -> None:
    reader, writer = Locker(dir_ways[0], os.O_RDONLY), Locker(dir_ways[0], os.O_WRONLY)
    assert reader.attempt("posix", "write") == "EBADF"
    assert writer.attempt("ofd", "read") == "EBADF"
    assert reader.attempt("posix", "read", -1, 1) == "EINVAL"
    assert reader.attempt("posix", "read", 1, -2) == "EINVAL"
    assert reader.attempt("posix", "read", 0, 0, 7) == "EINVAL"
    assert reader.attempt("posix", "read", 2**63 - 1, 2) == "EOVERFLOW"
    assert reader.attempt("posix", "read", 2**63 - 1, 1, os.SEEK_END) == "EOVERFLOW"
    assert reader.test("posix", "unlock") == "EINVAL"
    assert reader.ask("flock", reader.fd, 3) == "EINVAL"
    reader.take("flock", "write")
    assert writer.is_refused("flock", "read")


def test_any_close_ends_posix_locks_and_only_the_last_ends_others(
    dir_ways: tuple[Way, Way],
) -> None:
    a, b = map(Locker, dir_ways)
    a.take("flock")
    a.take("ofd", "write", 1, 1)
    closings = [f"close {a.open(os.O_RDONLY)}", f"close {a.ask('dup', a.fd)}", f"dup2 2 {a.open()}"]
    for closing in closings:
        a.take("posix", "write", 0, 1)
        assert b.is_refused("posix", "write", 0, 1)
        assert a.ask(closing).isdigit()
        assert b.test("posix", "write", 0, 1) == "free"
        assert b.is_refused("flock")
        assert b.is_refused("ofd", "write", 1, 1)

    second = a.open()
    assert a.ask("try", "flock", "read", second) == "EAGAIN"
    assert a.ask("try", "ofd", "read", second) == "EAGAIN"
    assert a.ask("close", a.fd) == "0"
    b.take("flock")
    b.take("ofd")


def test_a_child_shares_the_locks_of_an_open_file_only(dir_ways: tuple[Way, Way]) -> None:
    a, b = Locker(dir_ways[0], os.O_RDONLY), Locker(dir_ways[1])
    a.take("posix", "read", 0, 1)
    a.ask("fork")
    assert a.test("posix", "write") == f"read 0 1 {a.pid}"
    a.take("flock")
    a.take("ofd", "read", 1, 1)
    assert a.ask("exit") == str(a.pid)

    assert b.is_refused("flock", "read")
    assert b.is_refused("posix", "write", 0, 1)
    assert b.is_refused("posix", "write", 1, 1)
    a.take("flock", "unlock")
    b.take("flock")
    assert a.ask("close", a.fd) == "0"
    b.take("posix")


def test_a_child_that_locks_a_file_opened_before_the_fork_locks_it_for_both(dir_pool: Pool) -> None:
    first, second = ways_between(dir_pool, "no-fuse")
    other, parent = Locker(first, os.O_RDONLY), Locker(second, os.O_RDONLY)
    parent.ask("fork")
    parent.take("flock")
    parent.ask("exit")
    assert other.is_refused("flock")
    parent.take("flock", "read")
    other.take("flock", "read")


def test_a_deadlock_among_processes_is_refused(dir_ways: tuple[Way, Way]) -> None:
    lockers = [Locker(dir_ways[index % 2]) for index in range(3)]
    for index, locker in enumerate(lockers):
        locker.take("posix", "write", index, 1)
    for index, locker in enumerate(lockers):
        assert locker.ask("wait", "posix", "write", locker.fd, (index + 1) % 3, 1) == "asking"
        locker.program.say(f"try posix unlock {locker.fd}")

    assert sorted(locker.outcome() for locker in lockers) == ["0", "0", "EDEADLK"]


@pytest.mark.parametrize("kind", KINDS)
def test_contenders_exclude_each_other_while_the_service_is_killed(
    dir_pool: Pool, kind: str
) -> None:
    lockers = [Locker(way) for way in ways_between(dir_pool, "fuse-then-ring") * 2]
    room, stop = dir_pool.site.dir / "room", dir_pool.site.dir / "stop"
    for locker in lockers:
        assert locker.ask("contend", kind, locker.fd, room, stop) == "started"
    for _ in range(5):
        dir_pool.kill_service()
    stop.touch()

    assert [locker.outcome() for locker in lockers] == ["stopped"] * 4


@pytest.mark.parametrize("layout", ["two-shared", "fuse-then-ring"])
def test_a_holder_reads_what_the_last_one_wrote(pool: Pool, layout: str) -> None:
    lockers = [Locker(way) for way in ways_between(pool, layout)]
    for count in range(200):
        locker = lockers[count % 2]
        assert locker.ask("increment", KINDS[count % 3], locker.fd) == str(123456789 + count)


def test_a_new_file_of_the_same_name_is_not_locked(pool: Pool) -> None:
    first, second = ways_between(pool, "two-shared")
    Locker(first).take("flock")
    second.path.unlink()
    second.path.touch()
    Locker(second).take("flock")


def test_a_file_and_its_snapshot_are_locked_apart(site: Site, ceph_backend: Backend) -> None:
    pool, tree = Pool(site, ceph_backend), ceph_backend.put("tree", {"f": ""})
    (tree / ".snap/then").mkdir()
    live, past, again = (
        Locker(Way(pool, pool.mount("--path", path) / "f", "plain"), os.O_RDONLY)
        for path in ("/tree", "/tree/.snap/then", "/tree/.snap/then")
    )
    live.take("flock")
    past.take("flock")
    assert again.is_refused("flock")


@pytest.mark.parametrize("layout", ["two-shared", "no-fuse"])
def test_more_waiters_than_threads_or_buffers_hold_nobody_up(dir_pool: Pool, layout: str) -> None:
    holder, crowd = map(Locker, ways_between(dir_pool, layout))
    holder.take("flock")
    assert crowd.ask("crowd", crowd.way.path, 600) == "started"
    waiters = [thread for thread in threads_of(crowd.pid) if not thread.endswith(f"/{crowd.pid}")]
    wait_until(lambda: all(map(crowd.is_asleep, waiters)), "they all wait")

    Locker(crowd.way).take("posix")
    holder.take("flock", "unlock")
    assert crowd.outcome() == "600"


def test_files_with_one_inode_number_in_two_unions_are_locked_apart(dir_pool: Pool) -> None:
    dir_pool.backend.put("lower", {"f": ""})
    for upper in ("/one", "/two"):
        point = dir_pool.mount("--lower", "/lower", "--upper", upper, "--no-fuse")
        Locker(Way(dir_pool, point / "f", "linked", False), os.O_RDONLY).take("flock")


@pytest.mark.parametrize("layout", ["fuse-then-ring", "ring-then-fuse"])
def test_a_forced_unmount_ends_its_locks_and_waits(dir_pool: Pool, layout: str) -> None:
    staying, leaving = ways_between(dir_pool, layout)
    other, doomed = Locker(staying), Locker(leaving)
    other.take("flock")
    doomed.take("posix")
    doomed.wait_for("flock")
    other.wait_for("posix")

    dir_pool.umount(
        next(point for point in dir_pool.mounts() if point in leaving.path.parents), "--force"
    )

    assert doomed.outcome().startswith("E")
    assert other.outcome() == "0"


def test_a_waiter_learns_that_its_pool_is_gone(dir_pool: Pool) -> None:
    a, b = map(Locker, ways_between(dir_pool, "no-fuse"))
    a.take("flock")
    b.wait_for("flock")
    dir_pool.kill_daemons()
    assert b.outcome() == "ENOTCONN"
    dir_pool.destroy("--force")
