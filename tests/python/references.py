"""What the operators mean, step by step. Tests run these in float64."""

import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCES = {torch.float64: 1e-13, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def rand(*shape):
    return torch.rand(shape, device=DEVICE)


def ints(*values):
    return torch.tensor(values, device=DEVICE)


def _is_number(value):
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def _exact(value):
    return value.detach().to(torch.complex128 if value.is_complex() else torch.float64)


def assert_near(actual, expected, tolerance, name="result"):
    """Relative to the largest element."""
    assert actual.shape == expected.shape, name
    assert (_exact(actual) - expected).abs().max() <= tolerance * expected.abs().max(), name


def check(function, reference, dtype=torch.float32, gradients=True, **arguments):
    """Compares the results, and the gradient of every float argument."""
    numbers = [name for name, value in arguments.items() if _is_number(value)]
    ours = arguments | {name: arguments[name].detach().requires_grad_(gradients) for name in numbers}
    exact = arguments | {name: _exact(arguments[name]).clone().requires_grad_(gradients) for name in numbers}
    results, expected = (r if isinstance(r, tuple) else (r,) for r in (function(**ours), reference(**exact)))
    for result, wanted in zip(results, expected, strict=True):
        assert_near(result, wanted, TOLERANCES[dtype])
    if gradients:
        seeds = [torch.randn_like(result) for result in results]
        torch.autograd.backward(results, seeds)
        torch.autograd.backward(expected, [_exact(seed) for seed in seeds])
        for name in numbers:
            assert_near(ours[name].grad, exact[name].grad, TOLERANCES[dtype], name)
    return results


def recurrence(a, b, dim=-1):
    states = [0]
    for a_t, b_t in zip(a.unbind(dim), b.unbind(dim), strict=True):
        states.append(a_t * states[-1] + b_t)
    return torch.stack(states[1:], dim)


def selective_scan(
    u,
    delta,
    A,
    B,
    C,
    D=None,
    z=None,
    delta_bias=None,
    delta_softplus=False,
    return_final_state=False,
    initial_state=None,
):
    def by_channel(X):
        if X.dim() == 2:
            return X[None, :, :, None]
        if A.is_complex() and not X.is_complex():
            X = torch.complex(X[..., 0::2], X[..., 1::2])
        X = X if X.dim() == 4 else X[:, None]
        return X.repeat_interleave(u.shape[1] // X.shape[1], 1)

    dt = delta if delta_bias is None else delta + delta_bias[:, None]
    dt = F.softplus(dt) if delta_softplus else dt
    a, x = torch.exp(dt[:, :, None] * A[..., None]), (dt * u)[:, :, None] * by_channel(B)
    if initial_state is not None:
        x = torch.cat([x[..., :1] + a[..., :1] * initial_state[..., None], x[..., 1:]], -1)
    h = recurrence(a, x)
    y = (h * by_channel(C)).sum(2)
    y = 2 * y.real if y.is_complex() else y
    y = y if D is None else y + D[:, None] * u
    y = y if z is None else y * F.silu(z)
    return (y, h[..., -1]) if return_final_state else y


def chunked_scan(
    x, dt, A, B, C, D=None, z=None, dt_bias=None, dt_softplus=False, return_final_state=False, initial_state=None
):
    heads, size = x.shape[2:]

    def by_channel(values):
        return None if values is None else values.repeat_interleave(size, -1)

    y, state = selective_scan(
        x.flatten(2).mT,
        by_channel(dt).mT,
        by_channel(A)[:, None].expand(-1, B.shape[-1]),
        B.movedim(1, -1),
        C.movedim(1, -1),
        by_channel(D),
        None if z is None else z.flatten(2).mT,
        by_channel(dt_bias),
        dt_softplus,
        True,
        None if initial_state is None else initial_state.flatten(1, 2),
    )
    y = y.mT.unflatten(2, (heads, size))
    return (y, state.unflatten(1, (heads, size))) if return_final_state else y


def causal_conv1d(x, weight, bias=None, silu=False, initial_state=None, return_final_state=False):
    history = weight.shape[1] - 1
    padded = F.pad(x, (history, 0)) if initial_state is None else torch.cat([initial_state, x], -1)
    y = F.conv1d(padded, weight[:, None], bias, groups=x.shape[1])
    y = F.silu(y) if silu else y
    return (y, padded[..., -history:]) if return_final_state else y


def fft_conv(u, k, pregate=1, postgate=1, period=None):
    size = period or u.shape[-1] + k.shape[-1]
    return (
        postgate
        * torch.fft.irfft(torch.fft.rfft(pregate * u, size) * torch.fft.rfft(k, size), size)[..., : u.shape[-1]]
    )


def norm(x, weight, bias=0, eps=1e-5, rms=False, group=None, z=None, gate_first=False, residual=0, return_total=False):
    total = x + residual
    gate = 1 if z is None else F.silu(z)
    v = (total * gate if gate_first else total).unflatten(-1, (-1, group or x.shape[-1]))
    v = v if rms else v - v.mean(-1, keepdim=True)
    y = (v * torch.rsqrt(v.square().mean(-1, keepdim=True) + eps)).flatten(-2) * weight + bias
    y = y if gate_first else y * gate
    return (y, total) if return_total else y
