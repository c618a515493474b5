#pragma once

// The language works on integers in 32 bits. Where the operands of a product are known to fit in 16, a vector holds
// twice as many, and one instruction multiplies them and adds neighbours.

#include <span>

#include "compiler/cpu/emit/frame.h"

namespace kiln::cpu {

/// The instruction, if there is one, that multiplies pairs of 16-bit operands and sums each pair into one lane. Where
/// the machine has VNNI, LLVM joins the integer one to the addition that follows.
const char* pair_instruction(const Machine& machine, DType operand);

/// Whether `tile` is a fused product of `i32`s that fit in 16 bits.
bool is_short_product(const Plan& plan, ir::Value tile);

/// The elements of such a product at each of `points` in turn, with neighbours added. They fill one vector of `i32`.
Vec read_pair_sums(Frame& frame, ir::Value product, std::span<const Point> points);

}  // namespace kiln::cpu
