#pragma once

#include <map>

#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/passes.h"

namespace kiln::gradient {

/// What an update needs in order not to race with other iterations.
enum class Sharing : std::uint8_t {
  Owned,      ///< nothing
  Shared,     ///< a loop order of its own, or partial sums
  Scattered,  ///< atomics, since the data say where it goes
};

/// Of each update in the `parallel`.
std::map<const Op*, Sharing> sharing_in(const Derivation& derivation, const Places& places, const Op& parallel);

}  // namespace kiln::gradient
