#include "frontend/check/backward.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "frontend/check/reachable.h"
#include "frontend/syntax/diagnostics.h"
#include "runtime/support/fail.h"

namespace kiln::check {
namespace {

using syntax::quoted;

bool has_gradient(const Parameter& parameter) {
  return parameter.is_tensor && (parameter.type_constant || is_float(parameter.type));
}

std::string free_name(const Signature& forward, std::string name) {
  while (std::ranges::count(forward.parameters, name, &Parameter::name) != 0 ||
         std::ranges::count(forward.sizes, name) != 0 ||
         std::ranges::count(forward.constants, name, &ConstantParameter::name) != 0) {
    name += '_';
  }
  return name;
}

bool binds(const Parameter& parameter, const Extent& wanted) {
  return std::ranges::any_of(parameter.extents,
                             [&](const Extent& own) { return own.kind == wanted.kind && own.index == wanted.index; });
}

// Whether the inputs that every call has would leave a size of this output open, or its type.
bool tells_more_than_inputs(const Signature& forward, const Parameter& output) {
  const auto some_input = [&](const auto& test) {
    return std::ranges::any_of(forward.parameters, [&](const Parameter& one) {
      return one.access != Access::Out && !one.optional && test(one);
    });
  };
  if (const std::optional<std::uint32_t> type = output.type_constant) {
    const ConstantParameter& constant = forward.constants[*type];
    if (!constant.fallback && !constant.compiler_decides &&
        !some_input([&](const Parameter& one) { return implies(one, *type); }))
      return true;
  }
  return std::ranges::any_of(output.extents, [&](const Extent& extent) {
    return extent.kind != Extent::Kind::Expression &&
           !some_input([&](const Parameter& one) { return binds(one, extent); });
  });
}

const syntax::KernelDeclaration& kernel_named(const syntax::Sources& sources, const syntax::Expression& wanted) {
  std::vector<std::string_view> names;
  for (const syntax::Module& module : sources.modules) {
    for (const syntax::KernelDeclaration& kernel : module.kernels) {
      if (names.emplace_back(kernel.name.text) == wanted.text) return kernel;
    }
  }
  syntax::Diagnostics(sources).stop(
      wanted.position, fmt::format("neither this file nor its imports have a kernel {}{}", quoted(wanted.text),
                                   syntax::suggest(wanted.text, names)));
}

}  // namespace

const syntax::KernelDeclaration& forward_kernel(const syntax::Sources& sources,
                                                const syntax::KernelDeclaration& kernel) {
  if (!kernel.gradient_of) return kernel;  // NOLINT(bugprone-return-const-ref-from-parameter): it is part of `sources`
  const syntax::Expression& name = *kernel.gradient_of;
  const syntax::KernelDeclaration& forward = kernel_named(sources, name);
  if (forward.gradient_of)
    syntax::Diagnostics(sources).stop(name.position,
                                      fmt::format("{} is a gradient itself, and has none", quoted(name.text)));
  return forward;
}

const syntax::KernelDeclaration& written_kernel(const syntax::Sources& sources,
                                                const syntax::KernelDeclaration& kernel) {
  const syntax::KernelDeclaration& forward = forward_kernel(sources, kernel);
  if (!forward.tape_of) return forward;
  const syntax::KernelDeclaration& written = kernel_named(sources, *forward.tape_of);
  if (written.gradient_of || written.tape_of)
    syntax::Diagnostics(sources).stop(forward.tape_of->position, "only a kernel that has a body can be given a tape");
  return written;
}

std::shared_ptr<const syntax::KernelDeclaration> kernel_to_check(const syntax::Sources& sources,
                                                                 const syntax::KernelDeclaration& kernel) {
  const syntax::KernelDeclaration& written = written_kernel(sources, kernel);
  if (&written == &kernel || kernel.constants.empty()) return {std::shared_ptr<void>(), &written};
  const auto copy = std::make_shared<syntax::KernelDeclaration>(written);
  for (const syntax::ConstantDeclaration& own : kernel.constants) {
    const auto same =
        std::ranges::find(written.constants, own.name.text, [](const auto& one) { return one.name.text; });
    (same != written.constants.end() ? copy->constants[same - written.constants.begin()]
                                     : copy->constants.emplace_back()) = own;
  }
  return copy;
}

gradient::TapeParameter add_tape(Signature& forward) {
  const gradient::TapeParameter tape{static_cast<int>(forward.parameters.size()),
                                     static_cast<int>(forward.sizes.size())};
  if (std::max(tape.parameter, tape.size) >= kMaxParameters) fail("{} has no room for a tape", forward.name);
  const std::string size = free_name(forward, "TAPE");
  forward.sizes.push_back(size);
  forward.parameters.push_back({.name = free_name(forward, "tape"),
                                .type = DType::I32,
                                .access = Access::Out,
                                .extents = {{.index = static_cast<std::uint32_t>(tape.size), .text = size}}});
  return tape;
}

Backward::Backward(const syntax::Sources& sources, const syntax::KernelDeclaration& declaration,
                   const Signature& forward)
    : sources_(sources), declaration_(declaration), forward_(forward), signature_(forward) {
  signature_.name = declaration.name.text;
  signature_.parameters.clear();
  for (const Parameter& parameter : forward.parameters)
    roles_.push_back({.name = parameter.name, .gradient_name = free_name(forward, "d" + parameter.name)});
  if (declaration.listed.empty()) {
    add_usual_parameters();
  } else {
    add_listed_parameters();
    expect_all_sizes();
  }
  if (std::ssize(signature_.parameters) > kMaxParameters) {
    syntax::Diagnostics(sources).stop(
        declaration.name.position,
        fmt::format("with its gradients this has more than {} parameters; list those that it needs", kMaxParameters));
  }
  for (Formula::Node& node : signature_.formula.nodes) {
    if (node.kind != Formula::Node::Kind::Input || node.input.kind != Input::Kind::Scalar) continue;
    const gradient::Role& role = roles_[node.input.index];
    if (!role.value)
      syntax::Diagnostics(sources).stop(declaration.name.position,
                                        fmt::format("the shapes need {}", quoted(role.name)));
    node.input.index = static_cast<std::uint16_t>(*role.value);
  }
}

void Backward::add(std::size_t forward_index, bool is_gradient, bool is_optional) {
  gradient::Role& role = roles_[forward_index];
  (is_gradient ? role.gradient : role.value) = static_cast<int>(signature_.parameters.size());
  Parameter& parameter = signature_.parameters.emplace_back(forward_.parameters[forward_index]);
  const Access access = parameter.access;
  parameter.optional = is_optional;
  parameter.access = !is_gradient || access == Access::Out ? Access::In
                     : access == Access::In                ? Access::Out
                                                           : Access::InOut;
  if (is_gradient) parameter.name = role.gradient_name;
}

void Backward::add_usual_parameters() {
  const std::vector<Parameter>& parameters = forward_.parameters;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& parameter = parameters[i];
    const bool tells_more = parameter.access == Access::Out && tells_more_than_inputs(forward_, parameter);
    if (parameter.access == Access::Out && has_gradient(parameter)) {
      add(i, /*is_gradient=*/true, parameter.optional || !tells_more);
    } else if (parameter.access != Access::Out || parameter.optional || tells_more) {
      add(i, /*is_gradient=*/false, parameter.optional);
    }
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].access != Access::Out && has_gradient(parameters[i]))
      add(i, /*is_gradient=*/true, /*is_optional=*/true);
  }
  // To run such a scan again takes a launch of its own, which its results may spare.
  if (!may_scan_across(sources_, written_kernel(sources_, declaration_))) return;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].access == Access::Out && has_gradient(parameters[i]) && !parameters[i].optional)
      add(i, /*is_gradient=*/false, /*is_optional=*/true);
  }
}

void Backward::add_listed_parameters() {
  syntax::Diagnostics diagnostics(sources_);
  std::vector<std::string_view> names;  // each parameter's, and then its gradient's
  for (const gradient::Role& role : roles_) names.insert(names.end(), {role.name, role.gradient_name});
  for (const syntax::ParameterDeclaration& listed : declaration_.listed) {
    const syntax::Expression& name = listed.name;
    const auto found = static_cast<std::size_t>(std::ranges::find(names, name.text) - names.begin());
    const bool is_gradient = found % 2 == 1;
    if (found == names.size() || (is_gradient && !has_gradient(forward_.parameters[found / 2]))) {
      diagnostics.add(
          name.position,
          fmt::format("{} is no parameter of `{}`, nor the gradient of a tensor of floats there{}", quoted(name.text),
                      forward_.name, found == names.size() ? syntax::suggest(name.text, names) : ""));
    } else if (is_gradient ? roles_[found / 2].gradient : roles_[found / 2].value) {
      diagnostics.add(name.position, fmt::format("two parameters are called {}", quoted(name.text)));
    } else if (listed.optional && !is_gradient && !forward_.parameters[found / 2].optional &&
               forward_.parameters[found / 2].access != Access::Out) {
      diagnostics.add(name.position, fmt::format("{} is not optional in `{}`", quoted(name.text), forward_.name));
    } else if (!listed.type.text.empty() && (!is_gradient || forward_.parameters[found / 2].access != Access::In)) {
      diagnostics.add(listed.type.position, "only the gradient of an input may have a type of its own");
    } else {
      add(found / 2, is_gradient, listed.optional);
      if (!listed.type.text.empty()) set_type(listed.type);
    }
  }
  diagnostics.throw_if_any();
}

// Of the last parameter.
void Backward::set_type(const syntax::Expression& type) {
  Parameter& parameter = signature_.parameters.back();
  const auto constant = std::ranges::find(signature_.constants, type.text, &ConstantParameter::name);
  const std::optional<DType> named = parse_dtype(type.text);
  parameter.type_constant.reset();
  if (constant != signature_.constants.end()) {
    parameter.type_constant = constant - signature_.constants.begin();
  } else if (named && is_float(*named)) {
    parameter.type = *named;
  } else {
    syntax::Diagnostics(sources_).stop(
        type.position, fmt::format("{} is no type of floats, nor a compile-time parameter", quoted(type.text)));
  }
}

// A size that no tensor binds would be 0.
void Backward::expect_all_sizes() const {
  for (const Parameter& parameter : forward_.parameters) {
    for (const Extent& extent : parameter.extents) {
      if (parameter.optional || extent.kind == Extent::Kind::Expression ||
          std::ranges::any_of(signature_.parameters,
                              [&](const Parameter& own) { return !own.optional && binds(own, extent); })) {
        continue;
      }
      syntax::Diagnostics(sources_).stop(declaration_.name.position,
                                         fmt::format("no parameter that must be given has the size {}; add {}",
                                                     quoted(extent.text), quoted(parameter.name)));
    }
  }
}

gradient::Request Backward::request_for(const Variant& variant) const {
  gradient::Request request = roles_;
  for (gradient::Role& role : request) {
    for (std::optional<int>* index : {&role.value, &role.gradient}) {
      if (*index && signature_.parameters[**index].optional && **index < std::ssize(variant.tensors) &&
          !variant.tensors[**index].present)
        index->reset();
    }
  }
  return request;
}

Variant Backward::forward_variant(const Variant& variant) const {
  Variant forward{.constants = variant.constants};
  for (const gradient::Role& role : request_for(variant)) {
    const Parameter& parameter = forward_.parameters[forward.tensors.size()];
    forward.tensors.push_back({.present = !parameter.optional || role.value || role.gradient});
  }
  return forward;
}

ir::Kernel Backward::derive(ir::Kernel forward, const Variant& variant, const std::vector<Constant>& candidate,
                            std::optional<gradient::TapeParameter> tape) const {
  gradient::Request request = request_for(variant);
  syntax::Diagnostics diagnostics(sources_);
  for (std::size_t i = 0; i < request.size(); ++i) {
    const Parameter& parameter = forward_.parameters[i];
    if (!request[i].gradient || parameter.access == Access::Out) continue;
    if (roles_[i].value && !request[i].value)
      diagnostics.stop(declaration_.name.position,
                       fmt::format("`{}` is given without `{}`", request[i].gradient_name, request[i].name));
    const Parameter& own = signature_.parameters[*request[i].gradient];
    const Constant type = own.type_constant ? candidate[*own.type_constant] : own.type;
    if (!std::holds_alternative<DType>(type))
      diagnostics.stop(declaration_.name.position, fmt::format("the type of `{}` is a number", own.name));
    request[i].gradient_type = std::get<DType>(type);
  }
  forward.name = signature_.name;
  try {
    return gradient::derive(std::move(forward), request, tape);
  } catch (const gradient::NotDifferentiable& error) {
    diagnostics.stop(error.position.value_or(declaration_.name.position), error.what());
  }
}

}  // namespace kiln::check
