"""scripts/demo, which is the first thing that the README asks a reader to run."""

import re

import pytest

from harness import BUILD, SOURCE, Site


@pytest.mark.timeout_s(600)
@pytest.mark.parametrize("flags", ["", pytest.param("--ceph", marks=pytest.mark.ceph)])
def test_the_demo_shows_two_clones_and_a_container_and_leaves_nothing(
    site: Site, flags: str
) -> None:
    scratch = site.mkdir("tmp")
    env = {"TMPDIR": str(scratch), "DANAUS_BUILD": str(BUILD)}

    result = site.run(SOURCE / "scripts/demo", *flags.split(), env=env)

    assert result.stderr == ""
    assert "Hello from clone a\nHello from the image\n" in result.stdout
    assert "Only in b/src: cli\n" in result.stdout
    assert "Only in b: sources.tar.gz\n" in result.stdout
    assert re.search(
        r"Calls: +[1-9]\d* by cache, [1-9]\d* by ring, [1-9]\d* by FUSE", result.stdout
    )
    pages = re.findall(r"^A page from the (\w+)$", result.stdout, re.MULTILINE)
    assert pages == ["container", "image", "container"]
    assert site.traces() == set()
    assert not list(scratch.iterdir())
