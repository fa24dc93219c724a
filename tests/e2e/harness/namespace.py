"""A mount namespace in which a test may install things, and use the paths that the manual does."""

from pathlib import Path

from harness.site import BASH, Program, Result, Site, Word

# What is written there goes to the site, and the host sees none of it.
ENTER = """
mount -t tmpfs changes "$1"
for top in etc usr var/lib/dpkg var/log var/cache; do
    mkdir -p "$1/$top/upper" "$1/$top/work"
    mount -t overlay -o "lowerdir=/$top,upperdir=$1/$top/upper,workdir=$1/$top/work" overlay "/$top"
done
mkdir -p /run/mount
for top in mnt srv run/mount; do mount -t tmpfs empty "/$top"; done
echo ready
read -r || true
"""


class Namespace:
    def __init__(self, site: Site) -> None:
        self.site, changes = site, site.mkdir()
        self._holder = site.start("unshare", "--mount", *BASH, ENTER, "enter", changes)
        assert self._holder.hear() == "ready"
        self.prefix = ("nsenter", f"--mount=/proc/{self._holder.process.pid}/ns/mnt")

    def start(self, script: str, *words: Word, cwd: Path | None = None) -> Program:
        script = f"cd '{cwd or self.site.dir}'\n{script}"
        return self.site.start(*self.prefix, *BASH, script, "script", *words)

    def run(self, script: str, *words: Word, check: bool = True, cwd: Path | None = None) -> Result:
        return self.start(script, *words, cwd=cwd).finish(check)

    def sh(self, script: str, *words: Word) -> str:
        return self.run(script, *words).stdout

    def pools_destroy(self) -> None:
        """Its pools' mounts are out of the site's sight."""
        for record in self.site.state.glob("pools/*/pool.json"):
            words = "pool", "destroy", "--force", record.parent.name
            self.site.run(*self.prefix, self.site.command, *words)

    def close(self) -> None:
        self.pools_destroy()
        self._holder.finish()
