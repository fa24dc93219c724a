"""Reading `danaus top`."""

import json
from typing import Any

from harness.host import wait_until
from harness.pool import Pool


def view(pool: Pool, seconds: float = 0.2) -> Any:
    (seen,) = json.loads(
        pool.site.danaus("top", pool.name, "--json", "-n1", "--interval", str(seconds)).stdout
    )["pools"]
    return seen


def cause_await(pool: Pool, kind: str) -> str:
    found: list[str] = []

    def named() -> bool:
        found.extend(cause["text"] for cause in view(pool)["causes"] if cause["kind"] == kind)
        return bool(found)

    wait_until(named, f"top names the cause '{kind}'")
    return found[0]
