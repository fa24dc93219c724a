"""Starting cloned lighttpd containers, beside runc on overlayfs and on fuse-overlayfs."""

import argparse
import http.client
import json
import os
import shutil
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from harness.figures import Figure, medians, report
from harness.testbed import (
    PATIENCE_S,
    Failure,
    Pool,
    Testbed,
    add_comparison_options,
    build,
    command,
    count,
    is_mounted,
    packages_install,
    say,
    scratch_check,
    testbed,
)

MIB = 1 << 20
PARTS = ("clones", "writing", "many", "cold")
PEERS = ("overlayfs", "fuse-overlayfs")
PAGE = b"served\n"
PLAIN = """
server.bind = "127.0.0.1"
server.port = env.PORT
server.document-root = "/var/www/html"
server.username = "www-data"
server.groupname = "www-data"
"""
# As Debian's own configuration does. It copies four directories up.
WRITING = f"""{PLAIN}
server.pid-file = "/run/lighttpd.pid"
server.errorlog = "/var/log/lighttpd/error.log"
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    add_comparison_options(parser)
    parser.add_argument("--clones", type=count, default=64, help="to time (default: 64)")
    parser.add_argument("--many", type=count, default=256, help="to run at once (default: 256)")
    parser.add_argument(
        "--image-mib", type=count, default=500, help="the cold image's size (default: 500)"
    )
    parser.add_argument(
        "--root",
        type=Path,
        metavar="DIR",
        help="a Debian root with lighttpd, which is copied (default: make one with mmdebstrap)",
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="only these")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="only these")


def root_make(root: Path, given: Path | None) -> None:
    say("making the image")
    if given:
        command("cp", "-a", given, root)
    else:
        mirror = os.environ.get("DANAUS_TEST_MIRROR", "http://deb.debian.org/debian")
        command("mmdebstrap", "--variant=minbase", "--include=lighttpd", "bookworm", root, mirror)
    (root / "etc/lighttpd/plain.conf").write_text(PLAIN)
    (root / "etc/lighttpd/writing.conf").write_text(WRITING)
    (root / "var/www/html/page").write_bytes(PAGE)


def tree_bytes(root: Path) -> int:
    return int(command("du", "-sb", root).split()[0])


def ports_find(wanted: int) -> list[int]:
    """Below those that the kernel gives to connections, which our own probes would take."""
    lowest = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    ports = []
    for port in range(lowest - 1, 1024, -1):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            ports.append(port)
        if len(ports) == wanted:
            return ports
    raise Failure(f"there are not {wanted} free ports")


def page_await(port: int, pause_s: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
        try:
            connection.request("GET", "/page")
            if connection.getresponse().read() != PAGE:
                raise Failure(f"the server on port {port} gave the wrong page")
            return
        except ConnectionRefusedError:
            time.sleep(pause_s)
        finally:
            connection.close()
    raise Failure(f"no server answered on port {port}")


def start_all(start: Callable[[int], object], ports: list[int], at_once: int) -> float:
    """Returns the seconds until each has served its page."""
    began = time.monotonic()
    with ThreadPoolExecutor(at_once) as starters:
        list(starters.map(start, ports))
    for port in ports:
        page_await(port)
    return time.monotonic() - began


def memory_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Clones:
    """Containers of a pool, each named after its port."""

    def __init__(self, pool: Pool, image: str, style: str = "plain") -> None:
        self.pool, self.image = pool, image
        self.server = ["/usr/sbin/lighttpd", "-D", "-f", f"/etc/lighttpd/{style}.conf"]

    def start(self, port: int) -> None:
        flags = ["-d", "--name", f"c{port}", "--network", "host", "-e", f"PORT={port}"]
        command(self.pool.danaus, "run", self.pool.name, self.image, *flags, "--", *self.server)

    def remove(self, ports: list[int]) -> None:
        command(self.pool.danaus, "rm", "--force", self.pool.name, *(f"c{p}" for p in ports))

    def specification(self, port: int) -> Any:
        """The runtime's, less what serves the preload library alone."""
        runtime = Path(os.environ["DANAUS_RUNTIME_DIR"])
        bundle = runtime / self.pool.name / f"containers/c{port}"
        spec = json.loads((bundle / "config.json").read_text())
        spec["mounts"] = [m for m in spec["mounts"] if "danaus" not in m["destination"]]
        ours = ("LD_PRELOAD=", "DANAUS_", "PORT=")
        spec["process"]["env"] = [v for v in spec["process"]["env"] if not v.startswith(ours)]
        return spec


class Peer:
    """runc alone, on a new overlay for each container."""

    def __init__(self, bed: Testbed, spec: Any, kind: str, lower: Path, uppers: Path) -> None:
        self.bed, self.spec, self.kind, self.lower, self.uppers = bed, spec, kind, lower, uppers
        self.home = bed.folder(f"{kind}-{next(bed.serials)}")
        self.runc = ["runc", "--root", self.home / "runc"]
        self.bundles: list[Path] = []
        bed.defer(self.remove)

    def start(self, port: int) -> None:
        name = f"{self.bed.scratch.name}-{next(self.bed.serials)}"
        bundle, upper, work = self.home / name, self.uppers / name, self.uppers / f"{name}-work"
        self.bundles.append(bundle)
        for folder in bundle / "root", upper, work:
            folder.mkdir(parents=True)
        layers = f"lowerdir={self.lower},upperdir={upper},workdir={work}"
        if self.kind == "overlayfs":
            command("mount", "-t", "overlay", "-o", layers, "overlay", bundle / "root")
        else:  # Over ceph-fuse it is slower with ACLs.
            command("fuse-overlayfs", "-o", f"{layers},noacl", bundle / "root")
        process = {**self.spec["process"], "env": [*self.spec["process"]["env"], f"PORT={port}"]}
        cgroup = Path(self.spec["linux"]["cgroupsPath"]).with_name(name)
        linux = {**self.spec["linux"], "cgroupsPath": str(cgroup)}
        spec = {**self.spec, "root": {"path": "root"}, "process": process, "linux": linux}
        (bundle / "config.json").write_text(json.dumps(spec))
        command(*self.runc, "run", "--detach", "--bundle", bundle, name)

    def remove(self) -> None:
        def one(bundle: Path) -> None:
            command(*self.runc, "delete", "--force", bundle.name)
            if is_mounted(bundle / "root"):
                command("umount", "--lazy", bundle / "root")

        with ThreadPoolExecutor(16) as removers:
            list(removers.map(one, self.bundles))
        self.bundles.clear()


class Run:
    def __init__(self, bed: Testbed, options: argparse.Namespace) -> None:
        self.bed, self.options = bed, options
        self.root = bed.scratch / "root"
        self.ceph: Path | None = None
        root_make(self.root, options.root)
        bed.start_cluster()
        self.pool = bed.create_pool("--cache", "512M")

    def image_import(self, name: str) -> None:
        say(f"importing {name}")
        command(self.bed.danaus, "image", "import", self.pool.name, self.root, name)

    def warm_clones(self, style: str = "plain") -> Clones:
        if "web" not in command(self.bed.danaus, "image", "list", self.pool.name).split():
            self.image_import("web")
        command(self.bed.danaus, "warm", self.pool.name, "web")
        return Clones(self.pool, "web", style)

    def peer(self, kind: str, spec: Any) -> Peer:
        if kind == "overlayfs":
            return Peer(self.bed, spec, kind, self.root, self.bed.scratch / "uppers")
        ceph = self.ceph = self.ceph or self.bed.mount_ceph_fuse().root
        [layer] = self.pool.status()["mounts"][0]["lower"]
        return Peer(self.bed, spec, kind, ceph / layer.lstrip("/"), ceph / "uppers")

    def clones(self, style: str) -> list[Figure]:
        number, clones = self.options.clones, self.warm_clones(style)

        def sample(start: Callable[[int], object], remove: Callable[[list[int]], object]) -> float:
            ports = ports_find(number)
            os.sync()
            took_s = start_all(start, ports, number)
            remove(ports)
            return took_s

        def of(peer: Peer) -> Callable[[], float]:
            start_all(peer.start, ports_find(1), 1)  # This warms its caches.
            peer.remove()
            return lambda: sample(peer.start, lambda _: peer.remove())

        [first] = ports = ports_find(1)
        start_all(clones.start, ports, 1)
        peers = [self.peer(kind, clones.specification(first)) for kind in self.options.peers]
        clones.remove(ports)
        say("timing")
        ours, *theirs = medians(
            self.options.repeats, lambda: sample(clones.start, clones.remove), *map(of, peers)
        )
        figures = [Figure(f"{number} {style} clones: Danaus on Ceph", ours, "s")]
        for peer, took_s in zip(peers, theirs, strict=True):
            where, most = ("ext4", 1.5) if peer.kind == "overlayfs" else ("ceph-fuse", 0.2)
            figures += [
                Figure(f"{number} {style} clones: {peer.kind} on {where}", took_s, "s"),
                Figure("  Danaus's time over that", ours / took_s, "x", at_most=most),
            ]
        return figures

    def many(self) -> list[Figure]:
        number, clones = self.options.many, self.warm_clones()
        pid = self.pool.status()["service"]["pid"]
        first, *rest = ports = ports_find(number + 1)
        start_all(clones.start, [first], 1)
        before = memory_bytes(pid)
        took_s = start_all(clones.start, rest, 16)
        added = (memory_bytes(pid) - before) / number
        copies = self.pool.status()["fuse"]["passthrough"]["bytes"]
        clones.remove(ports)
        return [
            Figure(f"start {number} clones, and keep all running", took_s, "s"),
            Figure("  added to the service by each", added / MIB, "MiB", at_most=2),
            Figure("  programs and libraries, held once for all", copies / MIB, "MiB"),
        ]

    def cold(self) -> list[Figure]:
        filler = self.root / "opt/filler"
        with ExitStack() as undo:
            filler.mkdir(parents=True)
            undo.callback(shutil.rmtree, filler)
            for number in range(self.options.image_mib - tree_bytes(self.root) // MIB):
                (filler / str(number)).write_bytes(os.urandom(MIB))
            size = tree_bytes(self.root)
            self.image_import("large")
        pool = self.bed.create_pool()
        clones, ports = Clones(pool, "large"), ports_find(1)
        took_s = start_all(clones.start, ports, 1)
        fetched = pool.status()["cache"]["fetched_bytes"]
        clones.remove(ports)
        return [
            Figure(f"a cold pool serves from an image of {size // MIB} MiB", took_s, "s"),
            Figure("  fetched by then", fetched / MIB, "MiB"),
            Figure("  of the image", 100 * fetched / size, "%", at_most=5),
        ]


def run(options: argparse.Namespace) -> None:
    scratch_check(options.scratch, ext4=True)
    build(options.build, [])
    packages_install("startup")
    with testbed(options) as bed:
        benchmark = Run(bed, options)
        parts: dict[str, Callable[[], list[Figure]]] = {
            "clones": lambda: benchmark.clones("plain"),
            "writing": lambda: benchmark.clones("writing"),
            "many": benchmark.many,
            "cold": benchmark.cold,
        }
        report([figure for part in options.parts for figure in parts[part]()], options.json)
