#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "runtime/abi/formula.h"

namespace kiln {

/// Room for the value of each node of a formula. That of any usual kernel needs no heap.
class FormulaValues {
 public:
  explicit FormulaValues(const Formula& formula)
      : nodes_(formula.nodes), heap_(nodes_.size() > kInline ? nodes_.size() : 0) {}

  /// Works out the nodes from `first` on. `read` gives the value of an `Input`.
  template <typename Read>
  void evaluate(const Read& read, std::size_t first = 0) {
    Bits* const values = heap_.empty() ? inline_.data() : heap_.data();
    Bits* value = values + first;
    for (const Formula::Node& node : nodes_.subspan(first)) {
      *value++ = node.kind == Formula::Node::Kind::Literal ? node.literal
                 : node.kind == Formula::Node::Kind::Input ? read(node.input)
                                                           : apply(node, values);
    }
  }

  void set_first(std::span<const Bits> known) {
    std::ranges::copy(known, heap_.empty() ? inline_.data() : heap_.data());
  }

  std::span<const Bits> all() const { return {heap_.empty() ? inline_.data() : heap_.data(), nodes_.size()}; }
  Bits operator[](Expr node) const { return all()[node]; }

 private:
  static constexpr std::size_t kInline = 1024;

  static bool are_small(Bits dividend, Bits divisor) { return (dividend | divisor) >> 31 == 0 && divisor != 0; }

  // Every launch pays for this, so the commonest operations do not go through the general evaluator.
  Bits apply(const Formula::Node& node, const Bits* values) const {
    const Bits a = values[node.operands[0]];
    const Bits b = values[node.operands[1]];
    if (node.type == DType::I64) {
      if (node.op == ScalarOp::Mul) return a * b;
      if (node.op == ScalarOp::CeilDiv && are_small(a, b))
        return static_cast<std::uint32_t>(a + b - 1) / static_cast<std::uint32_t>(b);
      if (node.op == ScalarOp::Max) return std::max<std::int64_t>(a, b);
      if (node.op == ScalarOp::Add) return a + b;
      if (node.op == ScalarOp::Sub) return a - b;
      if (node.op == ScalarOp::Min) return std::min<std::int64_t>(a, b);
      if (node.op == ScalarOp::Div && are_small(a, b))
        return static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b);
    }
    // An operation's operands share a type, and `Select`, the exception, ignores it.
    const DType operand = nodes_[node.operands[0]].type;
    if (node.op == ScalarOp::Convert && operand == DType::I64) {
      if (node.type == DType::I32) return static_cast<Bits>(static_cast<std::int32_t>(a));
      if (node.type == DType::F64) return std::bit_cast<Bits>(static_cast<double>(static_cast<std::int64_t>(a)));
    }
    return kiln::evaluate(node.op, node.type, operand, a, b, values[node.operands[2]]);
  }

  std::span<const Formula::Node> nodes_;
  std::vector<Bits> heap_;
  std::array<Bits, kInline> inline_;
};

}  // namespace kiln
