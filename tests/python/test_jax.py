"""These run on JAX's default device, which is a GPU if it has one."""

import copy
import gc
import os
import pickle
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ROOT

import kiln

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The other tests need the GPU's memory too.
jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 2)

import jax.numpy as jnp  # noqa: E402
from jax.experimental.serialize_executable import serialize  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

import kiln.jax  # noqa: E402

SOURCE = """
kernel affine<T, U = T, SQUARE = false>(x: T[R, C], w: T[C], b: T[C]?, out y: U[R, C], out top: i32[R]?, k: f64 = 1) {
  require C <= 16, "rows are short"
  parallel r in 0..R, c in tiles(C, 16) {
    var v = x[r, c] * w[c] * T(k)
    if SQUARE { v *= x[r, c] }
    if has(b) { v += b[c] }
    y[r, c] = v
    if has(top) { top[r] = argmax(v) }
  }
}

// Its results are those of twice the function, to show that it has run.
kernel doubled<T>(x: T[R, C], w: T[C], dy: T[R, C], out dx: T[R, C]?, out dw: T[C]?, k: f64) {
  parallel c in tiles(C, 16) {
    var total = zeros(T, 16)
    for r in 0..R {
      if has(dx) { dx[r, c] = 2 * T(k) * dy[r, c] * w[c] }
      total += 2 * T(k) * dy[r, c] * x[r, c]
    }
    if has(dw) { dw[c] = total }
  }
}

kernel step<T>(inout h: T[N], a: T[N], out y: T[N]) {
  parallel n in tiles(N, 8) {
    let before = h[n]
    h[n] = a[n] * before + 1
    y[n] = before * before
  }
}

kernel step_by_hand<T>(h: T[N], a: T[N], dy: T[N], inout dh: T[N], out da: T[N]) {
  parallel n in tiles(N, 8) {
    da[n] = dh[n] * h[n]
    dh[n] = dh[n] * a[n] + 2 * h[n] * dy[n]
  }
}

kernel growth(x: f32[N], out y: f32[N], out rate: f32[N]?) {
  parallel n in tiles(N, 8) {
    y[n] = exp(x[n]) - 1
    if has(rate) { rate[n] = exp(x[n]) }
  }
}

kernel growth_by_hand(rate: f32[N], dy: f32[N], out dx: f32[N]) {
  parallel n in tiles(N, 8) { dx[n] = dy[n] * rate[n] }
}

kernel mark(ids: i32[N], out seen: i32[BINS]) {
  parallel n in tiles(N, 8) {
    require ids[n] >= 0, "an id is negative"
    seen[ids[n]] = 1
  }
}

kernel echo(real: f64, signed: i64, natural: u64, out reals: f64[], out integers: u64[2]) {
  parallel _ in 0..1 {
    reals[] = real
    integers[0] = u64(signed)
    integers[1] = natural
  }
}

kernel convert<T, U>(x: T[N], out y: U[N]) { parallel n in tiles(N, 8) { y[n] = x[n] } }

kernel gated_scan<T>(a: T[R, L], x: T[R, L], w: T[L, N], out y: T[R, N]) {
  require L <= 8 && N <= 4
  parallel r in tiles(R, 4) {
    let (l, n) = (span(0, 8), span(0, 4))
    let (_, h) = scan(fn((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2), (sigmoid(a[r, l]), x[r, l]), axis = 1)
    y[r, n] = tanh(dot(h, w[l, n]))
  }
}
"""
JIT = kiln.Jit()


def operator(name, backward=None):
    return kiln.jax.operator(JIT.compile(SOURCE, name), backward and JIT.compile(SOURCE, backward))


def integers(*shape, seed=0):
    """As floats, so that results are exact."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype("f4")


def same(actual, expected):
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(np.asarray(one), np.asarray(other), strict=True)


X, W, B = integers(6, 5), integers(5), integers(5, seed=1)


@pytest.fixture(scope="module")
def affine():
    return operator("affine", "doubled")


@pytest.fixture(scope="module")
def step():
    return operator("step", "step_by_hand")


def test_a_call_allocates_the_outputs_that_are_asked_for(affine):
    same(affine(X, W), X * W)
    same(jax.jit(lambda x: affine(x.T, W, None, 2, top=False) + 1)(X.T), 2 * X * W + 1)
    y, top = affine(jnp.asarray(X), b=B, w=W, top=True, SQUARE=True, U=jnp.bfloat16, k=jnp.float32(2), threads=1)
    expected = 2 * X * X * W + B
    same((y, top), (expected.astype(jnp.bfloat16), expected.argmax(1).astype("i4")))
    assert affine(X[:0], W).shape == (0, 5)


def test_the_program_calls_the_kernel_itself(affine):
    text = jax.jit(affine).lower(X, W).compile().as_text()
    assert text.count('custom_call_target="kiln"') == 1
    assert "callback" not in text and " copy(" not in text


def test_every_element_type_arrives_as_itself():
    convert = kiln.jax.operator(kiln.Jit(mode="interpret").compile(SOURCE, "convert"))
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        for dtype in kiln.jax._DTYPES.values():
            x = np.array([1, 2, 0.5, -1]).astype("i1" if jnp.issubdtype(dtype, jnp.integer) else "f4").astype(dtype)
            same(convert(x, U="f64"), x.astype("f8"))
        packed = convert(np.array([1, -2, 3, 4], "i1"), U="i4")
        same(packed, np.array([0xE1, 0x43], "u1"))
        same(convert(packed, T="i4", U="i8"), np.array([1, -2, 3, 4], "i1"))


def test_scalars_keep_their_bits():
    echo = operator("echo")
    with jax.enable_x64():
        for real in (0.0, -0.0, 0.1, 5e-324, -np.inf, np.nan):
            reals, words = echo(real, -(2**63), 2**64 - 1)
            same(np.asarray(reals).view("u8"), np.float64(real).view("u8"))
            same(words, np.array([2**63, 2**64 - 1], "u8"))
    with pytest.raises(kiln.Error, match=r"`reals` holds f64, .* `jax_enable_x64`"):
        echo(0.0, 0, 0)


def test_an_output_that_is_not_stored_whole_starts_as_zeros():
    mark = operator("mark")
    ids = np.array([[0, 2], [3, 1]], "i4")
    expected = np.array([[1, 0, 1, 0], [0, 1, 0, 1]], "i4")
    same(jax.lax.map(lambda row: mark(row, BINS=4), ids), expected)  # Each trip has the same buffer.
    same(jax.vmap(lambda row: mark(row, BINS=4))(ids), expected)


def test_an_inout_tensor_is_given_back_as_a_new_value(step):
    h = jnp.asarray(W)
    same(step(h, h), (W * W, W * W + 1))
    same(h, W)
    donated = jax.jit(lambda h: step(h, B)[1], donate_argnums=0)
    h = jnp.array(W) + 0
    address = h.unsafe_buffer_pointer()
    assert donated(h).unsafe_buffer_pointer() == address


def test_vmap_walks_any_axes(affine, step):
    xs, ws = integers(6, 3, 5), integers(2, 5)
    nested = jax.vmap(jax.vmap(affine, (1, None)), (None, 0))
    same(nested(xs, ws), np.einsum("rjc,ic->ijrc", xs, ws) + 0)
    assert "while" not in jax.jit(nested).lower(xs, ws).as_text()
    assert nested(xs, ws[:0]).shape == (0, 3, 6, 5)
    same(jax.vmap(step, (None, 0))(W, ws)[1], ws * W + 1)


def test_only_wanted_gradients_are_computed(affine):
    def loss(x, w):
        return (affine(x, w, k=3, top=True)[0] * X).sum()

    dx, dw = 6 * X * W, 6 * (X * X).sum(0)
    same(jax.jit(jax.grad(loss, (0, 1)))(X, W), (dx, dw))
    same(jax.grad(loss, 1)(X, W), dw)
    assert 'results = "dw"' in jax.jit(jax.grad(loss, 1)).lower(X, W).as_text()
    same(jax.vmap(jax.grad(jax.checkpoint(loss), 1), (0, None))(np.stack([X, -X]), W), np.stack([dw, -dw]))


def test_gradients_pass_through_the_state_of_a_scan(step):
    def loss(function, uses, h, rates):
        h, ys = jax.lax.scan(lambda h, a: function(h, a)[::-1], h, rates)
        return sum({"h": h, "y": ys}[name].sum() for name in uses)

    gradient, rates = jax.grad(loss, (2, 3)), integers(3, 5)
    for uses in ("h", "y"):
        same(gradient(step, uses, W, rates), gradient(lambda h, a: (h * h, a * h + 1), uses, W, rates))


def test_an_optional_output_is_made_if_the_backward_kernel_needs_it():
    np.testing.assert_allclose(jax.vjp(operator("growth", "growth_by_hand"), W)[1](B)[0], B * np.exp(W), rtol=1e-6)


def test_derived_gradients_agree_with_finite_differences():
    random = np.random.default_rng(0).standard_normal
    affine = operator("affine")
    with jax.enable_x64():
        check_grads(operator("gated_scan"), (random((6, 7)), random((6, 7)), random((7, 3))), 1, modes=["rev"])
        check_grads(operator("step"), (random(5), random(5)), 1, modes=["rev"])
        inputs = random((6, 5)), random(5), random(5)
        check_grads(lambda *inputs: affine(*inputs, k=0.5, SQUARE=True, top=True)[0], inputs, 1, modes=["rev"])


def test_a_forward_call_keeps_what_took_a_loop_to_make():
    text = """kernel k<B = [16, 32]>(x: f32[R, C], out y: f32[R]) { parallel r in 0..R {
      var total = 0.0
      for c in tiles(C, B) { total += sum(exp(x[r, c])) }
      y[r] = log(total) } }"""
    ours, x = kiln.jax.operator(JIT.compile(text)), np.random.default_rng(0).standard_normal((2, 3, 100), np.float32)
    gradient = jax.grad(lambda x: jax.vmap(ours)(x).sum())
    assert "k_taped_backward" in str(jax.make_jaxpr(gradient)(x))
    np.testing.assert_allclose(jax.jit(gradient)(x), jax.nn.softmax(x), rtol=1e-5)


def test_gradients_are_summed_and_sharded_over_a_mesh(affine):
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu"))):
        x, w = jax.device_put(X, jax.P("rows")), jnp.asarray(W)
        for function in (affine, jax.shard_map(affine, in_specs=(jax.P("rows"), jax.P()), out_specs=jax.P("rows"))):
            y, pull_back = jax.vjp(function, x, w)
            same((y, *pull_back(y)), (X * W, 2 * X * W * W, 2 * (X * X * W).sum(0)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f(X, W[:4]), kiln.Error, r"affine: argument `w` has shape \[4\]"),
        (lambda f: f(X), kiln.Error, "argument `w` is missing"),
        (lambda f: f(X, W, None, 1, X), TypeError, r"it takes 4 \(x, w, b, k\)"),
        (lambda f: f(X, W, x=X), TypeError, "`x` is given twice"),
        (lambda f: f(X, W, y=X), TypeError, "`y` is an output"),
        (lambda f: f(X, [1.0] * 5), TypeError, "`w` must be an array of JAX or NumPy, and not list"),
        (lambda f: f(X.astype("c8"), W), TypeError, "`x` cannot hold complex64"),
        (lambda f: f(X.astype(jnp.int4), W), TypeError, "pass its bytes as uint8"),
        (lambda f: f(X, W, k=W), TypeError, "`k` cannot be a ndarray"),
        (lambda f: f(X, W, U="f32 k=2"), kiln.Error, "`U`: 'f32 k=2' is not the name of a type"),
        (lambda f: f(X, W, eps=1), kiln.Error, "there is no parameter `eps`"),
        (lambda f: f(X, W, stream=0), TypeError, "`stream` comes from XLA"),
        (lambda f: jax.jit(f)(X, W, k=2.0), TypeError, "`k` is traced, .* a tensor of rank 0"),
        (lambda f: jax.grad(lambda b: f(X, W, b).sum())(B), kiln.Error, "`b` has no gradient in doubled"),
        (lambda f: np.asarray(f(np.tile(X, 4), np.tile(W, 4))), (jax.errors.JaxRuntimeError, ValueError), "are short"),
    ],
)
def test_a_mistake_is_named(affine, call, error, message):
    with pytest.raises(error, match=message):
        call(affine)


def test_data_that_break_a_require_are_an_error():
    with pytest.raises(RuntimeError, match="an id is negative"):
        kiln.synchronize(operator("mark")(np.array([0, -1, 2], "i4"), BINS=4).block_until_ready())


def test_a_program_outlives_its_operator_on_any_thread():
    program = jax.jit(pickle.loads(pickle.dumps(copy.deepcopy(operator("affine"))))).lower(X, W).compile()
    gc.collect()

    def work(factor):
        operator("affine")  # This takes the place of the kernel that other threads are launching.
        return np.asarray(program(factor * X, W))

    with ThreadPoolExecutor(4) as pool:
        same([*pool.map(work, range(16))], [factor * X * W for factor in range(16)])


def test_a_stored_program_means_the_same_kernel_in_another_process(python, tmp_path):
    source = "kernel add(x: f32[N], out y: f32[N]) {{ parallel n in tiles(N, 8) {{ y[n] = x[n] + {} }} }}"
    add = [kiln.jax.operator(JIT.compile(source.format(number))) for number in (1, 2)]
    (tmp_path / "program").write_bytes(pickle.dumps(serialize(jax.jit(add[0]).lower(W).compile())))
    same((add[0](W), add[1](W)), (W + 1, W + 2))
    script = f"""
import pickle, jax, kiln.jax, numpy
from jax.experimental.serialize_executable import deserialize_and_load
program = deserialize_and_load(*pickle.load(open("program", "rb")))
for number in (2, 1):
    kiln.jax.operator(kiln.Jit().compile({source!r}.format(number)))
    try:
        print(numpy.asarray(program(numpy.zeros(5, "f4"))))
    except Exception as error:
        print(error)
"""
    refusal, result = python(script).splitlines()
    assert "has no kernel add@" in refusal
    assert result == "[1. 1. 1. 1. 1.]"


def test_the_manuals_examples_run():
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/jax.md").read_text(), re.MULTILINE | re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_the_declarations_agree_with_jaxlibs_header():
    command = ["c++", "-std=c++20", "-fsyntax-only", "-I", ROOT, "-isystem", jax.ffi.include_dir()]
    subprocess.run([*command, "-x", "c++", ROOT / "tests/python/xla_api_layout.h"], check=True)


def test_on_rocm_the_handler_uses_xlas_stream_device_and_memory(python, fake_drivers):
    printed = python("import xla_on_rocm", LD_LIBRARY_PATH=fake_drivers, KILN_FAKE_GPUS="gfx90a,gfx1100")
    assert printed == "done\n"
