// Conversions and arithmetic must equal runtime/types/scalar.h, and the functions must keep the bounds of docs/cpu.md.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "tests/compiler/cpu/harness.h"

namespace kiln::cpu::testing {
namespace {

using enum DType;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Array array_of(DType type, const std::vector<Bits>& values) {
  Array array(type, {std::ssize(values)});
  for (std::int64_t i = 0; i < array.size(); ++i) array.set(i, normalize(type, values[i]));
  return array;
}

// Every encoding of a narrow type. Of a wide one, those around every power of two and every rounding tie.
std::vector<Bits> awkward_values(DType type) {
  std::vector<Bits> values;
  const auto add_around = [&](Bits bits) { values.insert(values.end(), {bits - 1, bits, bits + 1}); };
  if (size_of(type) <= 2) {
    for (Bits bits = 0; bits >> 8 * size_of(type) == 0; ++bits) values.push_back(bits);
  } else if (is_float(type)) {
    for (int power = -152; power < 130; ++power) {
      for (const double fraction :
           {0.0, 0.5, 0.75, 0.8125, 0.875, 0x1p-3, 0x3p-4, 0x1p-4, 0x1p-8, 0x3p-8, 0x1p-11, 0x3p-11, 1 - 0x1p-11}) {
        for (const int sign : {1, -1}) add_around(from_double(type, std::ldexp(sign * (1 + fraction), power)));
      }
    }
    for (const double special : {0.0, -0.0, kInfinity, -kInfinity}) add_around(from_double(type, special));
  } else {
    for (int power = 0; power < 8 * size_of(type); ++power) {
      for (const Bits factor : {Bits{1}, ~Bits{0}, Bits{0x1000001}, Bits{0x101}}) add_around(factor << power);
    }
  }
  return values;
}

std::string map_kernel(const std::string& inputs, const std::vector<std::pair<DType, std::string>>& outputs) {
  std::string parameters = inputs;
  std::string stores;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    parameters += fmt::format(", out y{}: {}[N]", i, name_of(outputs[i].first));
    stores += fmt::format("y{}[n] = {}\n", i, outputs[i].second);
  }
  return fmt::format("kernel k<T>({}) {{ parallel n in tiles(N, 8) {{\n{}}} }}", parameters, stores);
}

void expect_exact(Arrays arrays, const std::string& inputs, const std::vector<std::pair<DType, std::string>>& outputs) {
  for (const auto& output : outputs) arrays.emplace_back(output.first, arrays[0].extents);
  expect_as_interpreted(map_kernel(inputs, outputs), arrays, 0, unlike_archs());
}

TEST(CpuNumbers, EveryConversionIsExact) {
  std::vector<std::pair<DType, std::string>> outputs;
  for (const TypeRow& row : kTypeTable) {
    if (!is_packed(row.type)) outputs.emplace_back(row.type, fmt::format("{}(x[n])", row.name));
  }
  for (const auto& output : outputs)
    expect_exact({array_of(output.first, awkward_values(output.first))}, "x: T[N]", outputs);
}

TEST(CpuNumbers, ArithmeticIsExact) {
  for (const DType type : {I32, U32, I64, U64, F32, F64}) {
    const std::vector<Bits> values = awkward_values(type);
    std::mt19937 generator(1);
    Arrays arrays(3, Array(type, {30000}));
    for (std::int64_t i = 0; i < arrays[0].size(); ++i) {
      // Half of the time, neighbours.
      const std::size_t base = generator();
      for (Array& array : arrays)
        array.set(i,
                  normalize(type, values[(base + generator() % (i % 2 == 0 ? 400 : values.size())) % values.size()]));
    }
    std::vector<std::pair<DType, std::string>> outputs;
    for (const char* text :
         {"a[n] / b[n]", "a[n] % b[n]", "a[n] % 8", "a[n] / 7", "min(a[n], b[n])", "max(a[n], b[n])", "abs(a[n])"}) {
      outputs.emplace_back(type, text);
    }
    for (const char* text :
         is_float(type) ? std::vector{"fma(a[n], b[n], c[n])", "floor(a[n])", "ceil(a[n])", "round(a[n])", "sqrt(a[n])"}
                        : std::vector{"cdiv(a[n], b[n])", "a[n] << b[n]", "a[n] >> c[n]", "a[n] / 4"}) {
      outputs.emplace_back(type, text);
    }
    expect_exact(arrays, "a: T[N], b: T[N], c: T[N]", outputs);
  }
}

struct Function {
  const char* name;
  long double (*exact)(long double);
  double ulps;
};

const Function kFunctions[] = {
    {"exp", [](long double x) { return std::exp(x); }, 1.5},
    {"exp2", [](long double x) { return std::exp2(x); }, 1.5},
    {"log", [](long double x) { return std::log(x); }, 2},
    {"log2", [](long double x) { return std::log2(x); }, 2.5},
    {"log1p", [](long double x) { return std::log1p(x); }, 2},
    {"rsqrt", [](long double x) { return 1 / std::sqrt(x); }, 1.5},
    {"sin", [](long double x) { return std::sin(x); }, 2.5},
    {"cos", [](long double x) { return std::cos(x); }, 2.5},
    {"tanh", [](long double x) { return std::tanh(x); }, 2},
    {"erf", [](long double x) { return std::erf(x); }, 1.5},
    {"sigmoid", [](long double x) { return 1 / (1 + std::exp(-x)); }, 3},
    {"softplus", [](long double x) { return std::max(x, 0.0L) + std::log1p(std::exp(-std::abs(x))); }, 3},
};

Array function_arguments(DType type) {
  std::vector<Bits> values = awkward_values(type);
  std::mt19937_64 generator(2);
  for (int i = 0; i < 20000; ++i) {
    values.push_back(generator());
    const double unit = static_cast<double>(generator() >> 11) * 0x1p-52 - 1;
    for (const double scale : {1.0, 7.0, 130.0, 1100.0, 2e6, 4e8}) values.push_back(from_double(type, unit * scale));
  }
  return array_of(type, values);
}

template <typename Float>
double error_in_ulps(double actual, long double exact) {
  using Limits = std::numeric_limits<Float>;
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) == std::isnan(actual) ? 0 : kInfinity;
  if (actual == static_cast<Float>(exact) && !std::isfinite(actual)) return 0;
  if (actual == 0 && std::abs(exact) < Limits::min()) return 0;  // flushed
  const int exponent = exact == 0 ? Limits::min_exponent : std::max(std::ilogb(exact) + 1, Limits::min_exponent);
  return std::isinf(exact) ? kInfinity
                           : static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - exponent));
}

template <typename Float>
void expect_functions_within_bounds() {
  const DType type = kDTypeOf<Float>;
  Arrays arrays = {function_arguments(type)};
  std::vector<std::pair<DType, std::string>> outputs;
  for (const Function& function : kFunctions) {
    outputs.emplace_back(type, fmt::format("{}(x[n])", function.name));
    arrays.emplace_back(type, arrays[0].extents);
  }
  for (const std::string& arch : unlike_archs()) {
    Instance(map_kernel("x: T[N]", outputs), arrays).run(arch);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
      std::pair<double, double> worst;
      for (std::int64_t i = 0; i < arrays[0].size(); ++i) {
        const double x = to_double(type, arrays[0].at(i));
        worst =
            std::max(worst, {error_in_ulps<Float>(to_double(type, arrays[k + 1].at(i)), kFunctions[k].exact(x)), x});
      }
      EXPECT_LE(worst.first, kFunctions[k].ulps) << fmt::format("{}({}) on {}", kFunctions[k].name, worst.second, arch);
    }
  }
}

TEST(CpuNumbers, FunctionsOfF32KeepTheirBounds) { expect_functions_within_bounds<float>(); }

TEST(CpuNumbers, FunctionsOfF64KeepTheirBounds) {
  if (std::numeric_limits<long double>::digits <= 53) GTEST_SKIP() << "long double is no more exact than double here";
  expect_functions_within_bounds<double>();
}

}  // namespace
}  // namespace kiln::cpu::testing
