import importlib
import itertools

import pytest
import references
import torch
import torch.nn.functional as F
from references import assert_near, check, ints, rand, randn

import kiln
import kiln.torch


def drop_in(name):
    return importlib.import_module(f"kiln.dropins._{name}")


@pytest.mark.parametrize(("length", "is_complex"), [(1, False), (200, False), (129, True)])
def test_selective_scan_cuda(length, is_complex):
    extension = drop_in("selective_scan_cuda")
    u, z = randn(2, 12, length).chunk(2, 1)
    delta = randn(6, 2, length).transpose(0, 1)
    A = -rand(6, 8) + (1j * randn(6, 8) if is_complex else 0)
    B, C = randn(2, 1, 8, length * (1 + is_complex)), randn(6, 8, dtype=A.dtype)
    model = u, delta, A, B, C, randn(6), z, randn(6)
    exact = [tensor.to(torch.complex128 if tensor.is_complex() else torch.float64).requires_grad_() for tensor in model]
    expected, final_state = references.selective_scan(*exact, True, True)

    out, x, gated = extension.fwd(*model, True)
    assert_near(gated, expected, 1e-4)
    assert_near(out * F.silu(z), expected, 1e-4)
    assert_near(x[:, :, -1, 1::2], final_state, 1e-4)

    dout, dxz = randn(2, 6, length), randn(2, 12, length)
    *gradients, again = extension.bwd(*model, dout, x.contiguous(), out, dxz[:, 6:], True, True)
    assert_near(again, expected, 1e-4)
    wanted = torch.autograd.grad(expected, [*exact[:6], exact[7], exact[6]], dout.double())
    for gradient, reference in zip([*gradients[:-1], dxz[:, 6:]], wanted, strict=True):
        assert_near(gradient, reference, 1e-4)


def test_each_generation_of_causal_conv1d_cuda():
    extension = drop_in("causal_conv1d_cuda")
    model = x, weight, bias = [tensor.requires_grad_() for tensor in (randn(2, 6, 20), randn(6, 4), randn(6))]
    expected, dy = references.causal_conv1d(*model, True), randn(2, 6, 20)
    wanted = torch.autograd.grad(expected, model, dy)

    out = torch.zeros_like(x)
    assert extension.causal_conv1d_fwd(*model, None, None, out, None, True) is None
    for y in (out, *(extension.causal_conv1d_fwd(*model, *[None] * count, True) for count in (0, 1, 3))):
        assert_near(y, expected, 1e-5)

    given = [torch.zeros_like(tensor) for tensor in model]
    extension.causal_conv1d_bwd(*model, dy, None, None, None, *given, None, True)
    older = [
        extension.causal_conv1d_bwd(*model, dy, *middle, True) for middle in ([None], [None] * 2, [None] * 4 + [False])
    ]
    assert [len(gradients) for gradients in older] == [3, 3, 4]
    for gradients in (given, *older):
        for gradient, reference in zip(gradients[:3], wanted, strict=True):
            assert_near(gradient, reference, 1e-5)

    for last, extra in ((x[..., 4], []), (x[..., 4:5], [None]), (x[..., 4:5], [None, ints(0, 1).int()])):
        state = x[..., :4].detach().clone()
        assert_near(
            extension.causal_conv1d_update(last, state, weight, bias, True, *extra).view(2, 6), expected[..., 4], 1e-5
        )
        assert torch.equal(state, x[..., 1:5])
    with pytest.raises(TypeError, match="6 arguments"):
        extension.causal_conv1d_fwd(*model, None, None, True)


def test_the_states_of_packed_convolutions():
    x = torch.arange(1.0, 6, device=references.DEVICE)[:, None]
    states = drop_in("causal_conv1d").causal_conv1d_varlen_states(x, ints(0, 1, 1, 5), 3)
    assert states[:, 0].tolist() == [[0, 0, 1], [0, 0, 0], [3, 4, 5]]


def test_flash_fft_conv():
    conv = drop_in("flashfftconv").FlashFFTConv(256, torch.float16)
    torch.nn.Sequential(conv).load_state_dict({"0.twiddle_factors_fft": torch.zeros(3)})
    u = randn(2, 3, 200, dtype=torch.float16)
    check(conv, lambda u, k: references.fft_conv(u, k, period=256), torch.float16, u=u, k=randn(3, 256))


@pytest.mark.parametrize(("padding", "is_bhl"), [(1, True), (2, False), (0, True)])
def test_flash_depthwise_conv1d(padding, is_bhl):
    plain = torch.nn.Conv1d(6, 6, 3, padding=padding, groups=6, device=references.DEVICE)
    conv = drop_in("flashfftconv").FlashDepthWiseConv1d(6, 3, padding, plain.weight, plain.bias, is_bhl)
    x = randn(2, 6, 30)
    assert_near(conv(x) if is_bhl else conv(x.mT).mT, plain.double()(x.double()), 1e-5)


def test_layer_norm_fn_with_two_branches():
    def ours(**given):
        return drop_in("layer_norm").layer_norm_fn(**given, prenorm=True, eps=1e-5)

    def reference(x, weight, bias, residual, x1, weight1):
        total = x + x1 + residual
        return references.norm(total, weight, bias), references.norm(total, weight1), total

    x, x1, residual = (randn(2, 5, 48) for _ in range(3))
    check(ours, reference, x=x, weight=randn(48), bias=randn(48), residual=residual, x1=x1, weight1=randn(48))


def test_rms_norm_keeps_its_residual_in_f32():
    x = randn(7, 48, dtype=torch.bfloat16)
    y, total = drop_in("layer_norm").RMSNorm(48, device=x.device)(x, prenorm=True, residual_in_fp32=True)
    assert (y.dtype, total.dtype, torch.equal(total, x.float())) == (torch.bfloat16, torch.float32, True)
    assert_near(y, references.norm(x.double(), 1, rms=True), 1e-2)


@pytest.mark.parametrize("is_tied", [True, False])
def test_selective_state_update_with_heads(is_tied):
    def by_head(values, *shape):
        repeated = values[(..., *[None] * len(shape))].expand(*values.shape, *shape)
        return repeated if is_tied else repeated * rand(*shape)

    state, x, B, C = randn(2, 8, 4, 16).transpose(1, 2), randn(2, 4, 8), randn(2, 2, 16), randn(2, 2, 16)
    dt, A = by_head(randn(2, 4), 8), by_head(-rand(4), 8, 16)
    u, delta, *coefficients = (tensor.double()[..., None] for tensor in (x.flatten(1), dt.flatten(1), B, C))
    expected, next_state = references.selective_scan(
        u, delta, A.flatten(0, 1), *coefficients, None, None, None, True, True, state.flatten(1, 2)
    )
    y = drop_in("selective_state_update").selective_state_update(state, x, dt, A, B, C, dt_softplus=True)
    assert_near(y.flatten(1), expected[..., 0], 1e-4)
    assert_near(state.flatten(1, 2), next_state, 1e-4)


def test_a_whole_mamba2_block():
    def ours(**given):
        combined = drop_in("ssd_combined").mamba_split_conv1d_scan_combined
        return combined(**given, chunk_size=256, headdim=8, ngroups=2, norm_before_gate=False, rmsnorm_eps=1e-5)

    def reference(zxbcdt, conv1d_weight, conv1d_bias, dt_bias, A, D, rmsnorm_weight, outproj_weight):
        gate, value, z, xBC, dt = zxbcdt.split([3, 3, 32, 96, 4], -1)
        x, B, C = references.causal_conv1d(xBC.mT, conv1d_weight, conv1d_bias, True).mT.split(32, -1)
        y = references.chunked_scan(
            x.unflatten(2, (4, 8)), dt, A, B.unflatten(2, (2, 16)), C.unflatten(2, (2, 16)), D, None, dt_bias, True
        )
        y = references.norm(y.flatten(2), rmsnorm_weight, rms=True, group=16, z=z, gate_first=True)
        return torch.cat([F.silu(gate) * value, y], -1) @ outproj_weight.T

    weights = {
        "conv1d_weight": randn(96, 4),
        "conv1d_bias": randn(96),
        "rmsnorm_weight": rand(32),
        "outproj_weight": randn(5, 35),
    }
    check(ours, reference, zxbcdt=randn(2, 70, 138), dt_bias=randn(4), A=-rand(4), D=randn(4), **weights)


def test_each_packed_sequence_has_its_own_final_state():
    x, dt, A, B, C = randn(1, 30, 4, 8), rand(1, 30, 4), -rand(4), randn(1, 30, 2, 16), randn(1, 30, 2, 16)
    ids = ints([0] * 11 + [1] * 19)
    y, states = drop_in("ssd_combined").mamba_chunk_scan_combined(
        x, dt, A, B, C, 64, seq_idx=ids, cu_seqlens=ints(0, 11, 30), return_varlen_states=True
    )
    for index, own in enumerate((slice(11), slice(11, 30))):
        expected, state = references.chunked_scan(
            x[:, own], dt[:, own], A, B[:, own], C[:, own], return_final_state=True
        )
        assert_near(y[:, own], expected, 1e-4)
        assert_near(states[index], state[0], 1e-4)


BOUNDS = [0, 2, 2, 30]  # One sequence is shorter than a filter, and one is empty.


@pytest.mark.parametrize("packing", ["seq_idx", "cu_seqlens"])
def test_each_packed_sequence_has_its_own_initial_state(packing):
    def ours(**given):
        packed = {"seq_idx": ints([0] * 2 + [2] * 28), "cu_seqlens": ints(*BOUNDS)}
        combined = drop_in("ssd_combined").mamba_chunk_scan_combined
        return combined(**given, chunk_size=64, return_final_states=True, **{packing: packed[packing]})

    def reference(x, dt, A, B, C, D, initial_states):
        first, last = (
            references.chunked_scan(x[:, own], dt[:, own], A, B[:, own], C[:, own], D, None, None, False, True, start)
            for own, start in ((slice(2), initial_states[:1]), (slice(2, 30), initial_states[2:]))
        )
        return torch.cat([first[0], last[0]], 1), torch.cat([first[1], initial_states[1:2], last[1]])

    given = {"x": randn(1, 30, 4, 8), "dt": rand(1, 30, 4), "B": randn(1, 30, 2, 16), "C": randn(1, 30, 2, 16)}
    check(ours, reference, **given, A=-rand(4), D=randn(4), initial_states=randn(3, 4, 8, 16))


def test_each_packed_convolution_has_its_own_initial_state():
    def ours(**given):
        ids = ints([0] * 2 + [2] * 28 + [-1] * 3)
        return drop_in("causal_conv1d").causal_conv1d_fn(**given, seq_idx=ids, return_final_states=True)

    def reference(x, weight, bias, initial_states):
        ys, states = [], []
        for start, (first, end) in zip(initial_states, itertools.pairwise(BOUNDS), strict=True):
            steps = torch.cat([start[None], x[..., first:end]], -1)
            ys.append(references.causal_conv1d(steps, weight, bias)[..., 3:])
            states.append(steps[..., -3:])
        return F.pad(torch.cat(ys, -1), (0, 3)), torch.cat(states)

    check(ours, reference, x=randn(1, 6, 33), weight=randn(6, 4), bias=randn(6), initial_states=randn(3, 6, 3))


def test_sequences_that_do_not_match_their_states_are_refused():
    x, weight, states = randn(1, 6, 4), randn(6, 4), randn(2, 6, 3)
    for ids in ([1, 1, 0, 0], [0, 1, 2, 2], [0, -1, 1, 1]):
        with pytest.raises(kiln.Error, match="`seq_idx`"):
            drop_in("causal_conv1d").causal_conv1d_fn(x, weight, None, ints(ids), states)
    for offsets in ((0, 3, 2), (-1, 2, 4), (0, 2, 5)):
        with pytest.raises(kiln.Error, match="offsets"):
            kiln.torch.causal_conv1d(x, weight, offsets=ints(*offsets), initial_state=states)
    with pytest.raises(ValueError, match="3 sequences"):
        kiln.torch.causal_conv1d(x, weight, offsets=ints(0, 1, 2, 4), initial_state=states)


@pytest.mark.parametrize(("name", "kept"), [("Partial", 30), ("Partial", 150), ("FrequencySparse", 30)])
def test_sparse_convolutions(name, kept):
    def reference(x, k):
        spectrum = torch.fft.rfft(k[:, :kept], 200) if name == "Partial" else torch.fft.rfft(k, 200)[:, : kept // 2]
        return torch.fft.irfft(torch.fft.rfft(x, 200)[..., : spectrum.shape[1]] * spectrum, 200)[..., :100]

    check(getattr(drop_in("sparse_conv"), f"{name}FFTConv")(kept), reference, x=randn(2, 3, 100), k=randn(3, 160))
