"""Copies of a `Kernel`, and `explain`."""

import copy
import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest

import kiln

TEXT = """import "parts.kiln"
import "lib:layer_parts"
kernel other(out y: f32[N]) { parallel i in 0..N { y[i] = 0 } }
kernel scale<T = f32>(x: T[N], out y: T[N]) { parallel i in tiles(N, 64) { y[i] = x[i] * factor() } }
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "parts.kiln").write_text("fn factor() = 3")
    (tmp_path / "scale.kiln").write_text(TEXT)
    return tmp_path / "scale.kiln"


def scaled(kernel):
    y = np.zeros(5, "f4")
    kernel(np.ones(5, "f4"), y)
    return y[0]


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_holds_the_text_and_the_imports_that_were_loaded(program, protocol):
    kernel = kiln.Jit(mode="interpret").load(program, "scale")
    program.with_name("parts.kiln").write_text("fn factor() = 4")
    program.unlink()
    for _ in range(2):
        kernel = pickle.loads(pickle.dumps(kernel, protocol))
        assert (kernel.name, scaled(kernel)) == ("scale", 3)


def test_another_process_runs_it_from_the_same_cache(program, python, tmp_path):
    jit = kiln.Jit(cache_dir=tmp_path / "cache")
    kernels = [jit.load(program, "scale"), jit.load("lib:cumsum")]
    scaled(kernels[0])
    kernels[1](np.ones((1, 5), "f4"), np.ones((1, 5), "f4"))
    (tmp_path / "kernels.pickle").write_bytes(pickle.dumps(kernels))
    script = """
import pickle, numpy as np
scale, cumsum = pickle.load(open("kernels.pickle", "rb"))
x, y, sums = np.ones(5, "f4"), np.zeros(5, "f4"), np.zeros((1, 5), "f4")
scale(x, y)
cumsum(y[None], sums)
print(sums[0, -1])
"""
    assert python(script, KILN_STRICT="1") == "15.0\n"


def test_a_pickle_holds_no_password():
    with socket.create_server(("127.0.0.1", 0)) as server:
        jit = kiln.Jit(cache_url=f"redis://:secret@127.0.0.1:{server.getsockname()[1]}", no_cache=True)
        assert b"secret" not in pickle.dumps(jit.load("lib:gemm"))


def test_a_kernel_from_a_bundle_takes_the_bundle_along(program, tmp_path):
    path = tmp_path / "scale.kbundle"
    command = [sys.executable, "-m", "kiln", "bundle", program, "--kernel", "scale", "-arch", "cpu", "-o", path]
    subprocess.run(command, check=True, capture_output=True)
    kernels = [kiln.Bundle(path).kernel(), kiln.Jit().load(path)]
    path.unlink()
    alone, with_jit = pickle.loads(pickle.dumps(kernels))
    assert scaled(alone) == scaled(with_jit) == 3
    assert alone.explain(T="f32").startswith("scale for ")
    doubles = np.ones(5), np.ones(5)
    with_jit(*doubles)
    with pytest.raises(kiln.Error, match="f64"):
        alone(*doubles)


def test_a_deep_copy_shares_the_code_and_the_jit(program):
    jit = kiln.Jit(no_cache=True)
    model = {"kernel": jit.load(program, "scale")}
    twin = copy.deepcopy(model)["kernel"]
    assert (scaled(model["kernel"]), scaled(twin), scaled(copy.copy(twin)), jit.compiled) == (3, 3, 3, 1)
    assert jit.tune(twin, np.ones(5, "f4"), np.ones(5, "f4"), trials=1).timed == 1


def test_explain_follows_the_arrays_and_runs_nothing():
    gemm = kiln.Jit("sm_90a").load("lib:gemm")
    a, c = np.ones((2048, 2049), "f2"), np.zeros((2048, 2048), "f2")
    aligned, ragged = gemm.explain(c, c, c.copy()), gemm.explain(a[:, 1:], a[:, 1:], c)
    assert aligned.startswith("gemm for sm_90a: ") and "lib:gemm" in aligned
    assert "not loaded by TMA" in ragged and "not loaded by TMA" not in aligned
    assert not c.any()
    with pytest.raises(kiln.Error, match="`B`"):
        gemm.explain(a, a, c)


def test_explain_with_no_arrays_is_the_commands(program):
    command = [sys.executable, "-m", "kiln", "explain", program, "--kernel", "scale", "-arch", "cpu", "T=f16", "N=9"]
    expected = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert kiln.Jit("cpu").load(program, "scale").explain(T=np.float16, N=9) == expected
