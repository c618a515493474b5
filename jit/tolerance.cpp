#include "jit/tolerance.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

namespace kiln {
namespace {

/// The gap between 1 and the next number of a float type.
double epsilon_of(DType type) { return std::ldexp(1.0, -row_of(type).fraction_bits); }

}  // namespace

double working_error(const ir::Kernel& kernel, const Binding& binding) {
  // Sums may be regrouped, and their rounding errors add up like a random walk.
  std::int64_t terms = 1024;
  for (const ir::Tensor& tensor : kernel.tensors) {
    for (std::size_t axis = 0; tensor.parameter && !tensor.view && axis < tensor.extents.size(); ++axis) {
      terms = std::max(terms, binding.call.arguments[*tensor.parameter].extents[axis]);
    }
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
    // The roughest of these, `fast_tanh`, and TF32 keep about as many bits as an `f16`.
    const auto* elementwise = op.as<ir::Elementwise>();
    if ((op.is<ir::Dot>() && op.as<ir::Dot>()->tf32 == true) ||
        (elementwise != nullptr && elementwise->op >= ScalarOp::FastSin))
      coarsest = std::max(coarsest, 2 * epsilon_of(DType::F16));
    // Ada's and Hopper's matrix units keep 13 bits of a sum of f8 products.
    if (op.is<ir::Dot>() && is_f8(kernel.type_of(op.operands.front()).dtype)) coarsest = std::max(coarsest, 0x1p-11);
    if (elementwise == nullptr || elementwise->op != ScalarOp::Convert) return;
    const DType from = kernel.type_of(op.operands.front()).dtype;
    const DType to = kernel.type_of(op.result()).dtype;
    if (is_float(from) && is_float(to) && size_of(to) < size_of(from)) narrowed.insert(op.result());
  });
  return error + coarsest;
}

Tolerance::Tolerance(DType element, double scale, double error) : type(element) {
  if (!is_float(type)) return;
  const double flushed = type == DType::F64 ? 0 : std::numeric_limits<float>::min();
  absolute = error * scale + std::max(to_double(type, 1), flushed);
  relative = epsilon_of(type);
}

double Tolerance::difference(Bits expected, Bits actual) const {
  if (expected == actual) return 0;
  const double a = to_double(type, expected);
  const double b = to_double(type, actual);
  if (!is_float(type)) return std::max(std::abs(a - b), 1.0);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) && std::isnan(b) ? 0 : HUGE_VAL;
  return std::abs(a - b);
}

double Tolerance::share(Bits expected, Bits actual) const {
  const double gap = difference(expected, actual);
  if (gap == 0) return 0;
  return std::isinf(gap) || !is_float(type) ? HUGE_VAL
                                            : gap / (absolute + relative * std::abs(to_double(type, expected)));
}

}  // namespace kiln
