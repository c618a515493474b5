#pragma once

#include <kiln/dtype.h>

#include <array>
#include <optional>
#include <string_view>

namespace kiln {

inline constexpr std::array<std::string_view, 15> kDTypeNames = {
    "bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"};

constexpr std::string_view name_of(DType type) { return kDTypeNames[static_cast<std::size_t>(type)]; }

constexpr std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kDTypeNames.size(); ++i) {
    if (kDTypeNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// Bytes in memory. A `bool` takes one.
constexpr int size_of(DType type) {
  constexpr std::array<int, 15> sizes = {1, 1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 2, 2, 4, 8};
  return sizes[static_cast<std::size_t>(type)];
}

constexpr bool is_float(DType type) { return type >= DType::F8E4M3; }
constexpr bool is_integer(DType type) { return type != DType::Bool && !is_float(type); }
constexpr bool is_signed_integer(DType type) {
  return type == DType::I8 || type == DType::I16 || type == DType::I32 || type == DType::I64;
}

/// The type in which arithmetic on `type` is done.
constexpr DType widened(DType type) {
  if (type == DType::Bool || size_of(type) >= 4) return type;
  return is_float(type) ? DType::F32 : DType::I32;
}

constexpr DType unsigned_of_size(int bytes) {
  return bytes == 1 ? DType::U8 : bytes == 2 ? DType::U16 : bytes == 4 ? DType::U32 : DType::U64;
}

}  // namespace kiln
