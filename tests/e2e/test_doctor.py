"""danaus doctor, on a sound host and on one with each thing wrong."""

import json
import os
import re
from typing import Any

import pytest

from harness import AS_NOBODY, Backend, Cluster, Pool, Site
from harness.site import Word

CHECKS = ["kernel", "files", "fuse", "passthrough", "cgroups", "shared memory", "huge pages"]
CHECKS += ["io_uring", "runtime"]


def doctor(site: Site, *words: Word, through: tuple[Word, ...] = (), **options: Any) -> Any:
    """Returns the last finding of each check."""
    before = site.traces()
    result = site.run(*through, site.command, "doctor", "--json", *words, check=False, **options)
    findings = json.loads(result.stdout)
    assert result.returncode == any(each["verdict"] == "failed" for each in findings)
    assert site.traces() == before
    return {each["check"]: each for each in findings}


def failures(findings: Any) -> dict[str, str]:
    failed = [each for each in findings.values() if each["verdict"] == "failed"]
    return {each["check"]: f"{each['text']} {each['remedy']}" for each in failed}


def test_a_sound_host_and_backend_pass_and_keep_no_trace(site: Site, pool: Pool) -> None:
    findings = doctor(site, pool.name)

    own = ["cluster", "key"] if pool.backend.kind == "ceph" else ["backend"]
    assert list(findings) == CHECKS + own and not failures(findings)
    assert "can be read and written" in findings[own[-1]]["text"] or own[-1] == "key"
    assert not os.listdir(pool.backend.root)


def test_a_closed_device_and_a_missing_runtime_are_caught(site: Site) -> None:
    site.install("prefix")
    site.dir.chmod(0o777)
    close = 'mount -t tmpfs dev /mnt; mknod -m600 /mnt/f c 10 229; mount -B /mnt/f /dev/fuse; "$@"'
    closed = "unshare", "--mount", "sh", "-ec", close, "-", *AS_NOBODY

    ((check, text),) = failures(doctor(site, through=closed)).items()
    assert check == "fuse" and re.search("Permission denied.*modprobe fuse.*0666", text)
    hide = 'for name in runc crun; do mount -B /dev/null "$(command -v $name)"; done; "$@"'
    hidden = "unshare", "--mount", "sh", "-ec", hide, "-"
    for findings in doctor(site, through=hidden), doctor(site, "--runtime", "/none"):
        ((check, text),) = failures(findings).items()
        assert check == "runtime" and "install runc" in text
    shown = site.run(*closed, site.command, "doctor", check=False).stdout
    assert re.search(r"(?m)^failed +fuse .*\n +to mend it, run `modprobe fuse`", shown)


def test_small_limits_on_shared_memory_are_caught(site: Site) -> None:
    lower = "unshare", "--ipc", "sh", "-ec", 'echo 1000000 >/proc/sys/kernel/shmmax; "$@"', "-"

    finding = doctor(site, through=lower)["shared memory"]

    assert finding["verdict"] == "warning" and "kernel.shmmax" in finding["remedy"]


def test_a_wrong_key_is_caught(site: Site, cluster: Cluster, ceph_backend: Backend) -> None:
    wrong = re.sub(r"(key = .{20}).{4}", r"\1AAAA", cluster.keyring.read_text())
    (site.dir / "wrong").write_text(wrong)
    (site.dir / "conf").write_text("\n".join(flag[2:] for flag in ceph_backend.flags))

    def key_failure(*flags: str) -> str:
        ((check, text),) = failures(doctor(site, "--config", "conf", *flags)).items()
        assert check == "key"
        return text

    assert "the key is wrong" in key_failure("--ceph-keyring", "wrong")
    assert "may not use /" in key_failure("--backend", "ceph:/")
    assert "has no key for client.other" in key_failure("--ceph-id", "other")
    assert "no filesystem" in failures(doctor(site, "--config=conf", "--ceph-fs=none"))["cluster"]
    missing = doctor(site, "--config=conf", f"--backend=ceph:/tenant/{site.name}/new")
    assert missing["backend"]["verdict"] == "warning" and not os.listdir(ceph_backend.root)


@pytest.mark.parametrize(
    ("rights", "verdict", "text"), [("r", "failed", "cannot make"), ("rw", "warning", "flag p")]
)
def test_a_key_with_too_few_rights_is_caught(
    site: Site, cluster: Cluster, ceph_backend: Backend, rights: str, verdict: str, text: str
) -> None:
    grant = "fs", "authorize", "cephfs", f"client.{site.name}", f"/tenant/{site.name}", rights
    (site.dir / "ring").write_text(site.run("ceph", "-c", cluster.conf, *grant).stdout)

    flags = *ceph_backend.flags[:2], "--ceph-id", site.name, "--ceph-keyring", "ring"
    finding = doctor(site, *flags)["key"]

    assert finding["verdict"] == verdict and text in finding["text"]
    assert f"client.{site.name} /tenant/{site.name} rwp" in finding["remedy"]
