"""A load to run faults under: appends, creates, renames, locks, mappings and overwrites.

One worker is on the ring and one on FUSE. Each call must succeed, and every byte is verified; see
../load/load.h.

    with Load(pool, point) as load:
        pool.kill_service()
        load.advance()
"""

from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

from harness.host import BUILD
from harness.pool import Pool

PROGRAM = BUILD / "tests/verified-load"
PATHS = ("ring", "fuse")


class Load:
    # What the workers overwrite. Put it in a lower layer, or else it is made in the mount.
    IMAGE = {f"image-{worker}-0": b"i" * (1 << 18) for worker in range(len(PATHS))}

    def __init__(
        self, pool: Pool, directory: Path, omit: Sequence[str] = (), pause_us: int = 3000
    ) -> None:
        """omit names activities, such as "locks". Each pauses for pause_us between its steps."""
        self.pool, self.directory = pool, directory
        for name, content in self.IMAGE.items():
            if not (directory / name).exists():
                (directory / name).write_bytes(content)
        self.workers = [
            pool.start_on(path, PROGRAM, "run", directory, number, pause_us, *omit)
            for number, path in enumerate(PATHS)
        ]
        self.advance()

    def advance(self) -> float:
        """Waits for a whole step of every activity. Returns the longest since last time, in s."""
        for worker in self.workers:
            worker.say()
        return max([float(worker.hear()) for worker in self.workers])

    def finish(self) -> None:
        """Ends the workers, and verifies what they have left."""
        self.advance()
        for worker in self.workers:
            worker.finish()
        self.verify(self.directory)

    def verify(self, directory: Path) -> None:
        """Once finished: the same files must be here, such as in the backend or a new mount."""
        assert int(self.pool.site.run(PROGRAM, "check", directory).stdout) > 0

    def __enter__(self) -> "Load":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if not kind:
            self.finish()
