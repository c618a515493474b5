#include "runtime/store/translate.h"

#include <algorithm>
#include <optional>
#include <span>

#include "runtime/launch/binding.h"
#include "runtime/store/records.h"

namespace kiln::store {
namespace {

template <typename Item>
std::optional<std::size_t> position_of(const std::vector<Item>& items, const std::string& name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found == items.end() ? std::nullopt : std::optional<std::size_t>(found - items.begin());
}

class Translator {
 public:
  Translator(const Variant& variant, const Signature& from, const Signature& to)
      : variant_(variant), from_(from), to_(to), result_(variant) {
    result_.constants.assign(to.constants.size(), std::nullopt);
    result_.tensors.clear();
  }

  std::optional<Variant> run(bool keeps_defaults) && {
    for (std::size_t i = 0; i < from_.parameters.size(); ++i) {
      const Parameter& parameter = from_.parameters[i];
      const bool is_left_out = parameter.is_tensor ? !variant_.tensors[i].present : parameter.fallback.has_value();
      if (!is_left_out && !position_of(to_.parameters, parameter.name)) return std::nullopt;
    }
    for (const Parameter& parameter : to_.parameters) {
      if (!add(parameter)) return std::nullopt;
    }
    for (std::uint32_t i = 0; i < from_.constants.size(); ++i) {
      if (!carry_over(i, keeps_defaults)) return std::nullopt;
    }
    for (std::uint32_t i = 0; i < to_.constants.size(); ++i) {
      if (!settle_constant(to_, i, result_.constants[i])) return std::nullopt;
    }
    return std::move(result_);
  }

 private:
  bool add(const Parameter& parameter) {
    const std::optional<std::size_t> position = position_of(from_.parameters, parameter.name);
    TensorFacts& facts = result_.tensors.emplace_back(position ? variant_.tensors[*position]
                                                               : TensorFacts{.present = !parameter.is_tensor});
    if (!facts.present) return parameter.optional;
    if (!position) return parameter.fallback.has_value();

    const Parameter& known = from_.parameters[*position];
    if (known.is_tensor != parameter.is_tensor || known.access != parameter.access ||
        known.extents.size() != parameter.extents.size()) {
      return false;
    }
    if (facts.same_as >= 0) {
      const std::optional<std::size_t> same = position_of(to_.parameters, from_.parameters[facts.same_as].name);
      if (!same || *same >= result_.tensors.size()) return false;
      facts.same_as = static_cast<std::int8_t>(*same);
    }
    const std::optional<DType> type = type_of(known, variant_);
    if (parameter.type_constant && !result_.constants[*parameter.type_constant])
      result_.constants[*parameter.type_constant] = type;
    return !parameter.is_tensor || type_of(parameter, result_) == type;  // A scalar is converted at each call.
  }

  bool carry_over(std::uint32_t index, bool keeps_defaults) {
    const std::optional<Constant>& value = variant_.constants[index];
    bool is_named = false;
    bool is_implied = false;
    for (std::size_t i = 0; i < from_.parameters.size(); ++i) {
      if (!implies(from_.parameters[i], index)) continue;
      is_named = true;
      is_implied = is_implied || variant_.tensors[i].present;
    }
    const bool is_default = !value || value == from_.constants[index].fallback;
    const std::optional<std::size_t> position = position_of(to_.constants, from_.constants[index].name);
    if (!position) return is_default || is_named;
    if (!result_.constants[*position] && (is_implied || !is_default || keeps_defaults))
      result_.constants[*position] = value;
    return true;
  }

  const Variant& variant_;
  const Signature& from_;
  const Signature& to_;
  Variant result_;
};

Argument argument_of(const Constant& constant) {
  return std::visit([](auto value) { return Argument(value); }, constant);
}

class Adapted final : public Runnable {
 public:
  Adapted(std::shared_ptr<const Runnable> code, SignedVariant built, SignedVariant called, Device device)
      : code_(std::move(code)), built_(std::move(built)), called_(std::move(called)), device_(device) {
    for (const Parameter& parameter : called_.signature.parameters)
      positions_.push_back(position_of(built_.signature.parameters, parameter.name));
  }

  void run(const Call& call, const LaunchOptions& options) const override { code_->run(rebound(call), options); }

  std::uint64_t prepare(const Call& call, const LaunchOptions& options) const override {
    return code_->prepare(rebound(call), options);
  }

 private:
  Call rebound(const Call& call) const {
    const std::vector<Parameter>& parameters = called_.signature.parameters;
    std::vector<Argument> arguments(built_.signature.parameters.size());
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (positions_[i]) {
        arguments[*positions_[i]] = argument(i, call.arguments[i]);
      } else if (!parameters[i].is_tensor && !is_default(i, call.arguments[i].value)) {
        arguments.push_back(arg(parameters[i].name, argument(i, call.arguments[i])));  // to be refused by name
      }
    }
    for (std::size_t i = 0; i < built_.variant.constants.size(); ++i) {
      if (const std::optional<Constant>& constant = built_.variant.constants[i])
        arguments.push_back(arg(built_.signature.constants[i].name, argument_of(*constant)));
    }
    CheckedCall checked(built_.signature, arguments);
    // Strides that no element uses stay as they were set for the variant.
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (positions_[i] && parameters[i].is_tensor) checked.call.arguments[*positions_[i]] = call.arguments[i];
    }
    checked.call.ignores_failures = call.ignores_failures;
    return checked.call;
  }

  DType type(std::size_t index) const { return *type_of(called_.signature.parameters[index], called_.variant); }

  bool is_default(std::size_t index, Bits value) const {
    const auto number = [](auto given) { return static_cast<double>(given); };
    return value == from_double(type(index), std::visit(number, *called_.signature.parameters[index].fallback));
  }

  Argument argument(std::size_t index, const BoundArgument& bound) const {
    const Parameter& parameter = called_.signature.parameters[index];
    if (!parameter.is_tensor) {
      if (is_float(type(index))) return to_double(type(index), bound.value);
      return is_signed_integer(type(index)) ? Argument(static_cast<std::int64_t>(bound.value)) : Argument(bound.value);
    }
    if (!called_.variant.tensors[index].present) return absent;
    const std::size_t rank = parameter.extents.size();
    return view(reinterpret_cast<void*>(bound.value), type(index), std::span(bound.extents).first(rank),
                std::span(bound.strides).first(rank))
        .on(device_);
  }

  std::shared_ptr<const Runnable> code_;
  SignedVariant built_;
  SignedVariant called_;
  Device device_;
  std::vector<std::optional<std::size_t>> positions_;  ///< of each parameter of `called_` in `built_`
};

}  // namespace

std::vector<Variant> translate(const Variant& variant, const Signature& from, const Signature& to) {
  if (key_bytes(from) == key_bytes(to)) return {variant};
  std::vector<Variant> variants;
  for (const bool keeps_defaults : {true, false}) {
    std::optional<Variant> translated = Translator(variant, from, to).run(keeps_defaults);
    if (translated && std::ranges::count(variants, *translated) == 0) variants.push_back(std::move(*translated));
  }
  return variants;
}

SizeClass translate(const SizeClass& sizes, const Signature& from, const Signature& to) {
  SizeClass result{.processors = sizes.processors};
  for (const std::string& name : to.sizes) {
    const auto position = static_cast<std::size_t>(std::ranges::find(from.sizes, name) - from.sizes.begin());
    if (position >= sizes.sizes.size()) return {.processors = sizes.processors};
    result.sizes.push_back(sizes.sizes[position]);
  }
  return result;
}

std::shared_ptr<const Runnable> adapt(std::shared_ptr<const Runnable> code, SignedVariant built, SignedVariant called,
                                      Device device) {
  if (key_bytes(built.signature) == key_bytes(called.signature)) return code;
  return std::make_shared<Adapted>(std::move(code), std::move(built), std::move(called), device);
}

}  // namespace kiln::store
