// What users stored with a release, opened by this one. docs/formats.md says how the fixtures were made.

#include <kiln/kiln.h>

#include <filesystem>
#include <numeric>

#include "compiler/cpu/cpu.h"
#include "jit/cache/tuned.h"
#include "jit/cache/version_one.h"
#include "jit/engine.h"
#include "runtime/launch/binding.h"
#include "runtime/store/translate.h"
#include "runtime/support/os/files.h"
#include "runtime/target/processor.h"
#include "tests/jit/support.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

const TensorFacts kWhole{true, 0, Alignment::Whole};

class VersionOneCache : public testing::Test {
 protected:
  void SetUp() override {
    const cpu::Platform& host = cpu::host_platform();
    if (host.isa == cpu::Isa::AArch64 || host.windows) GTEST_SKIP() << "the fixture's images are for x86-64 Linux";
    fs::copy(KILN_FIXTURES "/v1-cache", options_.cache_dir, fs::copy_options::recursive);
  }

  Kernel strictly(const std::string& program) {
    options_.strict = true;
    return Jit(options_).load(program);
  }

  std::string first_choice(const std::string& program, Variant variant, std::vector<std::int64_t> sizes) const {
    const KernelSource kernel_source(Program::load(program), "");
    variant.constants.resize(kernel_source.signature.constants.size());
    variant.compact = true;
    return Engine(options_)
        .configs({kernel_source, variant, {std::move(sizes), 1}, {parse_target("cpu")}})
        .front()
        .text();
  }

  TemporaryFolder root_;
  JitOptions options_{.arch = "cpu", .cache_dir = root_ / "cache", .trust_cache = true};
};

TEST_F(VersionOneCache, ServesLibraryKernelsInStrictMode) {
  std::vector<float> a(6, 2), b(12, 3), c(8);
  strictly("lib:gemm")(view(a.data(), {2, 3}), view(b.data(), {3, 4}), view(c.data(), {2, 4}));
  EXPECT_THAT(c, Each(18));

  std::vector<float> x = {4}, weight = {1, 10, 100, 1000}, state = {1, 2, 3}, y(1);
  strictly("lib:causal_conv1d_update.kiln")(view(x.data(), {1, 1, 1}), view(weight.data(), {1, 4}),
                                            view(state.data(), {1, 1, 3}), view(y.data(), {1, 1, 1}));
  EXPECT_THAT(y, ElementsAre(4321));
  EXPECT_THAT(state, ElementsAre(2, 3, 4));
}

TEST_F(VersionOneCache, ServesUsersProgramsInStrictModeUntilTheyAreEdited) {
  std::vector<float> x = {-1, 2, -3}, y(3);
  strictly(KILN_FIXTURES "/own.kiln")(view(x.data(), {3}), view(y.data(), {3}));
  EXPECT_THAT(y, ElementsAre(0, -1, 2));
  strictly(KILN_FIXTURES "/importing.kiln")(view(x.data(), {3}), view(y.data(), {3}));
  EXPECT_THAT(y, ElementsAre(0, 2, 0));

  os::write_file(root_ / "edited.kiln", os::read_file(KILN_FIXTURES "/importing.kiln") + "// edited\n");
  EXPECT_THAT([&] { strictly(root_ / "edited.kiln")(view(x.data(), {3}), view(y.data(), {3})); }, fails_with("strict"));
}

TEST_F(VersionOneCache, IsNotTrustedInPlace) {
  std::vector<float> x(1000);
  std::iota(x.begin(), x.end(), 1.0F);
  strictly(KILN_FIXTURES "/own.kiln")(view(x.data(), {1000}), view(x.data(), {1000}));
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(x[i], i);
  const Kernel total = Bundle(KILN_FIXTURES "/v1.kbundle").kernel("running_total");
  EXPECT_GE(total.prepare(view(x.data(), {1000}), view(x.data(), {1000}), 0), 4000U);
  total(view(x.data(), {1000}), view(x.data(), {1000}), 0);
  EXPECT_EQ(x[999], 999 * 500);
}

TEST_F(VersionOneCache, GivesWayToACompiler) {
  if (!cpu::available()) GTEST_SKIP() << "this build has no CPU compiler";
  std::vector<float> x(4), y(4);
  const Jit jit(options_);
  jit.load(KILN_FIXTURES "/own.kiln")(view(x.data(), {4}), view(y.data(), {4}));
  EXPECT_EQ(jit.statistics().compiled, 1U);
}

TEST_F(VersionOneCache, KeepsItsTunings) {
  if (!cpu::available()) GTEST_SKIP() << "this build has no CPU compiler";
  for (const char* program : {KILN_FIXTURES "/own.kiln", KILN_FIXTURES "/importing.kiln"}) {
    EXPECT_THAT(first_choice(program, {.tensors = {kWhole, kWhole, {}}}, {4096}), HasSubstr("REPEATS=1 "));
    EXPECT_THAT(first_choice(program, {.tensors = {kWhole, kWhole, {}}}, {2048}), HasSubstr("REPEATS=50 "));
  }
  const TensorFacts rows{true, 1, Alignment::Whole};
  EXPECT_THAT(first_choice("lib:gemm", {{DType::F32, DType::F32}, {rows, rows, rows}}, {40, 24, 72}),
              HasSubstr("BM=16 BN=128 BK=16"));
}

// If this fails, a change to a library kernel's parameters has stranded the caches that were warmed for it.
TEST(VersionOneLibrary, EveryKernelStillTakesItsCalls) {
  int count = 0;
  for (const std::string& name : library_names()) {
    const Program program = Program::load("lib:" + name);
    for (const std::string& kernel : program.kernel_names()) {
      const KernelSource today(program, kernel);
      const std::optional<KernelSource> former = with_library_of_version_one(today);
      if (!former) continue;
      ++count;
      const Signature& signature = former->signature;
      for (const bool present : {true, false}) {
        Variant variant;
        for (const ConstantParameter& constant : signature.constants) {
          const bool is_required = !constant.fallback && !constant.compiler_decides;
          variant.constants.push_back(is_required ? std::int64_t{64} : constant.fallback);
        }
        const auto defaults = former->program->with_defaults(kernel, variant.constants);
        for (const Parameter& parameter : signature.parameters) {
          variant.tensors.push_back({.present = present || !parameter.optional});
          if (const auto type = parameter.type_constant; type && variant.tensors.back().present)
            variant.constants[*type] = defaults[*type];
        }
        const std::vector<Variant> calls = store::translate(variant, signature, today.signature);
        ASSERT_FALSE(calls.empty()) << kernel;
        EXPECT_THAT(store::translate(calls.back(), today.signature, signature), testing::Contains(variant)) << kernel;
      }
    }
  }
  EXPECT_EQ(count, 29);
}

TEST(Keys, StayAsReleased) {
  const KernelSource gemm(Program::load("lib:gemm"), "");
  const CompileRequest request{
      gemm, {.constants = {DType::F16}, .tensors = {kWhole}}, {{64}, 2}, {parse_target("sm_80")}};
  const Keys keys(request, ScheduleOverride("warps=8"), false, false);
  EXPECT_EQ(keys.family, "e29c80b42ea041fff51daac83a9b2e72");
  EXPECT_EQ(keys.tuning, "6a66a9328e65fac9a7b5198452de94e3.ktuned");
}

/// A library kernel as one release has it, and as the next does.
class EditedLibrary : public testing::Test {
 protected:
  void SetUp() override {
    if (!cpu::available()) GTEST_SKIP() << "this build has no CPU compiler";
  }

  static KernelSource library(const std::string& text) { return {Program::from_files({{"lib:step", text}}), ""}; }

  static CompileRequest job_of(const KernelSource& kernel_source, const Binding& binding) {
    return {kernel_source, binding.variant, binding.sizes, {parse_target("cpu")}};
  }

  /// Gives `y[0]`.
  float run(const KernelSource& kernel_source, const std::vector<Argument>& arguments) {
    const Binding binding = bind_arguments(kernel_source.signature, arguments);
    Engine(options_).load(job_of(kernel_source, binding), open_device({}))->run(binding.call, {});
    return y_[0];
  }

  const KernelSource before_ = library(R"(
kernel step<T = f32, W = 4, B = [8, 16]>(x: T[N], out y: T[M], add: f32 = 1) {
  parallel i in tiles(M, B) { y[i] = x[i] + add }
})");
  const KernelSource after_ = library(R"(
kernel step<T = f32, S = T, B = [32, 8, 16], W = 2>(x: T[N], out y: S[M], bias: f32[M]?, by: f32 = 1, add: f64 = 1) {
  parallel i in tiles(M, B) { y[i] = x[i] * by + add + 1 }
})");
  std::vector<float> x_ = std::vector<float>(8, 5);
  std::vector<float> y_ = std::vector<float>(8);
  const std::vector<Argument> arguments_ = {view(x_.data(), {8}), view(y_.data(), {8})};
  TemporaryFolder root_;
  JitOptions options_{.arch = "cpu", .cache_dir = root_ / "cache"};
};

TEST_F(EditedLibrary, AStrictMachineTakesTheOlderImageOnlyForCallsThatItCanServe) {
  EXPECT_EQ(run(before_, arguments_), 6);
  options_.strict = true;
  EXPECT_EQ(run(after_, arguments_), 6);
  std::vector<double> wide(8);
  EXPECT_THAT([&] { run(after_, {arguments_[0], view(wide.data(), {8})}); }, fails_with("strict"));
  EXPECT_THAT([&] { run(after_, {arguments_[0], arguments_[1], arguments_[0]}); }, fails_with("strict"));
  EXPECT_THAT([&] { run(after_, {arguments_[0], arguments_[1], arg("W", 3)}); }, fails_with("strict"));
  EXPECT_THAT([&] { run(after_, {arguments_[0], arguments_[1], arg("by", 3)}); }, fails_with("`by`"));

  options_.strict = false;
  EXPECT_EQ(run(after_, arguments_), 7);
  options_.strict = true;
  options_.line_info = true;  // so that no key matches
  EXPECT_EQ(run(after_, arguments_), 7);
}

TEST_F(EditedLibrary, ATuningSurvives) {
  const CompileRequest before = job_of(before_, bind_arguments(before_.signature, arguments_));
  const CompileRequest after = job_of(after_, bind_arguments(after_.signature, arguments_));
  Engine engine(options_);
  for (const Config& winner : engine.configs(before)) {
    engine.remember_tuning(before, winner);
    EXPECT_EQ(Engine(options_).configs(after).front().menu().candidate[2], winner.menu().candidate[2]);
  }
  EXPECT_THAT(engine.tuned_requests(after), testing::Contains(testing::Field(&CompileRequest::variant, after.variant)));
}

TEST(Tunings, TheTextOfVersionOneIsMigrated) {
  const std::string text = "T=bf16 warps=true S=1e-05 K=-3 warps=8 stages=4 producer; warps=2 stages=0 sliced";
  const store::Tuning tuning = store::tuning_of_version_one(text, 4);
  const auto number = [](const char* name, std::int64_t value) { return store::Setting{name, value}; };
  using Settings = std::vector<store::Setting>;
  EXPECT_EQ(tuning.candidate, (Settings{{"T", DType::BF16}, {"warps", true}, {"S", 1e-5}, number("K", -3)}));
  EXPECT_EQ(
      tuning.schedule.at(1),
      (Settings{
          number("warps", 2), number("stages", 0), {"sliced", true}, {"producer", false}, {"carry_across", false}}));
  EXPECT_EQ(store::to_string(tuning), text);
}

TEST(Tunings, NameTheScheduleAsVersionOneDid) {
  const store::Tuning stored = store::tuning_of_version_one(
      "warps=8 stages=3 cluster=2 group=4 scan_lanes=16 resident=5 splits=6 carry_across", 0);
  ParallelSchedule meant{8, 3, 2, 4, 16, 5, 6};
  meant.carry_across = true;
  EXPECT_THAT(settings_of(meant), testing::IsSupersetOf(stored.schedule.at(0)));
}

TEST(Tunings, AreFollowedAsFarAsTheyNameAChoice) {
  const KernelSource kernel_source(Program::parse(R"(kernel k<B = [16, 32]>(a: f16[64, 64], out c: f32[64, 64]) {
    parallel i in tiles(64, B) { c[i, :] = dot(a[i, :], a[:, :]) } })"),
                                   "");
  const CompileRequest request{
      kernel_source, {.constants = {std::nullopt}, .tensors = {{}, {}}}, {}, {parse_target("sm_80")}};
  const auto first = [&](const char* text) {
    std::vector<Config> configs = rank_configs(request, {});
    put_first(store::tuning_of_version_one(text, 1), request, configs);
    return configs[0].text();
  };
  const std::string cheapest_of_32 = first("B=32");
  EXPECT_THAT(cheapest_of_32,
              testing::AllOf(testing::StartsWith("B=32 "), testing::Not(testing::HasSubstr("warps=32"))));
  EXPECT_THAT(first("B=32 warps=32 gone=3"), testing::StartsWith("B=32 warps=32"));
  EXPECT_THAT(first("B=16 warps=32 group=8 stages=2"), testing::StartsWith("B=16 warps=32 stages=0"));  // as it ran
  EXPECT_EQ(first("B=32 warps=3"), cheapest_of_32);
  EXPECT_EQ(first("B=32 warps=32; warps=32"), cheapest_of_32);
  EXPECT_EQ(first("B=64 warps=32"), rank_configs(request, {})[0].text());
}

}  // namespace
}  // namespace kiln::test
