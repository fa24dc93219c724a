"""The whole evaluation: every workload on every system, scaled out and up, against the targets."""

from .command import add_options, run

__all__ = ["add_options", "run"]
