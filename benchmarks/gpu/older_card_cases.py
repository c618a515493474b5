"""The code that older cards get, run as PTX on this one, beside peers that are held to the same instructions.

`compute_61` needs NVRTC 12.
"""

import importlib
from collections.abc import Callable
from dataclasses import replace

import sequence_cases
import torch
from layer_contest import Cases, Problem, bind, copy_of, normal, uniform
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln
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


def beside_own_code(kernel: str, inputs: dict[str, object], outputs: dict[str, Tensor]) -> Problem:
    """The peer is the code that this card gets for itself, which mamba_cases.py checks against Mamba's."""
    expected = {name: torch.empty_like(like) for name, like in outputs.items()}
    peer = bind(kiln.Jit().load(f"lib:{kernel}", kernel), inputs | expected)
    peer()
    arguments = inputs | {name: torch.empty_like(like) for name, like in outputs.items()}
    return Problem(kernel, arguments, expected, 1e-2, "own code", peer)


def gradients_of(model: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"d{name}": tensor for name, tensor in model.items()}


def selective_scan_backward(batch: int, channels: int, length: int) -> Problem:
    u, delta, z, dy = (normal(batch, channels, length, dtype=torch.float16) for _ in range(4))
    B, C = (normal(batch, 1, 16, length, dtype=torch.float16) for _ in range(2))
    model = {"u": u, "delta": delta, "A": uniform(channels, 16, low=-4, high=-0.1), "B": B, "C": C, "z": z}
    gradients = gradients_of(model | {"B": B.float(), "C": C.float()})
    return beside_own_code("selective_scan_backward", {**model, "dy": dy, "SOFTPLUS": True}, gradients)


def causal_conv1d_backward(batch: int, channels: int, length: int) -> Problem:
    x, dy = (normal(batch, channels, length, dtype=torch.float16) for _ in range(2))
    model = {"x": x, "weight": uniform(channels, 4, low=-1)}
    return beside_own_code("causal_conv1d_backward", {**model, "dy": dy, "SILU": True}, gradients_of(model))


def mamba2_inputs(batch: int, length: int, heads: int) -> dict[str, Tensor]:
    B, C = (normal(batch, length, 1, 128, dtype=torch.float16) for _ in range(2))
    dt = uniform(batch, length, heads, high=0.1).half()
    x = normal(batch, length, heads, 64, dtype=torch.float16)
    return {"x": x, "dt": dt, "A": uniform(heads, low=-4, high=-0.1), "B": B, "C": C}


def chunked_scan(*sizes: int) -> Problem:
    model = mamba2_inputs(*sizes)
    return beside_own_code("chunked_scan", {**model}, {"y": model["x"]})


def chunked_scan_backward(*sizes: int) -> Problem:
    model = mamba2_inputs(*sizes)
    return beside_own_code("chunked_scan_backward", {**model, "dy": torch.randn_like(model["x"])}, gradients_of(model))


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
    for _make in (selective_scan, selective_scan_backward, causal_conv1d, causal_conv1d_backward):
        add(_arch, _make, 8, 4096, 2048)
    add(_arch, chunked_scan, 4, 4096, 80)
    add(_arch, chunked_scan_backward, 4, 4096, 80)
