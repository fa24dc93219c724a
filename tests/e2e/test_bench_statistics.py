"""The statistics of bench/run, against known values and against their own promise of 95%."""

import math
import random
import runpy
from types import SimpleNamespace

import pytest

from harness import SOURCE

# By its path, since the benchmarks' package is called harness too.
stats = SimpleNamespace(**runpy.run_path(str(SOURCE / "bench/harness/stats.py")))
TRIALS = 600


@pytest.mark.parametrize(
    ("count", "low", "high"), [(6, 1, 6), (8, 1, 8), (9, 2, 8), (20, 6, 15), (100, 40, 61)]
)
def test_six_samples_or_more_are_bounded_by_the_binomial_ranks(count, low, high):
    found = stats.estimate(random.Random(1).sample(range(1, count + 1), count))

    assert (found.median, found.low, found.high) == ((count + 1) / 2, low, high)


def test_three_samples_get_students_interval_on_their_logarithms():
    found = stats.estimate([math.e**3, math.e, math.e**2])

    assert found.median == math.e**2
    assert math.log(found.low) == pytest.approx(2 - 4.303 / math.sqrt(3))
    assert math.log(found.high) == pytest.approx(2 + 4.303 / math.sqrt(3))


def test_one_sample_has_no_interval_and_none_has_no_median():
    assert stats.estimate([7]) == stats.Estimate(7, None, None, 1)
    assert stats.ratio([6], [2, 3, 4]) == stats.Estimate(2, None, None, 1)
    with pytest.raises(ValueError):
        stats.estimate([])


def test_equal_samples_and_zeros_are_no_error():
    assert str(stats.estimate([5, 5, 5])) == "5.00 (5.00 to 5.00)"
    assert str(stats.ratio([6, 6], [2, 2])) == "3.00 (3.00 to 3.00)"
    assert stats.estimate([0, 1, 2]).low == 0


@pytest.mark.parametrize("count", [2, 3, 6, 12])
def test_the_intervals_hold_the_true_median_and_ratio_95_times_in_100(count):
    dice, medians, ratios = random.Random(count), 0, 0
    for _ in range(TRIALS):
        ours = [10 * dice.lognormvariate(0, 0.2) for _ in range(count)]
        theirs = [2 * dice.lognormvariate(0, 0.4) for _ in range(count)]
        median, ratio = stats.estimate(ours), stats.ratio(ours, theirs)
        medians += median.low <= 10 <= median.high
        ratios += ratio.low <= 5 <= ratio.high

    assert 0.92 <= medians / TRIALS < 1
    assert 0.92 <= ratios / TRIALS < 1


def test_a_percentile_is_one_of_the_samples():
    assert [stats.percentile(range(100, 0, -1), at) for at in (0, 50, 99, 100)] == [1, 50, 99, 100]


def test_a_number_has_three_digits_and_no_exponent():
    values = 0, 0.0012345, 9.996, 42, 1234567
    assert list(map(stats.number, values)) == ["0", "0.00123", "10.0", "42.0", "1,230,000"]
