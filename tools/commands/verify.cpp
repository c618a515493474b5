#include "tools/commands/verify.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

#include "compiler/interpreter/interpret.h"
#include "jit/tolerance.h"
#include "runtime/support/fail.h"

namespace kiln::tools {
namespace {

bool is_telling(double value) { return std::isfinite(value) && value != 0; }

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

struct Comparison {
  std::size_t wrong = 0;
  std::size_t worst = 0;
  double worst_difference = 0;
  bool zeros_would_pass = false;  ///< in place of most of the values that are finite and not 0
};

Comparison compare(const Array& expected, const Array& actual, const Tolerance& tolerance) {
  Comparison result;
  std::pair<double, double> worst_score = {0, 0};  // the share of the tolerance, then the difference
  std::int64_t balance = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const Bits right = expected.get(i);
    const std::pair score = {tolerance.share(right, actual.get(i)), tolerance.difference(right, actual.get(i))};
    if (score.first > 1) ++result.wrong;
    if (score > worst_score) std::tie(result.worst, worst_score) = std::pair(i, score);
    if (is_telling(expected.number(i))) balance += tolerance.share(right, 0) > 1 ? 1 : -1;
  }
  result.worst_difference = worst_score.second;
  result.zeros_would_pass = balance < 0;
  return result;
}

/// For an output whose few large values make the usual tolerance too wide for the rest.
Tolerance by_element(const Array& expected, double error) {
  std::vector<double> magnitudes;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (is_telling(expected.number(i))) magnitudes.push_back(std::abs(expected.number(i)));
  }
  const auto median = magnitudes.begin() + std::ssize(magnitudes) / 2;
  std::ranges::nth_element(magnitudes, median);
  Tolerance tolerance(expected.type(), *median, error);
  tolerance.relative += error;
  return tolerance;
}

enum class Verdict : std::uint8_t { Empty, Blank, Right, Inconclusive, Wrong };  // Of several, the latest here counts.

Verdict judge(const Tensor& output, const Array& actual, double scale, double error, std::FILE* report) {
  const Array& expected = output.array;
  std::size_t not_finite = 0;
  std::size_t not_numbers = 0;
  bool is_blank = true;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    not_finite += std::isfinite(expected.number(i)) ? 0 : 1;
    not_numbers += std::isnan(expected.number(i)) ? 1 : 0;
    is_blank = is_blank && !is_telling(expected.number(i));
  }
  Tolerance tolerance(expected.type(), scale, error);
  Comparison found = compare(expected, actual, tolerance);
  if (found.wrong == 0 && found.zeros_would_pass) {
    const Tolerance closer = by_element(expected, error);
    if (const Comparison again = compare(expected, actual, closer); again.wrong == 0)
      std::tie(tolerance, found) = std::pair(closer, again);
  }
  const auto [verdict, words] = [&]() -> std::pair<Verdict, std::string> {
    if (found.wrong > 0)
      return {Verdict::Wrong, fmt::format("{} of {} elements are WRONG", found.wrong, actual.size())};
    if (expected.size() == 0) return {Verdict::Empty, "empty"};
    if (2 * not_numbers > expected.size()) return {Verdict::Inconclusive, "INCONCLUSIVE, since it is mostly NaN"};
    if (is_blank) return {Verdict::Blank, "agrees, but holds no finite value other than 0"};
    if (found.zeros_would_pass) return {Verdict::Inconclusive, "INCONCLUSIVE, since zeros would pass too"};
    return {Verdict::Right, "ok"};
  }();

  std::string line = fmt::format("{}: {}; tolerance ", output.parameter->name, words);
  line += is_float(actual.type()) ? fmt::format("{:.3g} + {:.3g} * |expected|", tolerance.absolute, tolerance.relative)
                                  : "0";
  line += fmt::format("; worst difference {:.3g}", found.worst_difference);
  if (found.worst_difference > 0) {
    line += fmt::format(" at {} ({:.9g}, expected {:.9g})", actual.position(found.worst), actual.number(found.worst),
                        expected.number(found.worst));
  }
  if (not_finite > 0) line += fmt::format("; {} expected values are not finite, so it may have overflowed", not_finite);
  fmt::print(report, "{}\n", line);
  return verdict;
}

}  // namespace

void verify(const KernelSource& kernel_source, const Binding& binding, const Arguments& expected,
            const Arguments& actual, std::FILE* report) {
  ir::interpret(
      kernel_source.reference(binding.variant), binding.call,
      {.print = [](std::string_view /*line*/) {}, .warn = [](std::string_view hazard) { fail("{}", hazard); }});
  const double error = working_error(kernel_source.first_candidate(binding.variant), binding);
  Verdict verdict = Verdict::Empty;
  for (std::size_t i = 0; i < expected.tensors.size(); ++i) {
    const Tensor& tensor = expected.tensors[i];
    if (!tensor.is_output()) continue;
    verdict =
        std::max(verdict, judge(tensor, actual.tensors[i].array, scale_of(tensor.array, expected), error, report));
  }
  if (verdict == Verdict::Wrong) fail("{} does not agree with the interpreter", kernel_source.name());
  if (verdict == Verdict::Inconclusive || verdict == Verdict::Blank) {
    fail(
        "these inputs cannot show whether {} is right; give others as files, or write a `fn test_input_NAME` that "
        "suits the random ones to it",
        kernel_source.name());
  }
}

}  // namespace kiln::tools
