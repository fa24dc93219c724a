"""Several filesystem services in one pool, and the image store as one of them."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness import Backend, Cluster, Pool, Site, wait_until

MIB = 1 << 20
EXCLUSIVE = ("--path", "/v", "--consistency", "exclusive")
NEVER = ("--writeback-age", "3600")


def service_add(pool: Pool, name: str, *flags: str) -> Backend:
    """On a directory of its own, which the command makes."""
    root = pool.site.dir / f"backend-{name}"
    pool.site.danaus("service", "add", pool.name, name, f"--backend=dir:{root}", *flags)
    return Backend("dir", [], root)


def services(pool: Pool) -> dict[str, Any]:
    return {each["name"]: each for each in pool.site.report("service", "list", pool.name)}


def cache(pool: Pool, name: str) -> Any:
    return services(pool)[name]["cache"]


def cache_memory(pool: Pool) -> int:
    """What the supervisor really holds. It follows the service in its own time."""
    total = 0
    for fd in Path(f"/proc/{pool.supervisor_pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += fd.stat().st_size if "danaus-cache" in str(fd.readlink()) else 0
    return total


def test_each_service_has_its_backend_and_keeps_its_dirty_pages_across_restarts(
    site: Site, backend: Backend
) -> None:
    pool = Pool(site, backend, *NEVER)
    site.danaus("service", "add", pool.name, "twin", *NEVER)
    local = service_add(pool, "local", *NEVER)
    points = {
        name: pool.mount("--service", name, "--path", f"/{name}", "--consistency", "exclusive")
        for name in ("default", "twin", "local")
    }
    for name, point in points.items():
        pool.sh(f"yes {name} | head -c 1M > {point}/f || true")

    for _ in range(2):
        assert [cache(pool, name)["dirty_bytes"] for name in points] == [MIB] * 3
        assert pool.status()["cache"]["dirty_bytes"] == 3 * MIB
        pool.kill_service()

    assert not site.cluster or len(site.cluster.sessions(site.name)) == 2
    assert {mount["service"] for mount in pool.mounts().values()} == set(points)
    before = pool.calls()
    for name, point in points.items():
        assert pool.sh(f"uniq {point}/f | sed -n 1p") == f"{name}\n"
    assert pool.calls(before)["cache"] > 100
    assert "--service twin" in site.danaus("status", pool.name).stdout
    pool.destroy()
    assert not site.cluster or not site.cluster.sessions(site.name)
    for name, root in ("default", backend.root), ("twin", backend.root), ("local", local.root):
        assert (root / name / "f").read_text() == (f"{name}\n" * MIB)[:MIB]


def test_a_services_cache_is_both_its_limit_and_its_reserve(
    site: Site, dir_backend: Backend
) -> None:
    pool = Pool(site, dir_backend, "--cache", "64M", *NEVER)
    main = pool.mount(*EXCLUSIVE)
    pool.sh(f"head -c 80M /dev/zero > {main}/f")
    wait_until(lambda: cache_memory(pool) == 64 * MIB, "the supervisor holds the whole cache")

    # On the pool's own backend: another would restart the process, and so empty the cache.
    site.danaus("service", "add", pool.name, "small", "--memory=64M", "--cache=24M")
    small = pool.mount("--service=small", "--path=/small", "--consistency=exclusive")

    wait_until(lambda: cache_memory(pool) <= 40 * MIB, "the default service has made room")
    pool.sh(f"head -c 80M /dev/zero > {small}/f; head -c 8M /dev/urandom > {small}/kept")
    assert cache(pool, "small")["used_bytes"] <= cache(pool, "small")["budget_bytes"] == 24 * MIB
    fetched = cache(pool, "small")["fetched_bytes"]
    pool.sh(f"cmp -n 80M {main}/f /dev/zero; cat {small}/kept > /dev/null")
    assert cache(pool, "small")["fetched_bytes"] == fetched
    assert cache(pool, "default")["used_bytes"] <= 40 * MIB
    assert cache_memory(pool) <= 64 * MIB

    pool.umount(small)
    site.danaus("service", "remove", pool.name, "small")
    pool.kill_service()

    assert list(services(pool)) == ["default"]
    assert cache(pool, "default")["budget_bytes"] == 64 * MIB


def test_write_back_settings_are_each_services_own(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--dirty", "8M", *NEVER)
    prompt = service_add(pool, "prompt", "--writeback-age", "0.1")
    service_add(pool, "tight", "--dirty", "1M", *NEVER)

    for name in "default", "tight", "prompt":
        pool.sh(f"head -c 3M /dev/zero > {pool.mount('--service', name, *EXCLUSIVE)}/f")

    wait_until(lambda: (prompt.root / "v/f").stat().st_size == 3 * MIB, "it is written back")
    assert services(pool)["prompt"]["writeback_age_ms"] == 100
    assert cache(pool, "tight")["dirty_bytes"] <= MIB
    assert cache(pool, "default")["dirty_bytes"] == 3 * MIB
    assert cache(pool, "default")["dirty_limit_bytes"] == 8 * MIB


def test_bad_services_are_refused(site: Site, dir_pool: Pool) -> None:
    name = dir_pool.name
    service_add(dir_pool, "db")
    point = dir_pool.mount("--service", "db", *EXCLUSIVE)
    add, remove = ("service", "add", name), ("service", "remove", name)

    site.refused(2, "bad service name 'a/b'", *add, "a/b")
    site.refused(2, "'images' is reserved", *add, "images")
    site.refused(2, "--ceph-id needs --backend ceph", *add, "x", "--ceph-id=me")
    site.refused(2, "--dirty 9M is more than half", *add, "x", "--cache=16M", "--dirty=9M")
    site.refused(2, "bad --writeback-age 'nan'", *add, "x", "--writeback-age=nan")
    site.refused(1, "already has a service 'db'", *add, "db")
    # The process restarts to be let into a new backend, which refused() would count as a change.
    (site.dir / "file").touch()
    for why, *flags in (
        ("only 176M to spare", "--cache=180M", "--backend=dir:new"),
        ("ot a directory", "--backend=dir:file"),
    ):
        result = site.danaus(*add, "x", *flags, check=False)
        assert result.returncode == 1
        assert why in result.stderr
    site.refused(1, "overlaps the pool's backend", *add, "x", f"--backend=dir:{point}/inner")
    site.refused(1, "overlaps the pool's backend", "mount", name, site.dir / "backend-db/v")
    site.refused(1, "has no service 'x'", "mount", name, site.mkdir(), "--service=x")
    site.refused(2, "--lower-service needs --lower", "mount", name, "m", "--lower-service=db")
    site.refused(1, "has no service 'x'", *remove, "x")
    site.refused(1, "part of the pool", *remove, "default")
    site.refused(1, f"busy: it serves {point}", *remove, "db", "--force")

    dir_pool.kill_service()
    assert not (site.dir / "new").exists()
    assert list(services(dir_pool)) == ["default", "db"]
    assert cache(dir_pool, "default")["budget_bytes"] == 192 * MIB


def test_two_services_cannot_cache_one_directory(site: Site, dir_pool: Pool) -> None:
    inner = dir_pool.backend.put("v", {})
    site.danaus("service", "add", dir_pool.name, "inner", f"--backend=dir:{inner}")
    dir_pool.mount(*EXCLUSIVE)

    site.refused(1, "in use", "mount", dir_pool.name, site.mkdir(), "--service=inner")


def test_an_unused_service_that_cannot_connect_holds_nothing_up(site: Site, dir_pool: Pool) -> None:
    gone, back = service_add(dir_pool, "gone"), service_add(dir_pool, "back")
    point = dir_pool.mount(*EXCLUSIVE)
    gone.root.rmdir()
    back.root.rmdir()

    dir_pool.kill_service()

    assert dir_pool.sh(f"echo alive > {point}/f; cat {point}/f") == "alive\n"
    wait_until(lambda: services(dir_pool)["gone"]["trouble"], "it has tried")
    assert services(dir_pool)["gone"]["state"] == "connecting"
    site.danaus("service", "remove", dir_pool.name, "gone")
    back.root.mkdir()
    wait_until(lambda: services(dir_pool)["back"]["state"] == "running", "it has connected")
    assert list(services(dir_pool)) == ["default", "back"]


def test_records_of_the_first_version_still_load(site: Site, dir_pool: Pool) -> None:
    point = dir_pool.mount(*EXCLUSIVE)
    (point / "f").write_text("kept")
    state = site.state / "pools" / dir_pool.name
    first = {
        "pool.json": "cpus memory_bytes cache_bytes private_ipc cgroups backend",
        "mounts/0.json": "mount_point fuse id dev type path lower upper consistency read_only",
    }
    for name, keys in first.items():
        record = json.loads((state / name).read_text())
        old = {key: record[key] for key in keys.split() if key in record}
        (state / name).write_text(json.dumps({**old, "version": 1}))

    dir_pool.kill_service()

    assert (point / "f").read_text() == "kept"


@pytest.fixture
def reader_flags(site: Site, ceph_backend: Backend, cluster: Cluster) -> Iterator[list[str]]:
    """A pool on own/ of the backend, whose key may only read store/."""
    top, keyring = f"/tenant/{site.name}", site.dir / "keyring"
    auth = ["ceph", "--conf", str(cluster.conf), "auth"]
    caps = ["mon", "allow r", "osd", "allow rw tag cephfs data=cephfs"]
    caps += ["mds", f"allow rw path={top}/own, allow r path={top}/store"]
    user = f"client.{site.name}"
    ceph_backend.put("own", {})
    ceph_backend.put("store/layer", {"motd": "hello\n"})
    site.run("sync", "-f", ceph_backend.root)
    subprocess.run([*auth, "get-or-create", user, *caps, "-o", keyring], check=True, timeout=120)
    yield [
        *(f"--backend=ceph:{top}/own", f"--ceph-conf={cluster.conf}"),
        *(f"--ceph-id={site.name}", f"--ceph-keyring={keyring}"),
    ]
    subprocess.run([*auth, "rm", user], check=True, timeout=120, capture_output=True)


def test_lower_layers_come_from_a_store_that_the_key_may_only_read(
    site: Site, ceph_backend: Backend, reader_flags: list[str]
) -> None:
    store = f"/tenant/{site.name}/store"
    create = ("pool", "create", site.name, *reader_flags)
    site.refused(1, "service 'images'.*/elsewhere", *create, "--images=ceph:/elsewhere")
    pool = Pool(site, Backend("ceph", reader_flags, ceph_backend.root), f"--images=ceph:{store}")
    union = ("--lower-service=images", "--lower=/layer", "--upper=/upper")
    point, view = pool.mount(*union), pool.mount("--service=images")

    pool.sh(f"echo world >> {point}/motd")
    pool.kill_service()

    assert pool.sh(f"cat {point}/motd {view}/layer/motd") == "hello\nworld\nhello\n"
    assert pool.run("touch", view / "new", check=False).returncode == 1
    assert pool.status()["images"] == {"type": "ceph", "path": store}
    pool.umount(point)
    assert site.report("check", pool.name, *union)["found"] == 0
    pool.destroy()


def test_the_store_and_the_default_service_share_one_budget(
    site: Site, dir_backend: Backend
) -> None:
    pool = Pool(site, dir_backend, "--cache=16M", f"--images=dir:{site.dir}/store", *NEVER)
    main, store = pool.mount(*EXCLUSIVE), pool.mount("--service=images", *EXCLUSIVE)
    site.sh("head -c 40M /dev/urandom > noise")

    pool.sh(f"cp noise {main}; cp noise {store} & cp noise {main}/again; wait $!")
    pool.sh(f"cmp noise {store}/noise & cmp noise {main}/again; wait $!; cmp noise {main}/noise")

    assert cache_memory(pool) <= 16 * MIB


def test_a_service_added_again_reclaims_the_dead_ones_session(
    site: Site, ceph_backend: Backend, cluster: Cluster
) -> None:
    pool = Pool(site, ceph_backend)
    site.danaus("service", "add", pool.name, "twin")
    dead = cluster.sessions(site.name)
    pool.kill_daemons()
    pool.destroy("--force")

    site.danaus("pool", "create", pool.name, *ceph_backend.flags)
    site.danaus("service", "add", pool.name, "twin")

    assert len(dead) == 2 and not set(dead) & set(cluster.sessions(site.name))
    assert not list(site.state.glob("sessions/*"))
