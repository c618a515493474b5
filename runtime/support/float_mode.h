#pragma once

#include <cstdint>

namespace kiln {

/// While it lives, this thread rounds to the nearest, keeps subnormals and traps on nothing, whatever the host program
/// chose: loading one library that was built with `-ffast-math` is enough to make a process flush subnormals.
/// Each way into Kiln that computes holds one, and the threads that Kiln starts there begin in this mode too.
class DefaultFloatMode {
 public:
  DefaultFloatMode();
  ~DefaultFloatMode();
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  std::uint64_t callers_;
};

}  // namespace kiln
