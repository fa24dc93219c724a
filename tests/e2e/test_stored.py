"""What earlier releases stored opens whole.

stored/RELEASE.tar.xz has a stopped pool's state directory, and its backend as an ext4 image, since
an upper layer knows its lowers by their inode numbers. from_release.py makes one.
"""

import os
import shutil
import tarfile
from pathlib import Path

import pytest

from harness import Backend, Pool, Site, Union
from harness.containers import Containers

STORED = Path(__file__).with_name("stored")
# These stand in the state's files for the site's directory and the pool's name.
SITE, POOL = "@SITE@", "@POOL@"
BIG = bytes(range(256)) * 1024
VOLUME = "-v/tools:/bin"


def tools_put(backend: Backend) -> Path:
    """The image has no programs, so that it is small."""
    tools = backend.put("tools", {})
    shutil.copy("/bin/busybox", tools / "sh")
    return tools


def pool_fill(pool: Pool, image: Path) -> None:
    """One of everything that a pool stores."""
    site = pool.site
    files = {"gone": "", "big": BIG, "dir/f": "moved", "mode": "", "one": "linked"}
    os.link(pool.backend.put("lower", files) / "one", pool.backend.root / "lower/two")
    tools_put(pool.backend)
    site.danaus("service", "add", pool.name, "twin", "--writeback-age=7")
    site.danaus("image", "import", pool.name, image, "base")
    pool.mount(*Union.FLAGS, at=site.mkdir("union"))
    pool.mount("--path=/plain", "--consistency=exclusive", "--service=twin", at=site.mkdir("plain"))
    pool.mount("--path=/shared", at=site.mkdir("shared"))
    pool.sh(
        """echo new | tee union/new plain/new shared/new; cd union
        rm gone; mv dir moved; chmod 600 mode; ln -s new link; rm two; echo ' once' >> one
        printf new | dd of=big bs=1 seek=70000 conv=notrunc""",
        cwd=site.dir,
    )
    script = "read line </motd; echo $line again >/motd; echo $line"
    Containers(pool, "base").run("--name=kept", VOLUME, "--", "/bin/sh", "-c", script)


def pool_verify(pool: Pool) -> None:
    site, union = pool.site, pool.site.dir / "union"
    assert {mount["state"] for mount in pool.mounts().values()} == {"mounted"}
    assert pool.sh("cat {union,plain,shared}/new union/{link,moved/f,one}", site.dir) == (
        "new\n" * 4 + "movedlinked once\n"
    )
    assert not {"gone", "dir", "two"} & set(os.listdir(union))
    assert (union / "big").read_bytes() == BIG[:70000] + b"new" + BIG[70003:]
    assert ((union / "mode").stat().st_mode & 0o777, (union / "one").stat().st_nlink) == (0o600, 1)
    assert "twin" in [each["name"] for each in site.report("service", "list", pool.name)]

    box = Containers(pool, "base")
    assert box.states()["kept"] == "stopped"
    assert box.danaus("start", "kept", "--attach").stdout == "hello again\n"
    assert box.danaus("logs", "kept").stdout == "hello\nhello again\n"
    assert box.run("--rm", VOLUME, "--", "/bin/sh", "-c", "read a </motd; echo $a").stdout == (
        "hello\n"
    )
    pool.umount(union)
    site.danaus("check", pool.name, *Union.FLAGS)


@pytest.mark.parametrize("release", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_a_pool_that_a_release_stopped_starts_with_all_that_it_had(
    site: Site, release: Path
) -> None:
    with tarfile.open(release) as archive:
        archive.extractall(site.dir)
    root = site.mkdir("disk")
    site.run("mount", "-o", "loop", site.dir / "backend.img", root)
    site.own_mounts.append(root)
    pool = Pool.existing(site, Backend("dir", [], root), f"{site.name}-old")
    home = (site.state / "pools" / POOL).rename(site.state / "pools" / pool.name)
    for path in home.rglob("*.json"):
        path.write_text(path.read_text().replace(SITE, str(site.dir)).replace(POOL, pool.name))
    for name in "union", "plain", "shared":
        site.mkdir(name)
    tools_put(pool.backend)

    site.danaus("pool", "start", pool.name)

    pool_verify(pool)
