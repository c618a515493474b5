#pragma once

// The tape: values that the forward call keeps for the backward one, because they are small and took a loop to make.
// Both kernels lay it out alike only if their compile-time parameters are the same.

#include <vector>

#include "compiler/analysis/use_def.h"
#include "compiler/gradient/gradient.h"

namespace kiln::gradient {

/// Asks for every gradient, and takes no output back. The tape follows from this, since the forward call cannot know
/// what will be asked.
Request full_request(const ir::Kernel& forward);

/// The op that gives a taped value, or carries it.
inline const ir::Op& maker_of(const ir::UseDef& defs, ir::Value value) {
  return defs.definition(value) != nullptr ? *defs.definition(value) : *defs.owner(value);
}

// Below, `forward` has been through `normalise`.

/// What goes on the tape, in order: results of loops and of reductions with `across`, and values that loops carry.
std::vector<ir::Value> choose_taped_values(const ir::Kernel& forward);

/// Each value is also stored there.
ir::Kernel store_on_tape(const ir::Kernel& forward, const std::vector<ir::Value>& values, TapeParameter tape);
/// Each value is loaded from there, and the way in which it was made serves only for its gradient. The last tensors
/// are their tables.
ir::Kernel load_from_tape(const ir::Kernel& forward, const std::vector<ir::Value>& values, TapeParameter tape);
TapeSize size_of_tape(const ir::Kernel& forward, const std::vector<ir::Value>& values);

}  // namespace kiln::gradient
