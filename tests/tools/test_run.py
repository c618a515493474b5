import io
import json
import re
import resource
import signal
from pathlib import Path

from harness import CommandTest, numpy

np = numpy()

COPY = "kernel copy<T>(x: T[A, B, C], out y: T[A, B, C]) { parallel a in 0..A, b in 0..B, c in 0..C { y[a, b, c] = x[a, b, c] } }"  # noqa: E501


class Gradients(CommandTest):
    def test_those_of_16_bit_products_are_right_on_the_matrix_units(self):
        plain = Path(__file__).resolve().parents[2] / "benchmarks/gpu/plain"
        for arch in ("sm_90a", "sm_86", "gfx942"):
            for case in (
                "training.kiln --kernel dense T=bf16 M=70 N=136 K=72",
                "flash_fwd.kiln D=64 B=1 H=2 G=1 N=100 scale=0.1",
            ):
                with self.subTest(arch=arch, case=case):
                    self.kiln(f"run {plain}/{case} --gradient -arch {arch} --simulate --verify")


class FileTest(CommandTest):
    def save(self, name, array):
        np.save(self.folder / name, array)
        return array

    def load(self, name):
        return np.load(self.folder / name)


class Files(FileTest):
    def copied(self, array, version=None):
        self.write("copy.kiln", COPY)
        with open(self.folder / "x.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        self.kiln("run copy.kiln --interpret x=x.npy y=y.npy")
        return self.load("y.npy")

    def test_every_type_byte_order_and_axis_order_is_read(self):
        values = np.arange(24).reshape(2, 3, 4) * 5 % 37
        for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"):
            for array in (values.astype(code), np.asfortranarray(values.astype(">" + code))):
                result = self.copied(array)
                self.assertEqual(result.dtype, np.dtype(code))
                np.testing.assert_array_equal(result, array)

    def test_every_version_and_an_empty_array_are_read(self):
        for version in ((1, 0), (2, 0), (3, 0)):
            np.testing.assert_array_equal(self.copied(np.ones((1, 2, 3), "f4"), version), np.ones((1, 2, 3)))
        self.assertEqual(self.copied(np.ones((2, 0, 3), "f4")).shape, (2, 0, 3))

    def test_rank_0_is_read_and_written(self):
        self.write("k.kiln", "kernel k(x: f32[], out y: f32[]) { parallel i in 0..1 { y[] = x[] + 1 } }")
        self.save("x.npy", np.float32(2))
        self.kiln("run k.kiln --interpret x=x.npy y=y.npy")
        self.assertEqual((self.load("y.npy").shape, self.load("y.npy")), ((), 3))

    def test_the_caller_gives_a_function_and_candidates(self):
        self.write(
            "k.kiln",
            "kernel k<B = 4, fn act = abs>(x: f32[N], out y: f32[N]) "
            "{ parallel i in tiles(N, B) { y[i] = act(x[i]) } }",
        )
        self.save("x.npy", np.float32([-1, 2]))
        line = ["run", "k.kiln", "--interpret", "x=x.npy", "y=y.npy", "-D"]
        self.kiln([*line, "act=fn(v) = max(v, 0) + B", "-D", "B=[16, 32]"])
        self.assertEqual(self.load("y.npy").tolist(), [16, 18])
        self.fails([*line, "act=relu"], "unknown name `relu`")

    def test_floats_convert_and_bf16_is_saved_as_f32(self):
        self.save("x.npy", np.array([1, 1 + 2**-9, -3], "f8"))
        self.kiln("run scale.kiln --interpret -D T=bf16 x=x.npy y=y.npy")
        self.assertEqual(self.load("y.npy").dtype, np.float32)
        np.testing.assert_array_equal(self.load("y.npy"), [2, 2, -6])

    def test_integers_convert_only_if_they_fit(self):
        self.write("copy.kiln", COPY)
        self.save("x.npy", np.array([[[1, 300]]]))
        self.kiln("run copy.kiln --interpret -D T=i32 x=x.npy")
        self.fails("run copy.kiln --interpret -D T=u8 x=x.npy", "`x`", "300 at [0, 0, 1]")
        self.fails("run copy.kiln --interpret -D T=f32 x=x.npy", "`x`", "i64")

    def test_a_bad_file_is_named_with_its_cause(self):
        def saved(array, save=np.save):
            buffer = io.BytesIO()
            save(buffer, array)
            return buffer.getvalue()

        good = saved(np.ones(100, "f4"))
        for content, cause in (
            (b"", "empty"),
            (b"1,2,3\n", "not a NumPy"),
            (good[:20], "cut short"),
            (good[:-1], "cut short"),
            (good.replace(b"(100,), }         ", b"(9999999999999,),}"), "too large"),
            (good[:6] + b"\x04" + good[7:], "version 4"),
            (saved(np.ones(3), np.savez)[:-30], "cut short"),
            (saved(np.ones(3), np.savez).replace(b"\xf0?", b"\xf0@"), "checksum"),
            (saved(np.zeros(3, "V1")), "8-bit float"),
            (saved(np.ones(3, "c8")), "c8"),
            (saved(np.array(["a"], object)), "|O"),
            (saved(np.ones(3, [("a", "f4")])), "fields"),
            (saved(np.ones((2, 2), "f4")), "f32[2, 2]"),
        ):
            with self.subTest(cause):
                self.write("x.npy", content)
                self.fails("run scale.kiln --interpret x=x.npy y=y.npy", "x.npy", cause)
                self.assertFalse((self.folder / "y.npy").exists())


class Arguments(FileTest):
    def test_scalars_and_optional_inputs(self):
        x = self.save("x.npy", np.arange(70, dtype="f4"))
        self.kiln("run scale.kiln --interpret x=x.npy y=y.npy")
        np.testing.assert_array_equal(self.load("y.npy"), 2 * x)
        self.kiln("run scale.kiln --interpret x=x.npy bias=x.npy by=-1.5e0 y=y.npy")
        np.testing.assert_array_equal(self.load("y.npy"), -0.5 * x)

    def test_inout_takes_two_paths_and_outputs_start_as_zeros(self):
        self.write("k.kiln", "kernel k(inout s: f32[N], out y: f32[N + 1]) { parallel i in 0..N { s[i] = s[i] + 1 } }")
        self.save("s.npy", np.ones(3, "f4"))
        self.kiln("run k.kiln --interpret s=s.npy:next.npy y=y.npy")
        self.assertEqual([list(self.load(f"{n}.npy")) for n in ("s", "next", "y")], [[1] * 3, [2] * 3, [0] * 4])

    def test_random_inputs_are_seeded(self):
        outputs = [self.kiln(f"run scale.kiln --interpret N=9 {seed}").stdout for seed in ("", "", "--seed 1")]
        self.assertRegex(outputs[0], r"^y: f32\[9\] = ")
        self.assertEqual(outputs[0], outputs[1])
        self.assertNotEqual(outputs[0], outputs[2])

    def test_bad_arguments_are_named(self):
        self.save("x.npy", np.ones(5, "f4"))
        self.save("long.npy", np.ones(6, "f4"))
        for settings, *texts in (
            ("", "N"),
            ("N=-1", "N", "-1"),
            ("N=1.5", "N", "1.5"),
            ("N=99999999999999999999", "N"),
            ("N=9000000000000000", "too large"),
            ("N=900000000000", "host memory"),
            ("N=4 N=5", "twice"),
            ("N=4 q=1", "`q`"),
            ("N=4 by=fast", "`by`", "fast"),
            ("N=4 by=", "`by`"),
            ("N=4 B=0", "error"),
            ("N=4 x=x.npy", "N=4", "f32[5]"),
            ("x=x.npy bias=long.npy", "`bias`"),
            ("x=missing.npy", "missing.npy"),
            ("bias=x.npy", "`x`", "missing"),
            ("N=4 y=no/such/y.npy", "no/such/y.npy"),
            ("N=4 -arch bogus", "bogus"),
            ("N=4 --schedule wraps=1", "wraps"),
        ):
            with self.subTest(settings):
                self.fails(f"run scale.kiln --interpret {settings}", *texts)
        self.fails("run scale.kiln N=4 -arch sm_90a", "sm_90a", "--simulate")


class Programs(FileTest):
    def gives(self, line):
        self.kiln(f"run --interpret {line} y=y.npy")
        return self.load("y.npy").tolist()

    def test_an_import_is_found_from_where_the_file_really_is(self):
        body = "kernel k(out y: f32[1]) { parallel i in 0..1 { y[i] = one() + two() } }"
        self.write("real/k/a.kiln", f'import "../u.kiln"\nimport "b.kiln"\n{body}')
        self.write("real/k/b.kiln", "fn one() = 1")
        self.write("real/u.kiln", 'import "k/b.kiln"\nfn two() = 2')
        self.write("u.kiln", "fn two() = 99")
        (self.folder / "link").symlink_to("real/k")
        self.assertEqual(self.gives("link/a.kiln"), [3])

    def test_a_default_that_is_refused_may_be_overridden(self):
        self.write("k.kiln", "kernel k<B = 0>(out y: f32[1]) { require B > 0; parallel i in 0..1 { y[i] = B } }")
        self.assertEqual(self.gives("k.kiln -D B=4"), [4])
        self.fails("run --interpret k.kiln", "B = 0")

    def test_a_number_takes_the_kind_of_its_default(self):
        self.write("k.kiln", "kernel k<D = 4, S = 1.0 / D>(out y: f32[1]) { parallel i in 0..1 { y[i] = 1 / S } }")
        self.assertEqual(self.gives("k.kiln -D S=2"), [0.5])
        self.assertEqual(self.gives("k.kiln -D D=0.5"), [0.5])

    def test_only_the_division_that_a_shape_uses_must_be_exact(self):
        shapes = "(x: f32[N], out y: f32[where(HALF, N / 2, N)])"
        self.write("k.kiln", f"kernel k<HALF = false>{shapes} {{ parallel i in 0..N {{ y[i] = 1 }} }}")
        self.assertEqual(self.gives("k.kiln N=3"), [1, 1, 1])
        self.fails("run --interpret k.kiln N=3 -D HALF=true", "exactly")


class Saving(FileTest):
    def test_a_failed_write_leaves_the_old_file(self):
        def limit_files():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

        old = self.save("x.npy", np.arange(1000, dtype="f4"))
        self.finish(self.start("run --interpret scale.kiln x=x.npy y=x.npy", limit_files), 1)
        np.testing.assert_array_equal(self.load("x.npy"), old)

    def test_no_program_and_no_other_output_is_replaced(self):
        self.fails("compile scale.kiln --emit ir -o scale.kiln", "would be lost")
        self.write("k.kiln", "kernel k(out y: f32[1], out z: f32[1]) { parallel i in 0..1 { y[i] = 1; z[i] = 2 } }")
        self.fails("run --interpret k.kiln y=o.npy z=./o.npy", "both")


class Native(FileTest):
    def setUp(self):
        super().setUp()
        self.require_llvm()

    def test_gemm_and_cumsum_agree_with_numpy(self):
        random = np.random.default_rng(0)
        a = self.save("a.npy", random.standard_normal((70, 33), "f4"))
        b = self.save("b.npy", random.standard_normal((33, 131), "f4"))
        self.kiln("run lib:gemm A=a.npy B=b.npy C=c.npy")
        np.testing.assert_allclose(self.load("c.npy"), a.astype("f8") @ b, atol=2e-5)
        self.kiln("run lib:cumsum x=b.npy y=y.npy")
        np.testing.assert_allclose(self.load("y.npy"), np.cumsum(b.astype("f8"), axis=1), atol=2e-5)

    def test_verify_prints_a_tolerance_that_follows_the_type_and_the_scale(self):
        def tolerance(settings):
            out = self.kiln(f"run scale.kiln N=100 --verify {settings}").stdout
            return [float(x) for x in re.match(r"y: ok; tolerance (\S+) \+ (\S+) .* worst difference", out).groups()]

        plain, large, narrow = tolerance(""), tolerance("by=2000"), tolerance("-D T=bf16")
        self.assertLess(plain[0], 1e-4)
        self.assertAlmostEqual(large[0] / plain[0], 1000, delta=10)
        self.assertAlmostEqual(narrow[1], 2**-7, places=4)

    def test_verify_fails_and_says_where(self):
        # Subtraction is not associative, so a scan that regroups it differs from the interpreter's.
        self.write(
            "k.kiln",
            "fn minus(a, b) = a - b\nkernel k(x: f32[L], out y: f32[L]) {\n"
            "  parallel l in tiles(L, 256) { y[l] = scan(minus, x[l], axis = 0, across = l) }\n}",
        )
        out = self.fails("run k.kiln L=5000 --verify", "does not agree").stdout
        self.assertRegex(out, r"WRONG.*worst difference \S+ at \[\d+\]")

    def test_verify_fails_on_a_race(self):
        head = "kernel k(x: f32[N], ids: i32[N], inout y: f32[N]) { parallel i in tiles(N, 128) { "
        for body, message in (("y[ids[i]] += x[i]", "several times"), ("y[i] = y[i + 1] + x[i]", "in any order")):
            self.write("k.kiln", head + body + " } }")
            self.assertNotIn("ok", self.fails("run k.kiln N=1000 --verify", message).stdout)
            self.assertIn(message, self.kiln("run k.kiln N=1000 --interpret").stderr)
        self.write("k.kiln", head + "y[0] += sum(x[i]) } }")
        self.fails("run k.kiln N=10000", "`atomic_add`")

    def test_verify_never_says_ok_where_zeros_would_pass(self):
        head = "kernel k(x: f32[N], out y: f32[N]) { parallel i in tiles(N, 128) { y[i] = "
        for value in ("max(x[i] - 1, 0)", "sqrt(x[i] - 0.9)", "x[i] * 1e-30 * 1e-12"):
            self.write("k.kiln", head + value + " } }")
            self.assertNotIn("ok", self.fails("run k.kiln N=1000 --verify", "cannot show").stdout)
        self.write("k.kiln", head + "exp(x[i] * 40) } }")
        out = self.kiln("run k.kiln N=1000 --verify").stdout
        self.assertLess(float(re.match(r"y: ok; tolerance (\S+)", out)[1]), 1)

    def test_a_program_suits_random_inputs_to_its_kernel(self):
        kernel = "kernel k(x: f32[N], out y: f32[N]) { parallel i in tiles(N, 128) { y[i] = x[i] } }"
        self.write(
            "k.kiln", "fn test_input_x(x, position, count, N) = floor(abs(x) / 2) + position + count * N\n" + kernel
        )
        self.assertIn("= 9 10 11", self.kiln("run k.kiln N=3").stdout)
        self.write("k.kiln", "fn test_input_x(M) = M\n" + kernel)
        self.fails("run k.kiln N=3", "`M` of `test_input_x`")

    def test_library_kernels_verify_on_random_inputs(self):
        scan = "BATCH=1 DIM=8 GB=1 GC=1"
        heads = "BATCH=2 HEADS=2 GROUPS=1 -D P=8 -D N=8"
        for kernel in (
            f"selective_scan {scan} L=2000",
            f"selective_scan_backward {scan} L=100 offsets=random BOUNDS=3",
            f"selective_scan_update {scan} SLOTS=3 state_indices=random",
            f"chunked_scan {heads} L=300 sequence_ids=random",
            f"chunked_scan_backward {heads} L=70",
            f"chunked_scan_update {heads} SLOTS=3 state_indices=random",
            "causal_conv1d_update BATCH=9 DIM=4 L=2 SLOTS=9 KEPT=3 state_indices=random",
            "delta_step B=2 G=1 H=2 DV=8 S=3 -D DK=8 state_indices=random",
            "grouped_gemm M=50 N=8 K=8 G=3 -D BM=16 -D BN=16 -D BK=16",
            "packed_attention H=1 G=1 M=30 N=40 ENDS=4 -D D=16",
            "decode_attention B=2 H=2 G=1 R=1 P=5 W=3 -D D=16 -D PAGE=16",
        ):
            self.assertIn(": ok", self.kiln(f"run lib:{kernel} --interpret --verify").stdout)

    def test_bench_gives_the_median_and_the_rates(self):
        self.assertRegex(self.kiln("bench scale.kiln N=1000 --repeats 3").stdout, r"median .* of 3 launches.* GB/s")
        result = json.loads(self.kiln("bench lib:gemm M=70 N=33 K=20 --repeats 3 --json --verify").stdout)
        self.assertAlmostEqual(result["gflop_per_second"] * 1e9 * result["median_seconds"], 2 * 70 * 33 * 20, places=3)
        self.assertAlmostEqual(result["gb_per_second"] * 1e9 * result["median_seconds"], 4 * 4370, places=3)

    def test_compile_emits_each_form(self):
        self.assertIn("dot", self.kiln("compile lib:gemm --emit ir").stdout)
        self.assertIn("define ", self.kiln("compile scale.kiln --emit source").stdout)
        self.kiln("compile scale.kiln -o scale.bin")
        self.assertGreater(len(self.read("scale.bin")), 100)
        self.fails("compile scale.kiln --emit ptx", "PTX", "cpu")
