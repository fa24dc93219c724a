"""danaus top, trace and metrics, and the processes in status."""

import json
import os
import re
import signal
import socket
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

import pytest

from harness import PYTHON, Backend, Disk, Pool, Program, Site, wait_until
from harness.containers import Containers
from harness.host import open_files
from harness.watching import cause_await, view

EXCLUSIVE = ("--path", "/tree", "--consistency", "exclusive")
ODD_NAME, ODD_TEXT = b"a\nb\x1b[2J\\\xff\xe2\x80\xae\xc3\xa9", r"a\x0ab\x1b[2J\\\xff\xe2\x80\xaeé"
BUSY = """
import os, sys, time
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
print("ready")
while True:
    os.pwrite(fd, bytes(4096), 0)
    for _ in range(9):
        os.pread(fd, 4096, 0)
    time.sleep(0.002)
"""
LOOP = "cd /tmp; mkdir tree; while :; do files; sleep 0.05; done >/dev/null 2>&1"
STEPS = """
import os, sys
path = os.fsencode(sys.argv[1])
print(os.getpid())
while input():
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    os.write(fd, b"12345")
    os.pread(fd, 3, 0), os.pread(fd, 4, 0)
    os.close(fd)
    os.path.exists(path + b"-absent")
    print("done")
"""


def busy(pool: Pool, path: str, file: Path) -> Program:
    program = pool.start_on(path, *PYTHON, BUSY, file)
    assert program.hear() == "ready"
    return program


def trace(pool: Pool, *flags: str) -> Program:
    tracer = pool.site.start(pool.site.command, "trace", pool.name, *flags)
    assert tracer.process.stderr and "tracing pool" in tracer.process.stderr.readline()
    return tracer


def calls_until(tracer: Program, error: str) -> list[Any]:
    calls = [json.loads(tracer.hear())]
    while not (calls[-1]["error"] == error and calls[-1]["path"].endswith("-absent")):
        calls.append(json.loads(tracer.hear()))
    return calls


def calls_with(tracer: Program, *wanted: dict[str, Any]) -> list[Any]:
    """A request through FUSE is traced after its reply, and so may follow later ones."""
    calls = calls_until(tracer, "ENOENT")
    while not all(any(each.items() <= call.items() for call in calls) for each in wanted):
        calls.append(json.loads(tracer.hear()))
    return calls


def pipes_of(pid: int) -> set[str]:
    return {name for name in open_files(pid) if name.startswith("pipe:")}


def samples(text: str) -> dict[str, float]:
    lines = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {series: float(value) for series, value in lines}


def test_top_shows_pools_containers_and_operations(site: Site, dir_pool: Pool) -> None:
    point = dir_pool.mount(*EXCLUSIVE)
    stopped = Pool(site, dir_pool.backend)
    site.danaus("pool", "stop", stopped.name)
    box = Containers(dir_pool, dir_pool.import_image("musl"))
    box.run("-d", "--name", "box", "--", "sh", "-c", LOOP)
    busy(dir_pool, "ring", point / "f")

    def row(seen: Any, name: str) -> Any:
        return next(each for each in seen["containers"] if each["name"] == name)

    seen: Any = {}

    def all_kept_pace() -> bool:
        """In some intervals a program, or the service, hardly gets a core."""
        seen.update(view(dir_pool, 0.5))
        print(seen["containers"])
        if not seen["containers"] or len(row(seen, str(point))["operations"]) != 1:
            return False
        ratio = row(seen, "(other)")["calls_per_s"] / row(seen, str(point))["calls_per_s"]
        share = row(seen, "box")["share"]
        return bool(8 < ratio < 10 and share["cache"] and share["fuse"])

    wait_until(all_kept_pace, "there are nine hits to a write, and the container uses both paths")

    operations = {(each["operation"], each["path"]): each for each in seen["operations"]}
    (writes,) = row(seen, str(point))["operations"]
    assert (writes["operation"], writes["path"]) == ("write", "ring")
    assert 0 < writes["p50_us"] <= writes["p99_us"]
    assert operations["read", "cache"]["p50_us"] is None
    assert sum(seen["share"].values()) == pytest.approx(1, abs=1e-4) and seen["hit_rate"] > 0
    assert seen["dirty_bytes"] >= row(seen, str(point))["dirty_bytes"] in (0, 4096)
    assert row(seen, "box")["kind"] == "container"

    shown = ""

    def both_have_calls() -> bool:
        nonlocal shown
        shown = site.danaus("top", "--count", "2", "--interval", "0.1").stdout
        views = re.findall(rf"(?m)^{dir_pool.name} +running +\d+ +\d+%", shown)
        return len(views) == 2 and bool(re.search(r" write +ring +\d+ +[\d.]+.s", shown))

    wait_until(both_have_calls, "two views in a row have calls, and writes among them")
    assert re.search(
        rf"(?m)^{stopped.name} +stopped .*\n(.*\n)+{stopped.name} .*not running", shown
    )
    assert re.search(r" box +\d+ ", shown)
    on_terminal = site.run("script", "-qec", f"{site.command} top -n1 --interval=0.1", "/dev/null")
    assert "\x1b[H" in on_terminal.stdout and "\x1b" not in shown
    box.danaus("rm", "--force", "box")


def test_top_names_a_bandwidth_limit(dir_pool: Pool) -> None:
    point = dir_pool.mount(*EXCLUSIVE, "--bandwidth", "1M")
    assert view(dir_pool)["causes"] == []

    dir_pool.start("dd", "if=/dev/zero", f"of={point}/f", "bs=64K", "count=2000")

    assert cause_await(dir_pool, "limit") == f"{point} is held back by its --bandwidth 1M"


def test_top_names_a_full_dirty_budget(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk, "--dirty", "2M")
    point = pool.mount(*EXCLUSIVE)
    (point / "f").touch()

    with disk.frozen():
        writer = pool.start(
            "dd", "if=/dev/zero", f"of={point}/f", "bs=1M", "count=8", "conv=notrunc"
        )
        assert re.search("the dirty budget is full: [12].*M of 2M", cause_await(pool, "dirty"))
        assert "the backend's disk does not answer" in cause_await(pool, "backend")
    writer.finish()


def test_top_names_a_wedged_service_and_goes_on(dir_pool: Pool) -> None:
    with dir_pool.service_stopped():
        seen = view(dir_pool, 0.1)

    assert seen["state"] == "silent" and seen["causes"][0]["kind"] == "service"


def test_status_and_top_say_why_each_process_is_on_fuse(site: Site, dir_pool: Pool) -> None:
    point, under = dir_pool.mount(*EXCLUSIVE), (site.command, "exec", dir_pool.name, "--")
    variables = [f"{name}={value}" for name, value in site.report("env", dir_pool.name).items()]
    static = "/bin/busybox", "sh", "-c", f"echo ready; while :; do echo >{point}/static; done"
    starts = {
        "attached": under,
        "not_preloaded": (),
        "no_socket": (*under, "env", "-u", "DANAUS_SOCKET"),
        "other_ipc": ("env", *variables),
        "identity": (*under, "unshare", "--map-root-user"),
    }
    programs = {why: site.start(*way, *PYTHON, BUSY, point / why) for why, way in starts.items()}
    programs["static"] = dir_pool.start(*static)
    assert all(each.hear() == "ready" for each in programs.values())
    programs["kernel_copy"] = busy(dir_pool, "ring", point / "not_preloaded")
    wanted = {
        each.process.pid: ("ring" if why == "attached" else "fuse", why)
        for why, each in programs.items()
    }

    def listed() -> bool:
        found = {
            each["pid"]: (each["path"], each["reason"]) for each in dir_pool.status()["processes"]
        }
        print(found)
        return wanted.items() <= found.items()

    wait_until(listed, "each has its reason", 20)
    shown = site.danaus("status", dir_pool.name).stdout
    assert re.search(r"(?m)^\d+ +busybox .* fuse +it is linked statically", shown)
    for why in set(programs) - {"not_preloaded", "attached"}:
        programs[why].process.kill()
        programs[why].finish(check=False)
    pid = programs["not_preloaded"].process.pid
    assert re.match(
        rf"process {pid} \(python3\) is on FUSE.*danaus exec", cause_await(dir_pool, "fuse")
    )


def test_trace_shows_each_call_with_its_path_and_any_name_as_text(dir_pool: Pool) -> None:
    point = dir_pool.mount(*EXCLUSIVE)
    file, text = point / os.fsdecode(ODD_NAME), f"{point}/{ODD_TEXT}"
    program = dir_pool.start(*PYTHON, STEPS, file)
    pid = int(program.hear())
    tracer, plain = trace(dir_pool, "--json", f"--pid={pid}"), trace(dir_pool, "--count=2")

    def step() -> list[Any]:
        program.say("go")
        assert program.hear() == "done"
        return calls_until(tracer, "ENOENT")

    step()
    calls = step()

    assert [(call["operation"], call["served_by"], call["result"]) for call in calls[1:]] == [
        ("write", "ring", 5),
        ("pread64", "cache", 3),
        ("pread64", "cache", 4),
        ("close", "ring", 0),
        ("newfstatat", "cache", -1),
    ]
    assert {(call["pid"], call["command"]) for call in calls} == {(pid, "python3")}
    assert [call["path"] for call in calls] == [text] * 5 + [f"{text}-absent"]
    assert all(0 < call["took_us"] < 60e6 for call in calls)
    lines = plain.finish().stdout.splitlines()
    assert len(lines) == 2 and re.fullmatch(
        r"[\d:.]{15} +\d+ \S+ +\w+ +\S+  \w+ .* = \w+", lines[1]
    )

    dir_pool.kill_service()
    assert tracer.process.stderr and "again" in tracer.process.stderr.readline()
    assert step()[1]["operation"] == "write"
    tracer.process.terminate()
    tracer.finish()


def test_trace_shows_fuse_and_containers_and_costs_no_request_once_ended(dir_pool: Pool) -> None:
    point = dir_pool.mount(*EXCLUSIVE)
    box = Containers(dir_pool, dir_pool.import_image("busybox"))
    everything, boxed = trace(dir_pool, "--json"), trace(dir_pool, "--json", "--container=box")
    outside = dir_pool.site.start(*PYTHON, STEPS, point / "f")
    pid = int(outside.hear())
    outside.say("go")

    own = {"pid": pid, "served_by": "fuse", "path": f"{point}/f"}
    create, write = {"operation": "create", "result": 0}, {"operation": "write", "result": 5}
    calls_with(everything, own | create, own | write)
    box.idle("box", before="echo 1 >/tmp/g; [ -e /tmp/g-absent ] || true")
    inside = calls_with(boxed, {"operation": "write", "path": "/tmp/g", "result": 2})

    assert {call["container"] for call in inside} == {"box"}
    box.danaus("rm", "--force", "box")
    pipes, service = set(), dir_pool.service_pid
    for tracer in everything, boxed:
        pipes |= pipes_of(tracer.process.pid)
        tracer.process.kill()
        tracer.finish(check=False)
    wait_until(lambda: not pipes & pipes_of(service), "the service has seen the tracers go")

    reader = dir_pool.start(*PYTHON, BUSY.replace("os.pwrite", "#"), point / "h")
    reader.hear()
    before = dir_pool.calls()
    wait_until(lambda: dir_pool.calls(before)["cache"], "the reader has had its first hit")
    with dir_pool.service_stopped():
        faults = Path(f"/proc/{reader.process.pid}/status")
        naps = int(faults.read_text().split("voluntary_ctxt_switches:")[1].split()[0])
        wait_until(
            lambda: int(faults.read_text().split("voluntary_ctxt_switches:")[1].split()[0])
            > naps + 50,
            "hits go on without the service",
            8,
        )


def test_a_trace_that_is_not_read_delays_nobody_and_says_what_it_missed(dir_pool: Pool) -> None:
    point, tracer = dir_pool.mount(*EXCLUSIVE), trace(dir_pool)
    name = point / ("n" * 250)
    dir_pool.run(*PYTHON, "import os, sys\nfor _ in range(9000): os.path.exists(sys.argv[1])", name)
    busy(dir_pool, "ring", point / "f")

    while "pwrite64" not in tracer.hear():
        pass

    assert tracer.process.stderr and "too fast" in tracer.process.stderr.readline()


def test_an_interrupt_ends_a_stalled_trace_and_a_waiting_top(dir_pool: Pool) -> None:
    site, point, tracer = dir_pool.site, dir_pool.mount(*EXCLUSIVE), trace(dir_pool)
    top = site.start(site.command, "top", dir_pool.name, "--json", "--interval=0.1")
    top.hear()
    dir_pool.run(*PYTHON, "import os\nfor _ in range(9000): os.path.exists('absent')", cwd=point)
    service = dir_pool.service_pid

    os.kill(service, signal.SIGSTOP)
    try:
        for watcher in tracer, top:
            watcher.process.terminate()
            assert watcher.process.wait(5) == 0
    finally:
        os.kill(service, signal.SIGCONT)


def test_metrics_are_accepted_by_promtool_and_count_what_happened(
    site: Site, dir_backend: Backend
) -> None:
    pool, other = Pool(site, dir_backend), Pool(site, dir_backend)
    point = pool.mount(*EXCLUSIVE, "--iops=5000", at=site.mkdir('a"b\\c\nd'))
    site.danaus("pool", "stop", other.name)
    program = pool.start(*PYTHON, STEPS, point / "f")
    for _ in range(3):
        program.say("go")
    program.say("")
    program.finish()
    ours = f'pool="{pool.name}"'
    mount = rf'{ours},container="{site.dir}/a\"b\\c\nd",path="ring"'
    written = f"danaus_written_bytes_total{{{mount}}}"
    # A request is counted after its reply.
    wait_until(lambda: samples(site.danaus("metrics").stdout).get(written) == 15, "all is counted")

    text = site.danaus("metrics").stdout
    checker = site.start("promtool", "check", "metrics")
    checker.say(text)
    assert checker.finish().stderr == ""
    found = samples(text)
    assert (
        found[f"danaus_pool_up{{{ours}}}"] == 1 != found[f'danaus_pool_up{{pool="{other.name}"}}']
    )
    assert found[f'danaus_requests_total{{{mount},operation="write"}}'] == 3
    assert found[f'danaus_hits_total{{{ours},container="(other)",operation="read"}}'] == 6
    assert found[f'danaus_calls_total{{{ours},path="cache"}}'] == pool.calls()["cache"]
    assert other.name not in site.danaus("metrics", pool.name).stdout

    writes = (
        f'danaus_request_duration_seconds_bucket{{{ours},path="ring",operation="write",le="+Inf"}}'
    )
    pool.umount(point)
    assert found[writes] == samples(site.danaus("metrics").stdout)[writes] == 3


def test_metrics_are_served_beside_a_client_that_says_nothing(site: Site, dir_pool: Pool) -> None:
    server = site.start(site.command, "metrics", "--listen", "127.0.0.1:0")
    assert server.process.stderr
    url = server.process.stderr.readline().split()[-1]
    port = int(url.split(":")[2].split("/")[0])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    with socket.create_connection(("127.0.0.1", port)), opener.open(url, timeout=30) as page:
        assert samples(page.read().decode())[f'danaus_pool_up{{pool="{dir_pool.name}"}}'] == 1
        assert page.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    for request, code in (url + "x", 404), (urllib.request.Request(url, method="PUT"), 405):
        with pytest.raises(urllib.error.HTTPError, match=str(code)):
            opener.open(request, timeout=30)
    taken = site.danaus("metrics", "--listen", f":{port}", check=False)
    assert taken.returncode == 1 and "already in use" in taken.stderr
    server.process.terminate()
    server.finish()
    site.refused(2, "write HOST:PORT", "metrics", "--listen", "9567")
    for command in "metrics", "top", "trace", "doctor":
        site.refused(1, "no pool", command, "none")
