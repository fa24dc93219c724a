"""Clones share one copy of an image's programs and libraries, and that copy is never seen stale."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import AS_NOBODY, PYTHON, Backend, Pool, Program, Site, wait_until
from harness.host import is_alive, open_files, process_field

CAP_SYS_ADMIN = 21
MIB = 1 << 20
OLD = bytes(range(256)) * 64

# Takes expressions, with the file's path as p.
WORKER = """
import ctypes, mmap, os, sys
p, kept = sys.argv[1], {}
def attempt(line):
    try:
        return eval(line)
    except OSError as error:
        return os.strerror(error.errno)
def mapped(fd):
    return mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
def hold():  # The mmap module would keep a descriptor.
    fd = os.open(p, 0)
    assert ctypes.CDLL(None).mmap(None, 4096, mmap.PROT_READ, mmap.MAP_PRIVATE, fd, 0) != -1
    os.close(fd)
def sent(fd, count):
    r, w = os.pipe()
    os.sendfile(w, fd, 0, count)
    return os.read(r, count)
def put(data, flags=os.O_WRONLY):
    fd = os.open(p, flags)
    os.write(fd, data)
    os.close(fd)
for line in sys.stdin:
    print(repr(attempt(line)))
"""


class Worker:
    def __init__(self, program: Program) -> None:
        self.program = program

    def __call__(self, expression: str) -> object:
        self.program.say(expression)
        return eval(self.program.hear())


def worker(pool: Pool, way: str, path: Path) -> Worker:
    return Worker(pool.start_on(way, *PYTHON, WORKER, path))


def root_make(backend: Backend) -> Path:
    """A root with a few of the host's programs, and what they are linked with."""
    root = backend.put("image", {"lib/libdata.so.1": OLD, "notes": OLD})
    programs = ["/bin/ls", "/bin/cat", "/bin/dash"]
    linked = subprocess.run(["ldd", *programs], check=True, capture_output=True, text=True).stdout
    for name in {*programs, "/etc/ld.so.cache", *re.findall(r"\s(/\S+) \(", linked)}:
        (root / name[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(name, root / name[1:])
    return root


def clone(pool: Pool, name: str = "upper") -> Path:
    return pool.mount("--lower", "/image", "--upper", f"/{name}")


def reads(pool: Pool) -> int:
    return int(pool.status()["fuse"]["reads"])


def shared(pool: Pool) -> dict[str, int]:
    return dict(pool.status()["fuse"]["passthrough"])


def frames_of(pid: int, name: str) -> dict[int, int]:
    """The physical page behind each resident page of the file's code."""
    line = next(
        line
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
        if line.endswith(name) and "r-xp" in line
    )
    start, end = (int(address, 16) // 4096 for address in line.split()[0].split("-"))
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        pagemap.seek(start * 8)
        entries = memoryview(pagemap.read((end - start) * 8)).cast("Q")
    return {page: entry % (1 << 55) for page, entry in enumerate(entries) if entry >> 63}


def echoing(site: Site, root: Path) -> Program:
    cat = site.start("chroot", root, "/bin/cat")
    cat.say("up")
    assert cat.hear() == "up"
    return cat


def share_libc(site: Site, roots: list[Path]) -> bool:
    cats = [echoing(site, root) for root in roots]
    first, second = (frames_of(cat.process.pid, "libc.so.6") for cat in cats)
    for cat in cats:
        cat.finish()
    same = {first[page] == second[page] for page in first.keys() & second.keys()}
    assert len(same) == 1
    return same.pop()


@pytest.fixture
def image(dir_backend: Backend) -> Path:
    return root_make(dir_backend)


def test_clones_run_one_copy_of_a_program_and_send_no_read(site: Site, pool: Pool) -> None:
    root_make(pool.backend)
    roots = [clone(pool, "a"), clone(pool, "b")]

    for root in roots:
        assert site.run("chroot", root, "/bin/ls", "/bin").stdout == "cat\ndash\nls\n"
    assert share_libc(site, roots)

    status = pool.status()
    assert status["fuse"]["reads"] == 0
    assert MIB < status["fuse"]["passthrough"]["bytes"] < status["cache"]["used_bytes"]
    assert "0 READs; " in site.danaus("status", pool.name).stdout
    assert (roots[0] / "notes").read_bytes() == OLD
    assert reads(pool) > 0


@pytest.mark.parametrize("why", ["off", "too large", "no capability"])
def test_without_passthrough_each_clone_reads_its_own_copy(
    site: Site, dir_backend: Backend, image: Path, why: str
) -> None:
    command = site.command
    if why == "no capability":
        site.command = site.dir / "incapable"
        site.command.write_text(f'#!/bin/sh\nexec setpriv --bounding-set -sys_admin {command} "$@"')
        site.command.chmod(0o755)
    flags = {"off": "--passthrough=0", "too large": "--passthrough=1M"}.get(why, "--ipc=host")
    pool = Pool(site, dir_backend, flags)
    site.command = command

    assert not share_libc(site, [clone(pool, "a"), clone(pool, "b")])

    assert reads(pool) > 0
    assert (shared(pool)["files"] > 0) == (why == "too large")


def test_the_registrar_is_confined_and_can_be_done_without(
    site: Site, dir_pool: Pool, image: Path
) -> None:
    service, root = dir_pool.service_pid, clone(dir_pool)
    [pid] = (pid for pid in site.processes() if process_field(pid, "PPid") == str(service))
    echoing(site, root).finish()
    assert int(process_field(pid, "CapPrm"), 16) == 1 << CAP_SYS_ADMIN
    assert process_field(pid, "Seccomp") == "2"
    wait_until(lambda: os.listdir(f"/proc/{pid}/fd") == ["0"], "it holds only its socket")

    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), "it has died")

    assert not share_libc(site, [root, clone(dir_pool, "b")])
    assert "will do without passthrough" in site.logs()


@pytest.mark.parametrize("reader_on", ["fuse", "ring"])
@pytest.mark.parametrize("writer_on", ["fuse", "ring"])
def test_an_open_library_follows_a_copy_up(
    dir_pool: Pool, image: Path, reader_on: str, writer_on: str
) -> None:
    path, other = (clone(dir_pool, name) / "lib/libdata.so.1" for name in "ab")
    reader, writer = worker(dir_pool, reader_on, path), worker(dir_pool, writer_on, path)
    assert reader("(fd := kept.setdefault(0, os.open(p, 0))) and mapped(fd)[:4]") == OLD[:4]
    assert (shared(dir_pool)["files"], reads(dir_pool)) == (1, 0)
    inode = reader("os.fstat(kept[0]).st_ino")
    assert reader("sent(kept[0], 4)") == OLD[:4]

    assert writer("put(b'new', os.O_RDWR), put(b'end', os.O_WRONLY | os.O_APPEND)") == (None, None)

    new = b"new" + OLD[3:] + b"end"
    assert reader("os.pread(kept[0], 1 << 20, 0)") == new
    assert reader("sent(kept[0], 4)") == new[:4]
    assert reader("os.fstat(kept[0])[1:7:5]") == (inode, len(new))
    assert reader("open(f'/proc/self/fd/{kept[0]}', 'rb').read()") == new
    assert reader("mapped(os.open(p, 0))[:]") == new
    assert path.stat().st_ino == inode
    assert writer("os.truncate(p, 2), os.chmod(p, 0o600)") == (None, None)
    assert reader("os.pread(kept[0], 9, 0), os.fstat(kept[0])[0:7:6]") == (b"ne", (0o100600, 2))
    assert other.read_bytes() == OLD


def test_neither_inode_of_a_changed_library_keeps_pages_from_before_a_ring_write(
    dir_pool: Pool, image: Path
) -> None:
    path = clone(dir_pool) / "lib/libdata.so.1"
    writer = worker(dir_pool, "ring", path)

    def peek(name: str | Path) -> bytes:
        """sendfile uses the kernel's pages, however the file is opened."""
        with open(name, "rb") as file, open(os.memfd_create("copy"), "rb") as copy:
            os.sendfile(copy.fileno(), file.fileno(), 0, 3)
            data = os.pread(copy.fileno(), 3, 0)
        wait_until(lambda: not dir_pool.status()["files"]["handles"], "the file is closed")
        return data

    with open(path, opener=lambda name, _: os.open(name, os.O_PATH)) as link:
        first = f"/proc/self/fd/{link.fileno()}"
        with path.open("rb"):
            writer("put(b'one')")
        assert (peek(path), peek(first)) == (b"one", b"one")

        writer("put(b'two')")
        assert (peek(first), peek(path)) == (b"two", b"two")

        writer("put(b'six')")
        assert (peek(path), peek(first)) == (b"six", b"six")


@pytest.mark.parametrize("way", ["fuse", "ring"])
@pytest.mark.parametrize("change", ["os.truncate(p, 0)", "os.close(os.open(p, os.O_TRUNC))"])
def test_an_open_library_is_truncated_under_each_of_its_names(
    dir_pool: Pool, image: Path, way: str, change: str
) -> None:
    os.link(image / "lib/libdata.so.1", image / "lib/libtwin.so")
    lib = clone(dir_pool) / "lib"
    with (lib / "libtwin.so").open("rb", buffering=0) as twin:
        assert shared(dir_pool)["files"] == 1

        assert worker(dir_pool, way, lib / "libdata.so.1")(change) is None

        assert (twin.read(), os.fstat(twin.fileno()).st_size) == (b"", 0)
        (lib / "libtwin.so").write_bytes(b"again")
        assert (lib / "libdata.so.1").read_bytes() == twin.read() == b"again"


@pytest.mark.parametrize("way", ["fuse", "ring"])
def test_a_running_program_cannot_be_written_but_can_be_replaced(
    site: Site, dir_pool: Pool, image: Path, way: str
) -> None:
    root = clone(dir_pool)
    cat, changer = echoing(site, root), worker(dir_pool, way, root / "bin/cat")
    ls = f"open({str(image / 'bin/ls')!r}, 'rb').read()"

    assert changer("put(b'x')") == changer("os.truncate(p, 0)") == "Text file busy"
    assert changer("os.chmod(p, 0o700), os.rename(p, p + '2')") == (None, None)
    assert site.run("chroot", root, "/bin/cat2", "/dev/null", check=False).returncode == 1
    assert changer(f"os.unlink(p + '2'), put({ls}, os.O_WRONLY | os.O_CREAT)") == (None, None)

    cat.say("still")
    assert cat.hear() == "still"
    assert site.run("chroot", root, "/bin/cat", "-d", "/bin").stdout == "/bin\n"
    assert Path(f"/proc/{cat.process.pid}/exe").read_bytes() == (image / "bin/cat").read_bytes()


def test_a_program_that_is_rewritten_in_place_runs_as_the_new_one(
    site: Site, dir_pool: Pool, image: Path
) -> None:
    root = clone(dir_pool)
    for name, is_held in ("cat", False), ("dash", True):
        site.run("chroot", root, f"/bin/{name}")
        with (root / "bin" / (name if is_held else "ls")).open("rb"):
            shutil.copyfile(image / "bin/ls", root / "bin" / name)

            assert site.run("chroot", root, f"/bin/{name}", "-d", "/lib").stdout == "/lib\n"


# The threads have no name to look up again, so none of them can be sent to the second inode.
REOPENERS = """
import errno, os, sys, threading
fd, results, barrier = os.open(sys.argv[1], os.O_RDONLY), set(), threading.Barrier(8)

def reopen():
    barrier.wait()
    for _ in range(50):
        try:
            os.close(os.open(f"/proc/self/fd/{fd}", os.O_WRONLY))
        except OSError as error:
            results.add(errno.errorcode[error.errno])

threads = [threading.Thread(target=reopen) for _ in range(8)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(*results)
"""


def test_threads_that_are_turned_away_at_once_never_get_estale(
    site: Site, dir_pool: Pool, image: Path
) -> None:
    library = clone(dir_pool) / "lib/libdata.so.1"

    assert site.run(*PYTHON, REOPENERS, library).stdout == "ETXTBSY\n"


def test_a_programs_own_open_of_its_library_is_not_taken_for_the_loaders(
    site: Site, dir_pool: Pool, image: Path
) -> None:
    libc = "/" + str(next(image.rglob("libc.so.6")).relative_to(image))
    script = f"exec 3<{libc}; echo new 1<>{libc}; read -r line <&3; echo $line"

    assert site.run("chroot", clone(dir_pool), "/bin/dash", "-c", script).stdout == "new\n"


def test_permissions_hold_for_a_file_that_is_shared_already(
    site: Site, dir_pool: Pool, image: Path
) -> None:
    (image / "bin/cat").chmod(0o700)
    (image / "bin/ls").chmod(0o711)
    root = clone(dir_pool)
    for name in "cat", "ls":
        site.run(root / "bin" / name, "--version")
    assert shared(dir_pool)["files"] == 2

    def may(*words: str | Path) -> bool:
        return not site.run(*AS_NOBODY, "env", *words, check=False).returncode

    assert may(root / "bin/ls", "--version")
    assert not may(root / "bin/cat", "--version")
    assert not may("cat", root / "bin/ls")


def backing_files(pid: int) -> int:
    return sum("danaus-backing" in name for name in open_files(pid))


def test_open_and_running_files_outlive_the_service(
    site: Site, dir_pool: Pool, image: Path
) -> None:
    root = clone(dir_pool)
    cat, reader = echoing(site, root), worker(dir_pool, "fuse", root / "lib/libdata.so.1")
    assert reader("mapped(kept.setdefault(0, os.open(p, 0)))[:4]") == OLD[:4]

    dir_pool.kill_service()

    assert reader("mapped(os.open(p, 0))[:4]") == OLD[:4]
    assert reads(dir_pool) == 0
    echoing(site, root).finish()
    assert reader("put(b'new')") is None

    dir_pool.kill_service()

    assert reader("os.pread(kept[0], 3, 0), mapped(os.open(p, 0))[:3]") == (b"new", b"new")
    cat.say("still")
    assert cat.hear() == "still"
    cat.finish()
    assert share_libc(site, [clone(dir_pool, "b"), clone(dir_pool, "c")])


def test_copies_stay_within_the_cache_and_go_unless_they_are_mapped(
    site: Site, dir_backend: Backend
) -> None:
    libraries = {f"lib{i}.so": os.urandom(MIB) for i in range(10)}
    dir_backend.put("image", {**libraries, "large": bytes(64 * MIB)})
    pool = Pool(site, dir_backend, "--cache=16M")
    root = clone(pool)
    holder = worker(pool, "fuse", root / "lib0.so")
    assert holder("hold()") is None

    for name, content in libraries.items():
        assert (root / name).read_bytes() == content
        assert shared(pool)["bytes"] <= 8 * MIB
    assert shared(pool)["files"] > 1
    wait_until(lambda: pool.status()["files"]["handles"] == 0, "the closes have arrived")
    assert (root / "large").read_bytes() == bytes(64 * MIB)

    assert shared(pool) == {"files": 1, "bytes": MIB}
    assert backing_files(pool.service_pid) == 1
    assert pool.status()["cache"]["used_bytes"] <= 16 * MIB


def test_a_large_program_is_fetched_whole_only_for_a_second_clone(
    site: Site, dir_pool: Pool
) -> None:
    dir_pool.backend.put("image", {"cat": Path("/bin/cat").read_bytes() + bytes(16 * MIB)})
    (dir_pool.backend.root / "image/cat").chmod(0o755)

    site.run(clone(dir_pool, "a") / "cat")
    # The kernel's read-ahead may outlast the program, but not its open file.
    wait_until(lambda: not dir_pool.status()["files"]["handles"], "the file is closed")
    assert dir_pool.status()["cache"]["fetched_bytes"] < 4 * MIB
    before = reads(dir_pool)
    site.run(clone(dir_pool, "b") / "cat")

    assert (shared(dir_pool)["files"], reads(dir_pool)) == (1, before)
