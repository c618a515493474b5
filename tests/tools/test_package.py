"""Builds applications against Kiln from outside its checkout."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from harness import CommandTest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = os.environ["KILN_BUILD"]
SYSTEM_LIBRARIES = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so")

CONSUMER = """
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)
{find_kiln}
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE kiln::kiln {libraries})
"""

MAIN = """
#include <kiln/kiln.h>
{prelude}
static kiln::Kernel cumsum;  // destroyed at exit

int main() {{
  float x[] = {{1, 2, 3}}, y[3] = {{}};
  cumsum = kiln::Jit({{.mode = kiln::Mode::{mode}}}).load("lib:cumsum");
  cumsum(kiln::view(x, {{1, 3}}), kiln::view(y, {{1, 3}}));
  try {{
    cumsum();
  }} catch (const kiln::Error&) {{
    return y[2] == 6 ? 0 : 1;
  }}
  return 2;
}}
"""

VERSIONED = """
#include <kiln/kiln_c.h>
#include <kiln/version.h>
#include <stdio.h>

#if !KILN_VERSION_AT_LEAST(0, 1, 0) || KILN_VERSION_AT_LEAST(KILN_VERSION_MAJOR, KILN_VERSION_MINOR + 1, 0)
#error
#endif

int main(void) {
  kiln_jit_free(NULL);
  printf("%s %d.%d.%d", KILN_VERSION, KILN_VERSION_MAJOR, KILN_VERSION_MINOR, KILN_VERSION_PATCH);
}
"""


class PackageTest(CommandTest):
    def call(self, *command):
        env = {**self.env, "CCACHE_BASEDIR": str(self.folder), "CCACHE_NOHASHDIR": "1"}
        result = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, f"{command}\n{result.stdout}{result.stderr}")
        return result.stdout

    def build(self, source, *options):
        launcher = ["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
        self.call("cmake", "-S", source, "-B", "build", *launcher, *options)
        self.call("cmake", "--build", "build", "--parallel", str(os.cpu_count()))

    def build_consumer(self, find_kiln, mode, *options, prelude="", libraries=""):
        self.write("app/CMakeLists.txt", CONSUMER.format(find_kiln=find_kiln, libraries=libraries))
        self.write("app/main.cpp", MAIN.format(mode=mode, prelude=prelude))
        self.build("app", *options)

    def needed(self, path):
        return re.findall(r"NEEDED.*\[(.*)\]", self.call("readelf", "-d", path))


class Installed(PackageTest):
    def install(self):
        self.call("cmake", "--install", BUILD, "--prefix", self.folder / "first", "--strip")
        return (self.folder / "first").rename(self.folder / "moved prefix")

    def test_the_examples_build_and_run_against_a_moved_installation(self):
        self.require_llvm()
        shutil.copytree(SOURCE / "examples", self.folder / "examples")
        self.build("examples", f"-DCMAKE_PREFIX_PATH={self.install()}")
        self.call("ctest", "--test-dir", "build", "--output-on-failure")
        self.assertEqual(
            [name for name in self.needed("build/ahead_of_time") if "kiln" in name], ["libkiln_runtime.so.0"]
        )

        self.assertNotIn("softmax.kiln", self.call("cmake", "--build", "build", "--verbose"))
        (self.folder / "examples/softmax.kiln").touch()
        self.assertIn("softmax.kiln", self.call("cmake", "--build", "build", "--verbose"))

    def test_the_runtime_is_small_and_only_kilns_symbols_are_exported(self):
        prefix = self.install()
        runtime, jit = (next(prefix.glob(f"lib*/**/{name}.so")) for name in ("libkiln_runtime", "libkiln"))
        self.assertLess(runtime.stat().st_size, 1_500_000)
        self.assertEqual([name for name in self.needed(runtime) if not SYSTEM_LIBRARIES.match(name)], [])
        for program in (jit, prefix / "bin/kiln"):
            self.assertNotRegex(" ".join(self.needed(program)), "LLVM|fmt|xxhash|hiredis|cuda|nvrtc|hip")
        for library in (runtime, jit):
            symbols = self.call("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
            self.assertTrue(symbols)
            self.assertEqual([symbol for symbol in symbols if not re.match(r"kiln_|_Z(T[ISV])?NK?4kiln", symbol)], [])
        for header in prefix.glob("include/kiln/*"):
            self.assertEqual(
                re.findall(r"#include (?!<kiln/|<\w+(?:\.h)?>).*|#include <cuda.*", header.read_text()), []
            )

    def test_pkg_config_finds_a_moved_installation_and_the_versions_agree(self):
        self.require(shutil.which("pkg-config"), "pkg-config")
        folder = next(self.install().glob("lib*/**/pkgconfig"))
        self.env |= {"PKG_CONFIG_PATH": str(folder), "LD_LIBRARY_PATH": str(folder.parent)}
        self.write("main.c", VERSIONED)
        self.call("cc", "main.c", *shlex.split(self.call("pkg-config", "--cflags", "--libs", "kiln")))
        version = self.call("pkg-config", "--modversion", "kiln-runtime").strip()
        self.assertEqual(self.call("./a.out").split(), [version, version])

    def test_a_host_may_have_its_own_llvm(self):
        self.require_llvm()
        libraries = sorted(Path("/usr/lib").glob("llvm-*/lib/libLLVM.so"))
        self.require(libraries, "a shared LLVM")
        prelude = 'extern "C" void* LLVMContextCreate();\nstatic void* context = LLVMContextCreate();'
        prefix = f"-DCMAKE_PREFIX_PATH={self.install()}"
        self.build_consumer(
            "find_package(kiln 0.1 REQUIRED)", "Native", prefix, prelude=prelude, libraries=libraries[0]
        )
        self.call("build/consumer")

    def test_a_cpack_archive_is_an_installation(self):
        self.call("cpack", "--config", f"{BUILD}/CPackConfig.cmake", "-B", "packages")
        self.call("tar", "xf", next(self.folder.glob("packages/kiln-*.tar.gz")))
        prefix = next(self.folder.glob("kiln-*"))
        self.call(prefix / "bin/kiln", "check", "lib:gemm")
        notices = {path.stem for path in prefix.glob("share/doc/kiln/notices/*")}
        self.assertLessEqual({"fmt", "utfcpp", "xxHash", "CLI11", "nlohmann-json", "zlib"}, notices)
        self.assertEqual("LLVM" in notices, os.environ["KILN_HAS_LLVM"] == "1")
        self.build_consumer("find_package(kiln REQUIRED)", "Interpret", f"-DCMAKE_PREFIX_PATH={prefix}")
        self.call("build/consumer")
