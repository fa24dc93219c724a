"""One past each limit of docs/limits.md that no other test reaches."""

import errno
import os

import pytest

from harness import PYTHON, Backend, Pool, Site

THREADS = """
import os, sys, threading
threading.stack_size(1 << 18)
count = 2100
barrier, fd = threading.Barrier(count), os.open(sys.argv[1], os.O_RDWR | os.O_CREAT | os.O_APPEND)
def work():
    barrier.wait()
    os.write(fd, b"x")
    barrier.wait()
threads = [threading.Thread(target=work) for _ in range(count)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
print(os.fstat(fd).st_size)
"""
NAMES = """
import os, resource
def refusal(call, *words):
    try:
        call(*words)
    except OSError as failure:
        return failure.errno
long = ("d" * 255 + "/") * 15
os.makedirs(long)
print(refusal(os.mkdir, "d" * 256), refusal(os.mkdir, long + "e" * 255))
print(refusal(os.mkdir, long + "./" + "f" * 254))
resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50))
print(refusal(lambda: [os.open("f", os.O_CREAT) for _ in range(50)]))
"""


def test_pools(site: Site, dir_backend: Backend) -> None:
    for number in range(4095):
        (site.state / f"pools/p{number}").mkdir(parents=True)
    Pool(site, dir_backend)

    site.refused(1, "there are 4096 pools, which is the most", "pool", "create", "more")

    for number in range(4095):
        (site.state / f"pools/p{number}").rmdir()


def test_mounts_and_the_size_of_a_configuration(site: Site, dir_backend: Backend) -> None:
    file, name = site.dir / "conf", f"{site.name}-full"
    mounts = "".join(f"[mount /m{number}]\nno fuse\n" for number in range(1024))
    file.write_text(mounts.ljust(1 << 20, "#"))

    site.danaus("pool", "create", name, "--config", file, *dir_backend.flags)

    site.refused(1, "1024", "mount", name, site.mkdir())
    file.write_text(mounts + "[mount /more]")
    site.refused(2, "conf:2049: too many mounts; a pool takes 1024", "config", "check", file)
    file.write_text("#" * ((1 << 20) + 1))
    for path in file, "/dev/zero":
        site.refused(2, "larger than 1048576 bytes", "config", "check", path)


def test_layers_and_tracers(site: Site, dir_pool: Pool) -> None:
    layers = [f"/{dir_pool.backend.put(f'l{number}', {}).name}" for number in range(257)]
    dir_pool.mount("--lower", ":".join(layers[:256]))
    site.refused(2, "give at most 256", "mount", dir_pool.name, "/mnt", "--lower", ":".join(layers))

    for _ in range(8):
        stream = site.start(site.command, "trace", dir_pool.name).process.stderr
        assert stream and "tracing" in stream.readline()
    site.refused(1, "8 commands are tracing", "trace", dir_pool.name)


@pytest.mark.parametrize("path", ["ring", "fuse"])
def test_names_paths_descriptors_and_threads(dir_pool: Pool, path: str) -> None:
    point = dir_pool.mount("--path", "/tree", "--consistency", "exclusive")

    names = dir_pool.start_on(path, *PYTHON, f"import os; os.chdir('{point}')\n{NAMES}").finish()
    threads = dir_pool.start_on(path, *PYTHON, THREADS, point / "log").finish()

    too_long, too_many = str(errno.ENAMETOOLONG), str(errno.EMFILE)
    assert names.stdout.split() == [too_long, "None", too_long, too_many]
    assert threads.stdout == "2100\n" and os.path.getsize(point / "log") == 2100
