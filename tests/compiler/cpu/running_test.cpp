// Loading images, and running them on threads.

#include <gmock/gmock.h>

#include <thread>

#include "compiler/cpu/cpu.h"
#include "compiler/interpreter/interpret.h"
#include "runtime/abi/cpu_blob.h"
#include "runtime/device/cpu/module.h"
#include "runtime/support/os/os.h"
#include "tests/compiler/cpu/harness.h"

#ifdef __linux__
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace kiln::cpu::testing {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

auto refuses(const char* words) { return ThrowsMessage<Error>(HasSubstr(words)); }

// A prefix sum that is long enough to be shared among threads.
struct LongSum {
  explicit LongSum(std::int64_t rows = 1)
      : arrays{random(F32, {rows, 700001}), {F32, {rows, 700001}}}, instance("lib:cumsum", arrays) {}

  std::vector<std::byte> run(const Image& image, int threads) {
    std::ranges::fill(arrays[1].bytes, std::byte{0});
    Module(image).run(image.launch_plan, instance.binding.call, threads);
    return arrays[1].bytes;
  }

  Arrays arrays;
  Instance instance;
};

TEST(CpuRunning, AcrossScansGiveTheSameBitsOnAnyNumberOfThreads) {
  for (const int rows : {1, 5}) {
    LongSum sum(rows);
    const Image image = sum.instance.compile();
    const std::vector<std::byte> alone = sum.run(image, 1);
    for (const int threads : {2, 3, 7}) EXPECT_TRUE(sum.run(image, threads) == alone) << threads << " threads";
  }
}

TEST(CpuRunning, ThreadsMayCallAtOnce) {
  LongSum sums[4];
  const Image image = sums[0].instance.compile();
  const std::vector<std::byte> expected = sums[0].run(image, 1);
  std::vector<std::jthread> callers;
  for (LongSum& sum : sums) {
    callers.emplace_back([&] {
      const Image own = sum.instance.compile();
      EXPECT_TRUE(own.code == image.code);
      for (int round = 0; round < 5; ++round) EXPECT_TRUE(sum.run(own, 3) == expected);
    });
  }
}

TEST(CpuRunning, AtomicsLoseNothing) {
  Arrays arrays = {{F32, {2}}, {I64, {2}}, {F16, {2}}};
  Instance(R"(kernel k(inout a: f32[2], inout b: i64[2], inout c: f16[2]) {
    parallel i in 0..400000 {
      atomic_add(a[i % 2], 1)
      atomic_add(b[0], i)
      atomic_max(b[1], i)
      if i % 200 == 0 { atomic_add(c[1], 1) }
    }
  })",
           arrays)
      .run("cpu", 4);
  EXPECT_EQ(to_double(F32, arrays[0].at(1)), 200000);
  EXPECT_EQ(arrays[1].at(0), Bits{400000} * 399999 / 2);
  EXPECT_EQ(arrays[1].at(1), 399999);
  EXPECT_EQ(to_double(F16, arrays[2].at(1)), 2000);
}

TEST(CpuRunning, AFailedAssertEndsARelayedScan) {
  const std::string text = R"(kernel k(x: f32[L], out y: f32[L]) {
    parallel l in tiles(L, 4096) {
      assert l.start != 40960, "not the tenth"
      y[l] = cumsum(x[l], axis = 0, across = l)
    }
  })";
  Arrays arrays = {random(F32, {1 << 20}), {F32, {1 << 20}}};
  EXPECT_THAT([&] { Instance(text, arrays, {.debug = true}).run("cpu", 3); },
              refuses(":3:7: assertion failed: not the tenth"));
  EXPECT_NO_THROW(Instance(text, arrays).run("cpu", 3));
}

TEST(CpuRunning, PrintsAsTheInterpreterDoes) {
  Arrays arrays = {random(BF16, {5, 3})};
  const Instance instance(R"(kernel k(x: bf16[R, 3]) {
    parallel r in tiles(R, 2) { print("100% {rows}", r.start, transpose(x[r, :]), live(r)) }
  })",
                          arrays);
  std::string expected;
  ir::interpret(instance.kernel, instance.binding.call, {[&](std::string_view line) { expected += line; }});
  ::testing::internal::CaptureStdout();
  instance.run();
  EXPECT_EQ(::testing::internal::GetCapturedStdout(), expected);
}

TEST(CpuRunning, HugeOutputsAreStreamedWhole) {
  const std::int64_t count = (std::int64_t{1} << 23) + 6;
  Arrays arrays = {{I64, {count}}};
  Instance("kernel k(out y: i64[N]) { parallel n in tiles(N, 1024) { y[n] = index(n) } }", arrays).run();
  std::int64_t right = 0;
  while (right < count && arrays[0].at(right) == static_cast<Bits>(right)) ++right;
  EXPECT_EQ(right, count);
}

TEST(CpuRunning, ThreadCountComesFromTheEnvironment) {
  const std::string before = os::environment("KILN_THREADS").value_or("");
  os::set_environment("KILN_THREADS", "3");
  EXPECT_EQ(default_threads(), 3);
  os::set_environment("KILN_THREADS", "many");
  EXPECT_THAT(default_threads, refuses("KILN_THREADS is `many`"));
  os::set_environment("KILN_THREADS", before);
}

TEST(CpuLoading, RefusesWhatThisMachineCannotRun) {
  const LongSum sum;
  const auto load = [](const Image& image) { return [image] { const Module module(image); }; };
  const char* foreign = host_platform().isa == Isa::AArch64 ? "cpu:x86-64" : "cpu:aarch64";
  EXPECT_THAT(load(sum.instance.compile(foreign)), refuses(", and this is "));
  EXPECT_THAT(load(sum.instance.compile(os::kWindows ? "cpu:avx" : "cpu:avx-windows")), refuses(", and this is "));

  Image image = sum.instance.compile();
  EXPECT_EQ(why_not_runnable(image), std::nullopt);
  Blob blob = decode_blob(image.code);
  blob.platform.extensions = ~std::uint64_t{0} >> 44;
  EXPECT_THAT(load({image.arch, image.format, encode(blob), image.launch_plan}), refuses("which this processor lacks"));
  image.code.pop_back();
  EXPECT_THAT(load(image), refuses("damaged"));
}

TEST(CpuTargets, FloorsRiseAndHaveTheirOwnIdentity) {
  const LongSum sum;
  int capability = -1;
  std::string last;
  for (const char* arch :
       {"cpu:x86-64", "cpu:x86-64-v2", "cpu:avx", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:sapphirerapids"}) {
    const int next = capability_of(sum.instance.compile(arch));
    EXPECT_GT(next, std::exchange(capability, next)) << arch;
    EXPECT_NE(identity(parse_target(arch)), last);
    last = identity(parse_target(arch));
  }
  EXPECT_THAT([&] { sum.instance.compile("cpu:pentium9"); }, refuses("unknown processor `pentium9`"));
}

#ifdef __linux__

TEST(CpuRunning, AForkedChildHasThreadsOfItsOwn) {
  LongSum sum;
  const Image image = sum.instance.compile();
  const std::vector<std::byte> expected = sum.run(image, 3);
  GTEST_FLAG_SET(death_test_style, "fast");
  EXPECT_EXIT(_exit(sum.run(image, 3) == expected ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

TEST(CpuRunning, ThreadCountFollowsTheAffinityMask) {
  if (os::environment("KILN_THREADS")) GTEST_SKIP() << "KILN_THREADS is set";
  std::jthread([] {
    cpu_set_t mask;
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof mask, &mask), 0);
    EXPECT_EQ(default_threads(), 1);
  });
}

TEST(CpuRunning, TouchesNothingBesideATensor) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto* pages = static_cast<char*>(mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + page, page, PROT_READ | PROT_WRITE), 0);
  auto* first = reinterpret_cast<std::int8_t*>(pages + page);
  // One tensor starts where the page does, and the other ends there.
  const Instance instance(R"(kernel k(x: i8[R, 13], out y: i8[R, 13]) {
    parallel r in tiles(R, 3) { y[r, :] = x[r - 1, :] + x[r + 1, span(-2, 13)] + x[r, :] + 1 }
  })",
                          {view(first + page - 9 * 13, {9, 13}), view(first, {9, 13})});
  for (const std::string& arch : runnable_archs()) instance.run(arch);
  EXPECT_EQ(std::count(first, first + page, 1), 9 * 13);
  munmap(pages, 3 * page);
}

#endif

}  // namespace
}  // namespace kiln::cpu::testing
