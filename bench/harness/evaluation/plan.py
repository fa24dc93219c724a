"""How much is run: the sizes of the work, and the three lengths of an evaluation."""

from dataclasses import astuple, dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Sizes:
    cold_mib: int = 512
    clone_file_mib: int = 64
    puts: int = 1536  # of 128 KiB: three of RocksDB's memory buffers
    cached_values: int = 1024
    uncached_values: int = 4096
    archived_files: int = 10_000
    sources: int = 24

    def shrunk(self, factor: int) -> "Sizes":
        return Sizes(*(max(size // factor, 1) for size in astuple(self)))


PAPER = Sizes(
    cold_mib=8192, clone_file_mib=2048, puts=8192, cached_values=8192, uncached_values=65536
)


@dataclass(frozen=True)
class Plan:
    name: str
    seconds: float
    repeats: int
    pools: tuple[int, ...]
    clones: tuple[int, ...]
    sizes: Sizes
    # Repeats only what a target compares, takes the series once, and cuts a slow untar short.
    selective: bool
    limit_s: float = 3600  # for one system's set-up, or one sample

    @property
    def patience_s(self) -> float:
        """For the host to come to rest."""
        return 5 * self.seconds


FULL = Plan("full", 3, 6, (1, 2, 4, 8), (1, 2, 4, 8, 16, 32), Sizes(), selective=False)
BRIEF = Plan("brief", 1, 3, (1, 2, 8), (1, 8, 32), Sizes(clone_file_mib=32), True, 120)
QUICK = Plan("quick", 0.25, 3, (1, 2), (1, 8), Sizes(128, 9, 256, 256, 3072, 2000, 6), True, 120)
