"""What a kernel's text has to tell its user reaches them, whichever way the code comes."""

from harness import CommandTest

FORGETFUL = """kernel forgetful<T>(x: T[N], out y: T[N], out z: T[N]) {
  parallel i in tiles(N, 64) { require x[i] < 100, "x is too large"; y[i] = x[i] }
}"""


class Warnings(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("k.kiln", FORGETFUL)

    def warns_once(self, line, file="k.kiln"):
        stderr = self.kiln(line).stderr
        self.assertEqual(stderr.count("warning"), 1, f"{line}\n{stderr}")
        self.assertIn(f"{file}:1:47: warning: the output `z` is never stored", stderr)

    def test_with_no_compiler(self):
        self.warns_once("run k.kiln -D T=f32 N=9 --interpret")
        self.warns_once("run k.kiln -D T=f32 N=9 --simulate -arch sm_80")
        self.warns_once("compile k.kiln -D T=f32 -arch sm_80 --emit source")
        self.assertEqual(self.kiln("run k.kiln -D T=f32 N=9 --interpret", KILN_LOG="off").stderr, "")

    def test_compiled_and_then_from_the_cache_and_from_a_bundle(self):
        self.require_llvm()
        self.warns_once("run k.kiln -D T=f32 N=9")
        self.write("moved.kiln", FORGETFUL)
        self.assertEqual(self.compilations("run moved.kiln -D T=f32 N=9"), 0)
        self.warns_once("run moved.kiln -D T=f32 N=9", "moved.kiln")
        self.warns_once("bundle k.kiln -D T=f32,i32 -arch cpu --no-source -o k.kbundle")
        self.warns_once("run k.kbundle -D T=f32 N=9")
