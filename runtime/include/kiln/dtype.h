#pragma once

#include <cstdint>

namespace kiln {

/// The element types of the language. Stored files hold these numbers, so new types go at the end.
enum class DType : std::uint8_t {
  Bool,
  I8,
  U8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  F8E4M3,
  F8E5M2,
  F16,
  BF16,
  F32,
  F64,
  F8E4M3FNUZ,
  F8E5M2FNUZ,
  E8M0,
  // Two of these share a byte along a tensor's last axis, the first in its low bits.
  I4,
  U4,
  F4E2M1,
};

}  // namespace kiln
