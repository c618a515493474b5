#pragma once

// Which matrix element each lane holds, written out from the PTX manual's "Matrix Fragments" sections and from AMD's
// Matrix Instruction Calculator. Nothing is shared with the compiler, so that a mistake there shows as a wrong answer.

#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu::sim {

enum class Matrix : std::uint8_t { A, B, D };

struct Element {
  int row = 0;
  int column = 0;
  int product = 0;  ///< which of the four that `mma.m8n8k4` on `f16` computes

  bool operator==(const Element&) const = default;
};

/// Element `i` of a lane's fragment, counted from the low bits of its first register.
Element element_of(const inst::Mma& multiply, Matrix matrix, int lane, int i);

}  // namespace kiln::gpu::sim
