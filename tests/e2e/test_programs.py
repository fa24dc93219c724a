"""Real programs on a union: they give the host filesystem's results, and stay off the kernel."""

import hashlib
import os
import random
import re
from pathlib import Path

import pytest

from harness import PYTHON, Pool, Site, Union

PYTHON_WORK = """
import mmap, os, shutil, tempfile
shutil.copytree("tree", "pycopy", symlinks=True)
with tempfile.NamedTemporaryFile(dir=".", delete=False) as draft:
    draft.write(b"0123456789" * 9000)
os.replace(draft.name, "made")
with open("made", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    mapped[70000:70003] = b"map"
    os.pwrite(file.fileno(), b"call", 70003)
    print(mapped[69998:70009], os.pread(file.fileno(), 11, 69998))
shutil.rmtree("pycopy/d1")
print(sorted((top, sorted(dirs), sorted(files)) for top, dirs, files in os.walk("pycopy")))
"""

SQL_WORK = """
create table t(n integer primary key, s text);
with recursive c(n) as (select 1 union all select n + 1 from c where n < 5000)
insert into t select n, printf('%0100d', n) from c;
begin; delete from t; rollback;
delete from t where n % 3 = 0; vacuum;
pragma journal_mode = wal;
update t set s = 'x' where n % 5 = 0;
pragma integrity_check; select count(*), sum(length(s)) from t;
"""

# Each starts in a directory that holds tree/. Directories' sizes and counts of links and blocks
# are each filesystem's own affair.
SUMS = "find . -type f -print0 | sort -z | xargs -0 sha256sum"
WORK = {
    "cp": "cp -a tree copy; diff -r --no-dereference tree copy;"
    " find copy ! -type d -printf '%p %M %U:%G %s %T@ %l\\n' | sort",
    "tar": "tar --sort=name --mtime=@0 -cf t.tar tree; mkdir out; tar -C out -xf t.tar;"
    " tar -tvf t.tar",
    "sha256sum": f"(cd tree; {SUMS}) > sums; cat sums; cd tree; sha256sum -c ../sums",
    "sed": "sed -i 's/line/LINE/; 3d' tree/text tree/d0/text; sed -n '$p;2p' tree/text",
    "ls": "ls -lR --time-style=full-iso tree |"
    " awk '/^total/ {next} /^d/ {print $1, $3, $4, $9; next} {print}'",
    "python3": '/usr/bin/python3 -c "$PYTHON_WORK"',
    "sqlite3": 'sqlite3 db "$SQL_WORK"; sqlite3 db .dump > dump; rm db',
    "fio": "fio --name=f --ioengine=psync --rw=randwrite --bsrange=512-96k --size=16m"
    " --verify=crc32c --do_verify=1 --verify_fatal=1 --verify_state_save=0 --minimal |"
    " cut -d';' -f5; stat -c %s f.0.0; rm f.0.0",
}


def tree_make(top: Path) -> None:
    chance = random.Random(1)
    for number, size in enumerate([0, 1, 4095, 4096, 65537, 300_000, 5_000_000, 17, 900]):
        file = top / f"d{number % 3}" / f"file {number}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(chance.randbytes(size))
        file.chmod([0o644, 0o600, 0o755][number % 3])
        os.chown(file, number, 2 * number)
    for name in "text", "d0/text":
        (top / name).write_text("".join(f"line {number}\n" for number in range(20000)))
    (top / "link").symlink_to("d0/text")
    (top / "empty").mkdir()
    for path in top.rglob("*"):
        os.utime(path, ns=(10**18, 10**18 + 123456789), follow_symlinks=False)


def digests(top: Path) -> dict[Path, str]:
    return {
        path.relative_to(top): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in top.rglob("*")
        if path.is_file() and not path.is_symlink()
    }


@pytest.mark.parametrize("program", WORK)
def test_a_program_gives_what_it_gives_on_the_host(site: Site, pool: Pool, program: str) -> None:
    site.env.update(PYTHON_WORK=PYTHON_WORK, SQL_WORK=SQL_WORK)
    host, lower = site.mkdir(), pool.backend.root / "lower"
    tree_make(host / "tree")
    tree_make(lower / "tree")
    image, expected = digests(host), site.sh(WORK[program], cwd=host)
    union = Union(pool, pool.mount(*Union.FLAGS))

    assert union.sh(WORK[program]) == expected

    assert pool.calls()["ring"] > 0
    assert digests(union.point) == digests(host)
    union.umount()
    created = digests(host).items() - image.items()
    assert created <= digests(union.upper).items()
    assert digests(lower) == image


def test_a_binary_copied_onto_the_mount_runs(site: Site, union: Union) -> None:
    assert union.sh("cp /bin/cat .; ./cat etc/motd") == "hello\n"
    assert site.sh("./cat etc/motd", cwd=union.point) == "hello\n"
    assert union.sh("cp /bin/echo cat; ./cat replaced") == "replaced\n"


def test_cache_and_ring_serve_tar_and_sha256sum(site: Site, pool: Pool) -> None:
    files = {f"d{number % 10}/f{number}": f"{number}\n" * number for number in range(1000)}
    pool.backend.put("lower", files)
    point = pool.mount(*Union.FLAGS)
    sums = [
        f"{hashlib.sha256(text.encode()).hexdigest()}  {point}/{n}" for n, text in files.items()
    ]

    pool.run("tar", "-C", point, "-cf", site.dir / "all.tar", ".")
    by_tar = pool.calls()
    printed = pool.run("sha256sum", *(point / name for name in files)).stdout

    assert printed.splitlines() == sums
    assert len(site.run("tar", "-tf", "all.tar").stdout.splitlines()) == 1011
    for calls in by_tar, pool.calls(by_tar):
        assert calls["cache"] + calls["ring"] >= max(3000, 0.95 * sum(calls.values())), calls


REPEAT = """
import os, sys
path, rounds = sys.argv[1], int(sys.argv[2])
fd = os.open(path, os.O_RDONLY)
for _ in range(rounds):
    assert os.pread(fd, 4096, 0) == b"hello\\n"
    assert os.stat(path).st_size == 6
    assert not os.path.exists(path + ".absent")
"""


def test_a_cached_pread_or_stat_makes_no_system_call(site: Site, union: Union) -> None:
    def system_calls(rounds: int) -> int:
        traced = ("strace", "-fc", "-U", "calls,name", site.command, "exec", union.pool.name, "--")
        summary = site.run(*traced, *PYTHON, REPEAT, union.point / "etc/motd", rounds).stderr
        return int(re.findall(r"(\d+) total", summary)[0])

    few, many = system_calls(10), system_calls(20_000)

    # Starting takes some more or fewer; one call per round would add 20,000.
    assert many - few < 200
    assert union.pool.calls()["cache"] >= 60_000
