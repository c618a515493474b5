"""Embedding, RoPE, SwiGLU, the cache's update and sampling, against float64."""

import subprocess

import pytest
import quantized_references
import torch
import torch.nn.functional as F
from conftest import BUILD
from references import DEVICE, assert_near, check, ints, rand, randn

import kiln
import kiln.torch as kt


def refused(call, match):
    """On a GPU the error comes later."""
    with pytest.raises(kiln.Error, match=match):
        call()
        kiln.synchronize(randn(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_embedding(dtype):
    ids = torch.randint(0, 9, (3, 7), device=DEVICE)  # Most repeat, and the last rows get no gradient.
    check(kt.embedding, lambda table, ids: table[ids], dtype, table=randn(11, 515, dtype=dtype), ids=ids)


def test_embedding_of_nothing_and_of_what_is_not_there():
    table = randn(11, 515).requires_grad_()
    kt.embedding(table, ints(0)[:0]).sum().backward()
    assert not table.grad.any()
    for bad in (-1, 11, 1 << 32):
        refused(lambda bad=bad: kt.embedding(table, ints(0, bad)), "outside the table")
    with pytest.raises(TypeError, match="ids"):
        kt.embedding(table, rand(2))


@pytest.mark.parametrize("name", quantized_references.GGUF)
def test_gguf_embedding(name):
    table, weights = quantized_references.random_gguf(name, 5, 3)
    table, ids = table.to(DEVICE), ints([4, 0, 4], [1, 2, 0])
    assert torch.equal(kt.gguf_embedding(table, ids, format=name).cpu(), weights[ids.cpu()].float())
    refused(lambda: kt.gguf_embedding(table, ids + 1, format=name), "outside the table")


@pytest.mark.parametrize(("interleaved", "pairs"), [(False, 12), (True, 12), (False, 5), (True, 5)])
def test_rope_is_a_complex_product_even_at_late_positions(interleaved, pairs):
    positions, frequencies = ints(0, 1, -3, 4095, 10_000_000), 1e4 ** -rand(pairs)

    def reference(x):
        first = torch.arange(pairs) * (2 if interleaved else 1)
        second = first + (1 if interleaved else pairs)
        turn = torch.exp(1j * positions[:, None, None].double() * frequencies.double())
        turned, y = torch.complex(x[..., first], x[..., second]) * turn, x.clone()
        y[..., first], y[..., second] = turned.real, turned.imag
        return y

    x = randn(2, 9, 5, 24).transpose(1, 2)
    check(lambda x: kt.rope(x, positions, frequencies, interleaved=interleaved), reference, x=x)


def test_rope_refuses_what_it_cannot_do():
    refused(lambda: kt.rope(randn(2, 1, 4), ints(0, 1), rand(3)), "pair of channels")
    with pytest.raises(ValueError, match="positions"):
        kt.rope(randn(2, 1, 4), ints([0, 1], [2, 3]), rand(2))
    with pytest.raises(NotImplementedError, match="frequencies"):
        kt.rope(randn(2, 1, 4), ints(0, 1), rand(2).requires_grad_())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_swiglu(dtype):
    gate = randn(2, 3, 1027, dtype=dtype) * 4
    gate[0, 0, 0] = -1000
    check(kt.swiglu, lambda gate, up: F.silu(gate) * up, dtype, gate=gate, up=randn(3, 1027, dtype=dtype))


def test_append_to_cache_stores_the_last_tokens_and_nothing_else():
    k, v, K, V = randn(3, 5, 3, 8), randn(3, 5, 3, 8), randn(5, 5, 4, 8).half(), randn(5, 5, 4, 8).half()
    pages, lengths = ints([3, 1], [4, 2], [-1, 0]), ints(6, 2, 5)
    expected = K.clone(), V.clone()
    for b, r, page, row in [(0, 0, 3, 3), (0, 1, 1, 0), (0, 2, 1, 1), (1, 1, 4, 0), (1, 2, 4, 1), (2, 2, 0, 0)]:
        expected[0][page, :, row], expected[1][page, :, row] = k[b, :, r], v[b, :, r]
    kt.append_to_cache(k, v, K, V, pages, lengths)
    assert torch.equal(K, expected[0]) and torch.equal(V, expected[1])
    refused(lambda: kt.append_to_cache(k, v, K, V, pages, lengths + 3), "table of pages")
    refused(lambda: kt.append_to_cache(k, v, K, V, pages + 2, lengths), "end of the cache")


def probabilities(logits, temperature=1, top_k=0, top_p=1):
    scores = logits.double() / temperature
    if 0 < top_k < len(scores):
        scores[scores < scores.topk(top_k).values[-1]] = -torch.inf
    falling = scores.sort(descending=True).values
    if top_p < 1:
        scores[scores < falling[(falling.softmax(0).cumsum(0) < top_p).sum()]] = -torch.inf
    return scores.softmax(0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5, "top_k": 40},
        {"top_p": 0.7},
        {"temperature": 3, "top_k": 9, "top_p": 0.5},
        {"top_k": 9999},
    ],
)
def test_each_draw_falls_on_its_tokens_share(options):
    logits, draws = (randn(5003) * 12).round() / 4, torch.linspace(0, 1, 41, device=DEVICE)  # with many ties
    logits[:3] = logits[-3:] = -torch.inf
    tokens, shares = kt.sample(logits.expand(41, -1), draws, **options), probabilities(logits, **options)
    ends = shares.cumsum(0)[tokens]
    assert (shares[tokens] > 0).all()
    assert (ends - shares[tokens] - 1e-5 <= draws).all() and (draws <= ends + 1e-5).all()


def test_sampling_at_the_edges():
    logits = randn(2, 3, 5003).round() - 50
    assert torch.equal(kt.sample(logits, temperature=0), logits.argmax(-1))
    huge = torch.tensor([[-3e38, 3e38, 2e38, -torch.inf]], device=DEVICE)
    for options in ({"temperature": 1e-30}, {"temperature": 1e38, "top_k": 1}, {"top_p": 1e-30}, {"top_k": 3}):
        assert kt.sample(huge.expand(20, -1), **options).tolist() == [1] * 20
    fair = kt.sample(torch.tensor([-0.0, 0.0, -1], device=DEVICE).expand(1000, -1), top_k=1)
    assert_near(fair.bincount(minlength=3), torch.tensor([500.0, 500, 0], device=DEVICE), 0.15)
    for row in ([0, torch.nan], [0, torch.inf], [-torch.inf] * 2):
        refused(lambda row=row: kt.sample(torch.tensor([row], device=DEVICE)), "a row of logits")
    refused(lambda: kt.sample(huge, rand(1) + 1.5), "draw")
    for name, value in (("temperature", -1), ("top_k", -1), ("top_p", 0)):
        refused(lambda name=name, value=value: kt.sample(huge, **{name: value}), name)


def test_they_trace_whole():
    def step(table, ids, frequencies, K, V, draws):
        x = kt.rope(kt.embedding(table, ids).unflatten(-1, (5, 103)), ids, frequencies)
        heads = x[None, ..., :8].transpose(1, 2)
        kt.append_to_cache(heads, heads, K, V, ids[None, :2], ids[-1:])
        y = kt.swiglu(x, x).flatten(1)
        return y, kt.sample(y, draws)

    inputs, outcomes = (ints(0, 1, 5), rand(4)), []
    table, draws = randn(11, 515).requires_grad_(), rand(3)
    for function in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
        caches = [torch.zeros(5, 5, 4, 8, dtype=torch.float16, device=DEVICE) for _ in "KV"]
        y, tokens = function(table, *inputs, *caches, draws)
        outcomes.append((y, tokens, *caches, *torch.autograd.grad(y.sum(), table)))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_61", "gfx942"])
@pytest.mark.parametrize(
    "call",
    [
        "embedding -D T=bf16 V=11 D=515 M=7",
        "embedding_backward V=11 D=300 M=9",
        "gguf_embedding V=11 D=96 M=7",
        "rope -D T=f16 -D D=24 -D R=5 -D INTERLEAVED=true M=3 H=9",
        "swiglu M=3 N=1027",
        "swiglu_backward -D T=bf16 M=3 N=1027",
        "append_to_cache -D C=f16 -D D=24 B=2 G=5 R=3 P=4 PAGE=4 W=2",
        "sample M=2 V=2500 draws=random top_k=40 top_p=0.8",
    ],
)
def test_simulated_gpus_agree_with_the_interpreter(call, arch):
    words = f"run lib:{call} --simulate -arch {arch} --verify".split()
    result = subprocess.run([BUILD / "kiln", *words], capture_output=True, text=True)
    assert result.returncode == 0 and ": ok;" in result.stdout, result.stdout + result.stderr
