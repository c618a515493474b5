// The library's products and scans, on every back end, against sums worked out here.

#include <cmath>

#include "tests/gpu/every_gpu.h"

namespace kiln::test {
namespace {

using Library = BackendTest;
KILN_ON_EVERY_BACKEND(Library);

HostTensor integers(DType type, const Extents& extents, std::uint64_t seed) {
  return small_integers(HostTensor(type, extents), seed);
}

double sum_over(std::int64_t count, const std::function<double(std::int64_t)>& term) {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

TEST_P(Library, GemmSumsInTheTypeThatItsOperandsNeed) {
  for (const auto& [type, output] :
       {std::pair{DType::I8, DType::I32}, {DType::F8E4M3, DType::F16}, {DType::F64, DType::F64}}) {
    const HostTensor a = integers(type, {70, 48}, 1);
    const HostTensor b = integers(type, {48, 32}, 2);
    const HostTensor c(output, {70, 32});
    run("lib:gemm", {a, b, c});
    EXPECT_TRUE(matches(c, [&](At at) { return sum_over(48, [&](auto k) { return a(at.i, k) * b(k, at.j); }); }))
        << name_of(type);
  }
}

TEST_P(Library, BatchedGemm) {
  const HostTensor a = integers(DType::F16, {3, 70, 40}, 1);
  const HostTensor b = integers(DType::F16, {3, 40, 24}, 2);
  const HostTensor c(DType::F16, {3, 70, 24});
  run("lib:batched_gemm", {a, b, c});
  EXPECT_TRUE(
      matches(c, [&](At at) { return sum_over(40, [&](auto k) { return a(at.i, at.j, k) * b(at.i, k, at.k); }); }));
}

TEST_P(Library, GroupedGemmTakesEmptyAndUnevenGroups) {
  const HostTensor a = integers(DType::F16, {300, 40}, 1);
  const HostTensor b = integers(DType::F16, {5, 40, 24}, 2);
  const HostTensor offsets = HostTensor(DType::I32, {6}).fill({0, 1, 1, 131, 290, 300});
  const HostTensor c(DType::F16, {300, 24});
  run("lib:grouped_gemm", {a, b, offsets, c});
  EXPECT_TRUE(matches(c, [&](At at) {
    int group = 0;
    while (offsets(group + 1) <= static_cast<double>(at.i)) ++group;
    return sum_over(40, [&](auto k) { return a(at.i, k) * b(group, k, at.j); });
  }));
}

TEST_P(Library, LinearScalesAddsAndActivates) {
  const HostTensor x = integers(DType::I8, {70, 48}, 1);
  const HostTensor w = integers(DType::I8, {40, 48}, 2);
  const HostTensor bias = HostTensor(DType::F32, {40}).randomize(3);
  const HostTensor x_scale = HostTensor(DType::F32, {70}).randomize(4);
  const HostTensor w_scale = HostTensor(DType::F32, {40}).randomize(5);
  const HostTensor y(DType::F32, {70, 40});
  run("lib:linear", {x, w, y, bias, x_scale, w_scale, arg("ACTIVATION", 2)});
  const auto expected = [&](At at) {
    const double z =
        sum_over(48, [&](auto k) { return x(at.i, k) * w(at.j, k); }) * x_scale(at.i) * w_scale(at.j) + bias(at.j);
    return z * std::erfc(-z / std::sqrt(2.0)) / 2;
  };
  EXPECT_TRUE(matches(y, expected, 1e-5));
}

TEST_P(Library, QuantizedGemmUnpacksFourAndEightBits) {
  for (const auto& form : {std::pair{DType::F16, 4}, {DType::BF16, 4}, {DType::F32, 4}, {DType::F16, 8}}) {
    const DType type = form.first;
    const int bits = form.second;
    const HostTensor x = integers(type, {5, 288}, 1);
    const HostTensor w = integers(DType::U8, {72, 288 * bits / 8}, 2);
    const HostTensor scales = integers(type, {3, 72}, 3);
    const HostTensor y(type, {5, 72});
    const HostTensor overlapped(type, {5, 72});
    run("lib:quantized_gemm", {x, w, scales, y, arg("BITS", bits)});
    run("lib:quantized_gemm",
        {x, w, scales, overlapped, arg("BITS", bits), arg("GROUPS", type == DType::BF16 ? 4 : 2)});
    const auto weight = [&](std::int64_t n, std::int64_t k) {
      const int field = static_cast<int>(w(n, k * bits / 8)) >> (k * bits % 8) & ((1 << bits) - 1);
      return (field >> (bits - 1) != 0 ? field - (1 << bits) : field) * scales(k / 128, n);
    };
    EXPECT_TRUE(matches(y,
                        [&](At at) {
                          return to_double(
                              type,
                              from_double(type, sum_over(288, [&](auto k) { return x(at.i, k) * weight(at.j, k); })));
                        }))
        << bits << " bits in " << name_of(type);
    EXPECT_TRUE(matches(overlapped, y.values())) << bits << " bits in " << name_of(type);
  }
}

TEST_P(Library, ScansWithAnOperatorTakeManyShortRowsAndColumns) {
  for (const Strides strides : {Strides::Aligned, Strides::Columns}) {
    const HostTensor x = small_integers(HostTensor(DType::F32, {70, 90}, strides), 1);
    const auto is_start = [](At at) { return at.j % 40 == at.i % 7; };
    const HostTensor starts = HostTensor(DType::Bool, {70, 90}, strides).fill(is_start);
    const HostTensor kept = HostTensor(DType::F32, {70, 90}, strides).fill([&](At at) { return !is_start(at); });
    const HostTensor y(DType::F32, {70, 90}, strides);
    const HostTensor h(DType::F32, {70, 90}, strides);
    run("lib:segmented_cumsum", {x, starts, y, arg("BR", 32)});
    run("lib:recurrence", {kept, x, h, arg("BR", 32)});
    std::vector<double> sums;
    for (std::int64_t i = 0; i < x.count(); ++i) {
      const At at = x.position(i);
      sums.push_back(x(at) + (at.j == 0 || is_start(at) ? 0 : sums.back()));
    }
    EXPECT_TRUE(matches(y, sums));
    EXPECT_TRUE(matches(h, sums));
  }
}

TEST_P(Library, CumsumRunsBackwardsAndDownColumns) {
  const HostTensor x = small_integers(HostTensor(DType::F32, {140, 200}, Strides::Columns), 1);
  const HostTensor y(DType::F32, {140, 200}, Strides::Columns);
  run("lib:cumsum", {x, y, arg("REVERSE", true)});
  EXPECT_TRUE(matches(y, [&](At at) { return sum_over(200 - at.j, [&](auto i) { return x(at.i, at.j + i); }); }));
}

TEST_P(Library, SegmentedCumsumBeginsAgainAtEachStart) {
  const HostTensor x = integers(DType::F32, {2, 3000}, 1);
  const HostTensor starts = HostTensor(DType::Bool, {2, 3000}).fill([](At at) { return at.j % 1100 == 7 * at.i + 3; });
  const HostTensor y(DType::F32, {2, 3000});
  run("lib:segmented_cumsum", {x, starts, y, arg("BL", 256)});
  std::vector<double> sums;
  for (std::int64_t i = 0; i < x.count(); ++i) {
    const At at = x.position(i);
    sums.push_back(x(at) + (at.j == 0 || starts(at) != 0 ? 0 : sums.back()));
  }
  EXPECT_TRUE(matches(y, sums));
}

}  // namespace
}  // namespace kiln::test
