// Host and device splitting: the scalars, checks and scratch of the kernel's own body become a launch plan.

#include "compiler/passes/host_plan.h"

#include <algorithm>
#include <span>
#include <utility>

#include "runtime/support/fail.h"

namespace kiln {
namespace {

constexpr std::int64_t kMaxScratchElements = std::int64_t{1} << 44;

Expr round_up(Formula& formula, Expr value, std::int64_t multiple) {
  const Expr step = formula.integer(multiple);
  return formula.apply(ScalarOp::Mul, formula.apply(ScalarOp::CeilDiv, value, step), step);
}

void translate_body(const ir::Kernel& kernel, HostPlan& plan) {
  Formula& formula = plan.launch_plan.formula;
  for (const ir::Op& op : kernel.body.ops) {
    if (op.is<ir::Parallel>()) continue;
    std::vector<Expr> operands;
    for (const ir::Value operand : op.operands) operands.push_back(plan.values.at(operand));
    if (const auto* require = op.as<ir::Require>()) {
      plan.launch_plan.guards.push_back({operands[0], require->message});
      continue;
    }
    const DType type = kernel.type_of(op.result()).dtype;
    Expr& result = plan.values[op.result()];
    if (const auto* literal = op.as<ir::Literal>()) {
      result = formula.literal(type, literal->value);
    } else if (const auto* argument = op.as<ir::Argument>()) {
      result = formula.input(argument->input, type);
    } else {
      result = formula.apply(std::get<ir::Elementwise>(op.kind).op, type, operands);
    }
  }
}

void place_parameter(TensorPlace& place, int parameter, const Variant& variant, Formula& formula) {
  const TensorFacts& facts = variant.tensors[parameter];
  const auto index = static_cast<std::uint16_t>(parameter);
  place.address = formula.input({Input::Kind::Address, index});
  place.unit_axis = facts.unit_axis;  // NOLINT(bugprone-signed-char-misuse): a small number, not a character
  place.alignment = facts.alignment;
  place.alias_class = variant.may_alias ? 0 : facts.same_as >= 0 ? facts.same_as : parameter;
  for (int axis = 0; axis < std::ssize(place.extents); ++axis) {
    const Input stride{Input::Kind::Stride, index, static_cast<std::uint8_t>(axis)};
    place.strides.push_back(axis == place.unit_axis ? formula.integer(1) : formula.input(stride));
  }
}

void place_view(TensorPlace& place, const ir::Kernel& kernel, const ir::Tensor& tensor, HostPlan& plan) {
  Formula& formula = plan.launch_plan.formula;
  const auto [base_index, kept] = *tensor.view;
  const TensorPlace& base = plan.tensors[base_index];
  const int from = size_of(kernel.tensors[base_index].dtype);
  const int to = size_of(tensor.dtype);
  place.address = base.address;
  place.alias_class = base.alias_class;
  place.unit_axis = static_cast<int>(place.extents.size()) - 1;
  place.strides.assign(place.extents.size(), formula.integer(1));
  for (int axis = place.unit_axis - 1; axis >= 0; --axis) {
    place.strides[axis] = axis >= kept ? formula.apply(ScalarOp::Mul, place.strides[axis + 1], place.extents[axis + 1])
                          : from == to ? base.strides[axis]
                          : from > to  ? formula.apply(ScalarOp::Mul, base.strides[axis], formula.integer(from / to))
                                       : formula.apply(ScalarOp::Div, base.strides[axis], formula.integer(to / from));
  }
  if (base.alignment < Alignment::Rows || base.unit_axis != std::ssize(base.extents) - 1) return;
  const Formula::Node& row = formula.nodes[place.extents.back()];
  if (kept == place.unit_axis) place.alignment = base.alignment;
  if (row.kind == Formula::Node::Kind::Literal && row.literal * to % kVectorBytes == 0)
    place.alignment = Alignment::Whole;
}

// Row-major, with rows padded to 16 bytes so that they can be read in vectors.
void place_scratch(TensorPlace& place, const ir::Tensor& tensor, HostPlan& plan) {
  Formula& formula = plan.launch_plan.formula;
  const int element_bytes = size_of(tensor.dtype);
  guarded_product(plan.launch_plan, place.extents, kMaxScratchElements,
                  fmt::format("scratch `{}` would have more than 2^44 elements", tensor.name));
  place.is_scratch = true;
  place.unit_axis = static_cast<int>(place.extents.size()) - 1;
  place.alignment = place.extents.empty() ? Alignment::Element : Alignment::Rows;
  place.strides.resize(place.extents.size());
  Expr elements = formula.integer(1);
  for (int axis = place.unit_axis; axis >= 0; --axis) {
    place.strides[axis] = elements;
    elements = formula.apply(ScalarOp::Mul, elements, place.extents[axis]);
    if (axis == place.unit_axis) elements = round_up(formula, elements, 16 / element_bytes);
  }
  place.address = plan.reserve_workspace(formula.apply(ScalarOp::Mul, elements, formula.integer(element_bytes)));
}

std::vector<Expr*> roots_of(LaunchPlan& launch_plan) {
  std::vector<Expr*> roots = {&launch_plan.workspace_bytes};
  const auto add_all = [&](std::vector<Expr>& nodes) {
    for (Expr& node : nodes) roots.push_back(&node);
  };
  for (Guard& guard : launch_plan.guards) roots.push_back(&guard.condition);
  for (auto& step : launch_plan.steps) {
    if (auto* clear = std::get_if<ClearStep>(&step)) roots.insert(roots.end(), {&clear->address, &clear->bytes});
    auto* launch = std::get_if<LaunchStep>(&step);
    if (launch == nullptr) continue;
    roots.insert(roots.end(), {&launch->grid_x, &launch->grid_y});
    add_all(launch->arguments);
    for (TensorMap& map : launch->tensor_maps) {
      roots.push_back(&map.address);
      add_all(map.extents);
      add_all(map.byte_strides);
    }
  }
  return roots;
}

std::span<Expr> operands_of(Formula::Node& node) {
  return std::span(node.operands).first(node.kind == Formula::Node::Kind::Apply ? arity_of(node.op) : 0);
}

}  // namespace

void prune(LaunchPlan& launch_plan) {
  std::vector<Formula::Node> nodes = std::exchange(launch_plan.formula.nodes, {});
  const std::vector<Expr*> roots = roots_of(launch_plan);
  std::vector<bool> is_needed(nodes.size());
  for (const Expr* root : roots) is_needed[*root] = true;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    for (const Expr operand : operands_of(nodes[i])) is_needed[operand] = is_needed[operand] || is_needed[i];
  }
  std::vector<std::size_t> order;
  std::vector<bool> needs_address(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    needs_address[i] = nodes[i].is_address() || std::ranges::any_of(operands_of(nodes[i]), [&](Expr operand) -> bool {
                         return needs_address[operand];
                       });
    if (is_needed[i]) order.push_back(i);
  }
  std::ranges::stable_partition(order, [&](std::size_t i) { return !needs_address[i]; });
  std::vector<Expr> moved(nodes.size());
  for (const std::size_t i : order) {
    for (Expr& operand : operands_of(nodes[i])) operand = moved[operand];
    moved[i] = static_cast<Expr>(launch_plan.formula.nodes.size());
    launch_plan.formula.nodes.push_back(nodes[i]);
  }
  for (Expr* root : roots) *root = moved[*root];
}

Expr HostPlan::reserve_workspace(Expr bytes) {
  Formula& formula = launch_plan.formula;
  const Expr address =
      formula.apply(ScalarOp::Add, formula.input({Input::Kind::Workspace}), launch_plan.workspace_bytes);
  launch_plan.workspace_bytes =
      formula.apply(ScalarOp::Add, launch_plan.workspace_bytes, round_up(formula, bytes, 256));
  return address;
}

HostPlan plan_host(const ir::Kernel& kernel, const Variant& variant) {
  HostPlan plan;
  plan.launch_plan.workspace_bytes = plan.launch_plan.formula.integer(0);
  translate_body(kernel, plan);
  for (const ir::Tensor& tensor : kernel.tensors) {
    TensorPlace place;
    for (const ir::Value extent : tensor.extents) place.extents.push_back(plan.values.at(extent));
    if (tensor.view) {
      place_view(place, kernel, tensor, plan);
    } else if (tensor.parameter) {
      place_parameter(place, *tensor.parameter, variant, plan.launch_plan.formula);
    } else {
      place.alias_class = kMaxParameters + static_cast<int>(plan.tensors.size());
      place_scratch(place, tensor, plan);
    }
    plan.tensors.push_back(std::move(place));
  }
  return plan;
}

Expr guarded_product(LaunchPlan& launch_plan, const std::vector<Expr>& factors, std::int64_t limit,
                     const std::string& refusal) {
  Formula& formula = launch_plan.formula;
  const auto as_real = [&](Expr value) { return formula.apply(ScalarOp::Convert, DType::F64, {value}); };
  Expr product = formula.integer(1);
  Expr estimate = as_real(product);  // cannot wrap around, as the product can
  for (std::size_t i = 0; i < factors.size(); ++i) {
    product = formula.apply(ScalarOp::Mul, product, factors[i]);
    estimate = i == 0 ? as_real(factors[i]) : formula.apply(ScalarOp::Mul, estimate, as_real(factors[i]));
  }
  const Expr fits = formula.apply(ScalarOp::Le, DType::Bool, {estimate, as_real(formula.integer(limit))});
  launch_plan.guards.push_back({fits, refusal});
  return product;
}

}  // namespace kiln
