"""Backward kernels that the compiler derives from plain forward ones."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import mamba_cases
import torch
from layer_contest import Cases, Problem, Run, bind, copy_of, normal, taken_by, uniform
from plain_cases import F32, HERE, Peer, plain
from plain_product_cases import _attend, _cudnn_attention
from torch import Tensor
from torch.nn import functional

import kiln
import kiln.torch

Function = Callable[..., Tensor]


def _backward_of(function: Function, inputs: list[Tensor], gradient: Tensor) -> Callable[[], tuple[Tensor, ...]]:
    leaves = [one.detach().requires_grad_(one.is_floating_point()) for one in inputs]
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    return partial(torch.autograd.grad, function(*leaves), wanted, gradient, retain_graph=True)


def _compiled(function: Function) -> Function:
    importlib.import_module("torch._functorch.config").__dict__["donated_buffer"] = False  # The graph runs many times.
    return torch.compile(function, dynamic=False)


def _exact(function: Function, inputs: dict[str, Tensor], gradient: Tensor) -> dict[str, Tensor]:
    doubles = [one.double() if one.is_floating_point() else one for one in inputs.values()]
    names = [f"d{name}" for name, one in inputs.items() if one.is_floating_point()]
    return dict(zip(names, _backward_of(function, doubles, gradient.double())(), strict=True))


def derived(name: str, given: dict[str, Any], expected: dict[str, Tensor], peer: Peer | None) -> Problem:
    """`name` is FILE:KERNEL. A gradient is like the input that it is named for."""
    outputs = {key: torch.empty_like(given[key[1:]]) for key in expected}
    problem = plain(name, given, expected, peer, outputs)
    problem.is_forward = True
    return problem


def by_operator(make: Callable[[], Problem]) -> Problem:
    """The backward pass of `kiln.torch.operator`, whose forward call keeps what it likes, as the peers' do."""
    problem = make()

    def start(kernel: kiln.Kernel, arguments: dict[str, Any]) -> Run:
        named = taken_by(kernel, arguments)
        leaves = {name[1:]: named[name[1:]].clone().requires_grad_() for name in problem.expected}
        output = next(one.name for one in kernel.parameters if one.kind == "out")
        result = kiln.torch.operator(kernel)(**named | leaves)
        backward = partial(torch.autograd.grad, result, [*leaves.values()], arguments[f"d{output}"], retain_graph=True)
        return lambda: problem.arguments.update(zip(problem.expected, backward(), strict=True))

    problem.is_forward, problem.start = False, start
    return problem


def dense(m: int, n: int, k: int) -> Problem:
    def forward(X: Tensor, W: Tensor, bias: Tensor) -> Tensor:
        return functional.gelu(functional.linear(X, W, bias))

    inputs, dY = {"X": normal(m, k), "W": normal(n, k) * k**-0.5, "bias": normal(n)}, normal(m, n)
    peer = ("autograd", _backward_of(forward, list(inputs.values()), dY))
    return derived("training:dense", inputs | {"dY": dY}, _exact(forward, inputs, dY), peer)


def gated(m: int, n: int, k: int) -> Problem:
    def forward(X: Tensor, W: Tensor, V: Tensor) -> Tensor:
        return functional.silu(X @ W.T) * (X @ V.T)

    X, (W, V), dY = normal(m, k), normal(2, n, k) * k**-0.5, normal(m, n)
    inputs = {"X": X, "W": W, "V": V}
    peer = ("autograd", _backward_of(forward, [X, W, V], dY))
    return derived("training:gated", inputs | {"dY": dY}, _exact(forward, inputs, dY), peer)


def beside_compiled(name: str, function: Function, output: str, gradient: Tensor, **inputs: Tensor) -> Problem:
    peer = ("torch.compile", _backward_of(_compiled(function), list(inputs.values()), gradient))
    return derived(name, inputs | {f"d{output}": gradient}, _exact(function, inputs, gradient), peer)


def rms_norm(*shape: int) -> Problem:
    def forward(x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, weight.shape, weight, 1e-6)

    return beside_compiled("training:rms_norm", forward, "y", normal(*shape), x=normal(*shape), weight=normal(shape[1]))


def layer_norm(*shape: int) -> Problem:
    def forward(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, weight.shape, weight, bias)

    inputs, dy = {"x": normal(*shape), "weight": normal(shape[1]), "bias": normal(shape[1])}, normal(*shape)
    peer = ("autograd", _backward_of(forward, list(inputs.values()), dy))
    return derived("training:layer_norm", inputs | {"dy": dy}, _exact(forward, inputs, dy), peer)


def softmax(name: str, *shape: int) -> Problem:
    return beside_compiled(name, lambda x: x.softmax(1), "y", normal(*shape), x=normal(*shape))


def cross_entropy(rows: int, classes: int) -> Problem:
    def forward(logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits.to(torch.promote_types(logits.dtype, F32)), labels, reduction="none")

    inputs = {"logits": normal(rows, classes), "labels": torch.randint(classes, (rows,), device="cuda")}
    return beside_compiled("cross_entropy:cross_entropy", forward, "loss", uniform(rows), **inputs)


def linear_cross_entropy(rows: int, classes: int, depth: int) -> Problem:
    def forward(X: Tensor, W: Tensor, labels: Tensor) -> Tensor:
        logits = X @ W.T
        return functional.cross_entropy(logits.to(torch.promote_types(X.dtype, F32)), labels, reduction="none")

    inputs, dloss = {"X": normal(rows, depth), "W": normal(classes, depth) * depth**-0.5}, uniform(rows)
    inputs["labels"] = torch.randint(classes, (rows,), device="cuda")
    peer = ("autograd", _backward_of(forward, list(inputs.values()), dloss))
    return derived("training:linear_cross_entropy", inputs | {"dloss": dloss}, _exact(forward, inputs, dloss), peer)


def recurrence(name: str, *shape: int) -> Problem:
    a, (b, h, dh, da, db) = uniform(*shape), normal(5, *shape, dtype=F32)
    kiln.Jit().load("lib:recurrence")(a, b, h)
    by_hand = bind(kiln.Jit().load("lib:recurrence_backward"), {"a": a, "h": h, "dh": dh, "da": da, "db": db})
    by_hand()
    problem = derived(f"training:{name}", {"a": a, "b": b, "dh": dh}, {"da": da, "db": db}, ("by hand", by_hand))
    if name == "recurrence":
        problem.program = None
    return problem


def min_gru(*shape: int) -> Problem:
    def forward(gate: Tensor, value: Tensor) -> Tensor:
        states = [torch.zeros_like(gate[:, 0])]
        for z, x in zip(gate.sigmoid().unbind(1), value.unbind(1), strict=True):
            states.append((1 - z) * states[-1] + z * x)
        return torch.stack(states[1:], 1)

    gate, value, dh = normal(3, *shape)
    some = {"gate": gate[:1, :1024, :8], "value": value[:1, :1024, :8]}
    expected = {
        name: one[:, :512] for name, one in _exact(forward, some, dh[:1, :1024, :8]).items()
    }  # The rest decays.
    return derived("everyday:min_gru", {"gate": gate, "value": value, "dh": dh}, expected, None)


def selective_scan(*shape: int) -> Problem:
    library = mamba_cases.selective_scan("backward", *shape)
    names = [name[1:] for name in library.expected]
    given = {name: library.arguments[name].squeeze(1 if name in "BC" else ()) for name in [*names, "dy"]}
    expected = {name: one.view(given[name[1:]].shape) for name, one in library.expected.items()}
    return derived("training:mamba_scan", given, expected, (library.peer_name, library.peer))


def attention(*shape: int) -> Problem:
    Q, K, V, dO = normal(4, *shape)
    expected = _exact(_attend, {"Q": Q[:1, :2], "K": K[:1, :2], "V": V[:1, :2]}, dO[:1, :2])
    given = {"Q": Q, "K": K, "V": V, "dO": dO, "scale": shape[-1] ** -0.5}
    return derived("flash_fwd:flash_fwd", given, expected, ("cuDNN", _backward_of(_cudnn_attention, [Q, K, V], dO)))


def conv1d(width: int, *shape: int) -> Problem:
    def forward(x: Tensor, w: Tensor) -> Tensor:
        padded = functional.pad(x, (width - 1, 0))
        return functional.silu(functional.conv1d(padded, w[:, None], groups=len(w)))

    (x, dy), w = normal(2, *shape), uniform(shape[1], width, low=-1)
    expected = _exact(forward, {"x": x[:, :8], "w": w[:8]}, dy[:, :8])
    return derived("everyday:conv1d", {"x": x, "w": w, "dy": dy}, expected, None)


def laplacian(*shape: int) -> Problem:
    x, dy, dx = normal(3, *shape, dtype=F32)
    kiln.Jit().load(HERE / "plain/memory.kiln", "laplacian")(dy, dx)  # It is its own transpose.
    return derived("memory:laplacian", {"x": x, "dy": dy}, {"dx": dx}, ("copy", copy_of(2 * x.nbytes)))


def conv2d(*shape: int) -> Problem:
    def forward(x: Tensor, filters: Tensor) -> Tensor:
        return functional.conv2d(x.permute(0, 3, 1, 2), filters.permute(3, 2, 0, 1), padding=1).permute(0, 2, 3, 1)

    (x, dy), filters = normal(2, *shape), normal(3, 3, shape[3], shape[3])
    inputs, peer = {"x": x, "filters": filters}, ("cuDNN", _backward_of(forward, [x, filters], dy))
    return derived("conv2d:conv2d", inputs | {"dy": dy}, _exact(forward, inputs, dy), peer)


_RECOMPUTED: Cases = {
    "gradient/rms-norm": partial(rms_norm, 16384, 4096),
    "gradient/softmax": partial(softmax, "training:row_softmax", 16384, 4096),
    "gradient/recurrence": partial(recurrence, "recurrence", 4096, 16384),
    "gradient/conv1d": partial(conv1d, 4, 8, 4096, 2048),
    "gradient/laplacian": partial(laplacian, 8192, 8192),
    "gradient/conv2d": partial(conv2d, 32, 28, 28, 256),
}
_KEPT: Cases = {
    "gradient/dense": partial(dense, 4096, 4096, 4096),
    "gradient/gated": partial(gated, 4096, 14336, 4096),
    "gradient/layer-norm": partial(layer_norm, 16384, 4096),
    "gradient/softmax-in-passes": partial(softmax, "softmax:softmax", 2048, 32768),
    "gradient/cross-entropy": partial(cross_entropy, 4096, 32000),
    "gradient/linear-cross-entropy": partial(linear_cross_entropy, 16384, 32768, 2048),
    "gradient/linear-recurrence": partial(recurrence, "linear_recurrence", 4096, 16384),
    "gradient/min-gru": partial(min_gru, 16, 4096, 1024),
    "gradient/selective-scan": partial(selective_scan, 8, 4096, 2048),
    "gradient/attention": partial(attention, 4, 16, 4096, 128),
    "gradient/attention-64": partial(attention, 4, 32, 4096, 64),
}
CASES = _RECOMPUTED | _KEPT | {f"{name}-by-operator": partial(by_operator, make) for name, make in _KEPT.items()}
