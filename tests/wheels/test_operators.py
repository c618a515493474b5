"""The usual calls of `kiln.torch` find machine code. In strict mode a miss is an error."""

import sys

import pytest
import torch
from torch import bfloat16, float16, float32, float64, int32, int64

import kiln
import kiln.dropins
import kiln.torch as ops

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="only the wheel for Windows carries images")


@pytest.fixture(autouse=True)
def strict():
    ops.use(jit=kiln.Jit(strict=True))
    torch.manual_seed(0)


def leaf(*shape, dtype=float32):
    return (torch.rand(shape) - 0.5).to(dtype).requires_grad_()


def agree(ours, plain, *inputs):
    """In value, and in the gradients of those inputs that have them."""
    wide = [one.detach().double().requires_grad_(one.requires_grad) for one in inputs]
    results = [ours(*inputs)], [plain(*wide)]
    if inputs[0].requires_grad:
        for result, given in zip(results, (inputs, wide), strict=True):
            result += torch.autograd.grad(result[0].square().sum(), given)
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() <= (1e-5 if found.element_size() > 2 else 2e-2) * expected.norm()


@pytest.mark.parametrize("dtype", [float32, bfloat16, float16])
def test_products(dtype):
    a, b, bias = leaf(30, 20, dtype=dtype), leaf(20, 50, dtype=dtype), leaf(50, dtype=dtype)
    agree(ops.gemm, torch.matmul, a, b)
    agree(ops.linear, torch.nn.functional.linear, a, leaf(50, 20, dtype=dtype), bias)
    agree(ops.gemm, torch.matmul, leaf(2, 30, 20, dtype=dtype), leaf(2, 20, 50, dtype=dtype))


@pytest.mark.parametrize("dtype", [float32, float64, int32, int64])
def test_sums(dtype):
    x = leaf(3, 99, dtype=dtype) if dtype.is_floating_point else torch.randint(9, (3, 99), dtype=dtype)
    agree(ops.cumsum, lambda x: x.cumsum(-1), x)


def test_norms():
    def plain(x, weight):
        return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-5)

    agree(lambda x, weight: ops.norm(x, weight, rms=True), plain, leaf(5, 1024), leaf(1024))


@pytest.mark.parametrize("dtype", [float32, bfloat16])
def test_attention(dtype):
    qkv = [leaf(1, 2, 40, 64, dtype=dtype).detach() for _ in range(3)]
    agree(ops.attention, torch.nn.functional.scaled_dot_product_attention, *qkv)


@pytest.mark.parametrize("dtype", [bfloat16, float16])
def test_long_convolutions(dtype):
    def plain(u, k):
        return torch.fft.irfft(torch.fft.rfft(u, 1024) * torch.fft.rfft(k, 1024))[..., :512]

    kiln.dropins.install()
    from flashfftconv import FlashFFTConv

    agree(
        lambda u, k: FlashFFTConv(1024, dtype)(u, k.float()),
        plain,
        leaf(2, 3, 512, dtype=dtype),
        leaf(3, 512, dtype=dtype),
    )
