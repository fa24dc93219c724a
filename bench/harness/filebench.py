"""Runs a profile of bench/profiles, with Filebench or with the built-in runner.

Both print the same few lines, and count every operation in a tally that can be read at any moment.
So an interval is the harness's to choose, and leaves out the making of the files.
"""

import argparse
import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .job import Job, Moment, started
from .latency import Histogram
from .testbed import PATIENCE_S, ROOT, Failure

TARGETS = ["bench-stopwatch", "bench-workload"]
PROFILES = ROOT / "bench/profiles"
BUILT_IN = "built-in"
SETTING = re.compile(r"^set \$(\w+)=([^\s(]+) *(?:# paper: (\S+))?$", re.MULTILINE)
SUMMARY = re.compile(r"IO Summary: +(\d+) ops ([\d.]+) ops/s .* ([\d.]+)mb/s")
# A Filebench that is not installed cannot find its plug-ins, which no profile needs.
COMPLAINT = re.compile(r"\b[Ff]ail(?!ed to open cvar)|NO VALID")
# How long before a run's end its interval ends, so that its processes are still there to examine.
MARGIN_S = 0.05
SET_UP_PATIENCE_S = 3600
ENDLESS_S = 1000000

Hook = Callable[[], object]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--filebench",
        metavar="PROGRAM",
        help=f"Filebench, or {BUILT_IN} (default: filebench if it is on PATH, else {BUILT_IN})",
    )
    parser.add_argument(
        "--scale",
        choices=("default", "paper"),
        default="default",
        help="the workloads' sizes: for two cores, or the paper's",
    )


def quantity(text: str) -> int:
    unit = "_kmg".find(text[-1])
    return int(text[:-1]) << (10 * unit) if unit > 0 else int(text)


@dataclass(frozen=True)
class Profile:
    name: str
    text: str
    settings: dict[str, int]

    @staticmethod
    def load(name: str, scale: str = "default", **overrides: int | str) -> "Profile":
        """An override names one of the profile's variables, such as threads, files or size."""
        text = (PROFILES / f"{name}.f").read_text()
        settings = {
            variable: quantity(paper if paper and scale == "paper" else value)
            for variable, value, paper in SETTING.findall(text)
            if variable != "dir"
        }
        for variable, value in overrides.items():
            if variable not in settings:
                raise Failure(f"the {name} profile has no ${variable}")
            settings[variable] = quantity(str(value))
        if "names" in settings:
            settings["names"] = 4 * settings["files"]
        if "transfers" in settings:
            settings["transfers"] = max(settings["size"] // settings["transfer"], 1)
        return Profile(name, text, settings)

    @property
    def dataset_bytes(self) -> int:
        return self.settings["files"] * self.settings["size"]

    def script(self, directory: Path, seconds: int, prepared: bool = False) -> str:
        """It makes its files, says so, and waits for the end of its input before it runs.

        If they are prepared, it mends only those that are missing or have another size.
        """
        # Filebench hands the path to a shell, unquoted, to remove the files of an earlier run.
        if not re.fullmatch(r"/[\w./-]+", str(directory), re.ASCII):
            raise Failure(f"Filebench needs a path of letters, digits and ./_-, not {directory}")
        values = {**self.settings, "dir": f'"{directory}"', "seconds": seconds}
        text = SETTING.sub(lambda found: f"set ${found[1]}={values[found[1]]}", self.text)
        if prepared:
            text = re.sub(r"(?m)^define fileset .*", r"\g<0>, reuse", text)
        gate = 'create files\necho "Files are ready"\nsystem "read line"\n'
        return text.replace("\nrun ", f"\n{gate}run ")


@dataclass(frozen=True)
class Result:
    began: float
    ended: float
    histogram: Histogram
    bytes: int = 0

    @staticmethod
    def between(first: Moment, last: Moment, bytes_each: float = 0) -> "Result":
        histogram = last.histogram.since(first.histogram)
        return Result(first.time, last.time, histogram, round(bytes_each * histogram.total))

    @property
    def seconds(self) -> float:
        return self.ended - self.began

    @property
    def operations(self) -> int:
        return self.histogram.total

    @property
    def p50_us(self) -> float:
        return self.histogram.percentile_us(50)

    @property
    def p99_us(self) -> float:
        return self.histogram.percentile_us(99)


def merge(results: Sequence[Result]) -> Result:
    """Of runs side by side. Their intervals may be a little apart, so it has their mean."""
    began = sum(result.began for result in results) / len(results)
    ended = sum(result.ended for result in results) / len(results)
    histogram = Histogram.merged(result.histogram for result in results)
    return Result(began, ended, histogram, sum(result.bytes for result in results))


def release(job: Job) -> None:
    """Returns when the threads have started."""
    job.close_input()
    job.expect("Running...", PATIENCE_S)


def complaints_check(job: Job) -> None:
    """Filebench reports some failed calls and goes on, and its status is 0 after others."""
    if COMPLAINT.search(job.output):
        raise job.failure("failed")


def finish(job: Job) -> float:
    """Checks the tally against the runner's own count. Returns the bytes of an operation."""
    try:
        status = job.process.wait(PATIENCE_S)
    except subprocess.TimeoutExpired:
        raise job.failure("did not end") from None
    complaints_check(job)
    if status or not (summary := SUMMARY.search(job.output)):
        raise job.failure("failed")
    counted, rate, mib_per_s = int(summary[1]), float(summary[2]), float(summary[3])
    tallied = job.moment().histogram.total
    # Filebench's threads run a little before it starts to count, and a little after.
    if not counted <= tallied <= 1.5 * counted + 2000:
        raise job.failure(f"counted {counted} operations, but {tallied} were timed")
    return mib_per_s * 2**20 / rate if rate else 0


@dataclass(frozen=True)
class Runner:
    name: str
    argv: tuple[str, ...]

    @staticmethod
    def choose(options: argparse.Namespace) -> "Runner":
        """From --filebench and --build."""
        program = shutil.which(options.filebench or "filebench")
        if options.filebench == BUILT_IN or not (program or options.filebench):
            return Runner(BUILT_IN, (str(options.build / "bench/bench-workload"),))
        if not program:
            raise Failure(f"{options.filebench} is not a program; name Filebench, or {BUILT_IN}")
        usage = subprocess.run([program, "-h"], capture_output=True, text=True, check=False)
        version = re.search(r"Filebench version (\d\S*)", usage.stdout + usage.stderr, re.I)
        if not version:
            raise Failure(f"{program} is not Filebench 1.5: its -h gives no version")
        # The prefix may have set LD_PRELOAD. Filebench's processes share pointers, hence setarch.
        preload = 'LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$0" exec "$@"'
        stopwatch = str(options.build / "bench/libbench-stopwatch.so")
        argv = ("setarch", "-R", "sh", "-c", preload, stopwatch, os.path.abspath(program), "-f")
        return Runner(f"Filebench {version[1]}", argv)

    @contextmanager
    def job(
        self,
        profile: Profile,
        directory: Path,
        seconds: int,
        prefix: Sequence[object] = (),
        prepared: bool = False,
    ) -> Iterator[Job]:
        """Gives a job that has made its files and awaits release. Leaving ends it."""
        title = f"{profile.name} ({self.name}) in {directory}"
        with started(title, prefix, self.argv, profile.script(directory, seconds, prepared)) as job:
            job.expect("Files are ready", SET_UP_PATIENCE_S)
            yield job

    @contextmanager
    def endless(
        self, profile: Profile, directory: Path, prefix: Sequence[object] = ()
    ) -> Iterator[Job]:
        """Gives a running job, between any two moments of which there is a Result."""
        with self.job(profile, directory, ENDLESS_S, prefix) as job:
            release(job)
            yield job
            complaints_check(job)

    def prepare(self, profile: Profile, directory: Path, prefix: Sequence[object] = ()) -> None:
        """Only makes the files, for runs that are told so."""
        with self.job(profile, directory, 1, prefix):
            pass

    def run(
        self,
        profile: Profile,
        directory: Path,
        seconds: float,
        prefix: Sequence[object] = (),
        *,
        prepared: bool = False,
        warm_up_s: float = 0,
        ready: Hook | None = None,
        begin: Hook | None = None,
        end: Hook | None = None,
    ) -> Result:
        """Calls ready once the files are made, and begin and end at the interval's edges.

        Several may run at once. The files stay, until the next run in that directory.
        """
        length = math.ceil(warm_up_s + seconds)
        with self.job(profile, directory, length, prefix, prepared) as job:
            if ready:
                ready()
            release(job)
            deadline = time.monotonic() + min(warm_up_s + seconds, length - MARGIN_S)
            time.sleep(warm_up_s)
            if begin:
                begin()
            first = job.moment()
            time.sleep(max(deadline - time.monotonic(), 0))
            job.operations_await(first.histogram.total + 1)
            last = job.moment()
            if end:
                end()
            return Result.between(first, last, finish(job))
