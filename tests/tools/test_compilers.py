"""Other releases of the vendors' compilers, which a fake one plays, and the choice among several."""

import os
import shutil
from pathlib import Path

from harness import CommandTest

F8_PRODUCT = "lib:gemm -arch sm_89 -D T=f8e4m3 -D U=f8e4m3 -D BM=64 -D BN=64 -D BK=64"


class Compilers(CommandTest):
    def setUp(self):
        super().setUp()
        fake = Path(os.environ["KILN_BUILD"]) / "tests/runtime/fake/libkiln_fake_compiler.so"
        for name in ("libnvrtc.so.12", "libhiprtc.so.6", "libamd_comgr.so.2"):
            shutil.copy(fake, self.folder / name)

    def fake(self, release):
        return {"KILN_NVRTC": str(self.folder), "KILN_HIPRTC": str(self.folder), "KILN_FAKE_COMPILER": release}

    def given_to(self, release, line):
        """The source and the options that the fake compiler gets."""
        return self.kiln(f"compile {line} --emit binary --no-cache", **self.fake(release)).stdout

    def real_nvrtc(self, major):
        found = [path for path in self.env.get("KILN_NVRTC", "").split(os.pathsep) if f".so.{major}" in path]
        if not found:
            self.skipTest(f"KILN_NVRTC does not name NVRTC {major}")
        return found[0]

    def test_each_hiprtc_gets_the_options_that_it_has(self):
        always = {"-nogpuinc", "-mcode-object-version=5"}
        bare, reserve, to_memory = (
            "--hiprtc-no-builtin-header",
            "-amdgpu-prealloc-sgpr-spill-vgprs=1",
            "-amdgpu-spill-sgpr-to-vgpr=0",
        )
        for clang, own in (("17", {to_memory}), ("18", {reserve}), ("19", {bare, reserve}), ("22", {bare})):
            options = set(self.given_to(clang, "scale.kiln -arch gfx942").splitlines())
            self.assertEqual(options & {*always, bare, reserve, to_memory}, always | own, clang)

    def test_the_doctor_finds_a_compiler_that_loads_and_does_not_work(self):
        for arch in ("gfx942", "sm_89"):
            self.assertIn("installation is broken", self.kiln(f"doctor -arch {arch}", 1, **self.fake("0")).stdout)

    def test_an_old_nvrtc_gets_no_instruction_that_it_lacks(self):
        for release, has_mma, has_conversions in (("12.0", False, False), ("12.1", False, True), ("12.4", True, True)):
            source = self.given_to(release, F8_PRODUCT)
            self.assertEqual((".f32.e4m3.e4m3" in source, "e4m3x2" in source), (has_mma, has_conversions), release)

    def test_a_newer_nvrtc_is_taken_only_for_such_an_instruction(self):
        both = {**self.fake("12.1"), "KILN_NVRTC": os.pathsep.join([str(self.folder), self.real_nvrtc(12)])}
        self.assertIn("NVRTC 12.1;", self.kiln("compile scale.kiln -arch sm_89", **both).stdout)
        self.assertIn("NVRTC 12.9;", self.kiln(f"compile {F8_PRODUCT}", **both).stdout)

    def test_a_bundle_takes_the_oldest_nvrtc_and_serves_the_cards_between_its_targets(self):
        both = {"KILN_NVRTC": os.pathsep.join([self.real_nvrtc(13), self.real_nvrtc(12)])}
        self.assertIn("NVRTC 13", self.kiln("compile scale.kiln -arch sm_86", **both).stdout)
        self.kiln("bundle scale.kiln bias=absent x=strided y=strided -arch sm_61,sm_86,sm_90a -o a.kbundle", **both)
        listing = self.kiln("inspect a.kbundle").stdout
        self.assertNotIn("NVRTC 13", listing)
        for gpu, image in (("sm_70", "compute_61"), ("sm_80", "compute_61"), ("sm_120", "compute_86")):
            log = self.kiln("run a.kbundle N=64 --strict", KILN_LOG="info", **self.with_gpu(gpu)).stderr
            self.assertIn(f"scale for {image}, from a.kbundle", log)

    def test_a_warmed_cache_takes_the_oldest_nvrtc_and_still_serves_its_own_machine(self):
        machine = {"KILN_NVRTC": os.pathsep.join([self.real_nvrtc(13), self.real_nvrtc(12)]), **self.with_gpu("sm_86")}
        self.kiln("cache warm scale.kiln bias=absent -arch sm_86", **machine)
        self.assertNotIn("NVRTC 13", self.kiln("cache list").stdout)
        self.assertEqual(self.compilations("run scale.kiln N=64", **machine), 0)

    def test_a_launch_says_what_is_wrong_with_the_nvrtc_that_there_is(self):
        machine = {"KILN_NVRTC": self.real_nvrtc(13), **self.with_gpu("sm_61")}
        self.fails("run scale.kiln N=9", "NVRTC 13", "cannot build for sm_61", "nvidia-cuda-nvrtc-cu12", **machine)

    @staticmethod
    def with_gpu(arch):
        return {"LD_LIBRARY_PATH": os.path.join(os.environ["KILN_BUILD"], "tests/runtime/fake"), "KILN_FAKE_GPUS": arch}
