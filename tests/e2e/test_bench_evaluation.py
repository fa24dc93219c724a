"""bench/run's evaluation, at the smallest sizes. No test here judges a timing."""

import json
import os
import re
import shutil
from pathlib import Path
from statistics import median
from typing import Any
from xml.etree import ElementTree

import pytest

from harness import BUILD, PYTHON, SOURCE, Cluster, Disk, Site, host

BENCH = (PYTHON[0], SOURCE / "bench/run", "--build", BUILD)
BUILT = {"DANAUS_BENCH_BUILT": "1"}
CORE = max(os.sched_getaffinity(0))


def evaluate(site: Site, scratch: Path, flags: str, status: int = 0, **env: str) -> tuple[Any, str]:
    """Returns the results and the progress. The files are in the site's folder "out"."""
    before = set(scratch.iterdir())
    common = "--json --filebench built-in --seconds 0.004 --output out"
    words = *BENCH, "--scratch", scratch, *common.split(), *flags.split()
    result = site.run(*words, env=BUILT | env, check=False)

    assert result.returncode == status, result.stderr
    assert set(scratch.iterdir()) == before
    assert not site.processes()
    assert result.stdout == (site.dir / "out/results.json").read_text()
    return json.loads(result.stdout), result.stderr


def stand_in(site: Site, program: str, script: str) -> str:
    """Returns a PATH on which the script runs before the program."""
    file = site.mkdir() / program
    file.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which(program)} "$@"\n')
    file.chmod(0o755)
    return f"{file.parent}:{os.environ['PATH']}"


def words_in(plot: Path) -> str:
    return " ".join(ElementTree.parse(plot).getroot().itertext())


def rates(samples: list[Any]) -> list[float]:
    return [sample["amount"] / sample["seconds"] for sample in samples]


def test_systems_take_turns_and_are_judged_against_the_best_peer(
    site: Site, cluster: Cluster
) -> None:
    site.cluster = cluster
    found, progress = evaluate(
        site,
        site.mkdir("scratch"),
        "--quick --repeats 2 --parts single --workloads create --systems danaus FP K/K"
        f" --ceph-conf {cluster.conf} --ceph-id tenant --ceph-path /tenant",
    )
    (trial,) = found["trials"]
    danaus, peer = trial["cells"]["danaus"], trial["cells"]["FP"]
    tables = (site.dir / "out/results.md").read_text()
    turns = re.findall(r"(?m)^  (danaus|FP) +sample", progress)

    assert turns == ["danaus", "FP", "FP", "danaus"]
    assert ("K/K" in trial["cells"]) != bool(found["systems"]["K/K"]["obstacle"])
    assert list(peer["probes"]) == ["free", "pinned"] and not danaus["probes"]
    assert rates([peer["probes"][peer["placement"]]]) == [max(rates([*peer["probes"].values()]))]
    for cell in danaus, peer:
        rate = cell["estimates"]["rate"]
        assert rate["low"] <= rate["median"] == median(rates(cell["samples"])) <= rate["high"]
        assert cell["estimates"]["cpu_us"]["median"] > 0 < cell["estimates"]["p99_us"]["median"]
    ratio = median(rates(danaus["samples"])) / median(rates(peer["samples"]))
    verdict = "met" if ratio >= 5 else "missed"
    assert re.search(rf"\| FP \(shared\) .* 5x best peer \| {verdict}", tables)
    assert "create / FP" in words_in(site.dir / "out/targets.svg")

    again = site.run(*BENCH, "--render", "out/results.json", "--output", "again")
    assert again.stdout == tables
    assert site.run("diff", "-r", "out", "again", check=False).stdout.split()[-1] == "results.json"


def test_series_and_costs_have_the_points_asked_for(site: Site, disk: Disk) -> None:
    found, _ = evaluate(
        site,
        disk.root,
        "--brief --parts scale-out scale-up costs --workloads seqread fileread"
        " --systems overlayfs --pools 2 --clones 3 --shrink 64",
    )
    points = [(trial["workload"], trial["pools"], trial["clones"]) for trial in found["trials"]]
    (cloned,) = found["trials"][0]["cells"]["overlayfs"]["samples"]

    assert points == [("fileread", 1, 3), ("seqread", 2, 1)]
    assert cloned["amount"] == 3
    assert found["run"]["complete"] and found["run"]["plan"]["name"] == "brief"
    assert found["costs"]["overlayfs"]["clone_start_ms"] > 0
    assert "Scale-up: Fileread" in words_in(site.dir / "out/fileread-clones.svg")
    assert "Scale-out: Seqread" in words_in(site.dir / "out/seqread-pools.svg")


def test_programs_get_the_cores_cgroup_and_size_asked_for(site: Site, disk: Disk) -> None:
    seen = site.dir / "seen"
    path = stand_in(site, "tar", f"cat /proc/self/status /proc/self/cgroup >>{seen}")
    found, _ = evaluate(
        site,
        disk.root,
        f"--parts single --workloads untar --systems ext4 --repeats 1 --cpus {CORE}"
        " --scale paper --shrink 1000",
        PATH=path,
    )
    (sample,) = found["trials"][0]["cells"]["ext4"]["samples"]
    cgroup = re.search(r"/(danaus-bench-.*)", seen.read_text())

    assert f"Cpus_allowed_list:\t{CORE}\n" in seen.read_text()
    assert cgroup and not host.cgroups_named(cgroup[1])
    assert sample["amount"] == 10 and sample["durable_seconds"] > sample["seconds"]
    assert found["run"]["plan"]["sizes"]["cold_mib"] == 8


def test_a_system_that_fails_loses_only_its_cell(site: Site, disk: Disk) -> None:
    trouble = '[ "$(stat -fc %T "$2")" != overlayfs ] || { echo no room; exit 3; }'
    flags = "--parts single --workloads untar --systems ext4 overlayfs --repeats 2 --shrink 5000"
    found, _ = evaluate(site, disk.root, flags, status=1, PATH=stand_in(site, "tar", trouble))
    cells = found["trials"][0]["cells"]

    assert "no room" in cells["overlayfs"]["failure"] and not cells["overlayfs"]["estimates"]
    assert len(cells["ext4"]["samples"]) == 2
    assert re.search(
        r"\| overlayfs .* failed: .*no room", (site.dir / "out/results.md").read_text()
    )


def test_a_hang_is_killed_and_no_trial_starts_after_the_minutes(site: Site, disk: Disk) -> None:
    flags = "--parts single --workloads untar create --systems ext4 --shrink 5000"
    flags += " --limit 0.3 --minutes 0.001"
    path = stand_in(site, "tar", "sleep 1000")
    found, progress = evaluate(site, disk.root, flags, status=1, PATH=path)
    (trial,) = found["trials"]

    assert "killed after 0.3 s" in trial["cells"]["ext4"]["failure"]
    assert not found["run"]["complete"] and "out of time before [2/2] create" in progress


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--workloads stat --parts scale-up", "none of these workloads has such a part"),
        ("--systems ext4 --scratch /dev/shm", "name a folder on ext4 with --scratch"),
        ("--cgroup-parent /no/such", "/no/such; run as root, or name another"),
        ("--render /etc/passwd", "is not the results of bench/run"),
        ("--output .", "has the results of another run"),
        ("--quick --brief", "not allowed with"),
    ],
)
def test_a_setting_that_makes_no_sense_is_refused(site: Site, flags: str, complaint: str) -> None:
    (site.dir / "results.json").touch()
    result = site.run(*BENCH, *flags.split(), env=BUILT, check=False)

    assert result.returncode and complaint in result.stderr
