"""Builds all of Kiln again, from its last commit, inside another project. This is also the build without LLVM."""

import os
import unittest

import test_package

FETCH = """
include(FetchContent)
FetchContent_Declare(kiln GIT_REPOSITORY "{url}" GIT_TAG {commit})
FetchContent_MakeAvailable(kiln)
"""


@unittest.skipUnless(os.environ.get("KILN_SLOW_TESTS"), "it takes minutes: set KILN_SLOW_TESTS=1")
class Fetched(test_package.PackageTest):
    def test_fetch_content_from_a_git_url(self):
        source = test_package.SOURCE
        commit = self.call("git", "-C", source, "rev-parse", "HEAD").strip()
        self.build_consumer(FETCH.format(url=source.as_uri(), commit=commit), "Interpret", "-DKILN_WITH_LLVM=OFF")
        self.call("build/consumer")
        self.assertIn("libkiln.so.0", self.needed("build/consumer"))

        without_llvm = self.folder / "build/_deps/kiln-build/kiln"
        self.assertIn("no CPU compiler", self.kiln("run scale.kiln N=100", program=without_llvm).stderr)
        if os.environ["KILN_HAS_LLVM"] == "1":
            self.kiln("cache warm scale.kiln -arch cpu")
            self.assertEqual(self.kiln("run scale.kiln N=100 --verify", program=without_llvm).stderr, "")
