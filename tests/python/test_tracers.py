"""Autograd's version counter, PyTorch's tracers, and tensors whose memory is not their value."""

import pytest
import torch
from references import DEVICE, ints, rand, randn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import kiln
import kiln.torch as kt
from kiln.dropins import (
    _causal_conv1d,
    _causal_conv1d_cuda,
    _layer_norm,
    _selective_scan_cuda,
    _selective_scan_interface,
    _selective_state_update,
    _sparse_conv,
    _ssd_combined,
)

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace.* is deprecated")


@pytest.fixture(scope="module")
def add():
    return kiln.Jit().compile("""kernel add(x: f32[N], out y: f32[N], inout total: f32[N]?) {
      parallel i in tiles(N, 64) { y[i] = x[i]; if has(total) { total[i] += x[i] } }
    }""")


def test_autograd_notices_that_a_saved_tensor_was_written(add):
    w, seven = rand(4).requires_grad_(), torch.full((4,), 7.0, device=DEVICE)
    writes = [
        lambda x: add(seven, x),
        lambda x: add(y=x[1:], x=seven[1:]),
        lambda x: add(seven, rand(4), x),
        lambda x: kt.causal_conv1d_update(x.view(1, 2, 2), rand(1, 2), rand(2, 3)),
        lambda x: _causal_conv1d_cuda.causal_conv1d_update(rand(1, 2), x.view(1, 2, 2), rand(2, 3), None, False),
    ]
    for write in writes * 2:  # An operator takes a quicker way the second time.
        x = torch.full((4,), 3.0, device=DEVICE)
        product = w * x
        write(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()


def test_reading_or_a_refused_call_leaves_a_saved_tensor_valid(add):
    w, x = rand(4).requires_grad_(), torch.full((4,), 3.0, device=DEVICE)
    product = w * x
    add(x, rand(4))
    add.prepare(rand(4), x)
    with pytest.raises(kiln.Error):
        add(rand(5), x)
    product.sum().backward()
    assert w.grad.tolist() == [3] * 4


def test_an_inference_tensor_may_be_written(add):
    with torch.inference_mode():
        x, y = rand(4), rand(4)
        add(x, y)
    assert torch.equal(x, y)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


TRACERS = {
    "make_fx": lambda function, given: make_fx(function)(*given),
    "pre_dispatch": lambda function, given: make_fx(function, pre_dispatch=True)(*given),
    "fake": lambda function, given: make_fx(function, tracing_mode="fake")(*given),
    "functionalize": lambda function, given: make_fx(torch.func.functionalize(function))(*given),
    "export": lambda function, given: torch.export.export(Calling(function), tuple(given)).module(),
    "jit": lambda function, given: torch.jit.trace(function, tuple(given), check_trace=False),
    "compile": lambda function, given: torch.compile(function, fullgraph=True, backend="aot_eager"),
}


def scan_both_ways(u, delta, A, B, C, z, dxz):
    model = u, delta, A, B, C, None, z, None
    out, x, gated = _selective_scan_cuda.fwd(*model, False)
    gradients = _selective_scan_cuda.bwd(*model, u, x, out, dxz[:, 2:], False, False)
    return out, x, gated, *gradients[:5]


def convolve(x, weight, state, y):
    _causal_conv1d_cuda.causal_conv1d_fwd(x, weight, None, None, None, y, None, True)
    dx, dweight, _ = _causal_conv1d_cuda.causal_conv1d_bwd(x, weight, None, x, None, True)
    return dx, dweight, _causal_conv1d_cuda.causal_conv1d_update(x[..., 0], state, weight, None, False)


def step_with_heads(state, x, dt, A, B, C):
    return (_selective_state_update.selective_state_update(state.transpose(1, 2), x, dt, A, B, C),)


def mamba_1(xz, weight, x_weight, delta_weight, A):
    y = _selective_scan_interface.mamba_inner_fn(xz, weight, None, x_weight, delta_weight, x_weight, None, A)
    return (_layer_norm.rms_norm_fn(y, x_weight[:, 0], None),)


def mamba_2(zxbcdt, weight, A, norm_weight):
    model = zxbcdt, weight, None, A, -A, A, 64
    return (_ssd_combined.mamba_split_conv1d_scan_combined(*model, rmsnorm_weight=norm_weight, headdim=8, ngroups=2),)


def convolve_packed(x, weight, states):
    ids = torch.arange(20, device=DEVICE)[None] // 12
    y = _causal_conv1d.causal_conv1d_fn(x, weight, None, ids, states)
    return (_sparse_conv.PartialFFTConv(3)(y, weight),)


DROP_INS = {
    mamba_1: [(2, 12, 70), (6, 1, 4), (19, 6), (6, 3), (6, 8)],
    mamba_2: [(2, 70, 132), (96, 4), (4,), (32,)],
    convolve_packed: [(1, 6, 20), (6, 4), (2, 6, 3)],
    scan_both_ways: [(1, 2, 70), (1, 2, 70), (2, 8), (1, 1, 8, 70), (1, 1, 8, 70), (1, 2, 70), (1, 4, 70)],
    convolve: [(2, 6, 20), (6, 4), (2, 6, 3), (2, 6, 20)],
    step_with_heads: [(2, 8, 4, 16), (2, 4, 8), (2, 4, 8), (4, 8, 16), (2, 2, 16), (2, 2, 16)],
}


@pytest.mark.parametrize("function", DROP_INS)
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_drop_in_gives_and_writes_what_it_does_alone(tracer, function):
    def arguments():
        return [rand(*shape) / 10 for shape in DROP_INS[function]]

    traced, given = TRACERS[tracer](function, arguments()), arguments()
    copies = [tensor.clone() for tensor in given]
    torch.testing.assert_close([*traced(*given), *given], [*function(*copies), *copies])


def test_a_traced_scan_of_ones_counts():
    def last(u, A, B):
        return _selective_scan_cuda.fwd(u, u, A, B, B, None, None, None, False)[0][0, 0, -1]

    ones = torch.ones(1, 1, 5, device=DEVICE)
    given = ones, torch.zeros(1, 1, device=DEVICE), ones[None]
    assert make_fx(last)(*given)(*given) == 5


@pytest.mark.parametrize("tracer", TRACERS)
def test_traced_states_follow_the_offsets_of_each_call(tracer):
    def states(x, offsets):
        model = x, x[..., 0], -x[0, 0, :, 0], x, x, 64
        return _ssd_combined.mamba_chunk_scan_combined(*model, cu_seqlens=offsets, return_varlen_states=True)

    x, offsets = rand(1, 4, 2, 16), ints(0, 3, 4)
    traced = TRACERS[tracer](states, [x, ints(0, 1, 4)])
    torch.testing.assert_close(traced(x, offsets), states(x, offsets))


@pytest.mark.parametrize("tracer", [name for name in TRACERS if name != "compile"])
def test_a_bare_kernel_refuses_a_tracer_and_works_from_an_operator(add, tracer):
    def copied(x: torch.Tensor) -> torch.Tensor:
        y = torch.empty_like(x)
        add(x, y)
        return y

    with pytest.raises((kiln.Error, TypeError), match="custom_op"):
        TRACERS[tracer](copied, [rand(4)])
    operator = torch.library.custom_op(f"kiln_test::copied_{tracer}", copied, mutates_args=())
    operator.register_fake(torch.empty_like)
    x = rand(4)
    assert torch.equal(TRACERS[tracer](lambda x: operator(x), [rand(4)])(x), x)


def test_a_bare_kernel_runs_between_compiled_graphs_and_under_modes_that_record_nothing(add):
    def copied(x):
        y = torch.empty_like(x)
        add(x + 1, y)
        return y * 2

    compiled = torch.compile(copied, backend="aot_eager")
    for x in (rand(4), rand(4)):
        with FlopCounterMode(display=False), torch.device(DEVICE):
            assert torch.equal(copied(x), (x + 1) * 2)
        assert torch.equal(compiled(x), (x + 1) * 2)


def test_a_tensor_with_no_memory_is_refused(add):
    fake = FakeTensorMode().from_tensor(rand(4))
    zeros = torch._efficientzerotensor(6, device=DEVICE)
    for tensor in (fake, torch._to_functional_tensor(rand(4)), zeros[:4], zeros[2:]):
        with pytest.raises((kiln.Error, TypeError), match=r"`x`: .*memory"):
            add(tensor, rand(4))


def test_a_drop_in_takes_a_lazily_negated_view():
    x, weight = torch.complex(randn(2, 6, 20), randn(2, 6, 20)).conj().imag, randn(6, 4)
    results = [_causal_conv1d_cuda.causal_conv1d_fwd(given, weight, None, True) for given in (x, x.resolve_neg())]
    torch.testing.assert_close(*results)
