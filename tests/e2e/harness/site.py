"""One test's own Danaus: private state and runtime directories, and all that it starts.

Every process of a site inherits a mark in its environment. That is how the site finds its own,
daemons included, and never another's.
"""

import contextlib
import json
import os
import re
import secrets
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import host
from harness.backend import Cluster

Word = str | Path | int
Result = subprocess.CompletedProcess[str]

BASH = ("bash", "-euo", "pipefail", "-c")
PYTHON = ("/usr/bin/python3", "-I", "-u", "-c")
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")

# The promise to users, and so not a measure of this machine's speed.
REFUSAL_LIMIT_S = 15
# Marks the processes of one refused command.
REFUSED = "DANAUS_TEST_REFUSED"


class Program:
    """A program in the background, which a test steps through by lines of text."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def say(self, line: str = "") -> None:
        assert self.process.stdin
        print(line, file=self.process.stdin, flush=True)

    def hear(self) -> str:
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line, f"it ended early: {self.finish(check=False)}"
        return line.rstrip("\n")

    def has_spoken(self, timeout_s: float = 0) -> bool:
        return bool(select.select([self.process.stdout], [], [], timeout_s)[0])

    def is_stuck_at(self, line: str) -> bool:
        """Says the line. If the answer takes more than a moment, that is left to be heard."""
        self.say(line)
        return not (self.has_spoken(0.5) and self.hear())

    def finish(self, check: bool = True) -> Result:
        """Closes its input, and waits."""
        out, err = self.process.communicate()
        result = Result(self.process.args, self.process.returncode, out, err)
        assert not check or result.returncode == 0, (
            f"{result.args} gave status {result.returncode}\n{out[-2000:]}\n{err[-2000:]}"
        )
        return result


class Site:
    def __init__(self) -> None:
        self.name = f"t{secrets.token_hex(4)}"  # its pools' names begin so
        self.dir = Path(tempfile.mkdtemp(prefix=f"danaus-{self.name}-")).resolve()
        self.dir.chmod(0o755)
        self.command = host.BUILD / "bin/danaus"
        self.env = {name: value for name, value in os.environ.items() if name != "DANAUS_SOCKET"}
        self.env.update(LC_ALL="C", DANAUS_TEST_SITE=self.name)
        self.move(self.dir / "state", self.dir / "run")
        self.own_mounts: list[Path] = []  # the test's, to unmount after the pools have gone
        self.cluster: Cluster | None = None
        self.killed_a_pool = False  # and so left a session there
        self._programs: list[Program] = []
        self._daemons: set[int] = set()

    def move(self, state: Path, runtime: Path) -> None:
        self.state, self.runtime = state, runtime
        self.env.update(DANAUS_STATE_DIR=str(state), DANAUS_RUNTIME_DIR=str(runtime))

    def mkdir(self, name: str = "") -> Path:
        path = self.dir / (name or f"d{secrets.token_hex(3)}")
        path.mkdir(parents=True)
        return path

    def install(self, prefix: str) -> None:
        """Uses a copy of the build from now on, which every user can reach."""
        for name in ("bin", "lib", "libexec"):
            shutil.copytree(host.BUILD / name, self.dir / prefix / name, symlinks=True)
        self.run("chmod", "-R", "a+rX", self.dir / prefix)
        self.command = self.dir / prefix / "bin/danaus"

    def start(
        self, *words: Word, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> Program:
        process = subprocess.Popen(
            [str(word) for word in words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd or self.dir,
            env={**self.env, **(env or {})},
            errors="surrogateescape",
        )
        self._programs.append(Program(process))
        return self._programs[-1]

    def run(self, *words: Word, check: bool = True, **options: Any) -> Result:
        return self.start(*words, **options).finish(check)

    def sh(self, script: str, cwd: Path | None = None) -> str:
        """Outside any pool, and so through FUSE. Returns its output."""
        return self.run(*BASH, script, cwd=cwd).stdout

    def danaus(self, *words: Word, **options: Any) -> Result:
        return self.run(self.command, *words, **options)

    def report(self, *words: Word) -> Any:
        return json.loads(self.danaus(*words, "--json").stdout)

    def refused(
        self, status: int, pattern: str, *words: Word, through: tuple[Word, ...] = ()
    ) -> None:
        """Checks that danaus fails in time, with one line that matches, and changes nothing.

        Of processes, it must end no supervisor or service, and leave none of its own. The rest,
        such as a dead service's helper, come and go in their own time.
        """
        daemons, before, mark = self._pool_daemons(), self._objects(), secrets.token_hex(4)
        started = time.monotonic()
        result = self.run(*through, self.command, *words, check=False, env={REFUSED: mark})
        assert time.monotonic() - started < REFUSAL_LIMIT_S, result
        assert (result.returncode, result.stdout) == (status, ""), result
        assert re.fullmatch(r"danaus: [^\n]*\n", result.stderr), result
        assert re.search(pattern, result.stderr), result
        assert all(map(host.is_alive, daemons))
        assert self._objects() == before
        host.wait_until(lambda: not host.processes_with(f"{REFUSED}={mark}"), "it leaves nobody", 5)

    def processes(self) -> dict[int, str]:
        found = host.processes_with(f"DANAUS_TEST_SITE={self.name}")
        self._daemons.update(pid for pid, line in found.items() if line.startswith("danaus-"))
        return found

    def _pool_daemons(self) -> set[int]:
        found = self.processes()
        supervisors = {pid for pid, line in found.items() if line.startswith("danaus-supervisor")}
        return supervisors | {
            pid
            for pid in found
            if host.process_field(pid, "Name") == "danaus-service"
            and int(host.process_field(pid, "PPid") or 0) in supervisors
        }

    def traces(self) -> set[str]:
        """Everything that pools leave on a host, apart from their backends' data."""
        # A helper that has been sent SIGKILL may not have had a core yet.
        deadline = time.monotonic() + 5
        while any(map(host.is_doomed, self.processes())) and time.monotonic() < deadline:
            time.sleep(0.02)
        return {f"process {pid} {line}" for pid, line in self.processes().items()} | self._objects()

    def _objects(self) -> set[str]:
        files = [*self.state.glob("pools/*"), *self.state.glob("pools/*/mounts/*")]
        files += self.runtime.glob("*")
        return {
            *(f"mount {mount.point}" for mount in host.mounts_under(self.dir)),
            *(f"cgroup {path}" for path in host.cgroups_named(f"danaus-{self.name}")),
            *(f"segment {shmid}" for shmid in host.segments_made_by(self._daemons)),
            *(f"file {path}" for path in files),
        }

    def logs(self) -> str:
        return "".join(log.read_text(errors="replace") for log in self.state.glob("pools/*/log"))

    def kill_everything(self) -> None:
        """Frees whoever waits for this site, however stuck it is. Any thread may call."""
        self.killed_a_pool = True
        while pids := self.processes():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            host.cut_mounts_under(self.dir)
            time.sleep(0.05)
        host.cut_mounts_under(self.dir)

    def _pools_destroy(self, *flags: str) -> list[str]:
        pools = [path.parent.name for path in self.state.glob("pools/*/pool.json")]
        results = [self.danaus("pool", "destroy", name, *flags, check=False) for name in pools]
        return [result.stderr for result in results if result.returncode]

    def close(self) -> None:
        """Destroys the remaining pools. It is a failure if that is refused, or leaves anything."""
        logs, complaints = self.logs(), ["the clean-up did not finish"]
        print(logs)
        try:
            for program in self._programs:
                if program.process.returncode is None:
                    program.process.kill()
                    program.process.wait()
            refusals = self._pools_destroy()
            for point in self.own_mounts:
                self.run("umount", "--lazy", point)
            # The children of a killed program end only once they notice.
            deadline = time.monotonic() + 10
            while (traces := self.traces()) and time.monotonic() < deadline:
                time.sleep(0.02)
            complaints = refusals + sorted(traces)
        finally:
            if complaints:
                self.kill_everything()
                self._pools_destroy("--force")
            subprocess.run(["rm", "-rf", "--one-file-system", self.dir], check=True)
        assert not complaints
        crash = re.search(r"service \d+ ended: (?!Killed).*", logs)
        assert not crash, crash
