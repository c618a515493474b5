"""The ways to see what the compiler did."""

import re
import xml.etree.ElementTree as ElementTree

from harness import CommandTest

PRODUCT = """import "parts/half.kiln"
kernel product<T = f16, BM = 128, FILL = 0>(A: T[M, K], B: T[K, N], out C: T[M, N]) {
  parallel m in tiles(M, BM), n in tiles(N, 128) {
    var acc = zeros(f32, BM, 128)
    for k in tiles(K, 64) {
      let a = A[m, k] else FILL
      acc += dot(a, B[k, n])
    }
    C[m, n] = half(acc)
  }
}
"""


class Explain(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("src/produit é.kiln", PRODUCT)
        self.write("src/parts/half.kiln", "fn half(x) = x / 2\n")

    def on_product(self, command, words, status=0, **env):
        return self.kiln([command, "src/produit é.kiln", *words.split()], status, **env)

    def explain(self, words, **env):
        """The remarks, by line."""
        report = self.on_product("explain", words, **env).stdout
        return {int(line): remarks for line, remarks in re.findall(r"é\.kiln:(\d+): .*\n((?:    .*\n)+)", report)}

    def test_each_line_has_its_own_facts(self):
        self.require_compiler("sm_90a")
        remarks = self.explain("-arch sm_90a")
        self.assertRegex(remarks[3], r"\d+ registers, 0 bytes of spills.*\n.*occupancy: at most 1 block")
        self.assertRegex(remarks[5], r"pipelined in \d+ stages of 32768 bytes, filled by TMA")
        self.assertIn("x TMA", remarks[6])
        self.assertRegex(remarks[7], r"f32\[128, 128\] lies in .* registers, 8 x 4 lanes")
        self.assertIn("x wgmma m64n128k16 f16", remarks[7])

    def test_it_says_why_a_fast_path_was_not_taken(self):
        for words, line, reason in (
            ("-arch sm_90a -D BM=100", 7, "not wgmma: the rows of the result are not a multiple of 64"),
            ("-arch sm_80 -D T=f32", 7, "--tf32"),
            ("-arch sm_61", 7, "sm_61 has none for f16"),
            ("-arch sm_90a -D FILL=1", 6, "`A` is not loaded ahead: its `else` is not 0"),
            (
                "-arch sm_90a A=unit1/element",
                6,
                "`A` is not loaded by TMA: the rows are not known to be 16-byte aligned",
            ),
            ("-arch gfx942 C=strided", 9, "`C` moves an element at a time"),
        ):
            remarks = self.explain(words, KILN_NVRTC="absent.so", KILN_HIPRTC="absent.so")
            self.assertIn(reason, remarks[line], words)
            self.assertIn("no vendor compiler", remarks[3])

    def test_a_change_of_layout_is_shown(self):
        self.write(
            "t.kiln",
            "kernel t(x: f32[N, 64, 64], out y: f32[N, 64, 64]) {\n"
            "parallel i in 0..N { y[i, :, :] = transpose(x[i, :, :]) } }",
        )
        report = self.kiln("explain t.kiln -arch gfx1100", KILN_HIPRTC="absent.so").stdout
        self.assertIn("changes a layout through shared memory", report)

    def test_the_cpu(self):
        self.require_llvm()
        self.assertIn("microkernel", self.explain("-arch cpu")[7])
        self.assertIn("only a GPU", self.on_product("explain", "-arch cpu --svg 7", 1).stderr)

    def test_a_layout_is_drawn(self):
        picture = ElementTree.fromstring(self.on_product("explain", "-arch sm_80 --svg 7").stdout)
        labels = picture.findall("{*}g/{*}text")
        self.assertEqual(len(labels), 128 * 64)  # An mma gives each thread pairs of neighbours.
        self.assertEqual([label.text for label in labels[:5]] + [labels[64].text], ["0", "1", "2", "3", "0", "4"])
        self.assertRegex(self.on_product("explain", "-arch sm_80 --svg 1", 1).stderr, "these lines have one: .*7")

    def test_the_ir_after_each_pass(self):
        text = self.on_product("compile", "-arch sm_80 --emit passes").stdout
        stages = dict(re.findall(r"// ---- after (\w+) ----\n(.*?)(?=// ----|\Z)", text, re.DOTALL))
        self.assertEqual(list(stages)[:2] + list(stages)[-1:], ["check", "simplify", "insert_barriers"])
        self.assertLess(len(stages["simplify"]), len(stages["check"]))
        self.assertIn("MemoryEffect", stages["lower"])
        self.assertNotIn("MemoryEffect", stages["insert_barriers"])

    def test_line_information_reaches_the_code_with_no_folder(self):
        self.require_compiler("sm_80")
        self.require_compiler("gfx942")
        source = self.on_product("compile", "-arch gfx942 --emit source --lineinfo").stdout
        self.assertRegex(source, r'#line 7 "produit .*\.kiln"\n +mfma')
        self.assertIn('#line 1 "half.kiln"', source)
        self.assertNotIn("parts", source)
        for arch in ("sm_80", "gfx942"):
            self.on_product("compile", f"-arch {arch} -o plain.bin")
            self.on_product("compile", f"-arch {arch} -o lines.bin", KILN_LINEINFO="1")
            self.assertNotIn(b"produit", self.read("plain.bin"))
            self.assertIn(b"produit", self.read("lines.bin"))
