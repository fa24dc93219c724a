"""The results as Markdown, aligned so that a terminal shows them as well."""

from collections.abc import Iterable, Sequence

from ..stats import Estimate, number
from .results import Cell, Results, Trial
from .targets import BEST_PEER, TARGETS, Outcome, fuse_target, judge

AXES = {"pools": "Scale-out", "clones": "Scale-up"}
QUALIFIERS = {"rate": "", "durable_rate": ", until durable", "cpu_us": ", CPU per operation"}


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column that is empty throughout is left out."""
    lines = [head, *rows]
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    texts = [
        f"| {' | '.join(text.ljust(width) for text, width in zip(line, widths, strict=True))} |"
        for line in zip(*columns, strict=True)
    ]
    rule = f"|{'|'.join('-' * (width + 2) for width in widths)}|"
    return "\n".join([texts[0], rule, *texts[1:]]) if texts else "Nothing was measured."


def shown(found: Estimate | None) -> str:
    return str(found) if found else ""


def first_line(text: str) -> str:
    lines = text.splitlines()
    return f"{lines[0][-100:]} {lines[-1][:100]}" if len(lines) > 1 else text[:200]


def remark(cell: Cell, trial: Trial) -> str:
    if cell.failure:
        return f"failed: {first_line(cell.failure)}".replace("|", "/")
    remarks = [] if cell.shown else ["not run"]
    if trial.workload == "untar" and cell.shown:
        remarks.append(f"{min(sample.amount for sample in cell.shown):,.0f} files")
    if not all(sample.settled for sample in cell.shown):
        remarks.append("the host was not at rest")
    return "; ".join(remarks)


def heading(results: Results) -> str:
    run = results.run
    rows = [
        [name, system["title"], system["consistency"], system["obstacle"] or ""]
        for name, system in results.systems.items()
    ]
    return (
        f"`{run['command']}`, {run['date']}, {run['took_s'] / 60:.1f} minutes"
        f"{'' if run['complete'] else ', not complete'}.\n"
        f"{run['cores']} cores of {run['processor']}, {run['memory_gib']} GiB, Linux "
        f"{run['kernel']}. Cluster: {run['cluster']}. Profiles: {run['runner']}.\n"
        "Each figure is a median, with a 95% confidence interval if it has several samples.\n\n"
        + table(["System", "What it is", "Consistency", "Why it cannot run here"], rows)
    )


def trial_table(results: Results, trial: Trial) -> str:
    workload = results.workloads[trial.workload]
    unit = workload["unit"]
    if trial.failure:
        return f"### {workload['title']}\n\nNot run: {first_line(trial.failure)}"
    columns = {
        "rate": f"{unit}/s",
        "durable_rate": "Until durable",
        "p50_us": "p50, µs",
        "p99_us": "p99, µs",
        "cpu_us": f"CPU, µs/{unit}",
        "cluster_cpu_us": "The cluster's",
        "switches": f"Switches/{unit}",
        "peak_mib": "Peak MiB",
    }
    rows = [
        [
            *(name, results.systems[name]["consistency"], cell.placement if cell.shown else ""),
            str(len(cell.samples) or "probe") if cell.shown else "",
            *(shown(cell.estimate(metric)) for metric in columns),
            remark(cell, trial),
        ]
        for name, cell in trial.cells.items()
    ]
    head = ["System", "Consistency", "Cores", "Samples", *columns.values(), "Remark"]
    return f"### {workload['title']}\n\n{table(head, rows)}"


def series_table(results: Results, name: str, axis: str) -> str:
    trials, workload = results.series(name, axis), results.workloads[name]
    unit = workload["unit"]
    metrics = {"span_rate": f"{unit}/s", "p50_us": "p50, µs", "p99_us": "p99, µs"}
    metrics |= {"cpu_us": f"CPU, µs/{unit}", "switches": f"Switches/{unit}", "peak_mib": "Peak MiB"}
    scaled = {system for count, trial in trials.items() if count > 1 for system in trial.cells}
    rows = [
        [
            *(system, results.systems[system]["consistency"], str(count)),
            cell.placement if cell.shown else "",
            *(shown(cell.estimate(metric)) for metric in metrics),
            remark(cell, trial),
        ]
        for system in results.systems
        for count, trial in trials.items()
        if system in scaled and (cell := trial.cells.get(system))
    ]
    head = ["System", "Consistency", axis.capitalize(), "Cores", *metrics.values(), "Remark"]
    missing = [f"\n\n{n} {axis} not run: {t.failure}" for n, t in trials.items() if t.failure]
    return f"### {AXES[axis]}: {workload['title']}\n\n{table(head, rows)}{''.join(missing)}"


def costs_table(results: Results) -> str:
    columns = {
        "pool_mib": "A pool, MiB",
        "pool_threads": "Threads",
        "pool_start_ms": "Start, ms",
        "pool_idle_percent": "Idle, % of a core",
        "clone_mib": "A clone, MiB",
        "clone_threads": "Threads",
        "clone_start_ms": "Mount, ms",
        "clone_idle_percent": "Idle, % of a core",
    }
    rows = [
        [
            name,
            *(number(cost[key]) if cost.get(key) is not None else "" for key in columns),
            first_line(cost.get("failure") or ""),
        ]
        for name, cost in results.costs.items()
    ]
    return table(["System", *columns.values(), "Failure"], rows)


def outcome_row(results: Results, outcome: Outcome) -> list[str]:
    target = outcome.target
    workload = results.workloads[target.workload]
    unit = "µs" if target.at_most else f"{workload['unit']}/s"

    def figure(found: Estimate | None) -> str:
        return f"{number(found.median)} {unit}" if found else ""

    other = results.systems.get(outcome.other or "")
    return [
        workload["title"] + QUALIFIERS[target.metric],
        figure(outcome.ours),
        f"{outcome.other} ({other['consistency']})" if other else "",
        figure(outcome.theirs),
        shown(outcome.ratio),
        f"{'at most ' * target.at_most}{target.bound:.2g}x "
        + ("best peer" if target.over == BEST_PEER else target.over),
        outcome.verdict,
    ]


def targets_tables(results: Results) -> str:
    def of(outcomes: Iterable[Outcome], ours: str) -> str:
        head = ["Workload", ours, "Compared with", "Its figure", "Ratio", "Target", "Verdict"]
        return table(head, (outcome_row(results, outcome) for outcome in outcomes))

    main = (judge(results, t) for t in TARGETS if t.workload in results.workloads)
    parts = [of(main, "Danaus (exclusive)")]
    if "danaus-fuse" in results.systems:
        alone = (judge(results, fuse_target(name)) for name in results.workloads)
        parts.append(of(alone, "By FUSE alone (exclusive)"))
    return "\n\n".join(parts)


def report(results: Results) -> str:
    parts = ["# Evaluation", heading(results), "## One pool, one clone"]
    parts += [trial_table(results, trial) for trial in results.trials if trial.single]
    series = [(name, axis) for axis in AXES for name in results.workloads]
    scaled = [series_table(results, *each) for each in series if results.series(*each)]
    parts += ["## Scaling", *scaled] if scaled else []
    parts += ["## Costs", costs_table(results)] if results.costs else []
    return "\n\n".join([*parts, "## Targets", targets_tables(results)]) + "\n"
