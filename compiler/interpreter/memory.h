#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "compiler/interpreter/elements.h"

namespace kiln::ir::interpreter {

/// A tensor in host memory.
struct Memory {
  std::byte* origin = nullptr;
  DType dtype = DType::F32;
  std::vector<std::int64_t> extents;
  std::vector<std::int64_t> strides;  ///< in elements
};

/// For each position of an access, in row-major order, its address, or null if it is not live or is outside.
using Addresses = std::vector<std::byte*>;

void find_addresses(const Op& op, const Shape& shape, const Memory& memory, const std::vector<Elements>& values,
                    Addresses& addresses);

void load(DType type, const Addresses& addresses, Stream fill, Elements& out);
void store(DType type, const Addresses& addresses, const Elements& elements);
/// Gives the old elements.
Elements update(AtomicOp op, DType type, const Addresses& addresses, const Elements& elements,
                const Elements& expected);

}  // namespace kiln::ir::interpreter
