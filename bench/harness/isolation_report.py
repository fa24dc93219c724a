"""The figures of the isolation benchmark, as tables or as JSON."""

import json
import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from . import stats
from .cores import Use
from .filebench import Result

ALONE = "alone"
# Danaus's targets, in percent: each figure must be under its own.
FALL_MOST, GROWTH_MOST, USE_MOST = 10, 25, 1


@dataclass(frozen=True)
class Turn:
    operations_per_s: float
    p50_us: float
    p99_us: float
    neighbour_busy_percent: float
    pool_stolen_percent: float

    @staticmethod
    def of(result: Result, busy: float, stolen: float) -> "Turn":
        return Turn(result.operations / result.seconds, result.p50_us, result.p99_us, busy, stolen)


@dataclass
class Findings:
    """Of one system. Each list has an item for each round."""

    turns: dict[str, list[Turn]] = field(default_factory=dict)  # by neighbour, or ALONE
    our_core: dict[str, list[Use]] = field(default_factory=dict)  # the same
    their_core: list[Use] = field(default_factory=list)  # while the neighbours are stopped
    detours: list[dict[str, float]] = field(default_factory=list)


def change(ours: list[float], alone: list[float]) -> stats.Estimate:
    """In percent. Turns are compared within their round, so that slow drift cancels."""
    ratio = stats.estimate([a / b for a, b in zip(ours, alone, strict=True)])
    low, high = (None if end is None else 100 * (end - 1) for end in (ratio.low, ratio.high))
    return stats.Estimate(100 * (ratio.median - 1), low, high, ratio.samples)


def verdict(estimate: stats.Estimate, least: float = -math.inf, most: float = math.inf) -> str:
    """By the median; it is unsure if the interval has both outcomes in it."""
    ends = (estimate.low, estimate.median, estimate.high)
    outcomes = {None if end is None else least < end < most for end in ends}
    word = "met" if least < estimate.median < most else "short"
    return word if len(outcomes) == 1 else f"{word}, unsure"


def condition_summary(turns: list[Turn], alone: list[Turn] | None, judged: bool) -> dict[str, Any]:
    samples = {name: [asdict(turn)[name] for turn in turns] for name in asdict(turns[0])}
    summary: dict[str, Any] = {name: stats.estimate(values) for name, values in samples.items()}
    if alone:
        rates = change(samples["operations_per_s"], [turn.operations_per_s for turn in alone])
        tails = change(samples["p99_us"], [turn.p99_us for turn in alone])
        summary |= {"throughput_change_percent": rates, "p99_change_percent": tails}
        if judged:
            summary["throughput_verdict"] = verdict(rates, least=-FALL_MOST)
            summary["p99_verdict"] = verdict(tails, most=GROWTH_MOST)
    return summary | {"samples": samples}


def use_summary(uses: list[Use]) -> dict[str, Any] | None:
    """Means, not medians: write-back comes in bursts."""
    whole = Use.merged(uses)
    if not whole.whole_ns:
        return None
    accounts = {"ours": whole.ours, "kernel": whole.kernel, "unrelated": whole.unrelated}
    return {
        **{f"{name}_percent": sum(whole.percents(by).values()) for name, by in accounts.items()},
        **{name: whole.percents(by) for name, by in accounts.items()},
    }


def leak_summary(uses: list[Use], judged: bool) -> dict[str, Any] | None:
    """With the neighbour stopped, all the kernel's work on its core is charged to the system."""
    if not (summary := use_summary(uses)):
        return None
    percent = summary["ours_percent"] + summary["kernel_percent"]
    return {
        "percent": percent,
        **({"verdict": "met" if percent < USE_MOST else "short"} if judged else {}),
        **summary,
        "samples": [sum(use.percents(use.ours + use.kernel).values()) for use in uses],
    }


def system_summary(findings: Findings, judged: bool) -> dict[str, Any]:
    detours = {name: [gaps[name] for gaps in findings.detours] for name in findings.detours[0]}
    return {
        "beside": {
            name: condition_summary(turns, None if name == ALONE else findings.turns[ALONE], judged)
            | {"pool_core": use_summary(findings.our_core[name])}
            for name, turns in findings.turns.items()
        },
        "neighbour_core": leak_summary(findings.their_core, judged),
        "detour": {name: stats.estimate(values) for name, values in detours.items()}
        | {"samples": detours},
    }


def signed(estimate: stats.Estimate | None, word: str | None) -> str:
    if not estimate:
        return ""
    interval = "" if estimate.low is None else f" ({estimate.low:+.0f} to {estimate.high:+.0f})"
    return f"{estimate.median:+.1f}%{interval} {word or ''}".rstrip()


def table_print(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def intruders(use: dict[str, Any] | None) -> str:
    return f"{use['kernel_percent']:.1f}%, {use['unrelated_percent']:.1f}%" if use else "unseen"


def neighbour_rows(system: str, summary: dict[str, Any]) -> list[list[str]]:
    return [
        [
            system,
            name,
            f"{found['neighbour_busy_percent'].median:.0f}%",
            str(found["operations_per_s"]),
            signed(found.get("throughput_change_percent"), found.get("throughput_verdict")),
            str(found["p99_us"]),
            signed(found.get("p99_change_percent"), found.get("p99_verdict")),
            f"{intruders(found['pool_core'])}, {found['pool_stolen_percent'].median:.1f}%",
        ]
        for name, found in summary["beside"].items()
    ]


def core_row(system: str, summary: dict[str, Any]) -> list[str]:
    use, detour = summary["neighbour_core"], summary["detour"]
    used = ["unseen", "", ""]
    if use:
        users = Counter(use["ours"] | use["kernel"]).most_common(3)
        most = (f"{name} {percent:.2f}" for name, percent in users)
        used = [f"{use['percent']:.2f}% {use.get('verdict', '')}", ", ".join(most)]
        used.append(f"{use['unrelated_percent']:.2f}%")
    gaps = (stats.number(detour[name].median) for name in ("gaps_per_s", "longest_us"))
    return [system, *used, str(detour["lost_percent"]), *gaps]


def report(setting: dict[str, Any], findings: dict[str, Findings], as_json: bool) -> None:
    systems = {name: system_summary(found, name == "danaus") for name, found in findings.items()}
    if as_json:
        print(json.dumps({**setting, "systems": systems}, indent=2, default=asdict))
        return
    print(
        "Fileserver ({runner}; {files} files of {size} bytes, {threads} threads) on core "
        "{pool_cpus}; neighbours on core {neighbour_cpus}.\n"
        "Danaus's mount is {consistency}. Cluster: {cluster}.\n"
        "Medians of {rounds} turns of {seconds} s, with 95% intervals.".format(**setting)
    )
    print(
        f"Danaus's targets: throughput falls under {FALL_MOST}%, p99 grows under {GROWTH_MOST}%, "
        f"and it uses under {USE_MOST}% of the neighbour's core."
    )
    heads = ["system", "beside", "its core", "operations/s", "change", "p99, µs", "change"]
    heads += ["pool's core: kernel, unrelated, stolen"]
    table_print([heads, *(row for item in systems.items() for row in neighbour_rows(*item))])
    heads = ["system", "neighbour's core", "most by", "unrelated"]
    heads += ["detours, % lost", "gaps/s", "longest, µs"]
    table_print([heads, *(core_row(*item) for item in systems.items())])
    if setting["blindness"]:
        print(f"\nThe use of the neighbour's core is unseen: {setting['blindness']}.")
