"""Real work gives on a union what it gives on the host's filesystem, and is then in the backend.

Each workload runs on one backend as one user. With $DANAUS_WORK_EVERYWHERE set, it runs on each
backend as each user.
"""

import itertools
import os

import pytest

from harness import Pool, Site
from harness.workload import SCALE, USERS, WORKLOADS, Work

CASES = [
    ("git", "ceph", "nobody"),
    ("make", "dir", "root"),
    ("venv", "dir", "nobody"),
    ("rsync", "ceph", "root"),
    ("sqlite_wal", "ceph", "nobody"),
    ("sqlite_rollback", "ceph", "root"),
    ("postgres", "ceph", "nobody"),
    ("db_bench", "ceph", "root"),
    ("lighttpd", "ceph", "nobody"),
    ("busybox", "ceph", "nobody"),
    ("fio", "ceph", "root"),
    ("node", "ceph", "root"),
    ("java", "dir", "root"),
    ("go", "dir", "nobody"),
    ("rust", "ceph", "nobody"),
    ("musl", "dir", "nobody"),
]
if os.environ.get("DANAUS_WORK_EVERYWHERE"):
    CASES = list(itertools.product(WORKLOADS, ("dir", "ceph"), USERS))
    CASES = [case for case in CASES if case[::2] != ("postgres", "root")]  # it refuses to

CONTENTS = """
find . -type d -printf '%p %M %U:%G\\n' -o -printf '%p %M %U:%G %s %T@ %l\\n' | sort
find . -type f -print0 | sort -z | xargs -0 cksum
"""


@pytest.mark.timeout_s(300 * SCALE)
@pytest.mark.parametrize(
    ("name", "backend", "user"),
    [pytest.param(*case, marks=[pytest.mark.ceph] * (case[1] == "ceph")) for case in CASES],
    indirect=["backend"],
)
def test_work_gives_what_it_gives_on_the_host(site: Site, pool: Pool, name: str, user: str) -> None:
    site.install("danaus")
    work = Work(pool, name, user)
    expected = work.run()
    union = work.mount()

    printed = work.run(*work.in_pool())

    assert printed and printed.splitlines() == expected.splitlines()
    assert pool.calls()["ring"] > 0
    assert pool.status()["service"]["restarts"] == 0
    left = union.sh(CONTENTS)
    pool.destroy()
    work.pool = Pool(site, pool.backend)
    assert work.mount().sh(CONTENTS).splitlines() == left.splitlines()
