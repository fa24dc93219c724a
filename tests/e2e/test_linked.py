"""What libdanaus has beyond POSIX: batches and shared buffers; and what a fork does to it all."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import BUILD, Disk, Pool, Program, Site, wait_until
from harness.host import process_field, threads_of

SCENARIOS = BUILD / "tests/linked-scenarios"
UNPRELOADED = ("env", "-u", "LD_PRELOAD")
EXCLUSIVE = ("--consistency", "exclusive")
MOUNTS = {
    "fuse": EXCLUSIVE,
    "no-fuse": (*EXCLUSIVE, "--no-fuse"),
    "shared-no-fuse": ("--consistency", "shared", "--no-fuse"),
}
LARGE = 3 * 2**20 + 12345


def start(pool: Pool, point: Path, name: str, first_line: str = "ready") -> Program:
    program = pool.start(*UNPRELOADED, SCENARIOS, point, name)
    assert program.hear() == first_line
    return program


def proceed(program: Program, next_line: str = "") -> None:
    program.say()
    if next_line:
        assert program.hear() == next_line
    else:
        program.finish()


def test_the_scenarios_hold_with_no_pool(site: Site) -> None:
    names = site.run(SCENARIOS).stdout.split()

    assert names
    for name in names:
        site.run(SCENARIOS, site.dir / name, name)


def run_scenarios(site: Site, pool: Pool, kind: str) -> None:
    point = pool.mount(*MOUNTS[kind])

    for name in site.run(SCENARIOS).stdout.split():
        before = pool.calls()
        pool.run(*UNPRELOADED, SCENARIOS, point / name, name)
        assert pool.calls(before)["ring"] > 0, name
    wait_until(lambda: pool.status()["files"]["handles"] == 0, "every file is closed")


@pytest.mark.parametrize("kind", ["fuse", "no-fuse"])
def test_the_scenarios_hold_in_a_mount(site: Site, pool: Pool, kind: str) -> None:
    run_scenarios(site, pool, kind)


def test_the_scenarios_hold_with_no_cache(site: Site, dir_pool: Pool) -> None:
    """On Ceph, their thousands of writes would each wait for the cluster."""
    run_scenarios(site, dir_pool, "shared-no-fuse")


@pytest.mark.parametrize("fate", [signal.SIGCONT, signal.SIGKILL], ids=["continued", "killed"])
def test_hits_complete_at_once_and_the_rest_wait_together_for_the_service(
    pool: Pool, fate: int
) -> None:
    program = start(pool, pool.mount(*EXCLUSIVE), "service_stops")

    with pool.service_stopped() as pid:
        proceed(program, "submitted")
        program.say()
        os.kill(pid, fate)

    program.finish()


def test_appends_in_flight_happen_once_whenever_the_service_dies(pool: Pool) -> None:
    program = start(pool, pool.mount(*MOUNTS["no-fuse"]), "service_dies_repeatedly")
    program.say()

    def await_progress(since: dict[str, int]) -> None:
        wait_until(lambda: pool.calls(since)["ring"] > 100, "it makes progress")

    for _ in range(4):
        await_progress(pool.calls())
        pool.kill_service()

    program.finish()


def test_requests_fail_when_the_pool_has_gone(dir_pool: Pool) -> None:
    program = start(dir_pool, dir_pool.mount(*MOUNTS["no-fuse"]), "pool_dies")
    supervisor = dir_pool.supervisor_pid

    with dir_pool.service_stopped() as service:
        proceed(program, "submitted")
        os.kill(supervisor, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):  # it dies with its supervisor
            os.kill(service, signal.SIGKILL)

    proceed(program)
    dir_pool.destroy("--force")


def test_one_thread_has_many_writes_in_the_backend_at_once(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk)
    program, service = start(pool, pool.mount(), "backend_stalls"), pool.service_pid

    def stuck() -> int:
        return sum(process_field(thread, "State")[:1] == "D" for thread in threads_of(service))

    with disk.frozen():
        proceed(program, "submitted")
        wait_until(lambda: stuck() >= 8, "the writes are stuck side by side")

    proceed(program)


def test_requests_on_a_mapped_file_are_handed_to_the_kernel(pool: Pool) -> None:
    pool.run(*UNPRELOADED, SCENARIOS, pool.mount(*EXCLUSIVE), "kernel_maps_the_file")

    assert pool.status()["hand_overs"]["kernel_copy"] >= 3


@pytest.mark.parametrize("kind", ["fuse", "shared-no-fuse"])
def test_a_shared_buffer_skips_the_staging_copy_even_after_a_restart(pool: Pool, kind: str) -> None:
    text = ("the staged mark." * LARGE)[:LARGE]
    pool.backend.put("tree", {f"given-{number}": text for number in range(4)})
    point = pool.mount("--path", "/tree", *MOUNTS[kind])
    program = start(pool, point, "nothing_is_staged", "half way")

    pool.kill_service()

    proceed(program)


def test_a_shared_buffer_keeps_its_contents_through_a_change_of_user(pool: Pool) -> None:
    program = start(pool, pool.mount(*EXCLUSIVE), "identity_changes", "changed")

    wait_until(lambda: pool.status()["service"]["clients"] == 1, "root's session has ended")

    proceed(program)


@pytest.mark.parametrize("restart", [False, True], ids=["running", "restarted"])
def test_a_shared_buffer_stays_its_owners_when_the_socket_is_closed(
    dir_pool: Pool, restart: bool
) -> None:
    point = dir_pool.mount(*EXCLUSIVE)
    owner = start(dir_pool, point, "socket_is_closed", "closed")
    if restart:
        dir_pool.kill_service()
    other = start(dir_pool, point, "buffer_is_left_alone")

    proceed(owner, "stored")

    proceed(other)
    proceed(owner)
    wait_until(lambda: dir_pool.status()["service"]["clients"] == 0, "both sessions have ended")


def test_the_batch_example_copies_a_file(site: Site, pool: Pool) -> None:
    data, example = os.urandom(20 * 2**20 + 1), BUILD / "tests/linked-example"
    (site.dir / "in").write_bytes(data)
    point = pool.mount("--no-fuse")

    for pair in (site.dir / "in", point / "a"), (point / "a", point / "b"), (point / "b", "out"):
        pool.run(*UNPRELOADED, example, *pair)

    assert (site.dir / "out").read_bytes() == data
