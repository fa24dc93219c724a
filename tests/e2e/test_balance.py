"""danaus balance: loans of cores and cache, and every way in which they end."""

import os
import signal
import time
from pathlib import Path

from harness import PYTHON, Backend, Pool, Program, Site, wait_until
from harness.host import wake_ups

MIB = 1 << 20
FIRST, SECOND = sorted(os.sched_getaffinity(0))[:2]

# Niced, as it need only be ready to run.
SPIN = ("nice", "sh", "-c", "while :; do :; done")
REREAD = """if 1:
    import sys, time
    while not time.sleep(0.05):
        with open(sys.argv[1], "rb", buffering=0) as file:
            while file.read(1 << 20): pass
"""


def balance(site: Site) -> Program:
    daemon = site.start(site.command, "balance")
    assert daemon.process.stderr
    assert "balancing the pools" in daemon.process.stderr.readline()
    return daemon


def end(program: Program, number: int = signal.SIGKILL) -> int:
    program.process.send_signal(number)
    return program.finish(check=False).returncode


def test_an_idle_pools_core_is_lent_until_it_wakes_or_the_daemon_ends(
    site: Site, dir_backend: Backend
) -> None:
    busy = Pool(site, dir_backend, "--cpus", FIRST, "--max-cpus=2")
    daemon = balance(site)
    site.refused(1, "another `danaus balance` is already running", "balance")
    idle = Pool(site, dir_backend, "--cpus", SECOND)
    idlers = idle.service_pid, idle.supervisor_pid
    spinner = busy.start(*SPIN)

    def await_cores(*cores: int) -> None:
        wait_until(lambda: os.sched_getaffinity(spinner.process.pid) == {*cores}, f"it has {cores}")

    def lender_sleeps() -> bool:
        await_cores(FIRST, SECOND)
        before = wake_ups(*idlers)
        time.sleep(0.6)  # for several of the daemon's looks
        return wake_ups(*idlers) == before

    wait_until(lender_sleeps, "the lender has finished starting, and nothing wakes it")
    wait_until(lambda: (busy.status()["loan"] or {}).get("borrowed_cpus"), "the loan shows")
    assert busy.status()["cpus"] == str(FIRST)

    owner = idle.start(*SPIN)
    await_cores(FIRST)
    end(owner)
    site.danaus("pool", "stop", idle.name)
    await_cores(FIRST, SECOND)
    assert end(daemon, signal.SIGTERM) == 0
    assert os.sched_getaffinity(spinner.process.pid) == {FIRST}

    daemon = balance(site)
    await_cores(FIRST, SECOND)
    busy.kill_service()
    service = busy.service_pid
    wait_until(lambda: os.sched_getaffinity(service) == {FIRST, SECOND}, "the new service has both")
    site.danaus("pool", "restart", busy.name)
    with busy.service_stopped():
        end(daemon)
        await_cores(FIRST)
    assert busy.status()["loan"] is None

    daemon = balance(site)
    await_cores(FIRST, SECOND)
    site.danaus("pool", "resize", busy.name, "--max-cpus=0")
    assert os.sched_getaffinity(spinner.process.pid) == {FIRST}
    assert end(daemon, signal.SIGINT) == 0
    texts = [each["text"] for each in site.report("events", busy.name) if each["kind"] == "loan"]
    assert texts[:2] == [f"borrows core {SECOND}", "borrows nothing"]


def test_an_idle_pools_cache_is_lent_until_it_wakes_or_the_daemon_ends(
    site: Site, dir_backend: Backend
) -> None:
    dir_backend.put("data", {"f": "d" * 36 * MIB})
    busy = Pool(site, dir_backend, "--memory=256M", "--cache=16M", "--max-cache=48M")
    idle = Pool(site, dir_backend, "--memory=128M", "--cache=48M")
    files: list[Path] = [
        pool.mount("--path=/data", "--consistency=immutable") / "f" for pool in (busy, idle)
    ]
    idle.run("cmp", files[1], files[1].parent / "../backend/data/f")
    assert idle.status()["cache"]["used_bytes"] >= 36 * MIB
    daemon = balance(site)
    reader = busy.start(*PYTHON, REREAD, files[0])

    def await_cache(mib: int) -> None:
        def reached() -> bool:
            cache = busy.status()["cache"]
            return bool(cache["used_bytes"] <= cache["budget_bytes"] == mib * MIB)

        wait_until(reached, f"it has {mib}M")

    await_cache(48)
    assert busy.status()["cache_bytes"] == 16 * MIB
    assert idle.status()["cache"]["used_bytes"] <= 16 * MIB

    owner = idle.start(*SPIN)
    await_cache(16)
    end(owner)
    await_cache(48)
    busy.kill_service()
    await_cache(48)
    site.danaus("pool", "restart", busy.name)
    await_cache(48)
    daemon.process.send_signal(signal.SIGSTOP)
    await_cache(16)
    daemon.process.send_signal(signal.SIGCONT)
    await_cache(48)
    end(daemon)
    await_cache(16)
    assert reader.process.poll() is None
    # The next one clears what the last has left.
    daemon = balance(site)
    await_cache(48)
    assert end(daemon, signal.SIGTERM) == 0
