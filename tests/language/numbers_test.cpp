// Arithmetic and conversions. The expected values never come from Kiln's own arithmetic.

#include <bit>
#include <numbers>
#include <utility>

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Numbers = BackendTest;
KILN_ON_EVERY_BACKEND(Numbers);

template <typename Result, typename Operand = Result>
using Cases = std::vector<std::pair<std::string, Result (*)(Operand, Operand)>>;

// Row n of `y` takes expression n of the tiles `a` and `b`.
template <typename Table>
std::string kernel_of(const Table& cases) {
  std::string rows;
  for (std::size_t n = 0; n < cases.size(); ++n) rows += fmt::format("y[{}, i] = {}\n", n, cases[n].first);
  return fmt::format(R"(kernel k<T, U>(x: T[2, N], out y: U[R, N]) {{
    parallel i in tiles(N, 64) {{
      let (a, b) = (x[0, i], x[1, i])
      {}
    }}
  }})",
                     rows);
}

HostTensor row_of(const HostTensor& y, std::size_t row) {
  return y.view_of({y.extents()[1]}, {1}, static_cast<Int>(row) * y.extents()[1]);
}

// Every pair of the values.
HostTensor pairs_of(DType type, const Values& values) {
  const Int count = std::ssize(values);
  return HostTensor(type, {2, count * count}).fill([&](At at) {
    return values[at.i == 0 ? at.j / count : at.j % count];
  });
}

template <typename T>
Bits floor_quotient(T a, T b) {
  if (b == 0) return 0;
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) return 0 - static_cast<Bits>(a);
  return static_cast<Bits>(a / b) - (a % b != 0 && std::cmp_less(a, 0) != std::cmp_less(b, 0) ? 1 : 0);
}

template <typename T>
Bits floor_remainder(T a, T b) {
  return b == 0 ? 0 : static_cast<Bits>(a) - floor_quotient(a, b) * static_cast<Bits>(b);
}

template <typename T>
void check_integers(const std::string& backend) {
  static constexpr Bits kShiftMask = 8 * sizeof(T) - 1;
  const Cases<Bits, T> cases = {
      {"a + b", [](T a, T b) { return Bits(a) + Bits(b); }},
      {"a - b", [](T a, T b) { return Bits(a) - Bits(b); }},
      {"a * b", [](T a, T b) { return Bits(a) * Bits(b); }},
      {"a / b", floor_quotient<T>},
      {"a % b", floor_remainder<T>},
      {"cdiv(a, b)", [](T a, T b) { return floor_quotient(a, b) + (floor_remainder(a, b) != 0 ? 1 : 0); }},
      {"a / 8 + a % 8 + a / 7 * (a % 7)",
       [](T a, T) {
         return floor_quotient<T>(a, 8) + floor_remainder<T>(a, 8) + floor_quotient<T>(a, 7) * floor_remainder<T>(a, 7);
       }},
      {"((a >> 62) & 255) + where(a < 0, a - a + 7, 0)",
       [](T a, T) { return Bits((a >> (62 & kShiftMask)) & 255) + (std::cmp_less(a, 0) ? 7 : 0); }},
      {"-a", [](T a, T) { return 0 - Bits(a); }},
      {"abs(a)", [](T a, T) { return std::cmp_less(a, 0) ? 0 - Bits(a) : Bits(a); }},
      {"min(a, b)", [](T a, T b) { return Bits(std::min(a, b)); }},
      {"max(a, b)", [](T a, T b) { return Bits(std::max(a, b)); }},
      {"a << b", [](T a, T b) { return Bits(a) << (Bits(b) & kShiftMask); }},
      {"a >> b", [](T a, T b) { return Bits(a >> (Bits(b) & kShiftMask)); }},
      {"a & ~b | b ^ 5", [](T a, T b) { return (Bits(a) & ~Bits(b)) | (Bits(b) ^ 5); }},
      {"fma(a, b, 3)", [](T a, T b) { return Bits(a) * Bits(b) + 3; }},
      {"(a < b) + 2 * (a <= b) + 4 * (a > b) + 8 * (a >= b) + 16 * (a == b) + 32 * (a != b)",
       [](T a, T b) -> Bits { return a < b   ? 35
                                     : a > b ? 44
                                             : 26; }},
      {"where(a > 2 && !(b > 2) || a == b, a, b)", [](T a, T b) { return Bits((a > 2 && b <= 2) || a == b ? a : b); }},
  };
  const HostTensor x =
      pairs_of(kDTypeOf<T>, {0, 1, 2, 3, 5, 31, 32, 65, -1, -2, -36, 1e9, 3e9, -1e17, 1e19, 1e30, -1e30});
  const HostTensor y(kDTypeOf<T>, {std::ssize(cases), x.extents()[1]});
  run_on(backend, kernel_of(cases), {x, y});
  for (std::size_t n = 0; n < cases.size(); ++n) {
    const auto expected = [&](At at) { return cases[n].second(T(x.bits({0, at.i})), T(x.bits({1, at.i}))); };
    EXPECT_TRUE(matches_bits(row_of(y, n), expected)) << cases[n].first;
  }
}

TEST_P(Numbers, I32) { check_integers<std::int32_t>(GetParam()); }
TEST_P(Numbers, U32) { check_integers<std::uint32_t>(GetParam()); }
TEST_P(Numbers, I64) { check_integers<std::int64_t>(GetParam()); }
TEST_P(Numbers, U64) { check_integers<std::uint64_t>(GetParam()); }

void check_floats(const std::string& backend, const Cases<double>& cases, const HostTensor& x, double tolerance) {
  const HostTensor y(x.type(), {std::ssize(cases), x.extents()[1]});
  run_on(backend, kernel_of(cases), {x, y});
  for (std::size_t n = 0; n < cases.size(); ++n) {
    const auto expected = [&](At at) { return cases[n].second(x(0, at.i), x(1, at.i)); };
    EXPECT_TRUE(matches(row_of(y, n), expected, tolerance)) << cases[n].first << " in " << name_of(x.type());
  }
}

TEST_P(Numbers, FloatsWithInfinitiesAndNaN) {
  const Cases<double> cases = {
      {"a + b", [](double a, double b) { return a + b; }},
      {"a - b", [](double a, double b) { return a - b; }},
      {"-a * abs(b)", [](double a, double b) { return -a * std::abs(b); }},
      {"fma(a, b, 0.5)", [](double a, double b) { return a * b + 0.5; }},
      {"min(a, b)", [](double a, double b) { return std::isunordered(a, b) ? kNan : std::min(a, b); }},
      {"max(a, b)", [](double a, double b) { return std::isunordered(a, b) ? kNan : std::max(a, b); }},
      {"floor(a)", [](double a, double) { return std::floor(a); }},
      {"ceil(a)", [](double a, double) { return std::ceil(a); }},
      {"round(a)", [](double a, double) { return std::nearbyint(a); }},
      {"(a < b) + 2 * (a <= b) + 4 * (a > b) + 8 * (a >= b) + 16 * (a == b) + 32 * (a != b)",
       [](double a, double b) {
         return a < b ? 35.0 : a > b ? 44 : a == b ? 26 : 32;
       }},
  };
  for (const DType type : {F32, F64}) {
    check_floats(GetParam(), cases, pairs_of(type, {0, 0.5, 1.5, 2.5, -0.5, -3.5, -2.25, 7, kInf, -kInf, kNan}), 0);
  }
}

TEST_P(Numbers, FloatDivisionAndRemainder) {
  const Cases<double> cases = {
      {"a / b", [](double a, double b) { return a / b; }},
      {"fast_div(a, b)", [](double a, double b) { return a / b; }},
      {"a % b", [](double a, double b) { return a - b * std::floor(a / b); }},
  };
  for (const DType type : {F32, F64})
    check_floats(GetParam(), cases, pairs_of(type, {0.5, 2, -4, 7.25, -9.75}), type == F32 ? 5e-7 : 1e-15);
}

const Cases<double> kFunctions = {
    {"exp(a)", [](double a, double) { return std::exp(a); }},
    {"exp2(a)", [](double a, double) { return std::exp2(a); }},
    {"log(b)", [](double, double b) { return std::log(b); }},
    {"log2(b)", [](double, double b) { return std::log2(b); }},
    {"log1p(b)", [](double, double b) { return std::log1p(b); }},
    {"sqrt(b)", [](double, double b) { return std::sqrt(b); }},
    {"rsqrt(b)", [](double, double b) { return 1 / std::sqrt(b); }},
    {"sin(a)", [](double a, double) { return std::sin(a); }},
    {"cos(a * pi)", [](double a, double) { return std::cos(a * std::numbers::pi); }},
    {"tanh(a)", [](double a, double) { return std::tanh(a); }},
    {"erf(a)", [](double a, double) { return std::erf(a); }},
    {"sigmoid(a)", [](double a, double) { return 1 / (1 + std::exp(-a)); }},
    {"silu(a)", [](double a, double) { return a / (1 + std::exp(-a)); }},
    {"softplus(a)", [](double a, double) { return std::log1p(std::exp(a)); }},
};

HostTensor function_inputs(DType type) {
  const HostTensor noise = HostTensor(type, {2, 300}).randomize(1, -6, 6);
  return HostTensor(type, {2, 300}).fill([&](At at) { return at.i == 0 ? noise(at) : std::exp(noise(at)); });
}

TEST_P(Numbers, FunctionsInF32) { check_floats(GetParam(), kFunctions, function_inputs(F32), 4e-6); }
TEST_P(Numbers, FunctionsInF64) { check_floats(GetParam(), kFunctions, function_inputs(F64), 1e-14); }

TEST_P(Numbers, FunctionsFarFromZero) {
  const Cases<double> cases = {
      {"exp(min(a, 0))", [](double a, double) { return std::exp(std::min(a, 0.0)); }},
      {"tanh(a)", [](double a, double) { return std::tanh(a); }},
      {"erf(a)", [](double a, double) { return std::erf(a); }},
      {"sigmoid(a)", [](double a, double) { return a > 0 ? 1.0 : 0.0; }},
      {"softplus(a)", [](double a, double) { return std::max(a, 0.0); }},
      {"log(max(a, 0))", [](double a, double) { return std::log(std::max(a, 0.0)); }},
  };
  check_floats(GetParam(), cases, pairs_of(F32, {-kInf, -1e30, -200, 200, 1e30, kInf}), 4e-6);
}

// The compiler moves exp's own constant onto the factor that is repeated, which here is each of the two in turn.
TEST_P(Numbers, ExpOfAProductHoldsForHugeAndTinyFactors) {
  const HostTensor x =
      list(F32, {0, 1, -0.5, 3.4e38, -3.4e38, 2.5e38, 1.2e-38, -2e-38, 0x1p-149, -0x1p-149, kInf, -kInf, kNan});
  const HostTensor y(F32, {3, x.count(), x.count()});
  run(R"(kernel k(x: f32[13], out y: f32[3, 13, 13]) {
    parallel _ in 0..1 {
      y[0, :, :] = exp(x[:][:, None] * x[:])
      y[1, :, :] = exp(x[:] * x[:][:, None])
      y[2, :, :] = exp(x[:] * -3.4e38)
    }
  })",
      {x, y});
  const auto expected = [&](At at) { return static_cast<float>(std::exp(x(at.k) * x(at.i == 2 ? 4 : at.j))); };
  EXPECT_TRUE(matches(y, expected, 2e-6));
}

TEST_P(Numbers, ExpOfAProductIsAccurateOverItsWholeRange) {
  const HostTensor x = HostTensor(F32, {4000}).fill([](At at) { return -174.6 + real(at.i) * 0.088; });
  const HostTensor y(F32, x.extents());
  run("kernel k(x: f32[N], out y: f32[N], s: f32) { parallel i in tiles(N, 512) { y[i] = exp(x[i] * s) } }",
      {x, y, 0.5});
  for (Int i = 0; i < x.count(); ++i)
    ASSERT_NEAR(y(i) / std::exp(x(i) / 2), 1, 0x1p-21 + 0x1p-23 * std::abs(x(i) / 2)) << x(i);
}

TEST_P(Numbers, SoftplusAndLog1pStayAccurateNearZero) {
  const HostTensor x = list(F32, {-30, -20, -12, -7, -3});
  const HostTensor y(F32, {2, 5});
  run(R"(kernel k(x: f32[5], out y: f32[2, 5]) {
    parallel _ in 0..1 { y[0, :] = softplus(x[:]) / exp(x[:]); y[1, :] = log1p(exp(x[:])) / exp(x[:]) }
  })",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) { return std::log1p(std::exp(x(at.j))) / std::exp(x(at.j)); }, 4e-6));
}

Values converted(const std::string& backend, DType from, DType to, const Values& values) {
  const HostTensor y(to, {std::ssize(values)});
  run_on(backend, "kernel k<T, U>(x: T[N], out y: U[N]) { parallel i in tiles(N, 8) { y[i] = U(x[i]) } }",
         {list(from, values), y});
  return y.values();
}

TEST_P(Numbers, FloatsRoundToNearestEven) {
  EXPECT_EQ(converted(GetParam(), F32, F16, {2049, 2051, 2049.5, 65519, 65520, -1e9, 0x1p-24, 0x1p-25}),
            (Values{2048, 2052, 2050, 65504, kInf, -kInf, 0x1p-24, 0}));
  EXPECT_EQ(converted(GetParam(), F32, BF16, {257, 259, 257.5, -kInf}), (Values{256, 260, 258, -kInf}));
  EXPECT_EQ(converted(GetParam(), F64, F32, {16777217, 16777219, 1e300}), (Values{16777216, 16777220, kInf}));
  EXPECT_EQ(converted(GetParam(), I64, F32, {16777217, -16777219}), (Values{16777216, -16777220}));
  EXPECT_EQ(converted(GetParam(), U32, F64, {4294967295}), Values{4294967295});
}

TEST_P(Numbers, F8Saturates) {
  EXPECT_EQ(converted(GetParam(), F32, F8E4M3, {17, 19, 448, 1000, -kInf, 0x1p-9, 0x1p-10}),
            (Values{16, 20, 448, 448, -448, 0x1p-9, 0}));
  EXPECT_EQ(converted(GetParam(), F32, F8E5M2, {9, 11, 1e6, -kInf, 0x1p-16}), (Values{8, 12, 57344, -57344, 0x1p-16}));
}

TEST_P(Numbers, NaNSurvivesEveryFloatType) {
  for (const DType type : {F8E4M3, F8E5M2, F16, BF16}) {
    EXPECT_TRUE(std::isnan(converted(GetParam(), F32, type, {kNan})[0])) << name_of(type);
    EXPECT_TRUE(matches(list(F32, converted(GetParam(), type, F32, {kNan, -1.5, 0x1p-8})), Values{kNan, -1.5, 0x1p-8}));
  }
}

TEST_P(Numbers, FloatToIntegerTruncatesAndSaturates) {
  const Values values = {2.9, -2.9, 300, -1e10, 1e10, kInf, kNan};
  EXPECT_EQ(converted(GetParam(), F32, I32, values), (Values{2, -2, 300, -0x1p31, 0x1p31 - 1, 0x1p31 - 1, 0}));
  EXPECT_EQ(converted(GetParam(), F32, U8, values), (Values{2, 0, 255, 0, 255, 255, 0}));
  EXPECT_EQ(converted(GetParam(), F64, I16, values), (Values{2, -2, 300, -32768, 32767, 32767, 0}));
  EXPECT_EQ(converted(GetParam(), F32, I64, values), (Values{2, -2, 300, -1e10, 1e10, 0x1p63, 0}));
  EXPECT_EQ(converted(GetParam(), F64, U32, values), (Values{2, 0, 300, 0, 0x1p32 - 1, 0x1p32 - 1, 0}));
}

TEST_P(Numbers, IntegersWrapAndBoolsAreZeroOrOne) {
  EXPECT_EQ(converted(GetParam(), I32, I8, {200, -129, 5}), (Values{-56, 127, 5}));
  EXPECT_EQ(converted(GetParam(), I8, U16, {-1, 7}), (Values{65535, 7}));
  EXPECT_EQ(converted(GetParam(), U8, I64, {200}), Values{200});
  EXPECT_EQ(converted(GetParam(), I32, Bool, {0, 256, -1}), (Values{0, 1, 1}));
  EXPECT_EQ(converted(GetParam(), Bool, F16, {0, 1}), (Values{0, 1}));
}

TEST_P(Numbers, OperandsAreWidenedAndPromoted) {
  const HostTensor y(F64, {10});
  run(R"(kernel k(small: u8[1], half: f16[1], big: i32[1], wide: u32[1], out y: f64[10]) {
    parallel i in 0..1 {
      y[0] = small[i] + small[i]
      y[1] = -small[i]
      y[2] = half[i] + 1
      y[3] = big[i] + 1
      y[4] = big[i] + i + 1
      y[5] = big[i] * 0.5
      y[6] = wide[i] + 1
      y[7] = f64(small[i]) * 0.1
      y[8] = wide[i] & ~0xF
      var v = small[i]
      v += 100
      y[9] = v
    }
  })",
      {list(U8, {200}), list(F16, {2048}), list(I32, {0x1p31 - 1}), list(U32, {0x1p32 - 1}), y});
  EXPECT_TRUE(matches(y, Values{400, -200, 2049, -0x1p31, 0x1p31, 0x1p30, 0, 200 * 0.1, 0x1p32 - 16, 300}));
}

TEST_P(Numbers, DivisionHasOneRuleWhereverItIsWorkedOut) {
  const HostTensor y(I64, {3, 4});
  run(R"(fn put(y, row, a, b) { y[row, 0] = a / 2; y[row, 1] = a % 4; y[row, 2] = cdiv(b, 5); y[row, 3] = b / (a + 1) }
  kernel k(x: i64[2], a: i64, b: i64, out y: i64[3, 4]) {
    parallel _ in 0..1 { put(y, 0, -1, -36); put(y, 1, a, b); put(y, 2, x[0], x[1]) }
  })",
      {list(I64, {-1, -36}), -1, -36, y});
  EXPECT_TRUE(matches(y, [](At at) { return Values{-1, 3, -7, 0}[at.j]; }));
}

TEST_P(Numbers, BitcastKeepsTheBits) {
  const HostTensor y(I64, {5});
  run(R"(kernel k(x: f32[1], out y: i64[5]) {
    parallel i in 0..1 {
      y[0] = bitcast(i32, x[i])
      y[1] = bitcast(u16, bf16(x[i]))
      y[2] = bitcast(i8, f8e5m2(x[i]))
      y[3] = bitcast(i64, f64(x[i])) >> 48
      y[4] = i32(bitcast(f16, u16(0x4500 + i)))
    }
  })",
      {list(F32, {-1.5}), y});
  EXPECT_TRUE(matches(y, Values{std::bit_cast<std::int32_t>(-1.5F), 0xBFC0, 0xBE - 256, 0xBFF8 - 65536, 5}));
}

TEST_P(Numbers, ScalarParametersOfEveryWidth) {
  const HostTensor y(F64, {7});
  run(R"(kernel k(out y: f64[7], a: i8, b: u16, c: bool, d: f16, e: f64, f: u64, g: f32 = 0.25) {
    parallel _ in 0..1 { y[0] = a; y[1] = b; y[2] = c; y[3] = d; y[4] = e; y[5] = f; y[6] = exp2(g * 8) }
  })",
      {y, -5, 60000, true, 1.5, 0.1, std::uint64_t{1} << 63});
  EXPECT_TRUE(matches(y, Values{-5, 60000, 1, 1.5, 0.1, 0x1p63, 4}));
}

}  // namespace
}  // namespace kiln::test
