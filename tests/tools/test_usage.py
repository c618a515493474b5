import json

from harness import CommandTest


class Usage(CommandTest):
    def test_help_and_version_succeed(self):
        self.assertIn("bundle", self.kiln("--help").stdout)
        self.assertIn("--verify", self.kiln("run --help").stdout)
        self.assertRegex(self.kiln("--version").stdout, r"^kiln \d+\.\d+\.\d+\n$")

    def test_wrong_usage_is_status_2(self):
        for line in (
            "",
            "frobnicate",
            "run",
            "run scale.kiln --frobnicate",
            "run scale.kiln N",
            "run scale.kiln -D T",
            "run scale.kiln --simulate --interpret",
            "run scale.kiln --threads 0",
            "compile scale.kiln --emit sass",
            "compile scale.kiln -arch",
            "bundle scale.kiln -arch cpu",
            "bundle -o out.kbundle",
            "cache",
        ):
            with self.subTest(line):
                result = self.kiln(line, status=2)
                self.assertEqual(result.stdout, "")
                self.assertNotEqual(result.stderr, "")


class Target(CommandTest):
    def target(self, flags="", **env):
        found = json.loads(self.kiln(f"target --json {flags}", **env).stdout)
        return found["kind"], found["arch"], found["source"]

    def test_the_flag_comes_before_the_variable_and_the_default(self):
        self.assertEqual(self.target(), ("cpu", "cpu", "default"))
        self.assertEqual(self.target(KILN_ARCH=""), ("cpu", "cpu", "default"))
        self.assertEqual(self.target(KILN_ARCH="gfx942"), ("hip", "gfx942", "env"))
        for flags in ("-arch 8.6", "--arch sm_86", "-arch=sm_86", "--arch=SM_86"):
            self.assertEqual(self.target(flags, KILN_ARCH="gfx942"), ("cuda", "sm_86", "flag"))

    def test_an_unknown_processor_is_named(self):
        self.require_llvm()
        self.fails("target -arch cpu:bogus", "bogus")
        self.assertIn("unknown processor", self.kiln("doctor -arch cpu:bogus", status=1).stdout)

    def test_a_bad_target_is_named(self):
        self.fails("target -arch sm_bogus", "sm_bogus")
        self.fails("target -arch cuda", "-arch", "KILN_ARCH")


class Check(CommandTest):
    def test_a_good_program_passes_quietly(self):
        for program in ("scale.kiln", "lib:gemm", "lib:cumsum -D T=bf16"):
            result = self.kiln(f"check {program}")
            self.assertEqual(result.stdout + result.stderr, "")

    def test_a_mistake_has_its_position_and_a_caret(self):
        self.write("bad.kiln", "kernel k(out y: f32[N]) {\n  parallel i in 0..N { y[i] = oops }\n}\n")
        for command in ("check", "compile", "run --interpret"):
            self.assertRegex(self.fails(f"{command} bad.kiln", "oops", "^").stderr, r"^bad\.kiln:2:31: error: ")

    def test_each_kernels_mistakes_are_reported(self):
        body = "(out y: f32[N]) { parallel i in 0..N { y[i] ="
        self.write("two.kiln", f"kernel a{body} first }} }}\nkernel b{body} second }} }}")
        self.fails("check two.kiln", "`first`", "`second`")

    def test_a_type_that_no_tensor_implies_is_guessed(self):
        self.write("k.kiln", "kernel k<T, U = T>(x: U[N], out y: f32[N]) { parallel i in 0..N { y[i] = T(x[i]) } }")
        self.assertEqual(self.kiln("check k.kiln").stderr, "")

    def test_bad_programs_are_status_1(self):
        self.write("binary.kiln", bytes(range(256)))
        self.fails("check binary.kiln", "binary.kiln")
        self.fails("check missing.kiln", "missing.kiln")
        self.fails("check .", "error")
        self.fails("check lib:nonesuch", "nonesuch")
        self.fails("check scale.kiln --kernel other", "other", "scale")
        self.fails("check scale.kiln -D Q=1", "`Q`")
        self.fails("check scale.kiln -D T=f33", "f33")
        self.fails("check scale.kiln -D B=f32", "`B`")
