import shutil

from harness import SCALE, CommandTest

BUNDLE = "bundle scale.kiln -arch cpu -o out.kbundle"


class Bundle(CommandTest):
    def setUp(self):
        super().setUp()
        self.require_llvm()

    def runs(self, settings):
        """Shows that the bundle alone serves a launch."""
        self.kiln(f"run out.kbundle --strict --no-cache --verify {settings}")

    def test_it_serves_each_listed_type_with_and_without_optional_tensors(self):
        self.kiln(f"{BUNDLE} T=f32,bf16")
        for settings in ("N=64", "N=77 bias=random", "N=1000 -D T=bf16"):
            self.runs(settings)
        listing = self.kiln("inspect out.kbundle").stdout
        for text in ("scale(x: T[N], bias: T[N]?, out y: T[N], by: f32)", "T=bf16", "x=strided", "bias=absent", "cpu"):
            self.assertIn(text, listing)

    def test_it_holds_each_kernels_gradient_beside_it(self):
        self.kiln("bundle scale.kiln lib:swiglu --gradient -D T=f32 -arch cpu -o out.kbundle")
        for settings in ("scale N=77", "scale N=77 bias=random", "swiglu M=2 N=9"):
            self.runs(f"--gradient --kernel {settings}")
        listing = self.kiln("inspect out.kbundle").stdout
        for text in ("scale(x: T[N]", "scale_backward(x: T[N]", "out dbias: T[N]?)", "swiglu_backward("):
            self.assertIn(text, listing)

    def test_the_bytes_are_the_same_cold_or_warm_and_from_any_folder(self):
        self.assertNotIn(" 0 compiled now", self.kiln(f"{BUNDLE} -j 2").stderr)
        cold = self.read("out.kbundle")
        self.assertIn(" 0 compiled now", self.kiln(BUNDLE).stderr)
        self.assertEqual(self.read("out.kbundle"), cold)
        self.write("else/where/scale.kiln", SCALE)
        self.kiln("bundle else/where/scale.kiln -arch cpu -o out.kbundle -j 1 --no-cache")
        self.assertEqual(self.read("out.kbundle"), cold)

    def test_a_miss_goes_to_the_jit_or_says_what_to_add(self):
        self.write("src/twice.kiln", "fn twice(x) = 2 * x")
        self.write("src/k/main.kiln", 'import "../twice.kiln"\n' + SCALE.replace("x[i] * by", "twice(x[i])"))
        self.kiln("bundle src/k/main.kiln -arch cpu -D bias=absent -o out.kbundle --depfile out.d")
        self.assertIn(b"src/twice.kiln", self.read("out.d"))
        shutil.rmtree(self.folder / "src")
        self.assertEqual(self.compilations("run out.kbundle N=9 -D T=f16 --verify"), 1)

        self.kiln(f"{BUNDLE} -D bias=absent --no-source")
        self.assertNotIn(b"parallel i", self.read("out.kbundle"))
        self.fails("run out.kbundle N=9 -D T=f16", "T=f32", "kiln bundle scale.kiln", "-arch cpu -D T=f16")

    def test_a_fixed_candidate_serves_a_caller_who_leaves_it_open(self):
        self.kiln("bundle lib:cumsum -D BL=256 -arch cpu -o out.kbundle")
        self.runs("R=2 L=999")

    def test_several_programs_share_the_settings_that_they_have(self):
        self.kiln("bundle scale.kiln lib:recurrence -D T=f16 -D bias=absent -arch cpu -o out.kbundle")
        self.runs("--kernel recurrence R=2 L=300")
        self.fails("run out.kbundle N=1", "scale, recurrence")
        self.fails("bundle scale.kiln lib:recurrence -D Q=1 -arch cpu -o out.kbundle", "`Q`")
        self.write("other.kiln", SCALE + "// another\n")
        self.fails("bundle scale.kiln other.kiln -arch cpu -o out.kbundle", "both")

    def test_a_default_that_follows_another_type_is_the_one_a_launch_implies(self):
        self.write("k.kiln", SCALE.replace("B = 64", "U = T, B = [64, 32]").replace("y: T", "y: U"))
        self.kiln("bundle k.kiln -D T=f16 -D B=32 -D bias=absent -arch cpu -o out.kbundle")
        self.runs("N=9 -D T=f16")
        self.assertIn("y: f16[9]", self.kiln("run out.kbundle --strict N=9 -D T=f16").stdout)

    def test_tuning_results_travel_with_it(self):
        winner = self.kiln("tune lib:cumsum R=3 L=700 --trials 3 --verify").stdout.splitlines()[1]
        self.assertIn(winner, self.kiln("cache list").stdout)
        self.kiln("bundle lib:cumsum -arch cpu -o out.kbundle")
        self.assertIn("R=3 L=704", self.kiln("inspect out.kbundle").stdout)
        self.assertIn(winner, self.kiln("run out.kbundle --strict --no-cache R=3 L=700", KILN_LOG="info").stderr)

    def test_a_record_of_a_real_run_is_a_manifest(self):
        for _ in range(2):
            self.kiln("run scale.kiln N=1001 bias=random -D T=f16 -D B=32", KILN_RECORD="used.txt")
        self.assertEqual(self.read("used.txt").count(b"\n"), 1)
        self.assertIn(" 1 compiled now", self.kiln("bundle --manifest used.txt -arch cpu -o out.kbundle").stderr)
        self.runs("N=1001 bias=random -D T=f16 -D B=32")

    def test_a_record_of_a_gradient_keeps_the_imports(self):
        self.write("src/twice.kiln", "fn twice(x) = 2 * x")
        self.write("src/k/main.kiln", 'import "../twice.kiln"\n' + SCALE.replace("x[i] * by", "twice(x[i])"))
        self.kiln("run src/k/main.kiln --gradient N=5", KILN_RECORD="used.txt")
        self.kiln("bundle --manifest used.txt -arch cpu -o out.kbundle")
        self.runs("--kernel scale_backward N=5")

    def test_a_record_moves_with_its_programs(self):
        self.write("old/kernels/scale.kiln", self.read("scale.kiln"))
        self.write("old/lists/used.txt", "")
        self.kiln("run old/kernels/scale.kiln N=5", KILN_RECORD="old/lists/used.txt")
        self.assertTrue(self.read("old/lists/used.txt").startswith(b'"../kernels/scale.kiln" '))
        (self.folder / "old").rename(self.folder / "new")
        self.kiln("bundle --manifest new/lists/used.txt -arch cpu -o out.kbundle")
        self.runs("N=5")

    def test_a_manifest_reads_as_people_save_it(self):
        self.write("list/m.txt", '\ufeff# ours\r\n\r\n"../scale.kiln"\t-D T=f16 bias=absent  # half\r\n')
        self.kiln("bundle --manifest list/m.txt -arch cpu -o out.kbundle")
        self.runs("N=5 -D T=f16")
        self.write("m.txt", "\nscale.kiln x=sideways\n")
        self.fails("bundle --manifest m.txt -arch cpu -o out.kbundle", "m.txt:2", "sideways")

    def test_a_manifest_may_be_utf_16_and_takes_the_flags_of_the_command(self):
        self.write("m.txt", "scale.kiln bias=absent\r\n".encode("utf-16"))
        self.kiln("bundle --manifest m.txt --debug -arch cpu -o out.kbundle")
        self.runs("N=5 --debug")
        self.fails("bundle --manifest m.txt --kernel scale -arch cpu -o out.kbundle", "--kernel")

    def test_a_record_goes_on_a_line_of_its_own(self):
        self.write("used.txt", "scale.kiln T=f16")
        self.kiln("run scale.kiln N=5", KILN_RECORD="used.txt")
        self.kiln("bundle --manifest used.txt -arch cpu -o out.kbundle")
        self.runs("N=5")

    def test_its_text_loads_whatever_way_the_imports_took(self):
        self.write("kernels/b.kiln", "fn one() = 1")
        self.write("common/u.kiln", 'import "../kernels/b.kiln"\nfn two() = one() + one()')
        body = "kernel k(out y: f32[N]) { parallel i in 0..N { y[i] = one() + two() } }"
        self.write("kernels/a.kiln", f'import "{self.folder}/common/u.kiln"\nimport "b.kiln"\n{body}')
        self.kiln("bundle kernels/a.kiln -arch cpu -o out.kbundle")
        shutil.rmtree(self.folder / "kernels")
        shutil.rmtree(self.folder / "common")
        self.runs("N=2")

    def test_a_failure_leaves_the_old_file(self):
        self.write("out.kbundle", "old")
        self.fails("bundle scale.kiln -o out.kbundle", "-arch", "KILN_ARCH")
        self.fails("bundle scale.kiln -o out.kbundle", "GPU_TARGETS", "gfxbogus", GPU_TARGETS="gfxbogus")
        self.fails(f"{BUNDLE} -D B=64,0", "B=0")
        many = ",".join(map(str, range(1, 100)))
        self.fails(f"{BUNDLE} -D B={many} -D N={many}", "4096 variants")
        self.assertEqual(self.read("out.kbundle"), b"old")

    def test_a_damaged_bundle_is_named(self):
        self.kiln(f"{BUNDLE} -D bias=absent")
        whole = self.read("out.kbundle")
        for content in (b"", whole[:10], whole[:-1], whole[:999] + bytes([whole[999] ^ 1]) + whole[1000:]):
            self.write("out.kbundle", content)
            for command in ("inspect", "check", "run"):
                self.fails(f"{command} out.kbundle", "cannot load out.kbundle")
