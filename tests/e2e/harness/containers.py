"""A pool's containers, driven through the danaus command as a user would."""

import dataclasses
from pathlib import Path
from typing import Any

from harness.host import process_field, wait_until
from harness.pool import Pool
from harness.site import Program, Result, Word

# Says when it is ready, ends on SIGTERM at once, and otherwise waits.
IDLE = "trap 'echo stopping; exit 3' TERM; echo ready; sleep 1000 & wait"


@dataclasses.dataclass
class Containers:
    pool: Pool
    image: str

    def danaus(self, verb: str, *words: Word, **options: Any) -> Result:
        return self.pool.site.danaus(verb, self.pool.name, *words, **options)

    def start(self, *words: Word, **options: Any) -> Program:
        """`danaus run`, in the background."""
        site = self.pool.site
        return site.start(site.command, "run", self.pool.name, self.image, *words, **options)

    def run(self, *words: Word, check: bool = True, **options: Any) -> Result:
        return self.start(*words, **options).finish(check)

    def sh(self, script: str, *flags: Word) -> str:
        """In a container that is removed again."""
        return self.run("--rm", *flags, "--", "sh", "-ec", script).stdout

    def idle(self, name: str, *flags: Word, before: str = ":") -> None:
        """Returns once a detached container has run a script, and is waiting."""
        self.run("-d", "--name", name, *flags, "--", "sh", "-ec", f"{before}; {IDLE}")
        self.await_ready(name)

    def await_ready(self, name: str, times: int = 1) -> None:
        def ready() -> bool:
            running = self.ps()[name]["state"] == "running"
            logs = self.danaus("logs", name)
            assert running, logs
            return logs.stdout.count("ready\n") >= times

        wait_until(ready, f"{name} is ready")

    def exec(self, name: str, script: str, *flags: Word, check: bool = True) -> Result:
        words = ("--container", name, *flags, "--", "sh", "-ec", script)
        return self.danaus("exec", *words, check=check)

    def ps(self) -> dict[str, Any]:
        return {row["name"]: row for row in self.pool.site.report("ps", self.pool.name)}

    def states(self) -> dict[str, str]:
        return {name: row["state"] for name, row in self.ps().items()}

    def pid(self, name: str) -> int:
        return int(self.ps()[name]["pid"])

    def monitor_pid(self, name: str) -> int:
        return int(process_field(self.pid(name), "PPid"))

    def home(self, name: str) -> Path:
        """Its directory in the backend."""
        return self.pool.backend.root / ".danaus/containers" / name

    def refused(self, status: int, pattern: str, verb: str, *words: Word) -> None:
        before = self.ps()
        self.pool.site.refused(status, pattern, verb, self.pool.name, *words)
        assert self.ps() == before
