import os
import subprocess
import tempfile
import unittest
from pathlib import Path

KILN = os.environ["KILN"]
IN_CI = bool(os.environ.get("CI"))
KEPT_VARIABLES = ("KILN_NVRTC", "KILN_HIPRTC")
ARCH_VARIABLES = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "PYTORCH_ROCM_ARCH", "GPU_TARGETS")

SCALE = """
kernel scale<T = f32, B = 64>(x: T[N], bias: T[N]?, out y: T[N], by: f32 = 2) {
  parallel i in tiles(N, B) {
    var v = x[i] * by
    if has(bias) { v += bias[i] }
    y[i] = v
  }
}
"""


def numpy():
    try:
        import numpy
    except ImportError:
        raise SystemExit("NumPy is missing" if IN_CI else "this suite needs NumPy") from None
    return numpy


class CommandTest(unittest.TestCase):
    """Runs the command in an empty folder, with its own cache and no GPU in sight."""

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="kiln-test-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.cache = self.folder / "cache"
        self.env = {
            name: value
            for name, value in os.environ.items()
            if name in KEPT_VARIABLES or not (name.startswith("KILN_") or name in ARCH_VARIABLES)
        }
        self.env.update(KILN_CACHE_DIR=str(self.cache), CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="-1")
        self.write("scale.kiln", SCALE)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, name):
        return (self.folder / name).read_bytes()

    def start(self, line, preexec_fn=None, program=KILN, **env):
        """`line` is split at spaces unless it is a list. A variable given as None is unset."""
        merged = {name: value for name, value in {**self.env, **env}.items() if value is not None}
        words = line.split() if isinstance(line, str) else line
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
        return subprocess.Popen([program, *words], cwd=self.folder, env=merged, preexec_fn=preexec_fn, **pipes)

    def finish(self, process, status=0):
        out, err = process.communicate(timeout=600)
        self.assertEqual(process.returncode, status, f"{process.args}\n{out}{err}")
        return subprocess.CompletedProcess(process.args, status, out, err)

    def kiln(self, line, status=0, **env):
        return self.finish(self.start(line, **env), status)

    def fails(self, line, *texts, status=1, **env):
        result = self.kiln(line, status, **env)
        self.assertNotIn("internal error", result.stderr)
        for text in texts:
            self.assertIn(text, result.stderr)
        return result

    def compilations(self, line, **env):
        return self.kiln(line, KILN_LOG="info", **env).stderr.count("kiln: compiled ")

    def require(self, present, what):
        if not present:
            (self.fail if IN_CI else self.skipTest)(f"{what} is missing")

    def require_llvm(self):
        if os.environ["KILN_HAS_LLVM"] != "1":
            self.skipTest("this build has no CPU compiler")

    def require_compiler(self, arch):
        process = self.start(f"compile scale.kiln -arch {arch} --no-cache")
        _, err = process.communicate()
        self.require(process.returncode == 0 or "install" not in err, f"a compiler for {arch}")
