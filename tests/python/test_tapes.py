"""A forward call that needs a gradient keeps what took a loop to make. It runs as test_own_operators.py does."""

import pytest
import torch
from references import DEVICE, randn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import kiln
import kiln.torch as kt

MODE = "interpret" if DEVICE == "cpu" else "native"
TEXT = """
kernel dense<T, B = [16, 32]>(x: T[M, K], w: T[K, N], out y: T[M, N], inout calls: f32[1]?) {
  parallel m in tiles(M, B), n in tiles(N, B) {
    var total = zeros(f32, B, B)
    for k in tiles(K, 16) { total += dot(x[m, k], w[k, n]) }
    y[m, n] = tanh(total / 16)
  }
  if has(calls) { parallel _ in 0..1 { calls[0] += 1 } }
}
"""
KERNEL = kiln.Jit(mode=MODE).compile(TEXT)
dense = kt.operator(KERNEL)


def plain(x, w):
    return (x @ w / 16).tanh()


def inputs(rows, depth):
    return randn(rows, depth).requires_grad_(), randn(depth, 20).requires_grad_()


def keeps_tape(function, x, w):
    """Checks the gradients too."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: saved.append(one.dtype) or one, lambda one: one):
        found = function(x, w)
    expected, seed = plain(x, w), randn(*found.shape)
    for wanted in ((x, w), (w,)):
        gradients = [torch.autograd.grad(y, wanted, seed, retain_graph=True) for y in (found, expected)]
        assert_close([found, *gradients[0]], [expected, *gradients[1]])
    return torch.int32 in saved


def test_only_a_deep_product_is_kept():
    assert [keeps_tape(dense, *inputs(5, depth)) for depth in (200, 8, 200)] == [True, False, True]
    assert keeps_tape(lambda x, w: dense(x, w, B=32), *inputs(5, 200))
    assert keeps_tape(lambda x, w: dense(x, w, torch.zeros(1, device=DEVICE)), *inputs(5, 200))


def test_the_plain_kernels_can_be_had(tmp_path):
    recorded = kiln.Jit(mode=MODE, record=tmp_path / "used.txt").compile(TEXT)
    for function in (
        kt.operator(KERNEL, KERNEL.gradient()),
        kt.operator(recorded),
        lambda x, w: dense(x, w, batch_invariant=True),
    ):
        assert not keeps_tape(function, *inputs(5, 200))


def test_one_compiled_graph_keeps_tapes_of_any_size():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda x, w: dense(x, w), fullgraph=True, dynamic=True, backend=counter)
    for rows in (5, 40):
        x, w = inputs(rows, 200)
        results = compiled(x, w), plain(x, w)
        assert torch.int32 in [one.dtype for one in results[0].grad_fn.saved_tensors]
        assert_close(*[torch.autograd.grad(y.sum(), (x, w)) for y in results])
    assert counter.frame_count == 1


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(is_reentrant):
    x, w = inputs(5, 200)
    checkpoint(dense, x, w, use_reentrant=is_reentrant).sum().backward()
    assert_close(w.grad, torch.autograd.grad(plain(x, w).sum(), w)[0])


def test_each_item_of_a_batch_has_its_own():
    x, w = randn(3, 5, 200), randn(200, 20)

    def gradients(function):
        each = torch.vmap(torch.func.grad(lambda w, x: function(x, w).sum()), (None, 0))(w, x)
        return each, torch.func.grad(lambda w: torch.vmap(function, (0, None))(x, w).sum())(w)

    assert_close(gradients(dense), gradients(plain))
