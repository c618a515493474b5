"""Kernels as people write them, from plain/ and examples/, with no tuning and no scheduling by hand."""

import pathlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from layer_contest import Cases, Problem, Run, copy_of, normal, time_interleaved, uniform
from torch import Tensor
from torch.nn import functional

F32, I32 = torch.float32, torch.int32
HERE = pathlib.Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"

Peer = tuple[str, Run]


def plain(
    name: str, inputs: dict[str, Any], expected: dict[str, Tensor], peer: Peer | None, outputs: dict[str, Tensor]
) -> Problem:
    """`name` is FILE:KERNEL. With no peer, it is a copy that moves as many bytes."""
    file, _, kernel = name.partition(":")
    path = next(one for folder in (HERE / "plain", EXAMPLES) if (one := folder / f"{file}.kiln").exists())
    arguments = inputs | outputs
    peer = peer or ("copy", copy_of(sum(one.nbytes for one in arguments.values() if isinstance(one, Tensor))))
    is_narrow = any(isinstance(one, Tensor) and one.element_size() < 4 for one in arguments.values())
    return Problem(kernel, arguments, expected, 1e-2 if is_narrow else 1e-4, *peer, program=str(path))


def pytorch(function: Callable[..., object], *arguments: Tensor) -> Peer:
    """The faster of eager PyTorch and torch.compile."""
    runs: list[Run] = [partial(one, *arguments) for one in (function, torch.compile(function, dynamic=False))]
    times = time_interleaved(runs, rounds=5)
    return "PyTorch", runs[times.index(min(times))]


def beside_pytorch(name: str, function: Callable[..., Any], results: dict[str, torch.dtype], **inputs: Any) -> Problem:
    """`function` takes the tensors among the inputs, and gives a tensor or a tuple. In float64 it is the reference."""
    tensors = [one for one in inputs.values() if isinstance(one, Tensor)]
    exact = function(*(one.double() if one.is_floating_point() else one for one in tensors))
    expected = dict(zip(results, exact if isinstance(exact, tuple) else (exact,), strict=True))
    outputs = {key: torch.empty(wanted.shape, dtype=results[key], device="cuda") for key, wanted in expected.items()}
    return plain(name, inputs, expected, pytorch(function, *tensors), outputs)


def column_sum(*shape: int) -> Problem:
    return beside_pytorch("everyday:column_sum", lambda x: x.sum(0, dtype=F32), {"y": F32}, x=normal(*shape))


def row_norm2(*shape: int) -> Problem:
    return beside_pytorch("everyday:row_norm2", lambda x: x.norm(dim=1), {"y": F32}, x=normal(*shape))


def softmax(name: str, *shape: int) -> Problem:
    return beside_pytorch(name, lambda x: x.softmax(1), {"y": torch.bfloat16}, x=normal(*shape))


def top_k(*shape: int, file: str = "top_k_by_draws") -> Problem:
    results = {"values": F32, "places": I32}
    return beside_pytorch(f"{file}:top_k", lambda x: tuple(x.topk(8)), results, x=normal(*shape, dtype=F32))


def argmax(*shape: int) -> Problem:
    return beside_pytorch("reductions:argmax", lambda x: x.argmax(1), {"place": I32}, x=normal(*shape, dtype=F32))


def inner_product(length: int) -> Problem:
    x, y = uniform(2, length)
    return beside_pytorch("reductions:inner_product", lambda x, y: x.dot(y)[None], {"result": F32}, x=x, y=y)


def column_moments(*shape: int) -> Problem:
    def moments(x: Tensor) -> tuple[Tensor, Tensor]:
        return torch.var_mean(x, 0, correction=0)

    return beside_pytorch("reductions:column_moments", moments, {"variance": F32, "mean": F32}, x=normal(*shape))


def quantize_rows(*shape: int) -> Problem:
    def quantize(x: Tensor) -> tuple[Tensor, Tensor]:
        scale = x.abs().amax(1).float() / 127
        return (x / scale[:, None]).round().to(torch.int8), scale

    return beside_pytorch("reductions:quantize_rows", quantize, {"q": torch.int8, "scale": F32}, x=normal(*shape))


def gemv(rows: int, columns: int) -> Problem:
    return beside_pytorch("reductions:gemv", torch.mv, {"y": F32}, W=normal(rows, columns), x=normal(columns))


def swiglu(*shape: int) -> Problem:
    gate, up = normal(2, *shape)
    return beside_pytorch("memory:swiglu", lambda a, b: functional.silu(a) * b, {"y": up.dtype}, gate=gate, up=up)


def rope(batch: int, length: int, half: int) -> Problem:
    def rotate(x: Tensor, angles: Tensor) -> Tensor:
        (low, high), cos, sin = x.chunk(2, -1), angles.cos(), angles.sin()
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)

    x = normal(batch, length, 2 * half)
    return beside_pytorch("memory:rope", rotate, {"y": x.dtype}, x=x, angles=uniform(length, half, high=6))


def embedding_bag(bags: int, count: int, size: int) -> Problem:
    def bag(table: Tensor, ids: Tensor) -> Tensor:
        return functional.embedding_bag(ids, table, mode="sum")

    ids = torch.randint(1 << 18, (bags, count), dtype=I32, device="cuda")
    return beside_pytorch("memory:embedding_bag", bag, {"y": F32}, table=normal(1 << 18, size), ids=ids)


def count_bins(length: int) -> Problem:
    x = torch.randint(256, (length,), dtype=I32, device="cuda")
    peer = ("torch.histc", partial(torch.histc, x, 256, 0, 256))
    return plain("everyday:count_bins", {"x": x}, {"count": x.bincount()}, peer, {"count": x.new_empty(256)})


def embed_backward(count: int, size: int, rows: int) -> Problem:
    dy, ids = normal(count, size, dtype=F32), torch.randint(rows, (count,), device="cuda")
    table = dy.new_zeros(rows, size)
    expected = {"table": table.double().index_add(0, ids, dy.double())}
    peer = pytorch(lambda table, ids, dy: table.index_add_(0, ids, dy), table.clone(), ids, dy)
    problem = plain("everyday:embed_backward", {"dy": dy, "ids": ids}, expected, peer, {"table": table})
    problem.reset = table.zero_
    return problem


def _recurrence(a: Tensor, b: Tensor) -> Tensor:
    """h[t] = a[t] h[t - 1] + b[t] along the first axis, by doubling."""
    a, b, step = a.double().clone(), b.double().clone(), 1
    while step < len(a):
        b[step:] += a[step:] * b[:-step]
        a[step:] = a[step:] * a[:-step]
        step *= 2
    return b


def min_gru(*shape: int) -> Problem:
    gate, value = normal(2, *shape)
    z = gate[0].double().sigmoid()
    expected = {"h": _recurrence(1 - z, z * value[0])[None]}
    return plain("everyday:min_gru", {"gate": gate, "value": value}, expected, None, {"h": torch.empty_like(gate)})


def returns(*shape: int) -> Problem:
    reward, discount = uniform(2, *shape)
    expected = {"g": _recurrence(discount[:, :256].flip(0), reward[:, :256].flip(0)).flip(0)}
    return plain("scans:returns", {"reward": reward, "discount": discount}, expected, None, {"g": reward.clone()})


def beside_copy(name: str, function: Callable[[Tensor], Tensor], x: Tensor, **others: Any) -> Problem:
    y = function(x.double())
    return plain(name, {"x": x, **others}, {"y": y}, None, {"y": x.new_empty(y.shape)})


def running_max(*shape: int) -> Problem:
    return beside_copy("scans:running_max", lambda x: x.cummax(1)[0], normal(*shape, dtype=F32))


def column_cumsum(*shape: int) -> Problem:
    return beside_copy("scans:column_cumsum", lambda x: x.cumsum(0), uniform(*shape))


def transposed(*shape: int) -> Problem:
    return beside_copy("memory:transposed", lambda x: x.T, normal(*shape))


def laplacian(*shape: int) -> Problem:
    def stencil(x: Tensor) -> Tensor:
        wide = functional.pad(x, (1, 1, 1, 1))
        return wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * x

    return beside_copy("memory:laplacian", stencil, normal(*shape, dtype=F32))


def _delayed(x: Tensor, steps: int) -> Tensor:
    return functional.pad(x, (steps, 0))[..., : x.shape[-1]]


def fir(length: int, count: int) -> Problem:
    taps = uniform(count)

    def filtered(x: Tensor) -> Tensor:
        return sum((_delayed(x, k) * taps[k] for k in range(count)), start=torch.zeros_like(x))

    return beside_copy("memory:fir", filtered, normal(length), taps=taps)


def conv1d(batch: int, channels: int, length: int) -> Problem:
    w = uniform(channels, 4)

    def convolved(x: Tensor) -> Tensor:
        return functional.silu(sum((_delayed(x, 3 - k) * w[:, k, None] for k in range(4)), start=torch.zeros_like(x)))

    return beside_copy("everyday:conv1d", convolved, normal(batch, channels, length), w=w)


def hadamard(rows: int, log: int) -> Problem:
    matrix = torch.ones(1, 1, dtype=torch.float64, device="cuda")
    for _ in range(log):
        matrix = torch.kron(matrix, matrix.new_tensor([[1, 1], [1, -1]]))
    x = normal(rows, 1 << log)
    return plain("hadamard:hadamard", {"x": x, "LOG": log}, {"y": x[:64].double() @ matrix}, None, {"y": x.clone()})


def compact(length: int) -> Problem:
    x = normal(length, dtype=F32)
    outputs = {"y": torch.empty_like(x), "count": x.new_empty(1, dtype=torch.int64)}
    return plain("everyday:compact", {"x": x, "least": 0.0}, {"y": x[x > 0]}, ("copy", copy_of(6 * length)), outputs)


def gguf_gemv(name: str, record: int, rows: int, columns: int) -> Problem:
    W = torch.randint(256, (rows, columns // 32, record), dtype=torch.uint8, device="cuda")
    scales = uniform(rows, columns // 32, 1).half()
    W[..., :2] = scales.view(torch.uint8)
    data, x = W[:256, :, 2:], normal(columns // 32, 32)
    weights = torch.cat([data & 15, data >> 4], -1).double() - 8 if record == 18 else data.view(torch.int8).double()
    expected = {"y": (weights * scales[:256] * x).sum((1, 2))}
    return plain(name, {"W": W, "x": x}, expected, None, {"y": uniform(rows)})


def named_cases(**families: tuple[Callable[..., Problem], list[tuple[int, ...]]]) -> Cases:
    return {
        f"plain/{name}/{'x'.join(map(str, sizes))}": partial(make, *sizes)
        for name, (make, all_sizes) in families.items()
        for sizes in all_sizes
    }


CASES = named_cases(
    column_sum=(column_sum, [(32768, 4096), (262144, 256)]),
    row_norm2=(row_norm2, [(1, 1 << 26)]),
    softmax=(partial(softmax, "softmax:softmax"), [(8, 151936), (1024, 50257)]),
    softmax_across=(partial(softmax, "reductions:softmax_across"), [(8, 151936)]),
    top_k=(top_k, [(32, 128256)]),
    argmax=(argmax, [(8, 151936)]),
    inner_product=(inner_product, [(1 << 26,)]),
    column_moments=(column_moments, [(65536, 1024)]),
    quantize_rows=(quantize_rows, [(8192, 8192)]),
    gemv=(gemv, [(14336, 4096)]),
    swiglu=(swiglu, [(4096, 14336)]),
    rope=(rope, [(128, 4096, 64)]),
    embedding_bag=(embedding_bag, [(4096, 64, 256)]),
    count_bins=(count_bins, [(1 << 26,)]),
    embed_backward=(embed_backward, [(16384, 2048, 32000)]),
    min_gru=(min_gru, [(16, 4096, 1024), (1, 65536, 512)]),
    returns=(returns, [(2048, 16384)]),
    running_max=(running_max, [(3, (1 << 25) + 1)]),
    column_cumsum=(column_cumsum, [(65536, 1024)]),
    transposed=(transposed, [(8192, 8192)]),
    laplacian=(laplacian, [(8192, 8192)]),
    fir=(fir, [(1 << 26, 8)]),
    conv1d=(conv1d, [(8, 4096, 2048)]),
    hadamard=(hadamard, [(65536, 10)]),
    compact=(compact, [(1 << 27,)]),
    q4_0=(partial(gguf_gemv, "q4_0_gemv:q4_0", 18), [(28672, 8192)]),
    q8_0=(partial(gguf_gemv, "memory:q8_0", 34), [(28672, 8192)]),
)
