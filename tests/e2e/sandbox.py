"""usage: sandbox.py RULE... -- COMMAND...

Starts a preloaded program under rules that the preload library has not seen being made. Run it with
the library's path in $PRELOAD, and not in $LD_PRELOAD.

  fail:NUMBER[:ARGUMENT:BITS]  that system call gives ENOLINK [if the argument has any of the bits]
  kill:NUMBER                  that system call kills the process
  landlock                     no file can be removed
"""

import ctypes
import errno
import os
import struct
import sys

LOAD, IF_EQUAL, IF_ANY_BITS, RETURN = 0x20, 0x15, 0x45, 0x06
ACTIONS = {"fail": 0x50000 | errno.ENOLINK, "kill": 0x80000000, "allow": 0x7FFF0000}

libc = ctypes.CDLL(None)


def filter_calls(action: str, number: int, argument: int = 0, bits: int = 0) -> None:
    on_argument = [(LOAD, 0, 0, 16 + 8 * argument), (IF_ANY_BITS, 0, 1, bits)] if bits else []
    steps = [(LOAD, 0, 0, 0), (IF_EQUAL, 0, len(on_argument) + 1, number), *on_argument]
    steps += [(RETURN, 0, 0, ACTIONS[action]), (RETURN, 0, 0, ACTIONS["allow"])]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def forbid_removal() -> None:
    rules = libc.syscall(444, struct.pack("Q", 1 << 5), 8, 0)
    assert libc.syscall(446, rules, 0) == 0


def main() -> None:
    end = sys.argv.index("--")
    for kind, *numbers in (rule.split(":") for rule in sys.argv[1:end]):
        if kind == "landlock":
            forbid_removal()
        else:
            filter_calls(kind, *map(int, numbers))
    os.environ["LD_PRELOAD"] = os.environ["PRELOAD"]
    os.execvp(sys.argv[end + 1], sys.argv[end + 1 :])


if __name__ == "__main__":
    main()
