#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace kiln::os {

struct ChildResult {
  std::optional<int> status;  ///< none if it ran out of time; 128 plus the number of a signal that ended it
  std::string output;         ///< standard output and standard error together
};

/// Runs the program at the path `command[0]`, with this process's environment, and kills it after `limit`.
ChildResult run_child(const std::vector<std::string>& command, std::chrono::seconds limit);

}  // namespace kiln::os
