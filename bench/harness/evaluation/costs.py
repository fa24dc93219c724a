"""What a pool and a clone cost while they do nothing: memory, threads, CPU and time to start."""

import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..testbed import command
from .meter import limited, quiet_await
from .plan import MIB
from .results import cause
from .stack import Share, Stack
from .store import Dataset
from .systems import System
from .work import Context

CACHE_BYTES = 512 * MIB
IDLE_SAMPLES = 2  # how many samples' time it is watched for


@dataclass(frozen=True)
class Footprint:
    mib: float | None
    threads: int
    idle_percent: float


def footprint(context: Context, stack: Stack) -> Footprint:
    group = stack.group
    quiet_await([group], [], context.plan.patience_s)
    began, before_s = time.monotonic(), group.cpu_s()
    time.sleep(IDLE_SAMPLES * context.plan.seconds)
    idle = (group.cpu_s() - before_s) / (time.monotonic() - began)
    used = group.used_bytes()
    return Footprint(used and used / MIB, len(group.threads()), 100 * idle)


def image_make(root: Path) -> None:
    (root / "etc").mkdir()
    (root / "etc/motd").write_text("hello\n")


def clone_add(stack: Stack) -> float:
    """It reads a file and writes one. Returns the seconds that mounting took."""
    began = time.monotonic()
    root = stack.site_make().work
    took_s = time.monotonic() - began
    command(*stack.prefix, "cp", root / "etc/motd", root / "etc/copy")
    return took_s


def measure(context: Context, system: System) -> dict[str, Any]:
    """A pool's figures include its first clone. A clone's are the mean of the further ones."""
    bed, further = context.store.bed.branch(), max(*context.plan.clones, 2) - 1
    dataset = Dataset("motd", image_make)
    try:
        share = Share(0, frozenset(sorted(os.sched_getaffinity(0))[:2]), CACHE_BYTES)
        context.store.ready(dataset)
        stack, began = Stack(bed, context.store, system, share), time.monotonic()
        with limited([stack.group], context.plan.limit_s):
            stack.connect(dataset)
            start_s = time.monotonic() - began + clone_add(stack)
            stack.flush()
            one = footprint(context, stack)
            mounting_s = sum(clone_add(stack) for _ in range(further))
            stack.flush()
            many = footprint(context, stack)
    except Exception as failure:
        return {"failure": cause(failure)}
    finally:
        bed.close()
    return {
        "pool_mib": one.mib,
        "pool_threads": one.threads,
        "pool_start_ms": 1000 * start_s,
        "pool_idle_percent": one.idle_percent,
        "clone_mib": one.mib and many.mib and (many.mib - one.mib) / further,
        "clone_threads": (many.threads - one.threads) / further,
        "clone_start_ms": 1000 * mounting_s / further,
        "clone_idle_percent": max(many.idle_percent - one.idle_percent, 0) / further,
    }
