#pragma once

#include <kiln/dtype.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace kiln {

enum class TypeClass : std::uint8_t { Bool, Signed, Unsigned, Float };

struct TypeRow {
  DType type;
  std::string_view name;
  TypeClass type_class;
  int bits;               ///< in memory
  int fraction_bits = 0;  ///< of a float, without the leading 1
};

// clang-format off
inline constexpr auto kTypeTable = std::to_array<TypeRow>({
    {DType::Bool,       "bool",       TypeClass::Bool,      8},
    {DType::I8,         "i8",         TypeClass::Signed,    8},
    {DType::U8,         "u8",         TypeClass::Unsigned,  8},
    {DType::I16,        "i16",        TypeClass::Signed,   16},
    {DType::U16,        "u16",        TypeClass::Unsigned, 16},
    {DType::I32,        "i32",        TypeClass::Signed,   32},
    {DType::U32,        "u32",        TypeClass::Unsigned, 32},
    {DType::I64,        "i64",        TypeClass::Signed,   64},
    {DType::U64,        "u64",        TypeClass::Unsigned, 64},
    {DType::F8E4M3,     "f8e4m3",     TypeClass::Float,     8,  3},
    {DType::F8E5M2,     "f8e5m2",     TypeClass::Float,     8,  2},
    {DType::F16,        "f16",        TypeClass::Float,    16, 10},
    {DType::BF16,       "bf16",       TypeClass::Float,    16,  7},
    {DType::F32,        "f32",        TypeClass::Float,    32, 23},
    {DType::F64,        "f64",        TypeClass::Float,    64, 52},
    {DType::F8E4M3FNUZ, "f8e4m3fnuz", TypeClass::Float,     8,  3},
    {DType::F8E5M2FNUZ, "f8e5m2fnuz", TypeClass::Float,     8,  2},
    {DType::E8M0,       "e8m0",       TypeClass::Float,     8,  0},
    {DType::I4,         "i4",         TypeClass::Signed,    4},
    {DType::U4,         "u4",         TypeClass::Unsigned,  4},
    {DType::F4E2M1,     "f4e2m1",     TypeClass::Float,     4,  1},
});
// clang-format on

constexpr const TypeRow& row_of(DType type) { return kTypeTable[static_cast<std::size_t>(type)]; }
static_assert(std::ranges::all_of(kTypeTable, [](const TypeRow& row) { return &row_of(row.type) == &row; }),
              "the rows are in the order of `DType`");

constexpr std::string_view name_of(DType type) { return row_of(type).name; }

constexpr std::optional<DType> parse_dtype(std::string_view name) {
  const auto row = std::ranges::find(kTypeTable, name, &TypeRow::name);
  return row == kTypeTable.end() ? std::nullopt : std::optional(row->type);
}

constexpr int width_of(DType type) { return row_of(type).bits; }
/// The bytes that hold one element.
constexpr int size_of(DType type) { return (width_of(type) + 7) / 8; }
/// Whether two elements share a byte of a tensor. No back end sees such a type: see `lower_packed_types`.
constexpr bool is_packed(DType type) { return width_of(type) == 4; }

constexpr bool is_float(DType type) { return row_of(type).type_class == TypeClass::Float; }
constexpr bool is_signed_integer(DType type) { return row_of(type).type_class == TypeClass::Signed; }
constexpr bool is_integer(DType type) {
  return is_signed_integer(type) || row_of(type).type_class == TypeClass::Unsigned;
}

/// Whether it is one of the four `f8` types.
constexpr bool is_f8(DType type) { return is_float(type) && width_of(type) == 8 && type != DType::E8M0; }

/// The type in which arithmetic on `type` is done.
constexpr DType widened(DType type) {
  if (type == DType::Bool || width_of(type) >= 32) return type;
  return is_float(type) ? DType::F32 : DType::I32;
}

constexpr DType unsigned_of_size(int bytes) {
  return bytes == 1 ? DType::U8 : bytes == 2 ? DType::U16 : bytes == 4 ? DType::U32 : DType::U64;
}

/// The unsigned integer that is as wide.
constexpr DType bits_type(DType type) { return is_packed(type) ? DType::U4 : unsigned_of_size(size_of(type)); }

}  // namespace kiln
