"""With `batch_invariant`, a row or a packed sequence has the same bits in a batch of any size, and at any place in it.

A problem makes `count` rows, and gives a function of how many of the last ones to take. The first axis of each result
runs over those rows, or over their tokens.
"""

import pytest
import quantized_references as formats
import torch
from references import DEVICE, rand, randn

import kiln
import kiln.torch as kt

BF16, F32, F8 = torch.bfloat16, torch.float32, torch.float8_e4m3fn
N, K = 24, 1024


def integers(end, *shape, dtype=torch.int32):
    return torch.randint(end, shape, dtype=dtype, device=DEVICE)


def product(operator, count, *weights, dtype=BF16, **options):
    X = randn(count, K).to(dtype)
    return lambda batch: [operator(X[-batch:], *weights, **options)]


def linear(count):
    return product(kt.linear, count, integers(100, N, K, dtype=torch.int8), w_scale=rand(N))


def quantized_gemm(count):
    return product(kt.quantized_gemm, count, integers(256, N, K // 2, dtype=torch.uint8), rand(K // 128, N).to(BF16))


def block_scaled_gemm(count):
    X, x_scales, weights = randn(count, K).to(F8), rand(count, K // 128), (randn(N, K).to(F8), rand(1, K // 128))
    return lambda batch: [kt.block_scaled_gemm(X[-batch:], *weights, x_scales=x_scales[-batch:], dtype=F32)]


def microscaled_linear(count):
    W, scales = integers(256, N, K // 2, dtype=torch.uint8), 120 + integers(12, N, K // 32, dtype=torch.uint8)
    return product(kt.scaled_gemm, count, W.view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e8m0fnu))


def gguf_linear(count):
    W = formats.random_gguf("Q4_0", N, K // 32)[0].to(DEVICE)
    return product(kt.gguf_linear, count, W, format="Q4_0", dtype=F32)


def decoding(operator, queries, caches, **options):
    """As in a server, the table of pages is only as wide as the longest sequence needs."""
    lengths = 1 + integers(40, len(queries[0]))
    lengths[0], lengths[-3], lengths[-1] = 1500, 600, 200
    pages = integers(len(caches[0]), len(lengths), 100)

    def run(batch):
        table = pages[-batch:, : (int(lengths[-batch:].max()) + 15) // 16].contiguous()
        return operator(*(Q[-batch:] for Q in queries), *caches, table, lengths[-batch:], return_lse=True, **options)

    return run


def paged_attention(count):
    return decoding(kt.paged_attention, [randn(count, 2, 1, 16, dtype=BF16)], randn(2, 9, 1, 16, 16, dtype=BF16))


def latent_attention(count):
    return decoding(
        kt.latent_attention, randn(2, count, 2, 1, 16, dtype=BF16), randn(2, 9, 16, 16, dtype=BF16), scale=0.2
    )


def packed(count, operator, shapes):
    """`operator` takes offsets, and rows of tokens that are drawn from 0 to 1. The last sequence has just one token."""
    lengths = integers(4, count)
    lengths[-4], lengths[-2], lengths[-1] = 150, 70, 1
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=torch.int32)])
    tokens = [rand(int(offsets[-1]), *shape) for shape in shapes]

    def run(batch):
        first = int(offsets[-batch - 1])
        return operator(offsets[-batch - 1 :] - first, *(rows[first:].clone() for rows in tokens))

    return run


def packed_attention(count):
    def attend(offsets, *tokens):
        Q, K, V, dO = (rows.to(BF16).transpose(0, 1).requires_grad_() for rows in tokens)
        O, lse = kt.packed_attention(Q, K, V, offsets, offsets, causal=True, return_lse=True)  # noqa: E741
        return [result.transpose(0, 1) for result in (O, lse, *torch.autograd.grad(O, (Q, K, V), dO))]

    return packed(count, attend, [(2, 16), (1, 16), (1, 16), (2, 16)])


def delta_rule(count):
    def scan(offsets, q, k, v, g, beta):
        q, k, v = (rows[None].to(BF16) for rows in (q, k, v))
        y, state = kt.delta_rule(q, k / 4, v, g[None] / -8, beta[None], offsets=offsets, return_final_state=True)
        return y[0], state

    return packed(count, scan, [(1, 16), (1, 16), (1, 16), (1,), (1,)])


def mamba3(count):
    def scan(offsets, x, fall, dt, trap, B, C, angles):
        x, B, C = (rows[None].to(BF16) for rows in (x, B, C))
        rates = fall[None] / -8, dt[None], trap[None]
        y, states = kt.mamba3(x, *rates, B, C, angles[None], offsets=offsets, return_final_states=True)
        return y[0], *states[:2]

    return packed(count, scan, [(1, 16), (1,), (1,), (1,), (1, 1, 16), (1, 1, 16), (1, 4)])


PRODUCTS = [linear, quantized_gemm, block_scaled_gemm, microscaled_linear, gguf_linear]
SEQUENCES = [paged_attention, latent_attention, packed_attention, delta_rule, mamba3]


def batches_that_differ(problem, count, batches, **settings):
    kt.use(**settings)
    try:
        run = problem(count)
        whole = run(count)
        assert all(result.isfinite().all() and result.any() for result in whole)
        return [
            batch
            for batch in batches
            if not all(torch.equal(part, rows[-len(part) :]) for part, rows in zip(run(batch), whole, strict=True))
        ]
    finally:
        kt.use()


@pytest.mark.parametrize("problem", PRODUCTS + SEQUENCES)
def test_batches_up_to_300(problem):
    is_slow = DEVICE == "cpu" and problem in SEQUENCES
    batches = [*range(1, 20), *range(20, 300, 31)] if is_slow else range(1, 300)
    assert batches_that_differ(problem, 300, batches, batch_invariant=True) == []


@pytest.mark.parametrize("problem", PRODUCTS + SEQUENCES)
@pytest.mark.skipif(DEVICE != "cpu", reason="the simulator takes the host's tensors")
def test_simulated(problem):
    simulator = kiln.Jit("sm_90a", mode="simulate")
    assert batches_that_differ(problem, 6, (1, 3), jit=simulator, batch_invariant=True) == []


def test_the_option_is_what_keeps_the_bits():
    assert batches_that_differ(gguf_linear, 300, [1]) == [1]
