// What a kernel tells of itself: its parameters, and the shapes of its outputs.

#include <kiln/kernel.h>

#include <algorithm>

#include "runtime/abi/evaluate_formula.h"
#include "runtime/launch/binding.h"
#include "runtime/launch/variant_source.h"
#include "runtime/store/describe.h"
#include "runtime/support/fail.h"
#include "runtime/support/float_mode.h"

namespace kiln {
namespace {

ParameterKind kind_of(const Parameter& parameter) {
  if (!parameter.is_tensor) return ParameterKind::Scalar;
  if (parameter.access == Access::In) return ParameterKind::Input;
  return parameter.access == Access::Out ? ParameterKind::Output : ParameterKind::InOut;
}

bool is_supplied(const Signature& signature, std::uint32_t constant) {
  std::optional<Constant> value;
  return settle_constant(signature, constant, value);
}

/// Works out the outputs that a call leaves out from the arguments that it has.
class OutputInference {
 public:
  OutputInference(VariantSource& source, std::span<const Argument> arguments)
      : signature_(source.signature()),
        arguments_(arguments),
        checked_(signature_, arguments, Demand::InputShapes),
        constants_(source.with_defaults({checked_.constants.begin(), checked_.constants.end()})) {}

  std::vector<OutputShape> all() const {
    std::vector<OutputShape> outputs;
    for (std::size_t i = 0; i < signature_.parameters.size(); ++i) {
      const Parameter& parameter = signature_.parameters[i];
      if (kind_of(parameter) != ParameterKind::Output) continue;
      try {
        outputs.push_back(shape_of(i));
      } catch (const Error& error) {
        if (parameter.optional) continue;
        fail("{}: cannot tell the shape of `{}`: {}", signature_.name, parameter.name, error.what());
      }
    }
    return outputs;
  }

 private:
  OutputShape shape_of(std::size_t index) const {
    const Parameter& parameter = signature_.parameters[index];
    OutputShape shape{.name = parameter.name, .type = parameter.type};
    if (const auto constant = parameter.type_constant) shape.type = value_of<DType>(*constant);
    for (const Extent& extent : parameter.extents) {
      const std::int64_t value = extent.kind == Extent::Kind::Size       ? size(extent.index)
                                 : extent.kind == Extent::Kind::Constant ? value_of<std::int64_t>(extent.index)
                                                                         : evaluate(extent);
      if (value < 0) fail("`{}` is {}", extent.text, value);
      shape.extents.push_back(value);
    }
    return shape;
  }

  template <typename Condition>
  bool any_given(const Condition& holds) const {
    for (std::size_t i = 0; i < signature_.parameters.size(); ++i) {
      const Parameter& parameter = signature_.parameters[i];
      if ((!parameter.is_tensor || checked_.tensors.begin()[i].present) && holds(parameter)) return true;
    }
    return false;
  }

  bool is_named(std::string_view name) const {
    const auto sets_it = [&](const Argument& given) { return given.name == name && given.value.index() != 0; };
    return std::ranges::any_of(arguments_, sets_it);
  }

  std::int64_t size(std::uint32_t index) const {
    const std::string& name = signature_.sizes[index];
    const auto is_it = [&](const Extent& extent) { return extent.kind == Extent::Kind::Size && extent.index == index; };
    const auto has_it = [&](const Parameter& parameter) { return std::ranges::any_of(parameter.extents, is_it); };
    if (!is_named(name) && !any_given(has_it))
      fail("no argument gives the size {0}, so it is yours to choose; pass an argument named `{0}`", name);
    return checked_.call.sizes[index];
  }

  template <typename Kind>
  Kind value_of(std::uint32_t index) const {
    const ConstantParameter& declared = signature_.constants[index];
    // Otherwise its value is only the stand-in of one that absent tensors name.
    const bool is_decided = declared.fallback || declared.compiler_decides || is_named(declared.name) ||
                            any_given([&](const Parameter& parameter) { return implies(parameter, index); });
    const Kind* value = is_decided && constants_[index] ? std::get_if<Kind>(&*constants_[index]) : nullptr;
    if (value == nullptr) {
      fail("`{0}` has no value that suits; pass an argument named `{0}`", declared.name);
    }
    return *value;
  }

  std::int64_t evaluate(const Extent& extent) const {
    FormulaValues values(signature_.formula);
    values.evaluate([this](const Input& input) -> Bits {
      if (input.kind == Input::Kind::Size) return checked_.call.sizes[input.index];
      if (input.kind == Input::Kind::Scalar) return checked_.call.arguments[input.index].value;
      const std::optional<Constant>& constant = constants_[input.index];
      if (constant && std::holds_alternative<bool>(*constant)) return std::get<bool>(*constant) ? 1 : 0;
      if (constant && std::holds_alternative<std::int64_t>(*constant)) return std::get<std::int64_t>(*constant);
      return value_of<std::int64_t>(input.index);
    });
    if (extent.exact && values[*extent.exact] == 0) fail("`{}` does not divide exactly", extent.text);
    return static_cast<std::int64_t>(values[extent.index]);
  }

  const Signature& signature_;
  std::span<const Argument> arguments_;
  const CheckedCall checked_;
  const std::vector<std::optional<Constant>> constants_;
};

}  // namespace

std::vector<ParameterInfo> Kernel::parameters() const {
  const Signature& declared = source()->signature();
  std::vector<ParameterInfo> all;
  for (const Parameter& parameter : declared.parameters) {
    ParameterInfo& info = all.emplace_back();
    info.name = parameter.name;
    info.kind = kind_of(parameter);
    info.type = parameter.type_constant ? declared.constants[*parameter.type_constant].name : name_of(parameter.type);
    for (const Extent& extent : parameter.extents) info.extents.push_back(extent.text);
    info.optional = parameter.optional || parameter.fallback;
  }
  for (std::uint32_t i = 0; i < declared.constants.size(); ++i) {
    all.push_back(
        {.name = declared.constants[i].name, .kind = ParameterKind::Constant, .optional = is_supplied(declared, i)});
  }
  return all;
}

std::string Kernel::signature() const {
  std::vector<std::string> declarations;
  for (const ParameterInfo& info : parameters()) {
    if (info.kind == ParameterKind::Constant) continue;
    const std::string_view access = info.kind == ParameterKind::Output  ? "out "
                                    : info.kind == ParameterKind::InOut ? "inout "
                                                                        : "";
    std::string& text = declarations.emplace_back(fmt::format("{}{}: {}", access, info.name, info.type));
    if (info.kind != ParameterKind::Scalar)
      text += fmt::format("[{}]{}", store::join(info.extents, ", "), info.optional ? "?" : "");
  }
  return fmt::format("{}({})", name(), store::join(declarations, ", "));
}

std::vector<OutputShape> Kernel::outputs(std::span<const Argument> arguments) const {
  const DefaultFloatMode float_mode;
  return OutputInference(*source(), arguments).all();
}

}  // namespace kiln
