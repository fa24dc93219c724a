"""danaus pool resize: cores, memory and cache change while programs run, or nothing changes."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import PYTHON, Backend, Load, Pool, Site, wait_until
from harness.containers import Containers
from harness.host import cgroups_named, process_field, threads_of
from harness.site import Result, Word

MIB = 1 << 20
FIRST, SECOND = sorted(os.sched_getaffinity(0))[:2]
BOTH = f"{FIRST}-{SECOND}" if SECOND == FIRST + 1 else f"{FIRST},{SECOND}"
RESIZES = int(os.environ.get("DANAUS_TEST_RESIZES", "6"))

# Obeys lines such as "read FILE" and "hold MIB", and is idle in between.
SERVANT = """if 1:
    import os, sys
    for line in sys.stdin:
        verb, what = line.split()
        if verb == "hold":
            held = b"x" * (int(what) << 20)
        elif verb == "stat":
            os.stat(what)
        else:
            with open(what, "rb", buffering=0) as file:
                while piece := file.read(1 << 20):
                    assert piece == b"d" * len(piece)
        print("done")
"""


class Servant:
    def __init__(self, pool: Pool) -> None:
        self.program = pool.start(*PYTHON, SERVANT)
        self.pid = self.program.process.pid
        self.do("hold 0")

    def do(self, line: str) -> None:
        self.program.say(line)
        assert self.program.hear() == "done"


def resize(pool: Pool, *flags: Word) -> Result:
    return pool.site.danaus("pool", "resize", pool.name, *flags)


def memory_figure(pool: Pool, *names: str) -> str:
    """The file of whichever name this version of cgroups has."""
    cgroups = cgroups_named(f"danaus-{pool.name}")
    (file,) = (each / name for each in cgroups for name in names if (each / name).exists())
    return file.read_text()


def memory_limit(pool: Pool) -> int:
    return int(memory_figure(pool, "memory.limit_in_bytes", "memory.max"))


def memory_used(pool: Pool) -> int:
    return int(memory_figure(pool, "memory.usage_in_bytes", "memory.current"))


def cores_of(pid: int) -> str:
    return process_field(pid, "Cpus_allowed_list")


def cores_by_name(pid: int) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for thread in threads_of(pid):
        name, cores = process_field(thread, "Name"), process_field(thread, "Cpus_allowed_list")
        if name and cores:
            found.setdefault(name.rstrip("-0123456789"), set()).add(cores)
    return found


def threads_follow(pid: int, cores: str) -> bool:
    """Ring threads keep to one core each, and the kernel's workers may do so with them."""
    singles = {str(FIRST), str(SECOND)} if cores == BOTH else set()
    return all(
        found <= {cores} | (singles if name in ("dn-ring", "iou-wrk") else set())
        for name, found in cores_by_name(pid).items()
    )


def test_everything_follows_resizes_under_load(site: Site, backend: Backend) -> None:
    pool = Pool(site, backend, "--cpus", FIRST, "--memory=128M", "--pin-threads")
    point = pool.mount("--consistency", "exclusive")
    service, supervisor = pool.service_pid, pool.supervisor_pid
    sizes = [(BOTH, 512, 256), (str(SECOND), 128, 16), (str(FIRST), 256, 100)]

    with Load(pool, point) as load:
        for turn in range(RESIZES):
            cores, memory, cache = sizes[turn % len(sizes)]
            resize(pool, "--cpus", cores, f"--memory={memory}M", f"--cache={cache}M")
            load.advance()

            status = pool.status()
            assert (status["cpus"], status["memory_bytes"]) == (cores, memory * MIB)
            assert status["cache_bytes"] == status["cache"]["budget_bytes"] == cache * MIB
            assert status["cache"]["dirty_limit_bytes"] <= cache * MIB // 2
            assert memory_limit(pool) == memory * MIB
            assert cores_of(supervisor) == cores_of(load.workers[0].process.pid) == cores
            wait_until(lambda c=cores: threads_follow(service, c), "every thread has moved")

    assert pool.service_pid == service
    kinds = [event["kind"] for event in site.report("events", pool.name)]
    assert kinds.count("pool-resize") == RESIZES


def test_a_new_core_gets_ring_threads_and_a_lost_one_gives_them_up(
    site: Site, dir_backend: Backend
) -> None:
    pool = Pool(site, dir_backend, "--cpus", FIRST)
    point, service = pool.mount("--consistency", "exclusive"), pool.service_pid
    pool.sh(f"echo > {point}/first")

    resize(pool, "--cpus", BOTH)
    pool.sh(f"taskset -c {SECOND} mkdir {point}/second")
    assert cores_by_name(service)["dn-ring"] == {str(FIRST), str(SECOND)}

    resize(pool, "--cpus", SECOND)
    wait_until(lambda: pool.status()["service"]["ring_threads"] <= 3, "one station is left")
    pool.kill_service()
    assert cores_of(pool.service_pid) == str(SECOND)


def test_a_containers_cores_follow(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--cpus", FIRST)
    containers = Containers(pool, pool.import_image("busybox"))
    containers.idle("c")

    for cores in BOTH, str(SECOND):
        resize(pool, "--cpus", cores)
        assert cores_of(containers.pid("c")) == cores
    site.refused(1, "running containers", "pool", "resize", pool.name, "--memory=1G")
    containers.danaus("stop", "c")


def test_a_cache_grows_for_running_programs_and_its_memory_returns(
    site: Site, dir_backend: Backend
) -> None:
    dir_backend.put("data", {"f": "d" * 48 * MIB})
    pool = Pool(site, dir_backend, "--memory=256M", "--cache=16M")
    file = pool.mount("--path=/data", "--consistency=immutable") / "f"
    reader = Servant(pool)
    reader.do(f"read {file}")

    resize(pool, "--cache=64M")
    for _ in range(2):
        reader.do(f"read {file}")
    before = pool.calls()
    reader.do(f"read {file}")
    assert pool.calls(before)["ring"] < 8
    full = memory_used(pool)

    assert "idle programs still map" in resize(pool, "--cache=16M").stderr
    assert pool.status()["cache"]["lingering_bytes"] >= 30 * MIB
    reader.do(f"stat {file}")
    wait_until(lambda: memory_used(pool) < full - 28 * MIB, "the memory has returned")
    wait_until(lambda: not pool.status()["cache"]["lingering_bytes"], "nothing lingers")
    reader.do(f"read {file}")
    assert pool.status()["service"]["restarts"] == 0


def test_what_cannot_be_done_is_refused_and_changes_nothing(
    site: Site, dir_backend: Backend
) -> None:
    other = Pool(site, dir_backend, "--cpus", SECOND)
    pool = Pool(site, dir_backend, "--cpus", FIRST, "--memory=256M", "--cache=48M")
    site.danaus("service", "add", pool.name, "db", "--cache=16M")
    hog = Servant(pool)
    hog.do("hold 110")
    settings = site.report("pool", "list")

    for status, why, *flags in (
        (2, "give --cpus, --memory"),
        (2, "bad list of cores", "--cpus=x"),
        (2, "--memory 63M is too small", "--memory=63M"),
        (2, "cache of 129M is more than half", "--cache=129M"),
        (2, "cache of 48M is more than half", "--memory=64M"),
        (2, "--share-cpus needs --cpus", "--share-cpus", "--cache=32M"),
        (2, "--cgroup-parent is only for", "--cgroup-parent=/", "--cache=32M"),
        (2, "--max-cache 32M is less than", "--max-cache=32M"),
        (2, "--max-cache 200M is more than half", "--max-cache=200M"),
        (2, "bad --max-cpus", "--max-cpus=many"),
        (2, "leaves out some of the pool's own", "--max-cpus=1000-1001"),
        (1, f"pool '{other.name}' has core {SECOND}", "--cpus", BOTH, "--cache=32M"),
        (1, "cannot run on cores 1000", "--cpus=1000"),
        (1, "added services have 16M", "--cache=24M"),
        (1, "of memory in use", "--memory=128M", "--cpus", SECOND, "--share-cpus"),
        (1, "of memory in use", "--memory=200M", "--cache=100M"),
    ):
        site.refused(status, why, "pool", "resize", pool.name, *flags)

    assert site.report("pool", "list") == settings
    assert (memory_limit(pool), cores_of(hog.pid)) == (256 * MIB, str(FIRST))
    assert pool.status()["cache"]["budget_bytes"] == 48 * MIB
    resize(pool, "--cpus", BOTH, "--share-cpus", "--memory=200M", "--cache=32M")
    assert cores_of(hog.pid) == BOTH
    hog.do("hold 0")


def test_a_stopped_pool_starts_with_its_new_sizes(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--memory=128M")
    site.danaus("pool", "stop", pool.name)

    resize(pool, "--cpus", SECOND, "--memory=512M", "--max-cpus=2")
    site.danaus("pool", "start", pool.name)

    status = pool.status()
    assert (status["cache"]["budget_bytes"], status["max_cpus"]) == (256 * MIB, "2")
    assert (memory_limit(pool), cores_of(pool.service_pid)) == (512 * MIB, str(SECOND))


def test_a_first_limit_takes_in_running_programs(site: Site, dir_pool: Pool) -> None:
    pool = dir_pool
    point = pool.mount("--consistency", "exclusive")

    with Load(pool, point) as load:
        program = load.workers[0].process.pid
        parent = ("--cgroup-parent", "/danaus-missing")
        site.refused(1, "cannot make a cgroup", "pool", "resize", pool.name, "--cpus=0", *parent)
        resize(pool, "--cpus", SECOND)
        resize(pool, "--memory=128M")

        assert cores_of(program) == cores_of(pool.service_pid) == str(SECOND)
        for pid in program, pool.service_pid:
            members = [each / "cgroup.procs" for each in cgroups_named(f"danaus-{pool.name}")]
            members += [each.parent / "programs/cgroup.procs" for each in members]
            homes = [each for each in members if each.exists() and each.read_text()]
            assert homes and all(str(pid) in each.read_text().split() for each in homes)
        assert (memory_limit(pool), pool.status()["cache_bytes"]) == (128 * MIB, 64 * MIB)


def test_a_cache_beyond_its_segments_gets_a_new_service(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--cache=16M")

    with Load(pool, pool.mount("--consistency", "exclusive")):
        resize(pool, "--cache=2200M")

    status = pool.status()
    assert (status["cache"]["budget_bytes"], status["service"]["restarts"]) == (2200 * MIB, 1)


@pytest.mark.parametrize("victim", ["service", "command"])
def test_a_death_in_the_middle_loses_nothing(site: Site, dir_backend: Backend, victim: str) -> None:
    pool = Pool(site, dir_backend, "--cache=64M", "--writeback-age=3600")
    file = pool.mount("--consistency", "exclusive") / "f"
    file.write_bytes(b"d" * 14 * MIB)

    with pool.service_stopped() as service:
        command = site.start(site.command, "pool", "resize", pool.name, "--cache=16M")
        descriptors = Path(f"/proc/{command.process.pid}/fd")

        def has_asked() -> bool:
            with contextlib.suppress(OSError):
                return any("socket" in os.readlink(each) for each in descriptors.iterdir())
            return False

        wait_until(has_asked, "the command waits for the service")
        os.kill(service if victim == "service" else command.process.pid, signal.SIGKILL)

    assert command.finish(check=False).returncode == (0 if victim == "service" else -9)
    status = pool.status()
    assert status["cache_bytes"] == (16 if victim == "service" else 64) * MIB
    assert status["cache"]["budget_bytes"] == status["cache_bytes"]
    assert file.read_bytes() == b"d" * 14 * MIB


def test_a_new_service_recovers_what_a_resized_one_had_not_written(
    site: Site, backend: Backend
) -> None:
    """Each successor has segments of another size, or fewer slots than the data lay in."""
    pool = Pool(site, backend, "--cpus", FIRST, "--cache=16M", "--writeback-age=3600")
    point = pool.mount("--consistency", "exclusive")
    grown, shrunk = point / "grown", point / "shrunk"
    contents = {grown: os.urandom(MIB) * 20, shrunk: os.urandom(MIB) * 3}

    with Load(pool, point) as load:
        resize(pool, "--cpus", BOTH, "--cache=300M")
        grown.write_bytes(contents[grown])
        pool.kill_service()
        load.advance()
        shrunk.write_bytes(contents[shrunk])
        resize(pool, "--cpus", SECOND, "--cache=32M")
        pool.kill_service()
        load.advance()
        assert cores_of(pool.service_pid) == str(SECOND)
        both = [
            site.start(site.command, "pool", *words)
            for words in (("resize", pool.name, "--cache=16M"), ("restart", pool.name))
        ]
        for command in both:
            command.finish()

    assert pool.status()["cache"]["budget_bytes"] == 16 * MIB
    for file, content in contents.items():
        assert file.read_bytes() == content
