#include "frontend/check/signature.h"

#include <algorithm>

#include "frontend/check/expressions.h"
#include "frontend/check/numbers.h"
#include "frontend/limits.h"

namespace kiln::check {
namespace {

using syntax::Expression;
using syntax::quoted;

template <typename Predicate>
bool mentions(const Expression& expression, const Predicate& is_wanted) {
  if (expression.kind == Expression::Kind::Name) return is_wanted(expression.text);
  return std::ranges::any_of(expression.operands, [&](const Expression& part) { return mentions(part, is_wanted); });
}

class SignatureBuilder {
 public:
  SignatureBuilder(const syntax::Sources& sources, const syntax::KernelDeclaration& kernel)
      : context_(sources), kernel_(kernel) {}

  Signature run() {
    signature_.name = kernel_.name.text;
    check_count(std::max(kernel_.constants.size() + kernel_.functions.size(), kernel_.parameters.size()));
    for (const auto& constant : kernel_.constants) context_.attempt([&] { add_constant(constant); });
    for (const auto& parameter : kernel_.parameters) context_.attempt([&] { add_parameter(parameter); });
    for (const auto& function : kernel_.functions) context_.attempt([&] { declare(function.name); });
    context_.diagnostics.throw_if_any();
    // A shape may use a name that a later parameter binds, so expressions wait until all names are known.
    bind_names_in_shapes();
    for (std::size_t i = 0; i < kernel_.parameters.size(); ++i) {
      for (std::size_t axis = 0; axis < kernel_.parameters[i].extents.size(); ++axis) {
        context_.attempt(
            [&] { add_formula(signature_.parameters[i].extents[axis], kernel_.parameters[i].extents[axis]); });
      }
    }
    context_.diagnostics.throw_if_any();
    return std::move(signature_);
  }

 private:
  void check_count(std::size_t count) {
    context_.position = kernel_.name.position;
    if (count > kMaxParameters) {
      context_.stop(
          fmt::format("a kernel has at most {} each of parameters, compile-time parameters and sizes", kMaxParameters));
    }
  }

  void declare(const Expression& name) {
    context_.position = name.position;
    if (context_.scope->find(name.text) != nullptr) context_.error("two parameters are called {}", quoted(name.text));
    context_.scope->bind(name.text, Unusable{"cannot be used here"});
  }

  std::optional<std::uint32_t> constant_named(std::string_view name) const {
    const auto found = std::ranges::find(signature_.constants, name, &ConstantParameter::name);
    if (found == signature_.constants.end()) return std::nullopt;
    return static_cast<std::uint32_t>(found - signature_.constants.begin());
  }

  // The caller binds arguments before the compiler picks a candidate.
  std::optional<std::uint32_t> constant_in_parameter(const Expression& name) {
    const std::optional<std::uint32_t> index = constant_named(name.text);
    context_.position = name.position;
    if (index && kernel_.constants[*index].has_candidates) {
      context_.error("{} has candidates, so it cannot be part of a parameter's type or shape", quoted(name.text));
    }
    return index;
  }

  Constant known_value(const Expression& expression) {
    const StaticValue static_value = evaluate(context_, expression);
    if (const std::optional<Constant> constant = constant_of(static_value)) return *constant;
    context_.error("a default must be a type or a number that is known at compile time, but is {}",
                   describe(static_value));
  }

  void add_constant(const syntax::ConstantDeclaration& declaration) {
    const auto uses_earlier = [&](const Expression& value) {
      return mentions(value, [&](std::string_view name) { return constant_named(name).has_value(); });
    };
    const bool compiler_decides = declaration.has_candidates || std::ranges::any_of(declaration.values, uses_earlier);
    signature_.constants.push_back({std::string(declaration.name.text), std::nullopt, compiler_decides});
    if (!compiler_decides && !declaration.values.empty()) {
      context_.attempt([&] { signature_.constants.back().fallback = known_value(declaration.values[0]); });
    }
    declare(declaration.name);
  }

  void add_parameter(const syntax::ParameterDeclaration& declaration) {
    Parameter& parameter = signature_.parameters.emplace_back(Parameter{.name = std::string(declaration.name.text),
                                                                        .is_tensor = declaration.is_tensor,
                                                                        .access = declaration.access,
                                                                        .optional = declaration.optional});
    parameter.type_constant = constant_in_parameter(declaration.type);
    if (!parameter.type_constant)
      parameter.type = context_.as_type(evaluate(context_, declaration.type), quoted(declaration.type.text));
    declare(declaration.name);
    if (declaration.is_tensor) {
      if (declaration.fallback) context_.error("a tensor has no default; a `?` after its shape makes it optional");
      if (std::ssize(declaration.extents) > kMaxTensorRank)
        context_.error("a tensor has at most {} axes", kMaxTensorRank);
      for (const Expression& extent : declaration.extents) parameter.extents.push_back(extent_of(extent));
      return;
    }
    if (declaration.optional) context_.error("a scalar cannot be optional; give it a default");
    if (declaration.access != Access::In)
      context_.error("a scalar cannot be written; make it a tensor, as in `f32[1]`");
    if (declaration.fallback) {
      parameter.fallback = known_value(*declaration.fallback);
      const Tile value = context_.as_tile(evaluate(context_, *declaration.fallback), "the default of a scalar");
      if (!parameter.type_constant) coerce(context_, value, parameter.type);
    }
  }

  bool is_size(const Expression& name) const {
    const auto is_named = [&](const auto& parameter) { return parameter.name.text == name.text; };
    const syntax::Definition* global = context_.sources.find(name.position.file, name.text).definition;
    return std::ranges::none_of(kernel_.parameters, is_named) && (global == nullptr || !global->is_const);
  }

  Extent extent_of(const Expression& written) {
    Extent extent{.kind = Extent::Kind::Expression, .text = std::string(written.text)};
    if (written.kind != Expression::Kind::Name) return extent;
    if (const std::optional<std::uint32_t> constant = constant_in_parameter(written)) {
      extent.kind = Extent::Kind::Constant;
      extent.index = *constant;
      bound_by_arguments_.push_back(*constant);
    } else if (is_size(written)) {
      std::vector<std::string>& sizes = signature_.sizes;
      extent.kind = Extent::Kind::Size;
      extent.index = static_cast<std::uint32_t>(std::ranges::find(sizes, written.text) - sizes.begin());
      if (extent.index == sizes.size()) sizes.emplace_back(written.text);
      check_count(sizes.size());
    }
    return extent;
  }

  void bind_input(std::string_view name, Input::Kind kind, std::size_t index, DType type = DType::I64) {
    const ir::Value value = context_.kernel.new_value({type, {}});
    inputs_[value] = {kind, static_cast<std::uint16_t>(index)};
    context_.scope->bind(name, context_.tile(value));
  }

  // The formula names only what a shape uses, since a caller must supply an integer for each such constant.
  Expr node_of(ir::Value value) {
    if (!inputs_.contains(value)) return nodes_.at(value);
    return signature_.formula.input(inputs_.at(value), context_.kernel.type_of(value).dtype);
  }

  void bind_names_in_shapes() {
    for (std::size_t i = 0; i < signature_.sizes.size(); ++i) bind_input(signature_.sizes[i], Input::Kind::Size, i);
    for (std::size_t i = 0; i < signature_.constants.size(); ++i) {
      const ConstantParameter& constant = signature_.constants[i];
      if (constant.compiler_decides && std::ranges::count(bound_by_arguments_, i) == 0) {
        context_.scope->bind(constant.name, Unusable{"has candidates, or a default that uses other parameters, so it "
                                                     "cannot be part of a parameter's shape"});
      } else if (constant.fallback && std::holds_alternative<bool>(*constant.fallback)) {
        bind_input(constant.name, Input::Kind::Constant, i, DType::Bool);
      } else if (constant.fallback && !std::holds_alternative<std::int64_t>(*constant.fallback)) {
        context_.scope->bind(constant.name, Unusable{"is not an integer, so it cannot be part of a parameter's shape"});
      } else {
        bind_input(constant.name, Input::Kind::Constant, i);
      }
    }
    for (std::size_t i = 0; i < signature_.parameters.size(); ++i) {
      const Parameter& parameter = signature_.parameters[i];
      if (parameter.is_tensor || parameter.type_constant) {
        context_.scope->bind(parameter.name, Unusable{"is the name of a parameter; give the size another"});
      } else {
        bind_input(parameter.name, Input::Kind::Scalar, i, parameter.type);
      }
    }
  }

  void add_formula(Extent& extent, const Expression& written) {
    if (extent.kind != Extent::Kind::Expression) return;
    const Tile size = as_index(context_, evaluate(context_, written), "a size");
    if (size.is_known() && static_cast<std::int64_t>(size.bits) < 0)
      context_.error("a size cannot be {}", describe(size));
    const ir::Value value = context_.value_of(size);
    if (std::ssize(context_.kernel.types) > limits::kShapeValues) {
      context_.stop(fmt::format("the parameters' shapes may take {} operations in all", limits::kShapeValues));
    }
    for (const ir::Op& op : context_.kernel.body.ops) translate(op);
    context_.kernel.body.ops.clear();
    extent.index = node_of(value);
    if (exact_.contains(value)) extent.exact = exact_.at(value);
  }

  void translate(const ir::Op& op) {
    if (op.results.empty()) context_.stop("a parameter's shape cannot hold a `require` or a `parallel`");
    Formula& formula = signature_.formula;
    const DType type = context_.kernel.type_of(op.result()).dtype;
    std::vector<Expr> operands;
    for (const ir::Value operand : op.operands) operands.push_back(node_of(operand));
    if (const auto* literal = op.as<ir::Literal>()) {
      nodes_[op.result()] = formula.literal(type, literal->value);
    } else {
      const ScalarOp scalar_op = op.as<ir::Elementwise>()->op;
      nodes_[op.result()] = formula.apply(scalar_op, type, operands);
      note_exactness(op, scalar_op, type, operands);
    }
  }

  // A division in the branch of a `where` that is not taken may leave a remainder.
  void note_exactness(const ir::Op& op, ScalarOp scalar_op, DType type, const std::vector<Expr>& operands) {
    Formula& formula = signature_.formula;
    const auto demand = [&](Expr condition) {
      const auto [entry, is_first] = exact_.emplace(op.result(), condition);
      if (!is_first) entry->second = formula.apply(ScalarOp::And, entry->second, condition);
    };
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!exact_.contains(op.operands[i])) continue;
      std::vector<Expr> choice = {operands[0], formula.literal(DType::Bool, 1), formula.literal(DType::Bool, 1)};
      choice[i] = exact_.at(op.operands[i]);
      demand(scalar_op == ScalarOp::Select && i > 0 ? formula.apply(scalar_op, DType::Bool, choice) : choice[i]);
    }
    if (scalar_op != ScalarOp::Div || !is_integer(type)) return;
    const Expr remainder = formula.apply(ScalarOp::Mod, type, operands);
    demand(formula.apply(ScalarOp::Eq, DType::Bool, {remainder, formula.literal(type, 0)}));
  }

  Context context_;
  const syntax::KernelDeclaration& kernel_;
  Signature signature_;
  std::vector<std::size_t> bound_by_arguments_;  // constants
  std::unordered_map<ir::Value, Input> inputs_;
  std::unordered_map<ir::Value, Expr> nodes_;
  std::unordered_map<ir::Value, Expr> exact_;  // whether the divisions that lead to a value leave no remainder
};

}  // namespace

Signature signature_of(const syntax::Sources& sources, const syntax::KernelDeclaration& kernel) {
  try {
    return SignatureBuilder(sources, kernel).run();
  } catch (const RequireFailed& unmet) {
    syntax::Diagnostics(sources).stop(unmet.position, unmet.message);
  }
}

}  // namespace kiln::check
