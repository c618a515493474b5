"""A tiled bf16 GEMM in Triton, held to `mma.sync`, for square matrices of whole tiles."""

import os
from functools import partial
from unittest import mock

import triton
import triton.language as tl
from layer_contest import Run, time_interleaved
from torch import Tensor

# The tile, the warps and the stages. Each fits 99 KiB.
CONFIGS = [(128, 256, 32, 8, 4), (128, 256, 64, 8, 3), (256, 128, 32, 8, 4), (128, 128, 32, 4, 4), (128, 128, 64, 4, 3)]


@triton.jit  # type: ignore[untyped-decorator, unused-ignore]
def tiled_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, size: tl.int32, bm: tl.constexpr, bn: tl.constexpr, bk: tl.constexpr
) -> None:
    band = 8 * (size // bn)
    tile = tl.program_id(0)
    m = (tile // band * 8 + tile % 8) * bm + tl.arange(0, bm)[:, None]
    n = tile % band // 8 * bn + tl.arange(0, bn)[None, :]
    a += m * size + tl.arange(0, bk)[None, :]
    b += tl.arange(0, bk)[:, None] * size + n
    total = tl.zeros((bm, bn), tl.float32)
    for _ in range(size // bk):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += bk
        b += bk * size
    tl.store(c + m * size + n, total.to(tl.bfloat16))


def fastest_gemm(a: Tensor, b: Tensor, c: Tensor) -> Run:
    size = len(a)
    runs: list[Run] = [
        partial(tiled_gemm[(size**2 // (bm * bn),)], a, b, c, size, bm, bn, bk, num_warps=warps, num_stages=stages)
        for bm, bn, bk, warps, stages in CONFIGS
    ]
    with mock.patch.dict(os.environ, DISABLE_MMA_V3="1"):
        times = time_interleaved(runs, 5)
    return runs[times.index(min(times))]
