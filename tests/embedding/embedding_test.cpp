// The whole library inside an application, with the real compilers and the fake drivers.

#include <fmt/core.h>
#include <kiln/kiln.h>

#include <atomic>
#include <chrono>
#include <clocale>
#include <cstdlib>
#include <locale>
#include <thread>

#include "compiler/cpu/cpu.h"
#include "compiler/gpu/toolchain/vendor.h"
#include "runtime/launch/view_ops.h"
#include "runtime/support/os/files.h"
#include "tests/runtime/allocations.h"
#include "tests/runtime/fake_machine.h"
#include "tests/runtime/signatures.h"
#include "tools/commands/commands.h"
#include "tools/commands/doctor.h"

namespace kiln::test {
namespace {

using testing::ContainsRegex;
using testing::Each;
using testing::EndsWith;
using testing::Not;

constexpr std::string_view kHalve = R"(
kernel halve(x: f32[N], out y: f32[N]) {
  parallel n in tiles(N, 1024) { y[n] = x[n] * 0.5 + 1234.25 }
})";

#define NEED_COMPILER_FOR(arch)                                   \
  if (!vendor::can_compile({parse_target(arch)})) {               \
    if (os::environment("CI")) FAIL() << "no compiler for " arch; \
    GTEST_SKIP() << "this machine has no compiler for " arch;     \
  }

std::string text_of(const std::vector<OutputShape>& outputs) {
  std::string text;
  for (const OutputShape& output : outputs)
    text += fmt::format("{} {}{} ", output.name, name_of(output.type), dims_text(output.extents));
  return text;
}

class Embedding : public OnFakeMachine {
 protected:
  static Jit jit(const std::string& arch = "") { return Jit({.arch = arch, .no_cache = true}); }
  static void run_halve(const Kernel& halve, Device device) {
    halve(at(1 << 20, {5000}).on(device), at(2 << 20, {5000}).on(device));
  }
  static std::string doctors_report(int expected_status, std::string_view flag = "", bool json = false) {
    testing::internal::CaptureStdout();
    EXPECT_EQ(tools::doctor(flag, json), expected_status);
    return testing::internal::GetCapturedStdout();
  }

  TemporaryFolder folder_;
  ScopedVariable cache_{"KILN_CACHE_DIR", folder_ / "cache"};
};

TEST_F(Embedding, AWarmGemmOnHopperMakesNoAllocationAndNoTensorMap) {
  NEED_COMPILER_FOR("sm_90a");
  fake::Machine& machine = play({{.arch = "sm_90", .processors = 132}});
  machine.keeps_log = false;
  const Kernel gemm = jit().load("lib:gemm");
  const auto matrix = [](std::uint64_t n) { return at(n << 32, {4096, 4096}, {}, DType::BF16).on(cuda()); };
  gemm(matrix(1), matrix(2), matrix(3));
  const std::int64_t before = allocations();
  const int maps = machine.maps_encoded;
  gemm(matrix(1), matrix(2), matrix(3));
  EXPECT_EQ(allocations(), before);
  EXPECT_GE(maps, 2);
  EXPECT_EQ(machine.maps_encoded, maps);
}

TEST_F(Embedding, EveryStepOfAScanIsOnTheGivenStream) {
  NEED_COMPILER_FOR("sm_86");
  const fake::Machine& machine = play({{"sm_86"}});
  fake::Stream stream{.name = "side", .is_capturing = true};
  const auto row = [](std::uint64_t n) { return at(n << 32, {1, 1 << 24}).on(cuda()); };
  jit().load("lib:cumsum")(row(1), row(2), LaunchOptions{.stream = &stream});
  EXPECT_GE(machine.log.size(), 4U);
  EXPECT_THAT(machine.log, Each(EndsWith(" on side")));
}

TEST_F(Embedding, OneKernelServesEveryDevice) {
  NEED_COMPILER_FOR("sm_61");
  NEED_COMPILER_FOR("sm_120");
  NEED_COMPILER_FOR("gfx1100");
  const fake::Machine& machine = play({{"sm_120"}, {"sm_61"}, {"sm_61"}, {"gfx803"}, {"gfx1100"}});
  const Jit compiler = jit();
  const Kernel halve = compiler.compile(kHalve);
  for (const Device device : {cuda(1), cuda(0), cuda(2), hip(1)}) run_halve(halve, device);
  EXPECT_EQ(machine.log.size(), 4U);
  EXPECT_EQ(compiler.statistics().compiled, 3U);
}

TEST_F(Embedding, ABundleThatDoesNotServeTheDeviceSaysWhatItHoldsAndWhatToAdd) {
  NEED_COMPILER_FOR("sm_120a");
  play({{"sm_121"}, {"sm_120"}});
  const std::string path = folder_ / "scan.kbundle";
  const auto command = std::get<std::function<void()>>(
      tools::parse_command_line({"kiln", "bundle", "lib:cumsum", "-arch", "sm_120a", "-D", "BL=256", "-o", path}));
  command();
  const Kernel cumsum = Bundle(path).kernel();
  const auto run = [&](Device device) { cumsum(at(1 << 20, {4, 64}).on(device), at(2 << 20, {4, 64}).on(device)); };
  EXPECT_THAT(error_of([&] { run(cuda(0)); }), says("sm_120a", "sm_121"));
  EXPECT_EQ(error_of([&] { run(cuda(1)); }), "(no error)");
}

TEST_F(Embedding, AKernelTellsItsParametersAndTheShapesOfItsOutputs) {
  const Kernel pool = jit().compile(R"(
kernel pool<T, U = T, W = 2>(x: T[R, C], out y: U[R, C / W], out picks: i64[K]?, out peak: f32[R + 1]?,
                                          gain: f32 = 1) {})");
  EXPECT_EQ(pool.signature(),
            "pool(x: T[R, C], out y: U[R, C / W], out picks: i64[K]?, out peak: f32[R + 1]?, gain: f32)");
  std::string kinds;
  for (const ParameterInfo& info : pool.parameters())
    kinds += info.name + "=" + "ioxsc"[static_cast<int>(info.kind)] + (info.optional ? "? " : " ");
  EXPECT_EQ(kinds, "x=i y=o picks=o? peak=o? gain=s? T=c? U=c? W=c? ");

  const View x = placeholder(hip(3), DType::BF16, {5, 12});
  EXPECT_EQ(text_of(pool.outputs(x)), "y bf16[5, 6] peak f32[6] ");
  EXPECT_EQ(
      text_of(pool.outputs(x, arg("W", 3), arg("U", DType::F32), arg("picks", placeholder(hip(3), DType::I64, {7})))),
      "y f32[5, 4] picks i64[7] peak f32[6] ");
  EXPECT_THAT(error_of([&] { pool.outputs(x, arg("W", 5)); }), says("`y`", "does not divide"));
  EXPECT_THAT(error_of([&] { pool.outputs(); }), says("`x` is missing"));

  const Kernel ramp = jit().compile("kernel ramp<T>(out y: T[N]) {}");
  EXPECT_THAT(error_of([&] { ramp.outputs(); }), says("`y`", "named `T`"));
  EXPECT_THAT(error_of([&] { ramp.outputs(arg("T", DType::F16)); }), says("`y`", "the size N"));
}

TEST_F(Embedding, WhatIsPreparedInTheBackgroundIsNotCompiledAgain) {
  NEED_COMPILER_FOR("sm_86");
  const fake::Machine& machine = play({{"sm_86"}});
  const Jit compiler = jit();
  const Kernel halve = compiler.compile(kHalve);
  const auto row = [](int length) { return placeholder(cuda(), DType::F32, {length}); };
  std::future<void> done = compiler.prepare({{halve, {row(5000), row(4999)}},
                                             {halve, {row(5000), arg(std::string("y"), row(5000))}},
                                             {halve, {row(4999), row(4999)}}});
  EXPECT_THAT(error_of([&] { done.get(); }), says("`y` has shape [4999]"));
  EXPECT_EQ(compiler.statistics().compiled, 2U);
  EXPECT_EQ(machine.loads, 2);
  EXPECT_THAT(machine.log, testing::IsEmpty());
  run_halve(halve, cuda());
  EXPECT_EQ(compiler.statistics().compiled, 2U);
}

TEST_F(Embedding, ABundleFromTheApiServesOtherLayoutsAndKnowsItsOutputs) {
  NEED_COMPILER_FOR("sm_80");
  const fake::Machine& machine = play({{"sm_86"}});
  const Jit compiler = jit();
  const Kernel widen = compiler.compile(R"(
kernel widen<T, U = T>(x: T[N], out y: U[N]) { parallel n in tiles(N, 256) { y[n] = U(x[n]) } })");
  const auto row = [] { return placeholder({}, DType::F16, {512}); };
  const std::vector<Launch> launches = {{widen, {row(), row()}}};
  const std::string path = folder_ / "widen.kbundle";
  compiler.bundle(launches, {.arch = "sm_80", .no_ptx = true, .no_source = true}).save(path);
  EXPECT_EQ(machine.starts, 0);

  const Kernel bundled = Bundle(path).kernel();
  EXPECT_EQ(text_of(bundled.outputs(row())), "y f16[512] ");
  const Buffer x(cuda(), DType::F16, {99, 3});
  bundled(select(x, 1, 1), Buffer(cuda(), DType::F16, {99}));
  EXPECT_THAT(machine.log, testing::Contains(testing::StartsWith("launch")));
  EXPECT_THAT(error_of([&] { jit().bundle(launches, {.arch = "sm_80"}); }), says("another Jit"));
  EXPECT_THAT(error_of([&] { compiler.bundle({}); }), says("at least one"));
}

TEST_F(Embedding, MessagesGoToTheHandlerInPlaceOfStandardError) {
  play({{"sm_86", "Heard GPU"}});
  std::vector<std::pair<LogLevel, std::string>> heard;
  testing::internal::CaptureStderr();
  set_log_handler(
      [&](LogLevel level, std::string_view message) {
        heard.emplace_back(level, message);
        throw std::runtime_error("dropped");
      },
      LogLevel::Info);
  devices();
  jit().compile("kernel idle(out never_stored: f32[N]) {}");
  set_log_handler({});
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_THAT(heard, testing::ElementsAre(testing::Pair(LogLevel::Info, says("Heard GPU")),
                                          testing::Pair(LogLevel::Warning, says("never_stored"))));
}

TEST_F(Embedding, CodeIsTheSameInALocaleThatWritesCommas) {
  NEED_COMPILER_FOR("sm_80");
  struct Commas : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const auto ptx = [] {
    const fake::Machine& machine = play({{"sm_86"}});
    run_halve(jit("compute_80").compile(kHalve), cuda());
    return machine.last_text;
  };
  const std::string plain = ptx();
  const std::locale before = std::locale::global({std::locale::classic(), new Commas});
  const bool has_german = std::setlocale(LC_ALL, "de_DE.UTF-8") != nullptr;
  const std::string with_commas = ptx();
  std::locale::global(before);
  EXPECT_THAT(plain, says(".entry"));
  EXPECT_EQ(with_commas, plain);
  if (!has_german) GTEST_SKIP() << "only C++'s locale was changed: the C library has no de_DE.UTF-8";
}

#ifndef _WIN32
TEST_F(Embedding, CompilingStartsNoDriverSoAForkedChildMayUseTheGpu) {
  NEED_COMPILER_FOR("sm_86");
  const fake::Machine& machine = play({{"sm_86"}});
  const auto command = std::get<std::function<void()>>(
      tools::parse_command_line({"kiln", "compile", "lib:cumsum", "-arch", "sm_86", "-o", folder_ / "scan.cubin"}));
  command();
  EXPECT_EQ(machine.starts, 0);
  const auto child = [&] {
    run_halve(jit().compile(kHalve), cuda());
    std::_Exit(machine.log.size() == 1 ? 0 : 1);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}
#endif

TEST_F(Embedding, AStaticKernelIsDestroyedAtExit) {
  if (!cpu::available()) GTEST_SKIP() << "this build has no CPU compiler";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [this] {
    static Kernel halve;
    std::vector<float> x(1 << 16, 2);
    halve = jit().compile(kHalve);
    halve(view(x.data(), {x.size()}), view(x.data(), {x.size()}), LaunchOptions{.threads = 2});
    os::remove(folder_ / "");
    std::exit(x.back() == 1235.25F ? 0 : 1);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

#ifndef _WIN32
TEST_F(Embedding, AProgramMayEndWhileOtherThreadsCompileAndLaunch) {
  NEED_COMPILER_FOR("sm_86");
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [this] {
    play({{"sm_86"}});
    static std::atomic<int> started = 0;
    const auto keep_compiling = [](Mode mode, Device device) {
      std::vector<float> x(1 << 16, 2);
      const View all = view(x.data(), {x.size()}).on(device);
      for (bool is_first = true;; is_first = false) {
        Jit({.mode = mode, .no_cache = true}).compile(kHalve)(all, all);
        if (is_first) ++started;
      }
    };
    std::thread(keep_compiling, Mode::Native, cuda()).detach();
    std::thread(keep_compiling, cpu::available() ? Mode::Native : Mode::Interpret, Device()).detach();
    while (started < 2) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    os::remove(folder_ / "");
    std::exit(0);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}
#endif

TEST_F(Embedding, TheDoctorGivesTheCommandThatMendsAMissingCompiler) {
  play({{"sm_61", "Tesla P40"}});
  const ScopedVariable none("KILN_NVRTC", folder_ / "missing");
  EXPECT_THAT(doctors_report(1), says("Tesla P40", "CUDA 13.0", "is missing", "pip install nvidia-cuda-nvrtc-cu12"));
  EXPECT_THAT(doctors_report(1, "", true), says(R"("arch": "sm_61")", R"("serious": true)"));
  EXPECT_THAT(doctors_report(1, "sm_6x"), says("`sm_6x`", "Tesla P40"));
}

TEST_F(Embedding, TheDoctorOfAnAmdMachineSaysNothingOfCuda) {
  NEED_COMPILER_FOR("gfx942");
  play({{"gfx942:sramecc+:xnack-", "Instinct MI300X"}});
  const std::string report = doctors_report(0);
  EXPECT_THAT(report, says("Instinct MI300X", "hiprtc", "No problems found"));
  EXPECT_THAT(report, Not(ContainsRegex("CUDA|NVIDIA|NVRTC")));
}

}  // namespace
}  // namespace kiln::test
