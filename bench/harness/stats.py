"""Medians and their 95% confidence intervals, from as few samples as a benchmark can afford.

From six samples on, the interval is a pair of order statistics, and assumes nothing about the
distribution. Five or fewer cannot give 95% that way: even their whole range holds the median only
94% of the time, and that of three 75%. So their interval is Student's, on logarithms, and assumes
that the samples are log-normal. One sample has no interval.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, variance

RANKS_LEAST = 6
# Student's t at 97.5%, by degrees of freedom. One between two of these takes the wider value.
STUDENT = {
    **{1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 8: 2.306},
    **{9: 2.262, 10: 2.228, 12: 2.179, 15: 2.131, 20: 2.086, 30: 2.042, 60: 2.000},
}


@dataclass(frozen=True)
class Estimate:
    median: float
    low: float | None  # These two are None where there is no interval.
    high: float | None
    samples: int

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return number(self.median)
        return f"{number(self.median)} ({number(self.low)} to {number(self.high)})"


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if value == 0:
        return "0"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}"


def student(freedom: float) -> float:
    return STUDENT[max((known for known in STUDENT if known <= freedom + 1e-9), default=1)]


def ranks_outside(count: int) -> int:
    """How many of the sorted samples may lie below the interval, and as many above it."""
    outside, ways = 0, 1
    while (ways := ways + math.comb(count, outside + 1)) * 40 <= 2**count:
        outside += 1
    return outside


def estimate(samples: Sequence[float]) -> Estimate:
    """The median of independent samples. Raises ValueError if there are none."""
    ordered, count = sorted(samples), len(samples)
    middle = median(ordered)
    if count == 1:
        return Estimate(middle, None, None, 1)
    if count >= RANKS_LEAST:
        outside = ranks_outside(count)
        return Estimate(middle, ordered[outside], ordered[-1 - outside], count)
    positive = ordered[0] > 0
    values = [math.log(sample) for sample in ordered] if positive else ordered
    half = student(count - 1) * math.sqrt(variance(values) / count)
    low, high = fmean(values) - half, fmean(values) + half
    if positive:
        low, high = math.exp(low), math.exp(high)
    elif ordered[0] == 0:
        low = 0
    return Estimate(middle, min(low, ordered[0]), max(high, ordered[-1]), count)


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """The ratio of the medians of positive samples, with Welch's interval on their logarithms."""
    middle, count = median(ours) / median(theirs), min(len(ours), len(theirs))
    if count == 1:
        return Estimate(middle, None, None, 1)
    sides = [[math.log(sample) for sample in side] for side in (ours, theirs)]
    errors = [variance(side) / len(side) for side in sides]
    half = 0.0
    if sum(errors):
        spread = sum(error**2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True))
        half = student(sum(errors) ** 2 / spread) * math.sqrt(sum(errors))
    centre = fmean(sides[0]) - fmean(sides[1])
    low, high = math.exp(centre - half), math.exp(centre + half)
    return Estimate(middle, min(low, middle), max(high, middle), count)


def percentile(samples: Sequence[float], percent: float) -> float:
    """The least sample that this share of them does not exceed."""
    return sorted(samples)[max(math.ceil(len(samples) * percent / 100), 1) - 1]
