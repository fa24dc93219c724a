"""Danaus as it is installed, with the source and the build out of sight."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, Namespace, Pool, Site, images, wait_until
from harness.host import is_alive, mounts_under

HIDE = f"mount -t tmpfs gone '{BUILD}'; mount -t tmpfs gone '{SOURCE}'"
CONSUMER = """
cmake_minimum_required(VERSION 3.18)
project(consumer C)
find_package(Danaus 0.1 REQUIRED)
add_executable(copy batch_copy.c)
target_link_libraries(copy PRIVATE Danaus::danaus)
"""
USE = """
export PATH=$1/bin:$PATH PKG_CONFIG_PATH=$1/lib/pkgconfig
mkdir /mnt/a
danaus doctor >&2
danaus pool create web
danaus mount web /mnt/a --consistency exclusive --path /data
danaus exec web -- sh -c 'echo stored >/mnt/a/f; cat /mnt/a/f'
danaus status web --json | jq '.calls.ring > 0'
danaus image import web busybox busybox >&2
danaus run web busybox --rm -- echo contained
cp -r "$1/share/doc/danaus/examples" . && cd examples
cc tree_size.c $(pkg-config --cflags --libs danaus) -Wl,-rpath,"$1/lib" -o tree_size
danaus exec web --no-preload -- ./tree_size /mnt/a
systemd-analyze verify "$1/lib/systemd/system/danaus@web.service" 2>&1
"""


def use(space: Namespace, prefix: Path | str) -> None:
    site = space.site
    site.run("cp", "-r", images.busybox(), "busybox")
    site.command = Path(prefix, "bin/danaus")

    lines = space.sh(f"{HIDE}\n{USE}", prefix).splitlines()

    assert lines[:3] == ["stored", "true", "contained"]
    assert [line.split()[0] for line in lines[3:]] == ["7"]


@pytest.fixture
def installed(namespace: Namespace) -> Namespace:
    namespace.sh(f"cmake --install '{BUILD}' --prefix /usr")
    return namespace


def test_any_prefix_serves_programs_containers_and_builds(site: Site, namespace: Namespace) -> None:
    prefix = site.dir / "opt"
    site.run("cmake", "--install", BUILD, "--prefix", prefix)
    site.env["MANPATH"] = str(prefix / "share/man")

    use(namespace, prefix)

    (site.dir / "examples/CMakeLists.txt").write_text(CONSUMER)
    namespace.sh(f"cmake -S examples -B out -DCMAKE_PREFIX_PATH={prefix}; cmake --build out")
    copy = f"{site.command} exec web -- out/copy /mnt/a/f /mnt/a/g >&2; cat /mnt/a/g"
    assert namespace.sh(copy) == "stored\n"
    for page, words in ("danaus", "pool create"), ("danaus.conf", "[pool]"), ("libdanaus", "batch"):
        shown = site.run("man", "--warnings", page, env={"MANWIDTH": "200"})
        assert words in shown.stdout and "](" not in shown.stdout
        assert not re.search("macro|error", shown.stderr)


def test_the_package_has_its_dependencies_works_and_goes_without_a_trace(
    site: Site, namespace: Namespace
) -> None:
    made = site.run(SOURCE / "scripts/package", site.dir, env={"DANAUS_BUILD": str(BUILD)})
    package = made.stdout.strip()
    needs = set(re.findall(r"[a-z][\w.+-]+", site.run("dpkg-deb", "-f", package, "Depends").stdout))
    assert {"fuse3", "libcephfs2", "libfuse3-3", "libjansson4", "libarchive13"} <= needs

    namespace.sh('dpkg --force-unsafe-io --install "$1"', package)
    use(namespace, "/usr")

    namespace.sh("danaus pool destroy web; dpkg --purge danaus")
    assert not namespace.sh(
        "find /usr/{bin,sbin,lib,libexec,include} -maxdepth 2 -iname '*danaus*'"
    )


def test_mount_and_fstab_make_mounts_and_umount_makes_them_durable(
    installed: Namespace, dir_pool: Pool
) -> None:
    name, backend = dir_pool.name, dir_pool.backend
    backend.put("lower", {"f": "lower\n"})
    line = f"danaus:{name} /mnt/b danaus lower=/lower,ro,_netdev,x-systemd.automount,nofail 0 0"
    installed.sh(f"mkdir /mnt/a /mnt/b; echo '{line}' >/etc/fstab")

    installed.sh(f"mount -t danaus {name}:/a /mnt/a -o consistency=exclusive,weight=3")
    assert installed.run("mount -a; mount -a").stderr == ""

    plain, union = (dir_pool.mounts()[Path(point)] for point in ("/mnt/a", "/mnt/b"))
    assert (plain["path"], plain["consistency"], plain["weight"]) == ("/a", "exclusive", 3)
    assert (union["lower"], union["read_only"]) == (["/lower"], True)
    installed.sh("cat /mnt/b/f >/mnt/a/copy; mount --bind /mnt/a /srv; umount /srv")
    assert "busy" in installed.run("cd /mnt/a; umount /mnt/a", check=False).stderr
    installed.sh("umount /mnt/a")
    assert (backend.root / "a/copy").read_text() == "lower\n"
    assert list(dir_pool.mounts()) == [Path("/mnt/b")]

    # As after a reboot, with a line that has been edited.
    installed.sh(
        f"danaus pool stop {name}; sed -i s/,ro,/,upper=\\\\/up,/ /etc/fstab; mount /mnt/b"
    )
    assert dir_pool.mounts()[Path("/mnt/b")]["upper"] == "/up"
    for options, complaint in [
        (f"{name} -o consistancy=shared", "the nearest is 'consistency'"),
        (f"{name} -o nosuid", "cannot have the option 'nosuid'"),
        (f"{name} -o weight=0", "bad --weight"),
        ("nowhere", "no pool"),
    ]:
        result = installed.run(f"mount -t danaus {options} /mnt/a", check=False)
        assert result.returncode and complaint in result.stderr


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("me", "metrics"),
        ("pool re", "resize restart"),
        ("status t", "{pool}"),
        ("top --interval 2 t", "{pool}"),
        ("mount p /mnt --cons", "--consistency"),
        ("mount p /mnt --consistency e", "exclusive"),
        ("pool create p --scheduler = s", "strict"),
        ("pool create p --cache t", ""),
    ],
)
def test_bash_completes(dir_pool: Pool, line: str, offered: str) -> None:
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _danaus "$1"'
    script += '; echo "${COMPREPLY[*]}"'
    words = SOURCE / "packaging/completion.bash", dir_pool.site.command, *line.split()

    found = dir_pool.site.run("bash", "-c", script, *words).stdout

    assert found.strip() == offered.format(pool=dir_pool.name)


def test_serve_says_when_it_is_ready_and_ends_with_the_pool(site: Site) -> None:
    name, point = f"{site.name}-served", site.dir / "mnt"
    (site.dir / "conf").write_text(f"[mount {point}]\npath = /a\nconsistency = exclusive\n")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as init:
        init.bind(str(site.dir / "notify"))
        init.settimeout(60)

        def serve():
            words = "pool", "serve", name, "--config", "conf"
            served = site.start(site.command, *words, env={"NOTIFY_SOCKET": init.getsockname()})
            assert init.recv(100) == b"READY=1"
            assert mounts_under(point)
            return served

        served = serve()
        (point / "f").write_text("kept")
        site.danaus("pool", "restart", name)
        with (point / "f").open():
            served.process.terminate()
            assert init.recv(100) == b"STOPPING=1"
            assert "busy" in served.finish().stderr
        assert not mounts_under(point)

        served, status = serve(), site.report("status", name)
        assert (point / "f").read_text() == "kept"
        os.kill(status["supervisor"]["pid"], signal.SIGKILL)
        died = served.finish(check=False)
        assert died.returncode == 1 and "have died" in died.stderr
        wait_until(lambda: not is_alive(status["service"]["pid"]), "the service has gone too")

        served = serve()
        site.danaus("pool", "destroy", name)
        served.finish()
    site.refused(1, "no pool", "pool", "serve", name)
