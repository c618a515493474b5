#pragma once

#include <deque>

#include "compiler/gpu/lower/emit/global_memory.h"

namespace kiln::gpu {

/// Loads tiles in aligned vectors, even those that start between two. It must then read a little more than the tile, so
/// it does that only in a tensor that nothing writes.
class Loader {
 public:
  explicit Loader(Emitter& e) : e_(e) {}

  /// Rows that are themselves unaligned go in vectors only with `realigns`.
  Regs load(const TensorWindow& window, const Regs& fill, bool realigns);

 private:
  struct Loaded {
    TensorWindow window;
    Regs fill;
    Regs values;
    int scope = 0;
    bool is_for_tap = false;
  };

  Regs load_once(const TensorWindow& window, const Regs& fill, bool is_for_tap);
  std::optional<Regs> load_shifted(const TensorWindow& window, const Regs& fill);

  Emitter& e_;
  std::deque<Loaded> latest_;
};

}  // namespace kiln::gpu
