#pragma once

#include <deque>

#include "compiler/gpu/lower/emit/global_memory.h"

namespace kiln::gpu {

/// Loads tiles in aligned vectors, even those that start between two. It must then read a little more than the tile, so
/// it does that only in a tensor that nothing writes.
class Loader {
 public:
  explicit Loader(Emitter& e) : e_(e) {}

  Regs load(const TensorWindow& window, const Regs& fill);

 private:
  struct Loaded {
    TensorWindow window;
    Regs fill;
    Regs values;
    int scope = 0;
  };

  Regs load_once(const TensorWindow& window, const Regs& fill);
  std::optional<Regs> load_shifted(const TensorWindow& window, const Regs& fill);

  Emitter& e_;
  std::deque<Loaded> latest_;
};

}  // namespace kiln::gpu
