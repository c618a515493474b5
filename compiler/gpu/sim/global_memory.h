#pragma once

// Which bytes of the host's memory a launch may touch.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/abi/call.h"
#include "runtime/abi/variant.h"

namespace kiln::gpu::sim {

class GlobalMemory {
 public:
  /// Holds the elements of the call's tensors, and not the gaps between them.
  GlobalMemory(const Signature& signature, const Variant& variant, const Call& call);

  /// The address of new scratch memory, at a multiple of 256, in which every float is NaN.
  std::uint64_t add_workspace(std::uint64_t bytes);

  /// Lets the launch store to `word`.
  void add_failure_word(Bits& word);

  /// Faults unless all the bytes belong to one tensor that allows the access. False if nothing can write them.
  bool check(std::uint64_t address, std::uint64_t bytes, bool writes);

  /// An address, in terms of the nearest tensor.
  std::string describe(std::uint64_t address) const;

  static std::byte* pointer(std::uint64_t address) { return reinterpret_cast<std::byte*>(address); }

 private:
  struct Axis {
    std::uint64_t stride = 0;
    std::uint64_t extent = 0;
    std::uint64_t span_inside = 0;  ///< of the axes with smaller strides, and the run
  };

  /// Equal runs of adjacent bytes, at the positions that the axes give.
  struct Region {
    std::string name;
    std::uint64_t origin = 0;
    std::uint64_t lowest = 0;
    std::uint64_t span = 0;
    std::vector<Axis> axes;  ///< smallest stride first
    bool writable = false;
    bool may_change = false;  ///< It lies among the bytes of a writable one.

    bool holds(std::uint64_t offset, std::uint64_t bytes, std::size_t axis_count) const;
  };

  void add_tensor(const Parameter& parameter, DType type, const BoundArgument& argument);

  std::vector<Region> regions_;
  std::size_t latest_ = 0;
  std::vector<std::byte> workspace_;
};

}  // namespace kiln::gpu::sim
