"""Which folder may include which."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

RUNTIME = ["runtime/", "3rdparty/"]
TILE_IR = [*RUNTIME, "compiler/ir/", "compiler/passes/", "compiler/schedule.h"]
BACK_END = [*TILE_IR, "compiler/explanation.h"]
THREAD_IR = [*TILE_IR, "compiler/gpu/thread_ir.h", "compiler/gpu/verify/"]
FRONT_END = [
    *TILE_IR,
    "frontend/check/",
    "frontend/syntax/",
    "frontend/limits.h",
    "frontend/program.h",
    "frontend/scoped.h",
]
ALLOWED = {  # The longest match holds. A folder may also include itself.
    "3rdparty/": [],
    "templates/": [path.name for path in ROOT.glob("templates/*.h")],
    "examples/": ["example_kernels.h"],
    "runtime/": RUNTIME,
    "compiler/": [*TILE_IR, "compiler/layout/"],
    "compiler/layout/": RUNTIME,
    "compiler/vendor/": RUNTIME,
    "compiler/cpu/": BACK_END,
    "compiler/gpu/": [*BACK_END, "compiler/layout/"],
    # These two must not share the compiler's layouts and tables, which the simulator is there to check.
    "compiler/gpu/sim/": [*THREAD_IR, "templates/approximations.h"],
    "compiler/gpu/print/": THREAD_IR,
    "frontend/": FRONT_END,
    "frontend/jit/": [*RUNTIME, "compiler/", "frontend/"],
    "tools/": [*RUNTIME, "compiler/", "frontend/"],
    "python/": [*RUNTIME, "tools/command.h"],
}
CONFINED = {"llvm": "compiler/cpu/llvm/", "nanobind/": "python/", "CLI/": "tools/", "hiredis/": "frontend/jit/redis/"}
CONFINED |= dict.fromkeys(("windows.h", "unistd.h", "dlfcn.h", "sys/mman.h", "sys/stat.h"), "runtime/os/")


def includes():
    for top in {folder.split("/")[0] for folder in ALLOWED}:
        for path in (ROOT / top).rglob("*"):
            if path.suffix in (".h", ".cpp"):
                for bracket, name in re.findall(r'^#include (["<])([^">]+)', path.read_text(), re.MULTILINE):
                    yield path.relative_to(ROOT).as_posix(), bracket, name


class Layers(unittest.TestCase):
    def test_includes_run_one_way(self):
        wrong = []
        for file, bracket, name in includes():
            folder = max((folder for folder in ALLOWED if file.startswith(folder)), key=len)
            own = [] if folder in ("compiler/", "frontend/") else [folder]
            if bracket == '"' and not name.startswith((*own, *ALLOWED[folder])):
                wrong.append((file, name))
        self.assertEqual(wrong, [])

    def test_outside_headers_stay_in_their_folders(self):
        found = [
            (file, name, home) for file, _, name in includes() for key, home in CONFINED.items() if name.startswith(key)
        ]
        self.assertGreater(len(found), len(CONFINED))
        self.assertEqual([(file, name) for file, name, home in found if not file.startswith(home)], [])
