"""The quantised products against float64, on this machine's device and on simulated GPUs.

No size is a multiple of a tile. One row takes the matrix-vector path, and many take the other.
"""

import pytest
import quantized_references as formats
import torch
import torch.nn.functional as F
from references import DEVICE, check, randn

import kiln
import kiln.torch as kt
from kiln.torch._operator import Operator

N = 37
F8 = torch.float8_e4m3fn
BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
# A result of 16 bits is rounded once, and its weights perhaps once more. Of the sum of the terms' sizes:
BOUNDS = {F32: 2e-5, F16: 2**-10, BF16: 2**-7}
# The device, the rows, their type, and the tile's rows where those are forced. 48 KiB is the least shared memory.
SETTINGS = [
    ("", 1, F32, None),
    ("", 3, BF16, 1),
    ("", 70, F16, None),
    ("sm_90a", 9, BF16, 16),
    ("sm_86:smem48", 2, F16, 1),
    ("gfx942", 17, BF16, 16),
]


@pytest.fixture(params=SETTINGS, ids=lambda setting: "-".join(map(str, setting)))
def setting(request, monkeypatch):
    """Gives the rows and their type, and a function that runs an operator there."""
    arch, rows, dtype, BM = request.param
    if arch:
        kt.use(kiln.Jit(arch, mode="simulate"))
    if BM:
        start = Operator.start
        monkeypatch.setattr(Operator, "_remember", lambda *_: None)
        monkeypatch.setattr(Operator, "start", lambda operator, named: start(operator, named | {"BM": BM}))

    def place(value):
        return value.to("cpu" if arch else DEVICE) if isinstance(value, torch.Tensor) else value

    def run(operator, *arguments, **named):
        return operator(*map(place, arguments), **{name: place(value) for name, value in named.items()}).cpu()

    yield rows, dtype, run
    kt.use()


def assert_product(Y, X, weights, bias=0):
    X = X.double()
    sizes = X.abs() @ weights.abs().T + abs(bias)
    assert Y.shape == sizes.shape
    assert ((Y.double() - (X @ weights.T + bias)).abs() <= BOUNDS[Y.dtype] * sizes).all()
    # Rounding errors mostly cancel, so the result as a whole is much closer than that.
    assert (Y.double() - (X @ weights.T + bias)).norm() <= 4 * BOUNDS[Y.dtype] * (X @ weights.T + bias).norm()


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


@pytest.mark.parametrize("name", formats.GGUF)
def test_gguf_linear(name, setting):
    rows, dtype, run = setting
    W, weights = formats.random_gguf(name, N, 11 if name.endswith("0") else 3)
    X, bias = torch.randn(rows, weights.shape[1]).to(dtype), torch.randn(N).half()
    assert_product(run(kt.gguf_linear, X, W, bias, format=name), X, weights, bias.double())


@pytest.mark.parametrize("arch", ["", "sm_61"])
@pytest.mark.parametrize("name", formats.GGUF)
def test_gguf_linear_by_words(name, arch):
    """The rows end inside a second tile, and so do the columns."""
    W, weights = formats.random_gguf(name, 19, 37 if name.endswith("0") else 5)
    X, Y = torch.randn(2, weights.shape[1]), torch.empty(2, 19)
    kernel = (kiln.Jit(arch, mode="simulate") if arch else kiln.Jit()).load("lib:gguf_linear")
    kernel(X, W, Y, FORMAT={"Q4_0": 2, "Q8_0": 8, "Q4_K": 12, "Q6_K": 14}[name], BM=1, BY_WORDS=True, BN=16)
    assert_product(Y, X, weights)


@pytest.mark.parametrize("name", formats.GGUF)
def test_gguf_dequantize_rounds_only_once(name):
    W, weights = formats.random_gguf(name, 19, 3)
    assert torch.equal(kt.gguf_dequantize(W.to(DEVICE), format=name).cpu(), weights.float())


def test_activations_of_any_size_survive_being_made_integers():
    W, weights = formats.random_gguf("Q8_0", N, 3)
    kernel = kiln.Jit().load("lib:gguf_linear")

    def product(X):
        Y = torch.empty(len(X), N)
        kernel(X, W, Y, FORMAT=8, BM=1)
        return Y

    X = torch.randn(5, 96) * torch.tensor([0, 1e-30, 1, 1e30, 1])[:, None]
    X[4, :32] = 0
    assert_product(product(X), X, weights)
    for extreme in (torch.nan, torch.inf):
        X[2, 40] = extreme
        assert product(X).isfinite().all(1).tolist() == [True, True, False, True, True]
        assert not product(X)[2].isfinite().any()


def test_gguf_edges_and_mistakes():
    W, X = formats.random_gguf("Q4_0", N, 2)[0].to(DEVICE), randn(2, 64)
    assert kt.gguf_linear(X[:0], W, format="Q4_0").shape == (0, N)
    assert not kt.gguf_linear(X[:, :0], W[:, :0], format=2).any()
    assert torch.equal(kt.gguf_linear(X[None], W[::2], format=2)[0], kt.gguf_linear(X, W[::2].clone(), format=2))
    with pytest.raises(ValueError, match="Q4_0, Q8_0"):
        kt.gguf_linear(X, W, format="Q5_K")
    for wrong in (lambda: kt.gguf_linear(X, W, format="Q8_0"), lambda: kt.gguf_dequantize(W[:, :20], format="Q4_0")):
        with pytest.raises(kiln.Error, match="`W`"):
            wrong()
    with pytest.raises(kiln.Error, match="FORMAT is 2"):
        kiln.Jit().load("lib:gguf_linear")(X, W.new_zeros(N, 420), X.new_empty(2, N), FORMAT=3)


@pytest.mark.parametrize(("bits", "group", "has_zero_points"), [(4, 128, False), (4, 32, True), (8, 192, True)])
def test_integer_weights(bits, group, has_zero_points, setting):
    rows, dtype, run = setting
    K = 2 * group + 80
    X, W = torch.randn(rows, K).to(dtype), random_bytes(N, K * bits // 8)
    groups = torch.arange(K) // group
    scales = torch.randn(groups[-1] + 1, N) / 16
    zero_points = random_bytes(*scales.shape) >> (8 - bits) if has_zero_points else None
    codes = formats.nibbles(W) if bits == 4 else W.long()
    codes -= zero_points[groups].T if has_zero_points else codes // 2 ** (bits - 1) * 2**bits
    Y = run(kt.quantized_gemm, X, W, scales, bits=bits, group=group, zero_points=zero_points)
    assert_product(Y, X, codes * scales[groups].T.double())


@pytest.mark.parametrize(
    ("arch", "BM", "K", "dtype"),
    [("sm_90a", 128, 288, BF16), ("sm_90a", 4, 288, F16), ("sm_86:smem48", 128, 262, F16), ("gfx1100", 4, 288, BF16)],
)
def test_codes_taken_a_word_at_a_time(arch, BM, K, dtype):
    """With K of 262 the rows are not aligned, so the words are put together from bytes."""
    X, W, scales = torch.randn(5, K).to(dtype), random_bytes(N, K // 2), torch.randn(3, N)
    zero_points, groups, Y = random_bytes(3, N) % 16, torch.arange(K) // 128, torch.empty(5, N, dtype=dtype)
    kernel = kiln.Jit(arch, mode="simulate").load("lib:quantized_gemm")
    kernel(X, W, scales, Y, BM=BM, BN=64, GROUPS=2)
    assert_product(Y, X, ((formats.nibbles(W) + 8) % 16 - 8) * scales[groups].T.double())
    kernel(X, W, scales, Y, zero_points, BM=BM, BN=64, GROUPS=2)
    assert_product(Y, X, (formats.nibbles(W) - zero_points[groups].T) * scales[groups].T.double())


@pytest.mark.parametrize("is_scaled", [False, True], ids=["plain X", "f8 X"])
def test_block_scaled_f8(is_scaled, setting):
    rows, dtype, run = setting
    X, W, w_scales = (
        torch.randn(rows, 300).to(F8 if is_scaled else dtype),
        torch.randn(140, 300).to(F8),
        torch.rand(2, 3),
    )
    x_scales = torch.rand(rows, 3) if is_scaled else None
    blocks = torch.arange(300) // 128
    Y = run(kt.block_scaled_gemm, X, W, w_scales, x_scales=x_scales, dtype=dtype)
    assert_product(
        Y, X.double() * (x_scales[:, blocks] if is_scaled else 1), W.double() * w_scales[blocks[:140]][:, blocks]
    )


@pytest.mark.parametrize("is_scaled", [False, True], ids=["plain X", "f4 X"])
@pytest.mark.parametrize("block", [32, 16], ids=["MXFP4", "NVFP4"])
def test_f4(block, is_scaled, setting):
    def quantised(count):
        codes, shape = random_bytes(count, 176), (count, 352 // block)
        scales = torch.randint(120, 131, shape, dtype=torch.uint8) if block == 32 else (torch.rand(shape) * 8).to(F8)
        values = 2.0 ** (scales.double() - 127) if block == 32 else scales.double()
        return codes, scales, formats.f4(codes) * values.repeat_interleave(block, 1)

    rows, dtype, run = setting
    (W, w_scales, weights), scale = quantised(N), torch.tensor([0.03])
    X, x_scales, values = quantised(rows) if is_scaled else (plain := torch.randn(rows, 352).to(dtype), None, plain)
    Y = run(kt.scaled_gemm, X, W, w_scales, x_scales=x_scales, scale=scale)
    assert_product(Y, values, weights * scale.double())


@pytest.mark.parametrize("kind", [F32, BF16, torch.int8, F8], ids=str)
def test_linear_of_mixed_types(kind, setting):
    rows, dtype, run = setting
    X, W = torch.randn(rows, 300).to(dtype), (torch.randn(N, 300) * 30).clamp(-127, 127).to(kind)
    bias, w_scale = torch.randn(N).bfloat16(), torch.rand(N).half()
    Y = run(kt.linear, X, W, bias, w_scale=w_scale)
    assert Y.dtype == dtype
    assert_product(Y, X, W.double() * w_scale[:, None], bias.double())


def test_the_kernel_takes_a_type_for_each_tensor():
    X, W, Y = torch.randn(2, 70), torch.randn(N, 70).half(), torch.empty(2, N)
    bias, x_scale, w_scale = torch.randn(N).bfloat16(), torch.rand(2).half(), torch.rand(N)
    kiln.Jit().load("lib:linear")(X, W, Y, bias, x_scale, w_scale)
    assert_product(Y, X.double() * x_scale[:, None], W.double() * w_scale[:, None], bias.double())


def test_a_row_of_bytes_gives_exact_integers():
    X, W = (torch.randint(-128, 128, (rows, 200), dtype=torch.int8) for rows in (1, N))
    X[0, :2], W[0, :2] = -128, -128
    for weights in (W, W.view(torch.uint8)):
        assert torch.equal(kt.linear(X.to(DEVICE), weights.to(DEVICE)).cpu(), X.int() @ weights.int().T)


def test_gradients_of_mixed_types():
    check(kt.linear, lambda X, W: F.linear(X, W), BF16, X=randn(3, 40, dtype=BF16), W=randn(24, 40))


def test_the_operators_can_be_traced():
    X, W = randn(2, 64), formats.random_gguf("Q4_0", N, 2)[0].to(DEVICE)
    traced = torch.compile(lambda X: kt.gguf_linear(X, W, format="Q4_0"), backend="aot_eager", fullgraph=True)
    assert torch.equal(traced(X), kt.gguf_linear(X, W, format="Q4_0"))
