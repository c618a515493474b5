"""Mamba-3's operators and drop-ins, against its recurrence in complex numbers, one step at a time."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from references import DEVICE, TOLERANCES, assert_near, check, ints, rand, randn

import kiln
import kiln.torch as kt
from kiln.dropins import _mamba3 as drop_in

STATES = ("angle", "state", "last_B", "last_x")


def turned(rows, angle, interleaved):
    """`rows` is [ranks, heads, states]."""
    pairs = rows.unflatten(-1, (-1, 2)) if interleaved else rows.unflatten(-1, (2, -1)).mT
    rotation = torch.exp(1j * F.pad(angle, (0, pairs.shape[-2] - angle.shape[-1])))
    pairs = torch.view_as_real(torch.complex(pairs[..., 0], pairs[..., 1]) * rotation)
    return (pairs if interleaved else pairs.mT).flatten(-2)


def reference(x, log_decay, dt, trap, B, C, angles, offsets=None, interleaved=True, **given):
    def by_rank(name, default):
        return given[name].transpose(0, 1) if name in given else default

    (batch, length, heads, channels), (ranks, groups, states) = x.shape, B.shape[2:]
    B = B.repeat_interleave(heads // groups, 3) + by_rank("B_bias", 0)
    C = C.repeat_interleave(heads // groups, 3) + by_rank("C_bias", 0)
    up = by_rank("x_up", x.new_ones(1, 1, 1))
    shapes = angles.shape[2:], (heads, channels, states), (ranks, heads, states), (heads, channels)
    places = [(b, 0, length) for b in range(batch)]
    if offsets is not None:
        places = [(0, *bounds) for bounds in itertools.pairwise(offsets.tolist())]
    outputs, finals = [], []
    for s, (b, first, end) in enumerate(places):
        angle, state, last_B, last_x = (
            given[name][s] if name in given else x.new_zeros(shape) for name, shape in zip(STATES, shapes, strict=True)
        )
        for t in range(first, end):
            angle = angle + math.pi * torch.tanh(angles[b, t]) * dt[b, t, :, None]
            new_B = turned(B[b, t], angle, interleaved)
            decay, step, share = (rate[b, t, :, None, None] for rate in (log_decay.exp(), dt, trap))
            before, now = (torch.einsum("rhp,rhn->hpn", u * up, v) for u, v in ((last_x, last_B), (x[b, t], new_B)))
            state = decay * state + (1 - share) * step * decay * before + share * step * now
            y = torch.einsum("hpn,rhn->rhp", state, turned(C[b, t], angle, interleaved))
            if "D" in given:
                y = y + given["D"][:, None] * x[b, t] * up
            if "z" in given:
                y = y * F.silu(given["z"][b, t] * by_rank("z_up", 1))
            outputs.append((y * by_rank("y_down", 1)).sum(0, keepdim=True) if "y_down" in given else y)
            last_B, last_x = new_B, x[b, t]
        finals.append((angle.sin(), state, last_B, last_x))
    return torch.stack(outputs).unflatten(0, (batch, length)), *map(torch.stack, zip(*finals, strict=True))


def operator(**given):
    states = tuple(given.pop(name) for name in STATES) if "state" in given else None
    y, (angle, *others) = kt.mamba3(**given, initial_states=states, return_final_states=True)
    return y, angle.sin(), *others  # Angles that differ by whole turns are the same.


def model(optional, dtype=torch.float32, batch=2, length=70, heads=4, groups=2, P=5, N=12, R=1, A=4, offsets=None):
    """`optional` names the optional tensors to give, with `states` for all four."""
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    count = batch if offsets is None else len(offsets) - 1
    narrow = {"x": (heads, P), "z": (heads, P), "B": (R, groups, N), "C": (R, groups, N), "angles": (heads, A)}
    weights = dict.fromkeys(("x_up", "z_up", "y_down"), (heads, R, P)) | {"D": (heads,)}
    weights |= dict.fromkeys(("B_bias", "C_bias"), (heads, R, N))
    weights |= {"angle": (count, heads, A), "state": (count, heads, P, N)}
    weights |= {"last_B": (count, R, heads, N), "last_x": (count, heads, P)}
    tensors = {name: randn(batch, length, *shape, dtype=dtype) for name, shape in narrow.items()}
    tensors |= {name: randn(*shape, dtype=wide) for name, shape in weights.items()}
    names = f"x B C angles {optional}".replace("states", " ".join(STATES)).split()
    log_decay, dt, trap = rand(3, batch, heads, length).to(wide).mT
    rates = {"log_decay": log_decay / -8, "dt": dt / 2, "trap": trap}
    return {name: tensors[name] for name in names} | rates | ({} if offsets is None else {"offsets": ints(*offsets)})


def exact(given):
    return {name: value.double() if value.is_floating_point() else value for name, value in given.items()}


SISO = "D z B_bias C_bias states"
MIMO = f"{SISO} x_up z_up y_down"


@pytest.mark.parametrize("length", [1, 64, 131])
def test_single_input(length):
    check(operator, reference, **model(SISO, length=length))


def test_many_heads():
    check(operator, reference, **model(SISO, batch=1, length=3, heads=1606))


def test_f64_with_wide_heads_and_nothing_optional():
    check(operator, reference, torch.float64, **model("", torch.float64, length=67, heads=2, P=70, A=6))


def test_packed_ranks():
    given = model(MIMO, batch=1, length=215, R=3, offsets=(0, 0, 1, 43, 43, 64, 215))
    check(operator, reference, interleaved=False, **given)


def test_f16_holds_a_state_beyond_its_range():
    given = model("x_up states", torch.float16, length=40, R=2)
    given |= {"state": given["state"] * 1e5, "C": given["C"] / 256, "B": given["B"] * 256}
    with torch.no_grad():
        check(operator, reference, torch.float16, gradients=False, **given)


def test_steep_decay_leaves_no_noise():
    given = model(SISO)
    given["log_decay"][:, 5::9] = -1e6
    given["log_decay"][:, 30] = -math.inf
    check(operator, reference, **given)
    given["log_decay"] = torch.full_like(given["dt"], -12)
    check(operator, reference, **given)


def test_a_nan_reaches_no_earlier_step_or_other_sequence():
    given = model(MIMO, batch=1, length=75, R=3, offsets=(0, 43, 60, 75))
    given["x"][0, 30, 1, 2] = given["B"][0, 59, 1, 0, 3] = given["dt"][0, 70, 3] = math.nan
    found, wanted = operator(**given, interleaved=False), reference(**exact(given), interleaved=False)
    for result, expected in zip(found[:3], wanted[:3], strict=True):
        assert result[expected.isfinite()].isfinite().all()
        assert_near(result.where(expected.isfinite(), 0), expected.nan_to_num(0), TOLERANCES[torch.float32])
    assert torch.equal(found[0].isnan(), wanted[0].isnan())


def test_no_steps_leave_the_states():
    given = model(SISO, length=0)
    y, *states = operator(**given)
    assert y.shape == (2, 0, 1, 4, 5)
    for found, wanted in zip(states, [given["angle"].sin(), *(given[name] for name in STATES[1:])], strict=True):
        assert_near(found, wanted.double(), 1e-6)


def test_a_long_sequence_keeps_its_phase():
    given = model("B_bias C_bias angle", batch=1, length=100_000)
    inputs = given["B"], given["C"], given["angles"].abs(), given["dt"], given["B_bias"], given["C_bias"]
    *_, angle = kt.mamba3_rotary(*inputs, initial_angle=given["angle"])
    total = given["angle"] + math.pi * (inputs[2].double().tanh() * given["dt"][..., None]).sum(1)
    assert ((angle >= 0) & (angle <= 2 * math.pi)).all()
    assert (torch.exp(1j * angle) - torch.exp(1j * total)).abs().max() < 1e-7 * total.max()


def test_rounding_does_not_pile_up_in_the_gradient_of_the_angles():
    given = model("D z B_bias C_bias", torch.bfloat16, batch=1, length=8192, heads=2, groups=1, P=16, N=16)
    given["log_decay"] *= 4
    dy = randn(1, 8192, 1, 2, 16, dtype=torch.bfloat16)

    def dangles(dtype):
        tensors = {name: value.to(dtype) if value.dtype == dy.dtype else value for name, value in given.items()}
        angles = tensors.pop("angles").detach().requires_grad_()
        return torch.autograd.grad(kt.mamba3(**tensors, angles=angles), angles, dy.to(dtype))[0]

    wanted = dangles(torch.float32)  # which the other tests hold to float64
    assert (dangles(torch.bfloat16) - wanted).norm() < 0.03 * wanted.norm()


def test_compiles():
    compiled = torch.compile(operator, backend="aot_eager", fullgraph=True)
    check(compiled, reference, **model(SISO))


def test_bad_input_is_refused():
    given = model(MIMO, batch=1, length=75, R=3, offsets=(0, 43, 75))
    with pytest.raises(ValueError, match="last_B"):
        operator(**given | {"last_B": given["last_B"][:, :1]}, interleaved=False)
    with pytest.raises(kiln.Error, match="at most one for each pair"):
        operator(**model("", A=7))
    if DEVICE == "cpu":  # A GPU reports it at a later call.
        with pytest.raises(kiln.Error, match="offsets"):
            operator(**given | {"offsets": ints(0, 43, 74)}, interleaved=False)


@pytest.mark.parametrize(
    ("arch", "dtype", "optional", "sizes"),
    [
        ("sm_90a", torch.bfloat16, SISO, {"P": 64, "N": 64}),
        ("gfx1100", torch.float16, MIMO, {"P": 20, "N": 16, "R": 2, "offsets": (0, 41, 70)}),
    ],
)
@pytest.mark.skipif(DEVICE != "cpu", reason="the simulator takes the host's tensors")
def test_simulated(arch, dtype, optional, sizes):
    kt.use(kiln.Jit(arch, mode="simulate"))
    try:
        check(operator, reference, dtype, **model(optional, dtype, batch=1, heads=2, groups=1, **sizes))
    finally:
        kt.use()


def rates_of(given, steps):
    return given["log_decay"][:, steps].mT, given["dt"][:, steps].mT, given["trap"][:, steps].logit().mT


def test_drop_in_prefills_and_decodes_a_single_input():
    given = model(SISO)
    y, *finals = reference(**exact(given))
    states = given["angle"], given["state"], given["last_B"][:, 0], given["last_x"]
    biases = given["C_bias"][:, 0], given["B_bias"][:, 0]

    def arguments(steps, rates):
        Q, K, V, angles, z = (given[name][:, steps] for name in ("C", "B", "x", "angles", "z"))
        return Q.squeeze(-3), K.squeeze(-3), V, *rates, *biases, angles, given["D"], z, states

    prompt = slice(68)
    found, *states = drop_in.mamba3_siso_combined(*arguments(prompt, rates_of(given, prompt)), return_final_states=True)
    assert_near(found, y[:, prompt, 0], TOLERANCES[torch.float32])
    for t in (68, 69):
        found, states = drop_in.mamba3_siso_step(*arguments(t, [rate.mT for rate in rates_of(given, t)]))
        assert_near(found, y[:, t, 0], TOLERANCES[torch.float32])
    assert_near(states[1], finals[1], TOLERANCES[torch.float32])


@pytest.mark.parametrize("has_norm", [False, True])
def test_drop_in_prefills_and_decodes_several_ranks(has_norm):
    given = model("D z B_bias C_bias x_up z_up y_down", length=20, groups=4, N=16, R=2)
    wide, weight, prompt = exact(given), randn(4, 5), slice(19)
    y, _, final_state, *_ = reference(**wide, interleaved=False)
    if has_norm:
        z, down = wide.pop("z")[:, :, None] * wide.pop("z_up").transpose(0, 1), wide.pop("y_down").transpose(0, 1)
        ranks = reference(**wide, interleaved=False)[0]
        y = (F.rms_norm(ranks, (5,), eps=1e-5) * weight * F.silu(z) * down).sum(2, keepdim=True)
    found, angle, state, last_B, last_x = drop_in.mamba3_mimo(
        *(given[name][:, prompt] for name in ("C", "B", "x")),
        *rates_of(given, prompt),
        *(given[name] for name in ("C_bias", "B_bias", "x_up", "z_up", "y_down")),
        *(given["angles"][:, prompt], given["D"], given["z"][:, prompt], 16, 4, torch.float32),
        return_state=True,
        fuse_pregate_headwise_rms_norm=has_norm,
        outproj_norm_weight=weight,
    )
    assert_near(found, y[:, prompt, 0], TOLERANCES[torch.float32])

    x, z, log_decay, dt, trap, B, C, angles = (
        given[name][:, 19] for name in ["x", "z", "log_decay", "dt", "trap", "B", "C", "angles"]
    )
    C_bias, B_bias, up, z_up, down = (
        given[name].transpose(0, 1) for name in ["C_bias", "B_bias", "x_up", "z_up", "y_down"]
    )
    C, B, _ = drop_in.apply_rotary_qk_inference_fwd(C, B, angle, angles, dt, C_bias, B_bias, rotate_pairwise=False)
    out = torch.empty_like(last_B[..., :5] if has_norm else x)
    gate = {} if has_norm else {"outproj": down, "z": z, "zproj": z_up}
    drop_in.mamba3_step_fn(state, last_B, last_x, log_decay / dt, B, C, given["D"], x, dt, trap, up, out=out, **gate)
    assert_near(out, ranks[:, 19] if has_norm else y[:, 19, 0], TOLERANCES[torch.float32])
    assert_near(state, final_state, TOLERANCES[torch.float32])


def test_the_modules_are_served(python):
    python("""
import kiln.dropins
kiln.dropins.install()
from mamba_ssm.ops.cute.mamba3.mamba3_step_fn import mamba3_step_fn
from mamba_ssm.ops.tilelang.mamba3.mamba3_mimo import mamba3_mimo
from mamba_ssm.ops.triton.mamba3.mamba3_mimo_rotary_step import apply_rotary_qk_inference_fwd
from mamba_ssm.ops.triton.mamba3.mamba3_siso_combined import mamba3_siso_combined
from mamba_ssm.ops.triton.mamba3.mamba3_siso_step import mamba3_siso_step
assert "dropins" in mamba3_mimo.__code__.co_filename
""")
