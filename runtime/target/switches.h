#pragma once

// The parts of a GPU that a target's name can turn off, as in `sm_90a:notma`, or on, as in `sm_100a:tcgen05`.

#include <set>
#include <span>
#include <string>

#include "runtime/target/target.h"

namespace kiln {

struct Switch {
  std::string_view name;
  Features features = 0;
  bool is_unproven = false;  ///< It has never run on hardware, so it is off unless it is named.

  std::string suffix() const { return (is_unproven ? ":" : ":no") + std::string(name); }
};

/// Each comes after those that it builds on.
std::span<const Switch> switches();

/// What the hardware has of all the unproven parts. They need a target that ends in `a` or `f`.
Features unproven_features(const Target& target);

/// Gives those of the suffixes that change anything, in one order. Throws `Error` for a part that cannot be turned on.
std::string apply_switches(Target& target, const std::set<std::string>& suffixes);

/// The suffixes that turn off what `target` forbids.
std::string forbidding_suffixes(const Target& target);

/// Why a device whose own target is `own` may not run code that was built for `code`, or empty.
std::string switch_against(const Target& code, const Target& own);

}  // namespace kiln
