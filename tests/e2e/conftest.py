"""The fixtures of the end-to-end tests, which need root and /dev/fuse.

    /usr/bin/python3 -m pytest tests/e2e [-m "not ceph"] [-k NAME]

$DANAUS_BUILD names the build directory, and $DANAUS_DEV_CEPH a running cluster of scripts/dev-ceph;
without one, the first test that needs a cluster starts it. A test that takes `backend`, `pool` or
`union` runs on each backend. Whatever a test leaves mounted or running is destroyed for it.
"""

import os
import signal
from collections.abc import Iterator

import pytest

pytest.register_assert_rewrite("harness")

from harness import BUILD, Backend, Cluster, Disk, Namespace, Pool, Site, Union  # noqa: E402
from harness.backend import cluster_open  # noqa: E402
from harness.deadline import site_open  # noqa: E402

TIMEOUT_S = 180


def pytest_sessionstart() -> None:
    if os.geteuid() != 0:
        pytest.exit("the end-to-end tests mount filesystems: run them as root", 2)
    if not (BUILD / "bin/danaus").exists():
        pytest.exit(f"there is no build in {BUILD}: run scripts/test, or set $DANAUS_BUILD", 2)
    os.umask(0o022)
    # So that the fixtures clean up when the run is terminated, and so that programs do not inherit
    # the signals that a shell ignores for a job in the background.
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)


def pytest_itemcollected(item: pytest.Item) -> None:
    if "cluster" in getattr(item, "fixturenames", ()):
        item.add_marker("ceph")


@pytest.fixture
def site(request: pytest.FixtureRequest) -> Iterator[Site]:
    marker = request.node.get_closest_marker("timeout_s")
    with site_open(marker.args[0] if marker else TIMEOUT_S) as made:
        yield made


@pytest.fixture
def namespace(site: Site) -> Iterator[Namespace]:
    made = Namespace(site)
    yield made
    made.close()


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    with cluster_open() as opened:
        yield opened


@pytest.fixture
def dir_backend(site: Site) -> Backend:
    root = site.mkdir("backend")
    return Backend("dir", [f"--backend=dir:{root}"], root)


@pytest.fixture
def disk(site: Site) -> Disk:
    made = Disk(site.dir, "64M")
    site.own_mounts.append(made.root)
    return made


@pytest.fixture
def ceph_backend(site: Site, cluster: Cluster) -> Backend:
    site.cluster = cluster
    return cluster.backend(site.name)


@pytest.fixture(params=["dir", pytest.param("ceph", marks=pytest.mark.ceph)])
def backend(request: pytest.FixtureRequest) -> Backend:
    chosen: Backend = request.getfixturevalue(f"{request.param}_backend")
    return chosen


@pytest.fixture
def pool(site: Site, backend: Backend) -> Pool:
    return Pool(site, backend)


@pytest.fixture
def dir_pool(site: Site, dir_backend: Backend) -> Pool:
    """For what no backend can change."""
    return Pool(site, dir_backend)


@pytest.fixture
def union(pool: Pool) -> Union:
    """Its lower layer holds etc/motd. For another, use backend.put() and pool.mount()."""
    pool.backend.put("lower", {"etc/motd": "hello\n"})
    return Union(pool, pool.mount(*Union.FLAGS))
