"""Runs a script or a module with the drop-ins installed, as they then are in every Python that it starts."""

import os
import runpy
import sys
from pathlib import Path

from kiln.dropins import install

USAGE = "usage: python -m kiln.dropins (SCRIPT | -m MODULE) [ARGUMENTS]"


def main(words: list[str]) -> int:
    if words[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\n{__doc__}")
        return 0
    is_module = words[:1] == ["-m"]
    sys.argv = words[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(USAGE, file=sys.stderr)
        return 2
    program = sys.argv[0]
    if not is_module and not os.path.exists(program):
        print(f"kiln.dropins: there is no file {program}", file=sys.stderr)
        return 2

    install()
    startup = str(Path(__file__).with_name("_startup"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            sys.path[0] = str(Path(program).resolve().parent)  # where `-m` has put the working directory
        runpy.run_path(os.path.abspath(program), run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
