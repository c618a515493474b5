#include "compiler/analysis/recurrences.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "compiler/analysis/fn_reductions.h"
#include "compiler/analysis/running_values.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Op;
using ir::Value;
using Values = std::unordered_set<Value>;
using Axes = std::vector<int>;

constexpr std::size_t kMostCoupled = 2;  // The factors of n values take n * n tables.

bool is_linear_arithmetic(const Op& step, const Values& running) {
  const auto runs = [&](std::size_t i) { return running.contains(step.operands[i]); };
  if (step.is<ir::Dot>()) return step.as<ir::Dot>()->form == ir::Dot::Form::Plain && !runs(0) && !runs(1);
  // One that drops the value is not: unlike a factor of 0, it stops a NaN.
  if (step.applies(Select)) return !runs(0) && runs(1) && runs(2);
  if (step.applies(Mul) || step.applies(Fma)) return !runs(0) || !runs(1);
  return step.applies(Add) || step.applies(Sub) || step.applies(Neg);
}

// Each result of a scan is its combiner, applied to the init and to a total of elements.
bool is_linear_in_init(const ir::UseDef& defs, const Op& op, const Values& running) {
  const ir::FoldOp scan(op);
  if (std::ranges::any_of(scan.inputs(), [&](Value input) { return running.contains(input); })) return false;
  const ir::Region combiner = without_skipping(defs, scan.combiner()).value_or(scan.combiner());
  Values dependent;
  for (std::size_t i = 0; i < scan.inits().size(); ++i) {
    if (running.contains(scan.inits()[i])) dependent.insert(scan.combiner().parameters[i]);
  }
  Values nonlinear;
  for (const Op& step : combiner.ops) {
    if (!uses_any(step, dependent)) continue;
    if (uses_any(step, nonlinear) || !is_linear_arithmetic(step, dependent)) nonlinear.insert(step.result());
    dependent.insert(step.result());
  }
  for (std::size_t i = 0; i < scan.inits().size(); ++i) {
    const bool runs = i < combiner.yields.size() && dependent.contains(combiner.yields[i]);
    if (runs != running.contains(scan.inits()[i]) || (runs && nonlinear.contains(combiner.yields[i]))) return false;
  }
  return true;
}

bool is_linear(const ir::UseDef& defs, const Op& step, const Values& running) {
  if (step.is<ir::Scan>()) return is_linear_in_init(defs, step, running);
  return step.is<ir::Broadcast>() || step.is<ir::Reshape>() || step.is<ir::Slice>() ||
         is_linear_arithmetic(step, running);
}

Axes long_axes(const ir::Shape& shape) {
  Axes axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

// Where those axes of an operand lie in the step's results. Nothing if the step cuts or merges them.
std::optional<Axes> axes_after(const ir::UseDef& defs, const Op& step, Value operand, Axes axes) {
  const ir::Shape& from = defs.type_of(operand).shape;
  const ir::Shape& to = defs.type_of(step.result()).shape;
  const Axes sources = long_axes(from);
  const Axes targets = long_axes(to);
  if (step.is<ir::Reshape>() && !std::ranges::equal(sources, targets, [&](int a, int b) { return from[a] == to[b]; }))
    return std::nullopt;
  for (int& axis : axes) {
    const int extent = from[axis];
    if (step.is<ir::Reshape>()) axis = targets[std::ranges::find(sources, axis) - sources.begin()];
    if (step.is<ir::Scan>() && axis >= step.as<ir::Scan>()->axis) ++axis;
    if (to[axis] != extent) return std::nullopt;
  }
  return axes;
}

// Whether each element of a next value depends only on the carried elements at its own position.
bool keeps_positions(const ir::UseDef& defs, const ir::LoopOp<const Op>& loop, const Recurrence& recurrence,
                     const Values& running) {
  const ir::Type& type = defs.type_of(loop.carried(recurrence.carried[0]));
  const Axes own = long_axes(type.shape);
  std::unordered_map<Value, Axes> axes;
  for (const std::size_t i : recurrence.carried) axes[loop.carried(i)] = own;
  const auto keeps = [&](const Op& step, Value operand, Value result) {
    const auto after = axes.contains(operand) ? axes_after(defs, step, operand, axes.at(operand)) : std::nullopt;
    return after && axes.try_emplace(result, *after).first->second == *after;
  };
  for (const Op* step : recurrence.steps) {
    for (std::size_t i = 0; i < step->operands.size(); ++i) {
      const Value result = step->results[i % step->results.size()];  // A scan has one for each init.
      if (running.contains(step->operands[i]) && !keeps(*step, step->operands[i], result)) return false;
    }
  }
  return std::ranges::all_of(recurrence.carried, [&](std::size_t i) {
    return defs.type_of(loop.next(i)) == type && axes.contains(loop.next(i)) && axes.at(loop.next(i)) == own;
  });
}

}  // namespace

std::optional<Recurrence> recurrence_of(const ir::UseDef& defs, const Op& op, std::size_t carried) {
  const ir::LoopOp loop(op);
  if (defs.type_of(loop.carried(carried)).dtype == DType::Bool) return std::nullopt;
  const Values running = running_values(op);
  Recurrence found{{carried}, {}};
  Values wanted;
  for (std::size_t i = 0; i < found.carried.size(); ++i) {
    if (i == kMostCoupled || !running.contains(loop.next(found.carried[i]))) return std::nullopt;
    wanted.insert(loop.next(found.carried[i]));
    found.steps.clear();
    for (auto step = op.body().ops.rbegin(); step != op.body().ops.rend(); ++step) {
      if (std::ranges::none_of(step->results, [&](Value result) { return wanted.contains(result); })) continue;
      if (!is_linear(defs, *step, running)) return std::nullopt;
      found.steps.push_back(&*step);
      for (const Value operand : step->operands) {
        if (running.contains(operand)) wanted.insert(operand);
      }
    }
    for (std::size_t other = 0; other < op.results.size(); ++other) {
      if (wanted.contains(loop.carried(other)) && std::ranges::count(found.carried, other) == 0)
        found.carried.push_back(other);
    }
  }
  std::ranges::reverse(found.steps);
  return keeps_positions(defs, loop, found, running) ? std::optional(found) : std::nullopt;
}

}  // namespace kiln
