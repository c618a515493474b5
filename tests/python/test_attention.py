"""Attention's operators against its definition in float64. They run on the GPU if PyTorch has one."""

import itertools

import pytest
import torch
from references import DEVICE, TOLERANCES, assert_near, check, ints, rand, randn

import kiln
import kiln.torch as kt

# Each function of a caller's, and the same for the reference.
BIASED = {"score": "fn(s, b, h, i, j) = s * s / 8 - table[h, 0] * abs(i - j) + b", "slope": "fn(s, b, h, i, j) = s / 4"}
STRIPED = {"mask": "fn(b, h, i, j) = (i + j + h) % 3 != 0 && i != 7"}
MEANINGS = {
    BIASED["score"]: lambda s, b, h, i, j, table: s * s / 8 - table[h, 0] * (i - j).abs() + b,
    STRIPED["mask"]: lambda b, h, i, j: ((i + j + h) % 3 != 0) & (i != 7),
}


def attend(Q, K, V, causal=False, scale=None, window=None, softcap=None, sinks=None, first=0, **others):
    """Gives O and lse. `first` is the number of the first sequence."""
    (B, H, M, D), N = Q.shape, K.shape[2]
    K, V = (X.double().repeat_interleave(H // K.shape[1], 1) for X in (K, V))
    ranges = (first, first + B), (0, H), (N - M, N), (0, N)
    b, h, i, j = torch.meshgrid(*(torch.arange(*ends, device=DEVICE) for ends in ranges), indexing="ij")
    s = Q.double() @ K.mT * (scale or D**-0.5)
    if softcap:
        s = softcap * torch.tanh(s / softcap)
    if "score" in others:
        s = MEANINGS[others["score"]](s, b, h, i, j, others["table"])
    seen = ((j <= i) | (not causal)) & ((i - j).abs() < (window or M + N))
    if "mask" in others:
        seen &= MEANINGS[others["mask"]](b, h, i, j)
    sink = torch.full((H,), -1e300, dtype=torch.float64, device=DEVICE) if sinks is None else sinks.double()
    s = torch.cat([s.masked_fill(~seen, -torch.inf), sink[:, None, None].expand(B, H, M, 1)], -1)
    out = s.softmax(-1)[..., :N] @ V
    return (out, s.logsumexp(-1)) if others.get("return_lse") else out


def slopes(heads):
    return ints(*range(1, heads + 1))[:, None] % 2


@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "options"),
    [
        (torch.float32, 150, 131, {"causal": True}),
        (torch.bfloat16, 70, 200, {"causal": True, "window": 37, "softcap": 2.0}),
        (torch.float64, 140, 150, {"window": 9, "scale": 0.3, **BIASED, **STRIPED}),
    ],
)
def test_gradients(dtype, queries, keys, options):
    Q, K, V = (randn(2, *shape, dtype=dtype) for shape in ((4, queries, 24), (2, keys, 24), (2, keys, 16)))
    if "window" in options:
        options = options | {"sinks": randn(4).to(torch.promote_types(dtype, torch.float32)), "return_lse": True}
    check(kt.attention, attend, dtype, Q=Q, K=K, V=V, **options, **({"table": slopes(4)} if "score" in options else {}))


def test_one_query_with_grouped_heads():
    tensors = {"Q": randn(2, 6, 1, 24), "K": randn(2, 2, 50, 24), "V": randn(2, 2, 50, 16)}
    check(kt.attention, attend, **tensors, causal=True, return_lse=True)


def test_training_compiles_into_one_graph():
    def loss(Q, K, V):
        return kt.attention(Q, K, V, causal=True, **STRIPED).square().sum()

    leaves = [randn(1, 2, 20, 16).requires_grad_() for _ in "QKV"]
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for found, expected in zip(*(torch.autograd.grad(f(*leaves), leaves) for f in (compiled, loss)), strict=True):
        assert torch.equal(found, expected)


def test_gradients_of_packed_sequences():
    query_offsets, key_offsets = [2, 5, 5, 150, 160, 165], [1, 40, 45, 190, 194, 194]

    def reference(Q, K, V, query_offsets, key_offsets, **options):
        out = Q.new_zeros(Q.shape)
        for b, ends in enumerate(
            zip(*(itertools.pairwise(o.tolist()) for o in (query_offsets, key_offsets)), strict=True)
        ):
            m, n = (slice(*pair) for pair in ends)
            out[:, m] = attend(Q[None, :, m], K[None, :, n], V[None, :, n], first=b, **options)[0]
        return out

    tensors = {"Q": randn(2, 170, 16), "K": randn(1, 200, 16), "V": randn(1, 200, 16), "sinks": randn(2)}
    tensors |= {"query_offsets": ints(*query_offsets), "key_offsets": ints(*key_offsets), "table": slopes(2)}
    check(kt.packed_attention, reference, **tensors, causal=True, window=50, **BIASED)


def test_what_has_no_gradient_is_refused():
    x = randn(1, 1, 4, 16).requires_grad_()
    with pytest.raises(kiln.Error, match="needs `slope`"):
        kt.attention(x, x, x, score="fn(s, b, h, i, j) = 2 * s").sum().backward()
    with pytest.raises(ValueError, match="`table` gets no gradient"):
        kt.attention(x, x, x, table=x[0, 0])
    with pytest.raises(ValueError, match="`window` must be positive"):
        kt.attention(x, x, x, window=0)
    with pytest.raises(TypeError, match="text in Kiln's language"):
        kt.attention(x, x, x, mask=lambda b, h, i, j: j <= i)


def paged(lengths, page, *shape, dtype):
    """A cache of shuffled pages with NaN in every slot that is not in use, its table, and each sequence's tokens."""
    width = max(lengths) // page + 1
    pages = torch.randperm(len(lengths) * width, device=DEVICE).view(-1, width)
    tokens = randn(len(lengths), width * page, *shape)
    for b, length in enumerate(lengths):
        tokens[b, length:] = torch.nan
    cache = tokens.view(-1, page, *shape)[pages.flatten().argsort()].to(dtype)
    return cache, pages, [tokens[b : b + 1, :length].to(dtype).double() for b, length in enumerate(lengths)]


@pytest.mark.parametrize(
    ("dtype", "cache_type", "page", "queries", "options"),
    [
        (torch.float32, torch.float16, 128, 1, {}),
        (torch.bfloat16, torch.float8_e4m3fn, 16, 3, {"window": 70, "softcap": 3.0}),
        (torch.float64, torch.float64, 5, 2, {"score": BIASED["score"], **STRIPED}),
    ],
)
def test_paged_decoding(dtype, cache_type, page, queries, options):
    lengths, Q = [300, 0, 1, 128], randn(4, 6, queries, 32, dtype=dtype)
    cache, pages, tokens = paged(lengths, page, 2, 48, dtype=cache_type)
    k_scale, v_scale = rand(2) + 0.5, rand(1)
    options = options | {"sinks": randn(6), "table": slopes(6), "return_lse": True}
    K, V = cache.transpose(1, 2).split([32, 16], -1)
    found = kt.paged_attention(Q, K, V, pages, ints(*lengths), k_scale=k_scale, v_scale=v_scale, **options)
    for b, own in enumerate(tokens):
        k, v = own.transpose(1, 2).split([32, 16], -1)
        expected = attend(Q[b : b + 1], k * k_scale[:, None, None], v * v_scale, causal=True, first=b, **options)
        for result, wanted in zip(found, expected, strict=True):
            assert_near(result[b], wanted[0], TOLERANCES[dtype])


def test_latent_decoding():
    lengths, queries = [200, 0, 64], randn(3, 20, 2, 80, dtype=torch.bfloat16)
    cache, pages, tokens = paged(lengths, 64, 80, dtype=torch.bfloat16)
    found = kt.latent_attention(*queries.split(64, -1), *cache.split(64, -1), pages, ints(*lengths), scale=0.2)
    for b, own in enumerate(tokens):
        expected = attend(queries[b : b + 1], own[None], own[None, ..., :64], causal=True, scale=0.2)
        assert_near(found[b], expected[0], TOLERANCES[torch.bfloat16])
