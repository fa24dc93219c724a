"""What a noisy neighbour on other cores costs Fileserver, and what Fileserver takes from it."""

import argparse
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import cores, filebench, neighbours, testbed
from .filebench import Result
from .isolation_report import ALONE, Findings, Turn, report
from .job import Job, started
from .neighbours import Neighbour
from .testbed import Failure, Testbed, command, cpu_list, say

CONTROLS = ("processor", "disk")
SYSTEMS = ("danaus", "ceph-fuse", "ext4", *CONTROLS)
TARGETS = [*filebench.TARGETS, "bench-control", "bench-detour", "bench-watch"]
MEMORY = Path("/dev/shm")
MEMORY_LEAST = 512 << 20
CACHE_BYTES = {"default": 512 << 20, "paper": 5 << 30}
# In turns. The first outlasts, by default, the age at which a client starts to write back.
WARM_UP, SETTLING, DETOUR, CONTROL_TURN = 4, 0.1, 0.3, 0.3


def names_among(known: tuple[str, ...]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if not set(text.split(",")) <= set(known):
            raise argparse.ArgumentTypeError(f"must be among {','.join(known)}, not '{text}'")
        return list(dict.fromkeys(text.split(",")))

    return names


def add_options(parser: argparse.ArgumentParser) -> None:
    testbed.add_comparison_options(parser)
    filebench.add_options(parser)
    parser.set_defaults(seconds=1.5, repeats=6)
    for flag in "--files", "--threads":
        parser.add_argument(flag, type=testbed.count, help="Fileserver's (default: by --scale)")
    for flag, known in ("--systems", SYSTEMS), ("--neighbours", neighbours.NAMES):
        parser.add_argument(
            flag,
            type=names_among(known),
            default=list(known),
            metavar="LIST",
            help=f"some of {','.join(known)} (default: all)",
        )
    for flag, default in ("--pool-cpus", "first"), ("--neighbour-cpus", "last other"):
        parser.add_argument(
            flag, type=testbed.cpu_set, metavar="LIST", help=f"(default: the {default} core)"
        )
    parser.add_argument(
        "--cluster-storage",
        choices=("memory", "disk"),
        help="where the throwaway cluster keeps its data: in memory, as the paper's does "
        "(the default), or on the neighbours' disk",
    )


def cores_choose(options: argparse.Namespace) -> tuple[set[int], set[int]]:
    allowed = os.sched_getaffinity(0)
    ours = options.pool_cpus or set(sorted(allowed - (options.neighbour_cpus or set()))[:1])
    theirs = options.neighbour_cpus or set(sorted(allowed - ours)[-1:])
    if not ours or not theirs or ours & theirs:
        raise Failure("the pool and its neighbour need a core each, and may share none")
    if theirs & (options.cluster_cpus or set()):
        raise Failure("--cluster-cpus may not have a core of the neighbour's")
    return ours, theirs


def memory_check() -> None:
    """A cluster in memory grows with all that is written, deleted or not."""
    available = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) << 10
    if min(available, shutil.disk_usage(MEMORY).free) < MEMORY_LEAST:
        raise Failure(f"the cluster is filling {MEMORY}; use --cluster-storage disk")


@dataclass
class Experiment:
    bed: Testbed
    options: argparse.Namespace
    runner: filebench.Runner
    profile: filebench.Profile
    our_cpus: set[int]
    their_cpus: set[int]
    neighbours: dict[str, Neighbour]
    can_watch: bool

    def mount(self, system: str) -> tuple[Path, list[object]]:
        """Gives a folder, and the prefix of a program that uses it. Clients get equal caches."""
        bed, cache = self.bed, CACHE_BYTES[self.options.scale]
        pinned: list[object] = ["taskset", "-c", cpu_list(self.our_cpus)]
        if system == "danaus":
            pool = bed.create_pool("--cpus", cpu_list(self.our_cpus), "--cache", cache)
            root = bed.mount_point(system)
            flags = ("--path", system, "--consistency", "exclusive")
            command(bed.danaus, "mount", pool.name, root, *flags)
            return root, pool.exec_prefix
        if system == "ceph-fuse":
            sizes = (f"--client_oc_size={cache}", f"--client_oc_max_dirty={cache // 2}")
            root = bed.mount_ceph_fuse(*sizes, prefix=pinned).root / system
            root.mkdir()
            return root, pinned
        bed.defer(lambda: command("rm", "-rf", "--one-file-system", bed.scratch / system))
        return bed.folder(system), pinned

    @contextmanager
    def running(self, system: str) -> Iterator[Job]:
        with self.bed.scope(), ExitStack() as stack:
            root, prefix = self.mount(system)
            if system in CONTROLS:
                argv = [self.options.build / "bench/bench-control", system]
                argv += [root / "file"] if system == "disk" else []
                job = stack.enter_context(started(f"the {system} control", prefix, argv))
                job.expect("Running...", testbed.PATIENCE_S)
            else:
                job = stack.enter_context(self.runner.endless(self.profile, root, prefix))
            yield job

    @contextmanager
    def watching(self, cpus: set[int], uses: list[cores.Use]) -> Iterator[None]:
        if not self.can_watch:
            yield
            return
        # Everything that the testbed starts has its folder in its environment.
        with cores.watched(self.options.build, cpus, str(self.bed.scratch)) as use:
            yield
        uses.append(use)

    def detour(self, findings: Findings, seconds: float) -> None:
        gaps = cores.detour(self.options.build, min(self.their_cpus), max(seconds, 0.001))
        findings.detours.append(gaps)

    def turn(self, job: Job, name: str, seconds: float, findings: Findings) -> None:
        with ExitStack() as stack:
            if name != ALONE:
                stack.enter_context(self.neighbours[name].turn())
            time.sleep(SETTLING * seconds)
            if name == ALONE:
                stack.enter_context(self.watching(self.their_cpus, findings.their_core))
            stack.enter_context(
                self.watching(self.our_cpus, findings.our_core.setdefault(name, []))
            )
            ours, theirs = cores.ticks(self.our_cpus), cores.ticks(self.their_cpus)
            first = job.moment()
            time.sleep(seconds)
            job.operations_await(first.histogram.total + 1)  # A stall lengthens the turn.
            result = Result.between(first, job.moment())
            busy = cores.ticks_percent(self.their_cpus, theirs, cores.BUSY)
            stolen = cores.ticks_percent(self.our_cpus, ours, cores.STOLEN)
        job.check_running()
        findings.turns.setdefault(name, []).append(Turn.of(result, busy, stolen))

    def measure(self, system: str) -> Findings:
        """Each round starts one turn further on, so that no neighbour keeps a rhythm's place."""
        findings, names = Findings(), [ALONE, *self.neighbours]
        seconds = self.options.seconds * (CONTROL_TURN if system in CONTROLS else 1)
        with self.running(system) as job:
            time.sleep(0 if system in CONTROLS else WARM_UP * seconds)
            for done in range(self.options.repeats):
                say(f"{system}: round {done + 1} of {self.options.repeats}")
                first = done % len(names)
                for name in names[first:] + names[:first]:
                    self.turn(job, name, seconds, findings)
                    if self.options.cluster_storage == "memory":
                        memory_check()
                self.detour(findings, DETOUR * seconds)
        return findings

    def measure_idle(self) -> Findings:
        findings = Findings()
        for _ in range(self.options.repeats):
            with self.watching(self.their_cpus, findings.their_core):
                time.sleep(DETOUR * self.options.seconds)
            self.detour(findings, DETOUR * self.options.seconds)
        return findings


def cluster_start(bed: Testbed, options: argparse.Namespace) -> str:
    """Returns what the report says of it. Its daemons inherit this process's cores."""
    if not {"danaus", "ceph-fuse"} & set(options.systems):
        return "none"
    if options.ceph_conf:
        bed.start_cluster()
        return "given by --ceph-conf, and not pinned"
    options.cluster_storage = options.cluster_storage or "memory"
    if options.cluster_storage == "memory":
        memory_check()
    bed.start_cluster(MEMORY if options.cluster_storage == "memory" else None)
    where = "in memory" if options.cluster_storage == "memory" else "on the neighbours' disk"
    return f"{where}, on core {cpu_list(options.cluster_cpus or os.sched_getaffinity(0))}"


def run(options: argparse.Namespace) -> None:
    our_cpus, their_cpus = cores_choose(options)
    if options.ceph_conf and options.cluster_storage:
        raise Failure("--cluster-storage is for the throwaway cluster, not that of --ceph-conf")
    testbed.scratch_check(options.scratch, ext4="ext4" in options.systems)
    runner = filebench.Runner.choose(options)
    sizes = {name: value for name in ("files", "threads") if (value := getattr(options, name))}
    profile = filebench.Profile.load("fileserver", options.scale, **sizes)
    packages = testbed.ROOT / "scripts/lib/packages.sh"
    command("bash", "-c", '. "$0" && packages_install isolation', packages, timeout_s=None)
    testbed.build(options.build, [] if "danaus" in options.systems else TARGETS)
    blindness = cores.blindness(options.build, min(their_cpus))
    with testbed.testbed(options) as bed, ExitStack() as stack:
        os.sched_setaffinity(0, our_cpus)
        setting = {
            "runner": runner.name,
            "scale": options.scale,
            **{name: profile.settings[name] for name in ("files", "size", "threads")},
            "consistency": "exclusive",
            "pool_cpus": cpu_list(our_cpus),
            "neighbour_cpus": cpu_list(their_cpus),
            "cluster": cluster_start(bed, options),
            "seconds": options.seconds,
            "rounds": options.repeats,
            "blindness": blindness,
        }
        say("starting the neighbours")
        noisy = {
            name: stack.enter_context(neighbours.prepared(name, bed, runner, their_cpus))
            for name in options.neighbours
        }
        command("sync", "--file-system", bed.scratch)
        experiment = Experiment(
            bed, options, runner, profile, our_cpus, their_cpus, noisy, not blindness
        )
        findings = {"idle": experiment.measure_idle()}
        for system in options.systems:
            findings[system] = experiment.measure(system)
    report(setting, findings, options.json)
