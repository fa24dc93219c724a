"""Bounding a site's time. A signal alone cannot reach a test that is waiting for FUSE."""

import contextlib
import threading
from collections.abc import Iterator

from harness.host import cut_mounts_under
from harness.site import Site

GRACE_S = 60


@contextlib.contextmanager
def site_open(limit_s: float) -> Iterator[Site]:
    """At the limit, which covers the clean-up too, its processes are killed and its mounts cut.
    Whoever is still stuck after the grace waits for a dead cluster, whose view is then cut."""
    site, finished, expired = Site(), threading.Event(), threading.Event()

    def watch() -> None:
        while not finished.wait(GRACE_S if expired.is_set() else limit_s):
            if expired.is_set() and site.cluster:
                cut_mounts_under(site.cluster.view)
            expired.set()
            print(f"timed out; running: {site.processes()}")
            site.kill_everything()

    threading.Thread(target=watch, daemon=True).start()
    try:
        with contextlib.closing(site):
            yield site
    finally:
        finished.set()
        if site.killed_a_pool and site.cluster:
            site.cluster.evict(site.name)
    assert not expired.is_set(), f"the test took more than {limit_s} s"
