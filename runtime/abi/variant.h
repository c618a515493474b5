#pragma once

// The facts about a call that code may be specialised on. They are few and coarse, so a kernel has a bounded number
// of variants.

#include <bitset>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/abi/signature.h"

namespace kiln {

/// The widest load or store of a GPU's thread, and so the alignment that is worth knowing.
inline constexpr int kVectorBytes = 16;

/// Each level includes the one before.
enum class Alignment : std::uint8_t {
  Element,
  Rows,   ///< Not empty, and has a unit axis. The address and every other stride are positive multiples of 16 bytes.
  Whole,  ///< The length of the unit axis is a multiple of 16 bytes too.
};

struct TensorFacts {
  bool present = true;
  std::int8_t unit_axis = -1;  ///< an axis whose stride is 1, if not negative
  Alignment alignment = Alignment::Element;
  /// The first parameter that is the very same view, if it is an earlier one and one of them is written.
  std::int8_t same_as = -1;

  bool operator==(const TensorFacts&) const = default;
};

/// In a compact variant, every size and the magnitude of every stride is below this.
inline constexpr std::int64_t kCompactLimit = std::int64_t{1} << 30;

struct Variant {
  std::vector<std::optional<Constant>> constants;  ///< by `Signature::constants`; empty where the compiler decides
  std::vector<TensorFacts> tensors;                ///< by `Signature::parameters`; a scalar's entry says nothing
  bool compact = false;
  bool may_alias = false;        ///< Any output may be the same view as any input, whatever `same_as` says.
  bool tf32 = false;             ///< `f32` products may round their operands to TF32.
  bool debug = false;            ///< `assert` is checked.
  bool batch_invariant = false;  ///< No choice depends on the sizes, so neither does the order of any sum.

  bool operator==(const Variant&) const = default;
};

/// Nothing if the variant leaves it to the compiler.
inline std::optional<DType> type_of(const Parameter& parameter, const Variant& variant) {
  if (!parameter.type_constant) return parameter.type;
  const std::optional<Constant>& constant = variant.constants[*parameter.type_constant];
  if (!constant || !std::holds_alternative<DType>(*constant)) return std::nullopt;
  return std::get<DType>(*constant);
}

using ParameterSet = std::bitset<kMaxParameters>;

/// A coarse picture of a call. It chooses among candidates and schedules, and code is right whatever it says.
struct SizeClass {
  std::vector<std::int64_t> sizes;  ///< by `Signature::sizes`, rounded up; empty if not known, which means large
  int processors = 0;               ///< 0 if not known

  bool operator==(const SizeClass&) const = default;
};

}  // namespace kiln
