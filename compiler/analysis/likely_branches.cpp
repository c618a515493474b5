#include "compiler/analysis/likely_branches.h"

#include <limits>

#include "compiler/ir/operands.h"

namespace kiln {
namespace {

// `i32(min(live, width)) < width`, alone or as the last of several reasons to mask a tile.
bool tests_for_padding(const ir::UseDef& defs, ir::Value condition) {
  const ir::Op* either = defs.defined_by(condition, ScalarOp::Or);
  const ir::Op* less = defs.defined_by(either != nullptr ? either->rhs() : condition, ScalarOp::Lt);
  const ir::Op* narrowed = less != nullptr ? defs.defined_by(less->lhs(), ScalarOp::Convert) : nullptr;
  const ir::Op* least = narrowed != nullptr ? defs.defined_by(narrowed->source(), ScalarOp::Min) : nullptr;
  return least != nullptr && defs.literal(least->rhs()) && defs.literal(least->rhs()) == defs.literal(less->rhs());
}

}  // namespace

std::optional<int> likely_branch(const ir::UseDef& defs, const ir::Op& branch) {
  const std::optional<bool> holds = likely_value(defs, ir::IfOp(branch).condition());
  return holds ? std::optional(*holds ? 0 : 1) : std::nullopt;
}

std::optional<bool> likely_value(const ir::UseDef& defs, ir::Value condition) {
  bool likely = true;
  for (; const ir::Op* negation = defs.defined_by(condition, ScalarOp::Not); condition = negation->source())
    likely = !likely;
  if (tests_for_padding(defs, condition)) return !likely;
  const ir::Op* less = defs.defined_by(condition, ScalarOp::Lt);
  const std::optional<Bits> bound = less != nullptr ? defs.literal(less->rhs()) : std::nullopt;
  if (!bound || to_double(defs.type_of(less->rhs()).dtype, *bound) != std::numeric_limits<double>::infinity())
    return std::nullopt;
  return likely;
}

}  // namespace kiln
