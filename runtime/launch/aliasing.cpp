#include "runtime/launch/aliasing.h"

#include <algorithm>

namespace kiln {

Variant with_aliases(Variant variant, std::span<const Alias> aliases) {
  for (TensorFacts& facts : variant.tensors) facts.same_as = -1;
  for (const Alias& alias : aliases) {
    int first = alias.output;
    for (const Alias& other : aliases) {
      if (other.output == alias.output) first = std::min(first, other.input);
    }
    for (const int parameter : {alias.input, alias.output}) {
      if (parameter != first) variant.tensors[parameter].same_as = static_cast<std::int8_t>(first);
    }
  }
  return variant;
}

std::vector<Alias> aliases_of(const Signature& signature, const Variant& variant) {
  const std::vector<Parameter>& parameters = signature.parameters;
  const auto first_of = [&](int i) { return variant.tensors[i].same_as < 0 ? i : variant.tensors[i].same_as; };
  const auto is_tensor = [&](int i) { return parameters[i].is_tensor && variant.tensors[i].present; };
  const auto are_alike = [&](const Parameter& a, const Parameter& b) {
    return a.extents.size() == b.extents.size() && type_of(a, variant) == type_of(b, variant);
  };
  std::vector<Alias> aliases;
  for (int input = 0; input < std::ssize(variant.tensors); ++input) {
    if (!is_tensor(input) || parameters[input].access != Access::In) continue;
    for (int output = 0; output < std::ssize(variant.tensors); ++output) {
      if (is_tensor(output) && parameters[output].access != Access::In &&
          (variant.may_alias || first_of(input) == first_of(output)) &&
          are_alike(parameters[input], parameters[output])) {
        aliases.push_back({input, output});
      }
    }
  }
  return aliases;
}

bool is_right_with(const Image& image, std::span<const Alias> aliases) {
  return std::ranges::all_of(aliases,
                             [&](const Alias& alias) { return std::ranges::count(image.in_place, alias) != 0; });
}

ParameterSet separate_aliases(const Signature& signature, Variant& variant,
                              const std::function<bool(const Variant&)>& runs_in_place) {
  const std::vector<Alias> all = aliases_of(signature, variant);
  if (all.empty() || runs_in_place(variant)) return {};
  std::vector<Alias> kept;
  ParameterSet separated;
  for (const Alias& alias : all) {
    kept.push_back(alias);
    if (kept.size() < all.size() && runs_in_place(with_aliases(variant, kept))) continue;
    kept.pop_back();
    separated.set(alias.input);
  }
  variant = with_aliases(variant, kept);
  return separated;
}

}  // namespace kiln
