"""pool create --pin-threads keeps each thread on the core group of its first request."""

import os

import pytest

from harness import Backend, Site
from harness.site import BASH, PYTHON

# Creates the pool where no two cores share a cache. Other tests' mounts must not linger there.
APART = """
    findmnt -rno FSTYPE,TARGET | awk '/^fuse/ { print $2 }' | xargs -r umount --lazy || :
    mount --bind "$0" /sys/devices/system/cpu
    exec "$@"
"""

PROGRAM = """if 1:
    import os, threading
    def count(): print(len(os.sched_getaffinity(0)), end=" ")
    def work():
        count()
        os.write(fd, b"x")
        count()
    count()
    fd = os.open("f", os.O_WRONLY | os.O_CREAT)
    count()
    thread = threading.Thread(target=work)
    thread.start(), thread.join()
    os.write(fd, b"x")
    count()
    os.sched_setaffinity(0, range(1024))
    work()
"""


@pytest.mark.parametrize("pins", [True, False])
def test_threads_are_pinned_only_on_request(site: Site, dir_backend: Backend, pins: bool) -> None:
    cores, sysfs = os.sched_getaffinity(0), site.mkdir()
    for core in cores:
        cache = sysfs / f"cpu{core}/cache/index0"
        cache.mkdir(parents=True)
        (cache / "level").write_text("3")
        (cache / "shared_cpu_list").write_text(str(core))
    create = ["pool", "create", site.name, *dir_backend.flags] + ["--pin-threads"] * pins
    site.run("unshare", "--mount", *BASH, APART, sysfs, site.command, *create)
    point = site.mkdir()
    site.danaus("mount", site.name, point, "--consistency", "exclusive")

    counts = site.danaus("exec", site.name, "--", *PYTHON, PROGRAM, cwd=point).stdout.split()

    free, pinned = len(cores), 1 if pins else len(cores)
    # A new thread starts free, and a program that chooses its own cores keeps them.
    assert list(map(int, counts)) == [free, pinned, free, pinned, pinned, free, free]
    assert site.report("status", site.name)["pin_threads"] is pins
