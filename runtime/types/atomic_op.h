#pragma once

// What an atomic does to one element of memory.

#include <array>
#include <optional>
#include <string_view>

#include "runtime/types/scalar.h"

namespace kiln {

enum class AtomicOp : std::uint8_t { Add, Min, Max, And, Or, Xor, Exchange, Cas };

inline constexpr auto kAtomicNames =
    std::to_array<std::string_view>({"add", "min", "max", "and", "or", "xor", "exchange", "cas"});

constexpr std::string_view name_of(AtomicOp op) { return kAtomicNames[static_cast<std::size_t>(op)]; }

/// The operation with which it combines the old element and its value, unless it replaces the one by the other.
constexpr std::optional<ScalarOp> combiner_of(AtomicOp op) {
  using enum ScalarOp;
  if (op >= AtomicOp::Exchange) return std::nullopt;
  return std::array{Add, Min, Max, And, Or, Xor}[static_cast<std::size_t>(op)];
}

/// Whether there is such an atomic on every target.
constexpr bool takes(AtomicOp op, DType type) {
  if (type == DType::F16 || type == DType::BF16) return op == AtomicOp::Add;
  return size_of(type) >= 4 && (is_integer(type) || op < AtomicOp::And || op > AtomicOp::Xor);
}

/// The new element. Only `Cas` reads `expected`, and it compares bits.
inline Bits updated(AtomicOp op, DType type, Bits old, Bits value, Bits expected) {
  const std::optional<ScalarOp> combiner = combiner_of(op);
  if (!combiner) return op == AtomicOp::Exchange || old == expected ? value : old;
  const DType wide = widened(type);
  return convert(type, wide, evaluate(*combiner, wide, wide, convert(wide, type, old), convert(wide, type, value)));
}

}  // namespace kiln
