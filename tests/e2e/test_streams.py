"""Reading a cold file from end to end, as the service reads ahead."""

import hashlib
import random

import pytest

from harness import PYTHON, Backend, Pool, Site

MIB = 1 << 20
CONTENT = random.Random(1).randbytes(MIB + 4099) * 40

READER = """
import hashlib, os, sys
fd, digest = os.open(sys.argv[1], os.O_RDONLY), hashlib.sha256()
parts = [bytearray(int(size)) for size in sys.argv[2:]]
while got := os.readv(fd, parts):
    digest.update(b"".join(parts)[:got])
print(digest.hexdigest())
"""


@pytest.mark.parametrize(("cache", "parts"), [("16M", [MIB]), ("64M", [300_001, 7, 2 * MIB])])
def test_a_stream_gets_every_byte(
    site: Site, dir_backend: Backend, cache: str, parts: list[int]
) -> None:
    dir_backend.put("lower", {"file": CONTENT})
    pool = Pool(site, dir_backend, "--cache", cache)
    file = pool.mount("--lower", "/lower") / "file"

    printed = pool.run(*PYTHON, READER, file, *map(str, parts)).stdout

    assert printed.strip() == hashlib.sha256(CONTENT).hexdigest()
    if cache == "64M":
        assert pool.status()["cache"]["fetched_bytes"] == len(CONTENT)
