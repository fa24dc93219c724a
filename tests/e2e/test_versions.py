"""A library that the service cannot serve goes on through FUSE."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness import BUILD, Pool, wait_until
from harness.site import PYTHON

HOLDER = """if 1:
    import fcntl, os, select, sys
    pinned = os.open("old", os.O_RDONLY)
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    nameless = os.open("nameless", os.O_RDWR | os.O_CREAT, 0)
    quiet = os.open("quiet", os.O_RDWR | os.O_CREAT)
    closed = os.open("closed", os.O_RDWR | os.O_CREAT)
    directory = os.open("dir", os.O_RDONLY)
    select.select([quiet], [], [])
    os.read(pinned, 1), os.unlink("old"), os.unlink("nameless")
    for fd in log, nameless, quiet, closed:
        os.write(fd, b"a")
    print(os.getpid())
    input()
    eval(sys.argv[1])
    for fd in log, nameless, quiet:
        os.write(fd, b"b")
    print(os.read(pinned, 9), os.pread(nameless, 9, 0), os.listdir(directory))
    input()
"""


def mark_ring_as_another_versions(pid: int) -> None:
    """The version follows the nonce, at the start of the segment."""
    found = re.search(r"^(\w+)-.*/SYSV", Path(f"/proc/{pid}/maps").read_text(), re.MULTILINE)
    assert found
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        memory.seek(int(found[1], 16) + 8)
        memory.write(b"\xff")


@pytest.mark.parametrize(
    ("first_call", "is_in_flight"),
    [
        ("os.write(closed, b'b')", True),
        ("os.lseek(closed, 0, os.SEEK_END)", False),
        ("os.close(closed)", False),
        ("os.fork() and os.wait() or os._exit(0)", False),
    ],
    ids=["write", "seek", "close", "fork"],
)
def test_open_files_outlive_a_restart_onto_another_protocol(
    dir_pool: Pool, first_call: str, is_in_flight: bool
) -> None:
    dir_pool.backend.put(".", {"old": "text", "dir/entry": ""})
    point = dir_pool.mount("--consistency", "exclusive")
    program = dir_pool.start(*PYTHON, HOLDER, first_call, cwd=point)
    pid = int(program.hear())
    mark_ring_as_another_versions(pid)

    if is_in_flight:
        with dir_pool.service_stopped() as service:
            program.say()
            wait_until(lambda: "futex" in Path(f"/proc/{pid}/wchan").read_text(), "it waits")
            os.kill(service, signal.SIGKILL)
    else:
        dir_pool.kill_service()
        program.say()

    assert program.hear() == "b'ext' b'ab' ['entry']"
    assert (point / "log").read_text() == (point / "quiet").read_text() == "ab"
    assert (point / "closed").read_text() == ("ab" if is_in_flight else "a")
    wait_until(lambda: dir_pool.status()["service"]["clients"] == 0, "its session ends")
    before = dir_pool.calls()
    assert dir_pool.sh("mkdir new; echo new", cwd=point) == "new\n"
    assert dir_pool.calls(before)["ring"] > 0
    program.say()
    program.finish()


def test_a_library_of_another_protocol_stays_on_fuse(dir_pool: Pool) -> None:
    dir_pool.backend.put(".", {"f": "text"})
    point = dir_pool.mount("--consistency", "exclusive")
    library = BUILD / "tests/libfront-next-preload.so"

    result = dir_pool.run("env", f"LD_PRELOAD={library}", "cat", point / "f")

    assert (result.stdout, result.stderr) == ("text", "")
    calls = dir_pool.calls()
    assert calls["cache"] + calls["ring"] == 0
