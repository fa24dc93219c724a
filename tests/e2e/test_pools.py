"""pool create, list and destroy, and status."""

import json
import os
import signal
import socket
import stat
from pathlib import Path

import pytest

from harness import AS_NOBODY, PYTHON, Backend, Cluster, Disk, Pool, Site, Union, wait_until
from harness.host import is_alive, mounts_under, open_files, process_field

MIB = 1 << 20


def test_list_and_status_report_a_new_pools_settings(site: Site, backend: Backend) -> None:
    assert site.report("pool", "list") == []

    pool = Pool(site, backend, "--cache=0.125GiB", "--ipc", "host")

    path = backend.flags[0].partition(":")[2]
    settings = {
        "name": pool.name,
        "state": "running",
        "backend": {"type": backend.kind, "path": path},
        "images": None,
        "cpus": None,
        "memory_bytes": None,
        "cache_bytes": 128 * MIB,
        "passthrough_bytes": 128 * MIB,
        "hang_timeout_s": 10,
        "pin_threads": False,
        "ipc": "host",
        "scheduler": "drr",
        **dict.fromkeys(["window", "iops", "bandwidth_bytes"]),
    }
    status = pool.status()
    assert site.report("pool", "list") == [settings]
    assert settings.items() <= status.items()
    assert status["calls"] == {"cache": 0, "ring": 0, "fuse": 0}
    assert status["cache"]["budget_bytes"] == 128 * MIB
    assert status["service"]["restarts"] == 0
    assert status["mounts"] == []
    assert pool.name in Path(status["log"]).read_text()
    row = site.danaus("pool", "list").stdout.splitlines()[1].split()
    assert row == [pool.name, "running", "-", "-", "128M", "host", f"{backend.kind}:{path}"]
    assert f"pid {status['service']['pid']}, 0 restarts" in site.danaus("status", pool.name).stdout


@pytest.mark.parametrize(("flags", "cache_mib"), [((), 256), (("--memory", "300m"), 150)])
def test_the_cache_defaults_to_half_the_memory(
    site: Site, dir_backend: Backend, flags: tuple[str, ...], cache_mib: int
) -> None:
    assert Pool(site, dir_backend, *flags).status()["cache_bytes"] == cache_mib * MIB


def test_destroy_writes_back_and_leaves_only_the_data(site: Site, union: Union) -> None:
    (union.point / "note").write_text("kept")
    (union.point / "inner").mkdir()
    union.pool.mount("--path", "/volume", "--consistency", "exclusive", at=union.point / "inner")
    (union.point / "inner/note").write_text("kept too")

    union.pool.destroy()

    assert site.traces() == set()
    assert not site.cluster or not site.cluster.sessions(site.name)
    assert (union.pool.backend.root / "volume/note").read_text() == "kept too"
    assert (Pool(site, union.pool.backend).mount(*Union.FLAGS) / "note").read_text() == "kept"


def test_the_default_backend_outlives_its_pool(site: Site) -> None:
    point = site.mkdir()
    for line in ("first", "second"):
        site.danaus("pool", "create", "p")
        site.danaus("mount", "p", point)
        site.sh(f"echo {line} >> {point}/log")
        site.danaus("pool", "destroy", "p", "--force")

    assert (site.state / "data/p/log").read_text() == "first\nsecond\n"
    assert stat.S_IMODE((site.state / "data").stat().st_mode) == 0o700


def test_a_relative_backend_is_created_where_the_caller_stood(site: Site) -> None:
    site.danaus("pool", "create", "p", "--backend", "dir:store", cwd=site.mkdir("here"))

    assert site.report("status", "p")["backend"]["path"] == str(site.dir / "here/store")
    assert (site.dir / "here/store").is_dir()


def test_long_directories_and_odd_installation_paths_work(site: Site, dir_backend: Backend) -> None:
    deep = site.dir / ("x" * 200) / ("y" * 200)
    site.move(deep / "state", deep / "run")
    site.install("it's got spaces")
    pool = Pool(site, dir_backend)
    point = pool.mount("--consistency", "exclusive")

    assert pool.sh(f"echo hi > {point}/f; cat {point}/f") == "hi\n"
    assert pool.calls()["ring"] > 0


def test_the_daemons_keep_nothing_of_the_callers(site: Site) -> None:
    held = site.dir / "held"

    site.sh(f"umask 077; trap '' TERM; exec 9>{held}; {site.command} pool create p | cat")

    status = site.report("status", "p")
    for pid in status["service"]["pid"], status["supervisor"]["pid"]:
        assert os.getsid(pid) == status["supervisor"]["pid"]
        assert Path(f"/proc/{pid}/cwd").readlink() == Path("/")
        assert str(held) not in open_files(pid)
    assert process_field(status["service"]["pid"], "Umask") == "0000"
    assert stat.S_IMODE((site.runtime / "p").stat().st_mode) == 0o755


def test_anyone_may_attach_but_only_the_owner_controls(site: Site, dir_pool: Pool) -> None:
    connect = "import socket as s, sys; print(s.socket(s.AF_UNIX, 5).connect_ex(sys.argv[1]))"
    sockets = site.runtime / dir_pool.name
    site.install("prefix")

    assert site.run(*AS_NOBODY, *PYTHON, connect, sockets / "attach").stdout == "0\n"
    assert site.run(*AS_NOBODY, *PYTHON, connect, sockets / "control").stdout == "13\n"
    for command in ("status",), ("pool", "destroy"):
        site.refused(1, "Permission denied.*owner", *command, dir_pool.name, through=AS_NOBODY)


def test_an_ordinary_user_gets_a_pool_in_the_xdg_directories(site: Site) -> None:
    home = site.mkdir("home")
    os.chown(home, 65534, 65534)
    site.install("prefix")
    site.move(home / ".local/state/danaus", home / "run/danaus")
    unset = ("-uDANAUS_STATE_DIR", "-uDANAUS_RUNTIME_DIR", "-uXDG_STATE_HOME")
    user = (*AS_NOBODY, "env", *unset, f"HOME={home}", f"XDG_RUNTIME_DIR={home}/run")
    create = ("pool", "create", site.name)

    site.refused(1, "cgroup.*run as root", *create, "--memory=1G", through=user)
    site.refused(1, "IPC namespace.*--ipc host", *create, "--ipc=private", through=user)
    site.run(*user, site.command, *create)
    site.run(*user, site.command, "mount", site.name, "/linked", "--no-fuse")
    site.refused(
        1, "cannot mount at.*run as root", "mount", site.name, site.mkdir("roots"), through=user
    )

    assert site.run(*user, site.command, "exec", site.name, "id", "-u").stdout == "65534\n"
    assert site.report("status", site.name)["ipc"] == "host"
    site.run(*user, site.command, "pool", "destroy", site.name)


def test_of_commands_that_race_to_create_a_pool_one_wins(site: Site) -> None:
    racers = [site.start(site.command, "pool", "create", "p") for _ in range(6)]
    results = [racer.finish(check=False) for racer in racers]

    assert sorted(result.returncode for result in results) == [0, 1, 1, 1, 1, 1]
    assert all("already exists" in result.stderr for result in results if result.returncode)
    assert site.report("status", "p")["state"] == "running"


def test_a_pool_of_another_state_directory_keeps_its_sockets(site: Site, dir_pool: Pool) -> None:
    elsewhere = ("env", f"DANAUS_STATE_DIR={site.dir}/other")

    site.refused(1, "another state directory", "pool", "create", dir_pool.name, through=elsewhere)

    assert dir_pool.status()["state"] == "running"


@pytest.mark.parametrize(
    ("flags", "pattern"),
    [
        ("--cpus 1000", "cannot run on cores 1000.*choose --cpus"),
        ("--cpus 0-1000", "cannot run on cores 0-1000"),
        ("--memory 1G --cgroup-parent /no/such/cgroup", "No such file.*--cgroup-parent"),
        ("--memory 1G --backend dir:no/such/place", "backend directory.*No such file.*create it"),
        ("--backend dir:/etc/passwd", "/etc/passwd.*[Nn]ot a directory"),
    ],
)
def test_a_pool_that_cannot_be_made_leaves_nothing(site: Site, flags: str, pattern: str) -> None:
    site.refused(1, pattern, "pool", "create", site.name, *flags.split())

    assert not list(site.state.glob("data/*"))


def test_unusable_state_and_runtime_directories_are_named(site: Site) -> None:
    (site.dir / "file").touch()
    for variable in "DANAUS_STATE_DIR", "DANAUS_RUNTIME_DIR":
        through = ("env", f"{variable}={site.dir}/file/below")
        site.refused(1, f"Not a directory.*{variable}", "pool", "create", "p", through=through)


def test_a_broken_installation_is_reported(site: Site) -> None:
    site.install("prefix")
    service = site.dir / "prefix/libexec/danaus-service"

    service.write_text("#!/bin/sh\necho no such library >&2\nexit 127\n")
    site.refused(1, "died while starting.*no such library", "pool", "create", "p")
    service.unlink()
    site.refused(1, "danaus-service.*install", "pool", "create", "p")


def ceph_flags(cluster: Cluster, **changes: object) -> list[str]:
    flags = {"backend": "ceph:/tenant", "ceph-conf": cluster.conf, "ceph-id": "tenant"}
    flags |= {"ceph-keyring": cluster.keyring}
    flags |= {name.replace("_", "-"): str(value) for name, value in changes.items()}
    return [f"--{name}={value}" for name, value in flags.items()]


def test_a_ceph_filesystem_is_chosen_by_name_and_its_path_created(
    site: Site, cluster: Cluster
) -> None:
    path = f"tenant/{site.name}/new"

    site.danaus(
        "pool", "create", "p", *ceph_flags(cluster, backend=f"ceph:/{path}", ceph_fs="cephfs")
    )

    assert (cluster.view / path).is_dir()


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        ({"ceph_conf": "missing.conf"}, "missing.conf"),
        ({"ceph_keyring": "missing.keyring"}, "missing.keyring"),
        ({"ceph_keyring": "wrong.keyring"}, "key"),
        ({"ceph_id": "stranger"}, "stranger"),
        ({"ceph_fs": "otherfs"}, "otherfs"),
        ({"backend": "ceph:/"}, "key"),
        ({"backend": "ceph:/elsewhere"}, "/elsewhere"),
    ],
    ids=str,
)
def test_a_wrong_ceph_setting_is_named(
    site: Site, cluster: Cluster, change: dict[str, str], pattern: str
) -> None:
    site.run("ceph-authtool", "-C", "wrong.keyring", "--gen-key", "--name", "client.tenant")

    site.refused(1, pattern, "pool", "create", site.name, *ceph_flags(cluster, **change))


def silent_cluster(site: Site, cluster: Cluster, monitor: socket.socket) -> list[str]:
    """Flags for a cluster whose monitor is a port of ours that never answers."""
    conf = site.dir / "silent.conf"
    conf.write_text(f"[global]\nmon host = [v2:127.0.0.1:{monitor.getsockname()[1]}]\n")
    return ceph_flags(cluster, ceph_conf=conf)


def test_an_unreachable_cluster_is_given_up_in_time(site: Site, cluster: Cluster) -> None:
    with socket.create_server(("127.0.0.1", 0)) as monitor:
        flags = silent_cluster(site, cluster, monitor)

        site.refused(1, "answer|reach", "pool", "create", site.name, "--memory=1G", *flags)


def test_an_interrupted_create_leaves_nothing(site: Site, cluster: Cluster) -> None:
    with socket.create_server(("127.0.0.1", 0)) as monitor:
        flags = silent_cluster(site, cluster, monitor)
        create = site.start(site.command, "pool", "create", site.name, "--memory=1G", *flags)
        monitor.settimeout(60)
        with monitor.accept()[0]:
            create.process.terminate()
            result = create.finish(check=False)

    assert result.returncode == 1
    assert "interrupted" in result.stderr
    assert site.traces() == set()


def test_destroy_refuses_a_busy_pool_unless_forced(site: Site, union: Union) -> None:
    holder = union.pool.start("sh", "-c", f"exec 3>{union.point}/f; echo kept >&3; echo; read _")
    holder.hear()

    site.refused(1, f"{union.point} is busy.*--force", "pool", "destroy", union.pool.name)
    assert union.sh("cat f") == "kept\n"
    union.pool.destroy("--force")

    holder.say()
    holder.finish()
    assert site.traces() == set()
    assert (Pool(site, union.pool.backend).mount(*Union.FLAGS) / "f").read_text() == "kept\n"


def test_destroy_does_not_quietly_free_a_program_of_its_limits(
    site: Site, dir_backend: Backend
) -> None:
    pool = Pool(site, dir_backend, "--memory", "512M")
    program = pool.start("sh", "-c", "echo $$; read _; cat /proc/self/cgroup")

    site.refused(1, f"process {program.hear()} still runs", "pool", "destroy", pool.name)
    pool.destroy("--force")

    program.say()
    assert pool.name not in program.finish().stdout
    assert site.traces() == set()


def test_destroy_clears_a_pool_whose_daemons_died(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--cpus", "0", "--memory", "512M")
    point = pool.mount()
    pool.kill_daemons()

    assert site.report("pool", "list")[0]["state"] == "stopped"
    site.refused(1, "exists, but is not running", "pool", "create", pool.name)
    for words in ["status"], ["env"], ["exec", "true"], ["mount", "."], ["umount", str(point)]:
        site.refused(1, "not running.*pool destroy", words[0], pool.name, *words[1:])
    pool.destroy()

    assert site.traces() == set()


def test_a_damaged_or_newer_state_file_is_not_guessed_at(site: Site, dir_pool: Pool) -> None:
    dir_pool.mount()
    file = site.state / "pools" / dir_pool.name / "pool.json"

    file.write_text(json.dumps({**json.loads(file.read_text()), "version": 99}))
    site.refused(1, "newer Danaus", "pool", "destroy", dir_pool.name, "--force")
    file.write_text('{"version": 1, "cach')
    site.refused(1, "pool.json is damaged.*--force", "pool", "destroy", dir_pool.name)
    dir_pool.destroy("--force")

    assert site.traces() == set()


def test_force_ends_a_pool_whose_service_is_stopped(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--hang-timeout=0")
    pool.mount()

    with pool.service_stopped():
        assert "not written back is lost" in pool.destroy("--force").stderr

    assert site.traces() == set()


def test_status_and_force_work_while_the_backend_is_stuck(site: Site, disk: Disk) -> None:
    pool = Pool(site, disk)
    point = pool.mount("--path", "/v", "--consistency", "exclusive")
    service = pool.service_pid

    with open(point / "f", "wb", buffering=0) as file, disk.frozen():
        file.write(bytes(MIB))
        file.close()
        umount = site.start(site.command, "umount", pool.name, point)
        wait_until(lambda: not mounts_under(point), "the kernel's mount is gone")
        assert pool.mounts()[point]["state"] == "unmounting"

        assert "discarded 1M" in pool.destroy("--force").stderr

    assert umount.finish(check=False).returncode == 1
    wait_until(lambda: not is_alive(service), "the service can leave the kernel")


def test_terminating_the_supervisor_writes_back_first(site: Site, pool: Pool) -> None:
    point = pool.mount("--path", "/v", "--consistency", "exclusive")
    (point / "f").write_text("written back")
    supervisor = pool.supervisor_pid
    site.killed_a_pool = True

    os.kill(supervisor, signal.SIGTERM)
    wait_until(lambda: not is_alive(supervisor), "the supervisor ends")

    if site.cluster:
        site.cluster.evict(site.name)
    assert (pool.backend.root / "v/f").read_text() == "written back"
