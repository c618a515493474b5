"""An installed wheel. These run from a copy outside the checkout, where `kiln-jit[cu12]` and NumPy are all there is."""

import importlib.metadata
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import kiln

IS_WINDOWS = sys.platform == "win32"
SCALE = "kernel scale(x: f32[N], out y: f32[N]) { parallel i in tiles(N, 64) { y[i] = %d * x[i] } }"


def python(*words, **variables):
    result = subprocess.run([sys.executable, *words], env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_it_is_installed_with_its_version_and_notices():
    package = importlib.metadata.distribution("kiln-jit")
    assert Path(kiln.__file__).is_relative_to(sys.prefix)
    assert f"kiln {package.version}" in python("-m", "kiln", "--version")
    notices = {file.stem for file in package.files if "licenses" in file.parts}
    assert {"fmt", "xxHash", "zlib", "nanobind"} <= notices
    assert ("LLVM" in notices, "hiredis" in notices) == (not IS_WINDOWS, not IS_WINDOWS)


def test_the_library_runs_as_machine_code():
    random = np.random.default_rng(0)
    a, b = random.standard_normal((70, 33), "f4"), random.standard_normal((131, 33), "f4")
    c, sums = np.empty((70, 131), "f4"), a.copy()
    jit = kiln.Jit(no_cache=True, strict=IS_WINDOWS)  # Strict mode would refuse the interpreter.
    jit.load("lib:gemm")(a, b.T, c)
    jit.load("lib:cumsum")(sums, sums)
    np.testing.assert_allclose(c, a.astype("f8") @ b.T, atol=2e-5)
    np.testing.assert_allclose(sums, a.astype("f8").cumsum(1), atol=2e-5)
    assert jit.compiled == (0 if IS_WINDOWS else 2)


def test_other_kernels_are_compiled_or_else_interpreted_with_one_warning():
    x, y = np.arange(100, dtype="f4"), np.empty(100, "f4")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for factor in (2, 3):
            kiln.Jit().compile(SCALE % factor)(x, y)
            np.testing.assert_array_equal(y, factor * x)
    assert [(one.category, "interpreter" in str(one.message)) for one in caught] == (
        [(kiln.KilnWarning, True)] if IS_WINDOWS else []
    )


@pytest.mark.skipif(not IS_WINDOWS, reason="only the wheel for Windows carries images")
def test_a_carried_image_never_stands_in_for_another_kernel_of_its_name():
    own = "kernel cumsum<T = f32>(x: T[R, L], out y: T[R, L]) { parallel r in 0..R, l in 0..L { y[r, l] = x[r, l] } }"
    x = np.ones((2, 8), "f4")
    with pytest.raises(kiln.Error, match="strict"):
        kiln.Jit(strict=True).compile(own)(x, np.empty_like(x))


def test_mistakes_are_exceptions():
    with pytest.raises(kiln.Error, match="oops"):
        kiln.Jit().compile("kernel k(out y: f32[N]) { parallel i in 0..N { y[i] = oops } }")


def test_it_compiles_with_the_nvrtc_beside_it():
    for settings in ("-arch sm_61", "-arch sm_90a -D T=bf16"):
        report = python("-m", "kiln", "compile", "lib:gemm", "--no-cache", *settings.split())
        assert "NVRTC" in report and "registers" in report


def test_threads_launch_and_end():
    script = """
from concurrent.futures import ThreadPoolExecutor
import numpy, kiln
cumsum = kiln.Jit().load("lib:cumsum")
def total(length):
    x = numpy.ones((4, length), "f4")
    cumsum(x, x)
    return int(x[-1, -1])
with ThreadPoolExecutor(4) as pool:
    print(list(pool.map(total, [5, 300, 70000, 200001])))
"""
    assert python("-c", script).strip() == "[5, 300, 70000, 200001]"
