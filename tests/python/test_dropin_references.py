"""Each drop-in beside its `_ref` function, which shares no code with it."""

import functools

import pytest
import torch
from references import assert_near, check, ints, rand, randn

from kiln.dropins import (
    _causal_conv1d,
    _layer_norm,
    _layernorm_gated,
    _selective_scan_interface,
    _selective_state_update,
    _ssd_combined,
)
from kiln.torch._operator import Operator


@pytest.fixture
def agree(monkeypatch):
    def compare(function, reference, **arguments):
        def without_kiln(**given):
            with monkeypatch.context() as patch:
                patch.setattr(Operator, "run", None)
                patch.setattr(Operator, "start", None)
                return reference(**given)

        check(function, without_kiln, **arguments)

    return compare


def test_selective_scan(agree):
    given = {name: randn(2, 6, 70) for name in ("u", "delta", "z")} | {"B": randn(2, 2, 8, 70), "C": randn(6, 8)}
    functions = _selective_scan_interface.selective_scan_fn, _selective_scan_interface.selective_scan_ref
    agree(*functions, **given, A=-rand(6, 8), D=randn(6), delta_softplus=True, return_last_state=True)


def mamba_1(is_complex=False):
    states = 16 if is_complex else 8
    return {
        "xz": randn(2, 12, 70),
        "conv1d_weight": randn(6, 1, 4),
        "conv1d_bias": randn(6),
        "x_proj_weight": randn(3 + 2 * states, 6) / 4,
        "delta_proj_weight": randn(6, 3),
        "out_proj_weight": randn(5, 6),
        "out_proj_bias": randn(5),
        "A": -rand(6, 8) + (1j * randn(6, 8) if is_complex else 0),
        "D": randn(6),
        "delta_bias": randn(6),
        "B_proj_bias": randn(states),
    }


@pytest.mark.parametrize(("level", "is_complex"), [(0, False), (1, False), (1, True)])
def test_mamba_inner(agree, level, is_complex):
    ours = functools.partial(_selective_scan_interface.mamba_inner_fn, checkpoint_lvl=level)
    agree(ours, _selective_scan_interface.mamba_inner_ref, **mamba_1(is_complex))


def test_mamba_inner_recomputes_under_the_autocast_of_its_forward_pass():
    given = {name: tensor.requires_grad_() for name, tensor in mamba_1().items()}
    gradients = []
    for level in (0, 1):
        with torch.autocast(given["A"].device.type, torch.bfloat16):
            y = _selective_scan_interface.mamba_inner_fn(**given, checkpoint_lvl=level)
        gradients.append(torch.autograd.grad(y.sum(), list(given.values())))
    for kept, recomputed in zip(*gradients, strict=True):
        assert_near(recomputed, kept, 3e-2)


def test_mamba_2_scans(agree):
    given = {"x": randn(2, 70, 4, 8), "dt": randn(2, 70, 4), "A": -rand(4), "D": randn(4), "dt_bias": randn(4)}
    given |= {"B": randn(2, 70, 2, 16), "C": randn(2, 70, 2, 16), "dt_softplus": True}
    reference = functools.partial(_ssd_combined.ssd_chunk_scan_combined_ref, chunk_size=32)
    agree(functools.partial(_ssd_combined.mamba_chunk_scan, chunk_size=32), reference, **given)
    agree(_ssd_combined.ssd_selective_scan, reference, **given)


@pytest.mark.parametrize("has_norm", [True, False])
def test_mamba_2_block(agree, has_norm):
    given = {"zxbcdt": randn(2, 70, 132), "conv1d_weight": randn(96, 4), "conv1d_bias": randn(96), "dt_bias": randn(4)}
    given |= {"A": -rand(4), "D": randn(4), "rmsnorm_weight": rand(32) if has_norm else None, "dt_limit": (0.2, 1.0)}
    functions = _ssd_combined.mamba_split_conv1d_scan_combined, _ssd_combined.mamba_split_conv1d_scan_ref
    agree(*functions, **given, chunk_size=32, headdim=8, ngroups=2, norm_before_gate=False)


def test_causal_conv1d(agree):
    given = {"x": randn(2, 6, 2), "weight": randn(6, 4), "bias": randn(6), "initial_states": randn(2, 6, 3)}
    functions = _causal_conv1d.causal_conv1d_fn, _causal_conv1d.causal_conv1d_ref
    agree(*functions, **given, return_final_states=True, activation="silu")
    packed = randn(9, 4), ints(0, 1, 1, 9), 3
    states = _causal_conv1d.causal_conv1d_varlen_states(*packed)
    assert torch.equal(states, _causal_conv1d.causal_conv1d_varlen_states_ref(*packed))


@pytest.mark.parametrize("is_ring", [False, True])
def test_causal_conv1d_update(is_ring):
    x, state, weight, positions = randn(2, 6, 2), randn(2, 6, 5), randn(6, 4), ints(4, 13) if is_ring else None
    expected_state = state.clone()
    expected = _causal_conv1d.causal_conv1d_update_ref(x, expected_state, weight, None, "silu", positions)
    assert_near(_causal_conv1d.causal_conv1d_update(x, state, weight, None, "silu", positions), expected, 1e-5)
    assert torch.equal(state, expected_state)


@pytest.mark.parametrize(("channels", "groups"), [((6,), ()), ((4, 8), (2,))])
def test_selective_state_update(channels, groups):
    state, (x, dt, z), (B, C) = randn(2, *channels, 16), randn(3, 2, *channels), randn(2, 2, *groups, 16)
    model = x, dt, -rand(*channels, 16), B, C, randn(*channels), z, randn(*channels), True
    expected_state = state.double()
    expected = _selective_state_update.selective_state_update_ref(expected_state, *model)
    assert_near(_selective_state_update.selective_state_update(state, *model), expected, 1e-4)
    assert_near(state, expected_state, 1e-4)


def test_norms(agree):
    given = {"x": randn(2, 5, 48), "weight": randn(48), "bias": randn(48)}
    branches = {name: randn(2, 5, 48) for name in ("residual", "x1")} | {"weight1": randn(48), "prenorm": True}
    agree(_layer_norm.layer_norm_fn, _layer_norm.layer_norm_ref, **given, **branches)
    agree(_layer_norm.rms_norm_fn, _layer_norm.rms_norm_ref, **given, residual=randn(2, 5, 48), rowscale=rand(2, 5))
    agree(_layernorm_gated.rmsnorm_fn, _layernorm_gated.rms_norm_ref, **given, z=randn(2, 5, 48), group_size=16)
