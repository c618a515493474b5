#pragma once

// What a caller must know of a kernel. It is enough to check and bind arguments with no compiler at hand.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/abi/formula.h"

namespace kiln {

inline constexpr int kMaxTensorRank = 8;
inline constexpr int kMaxParameters = 64;  ///< also the most sizes, and the most compile-time parameters

/// The value of a compile-time parameter.
using Constant = std::variant<DType, std::int64_t, bool, double>;

/// One entry between a kernel's `<` and `>`. Its value is the first of: the caller's, the one that the arguments
/// imply, `fallback`, and one that the compiler finds (a candidate, or a default that uses earlier parameters).
struct ConstantParameter {
  std::string name;
  std::optional<Constant> fallback;
  bool compiler_decides = false;
};

enum class Access : std::uint8_t { In, Out, InOut };

/// One axis of a tensor parameter.
struct Extent {
  enum class Kind : std::uint8_t {
    Size,        ///< a bare name, which binds or repeats `Signature::sizes[index]`
    Constant,    ///< a bare name, which binds or repeats `Signature::constants[index]`
    Expression,  ///< node `index` of `Signature::formula`
  };
  Kind kind = Kind::Size;
  std::uint32_t index = 0;
  std::optional<Expr> exact;  ///< for an expression that divides: true when no division leaves a remainder
  std::string text;           ///< as written, for messages
};

struct Parameter {
  std::string name;
  bool is_tensor = true;
  DType type = DType::F32;                     ///< unless `type_constant` is set
  std::optional<std::uint32_t> type_constant;  ///< an index into `Signature::constants`
  Access access = Access::In;
  bool optional = false;
  std::vector<Extent> extents;
  std::optional<Constant> fallback;  ///< a scalar's default
};

/// Whether a tensor passed for `parameter` decides a compile-time value, by its type or an extent.
inline bool implies(const Parameter& parameter, std::uint32_t constant) {
  const auto names_it = [&](const Extent& e) { return e.kind == Extent::Kind::Constant && e.index == constant; };
  return parameter.type_constant == constant || std::ranges::any_of(parameter.extents, names_it);
}

struct Signature {
  std::string name;
  std::vector<ConstantParameter> constants;
  std::vector<std::string> sizes;
  std::vector<Parameter> parameters;
  Formula formula;
};

}  // namespace kiln
