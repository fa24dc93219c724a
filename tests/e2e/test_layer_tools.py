"""danaus check and flatten, on upper layers that real programs have changed."""

import json
import os
import shutil
import stat
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from harness import Pool, Site, Union

RECORD = "user.danaus.union"

IMAGE = """
    mkdir -p etc/conf.d usr/bin var/cache/old var/emptied
    echo hello > etc/motd; echo 1 > etc/conf.d/one; echo x > var/cache/old/x
    echo y > var/emptied/y; echo z > var/to-be-directory; ln -s motd etc/link
    echo perl > usr/bin/perl; ln usr/bin/perl usr/bin/perl5; ln usr/bin/perl usr/perl
    echo both > etc/conf.d/linked; ln etc/conf.d/linked usr/linked
    seq 100000 > usr/big; echo same > usr/untouched
"""

CHANGES = """
    printf changed | dd of=usr/big bs=1 seek=200000 conv=notrunc status=none; mv usr/big big
    echo more >> etc/motd; chown -h 7:8 etc/link; chmod 4711 usr/bin/perl; rm usr/bin/perl5
    mv etc/conf.d moved; rm -r var/cache var/emptied var/to-be-directory
    mkdir var/emptied var/to-be-directory; echo new > var/emptied/new
    mkfifo fifo; echo é > naïve; ln naïve twin; setfattr -n user.note -v kept big
"""


@pytest.fixture
def used(site: Site, pool: Pool) -> Union:
    site.sh(IMAGE, cwd=pool.backend.put("lower", {}))
    union = Union(pool, pool.mount(*Union.FLAGS))
    site.sh(CHANGES, cwd=union.point)
    return union


def tree_of(top: Path) -> dict[str, Any]:
    """All that an archive can carry, and which names are one file."""
    found: dict[str, Any] = {}
    first: dict[int, str] = {}
    for path in sorted(top.rglob("*")):
        name, info = str(path.relative_to(top)), path.lstat()
        entry: list[Any] = [info.st_mode, info.st_uid, info.st_gid]
        if stat.S_ISLNK(info.st_mode):
            entry.append(os.readlink(path))
        elif stat.S_ISREG(info.st_mode):
            entry += [path.read_bytes(), first.setdefault(info.st_ino, name)]
            entry.append({key: os.getxattr(path, key) for key in os.listxattr(path)})
        found[name] = entry
    return found


def check(union: Union, *flags: str) -> tuple[int, set[str]]:
    words = ("check", union.pool.name, *Union.FLAGS, "--json", *flags)
    result = union.pool.site.danaus(*words, check=False)
    return result.returncode, {found["kind"] for found in json.loads(result.stdout)["findings"]}


def control(upper: Path) -> Path:
    return upper / ".wh..wh.danaus"


def copy_of_big(upper: Path) -> Path:
    return next(path for path in control(upper).glob("index/*") if path.samefile(upper / "big"))


def break_hard_links(upper: Path) -> None:
    for path in upper / "big", control(upper) / "format.link":
        shutil.copy2(path, upper / "twin-of-it")
        os.rename(upper / "twin-of-it", path)


def lose_map(upper: Path) -> None:
    copy_of_big(upper).with_suffix("").with_suffix(".map").unlink()


RESTORABLE: dict[str, Callable[[Path], object]] = {
    "control": lambda upper: (control(upper) / "work").rmdir(),
    "block-map": lose_map,
    "unindexed-copy": lambda upper: copy_of_big(upper).unlink(),
    "twin-copy": break_hard_links,
    "missing-whiteout": lambda upper: (upper / "etc/.wh.conf.d").unlink(),
    "directory-record": lambda upper: os.setxattr(upper / "etc", RECORD, b"garbage"),
}

SALVAGEABLE: dict[str, Callable[[Path], object]] = {
    "link-count": lambda upper: (upper / "usr/bin/.wh.perl5").unlink(),
    "stray-file": lambda upper: (upper / "etc/.wh.mine").write_text("by hand"),
    "held-file": lambda upper: (upper / "fifo").rename(control(upper) / f"work/{1:016}.held"),
    "twin-directory": lambda upper: os.setxattr(
        upper / "var/emptied", RECORD, os.getxattr(upper / "moved", RECORD)
    ),
    "record": lambda upper: os.setxattr(upper / "big", RECORD, b"garbage"),
    "origin": lambda upper: (upper.parent / "lower/etc/motd").write_text("another"),
}


def assert_mends(union: Union, kind: str, damage: Callable[[Path], object]) -> None:
    damage(union.upper)
    status, kinds = check(union)
    assert status == 1 and kind in kinds
    status, kinds = check(union, "--repair")
    assert status == 0 and kind in kinds
    assert check(union) == (0, set())


def test_check_restores_the_tree_after_each_kind_of_damage(used: Union) -> None:
    before = tree_of(used.point)
    used.umount()
    assert check(used) == (0, set())

    for kind, damage in RESTORABLE.items():
        assert_mends(used, kind, damage)

    used.mount()
    assert tree_of(used.point) == before


def test_check_saves_what_it_cannot_restore(used: Union) -> None:
    used.umount()

    for kind, damage in SALVAGEABLE.items():
        assert_mends(used, kind, damage)

    used.mount()
    tree_of(used.point)
    lost = [path for path in (used.point / "lost+found.danaus").iterdir() if path.is_file()]
    for text in b"by hand", b"changed", b"hello\nmore\n":
        assert any(text in path.read_bytes() for path in lost)


def test_changed_lowers_are_refused_until_they_are_accepted(site: Site, used: Union) -> None:
    used.umount()
    (used.lower / "added").write_text("later")

    site.refused(1, "is not the one", "mount", used.pool.name, used.point, *Union.FLAGS)
    site.refused(1, "is not the one", "check", used.pool.name, *Union.FLAGS, "--repair")
    assert check(used, "--accept-lowers", "--repair") == (0, {"format"})

    used.mount()
    assert (used.point / "etc/motd").read_text() == "hello\nmore\n"


def test_a_flattened_layer_shows_the_same_tree_under_umoci(site: Site, used: Union) -> None:
    expected = tree_of(used.point)
    used.umount()

    site.danaus("flatten", used.pool.name, "upper.tar", *Union.FLAGS)

    with tarfile.open(site.dir / "lower.tar", "w") as archive:
        archive.add(used.lower, ".")
    site.sh(
        f"""
        umoci init --layout oci; umoci new --image oci:it
        umoci raw add-layer --image oci:it lower.tar; umoci raw add-layer --image oci:it upper.tar
        umoci raw unpack --image oci:it unpacked
        {site.command} flatten {used.pool.name} - {" ".join(Union.FLAGS)} | cmp - upper.tar
        """
    )
    assert tree_of(site.dir / "unpacked") == expected
    with tarfile.open(site.dir / "upper.tar") as archive:
        assert "usr/untouched" not in archive.getnames()


def test_flatten_leaves_out_sockets_and_the_file_table_s_directory(
    site: Site, union: Union
) -> None:
    os.mknod(union.point / "socket", stat.S_IFSOCK)
    union.umount()
    union.pool.backend.put("upper", {".danaus~left/open": ""})

    result = site.danaus("flatten", union.pool.name, "upper.tar", *Union.FLAGS)

    assert "socket /socket" in result.stderr
    with tarfile.open(site.dir / "upper.tar") as archive:
        assert archive.getnames() == ["."]


def test_the_tools_refuse_what_they_cannot_do(site: Site, union: Union) -> None:
    name = union.pool.name
    (union.point / ".wh.etc").touch()
    (site.dir / "taken").touch()

    site.refused(2, "--lower and --upper", "check", name, "--upper=/upper")
    site.refused(1, "in use", "check", name, *Union.FLAGS)
    site.refused(1, "in use", "flatten", name, "out.tar", *Union.FLAGS)
    union.umount()
    site.refused(1, "does not exist", "check", name, "--lower=/lower", "--upper=/missing")
    site.refused(1, "exists", "flatten", name, "taken", *Union.FLAGS)
    site.refused(1, r"cannot hold /\.wh\.etc", "flatten", name, "out.tar", *Union.FLAGS)
    assert not list(site.dir.glob("out.tar*"))
