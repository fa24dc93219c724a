"""The ring and the kernel, racing on one file."""

from collections import Counter

import pytest

from harness import PYTHON, Pool, Site

APPENDER = """
import os, sys, time
path, mode, tag, count, pause = sys.argv[1:]
sys.stdin.readline()
for number in range(int(count)):
    fd = os.open(path, getattr(os, mode) | os.O_APPEND | os.O_CREAT)
    os.write(fd, f"{tag} {number}\\n".encode())
    os.close(fd)
    time.sleep(float(pause))
"""

FOLLOWER = """
import os, sys, time
seen = b""
while not seen.endswith(b"end\\n"):
    with open(sys.argv[1], "rb") as log:
        log.seek(len(seen))
        seen += log.read()
    time.sleep(0.005)
with open(sys.argv[1], "rb") as log:
    assert log.read() == seen
"""

MAPPER = """
import mmap, sys
with open(sys.argv[1], "a+b", buffering=0) as log:
    log.write(b" kernel")
    mmap.mmap(log.fileno(), 0)[:1] = b"R"
"""

MODES = pytest.mark.parametrize("mode", ["shared", "exclusive"])


@MODES
def test_no_append_is_lost_between_the_paths(site: Site, dir_pool: Pool, mode: str) -> None:
    log = dir_pool.mount("--path", "/v", "--consistency", mode) / "log"
    log.touch()
    plain = {"a": "O_WRONLY", "b": "O_WRONLY", "c": "O_RDWR"}
    writers = [
        dir_pool.start(*PYTHON, APPENDER, log, "O_WRONLY", "ring", "6000", "0"),
        *(site.start(*PYTHON, APPENDER, log, m, tag, "300", "0.002") for tag, m in plain.items()),
    ]
    follower = site.start(*PYTHON, FOLLOWER, log)

    for writer in writers:
        writer.say("go")
    for writer in writers:
        writer.finish()
    dir_pool.sh(f"echo end >>{log}")
    follower.finish()

    counts = {"ring": 6000} | dict.fromkeys(plain, 300)
    expected = [f"{tag} {number}" for tag, count in counts.items() for number in range(count)]
    assert Counter(log.read_text().splitlines()) == Counter([*expected, "end"])


@MODES
def test_a_file_open_for_appending_can_be_mapped(site: Site, dir_pool: Pool, mode: str) -> None:
    log = dir_pool.mount("--path", "/v", "--consistency", mode) / "log"
    log.touch()
    dir_pool.run(*PYTHON, "import sys; open(sys.argv[1], 'a').write('ring')", log)

    site.run(*PYTHON, MAPPER, log)

    assert log.read_text() == "Ring kernel"


def test_status_counts_hand_overs_by_reason(site: Site, dir_pool: Pool) -> None:
    file = dir_pool.mount("--path", "/v", "--consistency", "exclusive") / "f"
    file.touch()
    assert not any(dir_pool.status()["hand_overs"].values())

    dir_pool.run("unlink", file)

    counted = {reason: n for reason, n in dir_pool.status()["hand_overs"].items() if n}
    assert counted == {"kernel_copy": 1}
    assert "1 kernel_copy" in site.danaus("status", dir_pool.name).stdout


MISSER = """
import os, sys, time
began = time.monotonic()
assert not any(os.path.exists(sys.argv[1]) for _ in range(1000))
print(int(time.monotonic() - began))
"""

# The kernel has just missed each name when the ring is asked to make it.
MAKER = """
import os, sys
def kernel_finds(name):
    try:
        os.close(os.open(name, os.O_PATH | os.O_NOFOLLOW))
    except FileNotFoundError:
        return False
    return True
os.chdir(sys.argv[1])
for number, make in enumerate([
    lambda name: open(name, "x").close(),
    os.mkdir,
    lambda name: os.symlink("target", name),
    lambda name: (open("linked", "x").close(), os.link("linked", name)),
    lambda name: (open("moved", "x").close(), os.rename("moved", name)),
]):
    name = str(number)
    assert not any(kernel_finds(name) for _ in range(3))
    make(name)
    assert kernel_finds(name), name
"""


def test_the_kernel_keeps_an_absent_name_until_it_is_made(site: Site, dir_pool: Pool) -> None:
    top = dir_pool.mount("--path", "/v", "--consistency", "exclusive")
    before = dir_pool.calls()

    seconds = int(site.run(*PYTHON, MISSER, top / "absent").stdout)

    assert dir_pool.calls(before)["fuse"] <= 10 + 2 * seconds
    dir_pool.run(*PYTHON, MAKER, top)
