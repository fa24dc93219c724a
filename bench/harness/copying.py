"""The front driver's copy routine, beside the C library's and the other ways to copy."""

import argparse

from harness import testbed


def add_options(_parser: argparse.ArgumentParser) -> None:
    """The common options suffice; a sample is one row of the table."""


def run(options: argparse.Namespace) -> None:
    testbed.build(options.build, ["bench-copy"])
    program = options.build / "bench/bench-copy"
    print(testbed.command(program, options.seconds, timeout_s=None), end="")
