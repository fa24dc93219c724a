"""A container's life: stopping, starting elsewhere, removal, and the deaths of those around it."""

import json
import os
import shutil
import signal

import pytest

from harness import Backend, Pool, Site, images, wait_until
from harness.containers import IDLE, Containers
from harness.host import cgroups_named, is_alive, process_field
from harness.site import BASH


@pytest.fixture
def box(dir_pool: Pool) -> Containers:
    return Containers(dir_pool, dir_pool.import_image("busybox"))


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), f"process {pid} has ended")


def assert_no_container_is_left(box: Containers) -> None:
    site = box.pool.site
    assert (box.ps(), box.pool.mounts()) == ({}, {})
    assert not cgroups_named(f"danaus-{box.pool.name}-")
    assert not [*site.state.glob("pools/*/containers/*"), *site.runtime.glob("*/containers/*")]


def test_a_container_stops_starts_and_is_removed(box: Containers) -> None:
    site = box.pool.site
    script = f"echo run >>/count; wc -l </count >&2; {IDLE}"
    name = box.run("-d", "sh", "-c", script).stdout.strip()
    box.await_ready(name)
    follower = site.start(site.command, "logs", box.pool.name, name, "-f")
    assert follower.hear() == "ready"
    box.refused(1, "is running; stop it, or use --force", "rm", name)
    box.refused(1, "is taken", "run", box.image, "--name", name)
    box.danaus("start", name)

    box.danaus("stop", name)

    assert follower.hear() == "stopping"
    follower.finish()
    row = box.ps()[name]
    assert (row["state"], row["exit_status"], row["pid"]) == ("stopped", 3, None)
    assert (row["image"], row["command"]) == ("busybox", ["sh", "-c", script])
    assert box.danaus("ps").stdout.splitlines()[1].split()[:4] == [name, "busybox", "stopped", "3"]
    assert (box.home(name) / "upper/count").read_text() == "run\n"

    box.danaus("start", name)
    box.await_ready(name, times=2)
    wait_until(lambda: "2" in box.danaus("logs", name).stderr, "the other stream is logged too")
    logs = box.danaus("logs", name)
    assert (logs.stdout, logs.stderr) == ("ready\nstopping\nready\n", "1\n2\n")
    box.danaus("rm", "-f", name)
    assert_no_container_is_left(box)


def test_stop_sends_the_images_signal_and_kills_after_the_timeout(dir_pool: Pool) -> None:
    layout = dir_pool.site.dir / "oci"
    images.configured(images.busybox(), layout, "--config.stopsignal=SIGUSR2")
    box = Containers(dir_pool, dir_pool.import_image("usr2", layout))
    box.idle("polite", before="trap 'exit 4' USR2")
    box.idle("deaf")
    box.run("-di", "--rm", "--name=reader", "cat")
    assert box.states()["reader"] == "running"

    box.danaus("stop", "polite", "--timeout=100")
    box.danaus("stop", "-t0", "deaf", "reader", "polite")

    assert {name: row["exit_status"] for name, row in box.ps().items()} == {
        "polite": 4,
        "deaf": 137,
    }


def test_stop_leaves_alone_a_run_that_began_after_the_one_that_it_ended(box: Containers) -> None:
    site = box.pool.site
    script = "trap 'echo stopping' TERM; echo ready; while :; do sleep 1000 & wait; done"
    box.run("-d", "--name", "c", "--", "sh", "-c", script)
    box.await_ready("c")
    stop = site.start(site.command, "stop", box.pool.name, "c", "--timeout", "100")
    wait_until(lambda: "stopping" in box.danaus("logs", "c").stdout, "it has the signal")
    stop.process.send_signal(signal.SIGSTOP)
    kill(box.pid("c"))
    box.danaus("start", "c")
    pid = box.pid("c")

    stop.process.send_signal(signal.SIGCONT)
    stop.finish()

    assert is_alive(pid)
    box.danaus("rm", "c", "--force")


def test_the_log_is_bounded_and_keeps_the_end(box: Containers) -> None:
    box.run("-d", "--name=loud", "sh", "-c", "head -c 20000000 /dev/zero; echo end")
    wait_until(lambda: box.states() == {"loud": "stopped"}, "it has ended")

    text = box.danaus("logs", "loud").stdout

    assert text.endswith("\0end\n")
    assert 8 << 20 < len(text) < 17 << 20


def test_a_stopped_container_starts_on_another_pool_with_its_files(
    site: Site, backend: Backend
) -> None:
    first = Containers(Pool(site, backend), "busybox")
    second = Containers(Pool(site, backend), "busybox")
    first.pool.import_image("busybox")
    first.idle("web", "-v", "/data:/data", "-e", "A=kept")
    first.exec("web", "echo root >/f; echo volume >/data/f; rm /bin/vi; echo more >>/etc/group")
    for verb in ("start", "stop", "rm"):
        result = second.danaus(verb, "web", check=False)
        assert (result.returncode, first.pool.name in result.stderr) == (1, True), result
    assert second.states() == {"web": "elsewhere"}
    assert second.ps()["web"]["holder"]["pool"] == first.pool.name
    first.danaus("stop", "web")

    second.danaus("start", "web")

    second.await_ready("web")
    assert second.exec(
        "web", "cat /f /data/f; tail -1 /etc/group; echo $A; [ ! -e /bin/vi ]"
    ).stdout == ("root\nvolume\nmore\nkept\n")
    second.danaus("rm", "--force", "web")
    first.run("--name=web", "echo", "another")
    assert first.danaus("logs", "web").stdout == "another\n"


def test_a_dead_pools_containers_are_taken_over(box: Containers) -> None:
    heir = Containers(Pool(box.pool.site, box.pool.backend), "busybox")
    box.idle("a", "-v/v:/v", before="echo run >>/v/f; sync /v/f")
    box.idle("b")
    box.pool.kill_daemons()
    assert "--take-over" in heir.danaus("start", "a", check=False).stderr

    heir.danaus("start", "a", "--take-over")
    heir.danaus("rm", "b", "--take-over")

    heir.await_ready("a")
    assert heir.exec("a", "cat /v/f").stdout == "run\nrun\n"
    back = box.pool.site.danaus("pool", "start", box.pool.name, check=False)
    assert (back.returncode, "container 'a' did not start" in back.stderr) == (1, True), back
    assert box.states() == {"a": "elsewhere"}
    heir.danaus("rm", "-f", "a")


def test_a_newer_record_is_refused_and_a_damaged_one_can_be_removed(box: Containers) -> None:
    box.run("--name=c", "sh", "-c", "mkdir -p $(seq -s/ 300); echo >/kept")
    attribute = "user.danaus.container"
    record = json.loads(os.getxattr(box.home("c"), attribute))

    os.setxattr(box.home("c"), attribute, json.dumps({**record, "version": 2}).encode())
    for verb in ("start", "rm"):
        assert "newer Danaus" in box.danaus(verb, "c", check=False).stderr
    os.removexattr(box.home("c"), attribute)
    assert box.states() == {"c": "damaged"}
    assert "damaged" in box.danaus("start", "c", check=False).stderr
    assert "is taken" in box.run("--name=c", check=False).stderr
    assert (box.home("c") / "upper/kept").exists()

    box.danaus("rm", "c")
    assert_no_container_is_left(box)


def test_a_container_outlives_its_command_its_monitor_and_the_service(box: Containers) -> None:
    run = box.start("--name=c", "sh", "-c", f"echo before >/f; {IDLE}")
    run.hear()
    run.process.kill()
    run.finish(check=False)
    box.pool.kill_service()
    box.pool.site.danaus("pool", "restart", box.pool.name)
    assert box.exec("c", "cat /f").stdout == "before\n"
    kill(box.monitor_pid("c"))

    assert box.exec("c", "echo after >>/f; cat /f").stdout == "before\nafter\n"
    box.refused(1, "is running", "rm", "c")
    box.danaus("stop", "c")

    assert (box.home("c") / "upper/f").read_text() == "before\nafter\n"
    box.danaus("start", "c")
    pid = box.pid("c")
    kill(box.monitor_pid("c"))
    box.danaus("rm", "-f", "c")
    assert not is_alive(pid)
    assert_no_container_is_left(box)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_start_that_is_cut_short_can_be_cleared(box: Containers, number: signal.Signals) -> None:
    site = box.pool.site
    # It has made everything, but does not return.
    runtime = site.dir / "slow-runc"
    runtime.write_text(
        f'#!/bin/sh\nrunc "$@" && echo $PPID >{site.dir}/monitor && exec sleep 1000\n'
    )
    runtime.chmod(0o755)
    run = box.start("--name=c", "-v/v:/v", f"--runtime={runtime}", "sleep", "1000")
    monitor = site.dir / "monitor"
    wait_until(lambda: monitor.exists() and monitor.read_text(), "runc has finished")
    assert box.states() == {"c": "starting"}

    run.process.send_signal(number)
    run.finish(check=False)
    if number == signal.SIGKILL:
        kill(int(monitor.read_text()))
        box.danaus("rm", "c")

    assert_no_container_is_left(box)


@pytest.mark.parametrize("stopped", ["container", "pool"])
def test_a_container_that_is_starting_gets_its_stop_signal(box: Containers, stopped: str) -> None:
    site, pool = box.pool.site, box.pool.name
    # It returns only when the gate is there.
    runtime, gate = site.dir / "slow-runc", site.dir / "gate"
    runtime.write_text(f'#!/bin/sh\nrunc "$@" || exit\nuntil [ -e {gate} ]; do sleep 0.05; done\n')
    runtime.chmod(0o755)
    flags = ["--rm"] if stopped == "pool" else []
    script = "trap 'exit 3' TERM; echo >/ready; sync /ready /; sleep 1000 & wait"
    run = box.start("--name=c", f"--runtime={runtime}", *flags, "sh", "-c", script)
    wait_until((box.home("c") / "upper/ready").exists, "the program has its handler")
    assert box.states() == {"c": "starting"}

    words = ("stop", pool, "c", "-t30") if stopped == "container" else ("pool", "stop", pool)
    stop = site.start(site.command, *words)
    wait_until(
        lambda: int(process_field(stop.process.pid, "voluntary_ctxt_switches")) > 20,
        "the command is waiting",
    )
    gate.touch()
    stop.finish()

    assert run.finish(check=False).returncode == 3
    if stopped == "pool":
        site.danaus("pool", "start", pool)
        assert box.states() == {"c": "running"}
    box.danaus("rm", "-f", "c")


def test_containers_start_at_once_and_do_not_hold_each_others_mounts(box: Containers) -> None:
    names = [f"c{i}" for i in range(6)]
    runs = [box.start("-d", f"--name={name}", "sleep", "1000") for name in [*names, "c0"]]

    assert sorted(run.finish(check=False).returncode for run in runs) == [0] * 6 + [1]
    assert box.states() == dict.fromkeys(names, "running")
    for pid, count in (box.pid("c5"), 1), (box.monitor_pid("c5"), 0):
        with open(f"/proc/{pid}/mountinfo") as mounts:
            assert mounts.read().count(f"danaus:{box.pool.name}") == count
    box.danaus("rm", "-f", *names)
    assert_no_container_is_left(box)


@pytest.mark.parametrize("ending", ["stop", "forced stop", "crash", "reboot"])
def test_a_pool_starts_again_with_the_containers_that_ran(box: Containers, ending: str) -> None:
    site, pool = box.pool.site, box.pool
    box.run("--name=done", "true")
    names = ["kept", "orphan"]
    box.idle("kept", "--rm", "-v/v:/v")
    box.idle("orphan")
    box.exec("kept", "echo root >/f; echo volume >/v/f; sync /f /v/f")
    pids = [box.pid(name) for name in names]
    kill(box.monitor_pid("orphan"))

    if ending == "reboot":
        for pid in box.monitor_pid("kept"), *pids:
            kill(pid)
    if "stop" in ending:
        site.danaus("pool", "stop", pool.name, *(["--force"] if "forced" in ending else []))
        assert not any(map(is_alive, pids))
        assert not cgroups_named(f"danaus-{pool.name}-")
    else:
        pool.kill_daemons()
    if ending == "reboot":
        shutil.rmtree(site.runtime)
    site.danaus("pool", "start", pool.name)

    assert box.states() == {"done": "stopped", "kept": "running", "orphan": "running"}
    assert not any(map(is_alive, pids))
    assert box.exec("kept", "cat /f /v/f").stdout == "root\nvolume\n"
    assert ("stopping" in box.danaus("logs", "kept").stdout) == (ending == "stop")
    box.danaus("rm", "-f", "done", *names)
    assert_no_container_is_left(box)


def test_destroy_needs_force_while_a_container_runs_and_keeps_its_files(box: Containers) -> None:
    site = box.pool.site
    box.idle("a", before="echo unsynced >>/f")
    box.idle("orphan")
    pids = box.pid("a"), box.pid("orphan")
    kill(box.monitor_pid("orphan"))
    site.refused(1, "container '.*' runs in it", "pool", "destroy", box.pool.name)

    assert box.pool.destroy("--force").stderr == ""

    assert not any(map(is_alive, pids))
    wait_until(lambda: not site.traces(), "nothing is left")
    assert (box.home("a") / "upper/f").read_text() == "unsynced\n"
    heir = Containers(Pool(site, box.pool.backend), "busybox")
    assert heir.states() == {"a": "stopped", "orphan": "stopped"}
    heir.danaus("start", "a")
    heir.danaus("rm", "-f", "a", "orphan")


# The host's files, under a root that is no mount point.
JAILED = """
jail=$1
shift
for top in /*; do
    if [ -L "$top" ]; then
        cp -P "$top" "$jail"
    elif [ -d "$top" ]; then
        mkdir "$jail$top"
        mount --rbind "$top" "$jail$top"
    fi
done
exec chroot "$jail" "$@"
"""


def test_a_container_started_in_a_chroot_has_its_own_root(box: Containers) -> None:
    site = box.pool.site

    def jailed(*words: str) -> str:
        enter = "unshare", "--mount", *BASH, JAILED, "-", site.mkdir()
        return site.run(*enter, site.command, *words).stdout

    script = f"echo own >/mark; {IDLE}"
    jailed("run", box.pool.name, box.image, "-d", "--name", "web", "--", "sh", "-c", script)
    box.await_ready("web")

    assert box.exec("web", "cat /mark").stdout == "own\n"
    box.danaus("rm", "-f", "web")
    assert_no_container_is_left(box)
