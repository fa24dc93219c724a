"""libdanaus, with FUSE and without."""

import re

import pytest

from harness import BUILD, SOURCE, Pool, Site

PROGRAMS = BUILD / "tests"
LIBRARY = BUILD / "lib/libdanaus.so"


@pytest.mark.parametrize("way", ["alone", "preloaded", "no-fuse"])
def test_a_long_list_of_calls_gives_what_it_gives_on_the_host(
    site: Site, pool: Pool, way: str
) -> None:
    flags = ["--no-fuse"] if way == "no-fuse" else []
    point, outside = pool.mount("--consistency", "exclusive", *flags), site.dir / "outside"
    outside.write_text("o")
    preload = [] if way == "preloaded" else ["env", "-u", "LD_PRELOAD"]

    linked = pool.run(*preload, PROGRAMS / "front-calls-linked", point, outside).stdout

    assert linked == site.run(PROGRAMS / "front-calls", site.mkdir(), outside).stdout
    assert pool.calls()["ring"] > 700


def test_without_a_pool_every_call_goes_to_the_kernel(site: Site) -> None:
    outside = site.dir / "outside"
    outside.write_text("o")

    linked = site.run(PROGRAMS / "front-calls-linked", site.mkdir(), outside).stdout

    assert linked == site.run(PROGRAMS / "front-calls", site.mkdir(), outside).stdout


def test_it_exports_what_its_header_declares_and_nothing_else(site: Site) -> None:
    declared = re.findall(r"^\w.*\b(danaus_\w+)\(", (SOURCE / "include/danaus.h").read_text(), re.M)
    listing = site.run("nm", "--dynamic", "--defined-only", LIBRARY).stdout

    assert set(re.findall(r" [^A] (\w+)", listing)) == set(declared)


def test_the_example_runs_on_a_mount_without_fuse(site: Site, pool: Pool) -> None:
    pool.backend.put("tree", {"a": "123", "d/b": "4567", "d/e/c": "89"})
    point = pool.mount("--path", "/tree", "--no-fuse")

    assert pool.run(PROGRAMS / "front-example", point).stdout == "9\n"
    assert pool.calls()["fuse"] == 0


@pytest.mark.parametrize("flags", [[], ["--no-fuse"]], ids=["fuse", "no-fuse"])
def test_a_forked_child_shares_open_files(pool: Pool, flags: list[str]) -> None:
    point = pool.mount("--consistency", "exclusive", *flags)
    script = f"""if 1:
        import ctypes, os
        library, text = ctypes.CDLL("{LIBRARY}"), ctypes.create_string_buffer(9)
        fd = library.danaus_open(b"{point}/f", os.O_RDWR | os.O_CREAT, 0o644)
        reader = library.danaus_open(b"{point}/f", os.O_RDONLY)
        library.danaus_write(fd, b"a", 1)
        if not os.fork():
            os._exit(library.danaus_write(fd, b"b", 1) + library.danaus_read(reader, text, 1) - 2)
        assert os.wait()[1] == 0
        library.danaus_write(fd, b"c", 1)
        parent_gone, parent = os.pipe()
        if not os.fork():
            os.close(parent)
            os.read(parent_gone, 1)
            library.danaus_write(fd, b"d", 1)
            library.danaus_read(reader, text, 8)
            print(text.value.decode())
    """

    result = pool.run("env", "-u", "LD_PRELOAD", "/usr/bin/python3", "-c", script)

    assert result.stdout == "bcd\n"
