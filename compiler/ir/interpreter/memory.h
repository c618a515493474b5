#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "compiler/ir/interpreter/elements.h"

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
void combine_into(ScalarOp op, DType type, const Addresses& addresses, const Elements& elements);

/// Remembers which iteration last stored to each element.
class StoreWatch {
 public:
  /// Call it before the store. Gives another iteration whose value this store would change, if there is one.
  std::optional<std::uint64_t> note(DType type, const Addresses& addresses, const Elements& elements,
                                    std::uint64_t iteration);

 private:
  static constexpr std::size_t kPage = 256;  // elements

  // By the address at which they start. Each entry is an iteration plus 1, or 0 for none.
  std::unordered_map<std::uintptr_t, std::array<std::uint64_t, kPage>> pages_;
};

}  // namespace kiln::ir::interpreter
