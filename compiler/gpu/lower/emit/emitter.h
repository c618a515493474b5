#pragma once

#include <span>

#include "compiler/gpu/thread_ir/builder.h"
#include "compiler/layout/blocked.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

using layout::Element;
using layout::Layout;

/// A request for shared memory. `plan_shared_memory` gives it an address.
struct SharedBuffer {
  std::int64_t bytes = 0;
  int alignment = 16;
  bool permanent = false;  ///< lives throughout, and its users order their own accesses
  std::string purpose;     ///< for the message when it does not fit
  ir::Position position;
};

/// A builder that knows the shape of the block and the target.
class Emitter : public Builder {
 public:
  Emitter(Function& function, const Target& target, layout::Threads threads);

  const Target& target;
  const layout::Threads threads;  ///< those that compute one iteration
  std::vector<SharedBuffer> buffers;
  std::vector<std::pair<ir::Position, layout::Route>> conversions;  ///< the changes of layout that cost something

  /// Where iterations share a block, these count within one of them.
  Reg thread() const { return thread_; }
  Reg lane() { return bit_and(thread_, target.wave_width - 1); }
  /// Known to the vendor's compiler to be the same in every lane.
  Reg warp() const { return warp_; }
  Reg block_x() const { return block_x_; }
  /// The linear map with these columns, applied to the `i32` input.
  Reg linear(std::span<const std::uint32_t> columns, Reg input);
  /// The part of an element's coordinate along `axis` that comes from the thread.
  Reg thread_coordinate(const Layout& layout, const layout::Numbering& numbering, int axis);
  Reg coordinate(const Layout& layout, const layout::Numbering& numbering, int axis, int reg);
  /// False in the padding.
  Reg is_in_shape(const ir::Shape& shape, const Layout& layout, int reg);
  /// True in exactly one of the threads that hold the same elements.
  Reg is_owner(const Layout& layout) { return equal(bit_and(thread_, layout.replica_bits()), 0); }
  /// Every thread holds the one element.
  Layout scalar_layout() const { return layout::blocked({}, threads, {}); }

  /// A value of any type, from another lane.
  Reg shuffle(inst::Shuffle kind, Reg value, Reg lane);
  Reg shuffle(inst::Shuffle::Mode mode, Reg value, Reg lane) { return shuffle(inst::Shuffle{mode}, value, lane); }
  /// `select`, but where both sides are one value from two lanes, as in a butterfly, it chooses the lane.
  Reg blend(Reg condition, Reg a, Reg b);
  /// The operands of one access to these consecutive elements: words, or a single narrower or wider value.
  Regs to_memory_form(std::span<const Reg> elements);
  Regs from_memory_form(DType type, const Regs& parts);
  std::vector<DType> memory_form(DType type, int count) const;

  /// Gives the buffer's number.
  int allocate(SharedBuffer buffer);
  Reg address_of(int buffer);
  void mark(int buffer, inst::MemoryEffect::Mode mode);
  void barrier(inst::Barrier::Scope scope) { emit(inst::Barrier{scope}); }

 private:
  struct FromLane {
    Reg value;
    Reg lane;
  };

  Reg shuffle_words(inst::Shuffle kind, Reg value, Reg lane);

  std::unordered_map<Reg, FromLane> shuffled_;
  bool is_packed_;
  Reg in_block_;
  Reg thread_;
  Reg warp_;
  Reg block_x_;
};

}  // namespace kiln::gpu
