"""Holds the library's hot loops on AMD, and its use of registers, as `./dev table` prints them."""

import subprocess
import sys
from pathlib import Path

from harness import KILN, CommandTest

TABLE = Path(__file__).resolve().parents[2] / "benchmarks/static/table.py"

# VALU and LDS instructions for each product in Triton 3.6's code, counted the same way.
TRITON = {
    "gemm T=f16": {"gfx942": (0.62, 0.44), "gfx1100": (0.78, 5.25), "gfx1201": (0.78, 2.75)},
    "gemm T=bf16 B=unit0": {"gfx942": (0.42, 0.38), "gfx1100": (0.78, 1.75), "gfx1201": (0.78, 1.0)},
    "attention D=128 T=f16": {"gfx942": (3.58, 0.36), "gfx1100": (6.25, 9.12), "gfx1201": (5.44, 4.62)},
}


class Table(CommandTest):
    def rows(self, cases, *targets):
        for target in targets:
            self.require_compiler(target)
        command = [sys.executable, "-B", TABLE, KILN, *targets, "--only", f"^({cases}) "]
        rows = [line.split() for line in subprocess.check_output(command, env=self.env, text=True).splitlines()[1:]]
        self.assertEqual(len(rows), len(targets) * len(cases.split("|")))
        for row in rows:
            self.assertEqual(row[2], "0", f"spills: {row}")
        return rows

    def test_hot_loops_on_amd_do_at_most_half_as_much_again_as_tritons(self):
        for case, peers in TRITON.items():
            for row in self.rows(case, *peers):
                self.require(row[4][0].isdigit(), "llvm-objdump")
                for own, peer in zip(row[4:6], peers[row[0]], strict=True):
                    self.assertLessEqual(float(own), 1.5 * peer, row)

    def test_the_hungriest_kernels_do_not_spill(self):
        self.rows("attention D=64|decode_attention|selective_scan", "sm_61", "sm_75", "sm_86", "sm_120", "gfx1100")
        self.rows("fft_conv", "gfx942", "gfx1100")
