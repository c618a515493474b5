"""Installs the package as users do, into a clean environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from conftest import BUILD, ROOT

pytestmark = pytest.mark.skipif(not os.environ.get("KILN_SLOW_TESTS"), reason="it takes minutes: set KILN_SLOW_TESTS=1")

PRODUCT = """
import numpy, kiln
a, c = numpy.arange(6, dtype="f4").reshape(2, 3), numpy.zeros((2, 2), "f4")
kiln.Jit().load({program!r})(a, a.T, c)
print(c.tolist())
"""


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        # With the folders and flags of the main build, ccache has seen every file.
        self.env |= {"TMPDIR": str(folder), "CCACHE_BASEDIR": str(folder), "CXX": "c++", "SKBUILD_BUILD_DIR": "build"}
        self.env["KILN_CACHE_DIR"] = str(folder / "cache")
        self.env["CMAKE_ARGS"] = "-DKILN_WERROR=ON" if os.environ.get("CI") else ""
        self.run(sys.executable, "-m", "venv", "env")

    def run(self, program, *arguments):
        program = shutil.which(program, path=f"{self.folder}/env/bin:{os.environ['PATH']}")
        result = subprocess.run([program, *arguments], cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout + result.stderr


@pytest.fixture
def environment(tmp_path):
    """It has a repository `source`, of the files that are in the checkout now."""
    listed = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in os.fsdecode(listed).split("\0"):
        if (ROOT / name).is_file():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "source" / name)
    made = Environment(tmp_path)
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
        made.run("git", "-C", "source", *words.split())
    return made


def test_a_wheel(environment):
    environment.run("pip", "wheel", "./source", "-w", "dist")
    (wheel,) = (environment.folder / "dist").glob("kiln_jit-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"kiln/_kiln.pyi", "kiln/py.typed", "kiln/torch/__init__.py"} <= set(archive.namelist())
        assert any(name.endswith(".dist-info/licenses/LLVM.txt") for name in archive.namelist())
    shutil.rmtree(environment.folder / "source")
    environment.run("pip", "install", "--no-compile", "numpy", str(wheel))

    assert environment.run("python", "-c", PRODUCT.format(program="lib:gemm")) == "[[5.0, 14.0], [14.0, 50.0]]\n"
    environment.run("kiln", "run", "lib:cumsum", "R=2", "L=3000", "--verify", "-arch", "cpu")
    (module,) = environment.folder.glob("env/lib/*/site-packages/kiln/_kiln*.so")
    assert not any(name in environment.run("ldd", str(module)) for name in ("torch", "LLVM", "fmt", "cuda"))
    assert environment.run("nm", "-D", "--defined-only", "-j", str(module)).split() == ["PyInit__kiln"]


def test_from_git_without_llvm_a_bundle_serves_the_cpu(environment):
    url = f"git+{(environment.folder / 'source').as_uri()}"
    environment.run("pip", "install", "--no-compile", "--config-settings=cmake.define.KILN_WITH_LLVM=OFF", url)
    environment.run("pip", "install", "--no-compile", "numpy")
    interpreted = environment.run("python", "-c", PRODUCT.format(program="lib:gemm"))
    assert interpreted.startswith("[[5.0, 14.0], [14.0, 50.0]]\n") and "no CPU compiler" in interpreted

    environment.run(str(BUILD / "kiln"), "bundle", "lib:gemm", "-arch", "cpu", "-o", "gemm.kbundle")
    assert environment.run("python", "-c", PRODUCT.format(program="gemm.kbundle")) == "[[5.0, 14.0], [14.0, 50.0]]\n"

    torch = pytest.importorskip("torch")
    (packages,) = environment.folder.glob("env/lib/*/site-packages")
    (packages / "torch.pth").write_text(os.path.dirname(torch.__path__[0]))
    script = """
import torch, kiln.torch
kiln.torch.use(bundle=kiln.Bundle("gemm.kbundle"))
a = torch.ones(2, 3, requires_grad=True)
kiln.torch.gemm(a, a.T).sum().backward()
print(a.grad.tolist())
"""
    assert "[[4.0, 4.0, 4.0], [4.0, 4.0, 4.0]]" in environment.run("python", "-c", script)
