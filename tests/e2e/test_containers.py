"""danaus run: what a container gets, and what comes back from it."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from harness import Backend, Pool, Site, images, mounts_under
from harness.containers import IDLE, Containers
from harness.host import process_field


@pytest.fixture
def box(dir_pool: Pool) -> Containers:
    return Containers(dir_pool, dir_pool.import_image("busybox"))


def variant(pool: Pool, *flags: str) -> Containers:
    layout = images.configured(images.busybox(), pool.site.mkdir() / "oci", *flags)
    return Containers(pool, pool.import_image(layout.parent.name, layout))


def test_a_static_image_runs_on_a_root_of_its_own(pool: Pool) -> None:
    box = Containers(pool, pool.import_image("busybox"))
    before = pool.site.traces()

    result = box.run(
        "--rm", "--", "sh", "-c", "rm /etc/group; echo $$; echo oh >&2; exit 7", check=False
    )

    assert (result.returncode, result.stdout, result.stderr) == (7, "1\n", "oh\n")
    assert box.sh("head -1 /etc/group") == "root:x:0:\n"
    assert box.ps() == {}
    assert not list(box.home("").iterdir())
    assert pool.site.traces() == before


def test_a_musl_image_is_on_the_fast_path_unless_told_otherwise(dir_pool: Pool) -> None:
    box = Containers(dir_pool, dir_pool.import_image("musl"))
    dir_pool.backend.put("a/tree", {f"d{i % 2}/f{i}": f"{i}\n" for i in range(50)})
    dir_pool.backend.put("b/tree", {f"d{i % 2}/f{i}": f"{i}\n" for i in range(50)})

    slow = box.run("--rm", "--no-preload", "-v", "/a:/work", "-w", "/work", "files").stdout
    calls = dir_pool.calls()
    fast = box.run("--rm", "-v", "/b:/work", "-w", "/work", "files").stdout

    assert fast == slow
    assert "tree/d0/f48 3 " in fast
    assert calls["cache"] + calls["ring"] == 0
    calls = dir_pool.calls()
    assert calls["cache"] + calls["ring"] > 200


def test_the_images_settings_are_honoured_and_the_command_lines_go_first(dir_pool: Pool) -> None:
    show = 'echo "$0 $* $(id -u):$(id -g) $PWD $HOME $A $B ${C-unset} $(hostname)"'
    box = variant(
        dir_pool,
        *(f"--config.entrypoint={word}" for word in ("sh", "-c", show, "entry")),
        "--config.cmd=usual",
        "--config.user=app",
        "--config.workingdir=/new/dir",
        "--config.env=A=image",
        "--config.env=B=image",
    )
    flags = ("--name=two", "-eB=x=y", "--env", "C", "-e", "NOT_SET", "-u0:app", "--workdir=/tmp")

    assert box.run("--name", "one").stdout == (
        "entry usual 1000:1000 /new/dir /home/app image image unset one\n"
    )
    assert box.run(*flags, "a", "-d", env={"C": "ours"}).stdout == (
        "entry a -d 0:1000 /tmp /root image x=y ours two\n"
    )
    assert box.run("--entrypoint", "echo").stdout == "\n"


def test_a_record_too_long_for_an_attribute_is_kept_too(pool: Pool) -> None:
    box = Containers(pool, pool.import_image("busybox"))
    box.run("--name", "long", "-e", "A=" + "a" * 100_000, "--", "sh", "-c", "echo ${#A}")

    assert box.danaus("start", "long", "--attach").stdout == "100000\n"


def test_users_are_looked_up_in_the_image_alone(dir_pool: Pool) -> None:
    site, root = dir_pool.site, dir_pool.site.dir / "root"
    site.run("cp", "-a", images.root("busybox"), root)
    # The host has such a file too, which the link must not lead to.
    outside = site.dir / "passwd"
    outside.write_text("app:x:7:7::/:\nhost:x:8:8::/:\n")
    inside = root / outside.relative_to("/")
    inside.parent.mkdir(parents=True)
    (root / "etc/passwd").rename(inside)
    (root / "etc/passwd").symlink_to(f"../../../../../../../..{outside}")
    (root / "etc/group").write_text("app:x:1000:\nstaff:x:50:other,app\n")
    (root / "etc/hosts").touch()
    box = Containers(dir_pool, dir_pool.import_image("linked", root))

    assert box.sh("id -u; id -G", "-u", "app") == "1000\n1000 50\n"
    assert box.sh("id -u; id -G; grep 127.0.0.1 /etc/hosts", "--user=123:staff") == (
        "123\n50\n127.0.0.1 localhost\n"
    )
    for user, complaint in ("host", "no user 'host'"), ("app:wheel", "no group 'wheel'"):
        result = box.run("-u", user, "true", check=False)
        assert (result.returncode, complaint in result.stderr) == (1, True), result
    box.refused(1, "names no command", "run", box.image)
    assert box.ps() == {}


def test_volumes_have_their_modes_and_outlive_the_container(box: Containers) -> None:
    backend = box.pool.backend
    backend.put("docs", {"a": "read me\n"})
    volumes = ("-v", "inner:/data/in", "-v/outer:/data", "--volume=/docs:/docs:ro")
    box.idle(
        "a", *volumes, "-v", "/both:/both:shared", before="echo 1 >/data/f; echo 2 >/data/in/f"
    )

    modes = {m["path"]: (m["consistency"], m["read_only"]) for m in box.pool.mounts().values()}
    assert modes == {
        None: ("exclusive", False),
        "/outer": ("exclusive", False),
        "/inner": ("exclusive", False),
        "/docs": ("shared", True),
        "/both": ("shared", False),
    }
    assert "Read-only" in box.exec("a", "echo >/docs/a", check=False).stderr
    box.sh("echo hello >/x/f", "-v", "/both:/x:shared")
    assert box.exec("a", "cat /both/f /docs/a").stdout == "hello\nread me\n"
    second = box.run("-v", "/free:/a", "-v", "/outer:/b", check=False)
    assert (second.returncode, "/outer is in use" in second.stderr) == (1, True), second
    assert not mounts_under(box.pool.site.dir)

    box.danaus("rm", "--force", "a")

    assert (backend.root / "outer/f").read_text() + (
        backend.root / "inner/f"
    ).read_text() == "1\n2\n"
    assert (box.ps(), box.pool.mounts()) == ({}, {})


def test_the_network_is_private_the_hosts_or_a_given_one(box: Containers) -> None:
    show = "readlink /proc/self/ns/net"
    box.idle("first")
    first = f"/proc/{box.pid('first')}/ns/net"

    assert re.findall(r"(\w+): <(.*)>", box.exec("first", "ip link show up").stdout) == [
        ("lo", "LOOPBACK,UP,LOWER_UP")
    ]
    assert os.readlink(first) != os.readlink("/proc/self/ns/net")
    assert box.sh(show, "--network=host").strip() == os.readlink("/proc/self/ns/net")
    assert box.sh(show, f"--network=ns:{first}").strip() == os.readlink(first)
    wrong = box.run("--network=ns:/proc/self/ns/ipc", check=False)
    assert (wrong.returncode, "not a network namespace" in wrong.stderr) == (1, True), wrong
    box.danaus("stop", "first")


def test_input_passes_only_when_asked_and_a_closed_output_ends_the_program(box: Containers) -> None:
    run = f"{box.pool.site.command} run {box.pool.name} busybox --rm"
    data = box.pool.site.dir / "data"
    data.write_bytes(os.urandom(3 << 20))

    box.pool.site.sh(f"{run} -i cat <{data} | (sleep 0.2; cmp - {data})")

    assert box.pool.site.sh(f"{run} wc -c <{data}") == "0\n"
    assert box.pool.site.sh(
        f"({run} yes 2>/dev/null || echo ended >&3) 3>end | head -1; cat end"
    ) == ("y\nended\n")


@pytest.mark.parametrize("verb", ["run", "exec"])
def test_a_terminal_passes_keys_and_sizes_and_is_restored(box: Containers, verb: str) -> None:
    site, (ours, theirs) = box.pool.site, pty.openpty()
    script = """stty size; read a; echo got $a $TERM
        until [ "$(stty size)" = "30 90" ]; do sleep 0.02; done
        trap 'exit 5' INT; echo resized; while :; do sleep 0.02; done"""
    target = ["busybox", "--rm"] if verb == "run" else ["--container=c"]
    if verb == "exec":
        box.idle("c", "--rm")
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 21, 77, 0, 0))
    modes = termios.tcgetattr(theirs)
    command = [
        "setsid",
        "-c",
        str(site.command),
        verb,
        box.pool.name,
        *target,
        "-it",
        "sh",
        "-c",
        script,
    ]

    def hear(text: bytes) -> None:
        heard = b""
        while text not in heard:
            heard += os.read(ours, 1)

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=site.env) as run:
        os.close(theirs)
        hear(b"21 77\r\n")
        os.write(ours, b"key\r")
        hear(b"got key xterm")
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 90, 0, 0))
        hear(b"resized")
        os.write(ours, b"\x03")

    assert run.returncode == 5
    assert termios.tcgetattr(ours) == modes
    os.close(ours)
    if verb == "exec":
        box.danaus("stop", "c")


def test_signals_reach_the_program_and_its_death_by_one_is_reported(box: Containers) -> None:
    run = box.start("--rm", "sh", "-c", f"trap 'echo poked' USR1; {IDLE}; wait")
    assert run.hear() == "ready"
    run.process.send_signal(signal.SIGUSR1)
    assert run.hear() == "poked"
    run.process.terminate()
    assert run.finish(check=False).returncode == 3

    run = box.start("--name=killed", "sh", "-c", IDLE)
    run.hear()
    os.kill(box.pid("killed"), signal.SIGKILL)
    assert run.finish(check=False).returncode == 137


def test_exec_joins_a_container_with_its_settings(box: Containers) -> None:
    site = box.pool.site
    box.idle("c", "-e", "A=1", "-u", "app", "-w", "/tmp", before="echo mine >f")
    show = 'echo $A $(id -un) $PWD $(hostname) "[$LD_PRELOAD]"'
    kinds = " ".join(f"/proc/$p/ns/{kind}" for kind in ("ipc", "mnt", "net", "pid"))
    same = f"""of() {{ p=$1; for n in {kinds}; do readlink $n; done
        cat /proc/$p/cgroup; grep -E '^(Cap|Seccomp)' /proc/$p/status; }}
        [ "$(of 1)" = "$(of $$)" ]"""

    assert box.exec("c", f"{same}; cat f; {show}").stdout == (
        "mine\n1 app /tmp c [/dev/danaus/libdanaus-preload.so]\n"
    )
    assert box.exec("c", show, "-eA=2", "-uroot", "-w/", "--no-preload").stdout == "2 root / c []\n"
    assert box.exec("c", "sleep 100 & exit 9", check=False).returncode == 9
    assert box.danaus("exec", "--container=c", "missing", check=False).returncode == 127
    program = site.start(site.command, "exec", box.pool.name, "--container=c", "-i", "cat")
    program.say("echo")
    assert program.hear() == "echo"
    program.process.terminate()
    program.process.wait()
    assert program.finish(check=False).returncode == 128 + signal.SIGTERM
    box.danaus("stop", "c")
    box.refused(1, "no container 'c' is running", "exec", "--container=c", "true")


def test_a_container_is_in_the_pools_limits_and_confined(site: Site, dir_backend: Backend) -> None:
    pool = Pool(site, dir_backend, "--cpus=0", "--share-cpus", "--memory=512M")
    box = Containers(pool, pool.import_image("busybox"))
    box.idle("c")
    pid, service = box.pid("c"), pool.service_pid

    def cgroup(of: int, controller: str) -> Path:
        lines = Path(f"/proc/{of}/cgroup").read_text()
        found = re.search(rf":{controller}:(.*)", lines) or re.search(r"^0::(.*)", lines, re.M)
        assert found
        return Path(found[1].removesuffix("/programs"))

    for controller in ("cpuset", "memory"):
        assert cgroup(pid, controller).parent == cgroup(service, controller)
    assert os.readlink(f"/proc/{pid}/ns/ipc") == os.readlink(f"/proc/{service}/ns/ipc")
    assert process_field(pid, "Cpus_allowed_list") == "0"
    assert process_field(pid, "CapBnd") == "00000000a80425fb"
    assert process_field(pid, "Seccomp") == "2"
    assert box.exec(
        "c", "ls /dev/danaus; cat /proc/keys /proc/timer_list; ls /sys/firmware"
    ).stdout == ("attach\nlibdanaus-preload.so\n")
    for script, complaint in {
        "mount -t tmpfs none /tmp": "permission denied",
        "unshare -U true": "not permitted",
        "echo other >/proc/sys/kernel/hostname": "Read-only",
        "chmod 600 /dev/danaus/attach": "Read-only",
        "mknod /fuse c 10 229; : </fuse": "not permitted",
    }.items():
        assert complaint in box.exec("c", script, check=False).stderr, script
    box.danaus("stop", "c")


def test_a_start_that_fails_says_why_and_leaves_nothing(box: Containers) -> None:
    site = box.pool.site
    box.run("--name=taken", "true")
    before = site.traces()

    for status, complaint, words in [
        (127, "missing", ["missing"]),
        (126, "/etc/passwd", ["/etc/passwd"]),
        (1, "name 'taken' is taken", ["--name=taken"]),
        (1, "cannot find nothing; install runc", ["--runtime=nothing"]),
        (1, "false cannot start", ["--runtime=false"]),
    ]:
        result = box.run(*words, check=False)
        assert (result.returncode, result.stdout) == (status, ""), result
        assert re.fullmatch(f"danaus: .*{complaint}.*\n", result.stderr), result

    assert site.traces() == before
    box.refused(1, "no image 'nothing'", "run", "nothing")
    for verb in ("start", "stop", "rm", "logs"):
        box.refused(1, "no container 'nobody'", verb, "nobody")
    assert [path.name for path in box.home("").iterdir()] == ["taken"]
    assert [path.name for path in site.state.glob("pools/*/containers/*")] == ["taken"]


def test_crun_runs_the_container_or_its_refusal_is_passed_on(box: Containers) -> None:
    result = box.run("--rm", "--runtime=crun", "echo", "hello", check=False)

    if Path("/sys/fs/cgroup/unified").exists():
        assert re.fullmatch(r"danaus: crun cannot start .*hybrid.*\n", result.stderr), result
    else:
        assert result.stdout == "hello\n", result
    assert box.ps() == {}


MISUSES = {
    "run p": "too few arguments",
    "run p i --name a/b": "bad container name 'a/b'",
    "run p i -dd": "--detach is given twice",
    "run p i -ix": "unknown option '-ix'",
    "run p i -v": "--volume needs a value",
    "run p i -v /a": "bad --volume '/a'",
    "run p i -v /a:b": "absolute DEST",
    "run p i -v ../a:/b": r"without '\.\.'",
    "run p i -v /a:/b:immutable": "exclusive, shared or ro",
    "run p i -v /a:/b -v /c:/b/": "two volumes are to be at /b",
    "run p i -v /a:/": "cannot be at /",
    "run p i -v /a:/proc/sys": "cannot be at /proc/sys",
    "run p i -v .danaus/containers:/b": "holds the images",
    "run p i " + " ".join(f"-v /a:/{i}" for i in range(65)): "at most 64",
    "run p i -e =1": "NAME=VALUE",
    "run p i -w here": "absolute path",
    "run p i --network bridge": "none, host or ns:PATH",
    "run p i --network ns:": "none, host or ns:PATH",
    "run p i caf\udce9": "must be UTF-8",
    "exec p -t true": "--tty needs --container",
    "stop p c -t soon": "whole seconds",
    "start p a b --attach": "for one container",
    "rm p ..": "bad container name",
}


def test_bad_usage_is_explained_and_creates_nothing(site: Site) -> None:
    for line, complaint in MISUSES.items():
        result = site.danaus(*line.split(), check=False)
        assert result.returncode == 2, result
        assert re.fullmatch(f"danaus: .*{complaint}.*\n", result.stderr), result

    assert not list(site.dir.iterdir())
