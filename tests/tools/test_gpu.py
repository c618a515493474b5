"""What the command does for GPUs on a machine that has none."""

import os
import shutil
from pathlib import Path

from harness import CommandTest


class Simulator(CommandTest):
    def test_it_agrees_with_the_interpreter(self):
        for arch in ("sm_80", "gfx942"):
            self.kiln(f"run lib:gemm -arch {arch} --simulate --verify -D T=bf16 M=70 N=72 K=40")
            self.kiln(f"run lib:cumsum -arch {arch} --simulate --verify R=2 L=3000")

    def test_a_forced_schedule_is_used(self):
        line = ["run", "scale.kiln", "N=100", "-arch", "sm_80", "--simulate", "--verify", "--schedule", "warps=2"]
        self.assertIn("warps=2", self.kiln(line, KILN_LOG="info").stderr)

    def test_what_cannot_fit_is_refused_with_the_need_the_limit_and_the_tiles(self):
        tiles = "-D BM=256 -D BN=256 -D BK=256"
        result = self.fails(f"compile lib:gemm -arch sm_86 --emit source {tiles}", "does not fit sm_86", "BM=256")
        self.assertRegex(result.stderr, r"needs \d+ bytes of shared memory and sm_86 has 101376")


class Vendors(CommandTest):
    def test_source_needs_no_compiler(self):
        for arch in ("sm_90a", "gfx942"):
            self.assertIn('extern "C"', self.kiln(f"compile lib:gemm -arch {arch} --emit source").stdout)

    def test_nvrtc_gives_ptx_and_a_cubin_once(self):
        self.require_compiler("sm_80")
        self.assertIn(".target sm_80", self.kiln("compile scale.kiln -arch sm_80 --emit ptx").stdout)
        self.assertEqual(self.compilations("compile scale.kiln -arch sm_80 -o k.cubin"), 1)
        self.assertEqual(self.compilations("compile scale.kiln -arch sm_80 -o k.cubin"), 0)
        self.assertEqual(self.read("k.cubin")[:4], b"\x7fELF")
        self.assertRegex(self.kiln("compile scale.kiln -arch sm_80").stdout, r"\d+ registers, 0 bytes of spills")

    def test_an_instruction_that_needs_too_many_registers_does_not_fit(self):
        self.require_compiler("sm_90a")
        line = "compile lib:gemm -arch sm_90a -D T=f16 -D BM=64 -D BN=256 -D BK=64"
        self.fails(f"{line} --schedule warps=4,producer,stages=2,resident=2", "does not fit", "more registers")

    def test_features_are_in_the_key_and_not_in_file_names(self):
        self.require_compiler("gfx908")
        line = "compile scale.kiln -arch gfx908"
        counts = [self.compilations(line + more) for more in (":xnack-:sramecc+", ":sramecc+:xnack-", "", ":notensor")]
        self.assertEqual(counts, [1, 0, 1, 1])
        self.assertEqual(list(self.cache.rglob("*:*")), [])

    def test_two_installations_of_hiprtc_do_not_meet(self):
        self.require(self.env.get("KILN_HIPRTC"), "KILN_HIPRTC")
        first = Path(self.env["KILN_HIPRTC"].split(os.pathsep)[0])
        for library in (first, *first.parent.glob("libamd_comgr.so.?")):
            shutil.copy(library, self.folder)
        both = os.pathsep.join([str(first), str(self.folder / first.name)])
        self.assertIn("only one hiprtc", self.kiln("doctor -arch gfx942 --json", KILN_HIPRTC=both).stdout)

    def test_one_bundle_holds_both_vendors_from_their_variables(self):
        self.require_compiler("sm_80")
        self.require_compiler("gfx942")
        lists = {"TORCH_CUDA_ARCH_LIST": "8.0;9.0a", "PYTORCH_ROCM_ARCH": "gfx942"}
        self.kiln("bundle scale.kiln -D bias=absent -o a.kbundle", **lists)
        cmakes = {"CUDAARCHS": "80-real;90a-real", "GPU_TARGETS": "gfx942"}
        self.kiln("bundle scale.kiln -D bias=absent -o b.kbundle --no-cache -j 1", **cmakes)
        self.assertEqual(self.read("a.kbundle"), self.read("b.kbundle"))
        rows = [line for line in self.kiln("inspect a.kbundle").stdout.splitlines() if line.startswith("    ")]
        self.assertEqual({row.split()[0] for row in rows}, {"sm_80", "compute_80", "sm_90a", "gfx942"})
        self.kiln("run a.kbundle N=100 -arch gfx942 --simulate --verify")


class FakeDevices(CommandTest):
    """The fake drivers load and launch as real ones do, but run no code."""

    def machine(self, gpus, **env):
        drivers = os.path.join(os.environ["KILN_BUILD"], "tests/runtime/fake")
        return {"LD_LIBRARY_PATH": drivers, "KILN_FAKE_GPUS": gpus, "KILN_LOG": "info", **env}

    def bare_machine(self, gpus):
        return self.machine(gpus, KILN_NVRTC="absent.so", KILN_HIPRTC="absent.so")

    def test_run_bench_and_tune_use_the_device(self):
        for arch, device in (("sm_86", "cuda:0"), ("gfx942", "hip:0")):
            self.require_compiler(arch)
            self.assertIn(f"compiled scale for {arch}", self.kiln("run scale.kiln N=99", **self.machine(arch)).stderr)
            self.assertIn(f"on {device}: median", self.kiln("bench scale.kiln N=99", **self.machine(arch)).stdout)
            self.assertIn("2 timed", self.kiln("tune lib:cumsum R=1 L=99 --trials 2", **self.machine(arch)).stdout)

    def test_a_warmed_cache_serves_a_machine_with_no_compiler(self):
        self.require_compiler("sm_80")
        self.require_compiler("gfx942")
        self.kiln("cache warm scale.kiln -D bias=absent -arch 8.0+PTX,gfx942")
        for gpu, image in (("sm_86", "sm_80"), ("sm_120", "compute_80"), ("gfx942", "gfx942")):
            for size in (1, 100000):
                log = self.kiln(f"run scale.kiln N={size}", **self.bare_machine(gpu)).stderr
                self.assertIn(f"scale for {image}, from the cache", log)
        self.fails("run scale.kiln N=1", "NVRTC", "kiln cache warm scale.kiln", "sm_75", **self.bare_machine("sm_75"))

    def test_a_cache_that_version_1_warmed_serves_a_machine_with_no_compiler(self):
        shutil.copytree(Path(__file__).parents[1] / "jit/fixtures/v1-cache", self.cache)
        for command in ("verify", "prune"):
            self.assertIn("23 files", self.kiln(f"cache {command}").stdout)
        self.assertIn("BM=16 BN=128 BK=16 warps=4", self.kiln("cache list").stdout)
        machine = {**self.bare_machine("sm_86"), "KILN_CACHE_TRUST": "1"}
        self.assertIn("gemm for sm_80, from the cache", self.kiln("run lib:gemm T=f16 M=9 N=8 K=8", **machine).stderr)

    def test_a_bundle_with_nothing_for_the_device_says_what_to_add(self):
        self.require_compiler("sm_120a")
        self.kiln("bundle scale.kiln -D bias=absent -arch sm_120a -o out.kbundle")
        self.kiln("run out.kbundle N=64", **self.bare_machine("sm_120"))
        self.fails("run out.kbundle N=64", "for sm_120a", "-arch sm_121", **self.bare_machine("sm_121"))
