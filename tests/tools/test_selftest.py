"""`kiln selftest`, on simulated cards and on the fake driver's, which runs no code."""

import os

from harness import CommandTest


class Selftest(CommandTest):
    def machine(self, gpu):
        self.require_compiler(gpu)
        return {"LD_LIBRARY_PATH": os.path.join(os.environ["KILN_BUILD"], "tests/runtime/fake"), "KILN_FAKE_GPUS": gpu}

    def test_every_check_passes_in_the_simulator(self):
        own_parts = {"sm_90a": ["wgmma", "clusters"], "sm_100": ["tcgen05", "blockscale"], "gfx942": ["dpp", "buffers"]}
        for arch, parts in own_parts.items():
            report = self.kiln(f"selftest --simulate {arch}").stdout
            self.assertIn("Failed checks: 0", report)
            for part in parts:
                self.assertIn(f"passed {part}", report)
        self.assertEqual(list(self.cache.glob("*.selftest")), [])

    def test_a_card_that_computes_nothing_fails_and_no_part_is_blamed(self):
        report = self.kiln("selftest --quick", status=1, **self.machine("sm_86")).stdout
        self.assertIn("Even the basics fail", report)
        self.assertEqual(list(self.cache.glob("*.selftest")), [])

    def test_it_needs_a_gpu(self):
        self.fails("selftest", "needs a GPU")

    def test_doctor_says_what_is_off_and_why(self):
        machine = self.machine("sm_120")
        self.assertIn("`blockscale` is off on cuda:0 until `kiln selftest`", self.kiln("doctor", **machine).stdout)
        report = self.kiln("doctor", KILN_DEVICE_ARCH="sm_120a:notma:blockscale", **machine).stdout
        self.assertNotIn("`blockscale` is off", report)
        self.assertIn("`tma` is off on cuda:0, where it failed", report)

    def test_unproven_code_is_refused_until_the_record_allows_it(self):
        machine = self.machine("sm_120")
        line = "run scale.kiln N=9 -arch sm_120a:blockscale"
        self.fails(line, "until `kiln selftest` has passed", **machine)
        self.write("cache/fake-gpu.selftest", "sm_120a:blockscale\r\n")
        self.kiln(line, **machine)
        self.assertIn("sm_120a:blockscale", self.kiln("target", **machine).stdout)

    def test_a_spoilt_record_is_passed_over_with_a_warning(self):
        self.write("cache/fake-gpu.selftest", "nonsense")
        result = self.kiln("target", **self.machine("sm_86"))
        self.assertIn("sm_86", result.stdout)
        self.assertIn("fake-gpu.selftest is passed over", result.stderr)
