#pragma once

// What can be said before a launch of a loop whose count differs between iterations.

#include <optional>

#include "compiler/gradient/analysis/places.h"

namespace kiln::gradient {

/// A sum of old values that have copies, as a new one.
Value emit_sum(Copier& copier, const Polynomial& sum);

/// A bound on the loop's count, as a new value of the kernel's own body.
std::optional<Value> most_trips(Copier& copier, const Places& places, const Op& loop);

/// For a `count` that never falls as `index` rises: the least index at which it is above the new value `trip`. That is
/// `kEndless` if there is none. The parts of `count` that do not depend on the index have copies.
std::optional<Value> first_index_above(Copier& copier, const Places& places, Value count, const Index& index,
                                       Value trip);

}  // namespace kiln::gradient
