#pragma once

#include <kiln/view.h>

#include <string>
#include <string_view>
#include <vector>

#include "runtime/abi/signature.h"

namespace kiln::test {

/// Builds a signature with no front end: `SignatureBuilder("f").constant("T").tensor("x", "T", {"M", "K"})`.
class SignatureBuilder {
 public:
  explicit SignatureBuilder(std::string name) : signature{.name = std::move(name)} {}

  SignatureBuilder& constant(std::string name, std::optional<Constant> fallback = {}, bool compiler_decides = false) {
    signature.constants.push_back({std::move(name), fallback, compiler_decides});
    return *this;
  }

  /// A name that ends in `?` is optional.
  SignatureBuilder& tensor(std::string name, std::string_view type, const std::vector<std::string>& extents,
                           Access access = Access::In) {
    const bool optional = name.ends_with('?');
    if (optional) name.pop_back();
    Parameter& parameter = add({.name = std::move(name), .access = access, .optional = optional}, type);
    for (const std::string& text : extents) parameter.extents.push_back(extent(text));
    return *this;
  }

  SignatureBuilder& scalar(std::string name, std::string_view type, std::optional<Constant> fallback = {}) {
    add({.name = std::move(name), .is_tensor = false, .fallback = fallback}, type);
    return *this;
  }

  Signature signature;

 private:
  std::optional<std::uint32_t> find_constant(std::string_view name) const {
    for (std::uint32_t i = 0; i < signature.constants.size(); ++i) {
      if (signature.constants[i].name == name) return i;
    }
    return std::nullopt;
  }

  Parameter& add(Parameter parameter, std::string_view type) {
    parameter.type_constant = find_constant(type);
    parameter.type = parse_dtype(type).value_or(DType::F32);
    return signature.parameters.emplace_back(std::move(parameter));
  }

  Extent extent(const std::string& text) {
    if (const auto index = find_constant(text)) return {Extent::Kind::Constant, *index, {}, text};
    std::uint32_t index = 0;
    while (index < signature.sizes.size() && signature.sizes[index] != text) ++index;
    if (index == signature.sizes.size()) signature.sizes.push_back(text);
    return {Extent::Kind::Size, index, {}, text};
  }
};

inline Signature gemm_signature() {
  return SignatureBuilder("gemm")
      .constant("T", DType::F32)
      .constant("BM", {}, true)
      .tensor("A", "T", {"M", "K"})
      .tensor("B", "T", {"K", "N"})
      .tensor("C", "T", {"M", "N"}, Access::Out)
      .signature;
}

/// A view of memory that is never touched.
inline View at(std::uint64_t address, const Dims& extents, const Dims& strides = {}, DType type = DType::F32) {
  return view(reinterpret_cast<void*>(address), type, extents, strides);
}

}  // namespace kiln::test
