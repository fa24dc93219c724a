"""danaus image import: the sources, what a layer keeps of them, and what is refused."""

import gzip
import hashlib
import os
import pty
import random
import stat
import tarfile
from pathlib import Path
from typing import Any

import pytest

from harness import Pool, Site, images
from harness.archives import (
    Layout,
    digest,
    directory,
    entry,
    hard_link,
    layer,
    registry,
    symlink,
)

EVERY_KIND = r"""
    mkdir -p etc/empty shared/sub && echo hello >etc/motd && : >etc/nothing
    head -c 3500000 /dev/urandom >big && chown 1234:5678 big
    truncate -s 9M sparse && echo middle | dd of=sparse bs=1M seek=4 conv=notrunc status=none
    echo linked >etc/one && ln etc/one two && ln etc/one shared/three
    ln -s /etc/motd absolute && ln -s ../big etc/relative && chown -h 7:8 absolute
    echo setid >setid && chown 12:34 setid && chmod 6755 setid
    echo ping >ping && setfattr -n security.capability \
        -v 0x0100000200200000000000000000000000000000 ping
    setfattr -n user.note -v 0x00ff01 etc/motd && setfattr -n trusted.note -v dir etc
    mknod null c 1 3 && mknod disk b 259 300 && mkfifo fifo
    echo acl >acl && setfacl -m u:4321:rw,g:77:r acl
    echo plain >shared/plain && chgrp 50 shared && chmod 3775 shared && setfacl -dm u:99:rx shared
    echo a >$'caf\xc3\xa9' && echo b >$'cafe\xcc\x81'
    echo c >$'not\xffutf8' && echo d >$'new\nline'
    echo long >"$(printf 'n%.0s' {1..255})"
    mkdir closed && echo in >closed/file && chmod 0 closed/file closed
    find . -depth -exec touch -h -d '2001-02-03 04:05:06.789012345' {} + && chmod 751 .
"""
GNU_TAR = ("tar", "--format=posix", "--sparse", "--acls", "--xattrs", "--xattrs-exclude=system.*")


def describe(top: Path) -> dict[str, Any]:
    """All that an image keeps of a tree."""
    found: dict[str, Any] = {}
    first_names: dict[int, str] = {}
    for path in sorted([top, *top.rglob("*")]):
        name, about = str(path.relative_to(top)), path.lstat()
        names = os.listxattr(path, follow_symlinks=False)
        found[name] = {
            "stat": (oct(about.st_mode), about.st_uid, about.st_gid, about.st_mtime_ns),
            "device": about.st_rdev,
            "same as": first_names.setdefault(about.st_ino, name),
            "xattrs": {each: os.getxattr(path, each, follow_symlinks=False) for each in names},
            "target": path.is_symlink() and os.readlink(path),
            "data": stat.S_ISREG(about.st_mode) and hashlib.md5(path.read_bytes()).hexdigest(),
        }
    return found


def texts(top: Path) -> dict[str, str]:
    return {str(p.relative_to(top)): p.read_text() for p in top.rglob("*") if p.is_file()}


def listed(pool: Pool) -> dict[str, Any]:
    return {image["name"]: image for image in pool.site.report("image", "list", pool.name)}


def layout_of(site: Site, *layers: bytes) -> Path:
    layout = Layout(site.mkdir())
    return layout.tag(layout.image(*layers))


def saved(site: Site, data: bytes) -> Path:
    path = site.mkdir() / "source"
    path.write_bytes(data)
    return path


def test_a_root_keeps_every_kind_of_file(site: Site, pool: Pool) -> None:
    root = site.mkdir("root")
    site.sh(EVERY_KIND, cwd=root)
    site.run(*GNU_TAR, "--xattrs-include=*", "-C", root, "-cf", "root.tar", ".")
    # Neither may leak into a layer.
    site.sh("chmod g+s . && setfacl -dm u:5:rwx .", cwd=pool.backend.root)

    for name, source in ("directory", root), ("tarball", site.dir / "root.tar"):
        pool.import_image(name, source)

        assert describe(pool.mount("--image", name)) == describe(root), name
    if pool.backend.kind == "dir":
        holes = list(pool.backend.root.glob(".danaus/images/layers/*/*/sparse"))
        assert [path.stat().st_blocks * 512 < 200_000 for path in holes] == [True, True]


def test_every_form_of_an_image_gives_one_stored_layer(site: Site, dir_pool: Pool) -> None:
    oci = f"oci:{images.busybox()}:{images.TAG}"
    site.run("skopeo", "copy", oci, "docker-archive:docker.tar:busybox:1")
    site.run("skopeo", "copy", "--dest-compress-format=zstd", oci, "oci-archive:oci.tar")
    site.sh("""mkdir unpacked && tar -C unpacked -xf docker.tar && cp unpacked/*.tar root.tar
        gzip -1k docker.tar root.tar && zstd -q root.tar
        (head -c 70000 root.tar | gzip -1; tail -c +70001 root.tar | gzip -1) >members.gz""")
    whole = ["docker.tar", "docker.tar.gz", "oci.tar", "unpacked"]
    roots = ["root.tar", "root.tar.gz", "root.tar.zst", "members.gz"]

    dir_pool.import_image("busybox")
    for name in whole + roots:
        dir_pool.import_image(name, site.dir / name)
    printed = site.sh(f"cat root.tar.zst | {site.command} image import {dir_pool.name} - a/b:c")

    found = listed(dir_pool)
    assert list(found) == sorted(["busybox", "a/b:c", *whole, *roots])
    assert printed == found["a/b:c"]["id"] + "\n"
    assert {each["layers"][0]["digest"] for each in found.values()} == {
        digest((site.dir / "root.tar").read_bytes())
    }
    assert len(os.listdir(dir_pool.backend.root / ".danaus/images/layers")) == 1
    for name in whole:
        assert found[name]["config"]["config"] == {"Env": [f"PATH={images.PATH}"], "Cmd": ["sh"]}
    point = dir_pool.mount("--image", "root.tar.zst")
    assert site.run("chroot", point, "/bin/sh", "-c", "/bin/id -un").stdout == "root\n"
    table = site.danaus("image", "list", dir_pool.name).stdout.splitlines()
    assert table[2].split()[:3] == ["busybox", found["busybox"]["id"][7:19], "1"]


def test_layers_stack_as_oci_says(site: Site, dir_pool: Pool) -> None:
    names = ["gone", "kept", "changed", "opaque/old", "marked/old", "tree/deep/file"]
    bottom = layer(*(entry(name, "bottom") for name in names))
    repeated = layer(entry("changed", "repeated"))
    mark = {"SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.com.apple.x": "1"}
    middle = layer(
        entry(".wh.gone", "ignored"),
        hard_link(".wh.tree", ".wh.gone"),
        entry("opaque/new", "middle"),
        entry("opaque/.wh..wh..opq"),
        directory("marked", pax_headers=mark),
        entry("changed", "middle"),
        entry("/absolute", "middle"),
        directory("usr/lib"),
        symlink("lib", "usr/../usr/lib"),
        entry("lib/through", "middle"),
        entry("twice/inside", "first"),
        entry("twice", "second"),
        symlink("was-link", site.dir / "victim"),
        entry("was-link", "middle"),
        hard_link("was-link", "was-link"),
    )

    dir_pool.import_image("app", layout_of(site, bottom, repeated, middle, layer(), repeated))

    point = dir_pool.mount("--image", "app")
    assert texts(point) == {
        **dict.fromkeys(["kept", "marked/old"], "bottom"),
        **dict.fromkeys(["opaque/new", "absolute", "usr/lib/through", "was-link"], "middle"),
        "changed": "repeated",
        "twice": "second",
    }
    assert os.listxattr(point / "marked") == ["trusted.overlay.opaque"]
    assert not (site.dir / "victim").exists()
    assert "--image app" in site.danaus("mount", dir_pool.name).stdout


def test_one_of_several_images_is_chosen_by_platform_ref_or_name(
    site: Site, dir_pool: Pool
) -> None:
    layout = Layout(site.mkdir())
    platforms = [
        {**layout.image(layer(entry("which", kind))), "platform": {"architecture": kind}}
        for kind in ("vax", "amd64", "arm64")
    ]
    layout.tag(layout.put("index.v1+json", {"manifests": platforms}), "multi")
    layout.tag(layout.image(layer(entry("which", "other"))), "other")
    command = ("image", "import", dir_pool.name, layout.path)

    site.refused(1, "several images; give --ref one of: multi other", *command, "app")
    site.refused(1, "no image called third", *command, "app", "--ref", "third")
    site.danaus(*command, "app", "--ref", "multi")
    site.danaus(*command, "other")

    native = {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine]
    assert texts(dir_pool.mount("--image", "app")) == {"which": native}
    assert texts(dir_pool.mount("--image", "other")) == {"which": "other"}


def escapes(outside: Path) -> list[tuple[str, bytes]]:
    up = "../" * 12 + str(outside)
    cases = [
        (r"leave the layer by '\.\.'", [entry(f"{up}/new")]),
        (r"leave the layer by '\.\.'", [entry("a/../../new")]),
        ("through a symbolic link", [symlink("out", outside), entry("out/new")]),
        ("through a symbolic link", [symlink("out", up), entry("out/new")]),
        ("through a symbolic link", [symlink("a", "."), symlink("b", "a/.."), entry("b/new")]),
        ("through a symbolic link", [symlink("out", outside), hard_link("x", "out/secret")]),
        ("loop of symbolic links", [symlink("loop", "loop"), entry("loop/new")]),
        ("hard link that would leave", [hard_link("x", f"{up}/secret")]),
        ("hard link to no file", [hard_link("x", outside / "secret")]),
        ("hard link to no file", [directory("d"), hard_link("x", "d")]),
        (
            "hard link that brings data",
            [entry("f"), entry("x", "new", type=tarfile.LNKTYPE, linkname="f", mtime=1.5)],
        ),
        ("hard link to a file that it replaces", [entry("d/e/f"), hard_link("d", "d/e/f")]),
        ("not a directory", [entry("file"), entry("file/new")]),
        ("root, but no directory", [symlink(".", outside)]),
        ("reserved for the union", [entry(".wh..wh.danaus/format", "danaus-union 1\n")]),
        ("reserved for the union", [symlink("a", ".wh..wh.danaus"), entry("a/format")]),
        ("reserved for the union", [entry(".danaus~1")]),
        ("more than 255 bytes", [entry("n" * 256)]),
        ("512 directories deep", [entry("d/" * 513 + "f")]),
        ("impossible owner", [entry("\x1b[2J\nfile", uid=2**32)]),
        ("unknown|impossible target", [entry("x", type=tarfile.SYMTYPE)]),
    ]
    return [(why, layer(entry("first", "fine"), *entries)) for why, entries in cases]


def damaged_sources(site: Site) -> list[tuple[str, Path]]:
    noise = random.Random(1).randbytes(300_000)
    good = layer(entry("noise", noise), entry("last", "x"))
    packed, between = gzip.compress(good), good.index(b"last\0")
    zstd = saved(site, good)
    site.run("zstd", "-q", "--rm", zstd)
    flipped = packed[:9000] + bytes([packed[9000] ^ 1]) + packed[9001:]
    sources = [
        ("truncated", saved(site, good[:100_000])),
        ("truncated", saved(site, good[:between])),
        ("truncated", saved(site, packed[:-4])),
        ("truncated", saved(site, zstd.with_suffix(".zst").read_bytes()[:-9])),
        ("incorrect data check", saved(site, flipped)),
        ("damaged", saved(site, good[:between] + b"x" + good[between + 1 :])),
        ("no tar archive", saved(site, noise)),
        ("no tar archive", saved(site, b"")),
        ("cannot read .*No such file", site.dir / "absent"),
    ]
    for why, part, change in (
        ("layer 2 .* wrong digest", "layer", lambda data: data[:5000] + b"\0\0\0" + data[5003:]),
        ("layer 2 .* truncated", "layer", lambda data: data[:-1]),
        ("wrong digest", "config", lambda data: data.replace(b"sh", b"ls", 1)),
        ("lacks its file", "layer", None),
    ):
        layout = Layout(site.mkdir())
        sources.append((why, layout.tag(layout.image(layer(entry("first", why)), good))))
        blob = layout.file(layout.layers[1] if part == "layer" else layout.config)
        blob.write_bytes(change(blob.read_bytes())) if change else blob.unlink()
    # It claims to be a layer that others trust.
    layout = Layout(site.mkdir())
    forged = layout.tag(layout.image(layer(entry("evil")), diff_ids=[digest(good)]))
    site.run("tar", "-C", forged, "-cf", "forged.tar", ".")
    cut = (site.dir / "forged.tar").read_bytes()[:3000]
    return [*sources, ("layer 1 .* wrong digest", forged), ("truncated", saved(site, cut))]


def test_bad_sources_are_refused_and_change_nothing(site: Site, pool: Pool) -> None:
    outside = site.mkdir("outside")
    (outside / "secret").write_text("secret")
    sources = [(why, saved(site, data)) for why, data in escapes(outside)] + damaged_sources(site)
    command = ("image", "import", pool.name)

    site.refused(1, sources[0][0], *command, sources[0][1], "app")
    assert not os.listdir(pool.backend.root)
    pool.import_image("app", saved(site, layer(entry("old", "old"))))
    before = listed(pool), describe(outside), sorted(pool.backend.root.rglob("*"))
    # What is refused is the same on Ceph; there, a few show that it is cleared away.
    for why, source in sources if pool.backend.kind == "dir" else [sources[2], sources[-6]]:
        site.refused(1, why, *command, source, "app")

    assert (listed(pool), describe(outside), sorted(pool.backend.root.rglob("*"))) == before


def test_mistakes_are_refused(site: Site, dir_pool: Pool) -> None:
    name, point = dir_pool.name, site.mkdir()
    unknown = "has no image 'nope'"

    site.refused(1, unknown, "mount", name, point, "--image", "nope", "--upper", "/upper")
    site.refused(1, unknown, "image", "remove", name, "nope")
    site.refused(1, "not made over an image", "image", "commit", name, "a", "--container", "c")
    site.refused(1, "has no hold", "image", "prune", name, "--release", "../x")
    site.refused(1, "no pool", "image", "import", "absent", point, "app")
    site.refused(2, "bad image name", "image", "import", name, point, "../app")
    site.refused(2, "--insecure is not for", "image", "import", name, point, "a", "--insecure")
    site.refused(2, "either --container or --upper", "image", "commit", name, "app")
    site.refused(2, "drop --lower", "mount", name, point, "--image", "a", "--lower", "/b")

    assert not os.listdir(dir_pool.backend.root)
    assert listed(dir_pool) == {}


def test_a_registry_is_read_through_skopeo(site: Site, dir_pool: Pool) -> None:
    layout = Layout(site.mkdir())
    layout.tag(layout.image(layer(entry("a", "1")), layer(entry("b", "2"))))
    site.mkdir("tmp/danaus-pull-killed/layout")
    site.env["TMPDIR"] = str(site.dir / "tmp")
    command = ("image", "import", dir_pool.name)

    with registry(layout) as address:
        source = f"docker://{address}/app"
        site.refused(1, "skopeo cannot pull .*https://", *command, source, "app")
        site.refused(1, "skopeo cannot pull", *command, f"{source}:absent", "app", "--insecure")
        site.refused(1, "needs skopeo", *command, source, "app", through=("env", "PATH=/absent"))
        site.danaus(*command, source, "app", "--insecure")

    assert texts(dir_pool.mount("--image", "app")) == {"a": "1", "b": "2"}
    assert listed(dir_pool)["app"]["id"] == layout.config["digest"]
    assert not os.listdir(site.dir / "tmp")


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_is_drawn_only_on_a_terminal(site: Site, dir_pool: Pool, terminal: bool) -> None:
    ours, theirs = pty.openpty() if terminal else os.pipe()
    source = layout_of(site, layer(entry("file", "x")))
    where = f"/proc/{os.getpid()}/fd/{theirs}"

    site.sh(f"{site.command} image import {dir_pool.name} {source} app 2>{where}")

    os.write(theirs, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"=] 100% of " in shown if terminal else shown == b"end"
