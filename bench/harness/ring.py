"""Round trips over the rings alone, with no filesystem behind them."""

import argparse

from harness import testbed


def add_options(_parser: argparse.ArgumentParser) -> None:
    """The common options suffice."""


def run(options: argparse.Namespace) -> None:
    testbed.build(options.build, ["bench-ring"])
    program = options.build / "bench/bench-ring"
    print(testbed.command(program, options.seconds, timeout_s=None), end="")
