"""Makes one file call for each line of its input, and prints the result or the error's name.

Its argument is the libdanaus to call; without one it calls the C library.
"""

import ctypes
import errno
import fcntl
import os
import signal
import struct
import sys
import threading

LIBRARY = ctypes.CDLL(sys.argv[1] if sys.argv[1:] else None, use_errno=True)
PREFIX = "danaus_" if sys.argv[1:] else ""

FLOCK_FORMAT = "hhqqi4x"
TYPES = {"read": fcntl.F_RDLCK, "write": fcntl.F_WRLCK, "unlock": fcntl.F_UNLCK}
OPERATIONS = {"read": fcntl.LOCK_SH, "write": fcntl.LOCK_EX, "unlock": fcntl.LOCK_UN}
COMMANDS = {
    "posix": {"try": fcntl.F_SETLK, "wait": fcntl.F_SETLKW, "test": fcntl.F_GETLK},
    "ofd": {"try": fcntl.F_OFD_SETLK, "wait": fcntl.F_OFD_SETLKW, "test": fcntl.F_OFD_GETLK},
}


def call(name: str, *arguments: object) -> str:
    result = getattr(LIBRARY, PREFIX + name)(*arguments)
    return (
        errno.errorcode[ctypes.get_errno()].replace("DEADLOCK", "DEADLK")
        if result < 0
        else str(result)
    )


def lock(
    how: str, kind: str, mode: str, fd: int, start: int = 0, size: int = 0, whence: int = 0
) -> str:
    if kind == "flock":
        return call("flock", fd, OPERATIONS[mode] | (fcntl.LOCK_NB if how == "try" else 0))
    given = ctypes.create_string_buffer(
        struct.pack(FLOCK_FORMAT, TYPES[mode], whence, start, size, 0)
    )
    result = call("fcntl", fd, COMMANDS[kind][how], given)
    if how != "test" or result != "0":
        return result
    found, _, start, size, pid = struct.unpack_from(FLOCK_FORMAT, given)
    name = next(name for name, value in TYPES.items() if value == found)
    return "free" if name == "unlock" else f"{name} {start} {size} {pid}"


def crowd(path: str, count: int) -> None:
    """Each of count threads takes the file's flock once."""

    def take() -> None:
        fd = int(call("open", os.fsencode(path), os.O_RDONLY))
        results.append(lock("wait", "flock", "write", fd) + call("close", fd))

    results: list[str] = []
    threads = [threading.Thread(target=take) for _ in range(count)]
    for thread in threads:
        thread.start()
    print("started")
    for thread in threads:
        thread.join()
    print(results.count("00"))


def contend(kind: str, fd: int, room: str, stop: str) -> None:
    """Two that held the lock at once would meet in the room."""
    print("started")
    while not os.path.exists(stop):
        assert lock("wait", kind, "write", fd) == "0"
        os.mkdir(room)
        os.sched_yield()
        os.rmdir(room)
        assert lock("try", kind, "unlock", fd) == "0"
    print("stopped")


def increment(kind: str, fd: int) -> None:
    """Prints the number that was in the file."""
    text, start = ctypes.create_string_buffer(10), ctypes.c_long(0)
    assert lock("wait", kind, "write", fd) == "0"
    assert call("pread", fd, text, ctypes.c_size_t(10), start) == "10"
    assert call("pwrite", fd, b"%010d" % (int(text.raw) + 1), ctypes.c_size_t(10), start) == "10"
    assert lock("try", kind, "unlock", fd) == "0"
    print(int(text.raw))


def fork() -> None:
    """The child takes over the input, until it is told to exit."""
    if child := os.fork():
        os.waitpid(child, 0)
    print(os.getpid())


def obey(verb: str, *words: str) -> None:
    if verb in ("try", "wait", "test"):
        if verb == "wait":
            print("asking")
        print(lock(verb, words[0], words[1], *map(int, words[2:])))
    elif verb == "open":
        print(call("open", os.fsencode(words[0]), int(words[1])))
    elif verb == "write":
        print(call("write", int(words[0]), b"x", ctypes.c_size_t(1)))
    elif verb == "crowd":
        crowd(words[0], int(words[1]))
    elif verb == "contend":
        contend(words[0], int(words[1]), *words[2:])
    elif verb == "increment":
        increment(words[0], int(words[1]))
    elif verb == "fork":
        fork()
    elif verb == "exit":
        os._exit(0)
    else:
        print(call(verb, *(ctypes.c_long(int(word)) for word in words)))


signal.signal(signal.SIGUSR1, lambda *_: None)
signal.signal(signal.SIGUSR2, lambda *_: None)
signal.siginterrupt(signal.SIGUSR2, False)
for line in sys.stdin:
    obey(*line.split())
