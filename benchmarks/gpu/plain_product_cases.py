"""The plain kernels that use matrix units."""

from functools import partial

import torch
from layer_contest import Problem, copy_of, normal, uniform
from plain_cases import I32, beside_pytorch, named_cases, plain
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

_attend = partial(functional.scaled_dot_product_attention, is_causal=True)


def _cudnn_attention(Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return _attend(Q, K, V)


def flash_fwd(*shape: int) -> Problem:
    Q, K, V = normal(3, *shape)
    expected = {"O": _attend(*(one[:1, :2].double() for one in (Q, K, V)))}
    inputs = {"Q": Q, "K": K, "V": V, "scale": shape[-1] ** -0.5}
    peer = ("cuDNN", partial(_cudnn_attention, Q, K, V))
    return plain("flash_fwd:flash_fwd", inputs, expected, peer, {"O": torch.empty_like(Q)})


def flash_bwd(form: str, *shape: int) -> Problem:
    Q, K, V, dO = normal(4, *shape)
    scale, names = shape[-1] ** -0.5, ("dQ", "dK", "dV")
    leaves = [one.detach().requires_grad_() for one in (Q, K, V)]
    output = _cudnn_attention(*leaves)
    hidden = torch.full((shape[2], shape[2]), -torch.inf, device="cuda").triu(1)
    lse = torch.stack([(q.float() @ k.float().mT * scale + hidden).logsumexp(-1) for q, k in zip(Q, K, strict=True)])
    exact = [one[:1, :2].double().requires_grad_() for one in (Q, K, V)]
    expected = dict(zip(names, torch.autograd.grad(_attend(*exact), exact, dO[:1, :2].double()), strict=True))
    inputs = {"Q": Q, "K": K, "V": V, "O": output.detach(), "dO": dO, "lse": lse, "scale": scale}
    peer = ("cuDNN", partial(torch.autograd.grad, output, leaves, dO, retain_graph=True))
    return plain(f"flash_bwd:{form}", inputs, expected, peer, {name: torch.empty_like(Q) for name in names})


def paged_decode(batch: int, length: int, groups: int, group: int, size: int, page: int) -> Problem:
    count = batch * length // page
    Q, (K, V) = normal(batch, groups, group, size), normal(2, count, page, groups, size)
    pages = torch.randperm(count, dtype=I32, device="cuda").view(batch, -1)
    keys, values = (cache[pages[0]].flatten(0, 1).transpose(0, 1).double() for cache in (K, V))
    expected = {"O": ((Q[0].double() @ keys.mT * size**-0.5).softmax(-1) @ values)[None]}
    lengths = pages.new_full((batch,), length)
    inputs = {"Q": Q, "K": K, "V": V, "pages": pages, "lengths": lengths, "scale": size**-0.5, "splits": 4}
    return plain("paged_decode:paged_decode", inputs, expected, ("copy", copy_of(2 * K.nbytes)), {"O": Q.clone()})


def fp8_block_gemm(m: int, n: int, k: int) -> Problem:
    A, B = (normal(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    a_scale, b_scale = uniform(m, k // 128), uniform(n // 128, k // 128)
    a = A[:128].double() * a_scale[:128].repeat_interleave(128, 1)
    b = B[:256].double() * b_scale[:2].repeat_interleave(128, 0).repeat_interleave(128, 1)
    peer = partial(torch._scaled_mm, A, B.T, a_scale.T.contiguous().T, b_scale.T, out_dtype=torch.bfloat16)
    inputs = {"A": A, "B": B, "a_scale": a_scale, "b_scale": b_scale}
    return plain("fp8_block_gemm:fp8_block_gemm", inputs, {"C": a @ b.T}, ("cuBLAS", peer), {"C": normal(m, n)})


def mxfp4_gemm(m: int, n: int, k: int) -> Problem:
    X, W = normal(m, k), torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
    S = torch.randint(120, 130, (n, k // 32), dtype=torch.uint8, device="cuda")
    magnitudes = X.new_tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.cat([magnitudes, -magnitudes])[torch.stack([W & 15, W >> 4], -1).long()].view(n, -1, 32)
    weights = (values * torch.exp2(S[..., None] - 127.0)).view(n, k).bfloat16()
    expected = {"Y": X[:128].double() @ weights.double().T}
    peer = ("cuBLAS in bf16", partial(torch.mm, X, weights.T))
    return plain("mxfp4_gemm:mxfp4_gemm", {"X": X, "W": W, "S": S}, expected, peer, {"Y": normal(m, n)})


def moe_gemm(tokens: int, chosen: int, count: int, n: int, k: int) -> Problem:
    X, W, weights = normal(tokens, k), normal(count, n, k), uniform(tokens * chosen)
    choices = uniform(tokens, count).topk(chosen).indices.flatten()
    pairs, sizes = choices.argsort(), choices.bincount(minlength=count)
    padded = [functional.pad(own, (0, -len(own) % 128), value=-1) for own in torch.split(pairs, sizes.tolist())]
    experts = torch.arange(count, device="cuda").repeat_interleave((sizes + 127) // 128)
    expected = {"Y": torch.stack([W[choices[i]].double() @ X[i // chosen].double() * weights[i] for i in range(32)])}
    rows, ends = pairs // chosen, sizes.cumsum(0, dtype=I32)
    peer = ("gather, grouped_mm", lambda: torch._grouped_mm(X[rows], W.mT, ends))
    inputs = {"X": X, "W": W, "order": torch.cat(padded).int(), "experts": experts.int(), "weights": weights}
    return plain("moe_gemm:moe_gemm", inputs | {"TOPK": chosen}, expected, peer, {"Y": normal(tokens * chosen, n)})


def expert_gradients(m: int, count: int, n: int, k: int) -> Problem:
    dY, X = normal(m, n), normal(m, k)
    ends = torch.randint(count, (m // 8,), device="cuda").bincount().cumsum(0, dtype=I32) * 8
    expected = {"dW": (dY[: ends[0]].double().T @ X[: ends[0]].double())[None]}
    inputs = {"dY": dY, "X": X, "offsets": functional.pad(ends, (1, 0))}
    peer = ("grouped_mm", partial(torch._grouped_mm, dY.T, X, ends))
    return plain("products:expert_gradients", inputs, expected, peer, {"dW": normal(count, n, k)})


def gemm_bias_silu(m: int, n: int, k: int) -> Problem:
    def layer(*tensors: Tensor) -> Tensor:
        return functional.silu(functional.linear(*tensors))

    inputs = {"X": normal(m, k), "W": normal(n, k), "bias": normal(n)}
    return beside_pytorch("products:gemm_bias_silu", layer, {"Y": torch.bfloat16}, **inputs)


def conv2d(*shape: int) -> Problem:
    x, filters = normal(*shape, dtype=torch.float16), normal(3, 3, shape[-1], shape[-1], dtype=torch.float16)
    images, weights = x.permute(0, 3, 1, 2), filters.permute(3, 0, 1, 2).contiguous().permute(0, 3, 1, 2)
    expected = {"y": functional.conv2d(images[:1].double(), weights.double(), padding=1).permute(0, 2, 3, 1)}
    peer = ("cuDNN", partial(functional.conv2d, images, weights, padding=1))
    return plain("conv2d:conv2d", {"x": x, "filters": filters}, expected, peer, {"y": torch.empty_like(x)})


CASES = named_cases(
    flash_fwd=(flash_fwd, [(4, 16, 4096, 128)]),
    flash_bwd_two_pass=(partial(flash_bwd, "two_pass"), [(2, 16, 4096, 128)]),
    flash_bwd_atomics=(partial(flash_bwd, "atomics"), [(2, 16, 4096, 128)]),
    paged_decode=(paged_decode, [(32, 4096, 8, 4, 128, 16)]),
    fp8_block_gemm=(fp8_block_gemm, [(4096, 7168, 7168)]),
    mxfp4_gemm=(mxfp4_gemm, [(4096, 4096, 4096)]),
    moe_gemm=(moe_gemm, [(4096, 8, 64, 2048, 4096)]),
    expert_gradients=(expert_gradients, [(32768, 16, 2048, 4096)]),
    gemm_bias_silu=(gemm_bias_silu, [(4096, 4096, 4096)]),
    conv2d=(conv2d, [(32, 28, 28, 256), (32, 56, 56, 64)]),
)
