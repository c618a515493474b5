#include "tools/verify.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/interpret.h"
#include "frontend/jit/tolerance.h"
#include "runtime/fail.h"

namespace kiln::tools {
namespace {

double largest_magnitude(const Array& array) {
  double largest = 0;
  for (std::size_t i = 0; is_float(array.type()) && i < array.size(); ++i) {
    const double magnitude = std::abs(array.number(i));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  return largest;
}

double scale_of(const Array& output, const Arguments& arguments) {
  double scale = largest_magnitude(output);
  if (output.size() >= kEnoughToShowScale) return scale;
  for (const Tensor& tensor : arguments.tensors) {
    if (!tensor.is_output()) scale = std::max(scale, largest_magnitude(tensor.array));
  }
  return scale;
}

/// Gives how many elements are outside the tolerance.
std::size_t compare(const Tensor& expected, const Array& actual, Tolerance tolerance, std::FILE* report) {
  std::size_t wrong = 0;
  std::size_t not_finite = 0;
  std::size_t worst = 0;
  std::pair<double, double> worst_score = {0, 0};  // the share of the tolerance, then the difference
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const Bits right = expected.array.get(i);
    const std::pair score = {tolerance.share(right, actual.get(i)), tolerance.difference(right, actual.get(i))};
    if (!std::isfinite(expected.array.number(i))) ++not_finite;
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
  if (not_finite > 0) line += fmt::format("; {} expected values are not finite, so it may have overflowed", not_finite);
  fmt::print(report, "{}\n", line);
  return wrong;
}

}  // namespace

void verify(const Definition& definition, const Binding& binding, const Arguments& expected, const Arguments& actual,
            std::FILE* report) {
  ir::interpret(definition.reference(binding.variant), binding.call, {.print = [](std::string_view /*line*/) {}});
  const double error = working_error(definition.first_candidate(binding.variant), binding);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < expected.tensors.size(); ++i) {
    const Tensor& tensor = expected.tensors[i];
    if (!tensor.is_output()) continue;
    wrong += compare(tensor, actual.tensors[i].array, {tensor.array.type(), scale_of(tensor.array, expected), error},
                     report);
  }
  if (wrong > 0) fail("{} does not agree with the interpreter", definition.name());
}

}  // namespace kiln::tools
