#pragma once

// Scalar expressions as source text, with the language's rules and no undefined behaviour.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/target/target.h"
#include "runtime/types/scalar.h"

namespace kiln::gpu::print {

/// An operand. Its text has exactly its type, and needs no parentheses.
struct Term {
  std::string text;
  DType type = DType::I32;
  std::optional<Bits> constant;
};

Term literal(DType type, Bits value);

/// A string literal that holds exactly these bytes.
std::string string_literal(std::string_view text);

// Each of these gives an expression to initialise a value of the result's type with.
std::string compute(ScalarOp op, DType result, std::span<const Term> operands, const Target& target);
std::string convert(DType result, const Term& value, const Target& target);
/// Runs `text`, which `flaw_in_assembly` has passed.
std::string asm_statement(std::string_view text, std::span<const Term> results, std::span<const Term> inputs,
                          const Target& target);
std::string pack(DType whole, std::span<const Term> parts);
std::string unpack(DType result, const Term& whole, int part);

}  // namespace kiln::gpu::print
