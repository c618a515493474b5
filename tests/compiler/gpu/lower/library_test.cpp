// The library's products and scans, on every back end, against sums worked out here.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <tuple>

#include "tests/compiler/gpu/lower/every_gpu.h"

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

TEST_P(Library, GroupedGemmKeepsANanInItsGroup) {
  const HostTensor a = integers(DType::F16, {30, 40}, 1);
  const HostTensor b = integers(DType::F16, {3, 40, 24}, 2);
  const HostTensor offsets = HostTensor(DType::I32, {4}).fill({0, 10, 20, 30});
  const HostTensor c(DType::F16, {30, 24});
  const HostTensor db(DType::F32, b.extents());
  for (const At at : {At{10, 3}, At{19, 7}})
    a.set_bits(at, from_double(DType::F16, std::numeric_limits<double>::quiet_NaN()));
  run("lib:grouped_gemm", {a, b, offsets, c});
  EXPECT_TRUE(
      matches(c, [&](At at) { return sum_over(40, [&](auto k) { return a(at.i, k) * b(at.i / 10, k, at.j); }); }));
  run("lib:grouped_gemm_backward", {a, c, offsets, db});
  EXPECT_TRUE(matches(db, [&](At at) {
    return sum_over(10, [&](auto m) { return a(10 * at.i + m, at.j) * c(10 * at.i + m, at.k); });
  }));
}

TEST_P(Library, GroupedGemmRefusesOffsetsThatFallOrPassTheEnd) {
  const HostTensor a = integers(DType::F16, {4, 8}, 1);
  const HostTensor b = integers(DType::F16, {3, 8, 8}, 2);
  for (const bool is_backward : {false, true}) {
    for (const std::vector<double>& ends : {std::vector<double>{0, 3, 1, 2}, {-2e9, 1, 2, 4}, {0, 1, 2, 2e9}}) {
      const HostTensor offsets = HostTensor(DType::I32, {4}).fill(ends);
      EXPECT_THAT(is_backward ? refusal("lib:grouped_gemm_backward", {a, a, offsets, b})
                              : refusal("lib:grouped_gemm", {a, b, offsets, HostTensor(DType::F16, a.extents())}),
                  testing::HasSubstr("never fall"));
    }
  }
}

TEST_P(Library, LinearKeepsEveryBitOfAnI32) {
  const HostTensor x = HostTensor(DType::I8, {3, 1501}).randomize(1, 120, 127);
  const HostTensor bias = HostTensor(DType::F32, {3}).fill({0.75, -0.25, 3});
  const HostTensor y(DType::I32, {3, 3});
  const auto product = [&](At at) { return sum_over(1501, [&](auto k) { return x(at.i, k) * x(at.j, k); }); };
  run("lib:linear", {x, x, y});
  EXPECT_TRUE(matches(y, product));
  run("lib:linear", {x, x, y, bias});
  EXPECT_TRUE(matches(y, [&](At at) { return std::round(product(at) + bias(at.j)); }));
}

TEST_P(Library, LinearKeepsTheAccuracyOfF64) {
  const HostTensor x = HostTensor(DType::F64, {5, 9}).randomize(1);
  const HostTensor bias = HostTensor(DType::F64, {5}).randomize(2);
  const HostTensor y(DType::F64, {5, 5});
  run("lib:linear", {x, x, y, bias, arg("ACTIVATION", 2)});
  const auto expected = [&](At at) {
    const double z = sum_over(9, [&](auto k) { return x(at.i, k) * x(at.j, k); }) + bias(at.j);
    return z * std::erfc(-z / std::sqrt(2.0)) / 2;
  };
  EXPECT_TRUE(matches(y, expected, 1e-14));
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

double quantized_product(const HostTensor& x, const HostTensor& w, const HostTensor& scales, int bits, int group,
                         At at) {
  return sum_over(x.extents()[1], [&](auto k) {
    const int field = static_cast<int>(w(at.j, k * bits / 8)) >> (k * bits % 8) & ((1 << bits) - 1);
    return x(at.i, k) * (field >> (bits - 1) != 0 ? field - (1 << bits) : field) * scales(k / group, at.j);
  });
}

TEST_P(Library, QuantizedGemmTakesAnyGroupAndFloatType) {
  for (const auto& form :
       {std::tuple{DType::BF16, 4, 4096, 4096}, {DType::F8E4M3, 8, 200, 450}, {DType::F64, 4, 30, 64}}) {
    const DType type = std::get<0>(form);
    const int bits = std::get<1>(form);
    const int group = std::get<2>(form);
    const int depth = std::get<3>(form);
    const HostTensor x = type == DType::F64 ? HostTensor(type, {2, depth}).randomize(1) : integers(type, {2, depth}, 1);
    const HostTensor w = integers(DType::U8, {5, depth * bits / 8}, 2);
    const HostTensor scales = integers(type, {(depth + group - 1) / group, 5}, 3);
    const HostTensor y(type == DType::F64 ? type : DType::F32, {2, 5});
    run("lib:quantized_gemm", {x, w, scales, y, arg("BITS", bits), arg("GROUP", group)});
    EXPECT_TRUE(matches(y, [&](At at) { return quantized_product(x, w, scales, bits, group, at); }, 1e-13)) << group;
  }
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
    const auto expected = [&](At at) {
      return to_double(type, from_double(type, quantized_product(x, w, scales, bits, 128, at)));
    };
    EXPECT_TRUE(matches(y, expected)) << bits << " bits in " << name_of(type);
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
