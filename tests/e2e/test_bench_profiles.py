"""The profiles of bench/profiles, the built-in runner, and the stopwatch that times Filebench."""

import json
import re
from pathlib import Path
from typing import Any

import pytest

from harness import BUILD, PYTHON, SOURCE, Site

RUNNER = BUILD / "bench/bench-workload"
FILESET = 'define fileset name=set, path="{dir}", entries=4, dirwidth=2, dirgamma=0, size=2500, '
FILESET += "prealloc=50"
THREAD = "define process name=p {{ thread name=t {{\n{steps}\n}} }}"
STAT = "flowop statfile name=s, filesetname=set"


def profile_write(site: Site, *lines: str) -> Path:
    path = site.dir / "profile.f"
    path.write_text("\n".join(lines).replace("{dir}", str(site.dir)) + "\n")
    return path


def in_harness(site: Site, program: str) -> Any:
    """Runs Python beside the benchmarks' package, which has the same name as ours."""
    preamble = f"""
import argparse, json, sys
sys.dont_write_bytecode = True
sys.path.insert(0, {str(SOURCE / "bench")!r})
from pathlib import Path
from harness import filebench, job, latency
build, folder = Path({str(BUILD)!r}), Path({str(site.dir)!r})
def runner(choice):
    return filebench.Runner.choose(argparse.Namespace(filebench=choice, build=build))
"""
    return json.loads(site.run(*PYTHON, preamble + program).stdout)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("eventgen rate=10", "unknown statement 'eventgen'"),
        ("set mode quit firstdone", "unknown statement 'set mode'"),
        ("define file name=f", "unknown statement 'define file'"),
        ("define fileset name=f, paralloc", "unknown attribute 'paralloc' of fileset"),
        ("define fileset name=f, entries=2", "a fileset needs name, path, entries, dirwidth"),
        ("define fileset dirgamma=1500", "expected a number from 0 to 0"),
        (FILESET.replace("=set", "=.."), "'..' cannot be a fileset's name"),
        (FILESET, "fileset 'set' is defined twice"),
        ("define flowop name=f { flowop hog value=1 }", "unknown flowop 'hog'"),
        ("define flowop name=f { flowop f name=g }", "unknown flowop 'f'"),
        ("define flowop name=f { flowop read fd=1, random }", "unknown attribute 'random' of read"),
        ("define flowop name=f { flowop read fd=1 }", "read needs iosize"),
        ("define flowop name=f { flowop statfile filesetname=x }", "there is no fileset 'x'"),
        ("define process instances=2", "expected a number from 1 to 1, not '2'"),
        ("define fileset size=$size", "$size is not set"),
        ("define fileset size=1x", "not '1x'"),
        ("define fileset size=17179869185g", "not '17179869185g'"),
        ("set $size=randvar(type=uniform)", "expected 'gamma', not 'uniform'"),
        ("set $size=1 set $size=2", "$size is set twice"),
        ('echo "unending', "the quotation does not end"),
        ("run 1", "there is no process to run"),
    ],
)
def test_runner_refuses_what_it_does_not_know_before_it_does_anything(
    site: Site, line: str, complaint: str
) -> None:
    lines = "# A comment.", FILESET, "create files", line, THREAD.format(steps=STAT), "run 1"
    result = site.run(RUNNER, profile_write(site, *lines), check=False)

    assert result.returncode == 2
    assert re.search(rf"profile.f, line 4: .*{re.escape(complaint)}", result.stderr)
    assert not (site.dir / "set").exists()


def test_runner_makes_the_calls_of_each_step_and_stops_at_one_that_cannot_be_done(
    site: Site,
) -> None:
    steps = """
        flowop createfile name=a, fd=1, filesetname=set
        flowop writewholefile name=b, fd=1, iosize=1k
        flowop twice name=c, iters=2
        flowop appendfilerand name=d, fd=1, iosize=1
        flowop readwholefile name=e, fd=1, iosize=2k
        flowop read name=f, fd=1, iosize=7, iters=2
        flowop closefile name=g, fd=1
        flowop deletefile name=h, filesetname=set
        flowop statfile name=i, filesetname=set
        flowop deletefile name=j, filesetname=set, iters=3"""
    twice = "define flowop name=twice { flowop write fd=1, iosize=10 flowop fsync fd=1 }"
    profile = profile_write(site, FILESET, twice, THREAD.format(steps=steps), "run 100")
    calls = "openat,read,write,lseek,fsync,close,unlink,stat,newfstatat"
    strace = "strace", "-ff", "-y", "-e", calls, "-o", site.dir / "trace"
    result = site.run(*strace, RUNNER, profile, check=False)

    (trace,) = (text for file in site.dir.glob("trace.*") if "fsync(" in (text := file.read_text()))
    found = re.findall(rf"(?m)^(\w+)\(.*?{site.dir}/set/([\d/]+).* = (\d+)", trace)
    made = [
        (call.replace("newfstatat", "stat"), name.replace("0000000", ""), int(value))
        for call, name, value in found
    ]
    sizes = [1024, 1024, 452, 10, 0, 10, 0, 2520, 1, 0, 2048, 473, 0, 0, 0, 7, 0]
    names = "write write write write fsync write fsync lseek write lseek read read read read"
    on_file = zip([*names.split(), "lseek", "read", "close"], sizes, strict=True)
    expected = [("stat", "0", 0), ("openat", "0/0", 3), *((call, "0/0", n) for call, n in on_file)]
    expected += [
        ("unlink", "0/0", 0),
        ("stat", "0/1", 0),
        ("unlink", "1/1", 0),
        ("unlink", "0/1", 0),
    ]
    assert made == expected
    assert result.returncode == 1 and "Summary" not in result.stdout
    assert "line 14: fileset set has no file left" in result.stderr


def test_a_removal_whose_turn_falls_on_an_open_file_takes_the_next(site: Site) -> None:
    steps = """
        flowop openfile name=a, fd=1, filesetname=set
        flowop statfile name=b, filesetname=set
        flowop deletefile name=c, filesetname=set
        flowop openfile name=d, fd=1, filesetname=set"""
    fileset = f"define fileset name=set, path={site.dir}, entries=2, dirwidth=2, dirgamma=0, "
    lines = fileset + "size=1k, prealloc=100", THREAD.format(steps=steps), "run 100"
    result = site.run(RUNNER, profile_write(site, *lines), check=False)

    assert "fd 1 is open already" in result.stderr
    assert len([path for path in (site.dir / "set").rglob("*") if path.is_file()]) == 1


def test_files_have_the_profiles_number_and_mean_size_and_are_kept_if_prepared(site: Site) -> None:
    before, kept, remade = in_harness(
        site,
        """
import os
profile = filebench.Profile.load("fileserver", files=500, size="4k")
def look():
    return {str(f): [f.stat().st_size, f.stat().st_mtime] for f in folder.glob("share/*/*")}
runner("built-in").prepare(profile, folder)
for name in look():
    os.utime(name, (1, 1))
before = look()
os.truncate(min(before), 0)
with runner("built-in").job(profile, folder, 1, prepared=True):
    kept = look()
runner("built-in").prepare(profile, folder)
print(json.dumps([before, kept, look()]))
""",
    )
    sizes = sorted(size for size, _ in before.values())

    assert len(sizes) == 500
    assert sum(sizes) / 500 == pytest.approx(4096, rel=0.1)
    assert 1024 <= sizes[0] < 2048 and sizes[-1] > 8192
    assert [name for name in before if kept[name] != before[name]] == [min(before)]
    assert all(kept[name][0] == remade[name][0] == before[name][0] for name in before)
    assert all(changed > 1 for _, changed in remade.values())


def test_every_profile_runs_side_by_side_under_a_prefix(site: Site) -> None:
    results = in_harness(
        site,
        """
from concurrent.futures import ThreadPoolExecutor
def run(name):
    files = {"size": "64k", "transfer": "16k"} if "seq" in name else {"files": 40, "size": "4k"}
    profile, events = filebench.Profile.load(name, threads=2, **files), []
    hooks = {hook: lambda hook=hook: events.append(hook) for hook in ("ready", "begin", "end")}
    prefix = ["sh", "-c", f'touch {folder}/{name}.prefixed && exec "$@"', "sh"]
    (folder / name).mkdir()
    result = runner("built-in").run(profile, folder / name, 2, prefix, **hooks)
    return events, result.operations, result.bytes, result.p50_us, result.p99_us
names = "fileserver", "webserver", "seqread", "seqwrite"
print(json.dumps(dict(zip(names, ThreadPoolExecutor(4).map(run, names)))))
""",
    )

    for name, (events, operations, moved, p50_us, p99_us) in results.items():
        assert events == ["ready", "begin", "end"]
        assert (site.dir / f"{name}.prefixed").exists()
        assert 0 < moved <= 16384 * operations
        assert 0 < p50_us <= p99_us
    assert len(results) == 4


def test_paper_scale_has_the_papers_parameters(site: Site) -> None:
    found = in_harness(
        site,
        """
names = "fileserver", "webserver", "seqread", "seqwrite"
settings = [filebench.Profile.load(name, "paper").settings for name in names]
print(json.dumps([[s[key] for key in ("threads", "files", "size", "seconds")] for s in settings]))
""",
    )
    stream = [16, 1, 1 << 30, 120]

    assert found == [[50, 1000, 5 << 20, 120], [50, 200_000, 16 << 10, 120], stream, stream]


def test_filebench_is_chosen_from_the_path_or_the_flag(site: Site) -> None:
    program = site.mkdir("tools") / "filebench"
    program.write_text("#!/bin/sh\necho '  Filebench version 1.5-test'\n")
    program.chmod(0o755)
    names = in_harness(
        site,
        f"""
import os
def name(choice):
    try:
        return runner(choice).name
    except filebench.Failure as failure:
        return str(failure)
os.environ["PATH"] = "/nowhere"
names = [name(None), name({str(program)!r}), name("/bin/true"), name("absent")]
os.environ["PATH"] = {str(program.parent)!r}
print(json.dumps([*names, name(None), name("built-in")]))
""",
    )

    assert names == [
        "built-in",
        "Filebench 1.5-test",
        "/bin/true is not Filebench 1.5: its -h gives no version",
        "absent is not a program; name Filebench, or built-in",
        "Filebench 1.5-test",
        "built-in",
    ]


# A thread brackets 100 operations with gettimeofday, on a clock of its own: operation N takes
# N * N microseconds. The first thread's readings are not operations.
TIMED = r"""
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
static long now_ns = 1;
int clock_gettime(clockid_t clock, struct timespec *time) {
    *time = (struct timespec){now_ns / 1000000000, now_ns % 1000000000};
    return 0;
}
static void *work(void *unused) {
    struct timeval time;
    for (long n = 1; n <= 100; n++, now_ns += 1000000000) {
        gettimeofday(&time, NULL);
        now_ns += n * n * 1000;
        gettimeofday(&time, NULL);
    }
    return NULL;
}
int main(void) {
    char state[] = "/tmp/filebench-shm-XXXXXX", link[64], limit[64] = "";
    struct timeval time;
    pthread_t thread;
    gettimeofday(&time, NULL), gettimeofday(&time, NULL);
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
    mkstemp(state);
    sprintf(link, "/proc/self/fd/%d", fileno(fopen("/proc/sys/kernel/shmmax", "r")));
    readlink(link, limit, sizeof(limit) - 1);
    printf("%s %s ended\n", state, limit);
}
"""


def test_stopwatch_gives_percentiles_within_two_percent_and_keeps_filebench_tidy(
    site: Site,
) -> None:
    (site.dir / "timed.c").write_text(TIMED)
    site.run("cc", "-w", "-rdynamic", "-pthread", "timed.c", "-o", "timed")
    total, percentiles, state, limit, made, left = in_harness(
        site,
        """
preload = f"LD_PRELOAD={build}/bench/libbench-stopwatch.so"
with job.started("timed", [], [preload, folder / "timed", "-a"]) as timed:
    timed.expect("ended", 60)
    histogram, (state, limit, _) = timed.moment().histogram, timed.output.split()
    made = Path(state).exists()
percentiles = [histogram.percentile_us(percent) for percent in (1, 50, 99)]
print(json.dumps([histogram.total, percentiles, state, limit, made, Path(state).exists()]))
""",
    )

    assert total == 100
    assert percentiles == pytest.approx([1, 50 * 50, 99 * 99], rel=0.02)
    assert state.startswith("/dev/shm/") and made and not left
    assert limit == "/dev/null"
