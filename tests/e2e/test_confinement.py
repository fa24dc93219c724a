"""The running service has given up what it does not need. tests/unit/confine tries each limit."""

import contextlib
import os
from pathlib import Path

import pytest

from harness import Backend, Cluster, Pool, Site, Union

KEPT = {
    "dir": {
        "chown": 0,
        "dac_override": 1,
        "fowner": 3,
        "fsetid": 4,
        "sys_admin": 21,
        "sys_resource": 24,
        "mknod": 27,
        "setfcap": 31,
    },
    "ceph": {"dac_read_search": 2, "sys_resource": 24},
}


def status_of(task: Path) -> dict[str, str]:
    lines = (task / "status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def test_every_thread_is_confined_after_a_restart_too(union: Union) -> None:
    pool, ours = union.pool, status_of(Path("/proc/self"))
    held = int(ours["CapEff"], 16)
    kept = {name: bit for name, bit in KEPT[pool.backend.kind].items() if held >> bit & 1}
    pool.kill_service()
    union.sh("head -c 1M /dev/zero > file; sync file")

    names = set()
    for task in Path(f"/proc/{pool.service_pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found = status_of(task)
            assert int(found["CapEff"], 16) == sum(1 << bit for bit in kept.values()), found
            assert (int(found["CapBnd"], 16), found["NoNewPrivs"]) == (0, "1"), found
            assert int(found["Seccomp_filters"]) == int(ours["Seccomp_filters"]) + 1, found
            names.add(found["Name"])

    foreign = "msgr-worker" if pool.backend.kind == "ceph" else "iou-wrk"
    assert any(name.startswith(foreign) for name in names), names
    report = pool.status()["confinement"]
    assert sorted(report.pop("capabilities")) == sorted(kept)
    assert report == {"seccomp": True, "landlock": True, "lacks": None}
    assert "seccomp and Landlock" in pool.site.danaus("status", pool.name).stdout


def test_the_service_cannot_follow_a_directory_out_of_its_backend(dir_pool: Pool) -> None:
    inside = dir_pool.backend.put("dir", {})
    fd = os.open(dir_pool.mount() / "dir", os.O_RDONLY)
    try:
        os.mkdir("before", dir_fd=fd)
        outside = inside.rename(dir_pool.site.dir / "outside")
        with pytest.raises(OSError, match=r"Permission denied|Stale file handle"):
            os.mkdir("after", dir_fd=fd)
    finally:
        os.close(fd)

    assert os.listdir(outside) == ["before"]


def test_only_a_backend_that_is_out_of_reach_costs_a_restart(site: Site, dir_pool: Pool) -> None:
    point = dir_pool.mount("--path", "/tree", "--consistency", "exclusive")
    (point / "file").write_text("kept")

    for name, root, restarts in [("in", dir_pool.backend.root, 0), ("out", site.dir, 1)]:
        flags = (f"--backend=dir:{root}/{name}", "--cache=16M")
        site.danaus("service", "add", dir_pool.name, name, *flags)
        (dir_pool.mount("--service", name) / "file").write_text(name)

        assert (root / name / "file").read_text() == name
        assert dir_pool.status()["service"]["restarts"] == restarts
    assert (point / "file").read_text() == "kept"


def test_the_files_that_a_ceph_configuration_names_can_be_used(
    site: Site, cluster: Cluster, ceph_backend: Backend
) -> None:
    conf, log, socket = site.dir / "ceph.conf", site.mkdir() / "log", site.mkdir() / "socket"
    settings = f"keyring = {cluster.keyring}\nlog file = {log}.$pid\nadmin socket = {socket}\n"
    conf.write_text(f"{cluster.conf.read_text()}\n[client.tenant]\n{settings}debug client = 5\n")
    flags = [ceph_backend.flags[0], "--ceph-id=tenant", f"--ceph-conf={conf}"]

    pool = Pool(site, Backend("ceph", flags, ceph_backend.root))

    assert socket.is_socket()
    written = log.with_suffix(f".{pool.service_pid}")
    pool.destroy()
    assert list(log.parent.iterdir()) == [written]
    assert written.stat().st_size


def test_a_take_over_says_when_a_replaced_configuration_needs_a_restart(
    site: Site, cluster: Cluster, ceph_backend: Backend
) -> None:
    conf, draft = site.dir / "ceph.conf", site.dir / "draft"
    for each in conf, draft:
        each.write_text(cluster.conf.read_text())
    flags = [ceph_backend.flags[0], "--ceph-id=tenant", f"--ceph-keyring={cluster.keyring}"]
    backend = Backend("ceph", [*flags, f"--ceph-conf={conf}"], ceph_backend.root)
    holder, taker = Pool(site, backend), Pool(site, backend)
    tree = ("--path", "/tree", "--consistency", "exclusive")
    holder.mount(*tree)
    draft.rename(conf)

    advice = f"has been replaced.*danaus pool restart {taker.name}"
    site.refused(1, advice, "mount", taker.name, site.mkdir(), *tree, "--take-over")
    site.danaus("pool", "restart", taker.name)
    taker.mount(*tree, "--take-over")


def test_a_program_in_another_user_namespace_stays_on_fuse(dir_pool: Pool) -> None:
    dir_pool.backend.put("tree", {"file": "text"})
    point = dir_pool.mount("--path", "/tree", "--consistency", "exclusive")
    preload = dir_pool.site.report("env", dir_pool.name)["LD_PRELOAD"]

    def ring_calls(*wrapper: str) -> int:
        before = dir_pool.calls()
        words = ("env", "-u", "LD_PRELOAD", *wrapper, "env", f"LD_PRELOAD={preload}")
        assert dir_pool.run(*words, "head", point / "file").stdout == "text"
        return dir_pool.calls(before)["ring"]

    assert ring_calls("unshare", "--map-root-user") == 0
    assert ring_calls("unshare", "--ipc") == 0
    assert ring_calls() > 0
