#pragma once

// How wgmma and tcgen05 find an operand in shared memory: the canonical layouts of the PTX manual.

#include "compiler/gpu/sim/machine.h"

namespace kiln::gpu::sim {

/// Some rows of A or columns of B, with the 32 bytes along k that one instruction takes.
struct OperandPart {
  int first = 0;
  int count = 0;
  int element_bytes = 0;
};

/// Calls `visit(row or column in the part, k, bits)`. The bits above the element's are not to be used.
template <typename Visit>
void read_operand(const Accessor& by, std::int64_t address, const inst::MatrixDescriptor& descriptor,
                  const OperandPart& part, const Visit& visit) {
  constexpr int kChunkBytes = 16;
  const std::int64_t start = address + descriptor.offset;
  require_aligned(start, kChunkBytes);
  const int bytes = part.element_bytes;
  const int run = kChunkBytes / bytes;
  const int line = descriptor.swizzle_bytes;
  for (int outer = 0; outer < part.count; outer += descriptor.transposed ? run : 1) {
    for (int k = 0; k < 32 / bytes; k += descriptor.transposed ? 1 : run) {
      const int at = part.first + outer;
      const int offset = descriptor.transposed ? at * bytes % line + at * bytes / line * descriptor.leading_bytes +
                                                     k % 8 * line + k / 8 * descriptor.stride_bytes
                                               : at % 8 * line + at / 8 * descriptor.stride_bytes + k * bytes;
      const std::byte* chunk = read_shared(by, swizzled(start + offset, line), kChunkBytes);
      for (int i = 0; i < run; ++i) {
        const std::uint32_t bits = read_lane<std::uint32_t>(chunk, i * bytes / 4) >> (i * bytes % 4 * 8);
        descriptor.transposed ? visit(outer + i, k, bits) : visit(outer, k + i, bits);
      }
    }
  }
}

}  // namespace kiln::gpu::sim
