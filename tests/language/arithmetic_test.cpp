// One arithmetic on every target: correct rounding, no hidden `f32`, and no dependence on the caller's mode.

#include <bit>
#include <numbers>
#include <random>

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Arithmetic = BackendTest;
KILN_ON_EVERY_BACKEND(Arithmetic);

float single(double x) { return static_cast<float>(x); }

// A zero's sign counts, and a NaN's bits do not.
testing::AssertionResult has_bits(const HostTensor& y, const std::function<float(At)>& expected) {
  return matches_bits(y, [&](At at) -> Bits {
    const float wanted = expected(at);
    return std::isnan(wanted) && std::isnan(y(at)) ? y.bits(at) : std::bit_cast<std::uint32_t>(wanted);
  });
}

const Values kEdges = {0,           -0.0,           1,       -3,    41,    0.1,    0x1.fffffep0, 0x1p-149,
                       -0x1.2p-146, 0x1p-126,       1.3e-38, 3e-33, 1e-30, -1e-20, 1e20,         0x1p125,
                       0x1p127,     0x1.fffffep127, 6,       -2e38, 5e-39, kInf,   -kInf,        kNan};

// A row is of one kind, since a single extreme dividend takes its neighbours down the general path with it.
HostTensor dividends(Int columns) {
  std::mt19937 random(1);
  const Int edges = std::ssize(kEdges);
  return HostTensor(F32, {edges + 24, columns}).fill([&](At at) {
    if (at.i < edges) return at.j % 2 == 0 ? kEdges[at.i] : -kEdges[at.i];
    const double significand = static_cast<double>(static_cast<std::int32_t>(random())) * 0x1p-31;
    return std::ldexp(significand, static_cast<int>(at.i - edges) * 11 - 126);
  });
}

TEST_P(Arithmetic, DivisionRoundsCorrectlyWhateverSharesTheDivisor) {
  const HostTensor x = dividends(256);
  const HostTensor d = list(F32, kEdges);
  const HostTensor y(F32, {3, x.extents()[0], d.count(), 256});
  run_on(GetParam(), R"(kernel k(x: f32[R, 256], d: f32[D], out y: f32[3, R, D, 256]) {
    parallel r in 0..R, j in tiles(D, 4) {
      y[0, r, j, :] = x[r, :] / d[j][:, None]
      unroll for n in 0..4 { y[1, r, j.start + n, :] = x[r, :] / d[j.start + n] }
      y[2, r, j, :] = d[j][:, None] / x[r, :]
    }
  })",
         {x, d, y});
  EXPECT_TRUE(has_bits(y, [&](At at) {
    return at.i == 2 ? single(d(at.k)) / single(x(at.j, at.l)) : single(x(at.j, at.l)) / single(d(at.k));
  }));
}

TEST_P(Arithmetic, DivisionByConstantsAndSqrtRoundCorrectly) {
  const HostTensor x = dividends(1024);
  const HostTensor y(F32, {8, x.extents()[0], 1024});
  run(R"(kernel k(x: f32[R, 1024], out y: f32[8, R, 1024], d: f32) {
    parallel r in 0..R {
      let a = x[r, :]
      let all = (a / 41, a / -0.1, a / 8, a / 3e38, a / 1e-40, a / d, a / a, sqrt(a))
      unroll for n in 0..8 { y[n, r, :] = all[n] }
    }
  })",
      {x, y, 7.0});
  EXPECT_TRUE(has_bits(y, [&](At at) {
    const float a = single(x(at.j, at.k));
    return at.i == 7 ? std::sqrt(a) : a / std::array{41.F, -0.1F, 8.F, 3e38F, 1e-40F, 7.F, a}[at.i];
  }));
}

TEST_P(Arithmetic, WholeQuotientsAreWhole) {
  const HostTensor x = HostTensor(F32, {4096}).fill([](At at) { return at.i + 1; });
  const HostTensor y(F32, {2, 4096});
  run(R"(kernel k(x: f32[N], out y: f32[2, N]) {
    parallel i in tiles(N, 1024) { y[0, i] = x[i] / x[i]; y[1, i] = floor(x[i] / 41.0) }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, [](At at) { return at.i == 0 ? 1 : (at.j + 1) / 41; }));
}

constexpr const char* kUntypedFloats = R"(
kernel k<T, D = 3, SCALE = 0.3 / D>(x: T[N], out y: T[12, N], n: i32, eps: f32 = 0.5) {
  parallel i in tiles(N, 8) {
    var s = 0.0
    for j in 0..N { s += x[j] }
    var scale = SCALE
    let all = (1.0 / N, sqrt(N), 1 / sqrt(n), exp(index(i)), s, where(x[i] < 0.5, 1.0, 0.1), pi * N, iota(8) * 0.1,
               scale + eps, sum(where(iota(3) < n, 0.1, 0.0)), sigmoid(N), fast_div(1, N))
    unroll for row in 0..12 { y[row, i] = x[i] * all[row] }
  }
})";

TEST_P(Arithmetic, AKernelOfF64HasNoF32Step) {
  const HostTensor x = HostTensor(F64, {7}).randomize(1, 0, 1);
  const HostTensor y(F64, {12, 7});
  run(kUntypedFloats, {x, y, 3});
  const auto expected = [&](At at) {
    const std::array all = {1.0 / 7,
                            std::sqrt(7.0),
                            1 / std::sqrt(3.0),
                            std::exp(real(at.j)),
                            total(7, [&](Int j) { return x(j); }),
                            x(at.j) < 0.5 ? 1.0 : 0.1,
                            std::numbers::pi * 7,
                            real(at.j) * 0.1,
                            0.6,
                            0.3,
                            1 / (1 + std::exp(-7.0)),
                            1.0 / 7};
    return x(at.j) * all[at.i];
  };
  EXPECT_TRUE(matches(y, expected, 1e-15));
}

TEST_P(Arithmetic, AKernelWithANarrowerFloatKeepsF32) {
  const HostTensor y(F64, {3});
  run("kernel k(x: f32[N], out y: f64[N]) { parallel i in tiles(N, 4) { y[i] = x[i] * (1.0 / N) } }",
      {list(F32, {1, 1, 1}), y});
  EXPECT_TRUE(matches(y, [](At) { return 1.F / 3; }));
}

}  // namespace
}  // namespace kiln::test
