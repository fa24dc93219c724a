"""bench/run isolation, and its instruments. No test here judges a timing."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import BUILD, PYTHON, SOURCE, Cluster, Site, wait_until

LONG = bool(os.environ.get("DANAUS_LONG"))
BENCH = (PYTHON[0], SOURCE / "bench/run", "isolation", "--build", BUILD)
BUILT = {"DANAUS_BENCH_BUILT": "1"}
CORE = max(os.sched_getaffinity(0))


@pytest.mark.timeout_s(600)
def test_isolation_measures_each_system_beside_each_neighbour(site: Site, cluster: Cluster) -> None:
    systems = ["danaus", "disk", *(["ceph-fuse", "ext4", "processor"] if LONG else [])]
    neighbours = ["webserver", "sysbench", *(["random-io"] if LONG else [])]
    scratch = site.mkdir("scratch")
    result = site.run(
        *(*BENCH, "--json", "--filebench", "built-in", "--seconds", "0.05", "--repeats", "2"),
        *("--systems", ",".join(systems), "--neighbours", ",".join(neighbours)),
        *("--ceph-conf", cluster.conf, "--ceph-id", "tenant", "--ceph-path", "/tenant"),
        *("--scratch", scratch, "--files", "20", "--threads", "2"),
        env=BUILT,
    )
    found = json.loads(result.stdout)

    assert (found["runner"], found["files"], found["threads"]) == ("built-in", 20, 2)
    assert found["pool_cpus"] != found["neighbour_cpus"] == str(CORE)
    assert list(found["systems"]) == ["idle", *systems]
    for system in systems:
        beside = found["systems"][system]["beside"]
        assert list(beside) == ["alone", *neighbours]
        for neighbour in neighbours:
            rates = (beside[name]["samples"]["operations_per_s"] for name in (neighbour, "alone"))
            first, second = (noisy / quiet for noisy, quiet in zip(*rates, strict=True))
            change = beside[neighbour]["throughput_change_percent"]["median"]
            assert change == pytest.approx(100 * ((first + second) / 2 - 1))
            if system == "danaus":
                assert beside[neighbour]["throughput_verdict"].startswith("met") == (change > -10)
        assert len(found["systems"][system]["detour"]["samples"]["lost_percent"]) == 2
    if not found["blindness"]:
        danaus = found["systems"]["danaus"]
        assert "bench-workload" in danaus["beside"]["alone"]["pool_core"]["ours"]
        assert danaus["neighbour_core"]["ours"] == {}
    assert not list(scratch.iterdir())
    assert not site.processes()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (f"--pool-cpus {CORE} --neighbour-cpus {CORE}", "may share none"),
        (f"--cluster-cpus {CORE}", "may not have a core of the neighbour's"),
        ("--systems danaus,xfs", "must be among danaus,ceph-fuse,ext4,processor,disk"),
        ("--cluster-storage disk --ceph-conf /etc/passwd", "is for the throwaway cluster"),
    ],
)
def test_isolation_refuses_a_setting_that_makes_no_sense(
    site: Site, flags: str, complaint: str
) -> None:
    result = site.run(*BENCH, *flags.split(), env=BUILT, check=False)

    assert result.returncode and complaint in result.stderr


def test_watch_charges_a_process_with_its_time_on_the_core(site: Site) -> None:
    watch = site.start(BUILD / "bench/bench-watch", str(CORE))
    assert watch.hear() == "watching"
    spin = "import os, time\nwhile time.process_time() < 0.1: pass\nprint(os.getpid())"
    elsewhere = str(min(os.sched_getaffinity(0)))
    here = site.run("taskset", "-c", str(CORE), *PYTHON, spin).stdout.strip()
    there = site.run("taskset", "-c", elsewhere, *PYTHON, spin).stdout.strip()
    ran_ns = dict(line.split() for line in watch.finish().stdout.splitlines())

    # Each may have been on any core until taskset moved it.
    assert int(ran_ns[here]) > 50_000_000
    assert int(ran_ns.get(there, 0)) < int(ran_ns[here])


def test_detour_sees_the_time_that_it_did_not_run(site: Site) -> None:
    detour = site.start(BUILD / "bench/bench-detour", "1")
    pid = detour.process.pid
    ran = Path(f"/proc/{pid}/stat")
    wait_until(
        lambda: int((fields := ran.read_text().split())[13]) >= 2 or fields[2] == "Z",
        "it has reached its loop",
    )
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: ran.read_text().split()[2] in "TZ", "it has stopped")
    stopped = ran.read_text().split()[2] == "T"
    site.run("sleep", "0.2")
    os.kill(pid, signal.SIGCONT)
    gaps = json.loads(detour.finish().stdout)

    assert not stopped or gaps["longest_us"] >= 200_000
    assert 0 < gaps["lost_percent"] <= 100 and gaps["gaps_per_s"] > 0
