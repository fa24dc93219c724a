"""The results as SVG, drawn by gnuplot. Every system has one colour throughout."""

import math
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..stats import Estimate, number
from ..testbed import Failure
from .results import Results, Trial
from .tables import AXES, QUALIFIERS
from .targets import TARGETS, Outcome, fuse_target, judge

COLOURS = {
    **{"danaus": 0x0072B2, "danaus-fuse": 0x56B4E9, "danaus-shared": 0x332288},
    **{"F": 0xE69F00, "FP": 0xD55E00, "F/F": 0xCC79A7, "FP/FP": 0x882255},
    **{"fuse-overlayfs": 0x999933, "K": 0x009E73, "K/K": 0x117733, "F/K": 0x44AA99},
    **{"libcephfs": 0x000000, "ext4": 0x666666, "overlayfs": 0xAAAAAA},
}
MET, MISSED = 0x0072B2, 0xD55E00
ROW_PIXELS = 22

Row = tuple[str, Estimate, int]  # its label, its figure and its colour


def canvas(width: int, height: int) -> str:
    return (
        f'set terminal svg size {width},{height} font "sans-serif,12" noenhanced '
        'background "white"\n'
        'set encoding utf8\nset border 3 lc "#888888"\n'
        'set tics nomirror scale 0.5, 0 tc "#222222"\n'
    )


def data(name: str, lines: Sequence[Sequence[object]]) -> str:
    text = "".join(f"{' '.join(map(str, line))}\n" for line in lines)
    return f"${name} << END\n{text}END\n"


def quoted(text: str) -> str:
    """Results may come from a file, and nothing in them may be taken for a command."""
    return '"' + re.sub(r'["`\\@\n]', " ", text) + '"'


def span(found: Estimate) -> list[float]:
    return [found.median, found.low or found.median, found.high or found.median]


def logarithmic(axis: str, values: Sequence[float], margin: float) -> str:
    """It spans the values, and cuts off the intervals that reach further."""
    low, high = min(values) / margin, max(values) * margin
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (1, 2, 5) if high < 500 * low else (1,)
    tics = []
    for tic in (step * 10.0**power for power in powers for step in steps):
        label = f"{tic / 1e6:g}M" if tic >= 1e6 else f"{tic / 1e3:g}k" if tic >= 1e3 else f"{tic:g}"
        tics.append(f"'{label}' {tic}")
    return (
        f"set logscale {axis}\nset {axis}range [{low}:{high}]\nset {axis}tics ({', '.join(tics)})\n"
    )


def dots(title: str, axis: str, rows: Sequence[Row], marks: Sequence[float] = ()) -> str:
    """A point and its interval in each row, on a logarithmic axis; and a mark for its target."""
    lines = [
        [-index, *span(found), colour, quoted(label)]
        for index, (label, found, colour) in enumerate(rows)
    ]
    middles = [*(found.median for _, found, _ in rows), *marks]
    script = canvas(720, 100 + ROW_PIXELS * len(rows)) + data("rows", lines)
    script += data("marks", [[mark, -index] for index, mark in enumerate(marks)])
    for index, (_, found, _) in enumerate(rows):
        script += f"set label '{number(found.median)}' at graph 1, first {-index} right offset 10\n"
    script += (
        f"set title {quoted(title)}\nset xlabel {quoted(axis)}\nunset key\n"
        f"{logarithmic('x', middles, 2)}"
        f"set yrange [{0.4 - len(rows)}:0.6]\nset grid x y lt 1 lc '#eeeeee'\nset rmargin 12\n"
        "set errorbars 0\n"
        "plot $rows using 2:1:3:4:5:ytic(6) with xerrorbars pt 7 ps 0.7 lw 2 lc rgb variable"
    )
    if marks:
        script += ", $marks using 1:($2-0.35):(0):(0.7) with vectors nohead lw 2 lc 'black'"
    return script + "\n"


def trial_plot(results: Results, trial: Trial) -> str | None:
    workload = results.workloads[trial.workload]
    rows = [
        (f"{name} ({results.systems[name]['consistency']})", found, COLOURS.get(name, 0))
        for name, cell in trial.cells.items()
        if (found := cell.estimate("rate"))
    ]
    axis = f"{workload['unit']}/s: the median, and its 95% interval"
    return dots(workload["title"], axis, rows) if rows else None


def targets_plot(results: Results, title: str, outcomes: list[Outcome]) -> str | None:
    rows, marks = [], []
    for outcome in outcomes:
        if found := outcome.ratio:
            target = outcome.target
            name = target.workload + QUALIFIERS[target.metric].replace(" per operation", "")
            label = f"{name} / {outcome.other}{' (less is better)' * target.at_most}"
            rows.append((label, found, MET if outcome.meets(found.median) else MISSED))
            marks.append(target.bound)
    axis = "ratio, with its 95% interval; the black mark is the target"
    return dots(title, axis, rows, marks) if rows else None


def series_plot(results: Results, name: str, axis: str) -> str | None:
    trials, workload = results.series(name, axis), results.workloads[name]
    scaled = {s for n, trial in trials.items() if n > 1 for s, c in trial.cells.items() if c.shown}
    unit, script = workload["unit"], canvas(900, 360)
    panels = {"span_rate": f"{unit}/s", "cpu_us": f"CPU, µs/{unit}", "peak_mib": "peak MiB"}
    script += f"set multiplot title {quoted(AXES[axis] + ': ' + workload['title'])}\n"
    script += f"set logscale x\nset xtics ({', '.join(map(str, trials))})\nset xlabel '{axis}'\n"
    script += f"set xrange [{min(trials, default=1) / 1.2}:{max(trials, default=1) * 1.2}]\n"
    script += "set grid y lt 1 lc '#eeeeee'\nset errorbars 0\n"
    script += "set tmargin at screen 0.8\nset bmargin at screen 0.3\n"
    script += "set key at screen 0.5, 0.13 center top horizontal maxcols 4\n"
    for place, (metric, label) in enumerate(panels.items()):
        curves, middles = [], []
        for index, system in enumerate(s for s in results.systems if s in scaled):
            cells = {n: trial.cells[system] for n, trial in trials.items() if system in trial.cells}
            points = [[n, *span(e)] for n, cell in cells.items() if (e := cell.estimate(metric))]
            if points := [point for point in points if point[1] > 0]:
                middles += [point[1] for point in points]
                script += data(f"c{index}", points)
                title = quoted(f"{system} ({results.systems[system]['consistency']})")
                style = f"pt 7 ps 0.5 lw 2 lc rgb {COLOURS.get(system, 0)}"
                curves.append(f"$c{index} with yerrorlines {style} title {title}")
        if curves:
            script += f"set lmargin at screen {place / 3 + 0.05}\nset title {quoted(label)}\n"
            script += logarithmic("y", middles, 1.6)
            script += f"set rmargin at screen {place / 3 + 0.31}\n"
            script += f"plot {', '.join(curves)}\nunset key\n"
    return script + "unset multiplot\n" if scaled else None


def scripts(results: Results) -> Iterator[tuple[str, str | None]]:
    main = [judge(results, target) for target in TARGETS]
    alone = [judge(results, fuse_target(name)) for name in results.workloads]
    yield "targets", targets_plot(results, "Danaus (exclusive) and its targets", main)
    yield "targets-fuse", targets_plot(results, "Danaus by FUSE alone (exclusive)", alone)
    for trial in results.trials:
        if trial.single:
            yield trial.workload, trial_plot(results, trial)
    for name in results.workloads:
        for axis in AXES:
            yield f"{name}-{axis}", series_plot(results, name, axis)


def compact(svg: str) -> str:
    """Drops the layout's white space, and the empty groups of which gnuplot writes many."""
    svg = re.sub(r">\s+<", "><", re.sub(r"\s+", " ", svg))
    return re.sub(r"<g [^>]*></g>", "", svg).strip() + "\n"


def draw(results: Results, folder: Path) -> None:
    for name, script in scripts(results):
        if script:
            done = subprocess.run(["gnuplot", "-d"], input=script.encode(), capture_output=True)
            if done.returncode:
                raise Failure(f"gnuplot failed on {name}:\n{done.stderr.decode().rstrip()}")
            (folder / f"{Path(name).name}.svg").write_text(compact(done.stdout.decode()), "utf-8")
