// CPU code that was compiled on Linux, where it meets Windows: its calling convention, its threads and its C library.

#include <kiln/runtime.h>

#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/jit/support.h"

namespace kiln::test {
namespace {

constexpr LaunchOptions kOptions = {.threads = 3, .debug = true};

Kernel kernel_named(std::string_view name) { return Bundle(KILN_BUNDLE).kernel(name); }

bool sums_ones(const Kernel& running_sum, int length) {
  const std::vector<float> x(length, 1);
  std::vector<float> y(length);
  std::vector<float> expected(length);
  std::iota(expected.begin(), expected.end(), 1.0F);
  running_sum(view(x.data(), {length}), view(y.data(), {length}), kOptions);
  return y == expected;
}

TEST(WindowsBundle, RunsOnThreadsThatComeAndGo) {
  const Kernel kernel = kernel_named("running_sum");
  for (int round = 0; round < 20; ++round) {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) thread = std::jthread([&] { EXPECT_TRUE(sums_ones(kernel, 100'003)); });
  }
}

TEST(WindowsBundle, ReportsAFailedAssertAndGoesOn) {
  const Kernel kernel = kernel_named("running_sum");
  EXPECT_THAT([&] { sums_ones(kernel, 13); }, fails_with("an unlucky length"));
  EXPECT_TRUE(sums_ones(kernel, 14));
}

TEST(WindowsBundle, KeepsItsRegistersAcrossCallsToTheHost) {
  constexpr int count = 1001;
  std::vector<double> x(count);
  std::vector<double> y(count);
  std::iota(x.begin(), x.end(), 0x1p21);
  kernel_named("waves")(view(x.data(), {count}), view(y.data(), {count}), kOptions);
  for (int i = 0; i < count; ++i) {
    const double v = x[i];
    ASSERT_NEAR(y[i], std::sin(v) * (v + 1) + std::cos(v) * (v - 1) + v / 2 + 3, v * 1e-14) << "at " << i;
  }
}

TEST(WindowsBundle, Prints) {
  const std::vector<std::int32_t> x = {5, 6, 7, 8};
  testing::internal::CaptureStdout();
  kernel_named("speak")(view(x.data(), {4}), kOptions);
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "größe 0 [5, 6]\ngröße 2 [7, 8]\n");
}

}  // namespace
}  // namespace kiln::test
