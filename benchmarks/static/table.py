"""Prints each library kernel's registers, spills, occupancy and hot loop on each family of GPU. It needs no GPU.

The hot loop is the one with the most matrix instructions. The others of a usual trip are counted for each product of
16 x 16 x 16, on AMD's targets, whose code `llvm-objdump` reads.
"""

import argparse
import math
import operator
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

TARGETS = ("sm_61", "sm_75", "sm_86", "sm_90a", "sm_100a", "sm_120", "gfx942", "gfx1100", "gfx1201")
OBJDUMP = next(filter(None, (shutil.which(f"llvm-objdump-{version}") for version in range(22, 18, -1))), None)

_SQUARE = "M=4096 N=4096 K=4096"
_HEADS = "T=f16 B=4 H=16 G=16 M=2048 N=2048"
_MAMBA = "T=f16 SOFTPLUS=true z=present BATCH=4 DIM=2048 L=2048"
_MAMBA2 = "T=f16 P=64 N=128 BATCH=4 L=2048 HEADS=32 GROUPS=1"
_MAMBA3 = "T=f16 P=64 N=128 BATCH=4 L=2048 HEADS=32"
_DELTA = "T=f16 DK=128 DV=128 B=4 L=2048 G=16 H=16"
CASES = (
    f"gemm T=f16 {_SQUARE}",
    f"gemm T=bf16 B=unit0 {_SQUARE}",
    f"gemm T=f32 {_SQUARE}",
    f"gemm T=i8 B=unit0 {_SQUARE}",
    "batched_gemm T=f16 G=32 M=512 N=512 K=512",
    "grouped_gemm T=f16",
    "grouped_gemm_backward T=f16",
    f"linear T=f16 bias=present {_SQUARE}",
    "quantized_gemm T=f16 M=16 N=8192 K=8192",
    f"scaled_gemm {_SQUARE}",
    f"attention D=64 {_HEADS}",
    f"attention D=128 {_HEADS}",
    f"attention D=128 CAUSAL=true {_HEADS}",
    "packed_attention T=f16 D=128",
    "decode_attention T=f16 D=128 PAGE=64",
    "cumsum R=1 L=33554432",
    "cumsum R=4096 L=8192",
    "segmented_cumsum R=2048 L=16384",
    "recurrence R=2048 L=16384",
    "recurrence_backward R=2048 L=16384",
    f"selective_scan {_MAMBA}",
    f"selective_scan_backward {_MAMBA} dz=present",
    "selective_scan_update T=f16",
    f"chunked_scan {_MAMBA2}",
    f"chunked_scan_backward {_MAMBA2}",
    "chunked_scan_update T=f16 P=64 N=128",
    "causal_conv1d T=f16 BATCH=8 DIM=2048 L=2048",
    "causal_conv1d_backward T=f16 BATCH=8 DIM=2048 L=2048",
    "depthwise_conv1d T=f16",
    "norm T=f16 N=4096",
    "norm_backward T=f16 N=4096",
    "fft_conv N=4096",
    "fft_conv_backward N=4096",
    "delta_step T=f16 DK=128",
    f"delta_rule {_DELTA}",
    f"delta_rule_backward {_DELTA}",
    f"mamba3_scan {_MAMBA3}",
    f"mamba3_scan_backward {_MAMBA3}",
    f"attention_backward D=128 CAUSAL=true {_HEADS}",
    "paged_attention T=f16 D=128 PAGE=16 B=32 H=32 G=8 R=1 W=256",
    "latent_attention T=f16 D=512 ROPE=64 PAGE=64 B=32 H=16 R=1 W=64",
    "gguf_linear T=f16 M=1 N=8192 K=8192",
)


@dataclass(frozen=True)
class Loop:
    valu: float
    lds: float


@dataclass(frozen=True)
class Row:
    """Of a kernel with several launches, the worst of each figure."""

    registers: int
    spilled_bytes: int
    occupancy_percent: int
    loop: Loop | None


def products_in(opcode: str) -> float:
    shape = re.match(r"v_(?:mfma|wmma)\w*?_(\d+)x(\d+)x(\d+)", opcode)
    return math.prod(map(int, shape.groups())) / 16**3 if shape else 0


class Work(NamedTuple):
    """Ordered so that the usual way round a loop is the greatest: it skips no product or load, and all else it can."""

    products: float = 0
    loads: int = 0
    lds: int = 0
    minus_valu: int = 0


def work_of(opcode: str) -> Work:
    products = products_in(opcode)
    is_valu = opcode.startswith("v_") and not products
    return Work(products, opcode.startswith("buffer_load"), opcode.startswith("ds_"), -is_valu)


def plus(a: Work, b: Work) -> Work:
    return Work(*map(operator.add, a, b))


def basic_blocks(listing: str) -> dict[int, tuple[Work, list[int]]]:
    """The work and the successors of each, by its address. Some lane is taken to be active everywhere."""
    lines = re.findall(r"^\t(\w+)(.*?)// ([0-9A-F]+):", listing, re.MULTILINE)
    code = [(int(address, 16), opcode, operands) for opcode, operands, address in lines]
    # A branch's operand is a signed 16-bit count of words.
    targets = {
        at: at + 4 + 4 * ((int(operands) ^ 2**15) - 2**15)
        for at, opcode, operands in code
        if re.match("s_c?branch", opcode) and opcode != "s_cbranch_execz"
    }
    starts = set(targets.values())
    blocks = {}
    start, work = code[0][0], Work()
    for (at, opcode, _), (following, _, _) in pairwise(code):
        work = plus(work, work_of(opcode))
        if at in targets or following in starts or opcode == "s_endpgm":
            onward = [] if opcode in ("s_branch", "s_endpgm") else [following]
            blocks[start] = (work, onward + ([targets[at]] if at in targets else []))
            start, work = following, Work()
    return blocks


def way_round(blocks: dict[int, tuple[Work, list[int]]], head: int) -> Work:
    best: dict[int, Work | None] = {}

    def to_head(block: int) -> Work | None:
        if block not in best and block in blocks:
            best[block] = None
            work, successors = blocks[block]
            rests = [Work() if each == head else to_head(each) for each in successors]
            best[block] = max((plus(work, rest) for rest in rests if rest is not None), default=None)
        return best.get(block)

    return to_head(head) or Work()


def hot_loop(code_object: Path) -> Loop | None:
    if OBJDUMP is None:
        return None
    blocks = basic_blocks(subprocess.check_output([OBJDUMP, "-d", code_object], text=True))
    ways = [way_round(blocks, head) for head, (work, _) in blocks.items() if work.products]
    # A loop around the hot one has its products too, and more besides.
    way = max(ways, key=lambda way: (way.products, way.minus_valu), default=Work())
    return Loop(-way.minus_valu / way.products, way.lds / way.products) if way.products else None


def measure(kiln: str, case: str, target: str) -> Row:
    words = [*f"lib:{case}".split(), "--arch", target]
    report = subprocess.check_output([kiln, "explain", *words], text=True)

    def figures(pattern: str) -> list[int]:
        return [int(figure) for figure in re.findall(pattern, report)]

    loop = None
    if target.startswith("gfx") and "uses tensor cores" in report:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.co")
            subprocess.run([kiln, "compile", *words, "-o", path], check=True, stdout=subprocess.DEVNULL)
            loop = hot_loop(path)
    return Row(
        max(figures(r"memory, (\d+) registers")),
        max(figures(r"(\d+) bytes of spills")),
        min(figures(r"(\d+)% of its threads")),
        loop,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kiln", help="the command")
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--only", default="", help="a regular expression for the cases")
    options = parser.parse_args()

    jobs = list(product(options.targets, [case for case in CASES if re.search(options.only, case)]))
    print(f"{'target':8} registers spills occupancy  VALU   LDS  kernel")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = pool.map(lambda job: measure(options.kiln, job[1], job[0]), jobs)
        for (target, case), row in zip(jobs, rows, strict=True):
            loop = f"{row.loop.valu:5.2f} {row.loop.lds:5.2f}" if row.loop else ""
            usage = f"{row.registers:9} {row.spilled_bytes:6} {row.occupancy_percent:8}%"
            print(f"{target:8} {usage} {loop:11}  {case}", flush=True)


if __name__ == "__main__":
    main()
