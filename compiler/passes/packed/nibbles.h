#pragma once

// Arithmetic on 4-bit elements. In a tile each has a byte, its *carrier*: an `i8` for an `i4`, and a `u8` otherwise.

#include <optional>

#include "compiler/ir/builder.h"

namespace kiln::packed {

/// Any other type is its own.
constexpr DType carrier_of(DType type) { return !is_packed(type) ? type : type == DType::I4 ? DType::I8 : DType::U8; }

/// The elements whose bits are the lowest four of the integers `bits`.
ir::Value from_bits(ir::Builder& builder, ir::Value bits, DType type);
/// As `i32`, from 0 to 15.
ir::Value to_bits(ir::Builder& builder, ir::Value elements);

/// One type at least has 4 bits.
ir::Value convert(ir::Builder& builder, ir::Value x, DType from, DType to);

/// Both elements of each byte, along the last axis.
ir::Value unpack(ir::Builder& builder, ir::Value bytes, DType type);
/// The same followed by a conversion, if there is a quicker way than the two in turn.
std::optional<ir::Value> unpack_as(ir::Builder& builder, ir::Value bytes, DType type, DType to);
/// Undoes `unpack`.
ir::Value pack(ir::Builder& builder, ir::Value elements);

}  // namespace kiln::packed
