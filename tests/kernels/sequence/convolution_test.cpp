// Long and short convolutions and their gradients, against direct sums in float64.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using enum DType;
using std::int64_t;
using testing::HasSubstr;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

HostTensor random(DType type, const Extents& extents, std::uint64_t seed, Strides strides = Strides::Rows) {
  return HostTensor(type, extents, strides).randomize(seed);
}

double sum_over(int64_t count, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

// The error's norm over the answer's. Direct sums are slow, so only some elements count; all must have been stored.
double relative_error(const HostTensor& actual, const Rule& expected, int64_t terms, int64_t budget = 200'000) {
  const int64_t samples = std::clamp<int64_t>(budget / terms, 16, 1000);
  const int64_t step = (actual.count() / samples) | 1;
  double errors = 0;
  double squares = 0;
  for (int64_t i = actual.count() - 1; i >= 0; i -= step) {
    const double wanted = expected(actual.position(i));
    errors += std::pow(actual(actual.position(i)) - wanted, 2);
    squares += wanted * wanted;
  }
  EXPECT_TRUE(std::ranges::all_of(actual.values(), [](double value) { return std::isfinite(value); }));
  return std::sqrt(errors / squares);
}

struct Convolution {
  DType type = F16;
  int64_t size = 256;
  Extents extents;
  int64_t taps = 0;
  bool circular = false;
  bool gated = false;
  int inner = 0;  ///< 0 leaves it to the compiler
  Strides strides = Strides::Rows;

  HostTensor u = random(type, extents, 1, strides);
  HostTensor k = HostTensor(F32, {extents[1], taps}).randomize(2, -1 / std::sqrt(taps), 1 / std::sqrt(taps));
  HostTensor pregate = random(type, extents, 3, strides);
  HostTensor postgate = random(type, extents, 4, strides);

  // FlashFFTConv's errors in f16 are 7e-4 at 1,024, 1.5e-3 at 4,096 and 5e-3 at 16,384. bf16 has three bits fewer.
  double tolerance() const {
    const double half = size <= 1024 ? 7e-4 : 1.5e-3;
    return type == F32 ? 2e-6 : type == F16 ? half : 8 * half;
  }

  std::vector<Given> with_settings(std::vector<Given> arguments) const {
    arguments.insert(arguments.end(), {arg("N", size), arg("CIRCULAR", circular)});
    if (inner != 0) arguments.emplace_back(arg("INNER", inner));
    return arguments;
  }

  int64_t wrapped(int64_t t) const { return circular ? (t + size) % size : t; }
  double input(At at) const { return u(at) * (gated ? pregate(at) : 1); }
  double ungated(At at) const {
    return sum_over(taps, [&](auto j) { return k(at.j, j) * input({at.i, at.j, wrapped(at.k - j)}); });
  }

  HostTensor forward(const std::string& backend) const {
    HostTensor y(type, extents, strides);
    run_on(backend, "lib:fft_conv",
           with_settings(gated ? std::vector<Given>{u, k, y, pregate, postgate} : std::vector<Given>{u, k, y}));
    return y;
  }

  void expect_forward(const std::string& backend) const {
    const auto expected = [&](At at) { return ungated(at) * (gated ? postgate(at) : 1); };
    EXPECT_LT(relative_error(forward(backend), expected, taps), tolerance()) << size;
  }

  void expect_backward(const std::string& backend) const {
    const HostTensor dy = random(type, extents, 5, strides);
    const HostTensor du(type, extents, strides);
    const HostTensor dk(F32, k.extents());
    const HostTensor dpregate(type, extents, strides);
    const HostTensor dpostgate(type, extents, strides);
    std::vector<Given> arguments = {u, k, dy, du, dk};
    if (gated) arguments.insert(arguments.end(), {pregate, postgate, dpregate, dpostgate});
    run_on(backend, "lib:fft_conv_backward", with_settings(arguments));

    const auto gradient = [&](At at) { return dy(at) * (gated ? postgate(at) : 1); };
    const auto dinput = [&](At at) {
      return sum_over(taps, [&](auto j) { return k(at.j, j) * gradient({at.i, at.j, wrapped(at.k + j)}); });
    };
    const int64_t length = extents[2];
    const auto dtap = [&](At at) {
      return sum_over(extents[0] * length, [&](auto i) {
        return gradient({i / length, at.i, i % length}) * input({i / length, at.i, wrapped(i % length - at.j)});
      });
    };
    EXPECT_LT(relative_error(du, [&](At at) { return dinput(at) * (gated ? pregate(at) : 1); }, taps), tolerance());
    // A tap's sum spans the batch, and the fewest samples can misjudge the error by a factor of two.
    EXPECT_LT(relative_error(dk, dtap, extents[0] * length, 100'000 * extents[0]), tolerance()) << size;
    if (!gated) return;
    EXPECT_LT(relative_error(dpregate, [&](At at) { return dinput(at) * u(at); }, taps), tolerance());
    EXPECT_LT(relative_error(dpostgate, [&](At at) { return ungated(at) * dy(at); }, taps), tolerance());
  }
};

using FftConv = BackendTest;
KILN_ON_EVERY_BACKEND(FftConv);

TEST_P(FftConv, IsCircularIfAsked) {
  Convolution{.size = 1024, .extents = {2, 1, 1024}, .taps = 1024, .circular = true}.expect_forward(GetParam());
}

TEST_P(FftConv, TakesGatesAndOddSizesBothWays) {
  const Convolution convolution{.type = BF16, .size = 512, .extents = {3, 2, 255}, .taps = 201, .gated = true};
  convolution.expect_forward(GetParam());
  convolution.expect_backward(GetParam());
}

TEST_P(FftConv, TakesAnOuterLevel) {
  Convolution{.size = 8192, .extents = {2, 1, 4000}, .taps = 3001, .inner = 1024}.expect_forward(GetParam());
}

TEST(FftSizes, AreAllExactInF32) {
  for (const int64_t size : {16, 128, 2048, 4096, 65536}) {
    for (const int inner : {1024, 4096}) {
      if (inner == 4096 && size <= 1024) continue;
      const Convolution convolution{F32, size, {2, 1, size - 3}, size / 2 + 1, true, false, inner};
      convolution.expect_forward("interpreter");
      if (size <= 2048) convolution.expect_backward("interpreter");
    }
  }
}

TEST(FftSizes, TakeTwoOuterLevelsBackwards) {
  Convolution{F32, 65536, {1, 1, 65536}, 300, true, false, 1024}.expect_backward("interpreter");
}

TEST(FftSizes, FitSmallAndLargeCards) {
  for (const char* backend : {"sm_50", "sm_70", "sm_90a"})
    Convolution{.size = 4096, .extents = {4, 1, 4096}, .taps = 4096, .circular = true}.expect_forward(backend);
  Convolution{
      .size = 2048, .extents = {1, 2, 1001}, .taps = 99, .gated = true, .inner = 1024, .strides = Strides::Padded}
      .expect_backward("sm_80");
}

TEST(FftSizes, RunOnAGpuUpTo4M) {
  if (const auto reason = why_unavailable("gpu")) GTEST_SKIP() << *reason;
  for (const int64_t size : {256, 1024, 4096, 16384, 1 << 17, 1 << 20, 1 << 22}) {
    const int64_t rows = size <= 4096 ? 48 : 2;
    for (const DType type : {F16, BF16}) {
      const Convolution convolution{type, size, {rows, rows * 2 - 3, size / 2}, size / 2};
      convolution.expect_forward("gpu");
      convolution.expect_backward("gpu");
    }
  }
}

std::string bytes_of(const HostTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.buffer().data), tensor.buffer().size};
}

TEST(FftBits, AreTheSameInAThousandRunsOnAGpu) {
  if (const auto reason = why_unavailable("gpu")) GTEST_SKIP() << *reason;
  for (const int64_t size : {1024, 4096, 16384}) {
    const Convolution convolution{.size = size, .extents = {4, 16384 / size, size}, .taps = size, .circular = true};
    const auto forward = [&] { return bytes_of(convolution.forward("gpu")); };
    const auto backward = [&] {
      const HostTensor du(F16, convolution.extents);
      const HostTensor dk(F32, convolution.k.extents());
      run_on("gpu", "lib:fft_conv_backward",
             convolution.with_settings({convolution.u, convolution.k, convolution.pregate, du, dk}));
      return bytes_of(du) + bytes_of(dk);
    };
    for (const auto& pass : std::initializer_list<std::function<std::string()>>{forward, backward}) {
      const std::string first = pass();
      for (int run = 1; run < 1000; ++run) ASSERT_TRUE(pass() == first) << size << ", run " << run;
    }
  }
}

TEST(FftEdges, AnImpulseAtTheEndWrapsOnlyIfAsked) {
  const HostTensor u = HostTensor(F32, {1, 1, 256}).fill([](At at) { return at.k == 255; });
  const HostTensor k = random(F32, {1, 256}, 1);
  const HostTensor y(F32, u.extents());
  run_on("interpreter", "lib:fft_conv", {u, k, y, arg("N", 512)});
  EXPECT_TRUE(matches(y, [&](At at) { return k(0, at.k - 255); }, 1e-6));
  run_on("interpreter", "lib:fft_conv", {u, k, y, arg("N", 256), arg("CIRCULAR", true)});
  EXPECT_TRUE(matches(y, [&](At at) { return k(0, (at.k + 1) % 256); }, 1e-6));
  const auto with_size = [&](int size) {
    return [&, size] { run_on("interpreter", "lib:fft_conv", {u, k, y, arg("N", size)}); };
  };
  EXPECT_THAT(with_size(256), testing::ThrowsMessage<Error>(HasSubstr("would wrap around")));
  EXPECT_THAT(with_size(128), testing::ThrowsMessage<Error>(HasSubstr("no longer than N")));
  EXPECT_THAT(with_size(768), testing::ThrowsMessage<Error>(HasSubstr("power of 2")));
}

TEST(FftEdges, NeitherAToneNorFaintNoiseLeavesTheRangeOfF16) {
  Convolution convolution{.size = 4096, .extents = {2, 1, 4096}, .taps = 4096, .circular = true};
  convolution.u.randomize(1, -0.01, 0.01);
  convolution.expect_forward("interpreter");
  convolution.u.randomize(1, 0, 1);
  convolution.k.randomize(2, 0, 1);
  convolution.expect_forward("interpreter");
}

TEST_P(FftConv, KeepsTheRowsOfTheBatchApart) {
  for (const int64_t size : {64, 2048}) {
    Convolution convolution{.type = BF16, .size = size, .extents = {3, 1, size / 2}, .taps = 9, .inner = 1024};
    const HostTensor plain = random(BF16, convolution.extents, 1);
    const auto with_neighbours_times = [&](double factor) {
      convolution.u.fill([&](At at) { return plain(at) * (at.i == 1 ? 1 : factor); });
      return convolution.forward(GetParam()).view_of({size / 2}, {1}, size / 2).values();
    };
    const std::vector<double> alone = with_neighbours_times(0);
    for (const double factor : {1000.0, kNan, kInfinity}) EXPECT_EQ(with_neighbours_times(factor), alone) << factor;
  }
}

// A row that is left out of the loss may hold anything.
TEST(FftEdges, ALargeRowWithNoGradientAddsNothing) {
  for (const int64_t size : {64, 2048}) {
    const Extents extents = {2, 1, size};
    const HostTensor u = random(BF16, extents, 1);
    const HostTensor dy = random(BF16, extents, 2);
    const HostTensor k = random(F32, {1, size}, 3);
    const auto gradients = [&](double factor) {
      const HostTensor du(BF16, extents);
      const HostTensor dk(F32, k.extents());
      run_on("interpreter", "lib:fft_conv_backward",
             {HostTensor(BF16, extents).fill([&](At at) { return u(at) * (at.i == 0 ? 1 : factor); }), k,
              HostTensor(BF16, extents).fill([&](At at) { return at.i == 0 ? dy(at) : 0; }), du, dk, arg("N", size),
              arg("CIRCULAR", true), arg("INNER", 1024)});
      EXPECT_TRUE(matches(du.view_of({size}, {1}, size), [](At) { return 0; }));
      return dk.values();
    };
    EXPECT_EQ(gradients(1e6), gradients(0));
  }
}

// Like the plain loop, these sums touch only the terms that exist.
void expect_direct_sums(const std::string& backend, const Convolution& c, const HostTensor& dy, double tolerance) {
  const int64_t length = c.extents[2];
  const auto term = [&](double tap, const Rule& signal, At at) { return c.u.contains(at) ? tap * signal(at) : 0; };
  const Rule input = [&](At at) { return c.input(at); };
  const Rule gradient = [&](At at) { return dy(at) * c.postgate(at); };
  const auto filtered = [&](const Rule& signal, At at, int direction) {
    return sum_over(c.taps,
                    [&](auto j) { return term(c.k(at.j, j), signal, {at.i, at.j, c.wrapped(at.k + direction * j)}); });
  };
  const auto dtap = [&](At at) {
    return sum_over(c.extents[0] * length, [&](auto i) {
      return term(input({i / length, at.i, i % length}), gradient, {i / length, at.i, c.wrapped(i % length + at.j)});
    });
  };
  EXPECT_TRUE(matches(c.forward(backend), [&](At at) { return filtered(input, at, -1) * c.postgate(at); }, tolerance));
  const HostTensor du(c.type, c.extents);
  const HostTensor dk(F32, c.k.extents());
  const HostTensor dpregate(c.type, c.extents);
  const HostTensor dpostgate(c.type, c.extents);
  run_on(backend, "lib:fft_conv_backward",
         c.with_settings({c.u, c.k, dy, du, dk, c.pregate, c.postgate, dpregate, dpostgate}));
  EXPECT_TRUE(matches(du, [&](At at) { return filtered(gradient, at, 1) * c.pregate(at); }, tolerance));
  EXPECT_TRUE(matches(dk, dtap, tolerance));
  EXPECT_TRUE(matches(dpregate, [&](At at) { return filtered(gradient, at, 1) * c.u(at); }, tolerance));
  EXPECT_TRUE(matches(dpostgate, [&](At at) { return filtered(input, at, -1) * dy(at); }, tolerance));
}

TEST(FftEdges, ANanReachesOnlyTheStepsThatItBelongsTo) {
  for (const auto& [backend, size] : {std::pair{"sm_80", 16}, {"interpreter", 256}, {"interpreter", 2048}}) {
    const bool circular = size == 256;
    const int64_t length = circular ? size : size * 5 / 8;
    const Convolution convolution{F32, size, {2, 3, length}, 7, circular, true, 1024};
    const HostTensor dy = random(F32, convolution.extents, 5);
    convolution.u.set_bits({0, 0, length - 2}, from_double(F32, kNan));
    dy.set_bits({1, 1, 1}, from_double(F32, kNan));
    convolution.k.set_bits({2, 5}, from_double(F32, kNan));
    expect_direct_sums(backend, convolution, dy, 2e-5);
  }
}

TEST(FftEdges, ValuesBetweenLevelsMayPassTheRangeOfF16) {
  for (const auto& [backend, size] : {std::pair{"sm_90a", 256}, {"interpreter", 2048}}) {
    Convolution convolution{F16, size, {1, 1, size - 9}, 5, false, true, 1024};
    convolution.u.randomize(1, 30000, 60000);
    convolution.k.randomize(2, 0, 0.02);
    convolution.pregate.randomize(3, 1, 2);
    convolution.postgate.randomize(4, 0.5, 1);
    expect_direct_sums(backend, convolution, HostTensor(F16, convolution.extents).randomize(5, 0.5, 1), 4e-3);
  }
}

using DepthwiseConv = BackendTest;
KILN_ON_EVERY_BACKEND(DepthwiseConv);

TEST_P(DepthwiseConv, IsCentredBothWays) {
  for (const auto& [width, strides] : {std::pair{3, Strides::Rows}, {5, Strides::Columns}}) {
    const Extents extents = {2, 3, 301};
    const HostTensor x = random(F16, extents, 1, strides);
    const HostTensor dy = random(F16, extents, 2, strides);
    const HostTensor weight = random(F32, {3, width}, 3);
    const HostTensor bias = random(F32, {3}, 4);
    const HostTensor y(F16, extents, strides);
    const HostTensor dx(F16, extents, strides);
    const HostTensor dweight(F32, {3, width});
    const HostTensor dbias(F32, {3});
    run("lib:depthwise_conv1d", {x, weight, y, bias});
    run("lib:depthwise_conv1d_backward", {x, weight, dy, dx, dweight, dbias});

    const int64_t taps = width;
    const auto filtered = [&](const HostTensor& source, At at, int direction) {
      return sum_over(taps,
                      [&](auto k) { return weight(at.j, k) * source(at.i, at.j, at.k + direction * (k - taps / 2)); });
    };
    const auto dtap = [&](At at) {
      return sum_over(602, [&](auto i) { return dy(i % 2, at.i, i / 2) * x(i % 2, at.i, i / 2 + at.j - taps / 2); });
    };
    EXPECT_TRUE(matches(y, [&](At at) { return bias(at.j) + filtered(x, at, 1); }, 0x1p-11));
    EXPECT_TRUE(matches(dx, [&](At at) { return filtered(dy, at, -1); }, 0x1p-11));
    EXPECT_TRUE(matches(dweight, dtap, 1e-5));
    EXPECT_TRUE(
        matches(dbias, [&](At at) { return sum_over(602, [&](auto i) { return dy(i % 2, at.i, i / 2); }); }, 1e-5));
  }
}

}  // namespace
}  // namespace kiln::test
