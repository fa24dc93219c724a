"""The image store: interruptions, several pools, removal, commits and tenants."""

import base64
import contextlib
import os
import secrets
import signal
import struct
from pathlib import Path
from typing import Any

import pytest

from harness import Backend, Cluster, Pool, Program, Site, wait_until
from harness.archives import digest, entry, layer
from harness.containers import Containers
from harness.host import process_field
from test_images import layout_of, listed, texts

MANY = {f"d{i % 4}/f{i}": f"file {i}" for i in range(40)}
BASE = layer(entry("base", "base"))


def store(pool: Pool, kind: str) -> list[Path]:
    return sorted(pool.backend.root.glob(f".danaus/images/{kind}/*"))


def remove(pool: Pool, name: str, *flags: str) -> Any:
    return pool.site.report("image", "remove", pool.name, name, *flags)


def prune(pool: Pool, *flags: str) -> Any:
    return pool.site.report("image", "prune", pool.name, *flags)


def many_files(site: Site) -> Path:
    return layout_of(site, BASE, layer(*(entry(name, text) for name, text in MANY.items())))


class PausedImport:
    """An import of many_files(), held in the middle of its second layer."""

    def __init__(self, pool: Pool, source: Path, name: str) -> None:
        log = pool.site.mkdir() / "trace"
        log.touch()
        trace = ("strace", "-D", f"-o{log}", "-etrace=sendto")
        pause = "-einject=sendto:delay_enter=150s:when=60"
        command = (pool.site.command, "image", "import", pool.name, source, name)
        self.program: Program = pool.site.start(*trace, pause, *command)
        wait_until(lambda: log.read_text().count("sendto(") == 60, "the import is held")
        staged = ".danaus/images/work/*/*/*/d0/f0"
        wait_until(lambda: list(pool.backend.root.glob(staged)), "the import is under way")

    def resume(self) -> Program:
        os.kill(int(process_field(self.program.process.pid, "TracerPid")), signal.SIGKILL)
        return self.program

    def kill(self) -> None:
        tracer = int(process_field(self.program.process.pid, "TracerPid"))
        self.program.process.kill()
        if tracer:
            with contextlib.suppress(ProcessLookupError):  # it may end with the import
                os.kill(tracer, signal.SIGKILL)
        self.program.finish(check=False)


def test_a_killed_import_leaves_nothing(site: Site, dir_pool: Pool) -> None:
    PausedImport(dir_pool, many_files(site), "app").kill()

    wait_until(lambda: not os.listdir(dir_pool.backend.root), "the service clears it away")
    assert listed(dir_pool) == {}


def test_the_litter_of_a_killed_service_is_collected(site: Site, pool: Pool) -> None:
    paused = PausedImport(pool, many_files(site), "app")
    pool.kill_service()
    paused.kill()
    assert (listed(pool), store(pool, "layers"), len(store(pool, "work"))) == ({}, [], 1)

    pool.import_image("other", layout_of(site, BASE))

    assert list(listed(pool)) == ["other"]
    assert store(pool, "work") + store(pool, "trash") == []


def test_an_import_outlives_the_service(site: Site, dir_pool: Pool) -> None:
    paused = PausedImport(dir_pool, many_files(site), "app")

    dir_pool.kill_service()

    paused.resume().finish()
    assert texts(dir_pool.mount("--image", "app")) == {"base": "base", **MANY}
    assert store(dir_pool, "work") + store(dir_pool, "trash") == []


def test_two_pools_import_and_remove_at_once(site: Site, backend: Backend) -> None:
    one, two, source = Pool(site, backend), Pool(site, backend), many_files(site)
    two.import_image("base", layout_of(site, BASE))
    paused = PausedImport(one, source, "first")

    # It has skipped the layer that is here, and is staging the other.
    assert remove(two, "base")["deleted_layers"] == 0
    two.import_image("second", source)
    paused.resume().finish()

    assert texts(two.mount("--image", "first")) == {"base": "base", **MANY}
    assert listed(one)["first"]["layers"] == listed(one)["second"]["layers"]
    assert (len(store(one, "layers")), store(one, "work"), store(one, "trash")) == (2, [], [])


def test_an_import_that_is_taken_for_dead_publishes_no_half(site: Site, backend: Backend) -> None:
    one, two = Pool(site, backend), Pool(site, backend)
    paused = PausedImport(one, many_files(site), "app")
    prune(two)
    (work,) = store(one, "work")

    def is_discarded() -> bool:
        if work.exists():
            os.utime(work, (0, 0))
        prune(two)
        return not store(one, "work")

    wait_until(is_discarded, "the other pool discards it")
    result = paused.resume().finish(check=False)

    assert (result.returncode, listed(one), store(one, "layers")) == (1, {}, [])
    assert "another pool discarded it" in result.stderr


def test_removal_spares_what_another_pool_uses(site: Site, backend: Backend) -> None:
    user, janitor = Pool(site, backend), Pool(site, backend)
    for name in "idle", "viewed", "changed":
        janitor.import_image(name, layout_of(site, BASE, layer(entry("name", name))))
    viewed = user.mount("--image", "viewed")
    changed = user.mount("--image", "changed", "--upper", "/upper")
    (changed / "name").rename(changed / "moved")
    user.umount(changed)

    assert remove(janitor, "idle")["deleted_layers"] == 1
    assert remove(janitor, "viewed")["deleted_layers"] == 0
    said = site.danaus("image", "remove", janitor.name, "changed").stdout

    assert "Deleted 0 layers" in said
    assert f"the mount {viewed}, of pool '{user.name}'" in said
    assert "the upper layer /upper" in said
    assert listed(user) == {}
    assert texts(viewed) == {"base": "base", "name": "viewed"}
    user.umount(viewed)
    assert prune(janitor)["deleted_layers"] == 1
    user.mount("--image", "changed", "--upper", "/upper", at=changed)
    assert texts(changed) == {"base": "base", "moved": "changed"}
    user.umount(changed)
    site.run("rm", "-r", backend.root / "upper")
    assert prune(janitor)["deleted_layers"] == 2
    assert [store(user, kind) for kind in ("layers", "images", "holds", "trash")] == [[]] * 4


def test_a_stopped_pool_keeps_its_holds_until_they_are_released(site: Site, dir_pool: Pool) -> None:
    janitor = Pool(site, dir_pool.backend)
    point = dir_pool.mount("--image", dir_pool.import_image("app", layout_of(site, BASE)))
    site.danaus("pool", "stop", dir_pool.name)
    (hold,) = remove(janitor, "app")["holds"]

    site.danaus("pool", "start", dir_pool.name)
    assert texts(point) == {"base": "base"}

    site.danaus("pool", "stop", dir_pool.name)
    dir_pool.destroy()
    assert prune(janitor, "--release", hold["hold"])["deleted_layers"] == 1


def test_an_upper_layer_keeps_its_image_when_the_name_moves(site: Site, dir_pool: Pool) -> None:
    point, flags = site.mkdir(), ("--image", "app", "--upper", "/upper")
    for version in "1", "2":
        dir_pool.import_image("app", layout_of(site, layer(entry("version", version))))
    dir_pool.umount(dir_pool.mount(*flags))

    for name in "app", "other":
        dir_pool.import_image(name, layout_of(site, layer(entry("version", "3"))))

    assert len(store(dir_pool, "layers")) == 2
    wrong = ("mount", dir_pool.name, point, "--image", "other", "--upper", "/upper")
    site.refused(1, "was made over the image 'app'", *wrong)
    assert texts(dir_pool.mount(*flags, at=point)) == {"version": "2"}
    assert texts(dir_pool.mount("--image", "app")) == {"version": "3"}
    dir_pool.umount(point)
    site.run("rm", "-r", dir_pool.backend.root / "upper")
    assert texts(dir_pool.mount(*flags)) == {"version": "3"}
    assert prune(dir_pool)["deleted_layers"] == 1


def test_a_commit_adds_one_layer(site: Site, pool: Pool) -> None:
    pool.import_image("app", many_files(site))
    point = pool.mount("--image", "app", "--upper", "/upper")
    site.sh("rm -r d0 d1/f1; mv d2 d9; echo more >>base; ln base twin; echo new >new", cwd=point)
    site.sh("setfattr -n user.overlay.opaque -v y d3; chown 5:6 new", cwd=point)
    commit = ("image", "commit", pool.name, "new", "--upper", "/upper")
    site.refused(1, "/upper is in use", *commit)
    wanted = texts(point)
    pool.umount(point)

    printed = site.danaus(*commit).stdout
    site.danaus("check", pool.name, "--image", "app", "--upper", "/upper")
    site.danaus("flatten", pool.name, "top.tar", "--image", "app", "--upper", "/upper")

    old, new = listed(pool).values()
    assert (printed, new["layers"][:2]) == (new["id"] + "\n", old["layers"])
    assert new["layers"][2]["digest"] == digest((site.dir / "top.tar").read_bytes())
    assert new["config"]["config"] == {"Cmd": ["sh"]}
    assert new["config"]["rootfs"]["diff_ids"] == [each["digest"] for each in new["layers"]]
    point = pool.mount("--image", "new")
    assert texts(point) == wanted
    assert ((point / "twin").stat().st_nlink, (point / "new").stat().st_uid) == (2, 5)
    assert os.getxattr(point / "d3", "user.overlay.opaque") == b"y"


def test_a_stopped_container_holds_its_image_and_can_be_committed(dir_pool: Pool) -> None:
    box = Containers(dir_pool, dir_pool.import_image("busybox"))
    box.run("--name=c", "sh", "-c", "echo made >/made; rm /bin/vi")

    report = remove(dir_pool, "busybox")
    dir_pool.site.danaus("image", "commit", dir_pool.name, "new", "--container", "c")

    assert report["deleted_layers"] == 0
    assert [hold["user"].split(",")[0] for hold in report["holds"]] == ["container c"]
    assert Containers(dir_pool, "new").sh("cat /made; [ ! -e /bin/vi ]") == "made\n"
    box.danaus("rm", "c")
    assert remove(dir_pool, "new")["deleted_layers"] == 2


def test_a_newer_or_private_store_is_refused(site: Site, dir_pool: Pool) -> None:
    source, root = layout_of(site, BASE), dir_pool.backend.root / ".danaus/images"
    dir_pool.import_image("app", source)
    guest = Pool(site, Backend("dir", [], site.dir), f"--images=dir:{root}")
    site.refused(1, "another pool's own store", "image", "list", guest.name)

    (root / "format").unlink()
    (root / "format").symlink_to('{"version": 2}')

    for words in ["list"], ["prune"], ["remove", "app"], ["import", source, "new"]:
        site.refused(1, "format 2; use a newer", "image", words[0], dir_pool.name, *words[1:])
    assert len(store(dir_pool, "names")) == len(store(dir_pool, "layers")) == 1


@pytest.fixture
def tenants(site: Site, cluster: Cluster, ceph_backend: Backend) -> list[Backend]:
    """Two in /users of the backend, whose keys may also read its /store."""
    top, keyring, made = f"/tenant/{site.name}", site.dir / "tenants.keyring", []
    for name in "a", "b":
        user = f"{site.name}-{name}"
        key = base64.b64encode(struct.pack("<HQH", 1, 0, 16) + secrets.token_bytes(16)).decode()
        with keyring.open("a") as file:
            print(f'[client.{user}]\nkey = {key}\ncaps mon = "allow r"', file=file)
            print(
                f'caps mds = "allow rw path={top}/users/{name}, allow r path={top}/store"',
                file=file,
            )
            print('caps osd = "allow rw tag cephfs data=cephfs"', file=file)
        flags = [f"--backend=ceph:{top}/users/{name}", f"--images=ceph:{top}/store"]
        flags += [f"--ceph-conf={cluster.conf}", f"--ceph-id={user}", f"--ceph-keyring={keyring}"]
        made.append(Backend("ceph", flags, ceph_backend.put(f"users/{name}", {})))
    ceph = ("ceph", "--conf", cluster.conf)
    site.run(*ceph, "auth", "import", "-i", keyring)
    return made


def test_tenants_share_a_store_that_they_cannot_change(
    site: Site, ceph_backend: Backend, tenants: list[Backend]
) -> None:
    admin = Pool(site, ceph_backend, f"--images=ceph:/tenant/{site.name}/store")
    admin.import_image("app", source := layout_of(site, BASE))
    pools = [Pool(site, backend) for backend in tenants]
    points = [pool.mount("--image", "app", "--upper", "/upper") for pool in pools]
    (stored,) = ceph_backend.root.rglob("base")

    (points[0] / "base").write_text("changed")
    denied = "cannot change the image store .*use a pool whose key may"
    site.refused(1, denied, "image", "import", pools[0].name, source, "app")
    site.refused(1, denied, "image", "remove", pools[0].name, "app")
    direct = pools[0].mount("--service", "images") / stored.relative_to(ceph_backend.root / "store")
    for attempt in f"echo x >{direct}", f"rm {direct}", f"chmod 0 {direct}":
        assert site.run("sh", "-c", attempt, check=False).returncode, attempt
    assert (stored.read_text(), (points[1] / "base").read_text()) == ("base", "base")

    for pool, point in zip(pools, points, strict=True):
        pool.umount(point)
    site.refused(
        1, "tenant's backend /typo", "image", "remove", admin.name, "app", "--tenants=/typo"
    )
    assert remove(admin, "app")["undecided_layers"] == 1
    assert len(prune(admin, "--tenants", "/users/*")["holds"]) == 2
    site.run("rm", "-r", tenants[0].root / "upper")
    assert prune(admin, "--tenants", "/users/a:/users/b")["deleted_layers"] == 0
    site.run("rm", "-r", tenants[1].root / "upper")
    assert prune(admin)["deleted_layers"] == 0
    assert prune(admin, "--tenants", "/users/*")["deleted_layers"] == 1
