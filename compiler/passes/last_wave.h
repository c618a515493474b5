#pragma once

#include "compiler/ir/builder.h"

namespace kiln {

/// The iterations of a `parallel` that run at once.
struct Wave {
  int blocks = 0;
  int cluster = 1;  ///< Either of the last two dimensions may be rounded up to a multiple of this.
};

struct LastWave {
  ir::Op parallel;
  ir::Value parts{};  ///< into which each of its iterations can be cut, and still make one wave
};

/// Adds to the kernel's own body a `parallel` of the iterations that make whole waves, and gives one of the others.
LastWave peel_last_wave(ir::Builder& host, const ir::Op& parallel, Wave wave, int most_parts);

}  // namespace kiln
