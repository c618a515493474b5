"""The code that older cards get, run as PTX on this one, beside peers that are held to the same instructions.

`compute_61` needs NVRTC 12.
"""

import importlib
from collections.abc import Callable
from dataclasses import replace

import sequence_cases
import torch
from layer_contest import Cases, Problem, copy_of, normal, uniform
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from kiln.dropins._references.scans import selective_scan_ref


def attention(is_causal: bool, *shape: int) -> Problem:
    problem = sequence_cases.attention(is_causal, *shape)

    def peer() -> Tensor:
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            Q, K, V = (problem.arguments[name] for name in "QKV")
            return torch.nn.functional.scaled_dot_product_attention(Q, K, V, is_causal=is_causal)

    return replace(problem, peer_name="FlashAttention-2", peer=peer)


def gemm(size: int) -> Problem:
    A, B, C, theirs = (normal(size, size) for _ in range(4))
    peer = importlib.import_module("triton_mma_peer").fastest_gemm(A, B, theirs)
    return Problem("gemm", {"A": A, "B": B, "C": C}, {"C": A[:256].double() @ B.double()}, 5e-3, "Triton", peer)


def beside_a_copy(kernel: str, arguments: dict[str, object], expected: dict[str, Tensor]) -> Problem:
    moved = sum(value.nbytes for value in arguments.values() if isinstance(value, Tensor))
    return Problem(kernel, arguments, expected, 1e-2, "copy", copy_of(moved))


def cumsum(rows: int, length: int) -> Problem:
    x = normal(rows, length, dtype=torch.float32)
    return beside_a_copy("cumsum", {"x": x, "y": torch.empty_like(x)}, {"y": x[:64].double().cumsum(1)})


def selective_scan(batch: int, channels: int, length: int) -> Problem:
    u, delta, z, y = (normal(batch, channels, length, dtype=torch.float16) for _ in range(4))
    B, C = (normal(batch, 1, 16, length, dtype=torch.float16) for _ in range(2))
    A = uniform(channels, 16, low=-4, high=-0.1)
    some = (slice(1), slice(8))
    wanted = selective_scan_ref(u[some], delta[some], A[:8], B[:1], C[:1], z=z[some], delta_softplus=True)
    arguments = {"u": u, "delta": delta, "A": A, "B": B, "C": C, "z": z, "y": y, "SOFTPLUS": True}
    return beside_a_copy("selective_scan", arguments, {"y": wanted})


def causal_conv1d(batch: int, channels: int, length: int) -> Problem:
    x, weight = normal(batch, channels, length, dtype=torch.float16), uniform(channels, 4, low=-1)
    wanted = torch.conv1d(x[:1].double(), weight[:, None].double(), padding=3, groups=channels)[..., :length]
    return beside_a_copy("causal_conv1d", {"x": x, "weight": weight, "y": torch.empty_like(x)}, {"y": wanted})


CASES: Cases = {}


def add(arch: str, make: Callable[..., Problem], *values: int) -> None:
    name = f"{arch}/{make.__name__}/{'x'.join(str(int(value)) for value in values)}"
    CASES[name] = lambda: replace(make(*values), arch=arch)


for _arch in ("compute_80", "compute_86"):
    add(_arch, gemm, 4096)
    for _is_causal in (False, True):
        add(_arch, attention, _is_causal, 4, 16, 4096, 128)
        add(_arch, attention, _is_causal, 4, 32, 4096, 64)
for _arch in ("compute_61", "compute_86"):
    add(_arch, cumsum, 1, 2**27)
    add(_arch, cumsum, 16384, 8192)
    add(_arch, selective_scan, 8, 4096, 2048)
    add(_arch, causal_conv1d, 8, 4096, 2048)
