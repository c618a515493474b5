"""The `kiln` command."""

import signal
import sys

from kiln._kiln import run_command


def main() -> int:
    # Python's own handlers would not run until the command had ended.
    for name in ("SIGINT", "SIGPIPE"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    return run_command(["kiln", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
