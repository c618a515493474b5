"""What the build does about a dependency that is not installed. These run its functions alone, with no network."""

import hashlib
import tarfile
from pathlib import Path

from harness import CommandTest

THIRD_PARTY = Path(__file__).resolve().parents[2] / "3rdparty"

FETCH = """
kiln_fetch(folder tiny PACKAGE libtiny-dev FILE tiny-1.tar.gz URL "file://${PROJECT_BINARY_DIR}/site/tiny-1.tar.gz"
           SHA256 ${PINNED})
file(READ "${folder}/tiny-1/tiny.h" text)
message("${text}")
"""


class Missing(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("tiny-1/tiny.h", "the header")
        self.archive = self.folder / "site/tiny-1.tar.gz"
        self.archive.parent.mkdir()
        with tarfile.open(self.archive, "w:gz") as archive:
            archive.add(self.folder / "tiny-1", "tiny-1")
        self.pinned = hashlib.sha256(self.archive.read_bytes()).hexdigest()

    def cmake(self, script, *settings, status=0):
        self.write("script.cmake", f'cmake_policy(VERSION 3.22)\ninclude("{THIRD_PARTY}/Missing.cmake")\n{script}')
        words = [
            f"-D{setting}" for setting in (f"PROJECT_BINARY_DIR={self.folder}", f"PINNED={self.pinned}", *settings)
        ]
        return " ".join(self.kiln([*words, "-P", "script.cmake"], status, program="cmake").stderr.split())

    def test_it_is_fetched_once(self):
        self.assertEqual(self.cmake(FETCH), "the header")
        self.archive.unlink()
        self.assertEqual(self.cmake(FETCH), "the header")

    def test_a_failure_names_the_package_and_a_mirror_mends_it(self):
        self.archive.parent.rename(self.folder / "my mirror")
        self.assertRegex(self.cmake(FETCH, status=1), "apt-get install libtiny-dev .* cmake again with -DKILN_MIRROR=")
        self.assertIn("--config-settings=cmake.define.KILN_MIRROR=", self.cmake(FETCH, "SKBUILD=2", status=1))
        self.assertEqual(self.cmake(FETCH, "KILN_MIRROR=my mirror"), "the header")

    def test_other_bytes_are_refused_and_not_kept(self):
        self.archive.write_bytes(self.archive.read_bytes() + b"\0")
        self.assertIn(f"must be {self.pinned}", self.cmake(FETCH, status=1))
        self.assertEqual(list(self.folder.glob("fetched/*")), [])

    def test_llvm_is_left_out_unless_it_was_asked_for(self):
        hidden = f"CMAKE_FIND_ROOT_PATH={self.folder}", "CMAKE_FIND_ROOT_PATH_MODE_PROGRAM=ONLY"
        script = f'include("{THIRD_PARTY}/LLVM.cmake")\nmessage("it is ${{KILN_WITH_LLVM}}")'
        self.assertRegex(self.cmake(script, *hidden, "KILN_WITH_LLVM=AUTO"), "install llvm-19-dev .* it is OFF$")
        refusal = self.cmake(script, *hidden, "KILN_WITH_LLVM=ON", "SKBUILD=2", status=1)
        self.assertRegex(refusal, "install llvm-19-dev .* --config-settings=cmake.define.KILN_WITH_LLVM=OFF")
