"""Random calls on a union and on a local twin, each by ring, by FUSE or through a shared mapping.

$DANAUS_RANDOM_SEED and $DANAUS_RANDOM_CALLS choose another run, or a longer one.
"""

import json
import os
import random
import shutil
from collections import deque
from pathlib import Path

import pytest

from harness import PYTHON, Pool, Site, Union

SEED = int(os.environ.get("DANAUS_RANDOM_SEED", 1))
CALLS = int(os.environ.get("DANAUS_RANDOM_CALLS", 12_000))
WORKER = [PYTHON[0], "-B", Path(__file__).with_name("twin_worker.py")]
USER = 1234
OPEN_FLAGS = [
    os.O_CREAT,
    os.O_CREAT,
    os.O_APPEND,
    os.O_TRUNC,
    os.O_CREAT | os.O_EXCL,
    os.O_NOFOLLOW,
]
MODES = [0o777, 0o777, 0o777, 0o666, 0o755, 0o644, 0o700, 0o070, 0o1777, 0o2777, 0o6777, 0o2666]


class Calls(random.Random):
    def name(self) -> str:
        return self.choice("abcde")

    def path(self) -> str:
        folders = self.choices([[], ["a"], ["b"], [self.name()], ["a", "b"]], [4, 3, 3, 1, 1])[0]
        return "/".join([*folders, self.name()])

    def size(self) -> int:
        return self.choice([self.randint(1, 100), self.randint(1, 9000), self.randint(1, 150_000)])

    def offset(self) -> int:
        return self.choice([0, self.randrange(8) * 65536, self.randrange(400_000), self.size()])

    def flags(self) -> int:
        flags = self.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR])
        for flag in self.sample(OPEN_FLAGS, self.randrange(3)):
            flags |= flag
        return flags

    def call(self) -> list[object]:
        slot, other, mode = self.randrange(3), self.randrange(3), self.choice(MODES)
        path, second, size, offset = self.path(), self.path(), self.size(), self.offset()
        owners = [-1, 0, USER, USER + 1]
        attribute = self.choice(["user.a", "user.b", "trusted.a"])
        rights = [self.choice([7, 7, 6, 5, 0]) for _ in range(5)]
        weighted: list[tuple[float, list[object]]] = [
            (10, ["open", slot, path, self.flags(), mode]),
            (1, ["openat", slot, other, self.name(), self.flags(), mode]),
            (1, ["dup", slot, other]),
            (3, ["close", slot]),
            (0.5, ["close_all"]),
            (0.1, ["fork"]),
            (4, ["read", slot, size]),
            (5, ["pread", slot, size, offset]),
            (4, ["write", slot, size, offset]),
            (5, ["pwrite", slot, size, offset, size]),
            (2, ["seek", slot, offset, self.randrange(3)]),
            (1, ["ftruncate", slot, offset]),
            (1, ["fallocate", slot, self.choice([0, 1, 3]), offset, size]),
            (0.1, ["fsync", slot]),
            (3, ["fstat", slot]),
            (1, ["map", slot, other, self.random() < 0.7]),
            (0.5, ["unmap", slot]),
            (3, ["load", slot, size, offset]),
            (3, ["store", slot, size, offset]),
            (5, ["stat", path + self.choice(["", "", "", "/", "/."]), self.random() < 0.5]),
            (4, ["contents", path]),
            (2, ["listing", self.choice([path, "", "a", "b"])]),
            (1, ["access", path, self.randrange(8)]),
            (1, ["mkdir", self.choice([path, "a", "b"]), mode]),
            (2, ["rmdir", path]),
            (3, ["unlink", path]),
            (3, ["rename", path, second, self.choice([0, 0, 0, 1, 2])]),
            (1, ["link", path, second]),
            (0.5, ["symlink", self.choice([self.name(), f"./{second}"]), path]),
            (0.5, ["readlink", path]),
            (1, ["truncate", path, offset]),
            (2, ["chmod", path, mode]),
            (1, ["chown", path, self.choice(owners), self.choice(owners)]),
            (1, ["utime", path, self.choice([0, offset])]),
            (1, ["setxattr", path, attribute, size % 200, self.randrange(3)]),
            (0.3, ["setacl", path, self.choice(["access", "default"]), USER, rights]),
            (0.5, ["removexattr", path, attribute]),
            (1, ["xattrs", path]),
        ]
        return self.choices([call for _, call in weighted], [weight for weight, _ in weighted])[0]


def populate(root: Path, chance: random.Random) -> None:
    for folder in "", "a", "b", "a/b":
        (root / folder).mkdir(exist_ok=True)
        (root / folder).chmod(0o777)
        for name in "cde":
            (root / folder / name).write_bytes(chance.randbytes(chance.choice([10, 900_000])))
            (root / folder / name).chmod(0o666)


@pytest.mark.timeout_s(180 + CALLS // 50)
def test_random_calls_by_every_path_agree_with_the_local_filesystem(site: Site, pool: Pool) -> None:
    calls, twin = Calls(SEED), site.mkdir("twin")
    populate(twin, calls)
    shutil.copytree(twin, pool.backend.put("lower", {}), dirs_exist_ok=True)
    union = Union(pool, pool.mount(*Union.FLAGS))
    workers = {
        f"{way} as {user or 'root'}": start(*WORKER, union.point, twin, *user)
        for way, start in {"ring": pool.start, "FUSE": site.start}.items()
        for user in ([], [str(USER)])
    }
    history: deque[str] = deque(maxlen=60)

    def send(who: str, call: list[object]) -> None:
        history.append(f"{who}: {call}")
        workers[who].say(json.dumps(call))
        verdict = workers[who].hear().strip()
        assert verdict == "same", "\n".join([f"seed {SEED}", *history])

    for number in range(CALLS):
        # In spells, as the ring has a file to itself only while the kernel leaves it alone.
        weights = [(3, 1, 3, 1), (3, 1, 0, 0), (3, 1, 0.1, 0.1)][number // 1000 % 3]
        send(calls.choices(list(workers), weights)[0], calls.call())
        if number % 3000 == 999:
            for who in workers:
                send(who, ["close_all"])
            union.umount()
            union.mount()
        elif calls.random() < 0.0005:
            history.append("the service is killed")
            pool.kill_service()

    for worker in workers.values():
        worker.finish()
    served = pool.calls()
    assert min(served.values()) > CALLS // 50, served
    union.umount()
    union.mount()
    site.run("diff", "-r", "--no-dereference", union.point, twin)
