"""Figures that are not all of one kind, each with its target where it has one."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from statistics import median


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def verdict(self) -> str:
        if self.at_least is not None:
            return f"at least {self.at_least:g}: {self.word(self.value >= self.at_least)}"
        if self.at_most is not None:
            return f"at most {self.at_most:g}: {self.word(self.value <= self.at_most)}"
        return ""

    @staticmethod
    def word(met: bool) -> str:
        return "met" if met else "short"


def medians(repeats: int, *samplers: Callable[[], float]) -> list[float]:
    """The samplers take turns, so that noise falls on all of them."""
    rounds = [[sample() for sample in samplers] for _ in range(repeats)]
    return [median(column) for column in zip(*rounds, strict=True)]


def report(figures: list[Figure], as_json: bool) -> None:
    if as_json:
        print(json.dumps([asdict(figure) for figure in figures], indent=2))
        return
    for figure in figures:
        print(f"{figure.name:<52}{figure.value:>12,.2f} {figure.unit:<4} {figure.verdict}".rstrip())
