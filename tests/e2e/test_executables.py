"""Writing a program and running it exclude each other, whichever path each side takes."""

import itertools
import shutil

from harness import Pool

SHELLS = {
    "preloaded": ("bash", "-c"),
    "plain": ("env", "-u", "LD_PRELOAD", "bash", "-c"),
    "static": ("busybox", "sh", "-c"),
}


def test_a_program_is_never_both_running_and_open_for_writing(dir_pool: Pool) -> None:
    tree = dir_pool.backend.put("tree", {"empty": ""})
    mixes = list(itertools.product(SHELLS, repeat=2))
    for writer, runner in mixes:
        shutil.copy("/bin/cat", tree / f"{writer}-{runner}")
    point = dir_pool.mount("--path", "/tree", "--consistency", "exclusive")

    for writer, runner in mixes:
        name = f"./{writer}-{runner}"
        writing = dir_pool.start(*SHELLS[writer], f"exec 3>>{name}; echo; read -r", cwd=point)
        writing.hear()
        refused = dir_pool.run(*SHELLS[runner], f"{name} empty", cwd=point, check=False)
        writing.finish(check=False)
        running = dir_pool.start(*SHELLS[runner], name, cwd=point)
        running.say("up")
        assert running.hear() == "up", name
        denied = dir_pool.run(*SHELLS[writer], f"echo >{name}", cwd=point, check=False)
        running.finish()

        assert "Text file busy" in refused.stderr and "Text file busy" in denied.stderr, name
