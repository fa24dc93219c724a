"""The manual: its links lead somewhere, and its commands run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, Cluster, Namespace, images, wait_until
from test_containers_debian import podman

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]
# Building, testing and measuring: scripts/test does the first two, and other tests the rest.
ELSEWHERE = re.compile(
    r"(?m)^(\w+=\S+ )*(scripts/|bench/run|build/|cmake|ctest|apt-get|export|/usr/bin/python3).*\n"
)


def commands_of(page: Path) -> str:
    return ELSEWHERE.sub("", "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", page.read_text())))


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_is_listed() -> None:
    for page in PAGES:
        assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            assert not anchor or anchor in anchors_of(target), (page, file, anchor)


# They use the same names in one cluster.
@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", filter(commands_of, PAGES), ids=lambda page: page.stem)
def test_the_commands_run_as_written(namespace: Namespace, cluster: Cluster, page: Path) -> None:
    site, commands = namespace.site, commands_of(page)
    wrapper = podman(site)
    wrapper = [
        *wrapper[: wrapper.index("run") + 1],
        *wrapper[wrapper.index("--network=none") + 1 :],
    ]
    setting = [
        f"cmake --install '{BUILD}' --prefix /usr >/dev/null; cp -r '{SOURCE}/examples' .",
        f"mkdir -p /etc/ceph; cp {cluster.home}/keyring /etc/ceph/ceph.client.admin.keyring",
        f"grep -v '^keyring' {cluster.conf} >/etc/ceph/ceph.conf",
        f'podman() {{ shift; command {shlex.join(map(str, wrapper))} "$@"; }}',
    ]
    for name in "debian", "busybox":
        if f"{name}.tar" in commands:
            setting += [f"tar -C '{images.layout(name)}' -cf {name}.tar ."]
    if " web" in commands and "pool create web" not in commands:
        setting += ["danaus pool create web"]

    try:
        namespace.run("\n".join([*setting, "set -x", commands]))
    finally:
        namespace.pools_destroy()
        made = [cluster.view / name for name in ("web", "db", "tenants", "images")]
        site.run("rm", "-rf", *made)
    # ceph-fuse ends its session, and podman tidies up, after their commands have returned.
    wait_until(lambda: len(site.processes()) == 1, "only the namespace's holder is left")
