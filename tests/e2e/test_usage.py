"""The command line: help, and what is refused before any pool is touched."""

import re

import pytest

from harness import SOURCE, Site


def commands_of(site: Site) -> list[str]:
    return re.findall(r"^  (\S+(?: \S+)?)  ", site.danaus("--help").stdout, re.MULTILINE)


def test_every_command_has_help_and_every_option_is_in_the_manual(site: Site) -> None:
    manual = (SOURCE / "docs/commands.md").read_text()
    commands = commands_of(site)

    assert {"pool create", "mount", "umount", "exec", "env", "status"} <= set(commands)
    for command in commands:
        text = site.danaus(*command.split(), "--help").stdout
        assert text.startswith(f"Usage: danaus {command} ")
        assert f"danaus {command}" in manual
        for option in re.findall(r"^  (--[a-z-]+)", text, re.MULTILINE):
            assert f"`{option}" in manual


def test_a_group_lists_only_its_own_commands(site: Site) -> None:
    text = site.danaus("pool", "--help").stdout

    assert "pool destroy" in text
    assert "umount" not in text


def test_version_is_printed(site: Site) -> None:
    assert re.fullmatch(r"danaus \d+\.\d+\.\d+\n", site.danaus("--version").stdout)


def test_output_that_cannot_be_written_is_a_failure(site: Site) -> None:
    result = site.run("sh", "-c", '"$0" pool list >/dev/full', site.command, check=False)

    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_the_command_does_not_load_libcephfs(site: Site) -> None:
    assert "ceph" not in site.run("ldd", site.command).stdout.replace(str(site.command), "")


MISUSES = {
    "": "command is missing",
    "frobnicate": "unknown command 'frobnicate'",
    "pool": "command is missing.*danaus pool --help",
    "pool make p": "unknown command 'make'",
    "pool list extra": "unexpected argument 'extra'",
    "pool list --json=yes": "--json takes no value",
    "pool create": "too few arguments",
    "pool create a/b": "bad pool name 'a/b'",
    "pool create ..": "bad pool name",
    f"pool create {'x' * 64}": "up to 63 letters",
    "pool create p --cach 64M": "unknown option '--cach'",
    "pool create p -c": "unknown option '-c'",
    "pool create p --cache": "--cache needs a value",
    "pool create p --cache --memory 1G": "--cache needs a value",
    "pool create p --cache 64M --cache 32M": "--cache is given twice",
    "pool create p --cache lots": "bad size 'lots' for --cache.*such as 512M",
    "pool create p --cache -64M": "bad size",
    "pool create p --cache 64X": "bad size",
    "pool create p --cache 64": "too small; give at least 16M",
    "pool create p --cache 999T": "more than this machine's memory",
    "pool create p --memory 99999999999999999999999G": "more than this machine's memory",
    "pool create p --memory 0": "too small; give at least 64M",
    "pool create p --memory 256M --cache 129M": "more than half of --memory; give at most 128M",
    "pool create p --cpus 1-0": "bad list of cores '1-0'.*such as 0-3,8",
    "pool create p --cpus 0,": "bad list of cores",
    "pool create p --cpus 99999": "bad list of cores",
    "pool create p --ipc shared": "private or host",
    "pool create p --cgroup-parent /": "needs --cpus or --memory",
    "pool create p --backend /srv": "dir:PATH or ceph:PATH",
    "pool create p --backend dir:": "dir:PATH or ceph:PATH",
    "pool create p --backend ceph:": "dir:PATH or ceph:PATH",
    "pool create p --backend ceph:/a/../b": r"without '\.\.'",
    "pool create p --backend dir:caf\udce9": "must be UTF-8",
    "pool create p --ceph-id tenant": "--ceph-id needs --backend ceph:PATH",
    "pool destroy": "too few arguments",
    "mount p --path /a": "--path needs a MOUNTPOINT",
    "mount p m --json": "--json is for listing",
    "mount p m --path /a --lower /b": "give one of them",
    "mount p m --upper /a": "--upper needs --lower",
    "mount p m --lower /a --consistency shared": "drop --consistency",
    "mount p m --consistency loose": "shared, exclusive or immutable",
    "mount p m --path ../a": r"bad path '\.\./a'",
    f"mount p m --path {'n' * 256}": "bad path",
    "mount p m --lower /a::/b": "bad path ''",
    "mount p m --lower /a:a/": "/a is given twice",
    f"mount p m --lower {':'.join(map(str, range(257)))}": "at most 256",
    "umount p": "too few arguments",
    "exec p": "too few arguments",
    "exec p --": "too few arguments",
    "env": "too few arguments",
    "status p q": "unexpected argument 'q'",
}


@pytest.mark.parametrize("line", MISUSES, ids=lambda line: ascii(line[:48]))
def test_bad_usage_is_explained_and_creates_nothing(site: Site, line: str) -> None:
    site.refused(2, MISUSES[line], *line.split())

    assert not list(site.dir.iterdir())


@pytest.mark.parametrize(
    "line",
    ["pool destroy p", "mount p", "mount p .", "umount p .", "exec p true", "env p", "status p"],
)
def test_an_unknown_pool_is_named(site: Site, line: str) -> None:
    site.refused(1, "no pool 'p'.*danaus pool list", *line.split())
