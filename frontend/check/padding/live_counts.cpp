#include "frontend/check/padding/live_counts.h"

#include <numeric>
#include <utility>

namespace kiln::check::padding {
namespace {

using enum ScalarOp;
using ir::Value;

constexpr int kDeepest = 10;

// Finds the largest divisor of a span's extent that surely divides an integer.
class Divisors {
 public:
  explicit Divisors(const ir::ValueTracking& tracking) : tracking_(tracking) {
    for (const ir::Op& op : tracking.kernel.body.ops) {
      if (op.is<ir::Require>()) assume(op.source(), kDeepest);
    }
  }

  std::int64_t of_length(const Range& range) const {
    const std::int64_t extent = *range.span_extent;
    if (range.lo.value && range.hi.value) return of_difference(*range.hi.value, *range.lo.value, extent, kDeepest);
    const auto of_bound = [&](const Tile& x) { return x.value ? of(*x.value, extent, kDeepest) : of(x.bits, extent); };
    return std::gcd(of_bound(range.lo), of_bound(range.hi));
  }

 private:
  void assume(Value condition, int depth) {
    if (const ir::Op* both = tracking_.defined_by(condition, And); both != nullptr && depth > 0) {
      for (const Value operand : both->operands) assume(operand, depth - 1);
    }
    const ir::Op* equal = tracking_.defined_by(condition, Eq);
    for (int side = 0; equal != nullptr && side < 2; ++side) {
      const Value x = equal->operands[side];
      const std::optional<Bits> other = tracking_.constant(equal->operands[1 - side]);
      if (!other) continue;
      multiples_.emplace_back(x, *other);
      const ir::Op* rest = tracking_.defined_by(x, Mod);
      const std::optional<Bits> divisor = rest != nullptr ? tracking_.constant(rest->rhs()) : std::nullopt;
      if (*other == 0 && divisor.value_or(0) != 0) multiples_.emplace_back(rest->lhs(), *divisor);
    }
  }

  static std::int64_t of(Bits x, std::int64_t extent) {
    return std::gcd(static_cast<std::int64_t>(x) % extent, extent);
  }

  std::int64_t of(Value x, std::int64_t extent, int depth) const {
    if (const std::optional<Bits> known = tracking_.constant(x)) return of(*known, extent);
    std::int64_t divisor = depth > 0 ? from_operands(x, extent, depth - 1) : 1;
    for (const auto& [value, factor] : multiples_) {
      if (tracking_.are_same(value, x)) divisor = std::lcm(divisor, of(factor, extent));
    }
    return divisor;
  }

  std::int64_t from_operands(Value x, std::int64_t extent, int depth) const {
    const ir::Op* op = tracking_.definition(x);
    if (op == nullptr || !op->is<ir::Elementwise>()) return 1;
    const auto operand = [&](int from_end) { return of(op->operands.end()[-from_end], extent, depth); };
    const DType type = tracking_.kernel.type_of(op->operands.back()).dtype;
    switch (op->as<ir::Elementwise>()->op) {
      case Add:
      case Sub:
      case Min:
      case Max:
      case Select: return std::gcd(operand(1), operand(2));
      case Mul: return std::gcd(operand(1) * operand(2), extent);
      case Convert:
        return is_integer(type) && size_of(type) < size_of(tracking_.kernel.type_of(x).dtype) ? operand(1) : 1;
      default: return 1;
    }
  }

  std::int64_t of_difference(Value hi, Value lo, std::int64_t extent, int depth) const {
    if (const ir::Op* sum = tracking_.defined_by(hi, Add)) {
      for (int side = 0; side < 2; ++side) {
        if (tracking_.are_same(sum->operands[side], lo)) return of(sum->operands[1 - side], extent, depth);
      }
    }
    if (const ir::Op* least = tracking_.defined_by(hi, Min); least != nullptr && depth > 0) {
      return std::gcd(of_difference(least->lhs(), lo, extent, depth - 1),
                      of_difference(least->rhs(), lo, extent, depth - 1));
    }
    return std::gcd(of(hi, extent, depth), of(lo, extent, depth));
  }

  const ir::ValueTracking& tracking_;
  std::vector<std::pair<Value, Bits>> multiples_;  // a value, and a number of which it is a multiple
};

}  // namespace

std::vector<LiveCount> live_counts(const SpanNotes& notes, const ir::ValueTracking& tracking) {
  const Divisors divisors(tracking);
  std::vector<LiveCount> counts;
  for (const TiledSpan& span : notes.spans) {
    const Range& range = span.range;
    const auto extent = static_cast<Bits>(span.extent());
    Bits least = 0;
    if (range.hi.is_known() && span.start.is_known()) {
      least = std::min(range.hi.bits - span.start.bits, extent);
    } else if (range.hi.is_known() && range.lo.is_known()) {
      least = (range.hi.bits - range.lo.bits - 1) % extent + 1;
    } else {
      least = static_cast<Bits>(divisors.of_length(range));
    }
    counts.push_back({.least = static_cast<int>(least), .multiple = static_cast<int>(std::gcd(least, extent))});
  }
  return counts;
}

}  // namespace kiln::check::padding
