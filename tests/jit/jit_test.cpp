#include <kiln/kiln.h>

#include <filesystem>
#include <numeric>
#include <thread>

#include "compiler/cpu/cpu.h"
#include "jit/cache/redis/url.h"
#include "jit/engine.h"
#include "jit/options.h"
#include "jit/sources.h"
#include "runtime/store/digest.h"
#include "runtime/store/folder.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "tests/jit/support.h"
#include "tools/command.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string adder(int amount, const std::string& name = "add_some") {
  return "kernel " + name + "<B = 64>(x: f32[N], out y: f32[N]) {\n" + "  parallel i in tiles(N, B) { y[i] = x[i] + " +
         std::to_string(amount) + " }\n}\n";
}

/// What a kernel like `adder`'s adds, over `count` elements with a stride of `step`; -1 if not the same to each.
template <typename... Extra>
int added_by(const Kernel& kernel, int count = 256, int step = 1, const Extra&... extra) {
  std::vector<float> x(count * step);
  std::vector<float> y(count);
  std::iota(x.begin(), x.end(), 0.0F);
  kernel(view(x.data(), {count}, {step}), view(y.data(), {count}), extra...);
  for (int i = 0; i < count; ++i) {
    if (y[i] - x[i * step] != y[0]) return -1;
  }
  return static_cast<int>(y[0]);
}

TEST(JitOptions, SizesAreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_byte_count("4096", ""), 4096U);
  EXPECT_EQ(parse_byte_count("500M", ""), 500U << 20);
  EXPECT_EQ(parse_byte_count("1.5 GiB", ""), 3U << 29);
  EXPECT_EQ(parse_byte_count("2kb", ""), 2048U);
  for (const char* bad : {"", "G", "-1", "1X", "nan", "1e30"}) {
    EXPECT_THAT([&] { parse_byte_count(bad, "--max-size"); }, fails_with("--max-size")) << bad;
  }
}

TEST(JitOptions, AScheduleOverrideSetsOnlyItsFieldsInEveryBlock) {
  Schedule schedule = {{.cluster = 2}, {}};
  for (ParallelSchedule& one : schedule) ScheduleOverride("stages=3 producer  warps=8").apply(one);
  EXPECT_EQ(schedule, (Schedule{{.warps = 8, .stages = 3, .cluster = 2, .producer = true},
                                {.warps = 8, .stages = 3, .producer = true}}));
  EXPECT_EQ(ScheduleOverride("warps=8,stages=3").text(), ScheduleOverride("stages=3 warps=8").text());
  EXPECT_THAT([] { ScheduleOverride("wraps=8"); }, fails_with("wraps", "warps, stages"));
  EXPECT_THAT([] { ScheduleOverride("warps=0"); }, fails_with("warps", "1 to 32"));
}

TEST(JitOptions, ACacheUrlIsReadAndNeverQuoted) {
  const RedisUrl url = parse_redis_url("redis://me:p%40ss:@w@[::1]:7000/3?readonly&timeout=250");
  EXPECT_EQ(std::tie(url.user, url.password, url.host), std::tuple("me", "p@ss:@w", "::1"));
  EXPECT_EQ(std::tuple(url.port, url.database, url.read_only, url.timeout.count()), std::tuple(7000, 3, true, 250));
  EXPECT_EQ(parse_redis_url("valkey://secret@cache").password, "secret");
  for (const char* bad : {"http://:secret@cache", "redis://:secret", "redis://me:secret", "redis://:secret%@cache",
                          "redis://cache?password=secret", "redis://cache/secret"}) {
    EXPECT_THAT([&] { parse_redis_url(bad); }, testing::ThrowsMessage<Error>(testing::Not(HasSubstr("secret")))) << bad;
  }
}

TEST(Jit, ReportsMistakesInTheTextAtOnce) {
  const Jit jit({.mode = Mode::Interpret});
  EXPECT_THAT([&] { jit.compile("kernel k(out y: f32[N]) { parallel i in 0..N { y[i] = nothing } }"); },
              fails_with(":1:55: error:", "nothing"));
  EXPECT_THAT([&] { jit.load("lib:nonesuch"); }, fails_with("nonesuch"));
  EXPECT_THAT([&] { jit.compile("const A = 1"); }, fails_with("no kernel"));
}

TEST(Jit, PicksOneOfSeveralKernelsByName) {
  const Jit jit({.mode = Mode::Interpret});
  const std::string both = adder(1, "one") + adder(2, "two");
  EXPECT_EQ(added_by(jit.compile(both, "two")), 2);
  EXPECT_THAT([&] { jit.compile(both); }, fails_with("several", "one, two"));
  EXPECT_THAT([&] { jit.compile(both, "three"); }, fails_with("three", "one, two"));
}

TEST(Jit, TheSimulatorNeedsAGpuToSimulate) {
  EXPECT_THAT([] { added_by(Jit({.arch = "cpu", .mode = Mode::Simulate}).compile(adder(1))); }, fails_with("-arch"));
}

TEST(Fixture, VersionOneBundleStillRuns) {
  const Bundle bundle(KILN_FIXTURES "/v1.kbundle");
  const auto runs_here = [](const Image& image) { return !why_not_runnable(image, open_device({}).info()); };
  if (std::ranges::none_of(bundle.contents()->kernels.at(0).images, runs_here) && !os::environment("CI")) {
    GTEST_SKIP() << "the fixture has no image for this processor and system";
  }
  std::vector<float> x(1000, 2);
  std::vector<float> y(1000);
  const Kernel total = bundle.kernel("running_total");
  for (const int step : {1, 2}) {
    total(view(x.data(), {500}, {step}), view(y.data(), {500}), arg("start", step));
    for (int i = 0; i < 500; ++i) ASSERT_EQ(y[i], step + 2 * (i + 1));
  }
  EXPECT_THAT([&] { total(view(x.data(), {3}), view(y.data(), {3})); }, fails_with("an even length"));
}

class NativeJit : public testing::Test {
 protected:
  void SetUp() override {
    if (!cpu::available()) GTEST_SKIP() << "this build has no CPU compiler";
  }

  /// Runs `text` in a new `Jit`, as a new process would, and gives how many images that compiled.
  template <typename... Call>
  int compiles(const std::string& text, int amount, const Call&... call) const {
    const Jit jit(options_);
    EXPECT_EQ(added_by(jit.compile(text), call...), amount);
    return static_cast<int>(jit.statistics().compiled);
  }

  void warm(const std::string& text, const Variant& variant) const {
    const KernelSource kernel_source(Program::parse(text), "");
    Engine(options_, Engine::Purpose::Warm).build({kernel_source, variant, {}, {parse_target("cpu")}});
  }

  std::vector<store::Folder::File> files(std::string_view suffix = "") const {
    auto all = store::Folder(options_.cache_dir, 1, true).files();
    std::erase_if(all, [&](const auto& file) { return !file.name.ends_with(suffix); });
    return all;
  }

  TemporaryFolder root_;
  JitOptions options_{.arch = "cpu", .cache_dir = root_ / "cache"};
};

TEST_F(NativeJit, MultipliesMatricesAsTheFirstLinesOfTheManualDo) {
  constexpr int m = 37, n = 50, k = 19;
  std::vector<float> a(m * k), b(k * n), c(m * n), expected(m * n);
  for (int i = 0; i < m * k; ++i) a[i] = static_cast<float>(i % 7 - 3);
  for (int i = 0; i < k * n; ++i) b[i] = static_cast<float>(i % 5 - 2);
  for (int i = 0; i < m * n; ++i) {
    for (int j = 0; j < k; ++j) expected[i] += a[i / n * k + j] * b[j * n + i % n];
  }
  const Kernel gemm = Jit(options_).load("lib:gemm");  // The kernel outlives its Jit.
  gemm(view(a.data(), {m, k}), view(b.data(), {k, n}), view(c.data(), {m, n}));
  EXPECT_EQ(c, expected);
}

TEST_F(NativeJit, CompilesOnceForAllSizeClassesThatReachOneChoice) {
  const Jit jit(options_);
  for (const int count : {64, 256, 4096}) EXPECT_EQ(added_by(jit.compile(adder(1)), count), 1);
  EXPECT_EQ(jit.statistics().compiled, 1U);
  EXPECT_EQ(compiles(adder(1), 1), 0);
  EXPECT_EQ(compiles(adder(1), 1, 1024), 0);
  EXPECT_EQ(files(store::kImageSuffix).size(), 1U);
}

TEST_F(NativeJit, ThreadsThatWantOneImageCompileItOnce) {
  const Jit jit(options_);
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 8; ++i)
      threads.emplace_back([&, i] { EXPECT_EQ(added_by(jit.compile(adder(3)), 64 << i), 3); });
  }
  EXPECT_EQ(jit.statistics().compiled, 1U);
}

TEST_F(NativeJit, AChangedProgramImportOrOptionIsAMiss) {
  EXPECT_EQ(compiles(adder(1), 1), 1);
  EXPECT_EQ(compiles(adder(2), 2), 1);
  EXPECT_EQ(compiles(adder(1), 1, 256, 1, arg("B", 32)), 1);
  EXPECT_EQ(compiles(adder(1), 1, 256, 1, LaunchOptions{.debug = true}), 1);
  options_.schedule = "group=2";
  EXPECT_EQ(compiles(adder(1), 1), 1);

  os::write_file(root_ / "main.kiln",
                 "import \"amount.kiln\"\nkernel k(x: f32[N], out y: f32[N]) {\n"
                 "  parallel i in 0..N { y[i] = x[i] + AMOUNT }\n}\n");
  for (const int amount : {5, 6}) {
    os::write_file(root_ / "amount.kiln", "const AMOUNT = " + std::to_string(amount));
    EXPECT_EQ(added_by(Jit(options_).load(root_ / "main.kiln")), amount);
  }
}

TEST_F(NativeJit, TheKeyDependsNeitherOnWhatCameBeforeNorOnWhereThingsAre) {
  const Jit jit(options_);
  os::write_file(root_ / "b.kiln", adder(2));
  EXPECT_EQ(added_by(jit.compile(adder(1))), 1);
  EXPECT_EQ(added_by(jit.load(root_ / "b.kiln")), 2);
  fs::rename(options_.cache_dir, root_ / "moved");
  options_.cache_dir = root_ / "moved";
  EXPECT_EQ(compiles(adder(2), 2), 0);
}

TEST_F(NativeJit, ADamagedEntryIsRebuilt) {
  const std::vector<std::function<void(std::string&)>> damages = {
      [](std::string& bytes) { bytes.clear(); }, [](std::string& bytes) { bytes.resize(bytes.size() / 2); },
      [](std::string& bytes) { bytes[bytes.size() / 2] ^= 4; }};
  EXPECT_EQ(compiles(adder(1), 1), 1);
  for (const auto& damage : damages) {
    for (const std::string_view suffix : {store::kImageSuffix, store::kChoiceSuffix}) {
      const std::string path = files(suffix).at(0).path;
      std::string bytes = os::read_file(path);
      damage(bytes);
      os::write_file(path, bytes);
      EXPECT_EQ(compiles(adder(1), 1), suffix == store::kImageSuffix ? 1 : 0);
      EXPECT_EQ(compiles(adder(1), 1), 0);
    }
  }
}

TEST_F(NativeJit, AnEntryUnderAnothersNameIsNotTaken) {
  EXPECT_EQ(compiles(adder(1), 1), 1);
  const std::string first = files(store::kImageSuffix).at(0).path;
  EXPECT_EQ(compiles(adder(2), 2), 1);
  for (const auto& file : files(store::kImageSuffix)) os::write_file(file.path, os::read_file(first));
  EXPECT_EQ(compiles(adder(2), 2), 1);
}

TEST_F(NativeJit, AnEntryThatTheDeviceRefusesIsRebuilt) {
  EXPECT_EQ(compiles(adder(1), 1), 1);
  const std::string path = files(store::kImageSuffix).at(0).path;
  store::ImageEntry entry = store::decode_image_entry(os::read_file(path));
  entry.image.code = "not code";
  os::write_file(path, store::encode(entry));
  EXPECT_EQ(compiles(adder(1), 1), 1);
  EXPECT_EQ(compiles(adder(1), 1), 0);
}

TEST_F(NativeJit, AnotherReleasesEntryIsServedOnlyWhereNothingCanBeCompiled) {
  EXPECT_EQ(compiles(adder(1), 1), 1);
  // Another release differs in every name but the family's.
  const std::string folder = os::folder_of(files().at(0).path);
  store::ImageEntry image = store::decode_image_entry(os::read_file(files(store::kImageSuffix).at(0).path));
  store::ChoiceEntry choice = store::decode_choice_entry(os::read_file(files(store::kChoiceSuffix).at(0).path));
  for (const auto& file : files()) os::remove(file.path);
  choice.setup = store::hex_digest("another release");
  choice.name = std::string(choice.setup).append(store::kWarmedChoiceSuffix);
  choice.image = image.name = std::string(choice.setup).append(store::kImageSuffix);
  os::write_file(os::join(folder, image.name), store::encode(image));
  os::write_file(os::join(folder, choice.name), store::encode(choice));

  options_.strict = true;
  EXPECT_EQ(compiles(adder(1), 1), 0);
  options_.strict = false;
  EXPECT_EQ(compiles(adder(1), 1), 1);
}

TEST_F(NativeJit, AWarmedEntryServesAnySizeClass) {
  const std::string text =
      "kernel k<B = [4096, 16]>(x: f32[N], out y: f32[N]) { parallel i in tiles(N, B) { y[i] = x[i] + 1 } }";
  const TensorFacts aligned{true, 0, Alignment::Whole};
  warm(text, {.constants = {std::nullopt}, .tensors = {aligned, aligned}, .compact = true});
  for (const int count : {16, 100'000}) EXPECT_EQ(compiles(text, 1, count), 0);
}

TEST_F(NativeJit, StrictModeTakesTheGeneralVariantAndNamesAMiss) {
  warm(adder(1), {.constants = {std::int64_t{64}}, .tensors = {{}, {}}, .may_alias = true});
  options_.strict = true;
  EXPECT_EQ(compiles(adder(1), 1, 33, 3), 0);
  EXPECT_THAT([&] { compiles(adder(1), 1, 33, 1, arg("B", 16)); },
              fails_with("strict", "kiln cache warm", "add_some", "-arch cpu", "-D B=16"));
}

TEST_F(NativeJit, InPlaceIsFreeWhereItIsSafeAndCopiesElsewhere) {
  const std::string text = R"(kernel k(here: f32[N], before: f32[N], out y: f32[N]) {
  parallel i in tiles(N, 16) { y[i] = here[i] + before[i - 1] }
})";
  std::vector<float> y(64);
  const std::vector<float> other(64, 1);
  const View own = view(y.data(), {64});
  const auto expect_copies = [&](const Kernel& kernel) {
    EXPECT_EQ(kernel.prepare(own, view(other.data(), {64}), own), 0U);
    EXPECT_EQ(kernel.prepare(own, own, own), 256U);
    std::ranges::fill(y, 1);
    kernel(own, own, own);
    EXPECT_EQ(std::ranges::count(y, 2), 63);
  };
  os::write_file(root_ / "k.kiln", text);
  const std::string bundle = root_ / "k.kbundle";
  ASSERT_EQ(tools::run_command({"kiln", "bundle", root_ / "k.kiln", "here=strided", "-arch", "cpu", "--cache-dir",
                                options_.cache_dir, "-o", bundle}),
            0);
  expect_copies(Bundle(bundle).kernel("k"));
  for (const bool strict : {true, false}) {
    options_.strict = strict;
    expect_copies(Jit(options_).compile(text));
  }
}

TEST_F(NativeJit, ATuningWithAnUnsafeAliasServesItsLaunch) {
  const Jit jit(options_);
  Kernel kernel =
      jit.compile("kernel k<B = [16, 32]>(x: f32[N], out y: f32[N]) { parallel i in tiles(N, B) { y[i] = x[i - 1] } }");
  std::vector<float> y(64);
  std::iota(y.begin(), y.end(), 1.0F);
  const View own = view(y.data(), {64});
  EXPECT_EQ(jit.tune(kernel, {own, own}).timed, 2);
  kernel(own, own);
  EXPECT_EQ(jit.statistics().compiled, 2U);
  for (int i = 0; i < 64; ++i) ASSERT_EQ(y[i], i);
}

TEST_F(NativeJit, RelativePathsStayWhereTheyWereWhenTheWorkingDirectoryChanges) {
  const fs::path before = fs::current_path();
  os::make_folders(root_ / "later");
  os::write_file(root_ / "k.kiln", adder(1));
  fs::current_path(root_ / "");
  const Kernel kernel = Jit({.arch = "cpu", .cache_dir = "cache", .record = "used.txt"}).load("k.kiln");
  fs::current_path("later");
  EXPECT_EQ(added_by(kernel), 1);
  fs::current_path(before);
  EXPECT_EQ(files(store::kImageSuffix).size(), 1U);
  EXPECT_THAT(os::read_file(root_ / "used.txt"), HasSubstr("k.kiln\""));
  EXPECT_THAT(os::list_folder(root_ / "later"), testing::IsEmpty());
}

TEST_F(NativeJit, ALongNameAndANonAsciiFolderWork) {
  options_.cache_dir = root_ / "кэш é 缓存";
  const std::string text = adder(1, std::string(300, 'k'));
  EXPECT_EQ(compiles(text, 1), 1);
  EXPECT_EQ(compiles(text, 1), 0);
}

TEST_F(NativeJit, AFolderThatCannotBeWrittenCostsOneWarningAtMost) {
  os::write_file(root_ / "file", "");
  options_.cache_dir = root_ / "file/cache";
  testing::internal::CaptureStderr();
  EXPECT_EQ(compiles(adder(1), 1) + compiles(adder(2), 2), 2);
  EXPECT_LE(std::ranges::count(testing::internal::GetCapturedStderr(), '\n'), 1);
}

TEST_F(NativeJit, AnEntryThatCannotBeReplacedOrReadBackDoesNoHarm) {
  EXPECT_EQ(compiles(adder(1), 1), 1);
  // With a folder in its place, a rename fails as over an open file on Windows, and a read as with ESTALE.
  for (const auto& file : files()) {
    os::remove(file.path);
    os::make_folders(file.path + "/held");
  }
  testing::internal::CaptureStderr();
  EXPECT_EQ(compiles(adder(1), 1), 1);
  EXPECT_LE(std::ranges::count(testing::internal::GetCapturedStderr(), '\n'), 1);
  EXPECT_THAT(files(), testing::IsEmpty());
}

TEST_F(NativeJit, TuningAndThenOneCallUpdateTheStateOnce) {
  const Jit jit(options_);
  Kernel count = jit.compile(
      "kernel count<B = [16, 32]>(before: i32[N], inout s: i32[N]) { parallel i in tiles(N, B) { s[i] = before[i] + 1 "
      "} }");
  std::vector<std::int32_t> state(2 * 64, 5);
  const View every_other_backwards = view(&state.back(), {64}, {-2});
  int done = 0;
  const TuneResult result = jit.tune(count, {every_other_backwards, every_other_backwards},
                                     {.progress = [&](int so_far, int /*total*/) { done = so_far; }});
  EXPECT_EQ(std::tuple(result.timed, result.dropped, done), std::tuple(2, 0, 2));
  EXPECT_THAT(state, testing::Each(5));
  count(every_other_backwards, every_other_backwards);
  EXPECT_EQ(std::ranges::count(state, 6), 64);
}

TEST_F(NativeJit, TuningHoldsOnlyTheCallersOwnValuesToARequire) {
  const Jit jit(options_);
  Kernel claim = jit.compile(R"(kernel claim<B = [16, 32]>(inout s: i32[N]) {
    parallel i in tiles(N, B) { require s[i] == 0, "it is taken"; s[i] = 1 }
  })");
  std::vector<std::int32_t> state(64);
  const View s = view(state.data(), {64});
  EXPECT_EQ(jit.tune(claim, {s}).timed, 2);
  claim(s);
  EXPECT_THAT([&] { claim(s); }, fails_with("it is taken"));
  EXPECT_THAT([&] { jit.tune(claim, {s}); }, fails_with("it is taken"));
}

TEST_F(NativeJit, ATuningResultReplacesTheChoiceAndOutlivesTheImages) {
  const KernelSource kernel_source(
      Program::parse("kernel k<A = [1, 2]>(out y: f32[N]) { parallel i in 0..N { y[i] = A } }"), "");
  const CompileRequest request{
      kernel_source, {.constants = {std::nullopt}, .tensors = {{}}}, {{64}, 2}, {parse_target("cpu")}};
  Engine engine(options_);
  EXPECT_THAT(engine.build(request)->notes, HasSubstr("A=1"));
  engine.remember_tuning(request, engine.configs(request).back());
  EXPECT_THAT(Engine(options_).build(request)->notes, HasSubstr("A=2"));
  for (const auto& file : files()) {
    if (!file.name.ends_with(store::kTuningSuffix)) os::remove(file.path);
  }
  EXPECT_THAT(Engine(options_).build(request)->notes, HasSubstr("A=2"));
}

/// A kernel that a program derives from another: it adds 7 wherever the original adds 1.
struct Derived : IrGenerator {
  KernelSource original{Program::parse(adder(1)), ""};

  std::vector<Candidate> candidates(const Variant& variant) const override {
    return original.generator->candidates(variant);
  }
  ir::Kernel as_written(const Variant& variant, const Candidate& candidate) const override {
    return instantiate(variant, candidate);
  }
  ir::Kernel instantiate(const Variant& variant, const Candidate& candidate) const override {
    ir::Kernel kernel = original.generator->instantiate(variant, candidate);
    for (ir::Op& op : kernel.body.ops) {
      if (op.is<ir::Literal>() && kernel.type_of(op.result()).dtype == DType::F32 && op.as<ir::Literal>()->value != 0)
        op.kind = ir::Literal{from_double(DType::F32, 7)};
    }
    return kernel;
  }
};

TEST_F(NativeJit, CompilesAndCachesAKernelThatHasNoText) {
  const auto derived = std::make_shared<Derived>();
  const KernelSource kernel_source(derived, derived->original.signature, derived->original.digest + " adding 7");
  for (const int compiled : {1, 0}) {
    const auto engine = std::make_shared<Engine>(options_);
    EXPECT_EQ(added_by(Kernel(jit_source(engine, kernel_source))), 7);
    EXPECT_EQ(engine->statistics().compiled, compiled);
  }
  options_.strict = true;
  const Kernel strict(jit_source(std::make_shared<Engine>(options_), kernel_source));
  EXPECT_THAT([&] { added_by(strict, 256, 3); }, fails_with("strict mode"));
}

TEST_F(NativeJit, TuningDropsACandidateWhoseResultDiffers) {
  std::vector<float> y(64);
  const Jit jit(options_);
  Kernel kernel = jit.compile("kernel k<A = [1, 2]>(out y: f32[N]) { parallel i in 0..N { y[i] = A } }");
  const TuneResult result = jit.tune(kernel, {view(y.data(), {64})});
  EXPECT_EQ(std::pair(result.timed, result.dropped), std::pair(1, 1));
  EXPECT_THAT(result.choice, HasSubstr("A=1"));
}

TEST_F(NativeJit, TuningSeesOneWrongElementOfALargeOutput) {
  constexpr std::int64_t kRows = 700'001;
  std::vector<float> y(kRows * 2);
  const Jit jit(options_);
  Kernel kernel = jit.compile(R"(
kernel k<A = [1, 2]>(out y: f32[2, N]) {
  parallel r in 0..2, i in tiles(N, 256) { y[r, i] = where(r == 1 && index(i) == N - 1, A, 1) }
})");
  const TuneResult result = jit.tune(kernel, {view(y.data(), {2, kRows}, {1, 2})});
  EXPECT_EQ(std::pair(result.timed, result.dropped), std::pair(1, 1));
}

TEST_F(NativeJit, TuningKeepsSumsThatCancelAndDifferOnlyByRounding) {
  std::vector<float> x(1000);
  for (int i = 0; i < 500; ++i) x[999 - i] = -(x[i] = 1.0F / static_cast<float>(i + 1));
  float y = 0;
  const Jit jit(options_);
  Kernel kernel = jit.compile(R"(
kernel k<B = [16, 64, 256]>(x: f32[N], out y: f32[1]) {
  parallel _ in 0..1 {
    var sums = zeros(f32, B)
    for i in tiles(N, B) { sums += x[i] }
    y[0] = sum(sums)
  }
})");
  const TuneResult result = jit.tune(kernel, {view(x.data(), {1000}), view(&y, {1})});
  EXPECT_EQ(std::pair(result.timed, result.dropped), std::pair(3, 0));
}

TEST_F(NativeJit, NoCacheWritesNothing) {
  options_.no_cache = true;
  EXPECT_EQ(compiles(adder(1), 1), 1);
  EXPECT_FALSE(os::status(options_.cache_dir));
}

}  // namespace
}  // namespace kiln::test
