"""pool create --config, config check, and what is taken from Ceph's environment."""

import re
from pathlib import Path

import pytest

from harness import SOURCE, Backend, Cluster, Pool, Site

MIB = 1 << 20
PLAIN = """\
[pool]
backend = dir:/srv/my data
cache = 512M
writeback-age = 2
scheduler = strict
pin-threads = true

[service db]
cache = 64M

[mount /mnt/a #1]
service = db
consistency = exclusive
"""
UNDERSTOOD = {
    "pool": {
        "backend": "dir:/srv/my data",
        "cache": 512 * MIB,
        "writeback-age": "2",
        "scheduler": "strict",
        "pin-threads": True,
    },
    "services": {"db": {"cache": 64 * MIB}},
    "mounts": {"/mnt/a #1": {"service": "db", "consistency": "exclusive"}},
}
PLAIN = PLAIN.replace("/mnt/a #1", '"/mnt/a #1"')
FREE = """
; the pool
\t[ Global ]   # [comment]
  BACKEND\t=  DIR: "/srv/my data"   ; where
Cache=0.5 gib
Writeback  Age = 2 s
SCHEDULER = 'Strict'
--pin_threads
share cpus = No
[SERVICE.db]
cache = “64 MB”
[Mount '/mnt/a #1']
Service = db\u00a0
consistency = EXCLUSIVE # ours"""


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.removeprefix("[pool]").encode(),
        FREE.encode(),
    ],
    ids=["plain", "windows", "cr", "utf-16", "headless", "free"],
)
def test_a_file_as_people_save_it_means_the_same(site: Site, content: bytes) -> None:
    (site.dir / "conf").write_bytes(content)

    assert site.report("config", "check", "conf") == UNDERSTOOD


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("cashe = 1G", "3: unknown key 'cashe' in \\[pool\\]; did you mean 'cache'"),
        ("keyring = k", "3: .* did you mean 'ceph-keyring'"),
        ("weight = 2", r"3: .* move it to a \[mount\] section"),
        ("cache: 1G", "3: .* write KEY = VALUE"),
        ("[mounts /a]", r"3: unknown section \[mounts\]; did you mean \[mount\]"),
        ("[mount]", r"3: \[mount\] needs a name"),
        ("[mount /a", "3: a section's line must end"),
        ("[pool web]", r"3: .* write just \[pool\]"),
        ("scheduler = strickt", "3: bad value 'strickt' .* did you mean 'strict'"),
        ("pin threads = ture", "3: .* did you mean 'true'"),
        ("backend = cephfs:/web", "3: .* did you mean 'ceph:/web'"),
        ("cache = 1,5 gigs", r"3: .* did you mean '1\.5G'"),
        ("cache = 1 024M", "3: bad value"),
        ("cache =", "3: 'cache' needs a value"),
        ("cache = 1M", "3: cache 1M is too small; give at least 16M"),
        (
            "memory = 1G\ncache = 600M",
            "4: cache 600M is more than half of memory; give at most 512M",
        ),
        ("cache = 1G\n\nCache = 2G", "5: 'cache' is set on line 3 too"),
        ("window = 2000", "3: bad window '2000'; give a whole number from 1 to 1024"),
        ('backend = "dir:/a', "3: a quotation mark is not closed"),
        ("backend = dir:/caf\udce9", "3: this line is not UTF-8"),
        ("[mount /a]\nweight = 2\npath = /x/../y", "5: bad path '/x/../y'"),
        ("[mount /a]\n[mount /a]", "4: .* is on line 3 too"),
        ("[service db]\n[mount /a]\nservice = bd", "5: .* did you mean 'db'"),
        ("[service default]", "3: the name 'default' is reserved"),
        ("[service a]\ncache = 250M", "3: the services take 250M .* at least 266M"),
        ("".join(f"[service s{n}]\n" for n in range(15)), "17: too many services; a pool takes 14"),
    ],
    ids=lambda text: text[:20].encode("ascii", "ignore").decode(),
)
def test_a_mistake_is_named_with_its_line(site: Site, lines: str, complaint: str) -> None:
    (site.dir / "conf").write_text(f"# one\r\n[pool]\n{lines}\n", errors="surrogateescape")

    result = site.danaus("config", "check", "conf", check=False)

    assert (result.returncode, result.stdout) == (2, "")
    assert re.fullmatch(f"danaus: conf:{complaint}.*\n", result.stderr)


def test_the_manual_has_every_key(site: Site) -> None:
    manual = (SOURCE / "docs/configuration.md").read_text()
    for command in "pool create", "mount":
        options = re.findall(r"(?m)^  --([a-z-]+)", site.danaus(*command.split(), "--help").stdout)
        (row,) = (line for line in manual.splitlines() if f"| `{command}` |" in line)
        assert {key for key in options if f"`{key}`" not in row} <= {"help", "json", "config"}


def test_a_file_makes_the_pool_with_its_services_and_mounts_and_flags_override_it(
    site: Site, dir_backend: Backend
) -> None:
    dir_backend.put("lower", {"f": "lower"})
    file, name = site.mkdir("etc") / "conf", f"{site.name}-made"
    file.write_text(
        "backend = dir:../backend\ncache = 64M\niops = 9000\n"
        "[mount ../new/db]\nservice = db\npath = /db\n"
        f"[mount {site.dir}/union]\nlower = /lower\nupper = /upper\nweight = 7\n"
        "[service db]\ncache = 16M\nwriteback age = 1\n"
    )

    site.danaus("pool", "create", name, "--config", file, "--cache=96M", cwd=Path("/"))

    pool = Pool.existing(site, dir_backend, name)
    status, mounts = pool.status(), pool.mounts()
    assert (status["cache_bytes"], status["iops"]) == (96 * MIB, 9000)
    assert [each["writeback_age_ms"] for each in status["services"]] == [5000, 1000]
    assert mounts[site.dir / "new/db"]["service"] == "db"
    assert mounts[site.dir / "union"]["weight"] == 7
    assert (site.dir / "union/f").read_text() == "lower"
    site.refused(1, "already exists", "pool", "create", name, "--config", file)


def test_a_file_that_fails_halfway_leaves_no_pool(site: Site, dir_backend: Backend) -> None:
    (site.dir / "conf").write_text("cache = 100M\n[mount a]\n[mount b]\nlower = /missing\n")
    create = "pool", "create", f"{site.name}-none", "--config", "conf", *dir_backend.flags

    site.refused(1, "/missing", *create)
    site.refused(2, "conf:1: cache 100M is more than half of --memory", *create, "--memory=128M")
    site.refused(2, r"bad --ipc 'x'.* \(see", *create, "--ipc=x")
    site.refused(2, "cannot read the configuration none", "config", "check", "none")


@pytest.mark.parametrize("way", ["variables", "args", "no-conf"])
def test_cephs_environment_is_followed_and_kept(
    site: Site, cluster: Cluster, ceph_backend: Backend, way: str
) -> None:
    monitor = re.search(r"mon host = (.*)", cluster.conf.read_text())
    key = re.search(r"key = (.*)", cluster.keyring.read_text())
    assert monitor and key
    (site.dir / "key").write_text(key[1])
    (site.dir / "ring").write_text(cluster.keyring.read_text())
    (site.dir / "my.conf").write_text(f"[global]\nmon host = {monitor[1]}\n")
    env = {
        "variables": {
            "CEPH_CONF": "none,my.conf",
            "CEPH_KEYRING": "ring",
            "CEPH_ARGS": "--id tenant",
        },
        "args": {"CEPH_CONF": "none", "CEPH_ARGS": "-c my.conf --name=client.tenant -k ring"},
        "no-conf": {"CEPH_ARGS": f"--user tenant -m {monitor[1]} --keyfile key"},
    }[way]
    name = f"{site.name}-env"

    site.danaus("pool", "create", name, ceph_backend.flags[0], env=env)
    site.danaus("pool", "stop", name)
    site.danaus("pool", "start", name, cwd=Path("/"))

    pool = Pool.existing(site, ceph_backend, name)
    (pool.mount() / "f").write_text("written")
    assert (ceph_backend.root / "f").read_text() == "written"
    (session,) = cluster.sessions(site.name)
    assert pool.status()["services"][0]["ceph_client"] == {"id": session, "user": "tenant"}
    assert f"client.{session}, with the key of client.tenant" in site.danaus("status", name).stdout
