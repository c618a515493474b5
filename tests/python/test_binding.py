import pickle
import subprocess
import sys
import threading
import types
import warnings

import numpy as np
import pytest
import torch

import kiln

SCALE = """
kernel scale<T = f32, U = T, B = 64>(x: T[N], bias: T[N]?, out y: U[N], by: f32 = 2) {
  parallel i in tiles(N, B) {
    var v = x[i] * by
    if has(bias) { v += bias[i] }
    y[i] = v
  }
}
"""


@pytest.fixture(scope="module")
def scale():
    return kiln.Jit().compile(SCALE)


def test_a_product_of_numpy_arrays_with_any_strides():
    random = np.random.default_rng(0)
    a, b = random.standard_normal((33, 70), "f4").T, random.standard_normal((33, 90), "f4")[::-1, ::2]
    c = np.zeros((70, 45), "f4")
    kiln.Jit().load("lib:gemm")(a, b, c)
    np.testing.assert_allclose(c, a.astype("f8") @ b, atol=2e-5)


def test_frameworks_mix_and_nothing_is_copied(scale):
    x, y = torch.arange(9.0, requires_grad=True), np.zeros(20, "f4")
    scale(x, None, y[2::2], np.float32(3))
    np.testing.assert_array_equal(y[2::2], 3 * np.arange(9))
    scale(x=y[2::2], y=x, bias=torch.ones(9), by=np.int64(-1), B=16, threads=1)
    assert x.tolist() == [1 - 3 * i for i in range(9)]


@pytest.mark.parametrize("name", ["bf16", torch.bfloat16])
def test_types_go_by_name_or_as_a_frameworks_own(scale, name):
    y = torch.zeros(3, dtype=torch.bfloat16)
    scale(np.ones(3, "f2"), None, y, T=np.float16, U=name)
    assert y.tolist() == [2, 2, 2]


def test_a_kernels_own_names_hide_the_options():
    fill = kiln.Jit().compile("kernel fill(out y: i64[], stream: i64) { parallel _ in 0..1 { y[] = stream } }")
    y = np.zeros((), "i8")
    fill(y, stream=-7)
    assert y == -7


def test_an_older_pytorch_is_exported_through_python(scale):
    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    y = torch.zeros(3)
    scale(torch.ones(3, requires_grad=True).as_subclass(Older), None, y.as_subclass(Older))
    assert y.tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_f8_tensors_go_where_pytorch_cannot_export_them(scale, monkeypatch, dtype):
    class Older(torch.Tensor):
        __dlpack_c_exchange_api__ = None

    def to_dlpack(tensor, export=torch.utils.dlpack.to_dlpack):
        if tensor.dtype == dtype:
            raise RuntimeError("float8 types are not supported by dlpack")
        return export(tensor)

    monkeypatch.setattr(torch.utils.dlpack, "to_dlpack", to_dlpack)
    x, y = torch.tensor([1.0, 0, -3, 0]).to(dtype), torch.zeros(2, dtype=dtype)
    scale(x[::2].as_subclass(Older), None, y.as_subclass(Older))
    assert y.float().tolist() == [2, -6]


def test_four_bit_tensors_go_as_their_type_or_their_bytes():
    widen = kiln.Jit().compile("kernel k(x: f4e2m1[N], out y: f32[N]) { parallel i in tiles(N, 8) { y[i] = x[i] } }")
    codes = torch.tensor([0x21, 0xF7], dtype=torch.uint8)
    for x in (codes, codes.view(torch.float4_e2m1fn_x2)):
        y = torch.zeros(4)
        widen(x, y)
        assert y.tolist() == [0.5, 1, 6, -6]


def test_the_caller_gives_a_function_and_candidates():
    plain = kiln.Jit().compile(
        "kernel k<B = 4, fn act = abs>(x: f32[N], out y: f32[N]) { parallel i in tiles(N, B) { y[i] = act(x[i]) } }"
    )
    relu = plain.specialize(act="fn(v) = max(v, 0)", B=[16, 32])
    x, y = np.float32([-1, 2]), np.zeros(2, "f4")
    for kernel, expected in ((plain, [1, 2]), (relu, [0, 2]), (pickle.loads(pickle.dumps(relu)), [0, 2])):
        kernel(x, y)
        assert y.tolist() == expected
    with pytest.raises(TypeError, match="Kiln's text"):
        plain.specialize(act=abs)


def test_a_jax_array_is_written_until_jax_has_a_copy_of_it(scale, monkeypatch):
    class Array(np.ndarray):  # JAX's are exported as read-only
        _npy_value = None

    monkeypatch.setitem(sys.modules, "jax", types.SimpleNamespace(Array=Array))
    y = read_only().view(Array)
    scale(np.ones(4, "f4"), None, y)
    assert y.tolist() == [2] * 4
    y._npy_value = y.copy()
    with pytest.raises(kiln.Error, match="read-only"):
        scale(np.ones(4, "f4"), None, y)


FORGETFUL = "kernel k<T>(x: T[N], out y: T[N], out z: T[N]) { parallel i in tiles(N, 64) { y[i] = x[i] } }"


@pytest.mark.parametrize("mode", ["native", "interpret"])
def test_a_warning_comes_once_for_each_kernel_that_is_loaded(mode, capfd):
    def run():
        kernel = kiln.Jit(mode=mode).compile(FORGETFUL)
        for size in (3, 3, 3000):
            kernel(*np.zeros((3, size), "f4"))

    with pytest.warns(kiln.KilnWarning, match="the output `z` is never stored") as caught:
        run()
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(kiln.KilnWarning):
            run()  # from the cache
        with pytest.raises(kiln.KilnWarning):
            kiln.Jit(mode=mode).compile(FORGETFUL.replace("<T>", "<T = f32>"))
    assert capfd.readouterr().err == ""


def test_kilns_other_warnings_are_pythons_too(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(kiln.KilnWarning, match="not being recorded"):
        kiln.Jit(mode="interpret", record=tmp_path / "file/m.txt").compile(SCALE)(*np.zeros((3, 4), "f4"))


def test_a_failed_require_is_heard_of_by_the_next_wait():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    check = kiln.Jit().compile('kernel k(x: f32[N]) { parallel i in 0..N { require x[i] > 0, "x is not positive" } }')
    x = torch.ones(1000, device=device)
    with pytest.raises(kiln.Error, match="x is not positive"):
        check(-x)
        kiln.synchronize(x)
    check(x)
    kiln.synchronize(x)


def read_only():
    array = np.zeros(4, "f4")
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("changed", "error", "text"),
    [
        ({"bias": np.zeros(4, "f8")}, kiln.Error, "`bias` holds f64"),
        ({"y": torch.zeros(5)}, kiln.Error, r"`y` has shape \[5\]"),
        ({"y": read_only()}, kiln.Error, "`y` is written, and is read-only"),
        ({"x": [1, 2, 3, 4]}, TypeError, "`x`: a list is not an array"),
        ({"x": torch.zeros(4, dtype=torch.complex64)}, kiln.Error, "`x`: Kiln has no element type"),
        ({"x": torch.ones(4, dtype=torch.complex64).conj().imag}, kiln.Error, "`x`: it is lazily negated"),
        ({"x": torch.zeros(4, device="meta")}, TypeError, "`x`: "),
        ({"x": np.zeros(4, ">f4")}, TypeError, "`x`: .*byte order"),
        ({"x": np.zeros([1] * 9, "f4")}, kiln.Error, "`x`: .*at most 8 axes"),
        ({"by": 1 << 64}, kiln.Error, "`by`: it does not fit"),
        ({"T": "float"}, kiln.Error, "`T`: 'float' is not the name of a type"),
        ({"scale": 1}, kiln.Error, "no parameter `scale`"),
        ({"threads": 1.5}, TypeError, "`threads`"),
        ({"stream": "main"}, TypeError, "`stream`"),
    ],
)
def test_a_mistake_names_the_argument(scale, changed, error, text):
    with pytest.raises(error, match=text):
        scale(**{"x": np.zeros(4, "f4"), "y": np.zeros(4, "f4"), **changed})


def test_a_mistake_in_the_text_has_its_position():
    with pytest.raises(kiln.Error, match=r":1:\d+: error: .*oops"):
        kiln.Jit().compile("kernel k(out y: f32[N]) { parallel i in 0..N { y[i] = oops } }")


def test_calls_leave_no_reference_behind(scale):
    x, y = np.zeros(4, "f4"), np.zeros(5, "f4")
    before = sys.getrefcount(x)
    scale(x, None, x)
    with pytest.raises(kiln.Error):
        scale(x, None, y)
    assert sys.getrefcount(x) == before


def test_other_threads_run_during_a_launch():
    # The kernel reads the flag anew on each trip, and only this thread can raise it.
    wait = kiln.Jit(mode="interpret").compile("""
        kernel wait(inout flags: i32[2], out seen: i32[]) {
          parallel _ in 0..1 {
            flags[0] = 1
            var trips = i64(1)
            for _ in 0..100_000 {
              for _ in 0..trips * 100 { seen[] = flags[1] }
              trips = where(seen[] == 1, 0, 1)
            }
          }
        }""")
    flags, seen = np.zeros(2, "i4"), np.zeros((), "i4")
    thread = threading.Thread(target=wait, args=(flags, seen))
    thread.start()
    while thread.is_alive() and flags[0] == 0:
        pass
    flags[1] = 1
    thread.join()
    assert seen == 1


def test_the_cache_the_simulator_and_the_tuner(tmp_path):
    x, y = np.arange(3000, dtype="f4")[None] % 7, np.zeros((1, 3000), "f4")
    first, second = kiln.Jit(cache_dir=tmp_path), kiln.Jit(cache_dir=tmp_path, strict=True)
    cumsum = first.load("lib:cumsum")
    reports = []
    assert first.tune(cumsum, x, y, trials=2, progress=lambda *counts: reports.append(counts)).timed == 2
    assert reports[-1] == (2, 2)
    assert not y.any()
    for jit in (second, kiln.Jit("gfx942", mode="simulate")):
        y[:] = 0
        jit.load("lib:cumsum")(x, y)
        np.testing.assert_array_equal(y, x.cumsum(1))
    assert (first.compiled > 0, second.compiled, second.recalled > 0) == (True, 0, True)


def test_the_command_makes_a_bundle_that_runs(tmp_path):
    (tmp_path / "é.kiln").write_text(SCALE)
    command = [sys.executable, "-m", "kiln"]
    subprocess.run(
        [*command, "bundle", "é.kiln", "-D", "bias=absent", "-arch", "cpu", "-o", "k"], cwd=tmp_path, check=True
    )
    assert subprocess.run([*command, "check", "none.kiln"], capture_output=True).returncode == 1
    y = np.zeros(3, "f4")
    for bundle in (kiln.Bundle(tmp_path / "k"), kiln.Bundle.from_bytes((tmp_path / "k").read_bytes())):
        assert bundle.kernel_names == ["scale"]
        bundle.kernel()(y + 1, None, y)
    assert y.tolist() == [6, 6, 6]
    with pytest.raises(kiln.Error, match="kiln bundle"):
        bundle.kernel()(y, y, y)


def test_importing_and_running_on_the_cpu_load_no_driver_and_no_framework(python, fake_drivers):
    script = """
import sys, kiln, kiln.dropins
kiln.dropins.install()
assert not {"torch", "numpy"} & set(sys.modules)
import numpy
x = numpy.ones((1, 3), "f4")
kiln.Jit().load("lib:cumsum")(x, x)
print(open("/proc/self/maps").read())
"""
    mapped = python(script, LD_LIBRARY_PATH=fake_drivers, KILN_FAKE_GPUS="sm_86,gfx1100")
    assert "_kiln" in mapped
    assert not any(name in mapped for name in ("libcuda", "libamdhip", "rtc.so"))


def test_rocm_tensors_go_to_hip_and_nothing_mentions_cuda(python, fake_drivers):
    script = """
import os, numpy, kiln
from gpu_arrays import ROCM, TorchLikeArray, stream_queries
os.dup2(1, 2)
cumsum, x = kiln.Jit().load("lib:cumsum"), TorchLikeArray(ROCM, 2, 8)
cumsum(x, TorchLikeArray(ROCM, 2, 8))
assert stream_queries == [(ROCM, 0)]
for y in (numpy.zeros((2, 8), "f4"), TorchLikeArray(ROCM, 2, 9)):
    try:
        cumsum(x, y)
    except kiln.Error as error:
        print(error)
"""
    printed = python(script, LD_LIBRARY_PATH=fake_drivers, KILN_FAKE_GPUS="gfx1100", KILN_LOG="info")
    assert "compiled cumsum for gfx1100" in printed
    assert "`y` is on cpu, but `x` is on hip:0" in printed
    assert "`y` has shape [2, 9]" in printed
    assert "cuda" not in printed.lower()


def test_an_array_with_no_current_stream_is_told_the_launchs(python, fake_drivers):
    script = """
import kiln
from gpu_arrays import CUDA, PlainArray
x, y = PlainArray(CUDA, 2, 8), PlainArray(CUDA, 2, 8)
kiln.Jit().load("lib:cumsum")(x, y)
print(x.streams, y.streams)
"""
    assert python(script, LD_LIBRARY_PATH=fake_drivers, KILN_FAKE_GPUS="sm_86") == "[1] [1]\n"
