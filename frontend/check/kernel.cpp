#include "frontend/check/kernel.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "compiler/ir/verify.h"
#include "compiler/passes/lower_packed_types.h"
#include "compiler/passes/simplify.h"
#include "compiler/passes/speculate_loads.h"
#include "compiler/passes/split_across_reductions.h"
#include "frontend/check/expressions.h"
#include "frontend/check/hazards.h"
#include "frontend/check/numbers.h"
#include "frontend/check/reachable.h"
#include "frontend/check/signature.h"
#include "frontend/check/statements.h"
#include "frontend/check/warnings.h"
#include "frontend/limits.h"
#include "runtime/support/fail.h"

namespace kiln::check {
namespace {

using syntax::KernelDeclaration;

// A command line cannot tell `1` from `1.0` or from `true`, so a number follows the kind of the default.
Constant conform(const Constant& given, const std::optional<Constant>& fallback) {
  const auto* integer = std::get_if<std::int64_t>(&given);
  if (integer == nullptr || !fallback) return given;
  if (std::holds_alternative<double>(*fallback)) return static_cast<double>(*integer);
  if (std::holds_alternative<bool>(*fallback) && (*integer == 0 || *integer == 1)) return *integer == 1;
  return given;
}

// Lists the combinations depth first, since a default may use the parameters before it.
class Combinations {
 public:
  std::vector<Candidate> all;

  Combinations(const syntax::Sources& sources, const KernelDeclaration& kernel, const Signature& signature,
               const Variant& variant)
      : context_(sources), kernel_(kernel), signature_(signature), variant_(variant) {
    context_.attempt([&] { extend(); });
    context_.diagnostics.throw_if_any();
  }

 private:
  std::vector<Constant> choices(std::size_t index) {
    const syntax::ConstantDeclaration& declaration = kernel_.constants[index];
    context_.position = declaration.name.position;
    context_.default_float = default_float_of(signature_, variant_, chosen_);
    if (index < variant_.constants.size() && variant_.constants[index]) {
      std::optional<Constant> like = signature_.constants[index].fallback;
      if (!like && !declaration.values.empty()) like = constant_of(evaluate(context_, declaration.values[0]));
      return {conform(*variant_.constants[index], like)};
    }
    if (declaration.values.empty()) {
      context_.error("`{0}` has no default and no argument implies it; give it, as in `-D {0}=...`",
                     declaration.name.text);
    }
    if (std::ssize(declaration.values) > limits::kCandidates) too_many();
    std::vector<Constant> values;
    for (const syntax::Expression& written : declaration.values) {
      const StaticValue static_value = evaluate(context_, written);
      const std::optional<Constant> value = constant_of(static_value);
      if (!value)
        context_.error("this must be a type or a number that is known at compile time, but is {}",
                       describe(static_value));
      if (std::ranges::count(values, *value) == 0) values.push_back(*value);
    }
    return values;
  }

  [[noreturn]] void too_many() {
    context_.position = kernel_.name.position;
    context_.stop(fmt::format("the candidates make more than {} combinations", limits::kCandidates));
  }

  void extend() {
    const std::size_t index = chosen_.size();
    if (index == kernel_.constants.size()) {
      if (std::ssize(all) == limits::kCandidates) too_many();
      return all.push_back(chosen_);
    }
    for (const Constant& value : choices(index)) {
      const Scope::Nested nested(*context_.scope);
      context_.scope->bind(kernel_.constants[index].name.text, static_value_of(value));
      chosen_.push_back(value);
      try {
        extend();
      } catch (const RequireFailed& unmet) {
        context_.diagnostics.stop(unmet.position, unmet.message);
      }
      chosen_.pop_back();
    }
  }

  Context context_;
  const KernelDeclaration& kernel_;
  const Signature& signature_;
  const Variant& variant_;
  Candidate chosen_;
};

void bind_argument(Context& context, std::string_view name, Input::Kind kind, std::size_t index, DType type) {
  const Input input{kind, static_cast<std::uint16_t>(index)};
  context.scope->bind(name, context.tile(context.builder().value(ir::Argument{input}, {}, {type, {}})));
}

void bind_parameter(Context& context, const syntax::ParameterDeclaration& declaration, int index, DType type,
                    const Variant& variant) {
  Tensor tensor{.name = declaration.name.text, .dtype = type};
  for (const syntax::Expression& written : declaration.extents) {
    tensor.extents.push_back(as_index(context, evaluate(context, written), "a size"));
  }
  const bool is_absent = declaration.optional && index < std::ssize(variant.tensors) && !variant.tensors[index].present;
  context.scope->bind(tensor.name, is_absent ? tensor : declare_tensor(context, tensor, declaration.access, index));
}

// It sees the kernel's other parameters.
void bind_function(Context& context, const syntax::ConstantDeclaration& declaration) {
  const StaticValue function = evaluate(context, declaration.values[0]);
  if (!function.is<Function>() && !function.is<NewAxis>())
    context.error("`{}` takes a function or `None`, and not {}", declaration.name.text, describe(function));
  context.scope->bind(declaration.name.text, function);
}

void run(Context& context, const KernelDeclaration& kernel, const Signature& signature, const Variant& variant,
         const Candidate& candidate) {
  ensure(candidate.size() == signature.constants.size(), "a candidate has a value for each constant");
  context.position = kernel.name.position;
  for (std::size_t i = 0; i < candidate.size(); ++i)
    context.scope->bind(signature.constants[i].name, static_value_of(candidate[i]));
  const bool has_parameters = context.attempt([&] {
    std::vector<DType> types;
    for (const auto& parameter : kernel.parameters) {
      types.push_back(context.as_type(evaluate(context, parameter.type), syntax::quoted(parameter.type.text)));
    }
    for (std::size_t i = 0; i < signature.sizes.size(); ++i) {
      bind_argument(context, signature.sizes[i], Input::Kind::Size, i, DType::I64);
    }
    // Scalars come first, since a shape may use them.
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (!kernel.parameters[i].is_tensor)
        bind_argument(context, kernel.parameters[i].name.text, Input::Kind::Scalar, i, types[i]);
    }
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (kernel.parameters[i].is_tensor)
        bind_parameter(context, kernel.parameters[i], static_cast<int>(i), types[i], variant);
    }
    // Only now, since the shapes must come out as they do in the signature, which knows no types.
    context.default_float = default_float_of(signature, variant, candidate);
    for (const syntax::ConstantDeclaration& function : kernel.functions) bind_function(context, function);
    for (const auto& constant : kernel.constants)
      context.note_sighting(constant.name, context.scope->find(constant.name.text)->static_value);
    for (const auto& parameter : kernel.parameters)
      context.note_sighting(parameter.name, context.scope->find(parameter.name.text)->static_value);
  });
  try {
    if (has_parameters) execute(context, kernel.body);
  } catch (const RequireFailed&) {
    context.diagnostics.throw_if_any();
    throw;
  }
  context.diagnostics.throw_if_any();
}

[[noreturn]] void refuse(const syntax::Sources& sources, const Signature& signature, const Candidate& candidate,
                         const RequireFailed& unmet, std::size_t tried) {
  std::string values;
  for (std::size_t i = 0; i < candidate.size(); ++i) {
    values += fmt::format("{}{} = {}", i == 0 ? "with " : ", ", signature.constants[i].name, to_string(candidate[i]));
  }
  if (tried > 1) values += fmt::format("; none of the {} candidates meets every `require`", tried);
  const std::string message = values.empty() ? unmet.message : fmt::format("{} ({})", unmet.message, values);
  throw Refused({syntax::diagnose(sources, syntax::Severity::Error, unmet.position, message)});
}

}  // namespace

KernelChecker::KernelChecker(const syntax::Sources& sources, const KernelDeclaration& declaration)
    : sources_(sources),
      owner_(kernel_to_check(sources, declaration)),
      signature_(signature_of(sources, declaration_)) {
  const KernelDeclaration& forward = forward_kernel(sources, declaration);
  forward_.name = forward.name.text;
  if (forward.tape_of) tape_ = add_tape(forward_);
  if (declaration.gradient_of) backward_.emplace(sources, declaration, forward_);
}

std::vector<std::pair<int, std::optional<int>>> KernelChecker::usual_parameters() const {
  std::vector<std::pair<int, std::optional<int>>> usual;
  for (std::size_t i = 0; backward_ && i < signature_.parameters.size(); ++i) {
    const gradient::Role& role = backward_->roles()[i];
    const bool is_optional = signature_.parameters[i].optional;
    if (role.gradient && (role.value || !is_optional))
      usual.emplace_back(*role.gradient, is_optional ? role.value : std::nullopt);
    if (role.value && !is_optional) usual.emplace_back(*role.value, std::nullopt);
  }
  return usual;
}

void KernelChecker::add_defaults(std::vector<std::optional<Constant>>& constants) const {
  Context context(sources_);
  constants.resize(signature_.constants.size());
  for (std::size_t i = 0; i < constants.size(); ++i) {
    const syntax::ConstantDeclaration& declaration = declaration_.constants[i];
    if (!constants[i] && !declaration.has_candidates && !declaration.values.empty()) {
      context.default_float = default_float_of(signature_, {.constants = constants}, {});
      // A default that is wrong stays open, for `candidates` to report.
      try {
        context.attempt([&] { constants[i] = constant_of(evaluate(context, declaration.values[0])); });
      } catch (const RequireFailed&) {
        return;
      }
    }
    context.scope->bind(
        declaration.name.text,
        constants[i] ? static_value_of(conform(*constants[i], signature_.constants[i].fallback)) : Unusable{});
  }
}

std::vector<Candidate> KernelChecker::candidates(const Variant& given, std::size_t most) const {
  const Variant variant = as_written(given);
  const std::vector<Candidate> all = Combinations(sources_, declaration_, signature_, variant).all;
  std::vector<Candidate> kept;
  std::int64_t steps = 0;
  const bool skips_parallel = !may_require_in_parallel(sources_, declaration_);
  for (const Candidate& candidate : all) {
    Context context(sources_);
    context.skips_parallel = skips_parallel;
    try {
      run(context, declaration_, signature_, variant, candidate);
      kept.push_back(candidate);
    } catch (const RequireFailed&) {
    }
    if (kept.size() == most) break;
    steps += context.steps;
    if (steps > limits::kStepsOfAllCandidates) {
      syntax::Diagnostics(sources_).stop(
          declaration_.name.position,
          fmt::format("trying the `require`s of {} candidates takes more than {} expressions", all.size(),
                      limits::kStepsOfAllCandidates));
    }
  }
  if (kept.empty()) refuse_all(variant, all);
  return kept;
}

// A candidate's first `require` to fail may be one that others meet. The cause is the one that fails most of them.
void KernelChecker::refuse_all(const Variant& variant, const std::vector<Candidate>& all) const {
  struct Tally {
    RequireFailed unmet;
    const Candidate* first = nullptr;
    const Candidate* last = nullptr;
    int candidates = 0;
  };
  std::vector<Tally> tallies;
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::uint32_t>, std::size_t> by_position;
  std::int64_t steps = 0;
  const bool skips_parallel = !may_require_in_parallel(sources_, declaration_);
  for (const Candidate& candidate : all) {
    std::vector<RequireFailed> failed;
    Context context(sources_);
    context.skips_parallel = skips_parallel;
    context.unmet = &failed;
    try {
      run(context, declaration_, signature_, variant, candidate);
    } catch (const Error&) {
      // What follows a `require` may be wrong without it.
    }
    for (const RequireFailed& unmet : failed) {
      const ir::Position at = unmet.position;
      const auto [entry, is_new] = by_position.try_emplace({at.file, at.line, at.column}, tallies.size());
      Tally& tally = is_new ? tallies.emplace_back(Tally{unmet, &candidate}) : tallies[entry->second];
      if (std::exchange(tally.last, &candidate) != &candidate) ++tally.candidates;
    }
    if (steps += context.steps; steps > limits::kStepsOfAllCandidates) break;
  }
  const Tally& most = *std::ranges::max_element(tallies, {}, &Tally::candidates);
  refuse(sources_, signature_, *most.first, most.unmet, all.size());
}

ir::Kernel KernelChecker::lower(const Variant& variant, const Candidate& candidate,
                                std::vector<Diagnostic>* warnings) const {
  ir::Kernel kernel = lower_text(variant, candidate, warnings);
  if (backward_) return backward_->derive(std::move(kernel), variant, candidate, tape_);
  if (tape_) return gradient::with_tape(std::move(kernel), *tape_);
  gradient::drop_gradient_rules(kernel);
  return kernel;
}

gradient::TapeSize KernelChecker::tape_size(const Variant& variant, const Candidate& candidate) const {
  return gradient::tape_size(lower_text(variant, candidate, nullptr));
}

ir::Kernel KernelChecker::lower_text(const Variant& variant, const Candidate& candidate,
                                     std::vector<Diagnostic>* warnings) const {
  Context context(sources_);
  context.kernel.name = forward_.name;
  std::vector<Sighting> seen;
  if (sightings != nullptr) context.sightings = &seen;
  for (const SourceFile& file : sources_.files) context.kernel.files.push_back(file.name);
  try {
    run(context, declaration_, signature_, as_written(variant), candidate);
  } catch (const RequireFailed& unmet) {
    refuse(sources_, signature_, candidate, unmet, 1);
  } catch (const SourceError&) {
    if (sightings != nullptr && sightings->all.empty()) sightings->all = seen;
    throw;
  }
  if (sightings != nullptr) {
    if (!std::exchange(sightings->is_whole, true)) sightings->all.clear();
    sightings->all.insert(sightings->all.end(), seen.begin(), seen.end());
  }
  if (warnings != nullptr && !backward_) add_warnings(context, declaration_, *warnings);
  context.span_notes.masks_neutral_terms = is_derived();
  mask_padding(context.kernel, context.span_notes, context.diagnostics);
  lower_packed_types(context.kernel, std::move(context.unpacked_bytes));
  if (!is_derived()) return std::move(context.kernel);
  simplify(context.kernel);
  if (refuse_hazards(context.kernel, context.diagnostics, /*for_any_size=*/false)) simplify(context.kernel);
  return std::move(context.kernel);
}

ir::Kernel KernelChecker::finish(ir::Kernel kernel, bool for_any_size) const {
  simplify(kernel);
  syntax::Diagnostics diagnostics(sources_);
  if (!is_derived() && refuse_hazards(kernel, diagnostics, for_any_size)) simplify(kernel);
  speculate_loads(kernel);
  split_across_reductions(kernel);
  ir::verify(kernel);
  return kernel;
}

}  // namespace kiln::check
