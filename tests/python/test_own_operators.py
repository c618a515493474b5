"""`kiln.torch.operator`. These run on the GPU if PyTorch has one, and else in the interpreter."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from references import DEVICE, ints, rand, randn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad, gradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kiln
import kiln.torch as kt
from kiln._kiln import survey

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.* is deprecated")
JIT = kiln.Jit(mode="interpret" if DEVICE == "cpu" else "native")

TEXT = """
kernel gate<T = f32, SQUARE = false>(
    x: T[M, N], w: T[N], out y: T[M, N], bias: T[N]?, out sums: T[M]?, scale: f64 = 2) {
  require N <= 16
  parallel m in 0..M {
    let n = span(0, 16)
    var row = T(scale) * x[m, n] * w[n]
    if SQUARE { row *= x[m, n] }
    if has(bias) { row += bias[n] }
    y[m, n] = row
    if has(sums) { sums[m] = sum(row) }
  }
}

kernel decay<T = f32>(x: T[N], inout s: T[N], out y: T[N]) {
  parallel i in tiles(N, 16) { y[i] = s[i] * x[i]; s[i] = s[i] * s[i] + x[i] }
}

kernel product<T = f32>(a: T[M, K], b: T[K, N], out c: T[M, N], bias: f32[N]?) {
  parallel m in tiles(M, 16), n in tiles(N, 16) {
    var total = zeros(f32, 16, 16)
    for k in tiles(K, 16) { total += dot(a[m, k], b[k, n]) }
    if has(bias) { total += bias[n][None, :] }
    c[m, n] = total
  }
}

kernel spread<T = f32>(x: T[N], places: i32[N], out y: T[SLOTS], out twice: i32[cdiv(N, 2) + extra], extra: i32 = 0) {
  parallel i in 0..N { y[places[i]] = x[i] }
  parallel i in 0..cdiv(N, 2) { twice[i] = 2 * places[i] }
}

kernel count<U = i32>(out y: U[N]) { parallel i in tiles(N, 16) { y[i] = U(index(i)) } }

kernel wave<T = f32>(x: T[N], out y: T[N], out slope: T[N]?) {
  parallel i in tiles(N, 16) { y[i] = sin(x[i]); if has(slope) { slope[i] = cos(x[i]) } }
}

kernel by_slope<U = f32>(slope: U[L], dy: U[L], out dx: U[L]) {
  parallel i in tiles(L, 16) { dx[i] = slope[i] * dy[i] }
}
"""


def load(name):
    return JIT.compile(TEXT, name)


gate, decay, product, spread, count = (
    kt.operator(load(name)) for name in ("gate", "decay", "product", "spread", "count")
)
wave = kt.operator(load("wave"), backward=load("by_slope"))


def plain_gate(x, w, bias=0, scale=2):
    return scale * x * w + bias


def leaves(*shapes, dtype=torch.float32):
    return [randn(*shape, dtype=dtype).requires_grad_() for shape in shapes]


def assert_same(ours, plain, *inputs):
    """In their results and their gradients."""
    results = [function(*inputs) for function in (ours, plain)]
    seed = torch.randn_like(results[1])
    assert_close(*[[result, *torch.autograd.grad(result, inputs, seed)] for result in results])


def test_a_signature_is_read_with_no_arrays():
    kernel = load("spread")
    assert [(one.name, one.kind) for one in kernel.parameters[1:]] == [
        ("places", "in"),
        ("y", "out"),
        ("twice", "out"),
        ("extra", "scalar"),
        ("T", "constant"),
    ]
    given = kiln.Placeholder(np.float16, [5]), np.zeros(5, "i4")
    outputs = kernel.outputs(*given, SLOTS=9, extra=1)
    assert [(name, one.type, one.shape) for name, one in outputs.items()] == [
        ("y", "f16", (9,)),
        ("twice", "i32", (4,)),
    ]
    assert (kernel.sizes, kernel.constants(*given)) == (("N", "SLOTS"), {"T": "f16"})
    with pytest.raises(kiln.Error, match="N is 4, as the caller set it"):
        kernel.outputs(*given, SLOTS=9, N=4)


def test_arguments_go_by_position_or_by_name():
    x, w, bias = randn(3, 5), randn(5), randn(5)
    assert_close(gate(x, w), plain_gate(x, w))
    assert_close(gate(x, w, bias, 3), plain_gate(x, w, bias, 3))
    assert_close(
        gate(w=w, x=x, bias=None, scale=np.float32(0.5), SQUARE=True, sums=False), plain_gate(x * x, w, 0, 0.5)
    )
    assert_close(gate(x, w, sums=True), (plain_gate(x, w), plain_gate(x, w).sum(1)))
    assert gate(randn(5, 3).T, w).stride() == (1, 3)
    assert gate(x.to("meta"), w.to("meta"), sums=True)[1].shape == (3,)
    assert_close(count(N=4, U=torch.int64, device=DEVICE), torch.arange(4, device=DEVICE))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, w: gate(x), kiln.Error, "`w` is missing"),
        (lambda x, w: gate(x, w, w, 1, 1), TypeError, "too many arguments"),
        (lambda x, w: gate(x, w, x=x), TypeError, "`x` is given twice"),
        (lambda x, w: gate(x, w, y=x), TypeError, "`y` is an output"),
        (lambda x, w: gate(x, w, bais=w), kiln.Error, "no parameter `bais`"),
        (lambda x, w: gate(x, w, scale=w[0]), kiln.Error, "`scale` is a scalar"),
        (lambda x, w: gate(x, w, SQUARE=[1]), TypeError, "`SQUARE`"),
        (lambda x, w: gate(x, w, stream=0), TypeError, "`stream` comes from PyTorch"),
        (lambda x, w: gate(x[0], w, sums=True), kiln.Error, r"`x` has shape \[5\]"),
        (lambda x, w: gate(x, w[1:]), kiln.Error, r"`w` has shape \[4\]"),
        (lambda x, w: gate(x, w.half()), kiln.Error, "`w` holds f16"),
        (lambda x, w: gate(x, [1.0]), TypeError, "`w` must be a PyTorch tensor"),
        (lambda x, w: gate(x, w.to("meta")), kiln.Error, "`w` is on meta"),
        (lambda x, w: spread(w, ints(0, 1, 2, 3, 4)), kiln.Error, "named `SLOTS`"),
        (lambda x, w: spread(w, ints(0, 1, 2, 3, 4), SLOTS=-1), kiln.Error, "SLOTS cannot be -1"),
        (lambda x, w: kt.operator(load("gate"), load("by_slope")), kiln.Error, "`slope` of the backward kernel"),
        (lambda x, w: kt.operator(gate), TypeError, "must be a kiln.Kernel"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    for x in (randn(3, 5), *leaves((3, 5))):
        with pytest.raises(error, match=message):
            call(x, randn(5))


def test_what_a_kernel_does_not_store_is_zero():
    torch.use_deterministic_algorithms(True, warn_only=True)  # New memory then holds NaN, or the greatest integer.
    try:
        y, twice = spread(ints(5, 6, 7).float(), ints(3, 0, 1), SLOTS=5, extra=1)
    finally:
        torch.use_deterministic_algorithms(False)
    assert (y.tolist(), twice.tolist()) == ([6, 7, 0, 5, 0], [6, 0, 0])


@pytest.mark.parametrize(
    ("body", "is_filled"),
    [
        ("parallel m in 0..M, n in tiles(N, 8) { y[m, n] = 1 }", True),
        ("parallel m in tiles(M, 4) { for n in reverse(tiles(N, 8)) { y[m, n] = 1 } }", True),
        ("require N <= 8; parallel m in 0..M { y[m, span(0, 8)] = 1 }", True),
        ("parallel m in 0..M, n in 0..N { y[m, n] = 1 }; parallel m in 0..M { y[m, 0] += 1 }", True),
        ("require N <= 9; parallel m in 0..M { y[m, span(0, 8)] = 1 }", False),
        ("parallel m in 0..M, n in tiles(N - 1, 8) { y[m, n] = 1 }", False),
        ("parallel m in 1..M, n in tiles(N, 8) { y[m, n] = 1 }", False),
        ("parallel m in 0..M, n in 0..N / 8 { y[m, span(8 * n, 8)] = 1 }", False),
        ("parallel m in 0..M, n in step(0..N, 2) { y[m, n] = 1 }", False),
        ("parallel m in 0..max(M, N) { y[m, m] = 1 }", False),
        ("parallel m in 0..M { for n in 0..m { y[m, n] = 1 } }", False),
        ("parallel m in 0..M, n in 0..N { if x[m, n] > 0 { y[m, n] = 1 } }", False),
        ("parallel m in 0..M, n in 0..N { if x[m, n] > 0 { return }; y[m, n] = 1 }", False),
        ("parallel m in 0..M { for n in 0..N { y[m, n] = 1; if x[m, n] > 0 { break } } }", False),
        ("parallel m in 0..M, n in 0..N { for k in 0..i64(x[0, 0]) { y[m, n] = 1 } }", False),
        ("parallel m in 0..M, n in 0..N { y[m, n] += 1 }", False),
    ],
)
def test_only_an_output_that_may_not_be_filled_is_cleared(body, is_filled):
    kernel, shape = (
        JIT.compile(f"kernel k(x: f32[M, N], out y: f32[M, N]) {{ {body} }}"),
        kiln.Placeholder("f32", (3, 3)),
    )
    assert survey(kernel, shape, shape).filled == ["y"] * is_filled


def test_a_repeated_call_follows_whatever_has_changed():
    x, w, places = randn(3, 3), randn(3), ints(3, 0, 1).int()
    for _ in range(2):
        for given in (x, x.T, x[:2], x.double(), torch.nn.Parameter(x), torch.complex(x, x).conj().imag):
            for scale, square in ((2, False), (3, False), (0.5, False), (0.5, True)):
                y = gate(given, w.to(given.dtype), scale=scale, SQUARE=square)
                assert_close(y, plain_gate(given**2 if square else given, w, 0, scale))
                assert y.stride() == (-given).stride()
        for slots, extra in ((4, 0), (5, 0), (5, 1)):
            y, twice = spread(w, places, SLOTS=slots, extra=extra)
            assert (len(y), len(twice), y[2]) == (slots, 2 + extra, 0)
            y.fill_(1)


def test_derived_gradients():
    x, w, bias = leaves((2, 3), (3,), (3,), dtype=torch.float64)
    assert gradcheck(lambda *given: gate(*given, scale=0.7, SQUARE=True, sums=True), (x, w, bias))
    assert gradcheck(lambda w: gate(x.detach().T.contiguous().T, w), (w,))
    assert gradcheck(lambda w: spread(w, ints(3, 0, 1), SLOTS=5)[0], (w,))
    assert_close(torch.autograd.grad(gate(x, w).sum(), x)[0], 2 * w.expand(2, 3))
    assert not spread(w, ints(3, 0, 1), SLOTS=5)[1].requires_grad


def test_repeated_calls_differ_in_what_they_take_give_and_want():
    x, w, bias = leaves((2, 3), (3,), (3,))
    for _ in range(2):
        assert_same(lambda x: gate(x, w.detach()), lambda x: plain_gate(x, w), x)
        assert_same(lambda w: gate(x.detach(), w, None, 3), lambda w: plain_gate(x, w, 0, 3), w)
        assert_same(lambda *given: gate(*given, 0.5), lambda *given: plain_gate(*given, 0.5), x, w, bias)
        assert_same(lambda x: gate(x, w, sums=False), lambda x: plain_gate(x, w), x)
        assert_same(lambda x: gate(x, w, sums=True)[0], lambda x: plain_gate(x, w), x)
        assert_same(lambda x: gate(x, w, sums=True)[1], lambda x: plain_gate(x, w).sum(1), x)


def test_a_backward_kernel_is_given_the_outputs_that_it_names():
    assert gradcheck(wave, leaves((4,), dtype=torch.float64))
    assert_same(lambda x: checkpoint(wave, x, use_reentrant=False), torch.sin, *leaves((4,)))
    with pytest.raises(NotImplementedError, match="by_slope has no gradient of `slope`"):
        wave(*leaves((4,)), slope=True)[1].sum().backward()


def two_steps(x, start, step=decay):
    state = start.clone()
    return step(x, state) + step(x, state) + state


def plain_decay(x, state):
    before = state.clone()
    state.copy_(before * before + x)
    return before * x


def test_gradients_flow_through_a_tensor_that_is_updated():
    assert_same(two_steps, lambda *given: two_steps(*given, plain_decay), *leaves((4,), (4,)))
    with pytest.raises(RuntimeError, match="leaf"):
        decay(*leaves((4,), (4,)))


def test_second_derivatives_and_forward_mode_are_errors():
    x, w = leaves((4,), (4,))
    for function in (wave, kt.cumsum, lambda x: kt.gemm(x[None], x[:, None]), lambda x: two_steps(x, w.detach())):
        (slope,) = torch.autograd.grad(function(x).square().sum(), x, create_graph=True)
        with pytest.raises(NotImplementedError, match="second derivatives"):
            (slope.sum() + x.sum()).backward()
        with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
            function(forward_ad.make_dual(x.detach(), w.detach()))
    slopes = torch.func.grad(lambda x: wave(x).sum())
    with pytest.raises(NotImplementedError, match="second derivatives"):
        torch.func.jacrev(slopes)(x)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(slopes, (x,), (w,))


def test_transforms():
    def each(function):
        def loss(w, x):
            return function(x, w).square().sum()

        x, w = torch.linspace(-1, 1, 24, device=DEVICE).view(2, 4, 3), torch.linspace(1, 2, 3, device=DEVICE)
        return [
            torch.vmap(function, (1, None))(x, w),
            torch.vmap(torch.vmap(function, (None, 0)), (0, None))(x, x[0]),
            torch.vmap(function, (0, None))(x[:0], w),
            torch.vmap(torch.func.grad(loss), (None, 0))(w, x),
            torch.func.grad(lambda w: torch.vmap(loss, (None, 0))(w, x).sum())(w),
            torch.func.vjp(function, x[0], w)[1](x[1]),
            torch.func.jacrev(function, 1)(x[0], w),
            torch.compile(torch.vmap(torch.func.grad(loss), (None, 0)), fullgraph=True, backend="aot_eager")(w, x),
        ]

    assert_close(each(gate), each(plain_gate))
    x, state = randn(2, 4), randn(2, 4)
    assert_close(torch.vmap(two_steps)(x, state), two_steps(x, state, plain_decay))
    assert_close(torch.vmap(torch.func.grad(lambda x: kt.cumsum(x).sum()))(x)[1], ints(4, 3, 2, 1).float())


def test_autocast_lowers_products_and_promotes_the_rest():
    a, b, bias = leaves((3, 5), (5, 4), (4,))
    for wrap in (
        lambda function: function,
        lambda function: torch.compile(function, fullgraph=True, backend="aot_eager"),
    ):
        with torch.autocast(DEVICE, torch.bfloat16):
            c = wrap(lambda: product(a, b, bias.half()))()
            y = wrap(lambda: gate(a.bfloat16(), b[:, 0]))()
        assert (c.dtype, y.dtype) == (torch.bfloat16, torch.float32)
        assert_close(c.float(), a @ b + bias, atol=0.05, rtol=0.02)
        assert_close(torch.autograd.grad(c.sum(), a)[0], b.sum(1).expand(3, 5), atol=0.05, rtol=0.02)


def model(x, w):
    y, sums = gate(x, w, scale=1.5, sums=True)
    slots, twice = spread(sums, torch.arange(x.shape[0], device=DEVICE), SLOTS=x.shape[0] + 1, extra=x.shape[1])
    return torch.cat([two_steps(wave(sums), y[:, 0]), slots, twice.float()])


def test_one_compiled_graph_serves_every_size():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    for rows, columns in ((3, 5), (8, 2)):
        assert_same(compiled, model, *leaves((rows, columns), (columns,)))
    assert counter.frame_count == 1


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.gate = torch.nn.Parameter(randn(5)), gate

    def forward(self, x):
        return model(self.gate(x, self.w), self.w)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_and_trains(strict):
    module, file = Model(), io.BytesIO()
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(module, (rand(3, 5),), dynamic_shapes=shapes, strict=strict), file)
    assert_same(torch.export.load(file).module(), module, *leaves((6, 5)))


@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, given: make_fx(function)(*given)])
def test_other_tracers(trace):
    def step(x, state):
        return decay(gate(x, x[0], scale=0.5)[0], state)

    traced, x, states = trace(step, (rand(3, 5), torch.zeros(5, device=DEVICE))), rand(3, 5), rand(5).repeat(2, 1)
    assert_close([traced(x, states[0]), states[0]], [step(x, states[1]), states[1]])


def test_kernels_of_one_name_stay_apart_and_are_pickled():
    kernel = JIT.compile(
        "kernel k<fn f = fn(x) = 2 * x>(x: f32[N], out y: f32[N]) { parallel i in tiles(N, 16) { y[i] = f(x[i]) } }"
    )
    double, cube = (
        kt.operator(kernel),
        pickle.loads(pickle.dumps(kt.operator(kernel.specialize(f="fn(x) = x * x * x")))),
    )
    both = torch.compile(lambda x: double(x) + cube(x), fullgraph=True, backend="aot_eager")
    assert_same(both, lambda x: 2 * x + x**3, *leaves((4,)))
    assert_same(copy.deepcopy(wave), torch.sin, *leaves((4,)))
    assert_same(pickle.loads(pickle.dumps(kt.operator(kernel, kernel.gradient()))), lambda x: 2 * x, *leaves((4,)))


def test_the_operators_that_pytorch_sees_pass_its_checks():
    x, w = leaves((3, 5), (5,))
    graph = make_fx(lambda x, w: gate(x, w, sums=True))(x, w).graph
    (call,) = graph.find_nodes(op="call_function", target=torch.ops.kiln.run.default)
    results = torch.library.opcheck(call.target, (*call.args[:2], [x, w], [], []))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.skipif(DEVICE == "cpu", reason="there is no GPU")
def test_a_graph_replays_both_passes():
    def ours(x, w):
        return gate(x, w, sums=True)[1]

    graphed = torch.cuda.make_graphed_callables(ours, tuple(leaves((3000, 5), (5,))))
    assert_same(graphed, ours, *leaves((3000, 5), (5,)))
