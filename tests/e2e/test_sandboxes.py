"""The fast path obeys the seccomp filters and Landlock rules that a process is started under."""

import os
import signal
from pathlib import Path

import pytest

from harness import BUILD, Pool
from harness.site import PYTHON, Result, Word

# x86-64's, where alone the library serves calls.
FSYNC, UNLINK, REBOOT, OPENAT, LANDLOCK_CREATE_RULESET = 74, 87, 169, 257, 444

# As in a container, from where the pool's processes cannot be seen.
HIDDEN = ("unshare", "--pid", "--fork", "--mount-proc")

ATTEMPTS = """if 1:
    import errno, os
    fd = os.open("f", os.O_RDWR)
    for _ in range(200):
        os.write(fd, b"x"), os.stat("f")
    for name, attempt in {
        "fsync": lambda: os.fsync(os.open("g", os.O_RDWR | os.O_CREAT)),
        "append": lambda: os.open("f", os.O_WRONLY | os.O_APPEND),
        "unlink": lambda: os.unlink("g"),
    }.items():
        try:
            attempt()
        except OSError as error:
            print(name, errno.errorcode[error.errno])
"""


@pytest.fixture
def point(dir_pool: Pool) -> Path:
    dir_pool.backend.put(".", {"f": ""})
    return dir_pool.mount("--consistency", "exclusive")


def attempt(pool: Pool, point: Path, *rules: str, through: tuple[Word, ...] = ()) -> Result:
    return pool.run(
        *("env", "-u", "LD_PRELOAD", f"PRELOAD={BUILD}/lib/libdanaus-preload.so", *through),
        *(PYTHON[0], Path(__file__).with_name("sandbox.py"), *rules, "--", *PYTHON, ATTEMPTS),
        cwd=point,
        check=False,
    )


def test_a_filter_fails_its_calls_and_leaves_the_rest_on_the_fast_path(
    dir_pool: Pool, point: Path
) -> None:
    rules = [f"fail:{number}" for number in (FSYNC, UNLINK, f"{OPENAT}:2:{os.O_APPEND}")]

    result = attempt(dir_pool, point, *rules)

    assert result.stdout == "fsync ENOLINK\nappend ENOLINK\nunlink ENOLINK\n", result
    calls = dir_pool.calls()
    assert calls["cache"] + calls["ring"] > 400 and calls["fuse"] < 50


def test_a_filter_kills(dir_pool: Pool, point: Path) -> None:
    result = attempt(dir_pool, point, f"kill:{UNLINK}", through=("prlimit", "--core=1"))

    assert result.returncode == -signal.SIGSYS
    assert (point / "g").exists()


@pytest.mark.parametrize("through", [(), HIDDEN], ids=["host", "hidden"])
def test_landlock_rules_hold(dir_pool: Pool, point: Path, through: tuple[str, ...]) -> None:
    result = attempt(dir_pool, point, "landlock", through=through)

    assert (result.stdout, result.returncode) == ("unlink EACCES\n", 0), result


@pytest.mark.parametrize(
    "rule", [f"fail:{REBOOT}", f"fail:{LANDLOCK_CREATE_RULESET}", f"kill:{LANDLOCK_CREATE_RULESET}"]
)
def test_a_containers_filter_keeps_the_fast_path(dir_pool: Pool, point: Path, rule: str) -> None:
    result = attempt(dir_pool, point, rule, through=HIDDEN)

    assert (result.stdout, result.returncode) == ("", 0), result
    assert dir_pool.calls()["fuse"] < 10


def test_a_new_pid_namespace_is_left_for_the_programs_own_child(
    dir_pool: Pool, point: Path
) -> None:
    script = f"import os; os.stat('{point}/f'); os.wait() if os.fork() else print(os.getpid())"

    assert dir_pool.run(*HIDDEN, "unshare", "--pid", *PYTHON, script).stdout == "1\n"
