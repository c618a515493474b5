#include "runtime/abi/executor.h"

#include <algorithm>

#include "runtime/abi/evaluate_formula.h"
#include "runtime/support/fail.h"

namespace kiln {
namespace {

struct LaunchInputs {
  const Call& call;
  int processors = 0;
  std::uint64_t failure_word = 0;
  std::uint64_t workspace = 0;

  Bits operator()(const Input& input) const {
    switch (input.kind) {
      case Input::Kind::Size: return static_cast<Bits>(call.sizes[input.index]);
      case Input::Kind::Scalar:
      case Input::Kind::Address: return call.arguments[input.index].value;
      case Input::Kind::Stride: return static_cast<Bits>(call.arguments[input.index].strides[input.axis]);
      case Input::Kind::Workspace: return workspace;
      case Input::Kind::Processors: return static_cast<Bits>(processors);
      case Input::Kind::FailureWord: return failure_word;
      case Input::Kind::Constant: break;
    }
    bug("a recipe reads a compile-time parameter");
  }
};

bool is_positive(Bits value) { return static_cast<std::int64_t>(value) > 0; }

std::size_t first_address(const Formula& formula) {
  return static_cast<std::size_t>(std::ranges::find_if(formula.nodes, &Formula::Node::is_address) -
                                  formula.nodes.begin());
}

void work_out(const Formula& formula, const LaunchInputs& inputs, FormulaValues& values) {
  KnownValues* const known = inputs.call.known;
  if (known != nullptr && known->count != 0 && known->processors == inputs.processors) {
    values.set_first(std::span(known->values).first(known->count));
    return values.evaluate(inputs, known->count);
  }
  values.evaluate(inputs);
  if (known == nullptr) return;
  known->count = std::min(first_address(formula), known->values.size());
  known->processors = inputs.processors;
  std::copy_n(values.all().begin(), known->count, known->values.begin());
}

/// Gives the bytes of workspace. Nodes that depend on its address are not right yet.
std::uint64_t check(const LaunchPlan& launch_plan, const LaunchInputs& inputs, FormulaValues& values) {
  work_out(launch_plan.formula, inputs, values);
  for (const Guard& guard : launch_plan.guards) {
    if (values[guard.condition] == 0) throw Error(guard.message);
  }
  const Bits bytes = launch_plan.formula.nodes.empty() ? 0 : values[launch_plan.workspace_bytes];
  return is_positive(bytes) ? bytes : 0;
}

}  // namespace

void execute(const LaunchPlan& launch_plan, const Call& call, Executor& executor) {
  LaunchInputs inputs{call, executor.processors(), launch_plan.checks.empty() ? 0 : executor.failure_word()};
  FormulaValues values(launch_plan.formula);
  if (const std::uint64_t bytes = check(launch_plan, inputs, values); bytes != 0) {
    inputs.workspace = executor.workspace(bytes);
    values.evaluate(inputs, first_address(launch_plan.formula));
  }

  std::size_t launches = 0;
  for (const auto& step : launch_plan.steps) {
    if (const auto* clear = std::get_if<ClearStep>(&step)) {
      if (is_positive(values[clear->bytes])) executor.clear(values[clear->address], values[clear->bytes]);
      continue;
    }
    const auto& launch = std::get<LaunchStep>(step);
    if (is_positive(values[launch.grid_x]) && is_positive(values[launch.grid_y])) {
      executor.launch(launches, launch, values.all());
    }
    ++launches;
  }
}

std::uint64_t workspace_bytes(const LaunchPlan& launch_plan, const Call& call, int processors) {
  FormulaValues values(launch_plan.formula);
  return check(launch_plan, {call, processors}, values);
}

}  // namespace kiln
