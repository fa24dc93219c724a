"""What the end-to-end tests are written with. conftest.py offers it as fixtures."""

from harness.backend import Backend, Cluster, Disk
from harness.host import BUILD, SOURCE, mounts_under, wait_until
from harness.load import Load
from harness.namespace import Namespace
from harness.pool import Pool, Union
from harness.site import AS_NOBODY, PYTHON, Program, Site

__all__ = [
    "AS_NOBODY",
    "BUILD",
    "PYTHON",
    "SOURCE",
    "Backend",
    "Cluster",
    "Disk",
    "Load",
    "Namespace",
    "Pool",
    "Program",
    "Site",
    "Union",
    "mounts_under",
    "wait_until",
]
