"""kiln.exe under Wine. Every test works in a folder whose name no single Windows code page can spell."""

import json
import os
import shutil
import time
from pathlib import Path

from harness import KILN, SCALE, CommandTest, numpy

np = numpy()

LINUX_KILN = os.environ["KILN_LINUX"]
FAKE_DRIVERS = Path(os.environ["KILN_FAKE_DRIVERS"])
ODD_NAME = "données 窯 🔥"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class WineTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.folder /= ODD_NAME
        self.cache = self.folder / "cache"
        self.env["KILN_CACHE_DIR"] = windows_path(self.cache)
        self.write("scale.kiln", SCALE)

    def start(self, line, **env):
        words = line.split() if isinstance(line, str) else line
        return super().start([KILN, *words], program="wine", **env)

    def on_linux(self, line):
        return self.finish(super().start(line, program=LINUX_KILN, KILN_CACHE_DIR=str(self.cache), KILN_NVRTC=None))


class Paths(WineTest):
    def test_programs_imports_and_arrays_have_any_name(self):
        self.write("общее/двойной.kiln", "fn twice(x) = 2 * x")
        text = 'import "../общее/двойной.kiln"\n' + SCALE.replace("x[i] * by", "twice(x[i])")
        self.write("πηγή/κύριο.kiln", text.replace("\n", "\r\n").encode("utf-16"))
        x = np.frombuffer(b"\r\n\x1a\x40" * 70, "f4")
        np.save(self.folder / "入力.npy", x)
        output = self.folder / "出力.npy"
        self.kiln(["run", "πηγή\\κύριο.kiln", "--interpret", "x=入力.npy", f"y={windows_path(output)}"])
        np.testing.assert_array_equal(np.load(output), 2 * x)

    def test_an_inout_takes_two_paths_with_drives(self):
        self.write("k.kiln", "kernel k(inout s: f32[N]) { parallel i in 0..N { s[i] = s[i] + 1 } }")
        np.save(self.folder / "s.npy", np.ones(3, "f4"))
        here = windows_path(self.folder)
        self.kiln(["run", "k.kiln", "--interpret", f"s={here}\\s.npy:{here}\\next.npy"])
        np.testing.assert_array_equal(np.load(self.folder / "next.npy"), [2, 2, 2])

    def test_errors_name_the_file_and_set_the_status(self):
        self.write("défaut.kiln", "kernel k(out y: f32[N]) {\n  parallel i in 0..N { y[i] = oops }\n}\n")
        self.fails("check défaut.kiln", "défaut.kiln:2:31: error: ", "^")
        self.fails("check 無い.kiln", "無い.kiln", "No such file")
        self.fails("check .", "it is a folder")
        self.fails("run scale.kiln --interpret N=4 y=no\\such\\y.npy", "no\\such\\y.npy", "No such file")
        self.kiln("frobnicate", status=2)

    def test_the_cache_is_in_local_application_data(self):
        report = json.loads(self.kiln("doctor -arch sm_80 --json", KILN_CACHE_DIR=None).stdout)
        self.assertRegex(report["cache"], r"^C:\\users\\.*\\AppData\\Local[\\/]kiln$")


class Simulator(WineTest):
    def test_it_agrees_with_the_interpreter(self):
        for arch in ("sm_90a", "gfx942"):
            self.kiln(f"run lib:gemm -arch {arch} --simulate --verify -D T=bf16 M=70 N=72 K=40")
            self.kiln(f"run lib:cumsum -arch {arch} --simulate --verify R=2 L=3000")

    def test_the_source_is_what_linux_makes(self):
        for settings in ("lib:gemm -D T=bf16 -arch sm_90a", "lib:cumsum -arch gfx942"):
            self.kiln(f"compile {settings} --emit source -o windows.cu")
            self.on_linux(f"compile {settings} --emit source -o linux.cu")
            self.assertEqual(self.read("windows.cu").decode(), self.read("linux.cu").decode())


class Cpu(WineTest):
    def test_a_bundle_from_linux_agrees_with_numpy(self):
        random = np.random.default_rng(0)
        a, b = random.standard_normal((70, 33), "f4"), random.standard_normal((33, 131), "f4")
        np.save(self.folder / "a.npy", a)
        np.save(self.folder / "b.npy", b)
        for floors in ("cpu:x86-64-windows", "cpu:x86-64-v2-windows,cpu:x86-64-v3-windows,cpu:x86-64-v4-windows"):
            self.on_linux(f"bundle lib:gemm lib:cumsum -arch {floors} -o é.kbundle")
            self.kiln("run é.kbundle --kernel gemm A=a.npy B=b.npy C=c.npy")
            np.testing.assert_allclose(np.load(self.folder / "c.npy"), a.astype("f8") @ b, atol=2e-5)
            self.kiln("run é.kbundle --kernel cumsum R=1 L=200001 --threads 3 --verify")

    def test_a_cache_warmed_on_linux_serves(self):
        self.on_linux("cache warm scale.kiln -D bias=absent -arch cpu:x86-64-v2-windows")
        self.kiln("run scale.kiln N=1001 --verify")

    def test_code_for_linux_is_refused_with_the_remedy(self):
        self.on_linux("bundle scale.kiln -D bias=absent -arch cpu:x86-64 --no-source -o linux.kbundle")
        self.fails("run linux.kbundle N=9", "x86-64 Unix", "-windows")

    def test_a_carried_image_serves_and_what_has_none_is_interpreted(self):
        shutil.copy(KILN, self.folder)
        self.on_linux("bundle scale.kiln -D bias=absent -arch cpu:x86-64-windows --no-cache -o kiln-cpu.kbundle")
        np.save(self.folder / "x.npy", np.arange(9, dtype="f4"))
        line = "kiln.exe run scale.kiln x=x.npy y=y.npy"

        def run(status=0, **env):
            return self.finish(CommandTest.start(self, line, program="wine", **env), status).stderr

        self.assertEqual(run(KILN_STRICT="1"), "")
        np.testing.assert_array_equal(np.load(self.folder / "y.npy"), 2 * np.arange(9))
        self.write("scale.kiln", SCALE.replace("x[i] * by", "x[i] + by"))
        self.assertRegex(run(), r"(?s)run in the interpreter.*no CPU compiler.*-windows")
        np.testing.assert_array_equal(np.load(self.folder / "y.npy"), 2 + np.arange(9))
        self.assertIn("strict mode", run(status=1, KILN_STRICT="1"))


class Nvrtc(WineTest):
    """NVIDIA's own DLL, which KILN_NVRTC names."""

    COMPILE = "compile scale.kiln -arch sm_80 -o k.cubin"

    def test_it_compiles_a_product_for_old_and_new_cards(self):
        for settings in ("-arch sm_61", "-arch sm_90a -D T=bf16"):
            self.assertRegex(self.kiln(f"compile lib:gemm {settings}").stdout, r"NVRTC 12\.9.* \d+ registers")

    def test_eight_processes_on_one_cold_key_outlive_one_that_is_killed(self):
        processes = [self.start(self.COMPILE.replace("k.cubin", f"{i}.cubin")) for i in range(8)]
        time.sleep(0.3)
        processes[0].kill()
        processes[0].communicate()
        for process in processes[1:]:
            self.assertEqual(self.finish(process).stderr, "")
        self.assertEqual(self.compilations(self.COMPILE), 0)
        self.assertEqual(self.read("k.cubin")[:4], b"\x7fELF")
        self.assertEqual({self.read(f"{i}.cubin") for i in range(1, 8)}, {self.read("k.cubin")})
        self.kiln("cache verify")
        self.kiln("cache clear")
        self.assertEqual(list(self.cache.iterdir()), [])

    def test_it_is_found_through_cuda_path(self):
        wheel = Path(self.env["KILN_NVRTC"].removeprefix("Z:"))
        (self.folder / "toolkit").mkdir()
        (self.folder / "toolkit/bin").symlink_to(wheel)
        toolkit = windows_path(self.folder / "toolkit")
        self.assertEqual(self.compilations(self.COMPILE, KILN_NVRTC=None, CUDA_PATH=toolkit), 1)

    def test_a_bundle_made_here_is_launched_through_the_driver(self):
        self.kiln("bundle scale.kiln -D bias=absent -arch sm_86 -j 2 -o out.kbundle")
        for file in (Path(KILN), *FAKE_DRIVERS.glob("*.dll")):
            shutil.copy(file, self.folder)
        machine = {"KILN_FAKE_GPUS": "sm_86", "KILN_NVRTC": "absent.dll"}
        line = "kiln.exe bench out.kbundle N=99 --repeats 3"
        self.assertIn("on cuda:0", self.finish(CommandTest.start(self, line, program="wine", **machine)).stdout)


class Libraries(WineTest):
    """The fake HIP runtime needs one other DLL."""

    def setUp(self):
        super().setUp()
        self.write("rocm/bin/amdhip64_7.dll", (FAKE_DRIVERS / "amdhip64_7.dll").read_bytes())

    def hip(self):
        machine = {"HIP_PATH": windows_path(self.folder / "rocm"), "HIP_VISIBLE_DEVICES": None}
        process = self.start("doctor -arch gfx1100 --json", KILN_FAKE_GPUS="gfx1100", **machine)
        return json.loads(self.finish(process, status=1).stdout)["hip"]  # There is no hiprtc.

    def test_a_dependency_is_found_beside_the_library(self):
        shutil.copy(FAKE_DRIVERS / "libkiln_fake_machine.dll", self.folder / "rocm/bin")
        self.assertEqual([device["arch"] for device in self.hip()["devices"]], ["gfx1100"])

    def test_a_missing_dependency_is_named(self):
        self.assertIn("amdhip64_7.dll needs libkiln_fake_machine.dll", self.hip()["driver"]["problem"])

    def test_so_is_one_that_a_dependency_misses(self):
        machine = (FAKE_DRIVERS / "libkiln_fake_machine.dll").read_bytes()
        self.write("rocm/bin/libkiln_fake_machine.dll", machine.replace(b"KERNEL32.dll", b"NOWHERE1.dll"))
        self.assertIn("libkiln_fake_machine.dll needs NOWHERE1.dll", self.hip()["driver"]["problem"])

    def test_a_file_that_is_no_library_is_named(self):
        self.write("rocm/bin/amdhip64_7.dll", "text")
        self.assertRegex(self.hip()["driver"]["problem"], rf"{ODD_NAME}.*amdhip64_7\.dll: [^%]+$")
