"""exec and env, and the limits that a pool puts on its service and its programs."""

import os
import signal
from pathlib import Path

import pytest

from harness import AS_NOBODY, BUILD, PYTHON, Backend, Pool, Site
from harness.host import cgroups_named, process_field, threads_of

LIBRARY = str(BUILD / "lib/libdanaus-preload.so")
EXCLUSIVE = ("--consistency", "exclusive")


def test_exec_becomes_the_program(site: Site, dir_pool: Pool) -> None:
    program = dir_pool.start("sh", "-c", 'echo $$ "$@"; exit 7', "sh", "--help", "--", "")

    assert program.hear() == f"{program.process.pid} --help -- "
    assert program.finish(check=False).returncode == 7
    assert dir_pool.run("sh", "-c", "kill $$", check=False).returncode == -signal.SIGTERM
    assert site.danaus("exec", dir_pool.name, "echo", "-n", "--json").stdout == "--json"


def test_exec_leaks_no_descriptor_and_blocks_no_signal(site: Site, dir_pool: Pool) -> None:
    script = "ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status"

    inside = site.danaus("exec", dir_pool.name, "--no-preload", "--", "sh", "-c", script)

    assert inside.stdout == site.run("sh", "-c", script).stdout


def test_a_program_that_cannot_run_gives_the_shells_statuses(site: Site, dir_pool: Pool) -> None:
    site.refused(127, "no-such-program.*PATH", "exec", dir_pool.name, "--", "no-such-program")
    site.refused(126, "Permission denied", "exec", dir_pool.name, "--", "/etc/passwd")


def test_exec_keeps_other_preloaded_libraries(site: Site, dir_pool: Pool) -> None:
    others = {"LD_PRELOAD": "libm.so.6 libresolv.so.2"}
    again = (site.command, "exec", dir_pool.name)

    def preloaded(*through: str | Path) -> str:
        return dir_pool.run(*through, "printenv", "LD_PRELOAD", env=others).stdout.strip()

    assert preloaded() == preloaded(*again) == f"libm.so.6:libresolv.so.2:{LIBRARY}"
    assert preloaded(*again, "--no-preload") == "libm.so.6:libresolv.so.2"


def test_no_preload_leaves_a_program_on_fuse(site: Site, dir_pool: Pool) -> None:
    point = dir_pool.mount(*EXCLUSIVE)

    site.danaus("exec", dir_pool.name, "--no-preload", "--", "mkdir", point / "by-fuse")
    calls = dir_pool.calls()
    assert calls["fuse"] > 0 == calls["ring"] + calls["cache"]

    dir_pool.run("mkdir", point / "by-ring")
    assert dir_pool.calls()["ring"] > 0


def test_exec_does_not_wait_for_the_service(site: Site, dir_pool: Pool) -> None:
    with dir_pool.service_stopped():
        assert site.danaus("exec", dir_pool.name, "--no-preload", "echo", "hi").stdout == "hi\n"


@pytest.mark.parametrize("ipc", ["private", "host"])
def test_programs_share_the_services_ipc_namespace(
    site: Site, dir_backend: Backend, ipc: str
) -> None:
    pool = Pool(site, dir_backend, "--ipc", ipc)

    inside = pool.run("readlink", "/proc/self/ns/ipc").stdout.strip()

    assert inside == os.readlink(f"/proc/{pool.service_pid}/ns/ipc")
    assert (inside == os.readlink("/proc/self/ns/ipc")) == (ipc == "host")


@pytest.mark.parametrize("ipc", ["private", "host"])
def test_env_reaches_the_rings_only_of_a_host_pool(
    site: Site, dir_backend: Backend, ipc: str
) -> None:
    site.install("prefix")
    site.move(site.dir / "state", site.dir / "it's $run")
    dir_backend.put(".", {"f": "text"})
    pool = Pool(site, dir_backend, "--ipc", ipc)
    point = pool.mount(*EXCLUSIVE)

    printed = site.danaus("env", pool.name)
    script = f"{printed.stdout} printenv DANAUS_SOCKET; {' '.join(AS_NOBODY)} cat {point}/f"

    assert site.sh(script) == f"{pool.status()['socket']}\ntext"
    assert (pool.calls()["ring"] > 0) == (ipc == "host")
    assert ("stays on FUSE" in printed.stderr) == (ipc == "private")
    assert site.report("env", pool.name) == {
        "LD_PRELOAD": str(site.dir / "prefix/lib/libdanaus-preload.so"),
        "DANAUS_SOCKET": pool.status()["socket"],
    }


@pytest.mark.parametrize("socket", [None, "", "missing"])
def test_the_library_without_a_pool_changes_nothing(site: Site, socket: str | None) -> None:
    script = (
        "echo a > f; cat f missing; ls /proc/self/fd; grep -E '^(Sig[BIC]|Thr)' /proc/self/status"
    )
    env = {"LD_PRELOAD": LIBRARY}
    if socket is not None:
        env["DANAUS_SOCKET"] = socket and str(site.dir / socket)

    plain, preloaded = site.run("sh", "-c", script), site.run("sh", "-c", script, env=env)

    assert (preloaded.stdout, preloaded.stderr) == (plain.stdout, plain.stderr)


def test_cpus_binds_every_thread_of_the_service_and_of_programs(
    site: Site, backend: Backend
) -> None:
    core = str(max(os.sched_getaffinity(0)))
    pool = Pool(site, backend, "--cpus", f"{core},{core}")
    point = pool.mount(*EXCLUSIVE)
    pool.kill_service()
    pool.sh(f"head -c 4M /dev/zero > {point}/f; sync {point}/f")
    escape = "import os; os.sched_setaffinity(0, range(1024)); print(*os.sched_getaffinity(0))"

    threads = threads_of(pool.service_pid) + threads_of(pool.supervisor_pid)

    assert {process_field(thread, "Cpus_allowed_list") for thread in threads} - {""} == {core}
    assert pool.run(*PYTHON, escape).stdout.strip() == core
    assert pool.status()["cpus"] == core


def test_memory_binds_the_service_and_programs(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--memory", "96M")
    (cgroup,) = cgroups_named(f"danaus-{pool.name}")
    (limit,) = (*cgroup.glob("memory.limit_in_bytes"), *cgroup.glob("memory.max"))
    greedy = "import mmap; held = mmap.mmap(-1, 300 << 20, flags=mmap.MAP_PRIVATE | 0x2000)"

    assert int(limit.read_text()) == 96 << 20
    assert str(pool.service_pid) in (cgroup / "cgroup.procs").read_text().split()
    # 0x2000 is MAP_LOCKED, so that swap cannot save it.
    assert pool.run(*PYTHON, greedy, check=False).returncode == -signal.SIGKILL
    assert pool.status()["service"]["restarts"] == 0


def test_cgroups_lie_beneath_the_callers_or_the_named_parent(
    site: Site, dir_backend: Backend
) -> None:
    outer = Pool(site, dir_backend, "--memory", "1G")
    (parent,) = cgroups_named(f"danaus-{outer.name}")
    lines = outer.run("cat", "/proc/self/cgroup").stdout.splitlines()
    (name,) = (line.split(":", 2)[2] for line in lines if outer.name in line)
    create = ("pool", "create", "--memory=256M")

    outer.run(site.command, *create, f"{site.name}-nested")
    site.danaus(*create, f"{site.name}-named", "--cgroup-parent", name)

    for suffix in "nested", "named":
        assert [path.parent for path in cgroups_named(f"danaus-{site.name}-{suffix}")] == [parent]
        site.danaus("pool", "destroy", f"{site.name}-{suffix}")
