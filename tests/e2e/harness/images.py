"""The test images, made from Debian's packages.

Each is made once, and kept in $DANAUS_TEST_IMAGES or the build directory for as long as this file
stays the same. Tests must not change them.

    busybox   static programs only; Cmd is sh
    musl      /bin/files (workloads/files.c), linked dynamically with musl, beside the same
    debian    a Debian 12 root with dpkg and lighttpd; Cmd is bash

All have a PATH, and the user app (1000).
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from harness.host import BUILD, SOURCE

HOME = Path(os.environ.get("DANAUS_TEST_IMAGES", BUILD / "test-images"))
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TAG = "latest"


def _run(*words: str | Path) -> str:
    done = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{words} failed:\n{done.stderr[-3000:]}"
    return done.stdout


def _add_user(root: Path) -> None:
    for name, line in ("passwd", "app:x:1000:1000::/home/app:/bin/sh"), ("group", "app:x:1000:"):
        with (root / "etc" / name).open("a") as file:
            print(line, file=file)
    (root / "home/app").mkdir(parents=True)
    os.chown(root / "home/app", 1000, 1000)


def _fill_busybox(root: Path) -> None:
    for name in ("bin", "dev", "etc", "proc", "root", "sys", "tmp"):
        (root / name).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    shutil.copy("/bin/busybox", root / "bin/busybox")
    for applet in set(_run("/bin/busybox", "--list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")


def _fill_musl(root: Path) -> None:
    _fill_busybox(root)
    loader = f"lib/ld-musl-{os.uname().machine}.so.1"
    (root / "lib").mkdir()
    shutil.copy(f"/{loader}", root / loader)
    source = SOURCE / "tests/e2e/workloads/files.c"
    _run("musl-gcc", "-D_GNU_SOURCE", "-o", root / "bin/files", source)


def _fill_debian(root: Path) -> None:
    _run(
        "mmdebstrap",
        "--variant=essential",
        "--include=lighttpd",
        # Or usrmerge would bring in Perl, which doubles the root.
        "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr",
        '--aptopt=Acquire::Check-Valid-Until "false"',
        '--aptopt=Acquire::Check-Date "false"',
        "--dpkgopt=force-unsafe-io",
        "bookworm",
        root,
        os.environ.get("DANAUS_TEST_MIRROR", "deb http://deb.debian.org/debian bookworm main"),
    )
    # Excluding these would take longer than unpacking them.
    unwanted = [root / "usr/share" / name for name in ("doc", "info", "locale", "man")]
    _run("find", *unwanted, *root.glob("usr/lib/*/gconv"), "-mindepth", "1", "-delete")
    # dpkg in a container should behave as it does anywhere.
    (root / "etc/dpkg/dpkg.cfg.d/99mmdebstrap").unlink()


_RECIPES = {
    "busybox": (_fill_busybox, "sh"),
    "musl": (_fill_musl, "sh"),
    "debian": (_fill_debian, "bash"),
}


def _make(name: str, into: Path) -> None:
    fill, shell = _RECIPES[name]
    fill(into / "root")
    _add_user(into / "root")
    archive, image = into / "root.tar", f"{into}/oci:{TAG}"
    _run("tar", "-C", into / "root", "--numeric-owner", "--xattrs", "-cf", archive, ".")
    plain = "--dest-oci-accept-uncompressed-layers"
    _run("skopeo", "copy", plain, f"tarball:{archive}", f"oci:{image}")
    _run("umoci", "config", "--image", image, f"--config.env=PATH={PATH}", f"--config.cmd={shell}")
    archive.unlink()


def _made(name: str) -> Path:
    done = HOME / f"{name}-{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]}"
    HOME.mkdir(parents=True, exist_ok=True)
    with (HOME / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            partial = HOME / f"{name}.partial"
            _run("rm", "-rf", "--one-file-system", partial)
            partial.mkdir()
            _make(name, partial)
            partial.rename(done)
    return done


def layout(name: str) -> Path:
    """An OCI layout with one image, tagged TAG, of one uncompressed layer."""
    return _made(name) / "oci"


def root(name: str) -> Path:
    """The tree that the layer was made from."""
    return _made(name) / "root"


def busybox() -> Path:
    return layout("busybox")


def musl() -> Path:
    return layout("musl")


def debian() -> Path:
    return layout("debian")


def configured(original: Path, new: Path, *flags: str) -> Path:
    """A copy of a layout with the same layers, changed by flags of `umoci config`."""
    _run("cp", "-r", "--no-target-directory", original, new)
    _run("umoci", "config", "--image", f"{new}:{TAG}", *flags)
    return new
