#include "runtime/abi/formula.h"

#include <algorithm>

namespace kiln {
namespace {

Expr intern(std::vector<Formula::Node>& nodes, const Formula::Node& node) {
  const auto position = static_cast<Expr>(std::ranges::find(nodes, node) - nodes.begin());
  if (position == nodes.size()) nodes.push_back(node);
  return position;
}

}  // namespace

Expr Formula::literal(DType type, Bits value) { return intern(nodes, {.type = type, .literal = value}); }

Expr Formula::input(Input input, DType type) {
  return intern(nodes, {.kind = Node::Kind::Input, .type = type, .input = input});
}

Expr Formula::apply(ScalarOp op, DType result, const std::vector<Expr>& operands) {
  const auto is_literal = [&](Expr operand) { return nodes[operand].kind == Node::Kind::Literal; };
  Node node{.kind = Node::Kind::Apply, .type = result, .op = op};
  std::ranges::copy(operands, node.operands.begin());
  if (std::ranges::all_of(operands, is_literal)) {
    const auto value = [&](std::size_t i) { return nodes[node.operands[i]].literal; };
    return literal(result, evaluate(op, result, nodes[operands.back()].type, value(0), value(1), value(2)));
  }
  if ((op == ScalarOp::Add || op == ScalarOp::Mul) && is_integer(result)) {
    const Bits identity = op == ScalarOp::Mul ? 1 : 0;
    for (std::size_t i = 0; i < 2; ++i) {
      if (is_literal(operands[i]) && nodes[operands[i]].literal == identity) return operands[1 - i];
    }
  }
  return intern(nodes, node);
}

}  // namespace kiln
