"""Which folder may include which."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

SUPPORT = ["runtime/support/", "3rdparty/"]
CORE = [*SUPPORT, "runtime/types/", "runtime/target/", "runtime/abi/"]  # all that the compiler knows of the runtime
RUNTIME = ["runtime/", "3rdparty/"]
TILE_IR = [*CORE, "compiler/ir/", "compiler/analysis/", "compiler/passes/", "compiler/gradient/", "compiler/schedule.h"]
BACK_END = [*TILE_IR, "compiler/explanation.h"]
THREAD_IR = [*TILE_IR, "compiler/gpu/thread_ir/thread_ir.h", "compiler/gpu/thread_ir/verify.h"]
JIT = [*RUNTIME, "compiler/", "frontend/", "jit/"]
ALLOWED = {  # The longest match holds. A folder may also include itself, but for `compiler/` as a whole.
    "3rdparty/": [],
    "templates/": [],
    "examples/": ["example_kernels.h"],
    "examples/generate/": [path.name for path in ROOT.glob("examples/generate/*.h")],
    "runtime/support/": SUPPORT,
    "runtime/types/": SUPPORT,
    "runtime/target/": [*SUPPORT, "runtime/types/"],
    "runtime/abi/": CORE,
    "runtime/": RUNTIME,
    "compiler/": [*TILE_IR, "compiler/layout/"],
    "compiler/interpreter/": TILE_IR,
    "compiler/layout/": CORE,
    "compiler/cpu/": BACK_END,
    "compiler/gpu/": [*BACK_END, "compiler/layout/"],
    "compiler/gpu/toolchain/": CORE,
    # These two must not share the compiler's layouts and tables, which the simulator is there to check.
    "compiler/gpu/sim/": [*THREAD_IR, "templates/common/approximations.h"],
    "compiler/gpu/codegen/": THREAD_IR,
    "frontend/": TILE_IR,
    "jit/": JIT,
    "tools/": JIT,
    "python/": [
        *RUNTIME,
        "tools/command.h",
        *(f"tools/commands/{name}.h" for name in ("doctor", "loaded_kernel", "taped_kernel")),
    ],
}
CONFINED = {"llvm": "compiler/cpu/llvm/", "nanobind/": "python/", "hiredis/": "jit/cache/redis/"}
CONFINED |= {"zlib.h": "tools/", "CLI/": ("tools/", "examples/generate/")}
CONFINED |= dict.fromkeys(("windows.h", "unistd.h", "dlfcn.h", "sys/mman.h", "sys/stat.h"), "runtime/support/os/")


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
            own = [] if folder == "compiler/" else [folder]
            if bracket == '"' and not name.startswith((*own, *ALLOWED[folder])):
                wrong.append((file, name))
        self.assertEqual(wrong, [])

    def test_outside_headers_stay_in_their_folders(self):
        found = [
            (file, name, home) for file, _, name in includes() for key, home in CONFINED.items() if name.startswith(key)
        ]
        self.assertGreater(len(found), len(CONFINED))
        self.assertEqual([(file, name) for file, name, home in found if not file.startswith(home)], [])

    def test_lowering_names_no_unit_and_no_engine(self):
        files = list((ROOT / "compiler/gpu/lower").rglob("*.*"))
        self.assertGreater(len(files), 10)
        names = re.compile(r"wgmma|warp_?group|mfma|wmma|(?<![a-z])tma(?![a-z])", re.IGNORECASE)
        self.assertEqual([file.name for file in files if names.search(file.read_text())], [])
