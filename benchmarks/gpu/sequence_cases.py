"""FFT convolution, attention, decoding and the delta rule. Each is checked against float64, on its first rows."""

import importlib
from functools import partial

import torch
from layer_contest import Cases, Problem, copy_of, normal, relative_error, uniform
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln.torch


def _circular(u: Tensor, k: Tensor) -> Tensor:
    result: Tensor = torch.fft.irfft(torch.fft.rfft(u) * torch.fft.rfft(k))
    return result


def fft_conv(form: str, dtype: torch.dtype, batch: int, channels: int, length: int) -> Problem:
    """Kiln may err no more than FlashFFTConv does."""
    original = importlib.import_module("flashfftconv").FlashFFTConv(length, dtype=dtype).cuda()
    u, dy = (0.02 * normal(batch, channels, length, dtype=dtype) for _ in range(2))
    k = normal(channels, length, dtype=torch.float32) * length**-0.5
    arguments = {"u": u, "k": k, "N": length, "CIRCULAR": True}
    exact = [u[:, :8].double().requires_grad_(), k[:8].double().requires_grad_()]
    y = _circular(*exact)
    if form == "forward":
        forward = partial(original.eval(), u, k)
        tolerance = relative_error(forward(), y.detach())
        arguments["y"] = torch.empty_like(u)
        return Problem("fft_conv", arguments, {"y": y.detach()}, tolerance, "FlashFFTConv", forward)

    leaves = [u.detach().requires_grad_(), k.detach().requires_grad_()]
    backward = partial(torch.autograd.grad, original(*leaves), leaves, dy, retain_graph=True)
    expected = dict(zip(("du", "dk"), torch.autograd.grad(y, exact, dy[:, :8].double()), strict=True))
    tolerance = max(map(relative_error, backward(), expected.values()))
    arguments |= {"dy": dy, "du": torch.empty_like(u), "dk": torch.empty_like(k)}
    return Problem("fft_conv_backward", arguments, expected, tolerance, "FlashFFTConv", backward)


def long_fft_conv(batch: int, channels: int, length: int) -> Problem:
    u, k = normal(batch, channels, length, dtype=torch.float16), normal(channels, length, dtype=torch.float32)
    k *= length**-0.5
    arguments = {"u": u, "k": k, "y": torch.empty_like(u), "N": length, "CIRCULAR": True}
    expected = {"y": _circular(u[:, :2].double(), k[:2].double())}
    return Problem("fft_conv", arguments, expected, 2e-3, "torch.fft", lambda: _circular(u.float(), k).half())


def attention(is_causal: bool, batch: int, heads: int, length: int, size: int) -> Problem:
    Q, K, V = (normal(batch, heads, length, size) for _ in range(3))
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=is_causal)

    def peer() -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return attend(Q, K, V)

    expected = {"O": attend(Q[:1, :2].double(), K[:1, :2].double(), V[:1, :2].double())}
    arguments = {"Q": Q, "K": K, "V": V, "O": torch.empty_like(Q), "CAUSAL": is_causal}
    return Problem("attention", arguments, expected, 5e-3, "cuDNN", peer)


def attention_backward(is_causal: bool, batch: int, heads: int, length: int, size: int) -> Problem:
    Q, K, V, dO = normal(4, batch, heads, length, size)
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=is_causal)
    leaves = [one.detach().requires_grad_() for one in (Q, K, V)]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        peer = partial(torch.autograd.grad, attend(*leaves), leaves, dO, retain_graph=True)
    exact = [one[:1, :2].double().requires_grad_() for one in (Q, K, V)]
    expected = dict(
        zip(("dQ", "dK", "dV"), torch.autograd.grad(attend(*exact), exact, dO[:1, :2].double()), strict=True)
    )
    arguments = {"Q": Q, "K": K, "V": V, "dO": dO, "CAUSAL": is_causal}
    arguments["O"], arguments["lse"] = kiln.torch.attention(Q, K, V, causal=is_causal, return_lse=True)
    arguments |= {name: torch.empty_like(Q) for name in expected}
    return Problem("attention_backward", arguments, expected, 5e-3, "cuDNN", peer)


def _shuffled_pages(batch: int, length: int, page: int) -> dict[str, Tensor]:
    pages = torch.randperm(batch * length // page, dtype=torch.int32, device="cuda").view(batch, -1)
    return {"pages": pages, "lengths": pages.new_full((batch,), length)}


def paged(dtype: torch.dtype, batch: int, heads: int, groups: int, length: int, size: int, page: int) -> Problem:
    """The cache lies as vLLM's does, with the heads of a token side by side."""
    Q, table = normal(batch, heads, 1, size), _shuffled_pages(batch, length, page)
    K, V = normal(2, batch * length // page, page, groups, size).to(dtype).transpose(2, 3)
    keys, values = (cache.bfloat16()[table["pages"][0]].double().transpose(0, 1).flatten(1, 2) for cache in (K, V))
    weights = (Q[0].double().view(groups, -1, size) @ keys.mT * size**-0.5).softmax(-1)
    arguments = {"Q": Q, "K": K, "V": V, **table, "O": torch.empty_like(Q)}
    expected = {"O": (weights @ values).view(1, heads, 1, size)}
    return Problem("paged_attention", arguments, expected, 5e-3, "copy", copy_of(2 * K.nbytes))


def latent(batch: int, heads: int, length: int) -> Problem:
    """DeepSeek's sizes. The peer is a product of as many operations."""
    size, rope, page, scale = 512, 64, 64, 192**-0.5
    queries, table = normal(batch, heads, 1, size + rope), _shuffled_pages(batch, length, page)
    cache = normal(batch * length // page, page, size + rope)
    keys = cache[table["pages"][0]].flatten(0, 1).double()
    expected = {"O": ((queries[:1].double() @ keys.T * scale).softmax(-1) @ keys[:, :size])}
    arguments = {"Q": queries[..., :size], "Q_rope": queries[..., size:], "KV": cache[..., :size]}
    arguments |= {"K_rope": cache[..., size:], **table, "O": normal(batch, heads, 1, size)}
    product = partial(torch.mm, normal(batch * heads, length), normal(length, 2 * size + rope))
    return Problem("latent_attention", arguments | {"scale": scale}, expected, 5e-3, "cuBLAS", product)


def decode(batch: int, heads: int, groups: int, length: int, size: int, page: int) -> Problem:
    count = batch * length // page
    Q = normal(batch, heads, 1, size)
    K, V = torch.randint(-127, 128, (2, count, groups, page, size), dtype=torch.int8, device="cuda")
    k_scale, v_scale = uniform(2, count, groups, page, low=0.01, high=0.02)
    pages = torch.randperm(count, dtype=torch.int32, device="cuda").view(batch, -1)
    keys, values = (
        (cache[pages[0]].double() * scale[pages[0], ..., None]).transpose(0, 1).flatten(1, 2)
        for cache, scale in ((K, k_scale), (V, v_scale))
    )
    weights = (Q[0].double().view(groups, -1, size) @ keys.mT * size**-0.5).softmax(-1)
    arguments = {"Q": Q, "K": K, "V": V, "k_scale": k_scale, "v_scale": v_scale, "pages": pages}
    arguments |= {"lengths": pages.new_full((batch,), length), "O": torch.empty_like(Q)}
    expected = {"O": (weights @ values).view(1, heads, 1, size)}
    return Problem("decode_attention", arguments, expected, 5e-3, "copy", copy_of(2 * (K.nbytes + k_scale.nbytes)))


def delta_step(batch: int, heads: int, size: int) -> Problem:
    q, k, v = (normal(batch, heads, size) * size**-0.5 for _ in range(3))
    g, beta = uniform(batch, heads, size, low=-1, high=0), uniform(batch, heads)
    before = normal(batch, heads, size, size, dtype=torch.float32)
    state, key = before.clone(), k[..., None].double()
    decayed = before * g[..., None].double().exp()
    after = decayed + key * (beta[..., None] * (v - (decayed * key).sum(2)))[:, :, None]
    expected = {"state": after, "o": (after * q[..., None]).sum(2) * size**-0.5}
    arguments = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "state": state, "o": torch.empty_like(v)}
    return Problem(
        "delta_step", arguments, expected, 3e-3, "copy", copy_of(2 * state.nbytes), lambda: state.copy_(before)
    )


CASES: Cases = {
    **{
        f"fft-conv-{form}/{name}/64x768x{length}": partial(fft_conv, form, dtype, 64, 768, length)
        for form in ("forward", "backward")
        for name, dtype in (("f16", torch.float16), ("bf16", torch.bfloat16))
        for length in (1024, 4096, 16384)
    },
    "fft-conv-forward/f16/4x48x1048576": partial(long_fft_conv, 4, 48, 1 << 20),
    "attention-full/4x16x4096x128": partial(attention, False, 4, 16, 4096, 128),
    "attention-causal/4x16x4096x128": partial(attention, True, 4, 16, 4096, 128),
    "attention-backward-full/4x16x4096x128": partial(attention_backward, False, 4, 16, 4096, 128),
    "attention-backward-causal/4x16x4096x128": partial(attention_backward, True, 4, 16, 4096, 128),
    **{
        f"decode-{name}-pages-of-{page}/{batch}x32x{length}x128": partial(paged, dtype, batch, 32, 8, length, 128, page)
        for name, dtype in (("bf16", torch.bfloat16), ("f8", torch.float8_e4m3fn))
        for batch, length, page in ((32, 4096, 16), (8, 32768, 64))
    },
    "decode-latent/132x128x8192": partial(latent, 132, 128, 8192),
    "decode-int8/8x32x32768x128": partial(decode, 8, 32, 8, 32768, 128, 64),
    "delta-step/64x32x128x128": partial(delta_step, 64, 32, 128),
}
