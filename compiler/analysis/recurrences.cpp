#include "compiler/analysis/recurrences.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/analysis/running_values.h"
#include "compiler/ir/operands.h"

namespace kiln {

using enum ScalarOp;

std::optional<Recurrence> recurrence_of(const ir::UseDef& defs, const ir::Op& op, std::size_t carried) {
  const ir::LoopOp loop(op);
  if (defs.type_of(loop.carried(carried)).dtype == DType::Bool) return std::nullopt;
  const std::unordered_set<ir::Value> running = running_values(op);
  const auto is_linear = [&](const ir::Op& step) {
    const auto runs = [&](std::size_t i) { return running.contains(step.operands[i]); };
    if (step.is<ir::Dot>()) return step.as<ir::Dot>()->form == ir::Dot::Form::Plain && !runs(0) && !runs(1);
    // One that drops the value is not: unlike a factor of 0, it stops a NaN.
    if (step.applies(Select)) return !runs(0) && runs(1) && runs(2);
    if (step.applies(Mul) || step.applies(Fma)) return !runs(0) || !runs(1);
    return step.applies(Add) || step.applies(Sub) || step.applies(Neg);
  };

  Recurrence found{carried, {}};
  if (!running.contains(loop.next(carried))) return std::nullopt;
  std::unordered_set<ir::Value> wanted = {loop.next(carried)};
  for (auto step = op.body().ops.rbegin(); step != op.body().ops.rend(); ++step) {
    if (step->results.empty() || wanted.erase(step->result()) == 0) continue;
    if (!is_linear(*step)) return std::nullopt;
    found.steps.push_back(&*step);
    for (const ir::Value operand : step->operands) {
      if (running.contains(operand)) wanted.insert(operand);
    }
  }
  std::ranges::reverse(found.steps);
  return wanted == std::unordered_set{loop.carried(carried)} ? std::optional(found) : std::nullopt;
}

}  // namespace kiln
