"""The preload library: programs behave as they do on a local filesystem, and stay off FUSE."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import AS_NOBODY, BUILD, Pool, Site, Union, wait_until

PROGRAMS = BUILD / "tests"
PRELOAD = BUILD / "lib/libdanaus-preload.so"
PYTHON = "/usr/bin/python3"
LIBCS = {"glibc": "", "musl": "-musl"}


def fresh_directory(parent: Path, name: str) -> Path:
    (parent / name).mkdir()
    return parent / name


@pytest.mark.parametrize("libc", LIBCS)
def test_a_long_list_of_calls_gives_what_it_gives_on_the_host(
    site: Site, union: Union, libc: str
) -> None:
    program, outside = PROGRAMS / f"front-calls{LIBCS[libc]}", site.dir / "outside"
    outside.write_text("o")
    expected = site.run(program, site.mkdir(), outside).stdout

    by_fuse = site.run(program, fresh_directory(union.point, "fuse"), outside).stdout
    before = union.pool.calls()
    preloaded = union.pool.run(program, fresh_directory(union.point, "ring"), outside).stdout
    calls = union.pool.calls(before)

    assert expected.count("\n") > 1000
    assert by_fuse == expected
    assert preloaded == expected
    assert calls["cache"] + calls["ring"] > 4 * calls["fuse"]


@pytest.mark.parametrize("libc", LIBCS)
def test_processes_threads_and_descriptors_behave_as_on_the_host(
    site: Site, union: Union, libc: str
) -> None:
    program = PROGRAMS / f"front-scenarios{LIBCS[libc]}"
    names = site.run(program).stdout.split()

    assert names
    for name in names:
        site.run(program, name, cwd=site.mkdir())
        before = union.pool.calls()
        union.pool.run(program, name, cwd=fresh_directory(union.point, name))
        assert union.pool.calls(before)["ring"] > 0, name
    wait_until(lambda: union.pool.status()["files"]["handles"] == 0, "every file is closed")


def test_attributes_and_listings_are_those_that_fuse_gives(site: Site, union: Union) -> None:
    union.sh("mkdir -p d/e; echo text >d/f; ln d/f d/g; ln -s f d/l; mkfifo d/p; mknod d/c c 1 300")
    describe = """
        stat -c '%n %d %i %f %h %u %g %s %b %o %t %T %x %y %z %w' . d d/* etc/motd
        stat -f -c '%t %l %s %S %b %c' .
        ls -fi d etc
        python3 -c 'import os; print(os.stat("d/c"), os.stat("d/c").st_rdev, os.statvfs(".")[8:])'
    """

    assert union.sh(describe) == site.sh(describe, cwd=union.point)


def test_the_library_links_against_nothing_and_exports_only_dlopen(site: Site) -> None:
    assert "NEEDED" not in site.run("readelf", "--dynamic", PRELOAD).stdout
    symbols = site.run("nm", "--dynamic", PRELOAD).stdout.splitlines()
    assert [line.split()[-2:] for line in symbols] == [
        ["T", "dlmopen"],
        ["T", "dlopen"],
        ["w", "dlsym"],
    ]


@pytest.mark.parametrize("load", ["dlopen(", "dlmopen(LM_ID_BASE,"])
def test_a_library_is_loaded_through_a_light_descriptor(
    site: Site, union: Union, load: str
) -> None:
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <fcntl.h>
        #include <stdio.h>
        #include <unistd.h>
        static void show(const char *format, int fd) {{
            char path[64];
            snprintf(path, sizeof(path), format, fd);
            void *library = {load} path, RTLD_NOW);
            puts(library ? dlsym(library, "text") : dlerror());
        }}
        int main(void) {{
            dup2(open(".", O_RDONLY), 77);
            show("e.so", 0); /* by a search path that leads through 77 */
            show("/proc/self/fd/%d", open("a.so", O_RDONLY));
            show("/dev/fd/%d", open("b.so", O_RDONLY));
            show("/proc/self/fd/%d/c.so", open(".", O_RDONLY));
            show("d.so", 0); /* only the caller's own search path has it */
        }}
    """
    for name in "abcde":
        output = (site.dir if name == "d" else union.point) / f"{name}.so"
        build = ["cc", "-shared", "-xc", "-", "-o", str(output)]
        subprocess.run(build, input=f'char text[] = "{name}";', text=True, check=True)
    search = "-Wl,--enable-new-dtags,-rpath,$ORIGIN:/proc/self/fd/77"
    build = ["cc", "-xc", "-", search, "-o", f"{site.dir}/loads"]
    subprocess.run(build, input=source, text=True, check=True)

    # The loader drops a directory from its search path if that is missing at the start.
    assert union.sh(f"{site.dir}/loads 77</") == "e\na\nb\nc\nd\n"


def test_the_c_librarys_own_search_may_lead_through_a_descriptor(union: Union) -> None:
    script = """if 1:
        import os
        print(os.getpid(), os.dup2(os.open("etc", os.O_RDONLY), 77), flush=True)
        input()
    """
    search = "LD_LIBRARY_PATH=/proc/self/fd/77"
    program = union.pool.start("env", search, PYTHON, "-c", script, cwd=union.point)
    pid, fd = program.hear().split()

    assert os.listdir(f"/proc/{pid}/fd/{fd}") == ["motd"]

    program.say()
    program.finish()


def test_a_program_that_stays_outside_the_mounts_starts_no_session(union: Union) -> None:
    script = "import os; os.stat('.'); print(open('/proc/self/maps').read())"

    assert "SYSV" not in union.pool.run(PYTHON, "-c", script).stdout
    assert "SYSV" in union.pool.run(PYTHON, "-c", script, cwd=union.point).stdout


def test_an_ordinary_user_is_served_and_is_denied_what_the_kernel_denies(
    site: Site, union: Union
) -> None:
    library = shutil.copy(PRELOAD, site.dir)  # where that user can read it
    union.sh("mkdir -m 777 open; mkdir -m 700 closed; touch closed/f secret; chmod 0 secret")
    script = """
        for i in {1..100}; do echo $i >open/$i; read -r line <open/$i; [ $line = $i ]; done
        stat -c %u open/1
        cat secret closed/f 2>&1 || touch new 2>&1 || :
    """
    before = union.pool.calls()

    result = union.pool.run(
        "env", f"LD_PRELOAD={library}", *AS_NOBODY, "bash", "-ec", script, cwd=union.point
    )

    assert result.stdout.split("\n")[0] == "65534"
    assert result.stdout.count("Permission denied") == 3
    assert union.pool.calls(before)["fuse"] < 100


def test_another_processs_mount_is_noticed(site: Site, union: Union) -> None:
    union.sh("mkdir under; touch under/f")
    script = """if 1:
        import os
        print(os.path.exists("under/f"), flush=True)
        while os.path.exists("under/f"):
            pass
    """
    program = union.pool.start(PYTHON, "-c", script, cwd=union.point)
    assert program.hear() == "True"

    site.run("mount", "-t", "tmpfs", "none", union.point / "under")
    try:
        program.finish()
    finally:
        site.run("umount", union.point / "under")


def test_a_new_mount_of_the_pool_is_served_at_once(site: Site, dir_pool: Pool) -> None:
    dir_pool.backend.put("inner", {"f": "inner"})
    outer = dir_pool.mount("--path", "/outer", "--consistency", "exclusive")
    script = """if 1:
        import os
        os.mkdir("point")
        print(flush=True)
        input()
        print({open("point/f").read() for _ in range(200)}, os.listdir("point/.."))
    """
    program = dir_pool.start(PYTHON, "-c", script, cwd=outer)
    program.hear()
    dir_pool.mount("--path", "/inner", "--consistency", "exclusive", at=outer / "point")
    before = dir_pool.calls()

    program.say()

    assert program.finish().stdout == "{'inner'} ['point']\n"
    assert dir_pool.calls(before)["fuse"] < 100
    dir_pool.umount(outer / "point")


def test_a_mount_may_be_the_root(site: Site, union: Union) -> None:
    union.sh("mkdir proc; mkdir -p ./$(dirname $DANAUS_SOCKET); ln -s /etc/motd link")
    script = """if 1:
        import os, subprocess
        sockets = os.path.dirname(os.environ["DANAUS_SOCKET"])
        subprocess.run(["mount", "--bind", sockets, "." + sockets], check=True)
        subprocess.run(["mount", "-t", "proc", "proc", "proc"], check=True)
        os.chroot(".")
        for path in ["/link", "/../etc/../link", "link"] * 100:
            with open(path, "rb") as file:
                assert file.read() == b"hello\\n"
        assert os.path.exists("/proc/self/status") and os.path.exists("/etc/../proc/self")
    """
    before = union.pool.calls()

    union.pool.run("unshare", "--mount", PYTHON, "-c", script, cwd=union.point)

    calls = union.pool.calls(before)
    assert calls["cache"] > 900 and calls["fuse"] < 200


def test_cached_reads_go_on_across_a_restart(union: Union) -> None:
    script = """if 1:
        import os
        pinned, written = os.open("etc/motd", os.O_RDONLY), os.open("new", os.O_RDWR | os.O_CREAT)
        while True:
            os.write(written, b"x")
            texts = {os.pread(pinned, 99, 0) for _ in range(1000)}
            print(*texts, os.stat("new").st_size, flush=True)
            if not input():
                break
    """
    program = union.pool.start(PYTHON, "-c", script, cwd=union.point)
    assert program.hear() == r"b'hello\n' 1"

    for size, text in enumerate(["again", "third"], 2):
        union.pool.kill_service()
        (union.point / "etc/motd").write_text(text)
        before = union.pool.calls()
        program.say("more")
        assert program.hear() == f"b'{text}' {size}"
        assert union.pool.calls(before)["cache"] > 900
    program.say()
    program.finish()


def test_a_library_with_system_calls_of_its_own_finds_real_descriptors(union: Union) -> None:
    script = f"""if 1:
        import ctypes, os
        early = os.open("etc/motd", os.O_RDONLY)
        os.read(early, 1)
        library = ctypes.CDLL("{BUILD}/lib/libdanaus.so")
        text = ctypes.create_string_buffer(9)
        for fd in early, os.open("etc/motd", os.O_RDONLY), library.danaus_open(b"etc/motd", 0):
            print(library.danaus_read(fd, text, 9), end=" ")
    """

    assert union.pool.run(PYTHON, "-c", script, cwd=union.point).stdout == "5 6 6 "


def test_a_missed_call_on_a_light_descriptor_fails_loudly(union: Union) -> None:
    script = "import os; print(os.getpid(), os.open('etc/motd', os.O_RDONLY), flush=True); input()"
    program = union.pool.start(PYTHON, "-c", script, cwd=union.point)
    pid, fd = program.hear().split()

    with pytest.raises(OSError, match="No such device or address"):
        os.open(f"/proc/{pid}/fd/{fd}", os.O_RDONLY)

    program.say()
    program.finish()


def test_a_programs_own_malloc_may_use_files(site: Site, union: Union) -> None:
    source = """
        #include <fcntl.h>
        #include <unistd.h>
        static char heap[1 << 20];
        static size_t used, depth;
        void *malloc(size_t size) {
            if (depth++ || close(open("etc/motd", O_RDONLY)))
                _exit(1);
            depth--;
            used += (size + 15) & ~15UL;
            return heap + used - ((size + 15) & ~15UL);
        }
        void *calloc(size_t count, size_t size) { return malloc(count * size); }
        void free(void *memory) {}
        int main(void) { return !malloc(1); }
    """
    build = ["cc", "-fno-builtin", "-rdynamic", "-xc", "-", "-o", f"{site.dir}/allocator"]
    subprocess.run(build, input=source, text=True, check=True)

    union.pool.run(site.dir / "allocator", cwd=union.point)


def test_locked_forked_and_inherited_descriptors_stay_off_fuse(union: Union) -> None:
    script = """if 1:
        import fcntl, os
        first = os.open("locked", os.O_RDWR | os.O_CREAT)
        fcntl.lockf(first, fcntl.LOCK_EX)
        second = os.open("locked", os.O_RDWR)
        log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        child = os.fork()
        for i in range(500):
            assert os.write(first, b"x") == os.pwrite(second, b"x", 0) == os.write(log, b"y") == 1
            assert os.pread(second, 1, 0) == b"x" and os.fstat(log).st_size > i
            assert os.pread(0, 5, 0) == b"hello" and os.lseek(second, 0, os.SEEK_END) > 0
        assert not child or os.wait()[1] == 0
    """
    before = union.pool.calls()

    union.pool.run("sh", "-c", 'exec "$@" <etc/motd', "-", PYTHON, "-c", script, cwd=union.point)

    calls = union.pool.calls(before)
    assert calls["cache"] + calls["ring"] > 6000 and calls["fuse"] < 100
    assert (union.point / "locked").read_text() == "x" * 1000
    assert (union.point / "log").read_text() == "y" * 1000


def test_a_watcher_hears_of_another_programs_changes(union: Union) -> None:
    script = """if 1:
        import ctypes, os, struct
        libc = ctypes.CDLL(None)
        watcher = libc.inotify_init()
        libc.inotify_add_watch(watcher, b"etc", 0x2 | 0x100 | 0x200)
        print(flush=True)
        input()
        events = os.read(watcher, 4096)
        print([hex(event[1]) for event in struct.iter_unpack("iIII16s", events)])
    """
    program = union.pool.start(PYTHON, "-c", script, cwd=union.point)
    program.hear()

    union.sh("echo more >>etc/motd; mkfifo etc/new; rm etc/new")

    program.say()
    assert program.finish().stdout == "['0x2', '0x100', '0x200']\n"


def test_a_process_explains_what_it_leaves_to_the_kernel(site: Site, union: Union) -> None:
    script = """if 1:
        import mmap, os
        os.symlink("/dev/null", "out")
        os.stat("out")
        mmap.mmap(os.open("etc/motd", os.O_RDONLY), 0, prot=mmap.PROT_READ)
        os.open("etc", os.O_PATH)
        os.access("etc/motd", os.X_OK)
    """
    log = site.dir / "log"

    union.pool.run("env", f"DANAUS_LOG={log}", PYTHON, "-c", script, cwd=union.point)

    assert [line.split(": ", 1)[1] for line in log.read_text().splitlines()] == [
        "left_mount: out",
        "made_real: descriptor 3",
        "unusual: etc",
        "denied: etc/motd",
    ]


def test_a_program_with_little_address_space_keeps_it(union: Union) -> None:
    allocate = "open('etc/motd').read(); print(len(__import__('mmap').mmap(-1, 800 << 20)) >> 20)"

    assert union.sh(f'ulimit -v {1 << 20}; {PYTHON} -c "{allocate}"') == "800\n"


def test_a_lock_that_outlasts_exec_outlasts_a_fork_too(union: Union) -> None:
    first = """if 1:
        import fcntl, os, sys
        fd = os.open("f", os.O_RDWR | os.O_CREAT)
        fcntl.lockf(fd, fcntl.LOCK_EX)
        os.set_inheritable(fd, True)
        os.execv(sys.executable, [sys.executable, "-c", sys.argv[1]])
    """
    second = """if 1:
        import os
        fd = os.open("f", os.O_RDONLY)
        if not os.fork():
            os.lockf(fd, os.F_TEST, 0)
        else:
            os.wait()
    """

    assert "Errno" in union.pool.run(PYTHON, "-c", first, second, cwd=union.point).stderr
