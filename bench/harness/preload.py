"""What the preload library costs: at a process's start, on other calls, and on its first reads."""

import argparse
import shutil
from functools import partial

from harness.figures import Figure, medians, report
from harness.testbed import add_comparison_options, build, command, scratch_check, testbed

FILE_MIB = 256


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)


def run(options: argparse.Namespace) -> None:
    def job(prefix: list[object], *words: object) -> float:
        return float(command(*prefix, options.build / "bench/bench-job", *words))

    scratch_check(options.scratch, ext4=True)
    build(options.build, [])
    with testbed(options) as bed:
        bed.start_cluster()
        image = bed.mount_ceph_fuse().root / "image"
        image.mkdir()
        local = bed.scratch / "file"
        for path in local, image / "file":
            job([], "fill", path, FILE_MIB)
            path.with_name("empty").touch()
        pool = bed.create_pool("--cache", f"{2 * FILE_MIB}M")
        cached = bed.mount_union(pool, "/image") / "file"
        job(pool.exec_prefix, "read", cached, FILE_MIB)

        def both(*words: object) -> list[float]:
            samplers = (partial(job, prefix, *words) for prefix in ([], pool.exec_prefix))
            return medians(options.repeats, *samplers)

        def not_ours(call: str) -> list[Figure]:
            def column(prefix: list[object], index: int) -> float:
                program = options.build / "bench/bench-pass"
                return float(command(*prefix, program, call, "/dev/zero").split()[index])

            bare, excess, excess_with = medians(
                options.repeats,
                partial(column, [], 0),
                partial(column, [], 1),
                partial(column, pool.exec_prefix, 1),
            )
            return [
                Figure(f"{call} /dev/zero", bare + excess, "ns"),
                Figure("  added by the library", excess_with - excess, "ns", at_most=30),
            ]

        start, start_with = both("start", shutil.which("true"), 300)
        cat, cat_with = medians(
            options.repeats,
            partial(job, [], "cat", local.with_name("empty"), 300),
            partial(job, pool.exec_prefix, "cat", cached.with_name("empty"), 300),
        )
        calls = [figure for call in ("read", "stat") for figure in not_ours(call)]
        ext4, ours = medians(
            options.repeats,
            partial(job, [], "read", local, FILE_MIB),
            partial(job, pool.exec_prefix, "read", cached, FILE_MIB),
        )
        figures = [
            Figure("start and end a process", start / 1e6, "ms"),
            Figure("  added by the library", (start_with - start) / 1e6, "ms", at_most=1),
            Figure("cat an empty file: ext4", cat / 1e6, "ms"),
            Figure("  added by the library, which attaches", (cat_with - cat) / 1e6, "ms"),
            *calls,
            Figure(f"a new process reads {FILE_MIB} MiB, cached: ext4", ext4 / 1e6, "ms"),
            Figure("  Danaus's rate over that", ext4 / ours, "x", at_least=0.7),
        ]
        report(figures, options.json)
