#include "runtime/store/validate.h"

#include <kiln/error.h>

#include <algorithm>
#include <span>

#include "runtime/store/codec.h"
#include "runtime/support/overloaded.h"

namespace kiln::store {
namespace {

void expect(bool holds, const char* otherwise) {
  if (!holds) damaged(otherwise);
}

bool exists(const Input& input, const Signature& signature) {
  const Parameter* parameter = input.index < signature.parameters.size() ? &signature.parameters[input.index] : nullptr;
  switch (input.kind) {
    case Input::Kind::Size: return input.index < signature.sizes.size();
    case Input::Kind::Constant: return input.index < signature.constants.size();
    case Input::Kind::Scalar: return parameter != nullptr && !parameter->is_tensor;
    case Input::Kind::Address: return parameter != nullptr && parameter->is_tensor;
    case Input::Kind::Stride: return parameter != nullptr && input.axis < parameter->extents.size();
    default: return true;
  }
}

bool is_defined(ScalarOp op, DType result, DType operand) {
  try {
    evaluate(op, result, operand, 0);
    return true;
  } catch (const InternalError&) {
    return false;
  }
}

void validate_formula(const Formula& formula, const Signature& signature, bool (*allowed)(Input::Kind)) {
  for (std::size_t i = 0; i < formula.nodes.size(); ++i) {
    const Formula::Node& node = formula.nodes[i];
    if (node.kind == Formula::Node::Kind::Input) {
      expect(allowed(node.input.kind) && exists(node.input, signature), "a formula reads an input that is not there");
    } else if (node.kind == Formula::Node::Kind::Apply) {
      expect(std::ranges::max(node.operands) < i, "a formula uses a later node");
      for (const Expr operand : std::span(node.operands).first(arity_of(node.op))) {
        expect(is_defined(node.op, node.type, formula.nodes[operand].type),
               "a formula applies an operation to the wrong type");
      }
    }
  }
}

void expect_nodes(const Formula& formula, const std::vector<Expr>& nodes) {
  for (const Expr node : nodes) expect(node < formula.nodes.size(), "it uses a node that its formula lacks");
}

void validate_extent(const Extent& extent, const Signature& signature) {
  const std::size_t count = extent.kind == Extent::Kind::Size       ? signature.sizes.size()
                            : extent.kind == Extent::Kind::Constant ? signature.constants.size()
                                                                    : signature.formula.nodes.size();
  expect(extent.index < count, "an extent names a size that is not there");
  if (extent.exact) expect_nodes(signature.formula, {*extent.exact});
}

void validate_tensor_map(const TensorMap& map, const Formula& formula) {
  const std::size_t rank = map.extents.size();
  expect(rank <= kMaxTensorMapRank && map.byte_strides.size() + 1 == rank && map.box.size() == rank,
         "a tensor map has a wrong rank");
  expect(map.element_bytes > 0 && map.element_bytes <= 8 && std::has_single_bit(unsigned(map.element_bytes)),
         "a tensor map has a wrong element size");
  const int swizzle = map.swizzle_bytes;
  expect(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128, "a tensor map has a wrong swizzle");
  expect_nodes(formula, {map.address});
  expect_nodes(formula, map.extents);
  expect_nodes(formula, map.byte_strides);
}

void validate_launch(const LaunchStep& step, const Formula& formula) {
  expect(step.threads > 0 && step.cluster > 0, "a launch has no threads");
  expect_nodes(formula, {step.grid_x, step.grid_y});
  expect_nodes(formula, step.arguments);
  for (const TensorMap& map : step.tensor_maps) validate_tensor_map(map, formula);
}

}  // namespace

void validate(const Signature& signature) {
  expect(std::max({signature.constants.size(), signature.sizes.size(), signature.parameters.size()}) <= kMaxParameters,
         "a kernel has too many parameters");
  for (const Parameter& parameter : signature.parameters) {
    expect(parameter.extents.size() <= (parameter.is_tensor ? kMaxTensorRank : 0), "a parameter has too many axes");
    expect(!parameter.type_constant || *parameter.type_constant < signature.constants.size(),
           "a parameter names a type that is not there");
    for (const Extent& extent : parameter.extents) validate_extent(extent, signature);
  }
  validate_formula(signature.formula, signature, [](Input::Kind kind) {
    return kind == Input::Kind::Size || kind == Input::Kind::Constant || kind == Input::Kind::Scalar;
  });
}

void validate(const Variant& variant, const Signature& signature) {
  expect(
      variant.constants.size() == signature.constants.size() && variant.tensors.size() == signature.parameters.size(),
      "a variant does not match its kernel");
  for (int i = 0; i < std::ssize(variant.tensors); ++i) {
    const TensorFacts& facts = variant.tensors[i];
    expect(facts.unit_axis < std::ssize(signature.parameters[i].extents), "a variant names an axis that is not there");
    expect(facts.same_as < i, "a variant names a parameter that is not there");
  }
}

void validate(const SizeClass& sizes, const Signature& signature) {
  expect(sizes.sizes.empty() || sizes.sizes.size() == signature.sizes.size(), "a size class does not match its kernel");
  expect(std::ranges::all_of(sizes.sizes, [](std::int64_t size) { return size >= 0; }), "a size is negative");
}

void validate(const LaunchPlan& launch_plan, const Signature& signature) {
  const Formula& formula = launch_plan.formula;
  validate_formula(formula, signature, [](Input::Kind kind) { return kind != Input::Kind::Constant; });
  expect_nodes(formula, {launch_plan.workspace_bytes});
  for (const Guard& guard : launch_plan.guards) expect_nodes(formula, {guard.condition});
  const auto is_failure_word = [](const Formula::Node& node) { return node.input.kind == Input::Kind::FailureWord; };
  expect(!launch_plan.checks.empty() || std::ranges::none_of(formula.nodes, is_failure_word), "a check has no message");
  for (const auto& step : launch_plan.steps) {
    std::visit(Overloaded{[&](const ClearStep& clear) { expect_nodes(formula, {clear.address, clear.bytes}); },
                          [&](const LaunchStep& launch) { validate_launch(launch, formula); }},
               step);
  }
}

}  // namespace kiln::store
