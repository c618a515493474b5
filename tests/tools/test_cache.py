import os
import resource
import shutil
import signal

from harness import KILN, CommandTest

RUN = "run scale.kiln N=1000 --verify"


class Cache(CommandTest):
    def setUp(self):
        super().setUp()
        self.require_llvm()

    def entries(self, pattern="*"):
        return sorted(self.cache.glob(f"*/{pattern}"))

    def test_it_trusts_its_own_entries_under_any_umask(self):
        self.finish(self.start(RUN, lambda: os.umask(0)))
        self.assertEqual(self.compilations(RUN), 0)

    def test_a_second_process_compiles_nothing(self):
        self.assertEqual(self.compilations(RUN), 1)
        self.assertEqual(self.compilations(RUN), 0)
        self.assertEqual(self.kiln(RUN).stderr, "")

    def test_sixteen_processes_on_one_cold_key_outlive_one_that_is_killed(self):
        doomed = self.start(RUN, KILN_LOG="debug")
        while " us  " not in (line := doomed.stderr.readline()):  # It prices its choices, and then compiles one.
            self.assertTrue(line)
        doomed.send_signal(signal.SIGSTOP)
        processes = [self.start(RUN) for _ in range(15)]
        doomed.kill()
        doomed.communicate()
        for process in processes:
            self.assertEqual(self.finish(process).stderr, "")
        self.assertEqual(self.compilations(RUN), 0)
        self.kiln("cache verify")

    def test_a_moved_command_hits_in_a_moved_cache(self):
        self.kiln(RUN)
        moved = {"program": shutil.copy(KILN, self.folder), "KILN_CACHE_DIR": str(self.cache.rename(self.folder / "b"))}
        self.finish(self.start(f"{RUN} --strict", **moved))

    def test_no_home_does_no_harm(self):
        result = self.kiln(RUN, KILN_CACHE_DIR=None, HOME=None, XDG_CACHE_HOME=None)
        self.assertLessEqual(result.stderr.count("\n"), 1)

    def test_a_full_disk_costs_one_warning_and_leaves_nothing(self):
        def fill_the_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

        result = self.finish(self.start(RUN, preexec_fn=fill_the_disk))
        self.assertEqual(result.stderr.count("warning"), 1)
        self.assertEqual(self.entries(), [])

    def test_a_folder_that_others_can_write_is_not_trusted_unasked(self):
        self.kiln(RUN)
        self.cache.chmod(0o777)
        self.assertEqual(self.kiln(RUN).stderr.count("KILN_CACHE_TRUST"), 1)
        self.assertEqual(self.compilations(RUN), 1)
        self.assertEqual(self.compilations(RUN, KILN_CACHE_TRUST="1"), 0)
        self.fails("cache warm scale.kiln -arch cpu", "other users")

    def test_a_warmed_folder_serves_every_launch_elsewhere(self):
        self.kiln("cache warm scale.kiln -arch cpu -D T=f32,f16")
        self.assertIn("0 compiled now", self.kiln("cache warm scale.kiln -arch cpu -D T=f32,f16").stderr)
        copy = shutil.copytree(self.cache, self.folder / "copy")
        shutil.rmtree(self.cache)
        for path in (*copy.rglob("*"), copy):
            path.chmod(0o555)
        for settings in ("N=0", "N=1", "N=1001 bias=random", "N=100000 -D T=f16"):
            self.kiln(f"run scale.kiln {settings} --verify", KILN_CACHE_DIR=str(copy), KILN_STRICT="1")
        self.fails("run scale.kiln N=8 -D T=bf16 --strict --cache-dir copy", "strict", "kiln cache warm", "T=bf16")

    def test_warming_never_falls_back_to_the_cpu_unasked(self):
        self.fails("cache warm scale.kiln", "-arch", "KILN_ARCH")

    def test_list_verify_prune_and_clear(self):
        for dtype in ("f32", "f16", "i32"):
            self.kiln(f"compile scale.kiln -D T={dtype}" if dtype != "i32" else "compile lib:cumsum")
        self.assertEqual(len(self.kiln("cache list").stdout.splitlines()), 3)
        self.assertIn("T=f16", self.kiln("cache list").stdout)

        damaged = self.entries("*.kimage")[0]
        damaged.write_bytes(damaged.read_bytes()[:-1])
        self.assertIn(damaged.name, self.fails("cache verify", "prune").stdout)
        self.kiln("cache prune")
        self.kiln("cache verify")
        self.assertEqual(len(self.entries("*.kimage")), 2)

        self.kiln("cache prune --max-size 1K")
        self.assertEqual(self.entries("*.kimage"), [])
        self.fails("cache prune --max-size big", "--max-size")
        self.write("cache/notes.txt", "mine")
        self.kiln("cache clear")
        self.assertEqual([path.name for path in self.cache.iterdir()], ["notes.txt"])

    def test_bad_settings_are_named(self):
        self.fails(RUN, "KILN_CACHE_SIZE", KILN_CACHE_SIZE="lots")
        self.fails(RUN, "KILN_STRICT", KILN_STRICT="maybe")
