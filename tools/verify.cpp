#include "tools/verify.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "compiler/ir/interpret.h"
#include "runtime/fail.h"

namespace kiln::tools {
namespace {

/// The gap between 1 and the next number of a float type.
double epsilon_of(DType type) {
  switch (type) {
    case DType::F8E5M2: return 0x1p-2;
    case DType::F8E4M3: return 0x1p-3;
    case DType::BF16: return 0x1p-7;
    case DType::F16: return 0x1p-10;
    case DType::F32: return 0x1p-23;
    default: return 0x1p-52;
  }
}

/// The relative error that two right implementations may build up before the last rounding of a result.
double working_error(const ir::Kernel& kernel, const Binding& binding, const Arguments& arguments) {
  // Sums may be regrouped, and their rounding errors add up like a random walk.
  std::int64_t terms = 1024;
  for (const Tensor& tensor : arguments.tensors) {
    for (const std::int64_t extent : tensor.array.shape()) terms = std::max(terms, extent);
  }
  const bool uses_f32 = std::ranges::count(kernel.types, DType::F32, &ir::Type::dtype) > 0;
  const double error = 4 * std::sqrt(static_cast<double>(terms)) * epsilon_of(uses_f32 ? DType::F32 : DType::F64);

  // A value that is narrowed and then computed with may round the other way, and so may each narrow atomic sum.
  double coarsest = binding.variant.tf32 ? 2 * epsilon_of(DType::F16) : 0;
  std::unordered_set<ir::Value> narrowed;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    for (const ir::Value operand : op.operands) {
      const DType type = kernel.type_of(operand).dtype;
      const bool is_narrow_sum = op.is<ir::Atomic>() && is_float(type) && size_of(type) < 4;
      if (is_narrow_sum || (narrowed.contains(operand) && !op.is<ir::Store>())) {
        coarsest = std::max(coarsest, (is_narrow_sum ? 8 : 1) * epsilon_of(type));
      }
    }
    const auto* elementwise = op.as<ir::Elementwise>();
    if (elementwise == nullptr || elementwise->op != ScalarOp::Convert) return;
    const DType from = kernel.type_of(op.operands.front()).dtype;
    const DType to = kernel.type_of(op.result()).dtype;
    if (is_float(from) && is_float(to) && size_of(to) < size_of(from)) narrowed.insert(op.result());
  });
  return error + coarsest;
}

double largest_magnitude(const Array& array) {
  double largest = 0;
  for (std::size_t i = 0; is_float(array.type()) && i < array.size(); ++i) {
    const double magnitude = std::abs(array.number(i));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  return largest;
}

struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

Tolerance tolerance_for(const Array& output, const Arguments& arguments, double error) {
  const DType type = output.type();
  if (!is_float(type)) return {};
  // A few sums may all be near 0 by chance, so they do not show the scale of their terms.
  constexpr std::size_t enough_to_show_scale = 16;
  double scale = largest_magnitude(output);
  for (const Tensor& tensor : arguments.tensors) {
    if (output.size() < enough_to_show_scale && !tensor.is_output())
      scale = std::max(scale, largest_magnitude(tensor.array));
  }
  const double flushed = type == DType::F64 ? 0 : std::numeric_limits<float>::min();
  return {error * scale + std::max(to_double(type, 1), flushed), epsilon_of(type)};
}

double difference(const Array& expected, const Array& actual, std::size_t i) {
  if (expected.get(i) == actual.get(i)) return 0;
  const double a = expected.number(i);
  const double b = actual.number(i);
  if (!is_float(expected.type())) return std::max(std::abs(a - b), 1.0);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b) ? 0 : HUGE_VAL;
  return std::abs(a - b);
}

/// Gives how many elements are outside the tolerance.
std::size_t compare(const Tensor& expected, const Array& actual, Tolerance tolerance, std::FILE* report) {
  std::size_t wrong = 0;
  std::size_t worst = 0;
  std::pair<double, double> worst_score = {0, 0};  // the share of the tolerance, then the difference
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double gap = difference(expected.array, actual, i);
    if (gap == 0) continue;
    const double allowed = tolerance.absolute + tolerance.relative * std::abs(expected.array.number(i));
    const std::pair score = {std::isinf(gap) || allowed == 0 ? HUGE_VAL : gap / allowed, gap};
    if (score.first > 1) ++wrong;
    if (score > worst_score) std::tie(worst, worst_score) = std::pair(i, score);
  }

  std::string line = fmt::format("{}: {}; tolerance ", expected.parameter->name,
                                 wrong == 0 ? "ok" : fmt::format("{} of {} elements are WRONG", wrong, actual.size()));
  line += is_float(actual.type()) ? fmt::format("{:.3g} + {:.3g} * |expected|", tolerance.absolute, tolerance.relative)
                                  : "0";
  line += fmt::format("; worst difference {:.3g}", worst_score.second);
  if (worst_score.second > 0) {
    line += fmt::format(" at {} ({:.9g}, expected {:.9g})", actual.position(worst), actual.number(worst),
                        expected.array.number(worst));
  }
  fmt::print(report, "{}\n", line);
  return wrong;
}

}  // namespace

void verify(const ir::Kernel& kernel, const Binding& binding, const Arguments& expected, const Arguments& actual,
            std::FILE* report) {
  ir::interpret(kernel, binding.call, {.print = [](std::string_view /*line*/) {}});
  const double error = working_error(kernel, binding, expected);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < expected.tensors.size(); ++i) {
    const Tensor& tensor = expected.tensors[i];
    if (!tensor.is_output()) continue;
    wrong += compare(tensor, actual.tensors[i].array, tolerance_for(tensor.array, expected, error), report);
  }
  if (wrong > 0) fail("{} does not agree with the interpreter", kernel.name);
}

}  // namespace kiln::tools
