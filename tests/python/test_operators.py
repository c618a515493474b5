"""These run on the GPU if PyTorch has one, and else on the CPU."""

import itertools

import pytest
import references
import torch
import torch.nn.functional as F
from references import DEVICE, TOLERANCES, assert_near, check, ints, rand, randn

import kiln
import kiln.torch as kt

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")


@pytest.mark.parametrize("batch", [(), (3,)])
def test_gemm(batch):
    check(kt.gemm, lambda A, B: A @ B, A=randn(*batch, 33, 70), B=randn(*batch, 70, 17))


def test_a_scale_of_zero_is_not_taken_for_the_default():
    with pytest.raises(ValueError, match="scale"):
        kt.attention(*[randn(1, 1, 4, 64)] * 3, scale=0.0)


def test_a_wide_bias_is_not_rounded_to_the_type_of_the_weights():
    x, weight = torch.zeros(1, 2, 5, device=DEVICE), torch.ones(2, 3, dtype=torch.bfloat16, device=DEVICE)
    bias = torch.full((2,), 1.003, device=DEVICE)
    assert torch.equal(kt.causal_conv1d(x, weight, bias)[0, :, 0], bias)


def test_data_that_break_a_precondition_are_an_error():
    state, x, weight = randn(2, 4, 3), randn(1, 4), randn(4, 4)
    assert not kt.causal_conv1d_update(state, x, weight, state_indices=ints(-1)).any()
    refused(lambda: kt.causal_conv1d_update(state, x, weight, state_indices=ints(5)), "state index")
    refused(lambda: kt.grouped_gemm(randn(3, 40), randn(3, 40, 24), ints(0, 3, 1, 2)), "offsets")


def test_f64_keeps_its_precision():
    def f64(*shape):
        return randn(*shape, dtype=torch.float64)

    check(kt.linear, lambda X, W, bias: F.linear(X, W, bias), torch.float64, X=f64(3, 8), W=f64(5, 8), bias=f64(5))
    check(kt.causal_conv1d, references.causal_conv1d, torch.float64, x=f64(1, 2, 9), weight=f64(2, 3), bias=f64(2))
    check(kt.norm, references.norm, torch.float64, x=f64(3, 8), weight=f64(8))


def test_a_state_keeps_its_own_type():
    x, weight, state = randn(1, 4, 5, dtype=torch.bfloat16), randn(4, 4), randn(1, 4, 3)
    y, final_state = kt.causal_conv1d(x, weight, initial_state=state, return_final_state=True)
    assert (y.dtype, final_state.dtype) == (torch.bfloat16, torch.float32)
    assert_near(kt.causal_conv1d_update(state, x, weight), y.double(), TOLERANCES[torch.bfloat16])
    assert torch.equal(state, final_state)


def test_a_lazily_negated_view_keeps_its_sign():
    A, B = torch.complex(randn(5, 7), randn(5, 7)).conj().imag, randn(7, 3)
    assert A.is_neg()
    assert_near(kt.gemm(A, B), A.double() @ B.double(), TOLERANCES[torch.float32])


def test_forward_mode_is_refused_and_does_not_give_zeros():
    x, tangent = randn(3, 5), randn(3, 5)
    with pytest.raises(NotImplementedError, match="cumsum has no forward-mode"):
        torch.func.jvp(kt.cumsum, (x,), (tangent,))
    with torch.autograd.forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match="cumsum has no forward-mode"):
            kt.cumsum(torch.autograd.forward_ad.make_dual(x, tangent))
        assert_near(kt.cumsum(x), x.double().cumsum(-1), TOLERANCES[torch.float32])


def test_gemm_of_integers_is_exact():
    A, B = (torch.randint(-128, 128, (40, 40), dtype=torch.int8) for _ in "AB")
    assert torch.equal(kt.gemm(A.to(DEVICE), B.to(DEVICE)).cpu(), A.int() @ B.int())


@pytest.mark.parametrize(
    ("dtype", "wide", "value"), [(torch.int8, torch.int32, 100), (torch.float8_e4m3fn, torch.float32, 8)]
)
def test_narrow_results_widen(dtype, wide, value):
    A = torch.full((64, 64), value, device=DEVICE).to(dtype)
    for C in (kt.gemm(A, A), kt.gemm(A[None], A[None]), kt.linear(A, A), kt.grouped_gemm(A, A[None], ints(0, 64))):
        assert (C.dtype, C.unique().tolist()) == (wide, [64 * value * value])
    assert kt.linear(A, A, torch.full((64,), 0.5, device=DEVICE)).unique().tolist() == [64 * value * value + 0.5]
    sums = kt.cumsum(A)
    assert (sums.dtype, sums[0, -1]) == (wide, 64 * value)


def refused(call, match):
    """On a GPU the error comes later."""
    with pytest.raises(kiln.Error, match=match):
        kiln.synchronize(call())


@pytest.mark.parametrize("excess", [1 << 32, -(1 << 32)])
def test_an_index_that_does_not_fit_is_an_error(excess):
    x, weight, state = randn(1, 4, 3), randn(4, 4), randn(2, 4, 3)
    refused(lambda: kt.grouped_gemm(randn(5, 40), randn(1, 40, 24), ints(0, 5 + excess)), "32 bits")
    refused(lambda: kt.causal_conv1d(x, weight, sequence_ids=ints([0, 0, excess])), "32 bits")
    refused(lambda: kt.causal_conv1d_update(state, x, weight, positions=ints(excess), state_indices=ints(0)), "32 bits")


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint32])
def test_the_kernel_that_narrows_indices_on_a_gpu(dtype):
    narrow, y = kiln.Jit().load("lib:narrow_indices"), torch.zeros(2, dtype=torch.int32, device=DEVICE)
    narrow(ints(7, (1 << 31) - 1).to(dtype), y)
    assert y.tolist() == [7, (1 << 31) - 1]
    refused(lambda: narrow(ints(7, 1 << 31).to(dtype), y) or y, "32 bits")


def test_grouped_gemm():
    def reference(A, B, offsets):
        return torch.cat([A[:5] @ B[0], A[5:90] @ B[2], A.new_zeros(10, 24)])

    check(kt.grouped_gemm, reference, A=randn(100, 40), B=randn(3, 40, 24), offsets=ints(0, 5, 5, 90))


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "silu"])
def test_linear(activation):
    def reference(X, W, bias, activation):
        return getattr(F, activation)(F.linear(X, W, bias)) if activation else F.linear(X, W, bias)

    check(kt.linear, reference, X=randn(2, 9, 40), W=randn(24, 40), bias=randn(24), activation=activation)


def test_quantised_products():
    X, W, scales = randn(5, 256), torch.randint(-128, 128, (24, 256), dtype=torch.int8, device=DEVICE), rand(2, 24)
    expected = X.double() @ (W * scales.T.repeat_interleave(128, 1).double()).T
    assert_near(kt.quantized_gemm(X, W.view(torch.uint8), scales, bits=8), expected, 1e-4)
    scaled = kt.linear(W, W, x_scale=scales[0], w_scale=scales[1], dtype=torch.float32)
    assert_near(scaled, scales[0, :, None] * scales[1] * (W.double() @ W.double().T), 1e-4)


@pytest.mark.parametrize(
    ("dim", "reverse", "is_segmented"), [(-1, False, False), (0, True, False), (1, False, True), (1, True, True)]
)
def test_cumsum(dim, reverse, is_segmented):
    def reference(x, dim, starts, reverse):
        kept = torch.ones_like(x) if starts is None else (~starts).double()
        axes = [dim] if reverse else []
        return references.recurrence(kept.flip(axes), x.flip(axes), dim).flip(axes)

    x = randn(5, 300, 3)
    check(kt.cumsum, reference, x=x, dim=dim, starts=rand(*x.shape) < 0.1 if is_segmented else None, reverse=reverse)


def test_recurrence():
    check(kt.recurrence, references.recurrence, a=rand(3, 1100), b=randn(3, 1100))


def scan_arguments(dtype=torch.float32, states=(2, 2, 8, 130), is_complex=False):
    number = torch.complex64 if is_complex else torch.float32
    u, delta, z = (randn(2, 6, 130, dtype=dtype) for _ in range(3))
    B, C = (randn(*states, dtype=number if len(states) == 2 else dtype) for _ in "BC")
    A = -rand(6, 8) + (1j * randn(6, 8) if is_complex else 0)
    extras = {"D": randn(6), "z": z, "delta_bias": randn(6), "initial_state": randn(2, 6, 8, dtype=number)}
    return {"u": u, "delta": delta, "A": A, "B": B, "C": C, "delta_softplus": True} | extras


@pytest.mark.parametrize(
    ("dtype", "states", "is_complex"),
    [(torch.bfloat16, (2, 2, 8, 130), False), (torch.float32, (2, 8, 260), True), (torch.float32, (6, 8), True)],
)
def test_selective_scan(dtype, states, is_complex):
    arguments = scan_arguments(dtype, states, is_complex)
    check(kt.selective_scan, references.selective_scan, dtype, **arguments, return_final_state=True)


def test_packed_selective_scan_with_the_same_bits_each_time():
    def reference(u, delta, A, B, C, offsets):
        parts = [slice(*bounds) for bounds in itertools.pairwise(offsets.tolist())]
        ys = [references.selective_scan(u[..., t], delta[..., t], A, B[..., t], C[..., t]) for t in parts]
        return F.pad(torch.cat(ys, -1), (0, 10))

    arguments = {"u": randn(1, 40, 160), "delta": rand(1, 40, 160), "A": -rand(40, 16), "offsets": ints(0, 70, 150)}
    arguments |= {"B": randn(1, 16, 160).requires_grad_(), "C": randn(1, 16, 160)}
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        check(kt.selective_scan, reference, **arguments)
        first, second = (
            torch.autograd.grad(kt.selective_scan(**arguments), arguments["B"], arguments["u"]) for _ in "12"
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first[0], second[0])


def test_selective_scan_update_goes_on_from_a_final_state():
    given = scan_arguments()
    expected, final_state = kt.selective_scan(**given, return_final_state=True)
    steps = ("u", "delta", "B", "C", "z")
    _, state = kt.selective_scan(**given | {name: given[name][..., :-1] for name in steps}, return_final_state=True)
    del given["initial_state"]
    y = kt.selective_scan_update(state, **given | {name: given[name][..., -1] for name in steps})
    assert_near(y, expected[..., -1], 1e-4)
    assert_near(state, final_state, 1e-4)


def chunked_arguments():
    sequences = {"x": randn(2, 70, 4, 8), "dt": randn(2, 70, 4), "B": randn(2, 70, 2, 16), "C": randn(2, 70, 2, 16)}
    return sequences | {"z": randn(2, 70, 4, 8), "A": -rand(4), "D": randn(4), "dt_bias": randn(4), "dt_softplus": True}


def test_chunked_scan_and_its_update():
    given = chunked_arguments()
    y, final_state = check(
        kt.chunked_scan, references.chunked_scan, **given, initial_state=randn(2, 4, 8, 16), return_final_state=True
    )
    state, steps = final_state.detach().clone(), ("x", "dt", "B", "C", "z")
    y = kt.chunked_scan_update(state, **given | {name: given[name][:, 0] for name in steps})
    first = given | {name: given[name][:, :1] for name in steps}
    expected, next_state = references.chunked_scan(**first, initial_state=final_state, return_final_state=True)
    assert_near(y, expected[:, 0], 1e-4)
    assert_near(state, next_state, 1e-4)


def test_causal_conv1d_and_its_update():
    given = {"x": randn(2, 50, 12).mT, "weight": randn(12, 4), "bias": randn(12), "silu": True}
    start = randn(2, 12, 3)
    y, final_state = check(
        kt.causal_conv1d, references.causal_conv1d, **given, initial_state=start, return_final_state=True
    )
    assert y.stride() == given["x"].stride()
    assert_near(kt.causal_conv1d_update(start, **given), y, 1e-6)
    assert torch.equal(start, final_state)


def test_only_a_final_state_may_be_used():
    x = randn(1, 2, 5).requires_grad_()
    kt.causal_conv1d(x, randn(2, 3), return_final_state=True)[1].sum().backward()
    assert x.grad.tolist() == [[[0, 0, 0, 1, 1]] * 2]


def test_depthwise_conv1d():
    def reference(x, weight, bias):
        return F.conv1d(x, weight[:, None], bias, padding=2, groups=6)

    check(kt.depthwise_conv1d, reference, x=randn(2, 6, 40), weight=randn(6, 5), bias=randn(6))


def test_fft_conv():
    u, pregate, postgate = (randn(3, 2, 100, dtype=torch.float16) for _ in range(3))
    check(kt.fft_conv, references.fft_conv, torch.float16, u=u, k=randn(2, 90), pregate=pregate, postgate=postgate)


def test_norms():
    given = {"x": randn(2, 5, 48, dtype=torch.bfloat16), "weight": randn(48)}
    _, total = check(
        kt.norm, references.norm, torch.bfloat16, **given, bias=randn(48), residual=randn(2, 5, 48), return_total=True
    )
    assert total.dtype == torch.float32
    z = randn(2, 5, 48, dtype=torch.bfloat16)
    check(kt.norm, references.norm, torch.bfloat16, **given, z=z, rms=True, group=16, gate_first=True)


def test_attention():
    def reference(Q, K, V, causal):
        return F.scaled_dot_product_attention(Q, K, V, is_causal=causal, enable_gqa=True)

    Q, K, V = randn(1, 4, 50, 32), randn(1, 2, 50, 32), randn(1, 2, 50, 32)
    (whole,) = check(kt.attention, reference, Q=Q, K=K, V=V, causal=True)
    assert_near(kt.packed_attention(Q[0], K[0], V[0], ints(0, 50), ints(0, 50), causal=True), whole[0], 1e-4)


def test_decoding():
    Q, scale = randn(1, 1, 1, 32), rand(2, 1, 16) / 64
    K, V = (torch.randint(-128, 128, (2, 1, 16, 32), dtype=torch.int8, device=DEVICE) for _ in "KV")
    keys, values = ((X * scale[..., None]).flip(0).reshape(1, 1, 32, 32)[:, :, :20] for X in (K, V))
    result = kt.decode_attention(Q, K, V, scale, scale, ints([1, 0]), ints(20))
    assert_near(result, F.scaled_dot_product_attention(Q.double(), keys.double(), values.double()), 1e-3)

    state, q, k, v, g, beta = (
        randn(1, 1, 16, 8),
        randn(1, 1, 16),
        randn(1, 1, 16),
        randn(1, 1, 8),
        -rand(1, 1, 16),
        rand(1, 1),
    )
    decayed = (g.exp()[..., None] * state)[0, 0].double()
    expected = decayed + beta * torch.outer(k[0, 0].double(), v[0, 0] - k[0, 0].double() @ decayed)
    assert_near(kt.delta_step(state, q, k, v, g, beta, scale=1)[0, 0], q[0, 0].double() @ expected, 1e-4)
    assert_near(state[0, 0], expected, 1e-4)


class Block(torch.nn.Module):
    def __init__(self, ops):
        super().__init__()
        self.ops = ops
        self.project, self.filters, self.gain, self.A = (
            torch.nn.Parameter(value) for value in (randn(32, 16) / 4, randn(32, 4) / 2, rand(16), -rand(16, 8))
        )

    def forward(self, x):
        linear = getattr(self.ops, "linear", F.linear)
        mixed = self.ops.causal_conv1d(linear(x, self.project).mT, self.filters, silu=True)
        u, B, C = mixed.split([16, 8, 8], 1)
        y = self.ops.selective_scan(u, x.mT, self.A, B, C, delta_softplus=True)
        return self.ops.norm(y.mT, self.gain, rms=True)


def check_block(run, dtype):
    block, reference, x = Block(kt), Block(references).double(), randn(2, 70, 16)
    reference.load_state_dict(block.state_dict())
    y, expected, seed = run(block, x), reference(x.double()), randn(2, 70, 16)
    assert y.dtype == dtype
    y.backward(seed.to(dtype))
    expected.backward(seed.double())
    for ours, exact in zip(block.parameters(), reference.parameters(), strict=True):
        assert ours.grad.dtype == torch.float32
        assert (ours.grad - exact.grad).norm() <= TOLERANCES[dtype] * exact.grad.norm()
    assert_near(y, expected, TOLERANCES[dtype])


def test_autocast():
    check_block(torch.autocast(DEVICE, torch.float16)(lambda block, x: block(x)), torch.float16)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile_makes_one_graph(dynamic):
    check_block(
        lambda block, x: torch.compile(block, fullgraph=True, dynamic=dynamic, backend="aot_eager")(x), torch.float32
    )


def test_inductor_keeps_an_update_in_place():
    state, x, weight = randn(2, 6, 3), randn(2, 6), randn(6, 4)
    expected, next_state = references.causal_conv1d(x[..., None], weight, initial_state=state, return_final_state=True)
    assert_near(torch.compile(kt.causal_conv1d_update, fullgraph=True)(state, x, weight), expected[..., 0], 1e-5)
    assert torch.equal(state, next_state)


def test_a_mistake_names_the_argument():
    given = scan_arguments()
    with pytest.raises(kiln.Error, match="`delta` holds f16"):
        kt.selective_scan(**given | {"delta": given["delta"].half()})
    with pytest.raises(kiln.Error, match=r"`D` has shape \[5\]"):
        kt.selective_scan(**given | {"D": randn(5)})
    with pytest.raises(ValueError, match="`B` has shape"):
        kt.selective_scan(**given | {"B": randn(8)})


@pytest.mark.parametrize(
    "mistake",
    [
        lambda tensor: tensor.to("meta"),
        lambda tensor: tensor.cpu().numpy(),
        lambda tensor: tensor.to(torch.complex64),
        lambda tensor: tensor.long(),
        lambda tensor: tensor.flatten()[0],
    ],
)
def test_a_mistake_that_a_conversion_would_hide_names_the_argument(mistake):
    calls = {
        kt.norm: {"x": randn(3, 8), "weight": randn(8), "bias": randn(8), "residual": randn(3, 8)},
        kt.fft_conv: {"u": randn(2, 3, 8), "k": randn(3, 8), "pregate": randn(2, 3, 8)},
        kt.depthwise_conv1d: {"x": randn(2, 3, 8), "weight": randn(3, 3), "bias": randn(3)},
        kt.chunked_scan: {name: one for name, one in chunked_arguments().items() if torch.is_tensor(one)},
    }
    for function, given in calls.items():
        for name, tensor in given.items():
            with pytest.raises((TypeError, ValueError, kiln.Error), match=f"`{name}`"):
                function(**given | {name: mistake(tensor.detach())})


def test_packed_sequences_must_all_have_one_length():
    given = {name: one[:1] if name in ("x", "dt", "B", "C", "z") else one for name, one in chunked_arguments().items()}
    with pytest.raises(kiln.Error, match="`dt` has shape"):
        kt.chunked_scan(**given | {"dt": randn(1, 80, 4)}, offsets=ints(0, 30, 70))


def test_shapes_that_do_not_broadcast_are_named():
    with pytest.raises(ValueError, match=r"\[3, 4\] of `a` and \[5\] of `b`"):
        kt.recurrence(randn(3, 4), randn(5))


@needs_gpu
def test_a_graph_replays_with_new_values():
    x = randn(2, 1 << 20)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = kt.cumsum(x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_near(y, x.double().cumsum(1), 1e-4)


@needs_gpu
def test_a_launch_follows_the_current_stream():
    x = torch.zeros(1, 1000, device=DEVICE)
    kt.cumsum(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert kt.cumsum(x.fill_(1))[0, -1] == 1000


@needs_gpu
@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_other_frameworks_arrays(name):
    framework = pytest.importorskip(name)
    x, y = framework.ones((3, 1000), dtype="float32") * 2, framework.zeros((3, 1000), dtype="float32")
    kiln.Jit().load("lib:cumsum")(x, y)
    assert float(y[2, -1]) == 2000


@pytest.fixture
def poisoned():
    """PyTorch then fills new memory with NaN."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def scan_of(length, **extras):
    u, B = rand(1, 6, length), rand(1, 8, length)
    return kt.selective_scan, (u, u, -rand(6, 8), B, B, rand(6), u, rand(6), False, True), extras


def chunked_scan_of(length):
    x, B = rand(1, length, 2, 8), rand(1, length, 1, 16)
    return kt.chunked_scan, (x, rand(1, length, 2), -rand(2), B, B, rand(2), x, rand(2)), {"return_final_state": True}


EDGES = {
    "gemm of no depth": lambda: (kt.gemm, (rand(3, 0), rand(0, 5)), {}),
    "linear of no rows": lambda: (kt.linear, (rand(0, 3), rand(5, 3), rand(5)), {}),
    "rows of no group": lambda: (kt.grouped_gemm, (rand(9, 40), rand(2, 40, 24), ints(2, 2, 7)), {}),
    "rows of no sequence": lambda: (kt.packed_attention, (*rand(3, 1, 9, 32), ints(2, 4, 7), ints(0, 0, 5)), {}),
    "no keys": lambda: (kt.attention, (rand(1, 1, 3, 32), *rand(2, 1, 1, 0, 32)), {}),
    "steps of no sequence": lambda: scan_of(200, offsets=ints(70, 70, 100)),
    "a scan of no steps": lambda: scan_of(0),
    "a chunked scan of no steps": lambda: chunked_scan_of(0),
    "a convolution of no steps": lambda: (
        kt.causal_conv1d,
        (rand(2, 6, 0), rand(6, 4), rand(6)),
        {"initial_state": rand(2, 6, 3), "return_final_state": True},
    ),
    "a filter of no batch": lambda: (kt.depthwise_conv1d, (rand(0, 6, 5), rand(6, 3), rand(6)), {}),
    "an FFT of no batch": lambda: (kt.fft_conv, (rand(0, 2, 8).half(), rand(2, 8)), {}),
    "an FFT of no steps": lambda: (kt.fft_conv, (rand(1, 2, 0).half(), rand(2, 8)), {}),
    "a norm of no rows": lambda: (kt.norm, (rand(0, 48), rand(48), rand(48)), {}),
}


@pytest.mark.parametrize("case", EDGES)
def test_every_element_of_a_result_is_written(poisoned, case):
    function, arguments, named = EDGES[case]()
    tensors = [value for value in (*arguments, *named.values()) if torch.is_tensor(value) and value.is_floating_point()]
    leaves = [tensor.requires_grad_() for tensor in tensors]
    results = function(*arguments, **named)
    results = list(results) if isinstance(results, tuple) else [results]
    results += torch.autograd.grad(results, leaves, [torch.ones_like(result) for result in results])
    assert [result.isfinite().all().item() for result in results] == [True] * len(results)
