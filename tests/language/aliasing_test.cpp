// An output that is also an input gives what separate tensors give.

#include <gmock/gmock.h>

#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using Aliasing = BackendTest;
KILN_ON_EVERY_BACKEND(Aliasing);

HostTensor small_numbers(const Extents& extents, int seed = 0) {
  return HostTensor(DType::F32, extents).fill([=](At at) { return (at.i * 7 + at.j * 3 + at.k + seed) % 5 - 2; });
}

TEST_P(Aliasing, AProductMayReplaceItsOperand) {
  // Small tiles make several iterations of a product that simulates quickly.
  const std::int64_t n = GetParam() == "cpu" || is_live_gpu(GetParam()) ? 256 : 80;
  const HostTensor a = small_numbers({n, n}), b = small_numbers({n, n}, 1), c = small_numbers({n, n});
  run("lib:gemm", {c, b, c, arg("BM", 16), arg("BN", 64), arg("BK", 16)});
  EXPECT_TRUE(matches(c, [&](At at) {
    double total = 0;
    for (std::int64_t k = 0; k < n; ++k) total += a(at.i, k) * b(k, at.j);
    return total;
  }));
}

TEST_P(Aliasing, AConvolutionMayReplaceItsInput) {
  const HostTensor x = small_numbers({1, 2, 5000}), y = small_numbers({1, 2, 5000}), weight = small_numbers({2, 4}, 1);
  run("lib:causal_conv1d", {y, weight, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    double total = 0;
    for (int k = 0; k < 4; ++k) total += weight(at.j, k) * x(0, at.j, at.k - 3 + k);
    return total;
  }));
}

TEST_P(Aliasing, ALoadAfterAStoreSeesTheOriginal) {
  const HostTensor x = small_numbers({300}), y = small_numbers({300}), z(DType::F32, {300});
  run(R"(kernel k(x: f32[N], out y: f32[N], out z: f32[N]) {
    parallel i in tiles(N, 64) { y[i] = 9; z[i] = x[i] }
    parallel i in tiles(N, 64) { y[i] = x[i] + 1 }
  })",
      {y, y, z});
  EXPECT_TRUE(matches(z, x.values()));
  EXPECT_TRUE(matches(y, [&](At at) { return x(at) + 1; }));
}

TEST_P(Aliasing, OneInputMayStayInPlaceWhileAnotherIsCopied) {
  const HostTensor x = small_numbers({3000}), s = small_numbers({3000});
  run(R"(kernel k(here: f32[N], inout s: f32[N], before: f32[N]) {
    parallel i in tiles(N, 64) { s[i] += cumsum(here[i], axis = 0, across = i) + 10 * before[i - 1] }
  })",
      {s, s, s});
  double total = 0;
  std::vector<double> expected;
  for (int i = 0; i < 3000; ++i) expected.push_back(x(i) + (total += x(i)) + 10 * x(i - 1));
  EXPECT_TRUE(matches(s, expected));
}

TEST_P(Aliasing, AnIterationMayRearrangeALargeTileOfItsOwn) {
  const HostTensor x = small_numbers({2, 128, 96}), y = small_numbers({2, 128, 96});
  run(R"(kernel k(x: f32[B, 128, 96], out y: f32[B, 128, 96]) {
    parallel b in 0..B { y[b, :, :] = x[b, 127 - i64(iota(128)), :] }
  })",
      {y, y});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at.i, 127 - at.j, at.k); }));
}

TEST_P(Aliasing, OutputsMayNotOverlap) {
  const HostTensor memory = small_numbers({9});
  const std::string text = "kernel k(inout s: f32[N], out y: f32[N]) { parallel i in 0..N { y[i] = s[i]; s[i] = 0 } }";
  for (const int offset : {0, 1}) {
    EXPECT_THAT(refusal(text, {memory.view_of({8}, {1}), memory.view_of({8}, {1}, offset)}),
                testing::HasSubstr("the outputs `s` and `y` overlap"));
  }
}

}  // namespace
}  // namespace kiln::test
