"""Histograms of latency, as bench/workload/tally.h lays them out."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

STEPS = 64
BUCKETS = 36 * STEPS
TALLY_BYTES = 8 * BUCKETS


def bucket_floor_ns(bucket: int) -> int:
    shift = max(bucket // STEPS - 1, 0)
    return (bucket - shift * STEPS) << shift


@dataclass(frozen=True)
class Histogram:
    counts: tuple[int, ...] = (0,) * BUCKETS

    @staticmethod
    def of_tally(tally: bytes) -> "Histogram":
        return Histogram(tuple(array("Q", tally)))

    @staticmethod
    def merged(parts: Iterable["Histogram"]) -> "Histogram":
        columns = zip(Histogram().counts, *(part.counts for part in parts), strict=True)
        return Histogram(tuple(map(sum, columns)))

    def since(self, earlier: "Histogram") -> "Histogram":
        pairs = zip(self.counts, earlier.counts, strict=True)
        return Histogram(tuple(now - then for now, then in pairs))

    @property
    def total(self) -> int:
        return sum(self.counts)

    def percentile_us(self, percent: float) -> float:
        """Interpolates within a bucket. With no operation there is no latency: NaN."""
        rank = self.total * percent / 100
        for bucket, count in enumerate(self.counts):
            if count and rank <= count:
                low, high = bucket_floor_ns(bucket), bucket_floor_ns(bucket + 1)
                return (low + (high - low) * rank / count) / 1000
            rank -= count
        return float("nan")
