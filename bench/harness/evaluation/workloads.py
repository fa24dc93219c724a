"""Every workload, in the order of a run: those that have a target of their own come first."""

from .jobs import Build, Get, OneFile, Put, Untar
from .lighttpd import Lighttpd
from .loops import Calls, Profile
from .work import Workload

ROCKSDB = ("db_bench",)

ALL: tuple[Workload, ...] = (
    # A sample outlasts the five seconds for which a change may wait in a cache.
    Profile(name="fileserver", title="Fileserver", weight=6, on_shared=True, scales_out=True),
    Profile(name="webserver", title="Webserver"),
    Profile(name="seqread", title="Seqread, cached", unit="MiB", scales_out=True),
    Calls(
        name="write-fsync",
        title="Seqwrite with fsync, in whole passes of 32 MiB",
        call="write-32m",
        unit="MiB",
        each=32,
        weight=1.5,
    ),
    Calls(
        name="cold-read",
        title="Cold sequential read",
        call="cold-1m",
        reads="cold",
        unit="MiB",
        weight=1.5,
        fresh=True,
    ),
    Put(
        name="rocksdb-put",
        title="RocksDB put",
        fresh=True,
        durable=True,
        scales_out=True,
        scales_up=True,
        needs=ROCKSDB,
    ),
    Get(
        name="rocksdb-get", title="RocksDB get, cached", cached=True, scales_up=True, needs=ROCKSDB
    ),
    Untar(name="untar", title="untar", unit="file", fresh=True, durable=True),
    Calls(name="create", title="create + write + close + unlink", call="create"),
    Calls(name="pread", title="pread 4K, warm", call="pread-4k", reads="warm", weight=0.5),
    Calls(name="stat", title="stat", call="stat", reads="warm", weight=0.5),
    Calls(name="open", title="open + read + close", call="open", reads="warm", weight=0.5),
    Calls(name="pwrite", title="pwrite 4K", call="pwrite-4k", weight=0.5),
    Profile(name="seqwrite", title="Seqwrite", unit="MiB", weight=1.5, scales_out=True),
    Calls(
        name="cold-random",
        title="Cold random read, 4K",
        call="cold-4k",
        reads="cold",
        weight=0.5,
        fresh=True,
    ),
    Get(
        name="rocksdb-get-uncached",
        title="RocksDB get, out of core",
        cached=False,
        scales_out=True,
        needs=ROCKSDB,
    ),
    Build(name="build", title="Building a source tree", unit="source", needs=("make", "gcc", "ar")),
    Lighttpd(
        name="lighttpd",
        title="Lighttpd start-up",
        unit="clone",
        unions_only=True,
        scales_up=True,
        needs=("lighttpd", "runc"),
    ),
    OneFile(name="fileappend", title="Fileappend", action="append", unit="clone", durable=True),
    OneFile(name="fileread", title="Fileread", action="read", unit="clone"),
)
WORKLOADS = {workload.name: workload for workload in ALL}
