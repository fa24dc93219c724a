"""A real distribution in a container on Ceph, under `danaus run` and under podman.

Its import is the dear part, so the tests share one store, and each makes a pool that uses it."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Backend, Cluster, Pool, Site, images, wait_until
from harness.containers import Containers
from harness.deadline import site_open

pytestmark = [pytest.mark.xdist_group("debian"), pytest.mark.timeout_s(600)]

TAR = "tar -cf - /usr/share /usr/bin | wc -c"
CONTROL = (
    "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: nobody\nDescription: greets\n"
)

# It includes making the image, from the network.
STORE_TIMEOUT_S = 900


@pytest.fixture(scope="module")
def store(cluster: Cluster) -> Iterator[str]:
    """The flag for a pool that has the image "debian", whose User is app."""
    with site_open(STORE_TIMEOUT_S) as site:
        site.cluster = cluster
        flag = f"--images=ceph:/tenant/{site.name}/store"
        backend = cluster.backend(site.name)
        backend.put("store", {})
        backend.put("own", {})
        pool = Pool(
            site,
            Backend("ceph", [f"{backend.flags[0]}/own", *backend.flags[1:]], backend.root),
            flag,
        )
        layout = images.configured(images.debian(), site.dir / "oci", "--config.user=app")
        pool.import_image("debian", layout)
    yield flag


@pytest.fixture
def box(site: Site, ceph_backend: Backend, store: str) -> Containers:
    return Containers(Pool(site, ceph_backend, store), "debian")


def test_dpkg_installs_and_removes_and_lighttpd_serves(box: Containers) -> None:
    site = box.pool.site
    files = {
        "DEBIAN/control": CONTROL,
        "DEBIAN/postinst": "#!/bin/sh\ngreet >/var/www/html/index.html\n",
        "usr/bin/greet": "#!/bin/sh\necho Hello from a package\n",
    }
    package = Backend("dir", [], site.dir).put("package", files)
    site.run("chmod", "-R", "755", package)
    site.run("dpkg-deb", "--build", package, box.pool.backend.put("debs", {}) / "greeter.deb")
    fetch = r"exec 3<>/dev/tcp/127.0.0.1/80; printf 'GET / HTTP/1.0\r\n\r\n' >&3; cat <&3"
    server = ("lighttpd", "-D", "-f", "/etc/lighttpd/lighttpd.conf")
    box.run("-d", "--name=web", "-uroot", "-v/debs:/debs:ro", *server)

    def page() -> str:
        return box.danaus("exec", "--container=web", "bash", "-c", fetch, check=False).stdout

    assert box.exec("web", "dpkg -i /debs/greeter.deb; dpkg --verify greeter").stderr == ""
    wait_until(page, "lighttpd answers")
    assert page().endswith("\n\nHello from a package\n")
    assert box.exec("web", "dpkg -r greeter; [ ! -e /usr/bin/greet ]; dpkg --audit").stderr == ""
    box.danaus("stop", "web")
    assert box.ps()["web"]["exit_status"] == 0


def podman(site: Site) -> list[str | Path]:
    """With storage of its own, and with its cgroups beneath ours."""
    return [
        *("podman", f"--root={site.dir}/podman", f"--runroot={site.dir}/podman-run"),
        *(f"--tmpdir={site.dir}/podman-tmp", "--storage-driver=vfs", "--events-backend=none"),
        *("--cgroup-manager=cgroupfs", "--runtime=runc", "run", "--rm", "--network=none"),
        *(
            "--cgroups=no-conmon",
            "--cgroup-parent=.",
            "--ulimit=nofile=1024:1024",
            "--ulimit=nproc=4096:4096",
        ),
    ]


def test_cache_and_ring_serve_tar_under_run_and_under_podman(box: Containers) -> None:
    site, pool = box.pool.site, box.pool
    root = pool.mount("--image=debian", "--upper=/podman")
    flags = shlex.split(box.danaus("env", "--podman").stdout)
    assert flags == json.loads(box.danaus("env", "--podman", "--json").stdout)
    outputs = set()

    for engine, user, words in [
        ("run", "app", [site.command, "run", pool.name, "--rm", "debian"]),
        ("run", "root", [site.command, "run", pool.name, "--rm", "-uroot", "debian"]),
        ("podman", "app", [*podman(site), *flags, "--user=app", "--rootfs", root]),
        ("podman", "root", [*podman(site), *flags, "--rootfs", root]),
    ]:
        before = pool.calls()
        result = site.run(*words, "sh", "-ec", f"id -un; {TAR}")
        calls = pool.calls(since=before)
        print(engine, user, calls)
        assert result.stdout.split()[0] == user
        assert calls["cache"] + calls["ring"] >= 0.9 * sum(calls.values()), (engine, user)
        outputs.add(int(result.stdout.split()[1]))

    assert len(outputs) == 1 and outputs.pop() > 10 << 20
