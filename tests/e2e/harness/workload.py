"""The work of real programs, as in workloads/, to be done on the host and on a union.

A workload is a script that starts in a directory of given files, and prints what no filesystem may
change. $DANAUS_WORK_SCALE, by default 1, makes it longer.
"""

import dataclasses
import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path

from harness.host import BUILD, SOURCE
from harness.pool import Pool, Union
from harness.site import AS_NOBODY, BASH, Site, Word

SCRIPTS = SOURCE / "tests/e2e/workloads"
SCALE = int(os.environ.get("DANAUS_WORK_SCALE", "1"))
USERS = {"root": 0, "nobody": 65534}

# So that commits have the same ids everywhere, whatever the host's settings.
GIT_SETTINGS = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    **{
        f"GIT_{role}_{field}": value
        for role in ("AUTHOR", "COMMITTER")
        for field, value in (("NAME", "A"), ("EMAIL", "a@invalid"), ("DATE", "1000000000 +0000"))
    },
}


def tree_make(top: Path) -> None:
    chance = random.Random(1)
    (top / "empty").mkdir(parents=True)
    for number, size in enumerate([0, 1, 4095, 4096, 65537, 300_000, 70_000, 17, 900]):
        (top / f"d{number % 3}").mkdir(exist_ok=True)
        (top / f"d{number % 3}/f{number}").write_bytes(chance.randbytes(size))
    for name in "text", "d0/text":
        (top / name).write_text("".join(f"line {number}\n" for number in range(2000)))
    (top / "large").write_bytes(chance.randbytes(1_500_000))
    (top / "link").symlink_to("d0/text")
    for path in top.rglob("*"):
        os.utime(path, ns=(10**18, 10**18 + 123456789), follow_symlinks=False)


Preparation = Callable[[Site, Path], object]


def with_nothing(site: Site, top: Path) -> None:
    pass


def with_tree(site: Site, top: Path) -> None:
    tree_make(top / "tree")


def with_project(site: Site, top: Path) -> None:
    for name in "cmake", "docs", "include", "libdanaus", "packaging", "scripts", "src":
        shutil.copytree(SOURCE / name, top / "project" / name)
    shutil.copy(SOURCE / "CMakeLists.txt", top / "project")


def with_repository(site: Site, top: Path) -> None:
    with_project(site, top)
    script = "git init -qb main; git add .; git commit -qm Begin; git gc -q"
    site.run(*BASH, script, cwd=(top / "project").rename(top / "origin"), env=GIT_SETTINGS)


def with_database(site: Site, top: Path) -> None:
    table = "create table item(id integer primary key, name, stock)"
    rows = "insert into item select value, printf('%0200d', value), 1 from generate_series(1, 4000)"
    site.run("sqlite3", top / "shop.db", table, rows)


def with_blocks(site: Site, top: Path) -> None:
    (top / "blocks").write_bytes(random.Random(1).randbytes(SCALE * 2**21))


def with_tree_and(*command: Word) -> Preparation:
    """Runs the command there on the host, as root, who may be alone in having the compiler."""

    def prepare(site: Site, top: Path) -> None:
        with_tree(site, top)
        site.run(*command, cwd=top, env={"GOCACHE": str(BUILD / "go-cache"), "CGO_ENABLED": "1"})

    return prepare


def script(name: str) -> str:
    return (SCRIPTS / f"{name}.sh").read_text()


WORKLOADS: dict[str, tuple[Preparation, str]] = {
    "git": (with_repository, script("git")),
    "make": (with_project, script("make")),
    "venv": (with_nothing, script("venv")),
    "rsync": (with_tree, script("rsync")),
    "sqlite_wal": (with_nothing, script("sqlite_wal")),
    "sqlite_rollback": (with_database, script("sqlite_rollback")),
    "postgres": (with_nothing, script("postgres")),
    "db_bench": (with_nothing, script("db_bench")),
    "lighttpd": (with_tree, script("lighttpd")),
    "busybox": (with_tree, script("busybox")),
    "fio": (with_blocks, script("fio")),
    "node": (with_tree_and("cp", SCRIPTS / "files.js", "."), "node files.js"),
    "java": (
        with_tree_and("cp", SCRIPTS / "Work.java", "."),
        "javac Work.java; jar -cfe work.jar Work Work.class; java -jar work.jar",
    ),
    "go": (
        with_tree_and("go", "build", SCRIPTS / "files.go"),
        "./files; cksum tree/text tree/empty/*",
    ),
    "rust": (with_tree_and("rustc", "--edition=2021", SCRIPTS / "files.rs"), "./files"),
    "musl": (
        with_tree_and("musl-gcc", "-D_GNU_SOURCE", "-o", "files", SCRIPTS / "files.c"),
        "./files",
    ),
}


@dataclasses.dataclass
class Work:
    """Every run is in the same place, since programs record their paths in what they make."""

    pool: Pool
    name: str
    user: str

    def __post_init__(self) -> None:
        self.site = self.pool.site
        self.place, self.home = self.site.mkdir("work"), self.site.mkdir("home")
        prepare, self.script = WORKLOADS[self.name]
        prepare(self.site, self.place)
        owner = USERS[self.user]
        self.site.run("chown", "-hR", f"{owner}:{owner}", self.place, self.home)
        self.site.run("cp", "-a", self.place, self.pool.backend.root / "lower")

    def run(self, *through: Word) -> str:
        """Returns what it printed."""
        postgres = ":".join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
        env = {"PATH": f"{self.site.env['PATH']}:/usr/sbin:{postgres}", "SCALE": str(SCALE)}
        env.update(GIT_SETTINGS, HOME=str(self.home), TMPDIR=str(self.home))
        become = AS_NOBODY if self.user == "nobody" else ()
        return self.site.run(*through, *become, *BASH, self.script, cwd=self.place, env=env).stdout

    def in_pool(self, *flags: Word) -> tuple[Word, ...]:
        """For run() to go through."""
        return (self.site.command, "exec", self.pool.name, *flags, "--")

    def mount(self, upper: str = "/upper") -> Union:
        """Covers the place with a union over the files that the work starts with."""
        return Union(self.pool, self.pool.mount("--lower=/lower", "--upper", upper, at=self.place))
