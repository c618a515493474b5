#pragma once

// Finds which parts of a GPU work, by turning them on one at a time.

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/target/target.h"

namespace kiln::selftest {

struct Check {
  std::string_view part;      ///< a switch's name, "basics" or "library"
  std::string_view words;     ///< a library kernel and its settings, as `kiln run` takes them
  std::string_view schedule;  ///< that is forced
};

struct Verdict {
  Target target;        ///< with what has failed turned off, and what was unproven and has passed turned on
  bool can_run = true;  ///< If not, a check failed with every part off, and `target` says nothing.
  int failures = 0;
};

/// `passes` runs one check on a device that it takes for that target.
Verdict examine(const Target& own, const std::function<bool(const Target&, const Check&)>& passes);

/// The library kernels and settings whose timings fit a family's machine model. The largest needs 2 GB.
std::span<const std::string_view> timed_cases();

}  // namespace kiln::selftest
