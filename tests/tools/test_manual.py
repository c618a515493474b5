"""Runs what the manual shows, and the example kernels."""

import os
import re
import shlex
import statistics
from pathlib import Path

from harness import KILN, CommandTest, numpy

np = numpy()

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


class Manual(CommandTest):
    def test_programs_check_and_commands_succeed(self):
        self.require_llvm()
        self.require_compiler("sm_80")
        self.require_compiler("gfx942")
        self.write("mine.kiln", self.read("scale.kiln"))
        (self.folder / "examples").symlink_to(ROOT / "examples")
        self.write("used.txt", "mine.kiln bias=absent")
        for name in "ab":
            np.save(self.folder / f"{name}.npy", np.eye(3, dtype="f4"))
        commands = 0
        for page in PAGES:
            for program in blocks(page, "kiln"):
                name = re.match(r"// (\w+\.kiln)\n|", program)[1] or "unnamed.kiln"
                self.write(name, program + ("" if "kernel " in program else "kernel k() {}"))
                self.assertEqual(self.kiln(f"check {name}").stderr, "", page)
            for line in "".join(blocks(page, "sh")).splitlines():
                if line.startswith(("kiln ", "build/kiln ")):
                    self.kiln(shlex.split(line, comments=True)[1:])
                    commands += 1
        self.assertGreater(commands, 25)

    def test_the_tutorials_program_runs(self):
        self.require_llvm()
        tutorial, libraries = ROOT / "docs/tutorial.md", Path(KILN).parent / "lib"
        self.write("add.kiln", blocks(tutorial, "kiln")[0])
        self.write("main.cpp", blocks(tutorial, "cpp")[0])
        flags = [
            f"-I{ROOT}/runtime/include",
            f"-I{ROOT}/jit/include",
            f"-L{libraries}",
            f"-Wl,-rpath,{libraries}",
        ]
        self.finish(self.start(["-std=c++20", "main.cpp", *flags, "-lkiln", "-lkiln_runtime"], program="c++"))
        self.finish(self.start([], program="./a.out"))

    def test_links_lead_somewhere(self):
        for page in PAGES:
            prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
            for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name}: {path}")
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                self.assertIn(anchor, ["", *anchors], f"{page.name}: {path}")


class Examples(CommandTest):
    def results(self, name, outputs, settings="", **inputs):
        """The outputs on each kind of target in turn."""
        for key, value in inputs.items():
            np.save(self.folder / f"{key}.npy", value)
        files = [f"{key}={key}.npy" for key in [*inputs, *outputs]]
        native = ["-arch cpu"] if os.environ["KILN_HAS_LLVM"] == "1" else []
        for way in [*native, "-arch sm_90a --simulate", "-arch gfx942 --simulate"]:
            self.kiln(["run", str(ROOT / f"examples/{name}.kiln"), *files, *f"{way} {settings}".split()])
            yield [np.load(self.folder / f"{key}.npy") for key in outputs]

    def test_top_k(self):
        for shape in ((3, 1500), (2, 7), (1, 40001)):
            x = np.random.default_rng(0).integers(-900, -100, shape).astype("f4")
            expected = np.argsort(-x, kind="stable")[:, :5]
            for values, places in self.results("top_k", ["values", "places"], "-D K=5", x=x):
                np.testing.assert_array_equal(places, expected)
                np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))

    def test_nf4_gemm(self):
        # The QLoRA paper's construction: evenly spaced quantiles on each side of an exact zero.
        lower, upper = (np.linspace(0.5, 0.9677083, n)[1:] for n in (8, 9))
        table = np.vectorize(statistics.NormalDist().inv_cdf)([*(1 - lower[::-1]), 0.5, *upper])
        random = np.random.default_rng(0)
        x, codes = random.uniform(-1, 1, (19, 192)).astype("f4"), random.integers(0, 16, (70, 192), "u1")
        scales = random.uniform(0.5, 2, (70, 3)).astype("f4")
        weights = table[codes] / table[-1] * scales.repeat(64, 1)
        for (y,) in self.results("nf4_gemm", ["Y"], X=x, W=codes[:, ::2] | codes[:, 1::2] << 4, scales=scales):
            np.testing.assert_allclose(y, x @ weights.T, atol=2e-5)

    def test_sort_rows(self):
        x = np.random.default_rng(0).integers(-9, 9, (3, 50)).astype("f4")
        for values, places in self.results("sort_rows", ["values", "places"], x=x):
            np.testing.assert_array_equal(places, np.argsort(x, kind="stable"))
            np.testing.assert_array_equal(values, np.sort(x))

    def test_route(self):
        logits = np.random.default_rng(0).normal(0, 30, (21, 12)).astype("f4")
        expected = np.argsort(-logits)[:, :3]
        scores = np.take_along_axis(logits.astype("f8"), expected, 1)
        for experts, weights in self.results("route", ["experts", "weights"], "-D K=3", logits=logits):
            np.testing.assert_array_equal(experts, expected)
            np.testing.assert_allclose(
                weights, np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True)), rtol=1e-5, atol=1e-7
            )

    def test_dropout(self):
        x = np.random.default_rng(0).uniform(1, 2, 20001).astype("f4")
        results = [y for (y,) in self.results("dropout", ["y"], "seed=7 p=0.25", x=x)]
        is_kept = results[0] != 0
        self.assertAlmostEqual(is_kept.mean(), 0.75, delta=0.01)
        for y in results:
            np.testing.assert_allclose(y, is_kept * x.astype("f8") / 0.75, rtol=1e-6)

    def test_top_p(self):
        chances = np.array([0.05, 0.5, 0.06, 0.3, 0.09])
        logits = np.tile(np.log(chances), (150, 1)).astype("f4")
        for (tokens,) in self.results("top_p", ["tokens"], "-D BV=4 seed=1 p=0.85", logits=logits):
            self.assertEqual(set(tokens), {1, 3, 4})
            np.testing.assert_allclose(np.bincount(tokens)[[1, 3, 4]] / 150, chances[[1, 3, 4]] / 0.89, atol=0.1)

    def test_conv2d(self):
        random = np.random.default_rng(0)
        x, filters = (random.uniform(-1, 1, shape).astype("f2") for shape in ((1, 3, 70, 40), (3, 5, 40, 24)))
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (2, 2), (0, 0)]), (3, 5), (1, 2))
        expected = np.einsum("nhwcij,ijcf->nhwf", windows.astype("f8"), filters.astype("f8"))
        for (y,) in self.results("conv2d", ["y"], x=x, filters=filters):
            np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-4)

    def test_cross_entropy(self):
        logits, labels = np.random.default_rng(0).normal(-50, 5, (3, 5000)).astype("f4"), np.array([4999, -100, 0])
        shifted = logits.astype("f8") - np.logaddexp.reduce(logits.astype("f8"), 1, keepdims=True)
        is_label, is_counted = np.arange(5000) == labels[:, None], labels[:, None] >= 0
        for loss, gradient in self.results("cross_entropy", ["loss", "gradient"], logits=logits, labels=labels):
            np.testing.assert_allclose(loss, -(shifted * is_label).sum(1), rtol=1e-5)
            np.testing.assert_allclose(gradient, (np.exp(shifted) - is_label) * is_counted, atol=1e-5)
