#pragma once

// What generated CPU code and its host agree on. Stored images depend on all of it, so nothing here may change, and
// new services go at the end of `Services` with a new `kBlobVersion`.

#include <cstddef>
#include <cstdint>

#include "runtime/types/scalar.h"

namespace kiln::cpu {

/// Each thread's working memory starts at a multiple of this.
inline constexpr int kMemoryAlignment = 64;

/// One axis of a tile's place in a tensor: position p, below `count`, is index `start + p`, and is touched if that
/// lies from 0 up to `end`.
struct BoxAxis {
  std::int64_t start;
  std::int64_t end;
  std::int64_t count;
  std::int64_t tensor_stride;  ///< in bytes, as is the next
  std::int64_t tile_stride;
};

/// A tile in working memory, and its place in a tensor. The tile is contiguous along the last of its axes.
struct Box {
  std::byte* tensor;  ///< where every index of `axes` is 0; null if nothing is touched
  std::byte* tile;
  std::int64_t element_bytes;
  std::int64_t rank;
  BoxAxis axes[4];
};

/// A tile in row-major order.
struct PrintedTile {
  const std::byte* data;
  std::int64_t type;  ///< a `DType`
  std::int64_t rank;
  std::int64_t shape[4];
};

/// The work that is too rare to be worth compiling into each kernel. Every parameter takes 64 bits.
struct Services {
  /// Copies from the tensor, and sets the other positions to `*fill` unless that is null.
  void (*load_box)(const Box* box, const Bits* fill);
  void (*store_box)(const Box* box);
  /// Applies a `ScalarOp` to three consecutive arrays of `count` floats, and leaves the results in the first.
  void (*evaluate)(std::int64_t op, std::int64_t type, std::byte* arrays, std::int64_t count);
  /// Returns once another task has stored `value` to `*flag`.
  void (*await)(std::int64_t* flag, std::int64_t value);
  void (*print)(Services* self, const char* text, std::int64_t length, const PrintedTile* tiles, std::int64_t count);
  /// Makes the call fail once the tasks under way have ended.
  void (*fail)(Services* self, const char* message, std::int64_t length);
};

/// Runs one task of a launch. Tasks start in order, so one may wait for an earlier one.
using Entry = void (*)(const Bits* arguments, std::int64_t task, std::byte* memory, Services* services);

}  // namespace kiln::cpu
