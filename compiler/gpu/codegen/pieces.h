#pragma once

// Instruction selection for the narrow values that lie in words. NVIDIA's GPUs widen two f8s at once, and move any
// bytes of two words at once, but its compiler seldom finds that in arithmetic on the values one by one.

#include <optional>
#include <string>
#include <unordered_map>

#include "compiler/gpu/codegen/expressions.h"
#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu::print {

class Pieces {
 public:
  Pieces(const Function& function, const Target& target) : function_(function), target_(target) {}

  /// Takes each instruction in turn, and gives an expression for its result if it knows a quicker one than the usual.
  std::optional<std::string> select(const Instruction& instruction, std::span<const Term> operands);

 private:
  struct Piece {
    std::string word;
    int first_byte = 0;
  };

  std::optional<std::string> widen(Reg result, DType from, const Piece& piece);
  std::optional<std::string> permute(const Instruction& pack) const;

  const Function& function_;
  const Target& target_;
  std::unordered_map<Reg, Piece> pieces_;
};

}  // namespace kiln::gpu::print
