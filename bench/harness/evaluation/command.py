"""The evaluation's options, the order of its trials, and the writing of its results."""

import argparse
import os
import platform
import re
import shlex
import shutil
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from .. import filebench
from ..testbed import (
    Failure,
    add_comparison_options,
    build,
    count,
    cpu_set,
    duration,
    existing_file,
    packages_install,
    say,
    scratch_check,
    testbed,
)
from . import costs, meter, plots, tables
from .contest import Contest
from .plan import BRIEF, FULL, PAPER, QUICK, Plan
from .results import Results, Trial, cause
from .store import Store
from .systems import SYSTEMS, Client, System
from .work import Context
from .workloads import WORKLOADS

PARTS = ("single", "scale-out", "scale-up", "costs")


def add_options(parser: argparse.ArgumentParser) -> None:
    def choice(flag: str, names: Iterable[str]) -> None:
        listed = list(names)
        text = f"only these, of: {', '.join(listed)}"
        parser.add_argument(
            flag, nargs="+", choices=listed, default=listed, metavar="NAME", help=text
        )

    add_comparison_options(parser)
    filebench.add_options(parser)
    parser.set_defaults(seconds=None, repeats=None, plan=FULL)
    plans = parser.add_mutually_exclusive_group()
    for plan, text in (QUICK, "small and short"), (BRIEF, "full sizes"):
        text += f": {plan.repeats} samples of {plan.seconds:g} s of what the targets compare"
        plans.add_argument(
            f"--{plan.name}", dest="plan", action="store_const", const=plan, help=text
        )
    choice("--workloads", WORKLOADS)
    choice("--systems", SYSTEMS)
    choice("--parts", PARTS)
    add = parser.add_argument
    add("--pools", nargs="+", type=count, metavar="N", help="the points of scale-out")
    add("--clones", nargs="+", type=count, metavar="N", help="the points of scale-up")
    add("--shrink", type=count, default=1, metavar="N", help="divide the sizes by this, to try out")
    add(
        "--cpus",
        type=cpu_set,
        metavar="LIST",
        help="the systems' cores (default: all that are free)",
    )
    add("--cgroup-parent", metavar="NAME", help="for the systems' cgroups (default: our own)")
    add(
        "--limit",
        type=duration,
        metavar="S",
        help="kill a system whose set-up or sample takes this",
    )
    add("--minutes", type=duration, help="start no further trial after this long")
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="for the results (default: new, in the build folder)",
    )
    add(
        "--render",
        type=existing_file,
        metavar="FILE",
        help="measure nothing: show this results.json",
    )


def plan_make(options: argparse.Namespace) -> Plan:
    plan: Plan = options.plan
    return replace(
        plan,
        seconds=options.seconds or plan.seconds,
        repeats=options.repeats or plan.repeats,
        limit_s=options.limit or plan.limit_s,
        pools=tuple(sorted(set(options.pools or plan.pools))),
        clones=tuple(sorted(set(options.clones or plan.clones))),
        sizes=(PAPER if options.scale == "paper" else plan.sizes).shrunk(options.shrink),
    )


def trials_list(options: argparse.Namespace, plan: Plan) -> list[Trial]:
    """A series's first point is the single trial."""
    chosen = [workload for workload in WORKLOADS.values() if workload.name in options.workloads]
    pools = plan.pools if "scale-out" in options.parts else ()
    clones = plan.clones if "scale-up" in options.parts else ()
    trials = [Trial(w.name) for w in chosen if "single" in options.parts]
    trials += [Trial(w.name, clones=n) for w in chosen if w.scales_up for n in clones]
    trials += [Trial(w.name, pools=n) for w in chosen if w.scales_out for n in pools]
    unique = {(trial.workload, trial.pools, trial.clones): trial for trial in trials}
    systems = [SYSTEMS[name] for name in options.systems]
    return [
        trial
        for trial in unique.values()
        if any(WORKLOADS[trial.workload].suits(system, trial.clones) for system in systems)
    ]


def run_describe(options: argparse.Namespace, plan: Plan) -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "command": shlex.join(["bench/run", *sys.argv[1:]]),
        "date": time.strftime("%Y-%m-%d", time.gmtime()),
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "kernel": platform.release(),
        "cluster": "a running one" if options.ceph_conf else "a throwaway one, on this host",
        "runner": filebench.Runner.choose(options).name,
        "plan": asdict(plan),
        "took_s": 0,
        "complete": False,
    }


def results_begin(options: argparse.Namespace, plan: Plan, trials: list[Trial]) -> Results:
    systems = {
        name: {
            "title": system.title,
            "consistency": system.consistency,
            "peer": system.is_peer,
            "obstacle": system.obstacle(options.scratch),
        }
        for name, system in SYSTEMS.items()
        if name in options.systems
    }
    chosen = (WORKLOADS[trial.workload] for trial in trials)
    workloads = {each.name: {"title": each.title, "unit": each.unit} for each in chosen}
    return Results(run_describe(options, plan), systems, workloads)


class Evaluation:
    def __init__(self, options: argparse.Namespace, plan: Plan, results: Results, to: Path) -> None:
        self.options, self.plan, self.results, self.output = options, plan, results, to
        self.systems = [SYSTEMS[name] for name, s in results.systems.items() if not s["obstacle"]]
        self.began = time.monotonic()

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.began

    def save(self) -> None:
        self.results.run["took_s"] = self.elapsed_s
        self.results.save(self.output / "results.json")

    def field(self, trial: Trial) -> list[System]:
        """In a selective plan's series: Danaus, and the peer that did best with one clone."""
        workload = WORKLOADS[trial.workload]
        systems = [system for system in self.systems if workload.suits(system, trial.clones)]
        single = self.results.single(trial.workload)
        if trial.single or not self.plan.selective or not single:
            return systems
        among = {s.name: single.cells[s.name] for s in systems if s.name in single.cells}
        kept = {"danaus", self.results.best_peer(replace(single, cells=among))}
        return [system for system in systems if system.name in kept] or systems

    def trial_run(self, context: Context, trial: Trial) -> None:
        workload, began = WORKLOADS[trial.workload], time.monotonic()
        systems = self.field(trial)
        self.results.trials.append(trial)
        try:
            if missing := [program for program in workload.needs if not shutil.which(program)]:
                raise Failure(f"{missing[0]} is not installed")
            context.store.ready(workload.dataset(context))
            Contest(context, trial, workload, systems, self.save).run()
        except Exception as failure:
            trial.failure = cause(failure)
            say(f"  failed: {trial.failure}")
        finally:
            trial.took_s = time.monotonic() - began
            self.save()

    def in_time(self, step: str) -> bool:
        minutes = self.options.minutes
        if minutes and self.results.trials and self.elapsed_s > 60 * minutes:
            say(f"out of time before {step}")
            return False
        say(f"{int(self.elapsed_s // 60)}:{int(self.elapsed_s % 60):02} {step}")
        return True

    def costs_run(self, context: Context) -> None:
        for system in self.systems:
            named = len(self.options.systems) < len(SYSTEMS)
            brief = named or system.name in ("danaus", "FP/FP", "fuse-overlayfs")
            if system.union and (brief or not self.plan.selective):
                self.results.costs[system.name] = costs.measure(context, system)
                self.save()

    def run(self, trials: list[Trial]) -> None:
        with testbed(self.options) as bed:
            store = Store(bed, any(system.client is not Client.LOCAL for system in self.systems))
            context = Context(self.options, self.plan, store)
            if "costs" in self.options.parts and self.in_time("the costs of a pool and a clone"):
                self.costs_run(context)
            for number, trial in enumerate(trials, 1):
                scale = f", {trial.pools} pools" * (trial.pools > 1)
                scale += f", {trial.clones} clones" * (trial.clones > 1)
                if not self.in_time(f"[{number}/{len(trials)}] {trial.workload}{scale}"):
                    return
                self.trial_run(context, trial)
            self.results.run["complete"] = True


def render(results: Results, output: Path, as_json: bool) -> None:
    report = tables.report(results)
    (output / "results.md").write_text(report, "utf-8")
    print(results.to_json() if as_json else report, end="", flush=True)
    if not shutil.which("gnuplot"):
        raise Failure("there are no plots without gnuplot; install it, and use --render")
    plots.draw(results, output)
    say(f"the tables, plots and JSON are in {output}")


def run(options: argparse.Namespace) -> None:
    if options.render:
        results, output = Results.load(options.render), options.output or options.render.parent
        output.mkdir(parents=True, exist_ok=True)
        render(results, output, options.json)
        return
    plan = plan_make(options)
    trials = trials_list(options, plan)
    if not trials and "costs" not in options.parts:
        raise Failure("none of these workloads has such a part on any of these systems")
    output = options.output or options.build / time.strftime("evaluation-%Y%m%d-%H%M%S")
    if (output / "results.json").exists():
        raise Failure(f"{output} has the results of another run; name another --output")
    scratch_check(options.scratch, ext4=False)
    meter.homes(options.cgroup_parent)
    packages_install("evaluation")
    results = results_begin(options, plan, trials)
    evaluation = Evaluation(options, plan, results, output)
    if not evaluation.systems:
        reasons = (f"{name}: {system['obstacle']}" for name, system in results.systems.items())
        raise Failure(f"none of these systems can run here. {'. '.join(reasons)}")
    build(options.build, [])
    output.mkdir(parents=True, exist_ok=True)
    try:
        evaluation.run(trials)
    finally:
        if results.trials or results.costs:
            evaluation.save()
            render(results, output, options.json)
    if results.failed:
        raise Failure("some figures are missing; the tables say why")
