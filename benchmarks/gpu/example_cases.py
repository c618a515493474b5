"""The examples that sort, select and draw random numbers."""

import re
from functools import partial

import torch
from layer_contest import Cases, Problem, normal, uniform
from plain_cases import EXAMPLES, F32, I32, beside_pytorch, plain, top_k
from torch import Tensor

WORD = 0xFFFFFFFF
SEED = 7


def _uniform(count: int) -> Tensor:
    """What Kiln's `uniform(SEED, i)` is for the first `count` counters."""
    a = torch.arange((count + 3) // 4, device="cuda")
    b = c = d = torch.zeros_like(a)
    for step in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        k0, k1 = SEED + step * 0x9E3779B9, step * 0xBB67AE85
        a, b, c, d = (word & WORD for word in (q >> 32 ^ b ^ k0, q, p >> 32 ^ d ^ k1, p))
    return (torch.stack([a, b, c, d], 1).flatten()[:count] >> 8).double() / 2**24


def dropout(dtype: torch.dtype, length: int) -> Problem:
    x, p = normal(length, dtype=dtype), 0.25
    expected = {"y": (_uniform(length) >= p) * x.double() / (1 - p)}
    return plain("dropout:dropout", {"x": x, "seed": SEED, "p": p}, expected, None, {"y": torch.empty_like(x)})


def sort_rows(*shape: int) -> Problem:
    x = normal(*shape, dtype=F32)
    values, places = x.double().sort(stable=True)
    outputs = {"values": torch.empty_like(x), "places": torch.empty_like(x, dtype=I32)}
    peer = ("torch.sort", partial(torch.sort, x))
    return plain("sort_rows:sort_rows", {"x": x}, {"values": values, "places": places}, peer, outputs)


def route(tokens: int, experts: int, chosen: int) -> Problem:
    def routed(logits: Tensor) -> tuple[Tensor, Tensor]:
        scores, ids = logits.topk(chosen)
        return ids, scores.softmax(1)

    results = {"experts": I32, "weights": F32}
    return beside_pytorch("route:route", routed, results, logits=normal(tokens, experts, dtype=F32), K=chosen)


def top_p(rows: int, vocabulary: int) -> Problem:
    logits, p = 4 * normal(rows, vocabulary, dtype=F32), 0.9

    def nucleus(logits: Tensor) -> Tensor:
        chances, order = logits.softmax(1).sort(descending=True)
        return torch.zeros_like(chances).scatter_(1, order, chances * (chances.cumsum(1) - chances < p))

    noise = -(-(-_uniform(rows * vocabulary)).log1p()).log().view(rows, vocabulary)
    expected = {"tokens": (nucleus(logits.double()).log() + noise).argmax(1)}
    peer = ("PyTorch, by a sort", lambda: nucleus(logits).multinomial(1))
    outputs = {"tokens": torch.empty_like(expected["tokens"])}
    return plain("top_p:top_p", {"logits": logits, "seed": SEED, "p": p}, expected, peer, outputs)


def nf4_gemm(m: int, n: int, k: int) -> Problem:
    table = re.findall(r"-?\d\.\d+", (EXAMPLES / "nf4_gemm.kiln").read_text(encoding="utf-8"))
    x, scales = normal(m, k), uniform(n, k // 64)
    codes = torch.randint(16, (n, k), device="cuda")
    weights = torch.tensor(list(map(float, table)), device="cuda").double()[codes] * scales.repeat_interleave(64, 1)
    inputs = {"X": x, "W": (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8), "scales": scales}
    peer = ("cuBLAS in bf16", partial(torch.mm, x, weights.to(x.dtype).T))
    return plain("nf4_gemm:nf4_gemm", inputs, {"Y": x.double() @ weights.T}, peer, {"Y": x.new_empty(m, n)})


CASES: Cases = {
    "examples/dropout/f32": partial(dropout, F32, 1 << 26),
    "examples/dropout/bf16": partial(dropout, torch.bfloat16, 1 << 26),
    "examples/sort_rows/16384x1024": partial(sort_rows, 16384, 1024),
    "examples/top_k/4096x4096": partial(top_k, 4096, 4096, file="top_k"),
    "examples/top_k/32x128256": partial(top_k, 32, 128256, file="top_k"),
    "examples/nf4_gemm/16x8192x8192": partial(nf4_gemm, 16, 8192, 8192),
    "examples/route/16384x64x8": partial(route, 16384, 64, 8),
    "examples/top_p/32x128256": partial(top_p, 32, 128256),
}
