"""Workloads that are one run of a program: RocksDB, the clones' one file, tar and make."""

import io
import random
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

from ..testbed import Failure, command
from .plan import MIB
from .stack import Site, Stack
from .store import Dataset
from .work import PARTS_MOST, Context, Effort, Work, Worker, Workload, job_run, part

VALUE_BYTES = 128 << 10
# As in the paper.
DB_BENCH = (
    *("db_bench", "--key_size=9", f"--value_size={VALUE_BYTES}", f"--write_buffer_size={64 * MIB}"),
    *("--max_background_compactions=2", "--compression_type=none", "--threads=1", "--histogram"),
)
HEADERS = 200
INCLUDED = 40
PROBE_FILES = 40
UNTAR_SAMPLES = 6  # how many samples' time a selective plan lets a slow untar take


def db_bench_run(stack: Stack, effort: Effort, count: int, *flags: str) -> Work:
    said, began, ended = job_run(stack, effort, *DB_BENCH, *flags)
    mean = re.search(r": +([\d.]+) micros/op", said)
    tail = re.search(r"P50: ([\d.]+) .*P99: ([\d.]+)", said)
    found = re.search(r"\((\d+) of (\d+) found\)", said)
    if not mean or not tail or (found and found[1] != found[2]):
        raise Failure(f"db_bench gave no figures, or missed a key:\n{said[-2000:]}")
    return Work(count, began, ended, float(tail[1]), float(tail[2]), count * float(mean[1]) / 1e6)


class Put(Workload):
    def worker(self, context: Context, stack: Stack, site: Site, together: int) -> Worker:
        def sample(effort: Effort) -> Work:
            count = part(context, context.plan.sizes.puts, together, effort.probe)
            stack.garbage_bytes += count * VALUE_BYTES
            flags = "--benchmarks=fillrandom", f"--num={count}", "--seed=1", f"--db={site.work}/db"
            return db_bench_run(stack, effort, count, *flags)

        return sample


@dataclass(kw_only=True)
class Get(Workload):
    cached: bool

    def values(self, context: Context) -> int:
        sizes = context.plan.sizes
        return sizes.cached_values if self.cached else sizes.uncached_values

    def dataset(self, context: Context) -> Dataset:
        fill = [*DB_BENCH, "--benchmarks=fillseq,flush", f"--num={self.values(context)}"]
        return Dataset(self.name, lambda to: command(*fill, f"--db={to}/db", timeout_s=None))

    def budget(self, context: Context) -> tuple[int, int | None]:
        if self.cached:
            return super().budget(context)
        memory = max(self.values(context) * VALUE_BYTES * 3 // 4, 288 * MIB)
        return memory // 2, memory

    def worker(self, context: Context, stack: Stack, site: Site, together: int) -> Worker:
        memory = self.budget(context)[1]
        fill = f'cat "$0"/db/*.sst {f"| head -c {memory}" if memory else ""} >/dev/null'
        command(*stack.prefix, "sh", "-c", fill, site.data, timeout_s=None)

        def sample(effort: Effort) -> Work:
            # Its own time limit is in whole seconds.
            guess = (8000 if self.cached else 600) / min(together, PARTS_MOST)
            count = max(round(effort.seconds * (effort.rate or guess)), 10)
            flags = ["--benchmarks=readrandom", f"--num={self.values(context)}", f"--reads={count}"]
            flags += [f"--seed={random.getrandbits(31) + 1}", f"--db={site.data}/db"]
            return db_bench_run(stack, effort, count, *flags, "--use_existing_db", "--readonly")

        return sample


@dataclass(kw_only=True)
class OneFile(Workload):
    """Each clone does one thing to the same large file of the image."""

    action: str
    fresh: bool = True
    unions_only: bool = True
    scales_up: bool = True

    def mib(self, context: Context) -> int:
        """unionfs-fuse copies a smaller file up by mmap, which F refuses."""
        return max(context.plan.sizes.clone_file_mib, 9)

    def dataset(self, context: Context) -> Dataset:
        program, mib = context.options.build / "bench/bench-job", self.mib(context)
        return Dataset("file", lambda to: command(program, "fill", to / "file", mib))

    def worker(self, context: Context, stack: Stack, site: Site, together: int) -> Worker:
        program, mib = context.options.build / "bench/bench-job", self.mib(context)
        stack.garbage_bytes += mib * MIB if self.durable and not stack.pool else 0

        def sample(effort: Effort) -> Work:
            said, began, ended = job_run(
                stack, effort, program, self.action, site.data / "file", mib
            )
            took_us = float(said) / 1e3
            return Work(1, began, ended, took_us, took_us)

        return sample


def archive_make(path: Path, files: int) -> None:
    """Like a source tree: twenty files to a folder, of 4 KiB at the median and 8 on average."""
    dice = random.Random(1)
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for number in range(files):
            folder = f"tree/part{number // 400}/unit{number // 20}"
            for name, every in (folder.rpartition("/")[0], 400), (folder, 20):
                if number % every == 0:
                    entry = tarfile.TarInfo(name)
                    entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, 0o755, 1 << 30
                    archive.addfile(entry)
            entry = tarfile.TarInfo(f"{folder}/file{number}.c")
            entry.size, entry.mtime = min(round(dice.lognormvariate(8.32, 1.2)), MIB), 1 << 30
            archive.addfile(entry, io.BytesIO(dice.randbytes(entry.size)))


class Untar(Workload):
    def worker(self, context: Context, stack: Stack, site: Site, together: int) -> Worker:
        def sample(effort: Effort) -> Work:
            files = context.plan.sizes.archived_files
            if effort.probe:
                files = min(files, PROBE_FILES)
            elif context.plan.selective and stack.system.gains_by_pinning and effort.rate:
                affordable = effort.rate * effort.seconds * UNTAR_SAMPLES
                files = min(files, max(int(float(f"{affordable:.1g}")), PROBE_FILES))
            archive = context.store.local / f"{files}.tar"

            def make() -> None:
                archive_make(archive, files)
                command("sync", archive)

            context.store.once(archive, make)
            _, began, ended = job_run(stack, effort, "tar", "-C", site.work, "-xf", archive)
            return Work(files, began, ended)

        return sample


def sources_make(tree: Path, sources: int) -> None:
    """Each source includes forty headers, which the compiler seeks in three folders."""
    dice, folders = random.Random(1), ["config", "include", "lib/include"]
    for folder in *folders, "src":
        (tree / folder).mkdir(parents=True)
    for number in range(HEADERS):
        lines = [f"#ifndef H{number}", f"#define H{number}"]
        lines += [f"int call_{number}_{each}(int, const char *);" for each in range(20)]
        lines += [f"static inline int value_{number}(int x) {{ return x * {number}; }}", "#endif\n"]
        (tree / folders[number % len(folders)] / f"h{number}.h").write_text("\n".join(lines))
    for number in range(sources):
        chosen = dice.sample(range(HEADERS), INCLUDED)
        lines = [f'#include "h{header}.h"' for header in chosen]
        lines += [f"int f_{number}_{h}(int x) {{ return value_{h}(x) + 1; }}" for h in chosen]
        (tree / f"src/{number}.c").write_text("\n".join([*lines, ""]))
    (tree / "Makefile").write_text(
        "$(OUT)/all.a: $(UNITS:%=$(OUT)/%.o)\n\tar rcs $@ $^\n"
        "$(OUT)/%.o: src/%.c | $(OUT)\n"
        f"\tTMPDIR=$(OUT) gcc -MD {' '.join(f'-I{folder}' for folder in folders)} -c -o $@ $<\n"
        "$(OUT):\n\tmkdir $@\n"
    )


class Build(Workload):
    def dataset(self, context: Context) -> Dataset:
        return Dataset("sources", lambda to: sources_make(to, context.plan.sizes.sources))

    def worker(self, context: Context, stack: Stack, site: Site, together: int) -> Worker:
        read = ["find", site.data, "-type", "f", "-exec", "cat", "{}", "+"]
        command(*stack.prefix, *read)

        def sample(effort: Effort) -> Work:
            count = part(context, context.plan.sizes.sources, 1, effort.probe)
            words = ["make", "-rs", f"-j{len(stack.share.cpus)}", "-C", site.data]
            words += [f"OUT={site.work}/out-{next(stack.bed.serials)}"]
            words += [f"UNITS={' '.join(map(str, range(count)))}"]
            _, began, ended = job_run(stack, effort, *words)
            return Work(count, began, ended)

        return sample
