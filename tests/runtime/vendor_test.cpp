#include "compiler/gpu/toolchain/vendor.h"

#include <future>

#include "compiler/gpu/toolchain/find.h"
#include "runtime/support/os/files.h"
#include "tests/runtime/fixtures.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::Not;
using testing::StartsWith;

constexpr std::string_view kCudaSource = R"(
extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }
extern "C" __global__ void __launch_bounds__(1024, 1) greedy(volatile float* x) {
  float held[96];
  #pragma unroll
  for (int i = 0; i < 96; ++i) held[i] = x[i];
  #pragma unroll
  for (int i = 0; i < 96; ++i) x[i] = held[95 - i];
})";

constexpr std::string_view kHipSource = R"(
extern "C" __attribute__((global)) void twice(float* x) { x[__builtin_amdgcn_workitem_id_x()] *= 2; })";

vendor::Request request(std::string_view arch, int driver_version = 0, bool ptx = false) {
  return {parse_target(arch), ptx, driver_version};
}

/// The path of the compiler whose name starts so; empty if there is none.
std::string path_of(TargetKind kind, std::string_view name) {
  for (const vendor::CompilerInfo& compiler : vendor::describe_compilers(kind)) {
    if (compiler.name.starts_with(name)) return compiler.path;
  }
  return {};
}

#define NEED_COMPILER(variable, kind, name)                              \
  const std::string variable = path_of(TargetKind::kind, name);          \
  if ((variable).empty() && os::environment("CI")) FAIL() << "no " name; \
  if ((variable).empty()) GTEST_SKIP() << "this machine has no " name

std::string both(const std::string& first, const std::string& second) {
  return first + (os::kWindows ? ";" : ":") + second;
}

TEST(Nvrtc, ReportsRegistersAndSpills) {
  NEED_COMPILER(any, Cuda, "NVRTC");
  const vendor::Output output = vendor::compile(kCudaSource, request("sm_80:notensor"));
  EXPECT_EQ(output.format, CodeFormat::Cubin);
  EXPECT_THAT(output.code, StartsWith("\177ELF"));
  ASSERT_EQ(output.entries.size(), 2U);
  for (const vendor::EntryReport& entry : output.entries) {
    EXPECT_GT(entry.registers, 0);
    EXPECT_LE(entry.registers, 64);
    EXPECT_EQ(entry.spill_bytes > 0, entry.name == "greedy") << output.log;
  }
}

TEST(Nvrtc, GivesTheSameBytesOnAnyThread) {
  NEED_COMPILER(any, Cuda, "NVRTC");
  const auto compile = [] { return vendor::compile(kCudaSource, request("sm_90a")).code; };
  std::future<std::string> other = std::async(std::launch::async, compile);
  EXPECT_EQ(compile(), other.get());
}

TEST(Nvrtc, RejectedSourceIsKilnsOwnBug) {
  NEED_COMPILER(any, Cuda, "NVRTC");
  EXPECT_THAT([] { vendor::compile("nonsense", request("sm_80")); },
              testing::ThrowsMessage<InternalError>(says("nonsense")));
}

TEST(Nvrtc, AGpuNewerThanItGetsPtx) {
  NEED_COMPILER(any, Cuda, "NVRTC");
  const vendor::Output output = vendor::compile(kCudaSource, request("sm_150", 15000));
  EXPECT_EQ(output.format, CodeFormat::Ptx);
  EXPECT_THAT(output.code, says(".target sm_"));
  EXPECT_EQ(output.code.find('\0'), std::string::npos);
}

TEST(Nvrtc, NewerThanTheDriverGivesACubinButNotPtx) {
  NEED_COMPILER(nvrtc12, Cuda, "NVRTC 12.9");
  const ScopedVariable only("KILN_NVRTC", nvrtc12);
  EXPECT_EQ(vendor::compile(kCudaSource, request("sm_86", 12020)).format, CodeFormat::Cubin);
  EXPECT_THAT(vendor::compile(kCudaSource, request("sm_50", 12090, true)).code, says(".target sm_50"));
  EXPECT_THAT(error_of([] { vendor::compile(kCudaSource, request("sm_86", 12020, true)); }),
              says("NVRTC 12.9", "CUDA 12.2", "nvidia-cuda-nvrtc-cu12<12.3"));
}

TEST(Nvrtc, ThirteenAloneSaysHowToGetTwelve) {
  NEED_COMPILER(any, Cuda, "NVRTC");
  const std::string nvrtc13 = path_of(TargetKind::Cuda, "NVRTC 13");
  if (nvrtc13.empty()) GTEST_SKIP() << "this machine has no NVRTC 13";
  const ScopedVariable only("KILN_NVRTC", nvrtc13);
  EXPECT_THAT(error_of([] { vendor::compile(kCudaSource, request("sm_61")); }),
              says("NVRTC 13", "cannot build for sm_61", "pip install nvidia-cuda-nvrtc-cu12"));
  EXPECT_THAT(error_of([] { vendor::compile(kCudaSource, request("sm_86", 12040)); }), says("NVRTC 13", "CUDA 12.4"));
  EXPECT_EQ(vendor::identity(request("sm_61")), std::nullopt);
  EXPECT_FALSE(vendor::can_compile(request("10.1")));
  EXPECT_TRUE(vendor::can_compile(request("11.0")));
}

TEST(Nvrtc, OfTwoTakesTheOneThatServes) {
  NEED_COMPILER(nvrtc12, Cuda, "NVRTC 12.9");
  const std::string nvrtc13 = path_of(TargetKind::Cuda, "NVRTC 13");
  if (nvrtc13.empty()) GTEST_SKIP() << "this machine has no NVRTC 13";
  const ScopedVariable list("KILN_NVRTC", both(nvrtc13, nvrtc12));
  EXPECT_THAT(vendor::compile(kCudaSource, request("sm_86")).compiler, StartsWith("NVRTC 13"));
  EXPECT_EQ(vendor::compile(kCudaSource, request("sm_61")).compiler, "NVRTC 12.9");
  EXPECT_EQ(vendor::compile(kCudaSource, request("10.1")).compiler, "NVRTC 12.9");
  EXPECT_EQ(vendor::compile(kCudaSource, request("sm_86", 12040)).compiler, "NVRTC 12.9");
}

TEST(Hiprtc, CompilesAndReports) {
  NEED_COMPILER(any, Hip, "hiprtc");
  for (const char* arch : {"gfx90a:xnack-:sramecc+", "gfx1100"}) {
    const vendor::Output output = vendor::compile(kHipSource, request(arch));
    EXPECT_EQ(output.format, CodeFormat::AmdCodeObject);
    EXPECT_THAT(output.code, StartsWith("\177ELF"));
    ASSERT_THAT(output.entries, ElementsAre(Field(&vendor::EntryReport::name, "twice"))) << output.log;
    EXPECT_GT(output.entries[0].registers, 0);
    EXPECT_EQ(output.entries[0].spill_bytes, 0);
    EXPECT_EQ(output.code[8], 3) << "the ELF header's ABI version, which is 3 for code objects of version 5";
    EXPECT_EQ(output.code, vendor::compile(kHipSource, request(arch)).code);
  }
}

TEST(Hiprtc, IsNotGivenWhatWouldKillIt) {
  NEED_COMPILER(any, Hip, "hiprtc");
  EXPECT_THAT(error_of([] { vendor::compile(kHipSource, request("gfx1900")); }),
              testing::AllOf(says("cannot build for gfx1900"), Not(says("CUDA")), Not(says("NVRTC"))));
  EXPECT_THAT([] { vendor::compile("__builtin_amdgcn_mfma_i32_16x16x16i8(a, b, c, 0, 0, 0)", request("gfx942")); },
              testing::ThrowsMessage<InternalError>(says("gfx942 has no", "16x16x16i8")));
  if (os::kWindows) return;
  const ScopedVariable temporary("TMPDIR", "/no/such/folder");
  EXPECT_THAT(error_of([] { vendor::compile(kHipSource, request("gfx942")); }), says("TMPDIR", "/no/such/folder"));
}

constexpr const char* kNvrtc12File = os::kWindows ? "nvrtc64_120_0.dll" : "libnvrtc.so.12";

std::string plant(const std::string& folder, std::string_view bytes = "not a library") {
  os::make_folders(folder);
  os::write_file(os::join(folder, kNvrtc12File), bytes);
  return os::join(folder, kNvrtc12File);
}

TEST(Finder, LooksWherePeopleHaveCompilers) {
  const TemporaryFolder root;
  plant(root / (os::kWindows ? "toolkit/bin" : "toolkit/lib64"));
  plant(root / (os::kWindows ? "conda/Library/bin" : "conda/lib"));
  plant(root / (os::kWindows ? "venv/Lib/site-packages/nvidia/cuda_nvrtc/bin"
                             : "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib"));
  const ScopedVariable unset("KILN_NVRTC", "");
  const ScopedVariable home("CUDA_HOME", root / "toolkit");
  const ScopedVariable path("CUDA_PATH", root / "toolkit");
  const ScopedVariable conda("CONDA_PREFIX", root / "conda");
  const ScopedVariable venv("VIRTUAL_ENV", root / "venv");
  std::vector<std::string> origins;
  for (const vendor::LibraryFile& file : vendor::find_compilers(TargetKind::Cuda)) {
    if (file.path.find("kiln-test-") != std::string::npos && file.major == 12) origins.push_back(file.origin);
  }
  EXPECT_THAT(origins, ElementsAre("CUDA_HOME", "CONDA_PREFIX", "pip"));
}

TEST(Finder, IdentityFollowsTheFileAndNotItsPlace) {
  const TemporaryFolder root;
  const auto identity_with = [](const std::string& path) {
    const ScopedVariable only("KILN_NVRTC", path);
    return vendor::identity(request("sm_80"));
  };
  const std::optional<std::string> original = identity_with(plant(root / "a"));
  ASSERT_TRUE(original);
  EXPECT_EQ(identity_with(plant(root / "b")), original);
  EXPECT_EQ(identity_with(root / "b"), original);
  EXPECT_NE(identity_with(plant(root / "c", "another release")), original);
  EXPECT_EQ(identity_with(root / "missing"), std::nullopt);
}

TEST(Finder, NamesTheFilesThatItCannotUse) {
  const TemporaryFolder root;
  const ScopedVariable list("KILN_NVRTC", both(root / "missing", plant(root / "junk")));
  EXPECT_THAT([] { vendor::compile(kCudaSource, request("sm_80")); },
              testing::ThrowsMessage<vendor::NoCompiler>(
                  says("missing (from KILN_NVRTC) is missing", "cannot be loaded", "pip install")));
}

}  // namespace
}  // namespace kiln::test
