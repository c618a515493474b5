#pragma once

#include <cstdint>

namespace kiln {

/// The element types of the language. Stored files hold these numbers, so new types go at the end.
enum class DType : std::uint8_t { Bool, I8, U8, I16, U16, I32, U32, I64, U64, F8E4M3, F8E5M2, F16, BF16, F32, F64 };

}  // namespace kiln
